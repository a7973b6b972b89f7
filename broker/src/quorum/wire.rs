//! What nodes say on the control lane: a [`Request`], and one answer of the type that it names.
//!
//! Both are postcard over the plain types here and in [`format`](super::format), none of them
//! openraft's.

use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest, VoteResponse};
use serde::{Deserialize, Serialize};

use super::engine::{Entry, Types, Voter};
use super::format::{self, Ballot, EntryId, Malformed, Member};
use super::restart::VoterLog;

/// Room for the largest snapshot, and for as many of the largest entries as one request carries.
pub(super) const MAX_REQUEST_BYTES: usize = 512 << 20;
pub(super) const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Answered by an `Option` of what the call names. `None` says that the node is not `to`,
    /// or [may not take part](super::restart) yet.
    Raft { to: Member, call: RaftCall },
    /// Answered by a `bool`: whether the node leads and has taken it.
    Heartbeat(Heartbeat),
    /// Answered by a [`Verdict`].
    Propose { from: i32, position: u64, records: Option<Vec<u8>> },
    /// Answered by an `Option` of a [`Description`](super::Description), if the node leads.
    Describe,
    /// Answered by an `Option` of a [`LogReport`].
    Survey,
}

#[derive(Serialize, Deserialize)]
pub(super) enum RaftCall {
    /// Answered by [`Appended`].
    Append(Append),
    /// Answered by [`Voted`].
    Vote(Candidacy),
    /// Answered by [`Voted`].
    PreVote(Candidacy),
    /// Answered by the node's own [`Ballot`].
    Snapshot { vote: Ballot, snapshot: Vec<u8> },
    /// Answered by `()`.
    Transfer { vote: Ballot, heir: Member, last: Option<EntryId> },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Heartbeat {
    pub(super) member: Member,
    /// `None` until the node has registered.
    pub(super) epoch: Option<i64>,
    pub(super) incarnation: u64,
    pub(super) host: String,
    pub(super) port: u16,
}

/// What became of a proposal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Verdict {
    /// At the proposed position. For no records: that position was the newest.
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
pub(super) struct Append {
    vote: Ballot,
    previous: Option<EntryId>,
    /// As the log stores them.
    entries: Vec<Vec<u8>>,
    committed: Option<EntryId>,
    acknowledged: Vec<(Member, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct LogReport {
    member: Member,
    last: Option<EntryId>,
    acknowledged: Vec<(Member, u64)>,
    leads: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Appended {
    All,
    UpTo(Option<EntryId>),
    Conflict,
    HigherVote(Ballot),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Candidacy {
    vote: Ballot,
    last: Option<EntryId>,
    is_heir: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Voted {
    vote: Ballot,
    last: Option<EntryId>,
    is_granted: bool,
}

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("plain values always encode")
}

impl From<VoterLog> for LogReport {
    fn from(VoterLog { voter, last, acknowledged, leads }: VoterLog) -> Self {
        let acknowledged = format::convert_counts(&acknowledged);
        Self { member: voter.into(), last: last.map(Into::into), acknowledged, leads }
    }
}

impl From<LogReport> for VoterLog {
    fn from(LogReport { member, last, acknowledged, leads }: LogReport) -> Self {
        let acknowledged = format::convert_counts(&acknowledged);
        Self { voter: member.into(), last: last.map(Into::into), acknowledged, leads }
    }
}

impl Append {
    pub(super) fn acknowledged(&self) -> Vec<(Voter, u64)> {
        format::convert_counts(&self.acknowledged)
    }

    pub(super) fn new(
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

impl TryFrom<Append> for AppendEntriesRequest<Types> {
    type Error = Malformed;

    fn try_from(append: Append) -> Result<Self, Malformed> {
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

impl From<VoteRequest<Types>> for Candidacy {
    fn from(request: VoteRequest<Types>) -> Self {
        let last = request.last_log_id.map(Into::into);
        Self { vote: request.vote.into(), last, is_heir: request.leadership_transfer }
    }
}

impl From<Candidacy> for VoteRequest<Types> {
    fn from(Candidacy { vote, last, is_heir }: Candidacy) -> Self {
        Self { vote: vote.into(), last_log_id: last.map(Into::into), leadership_transfer: is_heir }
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
