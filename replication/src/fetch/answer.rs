//! What a follower and its leader tell each other about one partition.

use serde::{Deserialize, Serialize};

use crate::{LeaderEpoch, Offset};

/// Where a follower's log ends, and under which leader. An [`Answer`] repeats it, so that a late
/// one is recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEnd {
    /// The epoch of the leader that it follows.
    pub leader_epoch: LeaderEpoch,
    /// Its log end offset (LEO), which Kafka's Fetch calls the fetch offset.
    pub offset: Offset,
    /// The epoch of its last batch. Two logs that have a batch of one epoch at one offset agree up
    /// to that batch.
    pub last_epoch: Option<LeaderEpoch>,
}

/// All that a leader needs to know of a follower.
#[doc(alias = "FetchPartition")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Where its log ends.
    pub log_end: LogEnd,
    /// How far its log is synced.
    pub durable: Offset,
    /// The least that a crash could leave its log start offset at.
    pub durable_start: Offset,
    /// How far it has compacted.
    pub compacted: Offset,
    /// Whether it must restart its log, and waits for [`Answer::producers`] to do so.
    pub needs_producers: bool,
}

/// A leader's answer to a [`Position`].
///
/// `B` stands for the batches: a [`Read`](ottla_storage::Read) as it leaves the leader, their
/// length in a [`FetchResponse`](super::FetchResponse), and bytes as it reaches the follower.
#[doc(alias = "PartitionData")]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer<B> {
    /// That of the position which it answers.
    pub log_end: LogEnd,
    /// The leader's offsets.
    pub offsets: LeaderOffsets,
    /// What the follower must do to its log.
    pub outcome: FetchOutcome<B>,
    /// Where each leader epoch begins whose first batches compaction may have removed.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    /// The leader's [producer state below its log
    /// start](ottla_storage::Log::producers_before_start), if the follower is likely to restart its
    /// log or has asked for it.
    pub producers: Option<Vec<u8>>,
}

/// What a leader tells its followers in every answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderOffsets {
    /// All below it is committed.
    pub high_watermark: Offset,
    /// The log start offset. All below it is deleted.
    pub start: Offset,
    /// Offsets may be missing below it.
    pub compacted: Offset,
    /// Every replica has compacted this far, so tombstones below it may go.
    pub compacted_by_all: Offset,
    /// Tombstones below it may be gone already.
    pub tombstones_dropped_below: Offset,
    /// Whether the high watermark waits for the followers' disks. Their own settings may differ.
    pub syncs: bool,
}

/// How a follower's log differs from its leader's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FetchOutcome<B> {
    /// It does not.
    UpToDate,
    /// It lacks these batches. Any number from the first on will do, the last even cut short.
    Batches(B),
    /// It has batches that the leader lacks: Kafka's diverging epoch.
    Diverged {
        /// The leader's greatest epoch that is no greater than the follower's last.
        epoch: LeaderEpoch,
        /// Where that epoch ends on the leader.
        end: Offset,
    },
    /// Nothing in it is of use, and it must restart at the leader's log start offset.
    Restart,
}

impl<B> Answer<B> {
    /// The same answer with its batches, if it has any, in another form.
    pub fn try_map<C, E>(self, map: impl FnOnce(B) -> Result<C, E>) -> Result<Answer<C>, E> {
        let Self { log_end, offsets, outcome, epochs, producers } = self;
        let outcome = match outcome {
            FetchOutcome::UpToDate => FetchOutcome::UpToDate,
            FetchOutcome::Batches(batches) => FetchOutcome::Batches(map(batches)?),
            FetchOutcome::Diverged { epoch, end } => FetchOutcome::Diverged { epoch, end },
            FetchOutcome::Restart => FetchOutcome::Restart,
        };
        Ok(Answer { log_end, offsets, outcome, epochs, producers })
    }

    /// Whether the follower has all that the leader has.
    pub fn is_up_to_date(&self) -> bool {
        matches!(self.outcome, FetchOutcome::UpToDate)
    }
}
