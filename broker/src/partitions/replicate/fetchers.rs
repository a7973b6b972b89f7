//! Keeps a fetcher running for each node that leads a partition which this node follows.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ottla_ids::{BrokerEpoch, NodeId};
use tokio::sync::{Notify, Semaphore};
use tokio::task::{AbortHandle, JoinSet};

use super::fetcher::Fetcher;
use crate::config::{Config, is_internal};
use crate::partitions::{Key, Partition, Partitions, Space};
use ottla_peer::Peers;

/// Cuts and removals wait for several syncs each, so some overlap, but do not fill the pool.
const MAX_DISK_JOBS: usize = 4;

/// What all fetchers share. They run on one thread.
pub(crate) struct Fetchers {
    pub(super) partitions: Arc<Partitions>,
    pub(super) config: Arc<Config>,
    pub(super) peers: Peers,
    pub(super) epoch: BrokerEpoch,
    pub(super) disk_turns: Semaphore,
}

/// The partitions that one node leads and this one follows.
pub(super) type Roster = BTreeMap<Key, (Arc<Partition>, Space)>;

/// Where a fetcher finds its latest roster.
#[derive(Default)]
pub(super) struct Mailbox {
    roster: Mutex<Option<Roster>>,
    pub(super) filled: Notify,
}

/// What one connection is good for. When either node has been away, the connection may be dead
/// with no sign of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    leader: NodeId,
    leader_run: Option<BrokerEpoch>,
    is_fenced: bool,
}

/// A fetcher at work. Dropping this stops it.
struct Post {
    mailbox: Arc<Mailbox>,
    task: AbortHandle,
}

impl Fetchers {
    pub(crate) fn new(
        partitions: Arc<Partitions>,
        config: Arc<Config>,
        peers: Peers,
        epoch: BrokerEpoch,
    ) -> Arc<Self> {
        let disk_turns = Semaphore::new(MAX_DISK_JOBS);
        Arc::new(Self { partitions, config, peers, epoch, disk_turns })
    }

    /// Never returns.
    pub(crate) async fn run(self: Arc<Self>) {
        let (mut tasks, mut posts) = (JoinSet::new(), BTreeMap::<Link, Post>::new());
        loop {
            let settled = self.partitions.next_settling();
            let rosters = self.rosters();
            posts.retain(|link, _| rosters.contains_key(link));
            for (link, roster) in rosters {
                let post = posts.entry(link).or_insert_with(|| {
                    let mailbox = Arc::<Mailbox>::default();
                    let fetcher = Fetcher::new(self.clone(), link.leader, mailbox.clone());
                    Post { mailbox, task: tasks.spawn(fetcher.run()) }
                });
                post.mailbox.swap(Some(roster));
                post.mailbox.filled.notify_one();
            }
            tokio::select! {
                biased;
                Some(Err(ended)) = tasks.join_next() => {
                    if let Ok(panic) = ended.try_into_panic() {
                        std::panic::resume_unwind(panic);
                    }
                }
                _ = settled => {}
            }
        }
    }

    fn rosters(&self) -> BTreeMap<Link, Roster> {
        let (image, node) = (self.partitions.image(), self.config.node_id);
        let is_fenced = image.broker(node).is_some_and(|own| own.is_fenced());
        let mut rosters = BTreeMap::<_, Roster>::new();
        for topic in self.partitions.topics() {
            let space = if is_internal(topic.name()) { Space::Reserve } else { Space::Ordinary };
            for (index, partition) in topic.partitions() {
                let leader = topic.metadata.partitions()[index as usize].leader();
                let Some(leader) = leader.filter(|&leader| leader != node) else { continue };
                let leader_run = image.broker(leader).map(|broker| broker.epoch());
                let roster = rosters.entry(Link { leader, leader_run, is_fenced }).or_default();
                roster.insert((topic.id(), index), (partition.clone(), space));
            }
        }
        rosters
    }
}

impl Mailbox {
    pub(super) fn swap(&self, roster: Option<Roster>) -> Option<Roster> {
        std::mem::replace(&mut self.roster.lock().expect("no panic while swapping"), roster)
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        self.task.abort();
    }
}
