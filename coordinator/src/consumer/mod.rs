//! The consumer protocol of KIP-848, in which the coordinator assigns and members follow one by one.
//!
//! The *group epoch* rises when the members, their subscriptions or the subscribed topics change.
//! The next heartbeat computes a *target* for that epoch. Each member then gives up what the target
//! takes from it, moves on to the target's epoch, and gets its new partitions as others release them.
//!
//! Members of the classic protocol can take part, so that a service changes its protocol one
//! instance at a time. Everything but the deadlines is in the log.

mod classic_members;
mod conversion;
mod heartbeat;
mod progress;
mod roster;
mod sessions;
mod subscriptions;
mod target;
mod views;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) use heartbeat::check_heartbeat;
use ottla_protocol::consumer_offsets::ConsumerGroupMetadataValue;
use ottla_protocol::{ErrorCode, Str, TopicId};
use roster::Roster;
use sessions::Deadlines;
use subscriptions::{Matches, Subscriptions};

use crate::Topics;
use crate::command::{CommitOffsets, Identity, NewOffset};
use crate::record::ConsumerRecord;
use crate::turn::Turn;

/// The id of a topic, and an index.
type Partition = (TopicId, i32);

#[derive(Debug, Default)]
pub(crate) struct Consumer {
    roster: Roster,
    /// By member. May also name some who have left, until the next alarm.
    deadlines: BTreeMap<Str, Deadlines>,
    matches: Matches,
    /// The version of the topics that the group epoch is known to account for.
    checked_topics: Option<u64>,
}

impl Consumer {
    pub(crate) fn replay(&mut self, record: ConsumerRecord) {
        self.roster.replay(record);
    }

    pub(crate) fn durable(&self) -> &impl PartialEq {
        &self.roster
    }

    pub(crate) fn is_vacant(&self) -> bool {
        self.roster.is_vacant()
    }

    pub(crate) fn member_count(&self) -> usize {
        self.roster.profiles().len()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        size_of::<Self>() + self.roster.held_bytes() + self.matches.held_bytes()
    }

    pub(crate) fn emptied_at_ms(&self) -> Option<i64> {
        self.roster.targeted_at_ms().filter(|_| self.member_count() == 0)
    }

    pub(crate) fn subscribed_topics(&mut self, topics: &dyn Topics) -> BTreeSet<Str> {
        Subscriptions::resolve(self.roster.profiles(), &mut self.matches, topics).topic_names()
    }

    /// A member's epoch rises while its commits are on their way. An earlier one is therefore good
    /// for partitions that the member has held ever since.
    pub(crate) fn check_committer(&self, commit: &CommitOffsets) -> Result<(), ErrorCode> {
        let progress = self.roster.progress(&commit.identity.member_id);
        let progress = progress.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        let is_classic = self.roster.classic(&commit.identity.member_id).is_some();
        if !commit.knows_member_epochs && !is_classic {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        let was_held = |offset: &NewOffset| {
            progress
                .held_since((offset.topic_id, offset.partition))
                .is_some_and(|since| since <= commit.epoch)
        };
        match commit.epoch.cmp(&progress.epoch) {
            Ordering::Equal if progress.epoch >= 0 => Ok(()),
            Ordering::Less if commit.offsets.iter().all(was_held) => Ok(()),
            _ if is_classic => Err(ErrorCode::ILLEGAL_GENERATION),
            _ => Err(ErrorCode::STALE_MEMBER_EPOCH),
        }
    }

    pub(crate) fn check_fetcher(&self, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        match self.roster.progress(member_id) {
            Some(progress) if progress.epoch == epoch => Ok(()),
            Some(_) => Err(ErrorCode::STALE_MEMBER_EPOCH),
            None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    /// LeaveGroup, with which an operator removes members that will not come back.
    pub(crate) fn remove(&mut self, leavers: &[Identity], turn: &mut Turn<'_>) -> Vec<ErrorCode> {
        let mut gone = BTreeSet::new();
        let mut remove = |leaver: &Identity| {
            let id = match self.roster.of_instance(leaver) {
                Some(id) if leaver.member_id.is_empty() => id,
                _ => self.roster.identify(leaver)?,
            };
            if gone.insert(id.clone()) { Ok(()) } else { Err(ErrorCode::UNKNOWN_MEMBER_ID) }
        };
        let results = leavers.iter().map(|leaver| remove(leaver).err().unwrap_or(ErrorCode::NONE));
        let results = results.collect();
        self.expel(&gone, turn);
        results
    }

    /// For a group without members.
    pub(crate) fn write_tombstones(&self, turn: &mut Turn<'_>) {
        turn.write(ConsumerRecord::TargetEpoch(None));
        turn.write(ConsumerRecord::Epoch(None));
    }

    /// Fences `gone` and frees their partitions. The next heartbeat shares those out.
    fn expel(&mut self, gone: &BTreeSet<Str>, turn: &mut Turn<'_>) {
        if gone.is_empty() {
            return;
        }
        gone.iter().for_each(|id| write_member_tombstones(id, turn));
        let remaining = self.roster.profiles().filter(|(id, _)| !gone.contains(*id));
        let subscriptions =
            Subscriptions::resolve(remaining, &mut self.matches, turn.context.topics);
        let epoch = self.roster.epoch() + 1;
        write_epoch(epoch, &subscriptions, turn);
        if gone.len() == self.member_count() {
            // The time of this empty target tells any later coordinator when retention began.
            target::write_target(epoch, &subscriptions, |_| None, turn);
        }
    }
}

fn write_epoch(epoch: i32, subscriptions: &Subscriptions<'_>, turn: &mut Turn<'_>) {
    let metadata_hash = subscriptions.topics_hash();
    turn.write(ConsumerRecord::Epoch(Some(ConsumerGroupMetadataValue { epoch, metadata_hash })));
}

fn write_member_tombstones(id: &Str, turn: &mut Turn<'_>) {
    turn.write(ConsumerRecord::Progress(id.clone(), None));
    turn.write(ConsumerRecord::Target(id.clone(), None));
    turn.write(ConsumerRecord::Profile(id.clone(), None));
}

/// No less than [`write_member_tombstones`] adds to a write.
fn member_tombstones_bytes(id: &Str, turn: &Turn<'_>) -> usize {
    3 * (32 + turn.group_id.len() + id.len())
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
