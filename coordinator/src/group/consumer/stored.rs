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
use super::current_assignment::CurrentAssignment;
use crate::group::command::MemberIdentity;
use crate::group::record::{ConsumerRecord, MemberMetadata};
use crate::limits;

/// A partition's place in one tree, whose nodes are about half full.
const PARTITION_BYTES: usize = 2 * size_of::<(Partition, i32)>();

#[derive(Debug, Default, PartialEq)]
pub(super) struct StoredState {
    epoch: Option<ConsumerGroupMetadataValue>,
    target_epoch: Option<ConsumerGroupTargetAssignmentMetadataValue>,
    members: BTreeMap<Str, MemberMetadata>,
    targets: BTreeMap<Str, BTreeSet<Partition>>,
    current_assignments: BTreeMap<Str, CurrentAssignment>,
    /// The instance ids of static members, each with its member id.
    instances: BTreeSet<(Str, Str)>,
    /// How many members hold each partition that is held.
    owners: BTreeMap<Partition, usize>,
    /// The partitions in all targets.
    targeted: usize,
    /// The memory of all members' metadata and ids.
    metadata_bytes: usize,
    /// What the members of the classic protocol joined with.
    classic_bytes: usize,
}

impl StoredState {
    pub(super) fn replay(&mut self, record: ConsumerRecord) {
        match record {
            ConsumerRecord::GroupMetadata(value) => self.epoch = value,
            ConsumerRecord::TargetAssignmentMetadata(value) => self.target_epoch = value,
            ConsumerRecord::MemberMetadata(id, metadata) => {
                self.set_member(Str::copy_of(&id), metadata)
            }
            ConsumerRecord::CurrentAssignment(id, value) => {
                self.set_current_assignment(&id, value.map(CurrentAssignment::from))
            }
            ConsumerRecord::TargetAssignment(id, None) => self.set_target(&id, None),
            ConsumerRecord::TargetAssignment(id, Some(value)) => {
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
        // A partition that is held is in its owner's current assignment too.
        self.metadata_bytes + (self.targeted + 2 * self.owners.len()) * PARTITION_BYTES
    }

    pub(super) fn targeted_partitions(&self) -> usize {
        self.targeted
    }

    pub(super) fn held_partitions(&self) -> usize {
        self.owners.len()
    }

    pub(super) fn epoch(&self) -> i32 {
        self.epoch.as_ref().map_or(0, |value| value.epoch)
    }

    /// The hash of the subscribed topics at the last rise of the group epoch.
    pub(super) fn topics_hash(&self) -> i64 {
        self.epoch.as_ref().map_or(0, |value| value.metadata_hash)
    }

    pub(super) fn target_epoch(&self) -> i32 {
        self.target_epoch.as_ref().map_or(0, |value| value.assignment_epoch)
    }

    pub(super) fn targeted_at_ms(&self) -> Option<i64> {
        self.target_epoch.as_ref().map(|value| value.assignment_timestamp)
    }

    /// The members, in the order of their ids.
    pub(super) fn members(&self) -> impl ExactSizeIterator<Item = (&Str, &MemberMetadata)> + Clone {
        self.members.iter()
    }

    pub(super) fn member(&self, id: &str) -> Option<&MemberMetadata> {
        self.members.get(id)
    }

    /// What a member joined with, if it speaks the classic protocol.
    pub(super) fn classic(&self, id: &str) -> Option<&ClassicMemberMetadata> {
        self.member(id)?.classic_member_metadata.as_ref()
    }

    pub(super) fn classic_bytes(&self) -> usize {
        self.classic_bytes
    }

    pub(super) fn target(&self, id: &str) -> Option<&BTreeSet<Partition>> {
        self.targets.get(id)
    }

    pub(super) fn current_assignment(&self, id: &str) -> Option<&CurrentAssignment> {
        self.current_assignments.get(id)
    }

    pub(super) fn is_held(&self, partition: Partition) -> bool {
        self.owners.contains_key(&partition)
    }

    /// The member id that the instance of `identity` has now.
    pub(super) fn of_instance(&self, identity: &MemberIdentity) -> Option<&Str> {
        let wanted = identity.instance_id.as_ref()?;
        let (instance, id) = self.instances.range((wanted.clone(), Str::EMPTY)..).next()?;
        (instance == wanted).then_some(id)
    }

    /// The member id of `identity`, if it is a member.
    pub(super) fn identify<'a>(&self, identity: &'a MemberIdentity) -> Result<&'a Str, ErrorCode> {
        match (&identity.instance_id, self.of_instance(identity)) {
            (Some(_), Some(id)) if *id == identity.member_id => Ok(&identity.member_id),
            (Some(_), Some(_)) => Err(ErrorCode::FENCED_INSTANCE_ID),
            (None, _) if self.members.contains_key(&identity.member_id) => Ok(&identity.member_id),
            _ => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    fn set_member(&mut self, id: Str, metadata: Option<MemberMetadata>) {
        let old = self.members.remove(&id);
        self.metadata_bytes += metadata.as_ref().map_or(0, |new| member_bytes(&id, new));
        self.metadata_bytes -= old.as_ref().map_or(0, |old| member_bytes(&id, old));
        let joined_with =
            |it: &MemberMetadata| it.classic_member_metadata.as_ref().map(classic_bytes);
        self.classic_bytes += metadata.as_ref().and_then(joined_with).unwrap_or(0);
        self.classic_bytes -= old.as_ref().and_then(joined_with).unwrap_or(0);
        if let Some(instance) = old.and_then(|old| old.instance_id) {
            self.instances.remove(&(instance, id.clone()));
        }
        if let Some(metadata) = metadata {
            self.instances
                .extend(metadata.instance_id.clone().map(|instance| (instance, id.clone())));
            self.members.insert(id, metadata);
        }
    }

    fn set_target(&mut self, id: &str, target: Option<BTreeSet<Partition>>) {
        self.targeted -= self.targets.remove(id).map_or(0, |old| old.len());
        if let Some(target) = target {
            self.targeted += target.len();
            self.targets.insert(Str::copy_of(id), target);
        }
    }

    fn set_current_assignment(&mut self, id: &str, current: Option<CurrentAssignment>) {
        for partition in
            self.current_assignments.remove(id).iter().flat_map(CurrentAssignment::held)
        {
            match self.owners.entry(partition) {
                Entry::Occupied(count) if *count.get() == 1 => drop(count.remove()),
                count => drop(count.and_modify(|count| *count -= 1)),
            }
        }
        if let Some(current) = current {
            current.held().for_each(|partition| *self.owners.entry(partition).or_default() += 1);
            self.current_assignments.insert(Str::copy_of(id), current);
        }
    }
}

/// Roughly the memory that a member takes, without its partitions.
pub(super) fn member_bytes(id: &str, metadata: &MemberMetadata) -> usize {
    let MemberMetadata {
        instance_id, rack_id, subscribed_topic_regex, subscribed_topic_names, ..
    } = metadata;
    let texts = [instance_id, rack_id, subscribed_topic_regex].into_iter().flatten();
    let texts =
        texts.chain([&metadata.client_id, &metadata.client_host]).chain(subscribed_topic_names);
    let text: usize = texts.map(|text| size_of::<Str>() + text.len()).sum();
    // A classic member's metadata changes with what it owns, which a full node must not refuse.
    let classic = metadata.classic_member_metadata.as_ref();
    let classic = classic.map_or(0, |classic| classic_bytes(classic).max(limits::MEMBER_BYTES));
    // The id is the key of four maps, and is in the record that the metadata's strings are cut
    // from.
    limits::MEMBER_BYTES + 5 * id.len() + text + classic
}

pub(super) fn classic_bytes(classic: &ClassicMemberMetadata) -> usize {
    classic.supported_protocols.iter().map(|it| it.name.len() + it.metadata.len()).sum()
}
