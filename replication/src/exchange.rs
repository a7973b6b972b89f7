//! What a follower and its leader tell each other. How it travels is the caller's choice.

use crate::{LeaderEpoch, Offset};

/// Where a follower's log ends, and under whom. It names the question that an answer belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tip {
    /// The leadership that it follows.
    pub leader_epoch: LeaderEpoch,
    /// Its end offset.
    pub end: Offset,
    /// The epoch of its last batch. Two logs with a batch of one epoch at one offset agree up to it.
    pub last_epoch: Option<LeaderEpoch>,
}

/// All that a leader needs to know of a follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Where its log ends.
    pub tip: Tip,
    /// How far its log is synced.
    pub durable: Offset,
    /// The least that a crash could leave its start offset at.
    pub durable_start: Offset,
    /// How far it has compacted.
    pub compacted: Offset,
}

/// A leader's answer to a [`Position`]. `B` stands for the batches: a
/// [`Read`](ottla_storage::Read) as it leaves the leader, and bytes as it reaches the follower.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer<B> {
    /// That of the position.
    pub tip: Tip,
    /// The leader's offsets.
    pub marks: Marks,
    /// What the follower must do to its log.
    pub news: News<B>,
    /// Where the epochs begin that the batches may skip offsets of. Empty unless they are compacted.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    /// The leader's [producers from before its start](ottla_storage::Log::producers_before_start),
    /// if the follower may have to begin again. Otherwise empty.
    pub producers: Vec<u8>,
}

/// What a leader tells its followers in every answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    /// All below it is committed.
    pub high_watermark: Offset,
    /// All below it is deleted.
    pub start: Offset,
    /// Offsets may be missing below it.
    pub compacted: Offset,
    /// Tombstones below it are of no more use to any replica.
    pub compacted_by_all: Offset,
    /// Tombstones below it may be gone already.
    pub tombstones_dropped_below: Offset,
    /// Whether the high watermark waits for the followers' disks. Their own settings may differ.
    pub syncs: bool,
}

/// How a follower's log differs from its leader's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News<B> {
    /// It does not.
    Nothing,
    /// It lacks these batches. Any number from the first on will do, the last even cut short.
    Batches(B),
    /// It has batches that the leader lacks.
    Diverged {
        /// The leader's greatest epoch that is no greater than the follower's last.
        epoch: LeaderEpoch,
        /// Where that epoch ends on the leader.
        end: Offset,
    },
    /// Nothing in it is of use, and it must begin again at the leader's start.
    Restart,
}

impl<B> Answer<B> {
    /// The same answer with its batches, if it has any, in another form.
    pub fn try_map<C, E>(self, map: impl FnOnce(B) -> Result<C, E>) -> Result<Answer<C>, E> {
        let news = match self.news {
            News::Nothing => News::Nothing,
            News::Batches(batches) => News::Batches(map(batches)?),
            News::Diverged { epoch, end } => News::Diverged { epoch, end },
            News::Restart => News::Restart,
        };
        Ok(Answer {
            tip: self.tip,
            marks: self.marks,
            news,
            epochs: self.epochs,
            producers: self.producers,
        })
    }
}
