//! The consumer protocol of KIP-848, in which the coordinator assigns and members follow one by
//! one.
//!
//! The *group epoch* rises when the members, their subscriptions or the subscribed topics change.
//! The next heartbeat computes a *target* for that epoch. Each member then gives up what the target
//! takes from it, moves on to the target's epoch, and gets its new partitions as others release
//! them.
//!
//! Members of the classic protocol can take part, so that a service changes its protocol one
//! instance at a time. Everything but the deadlines is in the log.

mod classic_members;
mod conversion;
mod current_assignment;
mod heartbeat;
mod sessions;
mod stored;
mod subscriptions;
mod target_assignment;
mod views;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) use heartbeat::{JOIN_EPOCH, check_heartbeat};
use ottla_protocol::consumer_offsets::ConsumerGroupMetadataValue;
use ottla_protocol::{ErrorCode, Str, TopicId};
use sessions::Deadlines;
use stored::StoredState;
use subscriptions::{RegexMatches, Subscriptions};

use crate::group::command::{CommitOffsets, MemberIdentity, NewOffset};
use crate::group::context::GroupContext;
use crate::group::record::ConsumerRecord;
use crate::runtime::Topics;

/// The id of a topic, and an index.
type Partition = (TopicId, i32);

#[derive(Debug, Default)]
pub(crate) struct ConsumerGroup {
    stored: StoredState,
    /// By member. May also name some who have left, until the timer next fires.
    deadlines: BTreeMap<Str, Deadlines>,
    matches: RegexMatches,
    /// The version of the topics that the group epoch is known to account for.
    checked_topics: Option<u64>,
    size: Option<GroupSize>,
}

/// What the assignor has to hold in one group epoch, with one version of the topics.
#[derive(Debug)]
struct GroupSize {
    epoch: i32,
    topics_version: u64,
    subscriptions: usize,
    partitions: usize,
}

impl ConsumerGroup {
    pub(crate) fn replay(&mut self, record: ConsumerRecord) {
        self.stored.replay(record);
    }

    #[cfg(feature = "replay-check")]
    pub(crate) fn replayed_state(&self) -> &impl PartialEq {
        &self.stored
    }

    pub(crate) fn is_vacant(&self) -> bool {
        self.stored.is_vacant()
    }

    pub(crate) fn member_count(&self) -> usize {
        self.stored.members().len()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        size_of::<Self>() + self.stored.held_bytes() + self.matches.held_bytes()
    }

    pub(crate) fn emptied_at_ms(&self) -> Option<i64> {
        self.stored.targeted_at_ms().filter(|_| self.member_count() == 0)
    }

    pub(crate) fn subscribed_topics(&mut self, topics: &dyn Topics) -> BTreeSet<Str> {
        Subscriptions::resolve(self.stored.members(), &mut self.matches, topics).topic_names()
    }

    /// A member's epoch rises while its commits are on their way. An earlier one is therefore good
    /// for partitions that the member has held ever since.
    pub(crate) fn check_committer(&self, commit: &CommitOffsets) -> Result<(), ErrorCode> {
        let current = self.stored.current_assignment(&commit.identity.member_id);
        let current = current.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        let is_classic = self.stored.classic(&commit.identity.member_id).is_some();
        if !commit.knows_member_epochs && !is_classic {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        let was_held = |offset: &NewOffset| {
            current
                .held_since((offset.topic_id, offset.partition))
                .is_some_and(|since| since <= commit.epoch)
        };
        match commit.epoch.cmp(&current.epoch) {
            Ordering::Equal if current.epoch >= 0 => Ok(()),
            Ordering::Less if commit.offsets.iter().all(was_held) => Ok(()),
            _ if is_classic => Err(ErrorCode::ILLEGAL_GENERATION),
            _ => Err(ErrorCode::STALE_MEMBER_EPOCH),
        }
    }

    pub(crate) fn check_fetcher(&self, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        match self.stored.current_assignment(member_id) {
            Some(current) if current.epoch == epoch => Ok(()),
            Some(_) => Err(ErrorCode::STALE_MEMBER_EPOCH),
            None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    /// LeaveGroup, with which an operator removes members that will not come back.
    pub(crate) fn remove(
        &mut self,
        leavers: &[MemberIdentity],
        cx: &mut GroupContext<'_>,
    ) -> Vec<ErrorCode> {
        let mut gone = BTreeSet::new();
        let mut remove = |leaver: &MemberIdentity| {
            let id = match self.stored.of_instance(leaver) {
                Some(id) if leaver.member_id.is_empty() => id,
                _ => self.stored.identify(leaver)?,
            };
            if gone.insert(id.clone()) { Ok(()) } else { Err(ErrorCode::UNKNOWN_MEMBER_ID) }
        };
        let results = leavers.iter().map(|leaver| remove(leaver).err().unwrap_or(ErrorCode::NONE));
        let results = results.collect();
        self.fence_members(&gone, cx);
        results
    }

    /// For a group without members.
    pub(crate) fn write_tombstones(&self, cx: &mut GroupContext<'_>) {
        cx.write(ConsumerRecord::TargetAssignmentMetadata(None));
        cx.write(ConsumerRecord::GroupMetadata(None));
    }

    /// Fences `gone` and frees their partitions. The next heartbeat shares those out.
    fn fence_members(&mut self, gone: &BTreeSet<Str>, cx: &mut GroupContext<'_>) {
        if gone.is_empty() {
            return;
        }
        gone.iter().for_each(|id| write_member_tombstones(id, cx));
        let remaining = self.stored.members().filter(|(id, _)| !gone.contains(*id));
        let subscriptions = Subscriptions::resolve(remaining, &mut self.matches, cx.env.topics);
        let epoch = self.stored.epoch() + 1;
        write_epoch(epoch, subscriptions.topics_hash(), cx);
        if gone.len() == self.member_count() {
            // The time of this empty target tells any later coordinator when retention began.
            target_assignment::write_target(epoch, &subscriptions, |_| None, cx);
        }
    }
}

fn write_epoch(epoch: i32, metadata_hash: i64, cx: &mut GroupContext<'_>) {
    cx.write(ConsumerRecord::GroupMetadata(Some(ConsumerGroupMetadataValue {
        epoch,
        metadata_hash,
    })));
}

fn write_member_tombstones(id: &Str, cx: &mut GroupContext<'_>) {
    cx.write(ConsumerRecord::CurrentAssignment(id.clone(), None));
    cx.write(ConsumerRecord::TargetAssignment(id.clone(), None));
    cx.write(ConsumerRecord::MemberMetadata(id.clone(), None));
}

/// No less than [`write_member_tombstones`] adds to a write.
fn member_tombstones_bytes(id: &Str, cx: &GroupContext<'_>) -> usize {
    3 * (32 + cx.key.len() + id.len())
}

/// Cuts a sorted list into its topics, each with the indexes of its partitions.
fn by_topic(
    sorted: impl IntoIterator<Item = Partition>,
) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut sorted = sorted.into_iter().peekable();
    std::iter::from_fn(move || {
        let &(topic, _) = sorted.peek()?;
        let indexes = std::iter::from_fn(|| sorted.next_if(|&(next, _)| next == topic));
        Some((topic, indexes.map(|(_, index)| index).collect()))
    })
}
