//! The bytes of entries, of the voter's state and of snapshots.
//!
//! They are postcard over the plain types in this file, whose order of fields and variants is
//! therefore the format. None is openraft's, so a data directory outlives openraft.
//!
//! The files of the state and the snapshot have a version, and the controller's records a format
//! level. An entry's header has neither: it can grow only by new kinds, under a new version of the
//! state, which a node reads before its log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use openraft::{EmptyNode, EntryPayload};
use ottla_ids::{DirectoryId, NodeId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::contents::{Contents, Loss, LostEntries, VoterState, VotersState};
use crate::engine::{
    Entry, LogId, Membership, Records, Snapshot, SnapshotMeta, StoredMembership, Vote, Voter,
};
use crate::remains::Remains;

#[derive(Debug, thiserror::Error)]
#[error("cannot be decoded: {0}")]
pub(crate) struct Malformed(String);

/// The index is left out: it is the offset at which the log keeps the bytes.
pub(crate) fn encode_entry(entry: &Entry) -> Vec<u8> {
    let (kind, records): (_, &[u8]) = match &entry.payload {
        EntryPayload::Blank => (EntryKind::Blank, &[]),
        EntryPayload::Membership(members) => (EntryKind::Members(members.into()), &[]),
        EntryPayload::Normal(records) => (EntryKind::Records, &records.0),
    };
    encode(&EntryHeader { term: entry.log_id.leader_id.term, kind }, records)
}

pub(crate) fn decode_entry(index: u64, bytes: &[u8]) -> Result<Entry, Malformed> {
    let (EntryHeader { term, kind }, rest) = decode(bytes)?;
    let payload = match kind {
        EntryKind::Records => EntryPayload::Normal(Records(rest.to_vec())),
        _ if !rest.is_empty() => return Err(left_over(rest)),
        EntryKind::Blank => EntryPayload::Blank,
        EntryKind::Members(members) => EntryPayload::Membership(members.try_into()?),
    };
    Ok(Entry { log_id: LogIdRecord { term, index }.into(), payload })
}

pub(crate) fn encode_state(state: &VoterState) -> Vec<u8> {
    let file = StateFile {
        voter: state.voter.into(),
        vote: state.vote.map(Into::into),
        committed: state.committed.map(Into::into),
        purged: state.purged.map(Into::into),
    };
    // Left out unless there is one, so that 0.1.0 reads the file until the migration.
    let loss = state.loss.is_any().then(|| encode(&LossRecord::from(state.loss), &[]));
    encode(&file, &loss.unwrap_or_default())
}

pub(crate) fn decode_state(bytes: &[u8]) -> Result<VoterState, Malformed> {
    let (file, rest) = decode::<StateFile>(bytes)?;
    let loss = (!rest.is_empty()).then(|| decode_whole::<LossRecord>(rest)).transpose()?;
    Ok(VoterState {
        loss: loss.map(Into::into).unwrap_or_default(),
        voter: file.voter.into(),
        vote: file.vote.map(Into::into),
        committed: file.committed.map(Into::into),
        purged: file.purged.map(Into::into),
    })
}

pub(crate) fn encode_voters(voters: &VotersState) -> Vec<u8> {
    encode(&(convert_counts::<_, VoterRecord>(&voters.acknowledged), voters.changed_at_ms), &[])
}

pub(crate) fn decode_voters(bytes: &[u8]) -> Result<VotersState, Malformed> {
    let (counts, changed_at_ms) = decode_whole::<(Vec<(VoterRecord, u64)>, _)>(bytes)?;
    Ok(VotersState { acknowledged: convert_counts(&counts), changed_at_ms })
}

/// `sets_aside` says that the files which these contents replace are to be kept.
pub(crate) fn encode_contents(contents: &Contents, sets_aside: bool) -> Vec<u8> {
    let file = RewriteFile {
        sets_aside,
        state: encode_state(&contents.state),
        voters: encode_voters(&contents.voters),
        log: Remains::of(contents).into(),
    };
    encode(&file, &[])
}

pub(crate) fn decode_contents(bytes: &[u8]) -> Result<(Contents, bool), Malformed> {
    let RewriteFile { sets_aside, state, voters, log } = decode_whole(bytes)?;
    let Remains { snapshot, entries } = log.try_into()?;
    let (state, voters) = (decode_state(&state)?, decode_voters(&voters)?);
    Ok((Contents { state, voters, snapshot, entries: entries.into_iter().collect() }, sets_aside))
}

/// Between [`Voter`] and [`VoterRecord`].
pub(crate) fn convert_counts<A: Copy, B: From<A>>(counts: &[(A, u64)]) -> Vec<(B, u64)> {
    counts.iter().map(|&(voter, count)| (voter.into(), count)).collect()
}

pub(crate) fn encode_snapshot(snapshot: &Snapshot) -> Vec<u8> {
    let SnapshotMeta { last_log_id, last_membership, .. } = &snapshot.meta;
    let header = SnapshotHeader {
        last: last_log_id.map(Into::into),
        members_since: last_membership.log_id().map(Into::into),
        members: last_membership.membership().into(),
    };
    encode(&header, &snapshot.snapshot.0)
}

pub(crate) fn decode_snapshot(bytes: &[u8]) -> Result<Snapshot, Malformed> {
    let (SnapshotHeader { last, members_since, members }, records) = decode(bytes)?;
    let meta = SnapshotMeta {
        last_log_id: last.map(Into::into),
        last_membership: StoredMembership::new(members_since.map(Into::into), members.try_into()?),
    };
    Ok(Snapshot { meta, snapshot: Records(records.to_vec()) })
}

fn encode(header: &impl Serialize, rest: &[u8]) -> Vec<u8> {
    let mut bytes = postcard::to_stdvec(header).expect("plain values always encode");
    bytes.extend_from_slice(rest);
    bytes
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), Malformed> {
    postcard::take_from_bytes(bytes).map_err(|error| Malformed(error.to_string()))
}

fn decode_whole<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    match decode(bytes)? {
        (value, []) => Ok(value),
        (_, rest) => Err(left_over(rest)),
    }
}

fn left_over(rest: &[u8]) -> Malformed {
    Malformed(format!("{} bytes are left over", rest.len()))
}

#[derive(Serialize, Deserialize)]
struct EntryHeader {
    term: u64,
    kind: EntryKind,
}

#[derive(Serialize, Deserialize)]
enum EntryKind {
    /// A new leader's first entry.
    Blank,
    Members(MembershipRecord),
    /// The controller's records follow the header.
    Records,
}

#[derive(Serialize, Deserialize)]
struct StateFile {
    voter: VoterRecord,
    vote: Option<VoteRecord>,
    committed: Option<LogIdRecord>,
    purged: Option<LogIdRecord>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LossRecord {
    vote: bool,
    /// If any are lost: where the log ended, if that is known.
    entries: Option<Option<LogIdRecord>>,
}

/// Each part as its own file holds it.
#[derive(Serialize, Deserialize)]
struct RewriteFile {
    sets_aside: bool,
    state: Vec<u8>,
    voters: Vec<u8>,
    log: RemainsRecord,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RemainsRecord {
    snapshot: Option<Vec<u8>>,
    entries: Vec<(u64, Vec<u8>)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct VoteRecord {
    pub(crate) term: u64,
    candidate: VoterRecord,
    won: bool,
}

/// The controller's records follow it.
#[derive(Serialize, Deserialize)]
struct SnapshotHeader {
    last: Option<LogIdRecord>,
    members_since: Option<LogIdRecord>,
    members: MembershipRecord,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LogIdRecord {
    term: u64,
    pub(crate) index: u64,
}

#[derive(Serialize, Deserialize)]
struct MembershipRecord {
    /// One set, or the old and the new while the voters change.
    voters: Vec<Vec<VoterRecord>>,
    learners: Vec<VoterRecord>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct VoterRecord {
    node: i32,
    directory: [u8; 16],
}

impl From<Remains> for RemainsRecord {
    fn from(Remains { snapshot, entries }: Remains) -> Self {
        Self {
            snapshot: snapshot.as_deref().map(encode_snapshot),
            entries: entries.iter().map(|(&index, entry)| (index, encode_entry(entry))).collect(),
        }
    }
}

impl TryFrom<RemainsRecord> for Remains {
    type Error = Malformed;

    fn try_from(RemainsRecord { snapshot, entries }: RemainsRecord) -> Result<Self, Malformed> {
        let entry = |(index, bytes): (u64, Vec<u8>)| Ok((index, decode_entry(index, &bytes)?));
        Ok(Self {
            snapshot: snapshot.as_deref().map(decode_snapshot).transpose()?.map(Arc::new),
            entries: entries.into_iter().map(entry).collect::<Result<_, Malformed>>()?,
        })
    }
}

impl From<Loss> for LossRecord {
    fn from(Loss { vote, entries }: Loss) -> Self {
        let entries = match entries {
            LostEntries::None => None,
            LostEntries::UpTo(last) => Some(Some(last.into())),
            LostEntries::Unknown => Some(None),
        };
        Self { vote, entries }
    }
}

impl From<LossRecord> for Loss {
    fn from(LossRecord { vote, entries }: LossRecord) -> Self {
        let entries = match entries {
            None => LostEntries::None,
            Some(Some(last)) => LostEntries::UpTo(last.into()),
            Some(None) => LostEntries::Unknown,
        };
        Self { vote, entries }
    }
}

impl From<Vote> for VoteRecord {
    fn from(vote: Vote) -> Self {
        let (term, candidate) = (vote.leader_id.term, vote.leader_id.voted_for.into());
        Self { term, candidate, won: vote.committed }
    }
}

impl From<VoteRecord> for Vote {
    fn from(VoteRecord { term, candidate, won }: VoteRecord) -> Self {
        Self { committed: won, ..Self::new(term, candidate.into()) }
    }
}

impl From<LogId> for LogIdRecord {
    fn from(id: LogId) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }
}

impl From<LogIdRecord> for LogId {
    fn from(id: LogIdRecord) -> Self {
        Self::new_term_index(id.term, id.index)
    }
}

impl From<Voter> for VoterRecord {
    fn from(voter: Voter) -> Self {
        Self { node: voter.node.get(), directory: voter.directory.to_bytes() }
    }
}

impl From<VoterRecord> for Voter {
    fn from(member: VoterRecord) -> Self {
        Self {
            node: NodeId::new(member.node),
            directory: DirectoryId::from_bytes(member.directory),
        }
    }
}

impl From<&Membership> for MembershipRecord {
    fn from(membership: &Membership) -> Self {
        let set =
            |voters: &BTreeSet<Voter>| voters.iter().copied().map(VoterRecord::from).collect();
        Self {
            voters: membership.get_joint_config().iter().map(set).collect(),
            learners: membership.learner_ids().map(VoterRecord::from).collect(),
        }
    }
}

impl TryFrom<MembershipRecord> for Membership {
    type Error = Malformed;

    fn try_from(members: MembershipRecord) -> Result<Self, Malformed> {
        let set = |voters: Vec<VoterRecord>| voters.into_iter().map(Voter::from).collect();
        let voters: Vec<BTreeSet<Voter>> = members.voters.into_iter().map(set).collect();
        let learners = members.learners.into_iter().map(Voter::from);
        let everyone = voters.iter().flatten().copied().chain(learners);
        let nodes: BTreeMap<_, _> = everyone.map(|member| (member, EmptyNode {})).collect();
        Self::new(voters, nodes).map_err(|error| Malformed(error.to_string()))
    }
}
