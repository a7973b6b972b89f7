//! Makes a stopped node the only voter of its cluster, when the quorum is lost for good.
//!
//! All that its files hold counts as committed. That becomes one snapshot of a new
//! [`Generation`], with every counter far past what the lost voters can have given out.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::{EntryPayload, LogIdOptionExt};
use ottla_controller::{Delta, Image, RecoveryPlan, Release};
use ottla_ids::{DirectoryId, NodeId};
use ottla_network::{Host, Pool};
use ottla_peer::{Channel, Lane, Peers};
use ottla_storage::{Folder, Log};
use tokio::time::timeout;

use crate::QuorumError;
use crate::calls::{DescribeLog, DescribeQuorum};
use crate::contents::{Contents, LostEntries};
use crate::engine::{
    self, LogId, Membership, Records, Snapshot, SnapshotMeta, StoredMembership, Voter,
};
use crate::files::Files;
use crate::generation::{self, Generation};
use crate::options::SIZES;
use crate::restart::VoterLog;
use crate::salvage;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// More entries than the lost voters can have added. A position of theirs is never used again.
const ENTRIES_SKIPPED: u64 = 1 << 32;

/// All that [`Recovery::plan`] needs. The fields are as in [`QuorumOptions`](crate::QuorumOptions).
#[derive(Debug)]
#[allow(missing_docs, reason = "they are described there")]
pub struct RecoveryOptions {
    pub data_dir: Folder,
    pub pool: Pool,
    pub node: NodeId,
    pub directory: DirectoryId,
    pub release: Release,
    pub host: Host,
    pub peers: Peers,
    /// The voters that are gone for good, by the operator's word.
    pub lost: Vec<NodeId>,
}

/// A recovery that has been worked out, and has changed nothing yet. It keeps the directory locked.
pub struct Recovery {
    plan: RecoveryPlan,
    files: Files,
    recovered: Contents,
    pool: Pool,
}

/// Why a recovery is the wrong thing to do, or failed.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its fields are")]
#[non_exhaustive]
pub enum RecoveryError {
    /// The files could not be read or written.
    #[error(transparent)]
    Files(#[from] QuorumError),
    /// There is nothing to recover from.
    #[error("{0:?} holds no metadata that can be read; run this on a node that has its data")]
    NoMetadata(PathBuf),
    /// The node could never become a voter again.
    #[error("node {0} is not among the voters; give the same --peers as to `ottla serve`")]
    NotListed(NodeId),
    /// The cluster has a controller.
    #[error("the quorum is alive, with node {0} as its controller; start this node as it is")]
    QuorumAlive(NodeId),
    /// The voters that are left can elect one.
    #[error("a majority of the voters still has the metadata; start this node as it is")]
    MajorityLeft,
    /// They may only be stopped or cut off.
    #[error(
        "some voters do not answer, and may still have the metadata; start them, on empty \
         directories if their disks are lost, or if they are gone for good add --lost {}",
        Vec::from_iter(.0.iter().map(NodeId::to_string)).join(",")
    )]
    Silent(Vec<NodeId>),
    /// The operator has named the wrong node.
    #[error("--lost names node {0}, which is not one of the other voters")]
    NoSuchVoter(NodeId),
    /// A recovery there loses less.
    #[error("node {0} has newer metadata; start this node as it is, and recover that one")]
    NewerElsewhere(NodeId),
}

impl Recovery {
    /// Reads the node's files, and asks the other voters how they are.
    ///
    /// # Errors
    /// If a recovery is not what the cluster needs, or not on this node.
    pub async fn plan(options: RecoveryOptions) -> Result<Self, RecoveryError> {
        let RecoveryOptions { data_dir, pool, node, directory, release, host, peers, lost } =
            options;
        let (me, path) = (Voter { node, directory }, data_dir.path().to_owned());
        let log_options = Log::options().segment_bytes(SIZES.segment_bytes);
        let read = move || {
            let found = salvage::read(&data_dir, me, &log_options, false)?;
            let files =
                |it: salvage::Found| (it.damage.clone(), Files::of(data_dir, log_options, it));
            Ok::<_, QuorumError>(found.map(files))
        };
        let no_metadata = || RecoveryError::NoMetadata(path.clone());
        let (damage, files) = pool.run(read).await?.ok_or_else(no_metadata)?;
        let old = files.contents().clone();
        let unusable = |why| QuorumError::Unusable { path: path.clone(), why };
        let mut image = replay(&old, &release).map_err(unusable)?;
        let cluster = image.cluster_id().ok_or_else(no_metadata)?;

        let members = old.members();
        let is_alone = peers.voters().len() == 0 && members == [me];
        if !is_alone && !peers.voters().any(|voter| voter == node) {
            return Err(RecoveryError::NotListed(node));
        }
        let is_voter =
            |id| members.iter().map(|it| it.node).chain(peers.voters()).any(|it| it == id);
        if let Some(&wrong) = lost.iter().find(|&&id| id == node || !is_voter(id)) {
            return Err(RecoveryError::NoSuchVoter(wrong));
        }
        peers.enter(cluster);
        peers.set_registered(crate::driver::addresses(&image));
        let others = ask_others(&peers, node, &members).await?;
        let generation = Generation::of(old.term());
        let is_whole = !old.state.loss.is_any();
        let is_done = is_whole && members == [me] && generation.recoveries() > 0;
        let mut lost_voters = Vec::new();
        if !is_done {
            check_needed(&old, &members, &others)?;
            let absent = members.iter().filter(|it| !others.iter().any(|log| log.voter == **it));
            let absent = Vec::from_iter(absent.copied().filter(|it| it.node != node));
            lost_voters = confirm_lost(&peers, &absent, &lost).await?;
        }
        let random = u32::from_be_bytes(host.random_bytes());
        let decision = image.recover(&lost_voters, random);
        let replayed = image.replay(&decision.records, &mut Delta::default());
        replayed.map_err(|why| unusable(why.to_string()))?;
        let position = old.last_held().next_index();
        let last = LogId::new_term_index(
            generation.next(random).first_term(),
            position + ENTRIES_SKIPPED + u64::from(random),
        );
        let plan = RecoveryPlan {
            cluster,
            node,
            is_done,
            position,
            changed_at_ms: old.voters.changed_at_ms,
            topics: image.topics().len(),
            damage,
            lost_voters,
            partitions: decision.reply,
        };
        Ok(Self { plan, files, recovered: sole_voter(me, &image, last), pool })
    }

    /// What [`Self::carry_out`] would do.
    pub fn outline(&self) -> &RecoveryPlan {
        &self.plan
    }

    /// Sets the old files aside and writes the new. A crash leaves the one or the other in force.
    ///
    /// # Errors
    /// If the disk refuses. It is safe to try again.
    pub async fn carry_out(self) -> Result<(), RecoveryError> {
        let Self { plan, mut files, mut recovered, pool } = self;
        if plan.is_done {
            recovered = files.contents().clone();
        } else {
            files.set_aside();
        }
        Ok(pool.run(move || files.write(&recovered)).await.map_err(QuorumError::from)?)
    }
}

impl std::fmt::Debug for Recovery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recovery").field("plan", &self.plan).finish_non_exhaustive()
    }
}

/// Takes entries that are not known to be committed too: the lost voters may have known better.
fn replay(contents: &Contents, release: &Release) -> Result<Image, String> {
    let newer = contents.entries.range(contents.in_snapshot().next_index()..);
    let entries = newer.filter_map(|(_, entry)| match &entry.payload {
        EntryPayload::Normal(records) => Some(records),
        EntryPayload::Blank | EntryPayload::Membership(_) => None,
    });
    let mut image = Image::default();
    for records in contents.snapshot.iter().map(|it| &it.snapshot).chain(entries) {
        let records = records.decode(release).map_err(|error| error.to_string())?;
        image.replay(&records, &mut Delta::default()).map_err(|error| error.to_string())?;
    }
    Ok(image)
}

/// The logs of those that answer.
async fn ask_others(
    peers: &Peers,
    own: NodeId,
    members: &[Voter],
) -> Result<Vec<VoterLog>, RecoveryError> {
    let nodes: BTreeSet<_> = members.iter().map(|it| it.node).chain(peers.voters()).collect();
    let ask = |node| async move {
        let channel = Channel::new(peers, node, Lane::Control);
        let Ok(Ok(Some(log))) =
            timeout(ANSWER_TIMEOUT, channel.call(&DescribeLog, ANSWER_TIMEOUT)).await
        else {
            return Ok(None);
        };
        // A leader that has lost its followers still takes itself for one, and does not answer.
        match channel.call(&DescribeQuorum, ANSWER_TIMEOUT).await {
            Ok(Some(quorum)) => Err(RecoveryError::QuorumAlive(quorum.leader)),
            Ok(None) | Err(_) => Ok(Some(VoterLog::from(log))),
        }
    };
    let answers = join_all(nodes.into_iter().filter(|&node| node != own).map(ask)).await;
    answers.into_iter().filter_map(Result::transpose).collect()
}

/// The nodes of the `absent` voters. Silence is no evidence, so each must be among the `declared`,
/// or answer with another directory.
async fn confirm_lost(
    peers: &Peers,
    absent: &[Voter],
    declared: &[NodeId],
) -> Result<Vec<NodeId>, RecoveryError> {
    let in_doubt = |voter: Voter| async move {
        let answer = timeout(ANSWER_TIMEOUT, peers.probe(voter.node)).await;
        let is_wiped = matches!(answer, Ok(Ok(info)) if info.directory != voter.directory);
        (!is_wiped).then_some(voter.node)
    };
    let silent = join_all(absent.iter().copied().map(in_doubt)).await;
    let silent = BTreeSet::from_iter(silent.into_iter().flatten());
    if !silent.iter().all(|node| declared.contains(node)) {
        return Err(RecoveryError::Silent(silent.into_iter().collect()));
    }
    Ok(BTreeSet::from_iter(absent.iter().map(|voter| voter.node)).into_iter().collect())
}

fn check_needed(
    own: &Contents,
    members: &[Voter],
    others: &[VoterLog],
) -> Result<(), RecoveryError> {
    let is_whole = |log: &&VoterLog| {
        members.contains(&log.voter)
            && log.loss.entries == LostEntries::None
            && generation::is_shared(own.term(), log.term)
    };
    let counts = !own.state.loss.is_any() && members.contains(&own.state.voter);
    if 2 * (others.iter().filter(is_whole).count() + usize::from(counts)) > members.len() {
        return Err(RecoveryError::MajorityLeft);
    }
    match others.iter().filter(|log| log.last > own.last_held()).max_by_key(|log| log.last) {
        Some(newer) => Err(RecoveryError::NewerElsewhere(newer.voter.node)),
        None => Ok(()),
    }
}

fn sole_voter(me: Voter, image: &Image, last: LogId) -> Contents {
    let members = Membership::new_with_defaults(vec![BTreeSet::from([me])], []);
    let last_membership = StoredMembership::new(Some(last), members);
    let meta = SnapshotMeta { last_log_id: Some(last), last_membership };
    let mut contents = Contents::empty(me, Some(engine::vote_for_nobody(last.leader_id.term)));
    let snapshot = Records::encode(&image.snapshot());
    contents.snapshot = Some(Arc::new(Snapshot { meta, snapshot }));
    (contents.state.committed, contents.state.purged) = (Some(last), Some(last));
    contents
}
