//! The calls of the control lane.
//!
//! They are plain types, here and in [`format`](crate::format), and none is openraft's: their
//! fields are the nodes' protocol, which must outlive an upgrade of that library.

use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest, VoteResponse};
use ottla_controller::{HealthReport, Heartbeat, PartitionUpdates};
use ottla_ids::{BrokerEpoch, NodeId};
use ottla_peer::Call;
use serde::{Deserialize, Serialize};

use crate::engine::{Entry, Types, Voter};
use crate::format::{
    self, LogIdRecord, LossRecord, Malformed, RemainsRecord, VoteRecord, VoterRecord,
};
use crate::restart::VoterLog;
use crate::{QuorumInfo, Standing};

/// Room for the largest snapshot, and for as many of the largest entries as one request carries.
pub(crate) const MAX_REQUEST_BYTES: usize = 512 << 20;

macro_rules! calls {
    ($($key:literal: $call:ty => $reply:ty,)+) => {$(
        impl Call for $call {
            const KEY: u16 = $key;
            type Reply = $reply;
        }
    )+};
}

// A reply of `None` says that the node is not the voter that was meant, may not take part in Raft
// yet, or does not lead.
calls! {
    0: To<AppendEntries> => Option<Appended>,
    1: To<RequestVote> => Option<Voted>,
    2: To<InstallSnapshot> => Option<VoteRecord>,
    3: To<TransferLeader> => Option<()>,
    4: BrokerHeartbeat => Option<Standing>,
    5: Propose => ProposalOutcome,
    6: UpdatePartitions => Option<u64>,
    7: ReadIndex => Option<u64>,
    8: DescribeQuorum => Option<QuorumInfo>,
    9: DescribeLog => Option<LogReport>,
    10: FetchEntries => Option<AppendEntries>,
    11: FetchRemains => Vec<RemainsRecord>,
}

/// One of Raft's own calls. It names the voter, since a node that has lost its disk has forgotten
/// what its old self promised.
#[derive(Serialize, Deserialize)]
pub(crate) struct To<T> {
    pub(crate) voter: VoterRecord,
    pub(crate) request: T,
}

/// Answered by the node's own vote.
#[derive(Serialize, Deserialize)]
pub(crate) struct InstallSnapshot {
    pub(crate) vote: VoteRecord,
    pub(crate) snapshot: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TransferLeader {
    pub(crate) vote: VoteRecord,
    pub(crate) successor: VoterRecord,
    pub(crate) last: Option<LogIdRecord>,
}

/// Answered if the node leads and has taken it.
#[derive(Serialize, Deserialize)]
pub(crate) struct BrokerHeartbeat {
    pub(crate) heartbeat: Heartbeat,
    pub(crate) health: HealthReport,
    /// Of the sender's controller listener.
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// Records that `from` has decided against the image at `position`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Propose {
    pub(crate) from: NodeId,
    pub(crate) position: u64,
    /// `None` only gives up the position that was reserved for `from`.
    pub(crate) records: Option<Vec<u8>>,
}

/// Answered by the position that reflects it. See [`partition_updates`](crate::partition_updates).
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct UpdatePartitions {
    pub(crate) node: NodeId,
    pub(crate) epoch: BrokerEpoch,
    pub(crate) term: u64,
    pub(crate) sequence: u64,
    pub(crate) updates: PartitionUpdates,
}

/// Answered by the newest committed position.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadIndex;

#[derive(Serialize, Deserialize)]
pub(crate) struct DescribeQuorum;

/// Asks any node where its metadata log ends.
#[derive(Serialize, Deserialize)]
pub(crate) struct DescribeLog;

/// Asks the leader for committed entries. See [`stalled`](crate::stalled).
#[derive(Serialize, Deserialize)]
pub(crate) struct FetchEntries {
    pub(crate) from: u64,
}

/// Asks any node for all that it has of the log. See [`remains`](crate::remains).
#[derive(Serialize, Deserialize)]
pub(crate) struct FetchRemains;

/// What became of a proposal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ProposalOutcome {
    /// At the proposed position.
    Committed,
    /// It had no effect, as the leader stands at `position`.
    Behind {
        position: u64,
    },
    /// It had no effect.
    NotLeader,
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AppendEntries {
    vote: VoteRecord,
    previous: Option<LogIdRecord>,
    /// As the log stores them.
    entries: Vec<Vec<u8>>,
    committed: Option<LogIdRecord>,
    acknowledged: Vec<(VoterRecord, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LogReport {
    member: VoterRecord,
    last: Option<LogIdRecord>,
    acknowledged: Vec<(VoterRecord, u64)>,
    leads: bool,
    term: u64,
    loss: LossRecord,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Appended {
    All,
    UpTo(Option<LogIdRecord>),
    Conflict,
    HigherVote(VoteRecord),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RequestVote {
    vote: VoteRecord,
    last: Option<LogIdRecord>,
    is_transfer: bool,
    pub(crate) is_pre_vote: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Voted {
    vote: VoteRecord,
    last: Option<LogIdRecord>,
    is_granted: bool,
}

impl From<VoterLog> for LogReport {
    fn from(VoterLog { voter, last, acknowledged, leads, term, loss }: VoterLog) -> Self {
        let acknowledged = format::convert_counts(&acknowledged);
        Self {
            member: voter.into(),
            last: last.map(Into::into),
            acknowledged,
            leads,
            term,
            loss: loss.into(),
        }
    }
}

impl From<LogReport> for VoterLog {
    fn from(LogReport { member, last, acknowledged, leads, term, loss }: LogReport) -> Self {
        let acknowledged = format::convert_counts(&acknowledged);
        Self {
            voter: member.into(),
            last: last.map(Into::into),
            acknowledged,
            leads,
            term,
            loss: loss.into(),
        }
    }
}

impl AppendEntries {
    pub(crate) fn term(&self) -> u64 {
        self.vote.term
    }

    pub(crate) fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    pub(crate) fn acknowledged(&self) -> Vec<(Voter, u64)> {
        format::convert_counts(&self.acknowledged)
    }

    pub(crate) fn new(
        request: AppendEntriesRequest<Types>,
        acknowledged: Vec<(Voter, u64)>,
    ) -> Self {
        Self {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.iter().map(format::encode_entry).collect(),
            committed: request.leader_commit.map(Into::into),
            acknowledged: format::convert_counts(&acknowledged),
        }
    }
}

impl TryFrom<AppendEntries> for AppendEntriesRequest<Types> {
    type Error = Malformed;

    fn try_from(append: AppendEntries) -> Result<Self, Malformed> {
        let first = append.previous.as_ref().map_or(0, |id| id.index.saturating_add(1));
        let entries = (first..u64::MAX).zip(&append.entries);
        let entries = entries.map(|(index, bytes)| format::decode_entry(index, bytes));
        Ok(Self {
            vote: append.vote.into(),
            entries: entries.collect::<Result<Vec<Entry>, _>>()?,
            prev_log_id: append.previous.map(Into::into),
            leader_commit: append.committed.map(Into::into),
        })
    }
}

impl From<AppendEntriesResponse<Types>> for Appended {
    fn from(response: AppendEntriesResponse<Types>) -> Self {
        match response {
            AppendEntriesResponse::Success => Self::All,
            AppendEntriesResponse::PartialSuccess(last) => Self::UpTo(last.map(Into::into)),
            AppendEntriesResponse::Conflict => Self::Conflict,
            AppendEntriesResponse::HigherVote(vote) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<Appended> for AppendEntriesResponse<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::All => Self::Success,
            Appended::UpTo(last) => Self::PartialSuccess(last.map(Into::into)),
            Appended::Conflict => Self::Conflict,
            Appended::HigherVote(vote) => Self::HigherVote(vote.into()),
        }
    }
}

impl RequestVote {
    pub(crate) fn new(request: VoteRequest<Types>, is_pre_vote: bool) -> Self {
        let last = request.last_log_id.map(Into::into);
        Self {
            vote: request.vote.into(),
            last,
            is_transfer: request.leadership_transfer,
            is_pre_vote,
        }
    }
}

impl From<RequestVote> for VoteRequest<Types> {
    fn from(RequestVote { vote, last, is_transfer, .. }: RequestVote) -> Self {
        Self {
            vote: vote.into(),
            last_log_id: last.map(Into::into),
            leadership_transfer: is_transfer,
        }
    }
}

impl From<VoteResponse<Types>> for Voted {
    fn from(response: VoteResponse<Types>) -> Self {
        let last = response.last_log_id.map(Into::into);
        Self { vote: response.vote.into(), last, is_granted: response.vote_granted }
    }
}

impl From<Voted> for VoteResponse<Types> {
    fn from(Voted { vote, last, is_granted }: Voted) -> Self {
        Self { vote: vote.into(), vote_granted: is_granted, last_log_id: last.map(Into::into) }
    }
}
