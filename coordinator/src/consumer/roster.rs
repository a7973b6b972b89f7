//! What the log says of a consumer group. Changed only by replay.
//!
//! Compaction leaves keys in any order, so each has a map of its own, and the indexes can bear two
//! members claiming one thing for a while. At the end of the log they never do.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::consumer_offsets::{
    ClassicMemberMetadata, ConsumerGroupMetadataValue, ConsumerGroupTargetAssignmentMetadataValue,
};
use ottla_protocol::{ErrorCode, Str};

use super::Partition;
use super::progress::Progress;
use crate::command::Identity;
use crate::limits;
use crate::record::{ConsumerRecord, Profile};

/// A partition's place in one tree, whose nodes are about half full.
const PARTITION_BYTES: usize = 2 * size_of::<(Partition, i32)>();

#[derive(Debug, Default, PartialEq)]
pub(super) struct Roster {
    epoch: Option<ConsumerGroupMetadataValue>,
    target_epoch: Option<ConsumerGroupTargetAssignmentMetadataValue>,
    profiles: BTreeMap<Str, Profile>,
    targets: BTreeMap<Str, BTreeSet<Partition>>,
    progress: BTreeMap<Str, Progress>,
    /// The instance ids of static members, each with its member id.
    instances: BTreeSet<(Str, Str)>,
    /// How many members hold each partition that is held.
    holders: BTreeMap<Partition, usize>,
    /// The partitions in all targets.
    targeted: usize,
    /// Of all profiles, with their ids.
    profile_bytes: usize,
    /// What the members of the classic protocol joined with.
    classic_bytes: usize,
}

impl Roster {
    pub(super) fn replay(&mut self, record: ConsumerRecord) {
        match record {
            ConsumerRecord::Epoch(value) => self.epoch = value,
            ConsumerRecord::TargetEpoch(value) => self.target_epoch = value,
            ConsumerRecord::Profile(id, profile) => self.set_profile(Str::copy_of(&id), profile),
            ConsumerRecord::Progress(id, value) => {
                self.set_progress(&id, value.map(Progress::from))
            }
            ConsumerRecord::Target(id, None) => self.set_target(&id, None),
            ConsumerRecord::Target(id, Some(value)) => {
                let partitions = value.topic_partitions.into_iter().flat_map(|topic| {
                    topic.partitions.into_iter().map(move |index| (topic.topic_id, index))
                });
                self.set_target(&id, Some(partitions.collect()));
            }
        }
    }

    pub(super) fn is_vacant(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn held_bytes(&self) -> usize {
        // A partition that is held is in its holder's progress too.
        self.profile_bytes + (self.targeted + 2 * self.holders.len()) * PARTITION_BYTES
    }

    pub(super) fn targeted_partitions(&self) -> usize {
        self.targeted
    }

    pub(super) fn epoch(&self) -> i32 {
        self.epoch.as_ref().map_or(0, |value| value.epoch)
    }

    /// Of the topics that the epoch was raised for.
    pub(super) fn topics_hash(&self) -> i64 {
        self.epoch.as_ref().map_or(0, |value| value.metadata_hash)
    }

    pub(super) fn target_epoch(&self) -> i32 {
        self.target_epoch.as_ref().map_or(0, |value| value.assignment_epoch)
    }

    pub(super) fn targeted_at_ms(&self) -> Option<i64> {
        self.target_epoch.as_ref().map(|value| value.assignment_timestamp)
    }

    /// The members.
    pub(super) fn profiles(&self) -> impl ExactSizeIterator<Item = (&Str, &Profile)> + Clone {
        self.profiles.iter()
    }

    pub(super) fn profile(&self, id: &str) -> Option<&Profile> {
        self.profiles.get(id)
    }

    /// What a member joined with, if it speaks the classic protocol.
    pub(super) fn classic(&self, id: &str) -> Option<&ClassicMemberMetadata> {
        self.profile(id)?.classic_member_metadata.as_ref()
    }

    pub(super) fn classic_bytes(&self) -> usize {
        self.classic_bytes
    }

    pub(super) fn target(&self, id: &str) -> Option<&BTreeSet<Partition>> {
        self.targets.get(id)
    }

    pub(super) fn progress(&self, id: &str) -> Option<&Progress> {
        self.progress.get(id)
    }

    pub(super) fn is_held(&self, partition: Partition) -> bool {
        self.holders.contains_key(&partition)
    }

    /// The member id that the instance of `identity` has now.
    pub(super) fn of_instance(&self, identity: &Identity) -> Option<&Str> {
        let wanted = identity.instance_id.as_ref()?;
        let (instance, id) = self.instances.range((wanted.clone(), Str::EMPTY)..).next()?;
        (instance == wanted).then_some(id)
    }

    /// The member id of `identity`, if it is a member.
    pub(super) fn identify<'a>(&self, identity: &'a Identity) -> Result<&'a Str, ErrorCode> {
        match (&identity.instance_id, self.of_instance(identity)) {
            (Some(_), Some(id)) if *id == identity.member_id => Ok(&identity.member_id),
            (Some(_), Some(_)) => Err(ErrorCode::FENCED_INSTANCE_ID),
            (None, _) if self.profiles.contains_key(&identity.member_id) => Ok(&identity.member_id),
            _ => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    fn set_profile(&mut self, id: Str, profile: Option<Profile>) {
        let old = self.profiles.remove(&id);
        self.profile_bytes += profile.as_ref().map_or(0, |new| member_bytes(&id, new));
        self.profile_bytes -= old.as_ref().map_or(0, |old| member_bytes(&id, old));
        let joined_with = |it: &Profile| it.classic_member_metadata.as_ref().map(classic_bytes);
        self.classic_bytes += profile.as_ref().and_then(joined_with).unwrap_or(0);
        self.classic_bytes -= old.as_ref().and_then(joined_with).unwrap_or(0);
        if let Some(instance) = old.and_then(|old| old.instance_id) {
            self.instances.remove(&(instance, id.clone()));
        }
        if let Some(profile) = profile {
            self.instances
                .extend(profile.instance_id.clone().map(|instance| (instance, id.clone())));
            self.profiles.insert(id, profile);
        }
    }

    fn set_target(&mut self, id: &str, target: Option<BTreeSet<Partition>>) {
        self.targeted -= self.targets.remove(id).map_or(0, |old| old.len());
        if let Some(target) = target {
            self.targeted += target.len();
            self.targets.insert(Str::copy_of(id), target);
        }
    }

    fn set_progress(&mut self, id: &str, progress: Option<Progress>) {
        for partition in self.progress.remove(id).iter().flat_map(Progress::held) {
            match self.holders.entry(partition) {
                Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
                count => drop(count.and_modify(|count| *count -= 1)),
            }
        }
        if let Some(progress) = progress {
            progress.held().for_each(|partition| *self.holders.entry(partition).or_default() += 1);
            self.progress.insert(Str::copy_of(id), progress);
        }
    }
}

/// Roughly the memory that a member takes, without its partitions.
pub(super) fn member_bytes(id: &str, profile: &Profile) -> usize {
    let Profile { instance_id, rack_id, subscribed_topic_regex, subscribed_topic_names, .. } =
        profile;
    let texts = [instance_id, rack_id, subscribed_topic_regex].into_iter().flatten();
    let texts =
        texts.chain([&profile.client_id, &profile.client_host]).chain(subscribed_topic_names);
    let text: usize = texts.map(|text| size_of::<Str>() + text.len()).sum();
    // A classic member's metadata changes with what it owns, which a full node must not refuse.
    let classic = profile.classic_member_metadata.as_ref();
    let classic = classic.map_or(0, |classic| classic_bytes(classic).max(limits::MEMBER_BYTES));
    // The id is the key of four maps, and is in the record that the profile's strings are cut from.
    limits::MEMBER_BYTES + 5 * id.len() + text + classic
}

pub(super) fn classic_bytes(classic: &ClassicMemberMetadata) -> usize {
    classic.supported_protocols.iter().map(|it| it.name.len() + it.metadata.len()).sum()
}
