//! Why a replica did not do as asked.

use crate::Truncation;

/// Why a replica does not serve a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotLeading {
    /// It does not lead the partition.
    #[error("this broker does not lead the partition")]
    NotLeader,
    /// The requester knows an earlier leader epoch, and must refresh its metadata.
    #[error("the request's leader epoch is over")]
    OldEpoch,
    /// The requester knows a leader epoch that this replica has yet to hear of.
    #[error("the request's leader epoch has not begun here")]
    FutureEpoch,
}

/// Why nothing was appended.
#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    /// The replica does not lead.
    #[error(transparent)]
    NotLeading(#[from] NotLeading),
    /// The ISR is too small for the batch to commit, and its producer wants to wait for that.
    #[error("fewer replicas are in sync than a write needs")]
    NotEnoughReplicas,
    /// The log did not take the batch.
    #[error(transparent)]
    Log(#[from] ottla_storage::AppendError),
}

/// Why no record was deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeleteError {
    /// The replica does not lead.
    #[error(transparent)]
    NotLeading(#[from] NotLeading),
    /// The offset is negative, or past the high watermark.
    #[error("the offset is outside the committed records")]
    OutOfRange,
}

/// Why a follower got no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AnswerError {
    /// The replica does not lead in the follower's epoch.
    #[error(transparent)]
    NotLeading(#[from] NotLeading),
    /// The node keeps no copy of the partition, or it has fetched with a later broker epoch.
    #[error("the requester does not follow the partition")]
    UnknownFollower,
    /// Damage hides whether the follower's log agrees with this one. It must be healed first.
    #[error("damage hides where the follower's last leader epoch ends")]
    EpochInDoubt,
    /// The log is out of use.
    #[error(transparent)]
    Log(#[from] ottla_storage::Error),
}

/// Why a follower did not take in all of an answer.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    /// The replica has moved on since it asked. Nothing has changed.
    #[error("the answer is for an earlier position")]
    Stale,
    /// Give this to [`begin_truncation`](crate::Replica::begin_truncation), and then fetch again.
    #[error("the log must be truncated first")]
    MustTruncate(Truncation),
    /// The log did not take all the batches: it needs a job, after which the same answer can go
    /// on, or its storage failed. It refuses a copy for no other reason.
    #[error(transparent)]
    Log(#[from] ottla_storage::AppendError),
}

/// Why [`catch_up_with`](crate::Replica::catch_up_with) or [`copy_now`](crate::Replica::copy_now)
/// stopped short.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CatchUpError {
    /// Its assignment does not make the replica a follower.
    #[error("the replica follows no leader")]
    NotFollowing,
    /// The leader gave no answer.
    #[error(transparent)]
    Refused(#[from] AnswerError),
    /// The leader's log is damaged.
    #[error(transparent)]
    BadCopy(#[from] ottla_storage::BadCopy),
    /// The log refused the leader's batches.
    #[error(transparent)]
    Append(#[from] ottla_storage::AppendError),
    /// A disk failed.
    #[error(transparent)]
    Log(#[from] ottla_storage::Error),
}
