//! The one task that runs all of a node's duties in the quorum, and ends them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use openraft::Raft;
use ottla_controller::{Broker, Image};
use ottla_ids::NodeId;
use ottla_network::{HostPort, Server};
use ottla_peer::{Channels, Lane};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use crate::acknowledged::{self, Acknowledged};
use crate::committer::{self, Committer};
use crate::contents::entry_bytes;
use crate::engine::{self, Voter};
use crate::generation::Generation;
use crate::health::{self, Health};
use crate::network::Network;
use crate::options::Sizes;
use crate::proposer::{Command, Proposer};
use crate::publisher::ImagePublisher;
use crate::raft_node::{RaftNode, VolatileState};
use crate::remains::{self, Remains};
use crate::restart::{self, Participation};
use crate::state_machine::StateMachine;
use crate::store::Store;
use crate::{QuorumError, QuorumOptions, election, generation, heartbeats, server, stalled};

/// Entries that the snapshot covers are kept for peers that lag, unless they take more than this.
const MAX_KEPT_BYTES: usize = 16 << 20;
const TRIM_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    pub(crate) local: Arc<RaftNode>,
    committer: Committer,
    proposer: Proposer,
    scrub_interval: Option<Duration>,
    /// Unless the node is alone: the control lane's server, and where peers reach it.
    serving: Option<(Server, HostPort)>,
    _ending: EndOnDrop,
}

/// Why the driver stops.
enum End {
    Error(QuorumError),
    Superseded(Generation),
    Repaired(Remains),
}

impl Driver {
    /// Replays what this node knows to be committed.
    pub(crate) async fn open(options: QuorumOptions, sizes: Sizes) -> Result<Self, QuorumError> {
        let QuorumOptions {
            data_dir,
            pool,
            node,
            directory,
            host,
            peers,
            liveness,
            lane,
            release,
            scrub_interval,
            ..
        } = options;
        let (me, publisher) = (Voter { node, directory }, Arc::<ImagePublisher>::default());
        let can_copy = peers.voters().any(|voter| voter != node);
        let store = Store::open(data_dir, pool, me, sizes.segment_bytes, can_copy).await?;
        let machine = StateMachine::new(
            store.clone(),
            publisher.clone(),
            release.clone(),
            sizes.snapshot_after_bytes,
        );
        let config = match lane {
            Some(_) => engine::config_with_peers(liveness.controller_timeout, sizes.entries_kept),
            None => engine::config(),
        };
        let acknowledged = Arc::<Acknowledged>::default();
        acknowledged.raise(store.read(|contents| contents.voters.acknowledged.clone()));
        let network = Network {
            peers: peers.clone(),
            acknowledged: acknowledged.clone(),
            store: store.clone(),
        };
        let raft = match Raft::new(me, Arc::new(config), network, store.clone(), machine).await {
            Ok(raft) => raft,
            Err(fatal) => {
                return Err(store.close().await.err().unwrap_or(QuorumError::engine(fatal)));
            }
        };
        let (committer, queues) = committer::queues();
        let local = Arc::new(RaftNode {
            me,
            raft,
            store,
            publisher,
            host,
            channels: Channels::new(&peers, Lane::Control).driven_by(Handle::current()),
            peers,
            liveness,
            release,
            committer,
            health: Health::new(liveness),
            state: Mutex::new(VolatileState::new(liveness)),
            acknowledged,
            forked: Notify::new(),
        });
        let mut driver = Self {
            committer: Committer::new(local.clone(), queues),
            proposer: Proposer::new(local.clone(), sizes.max_entry_bytes),
            scrub_interval,
            serving: None,
            _ending: EndOnDrop(local.publisher.clone()),
            local,
        };
        if let Some((listener, address)) = lane {
            match server::start(&driver.local, listener).await {
                Ok(server) => driver.serving = Some((server, address)),
                Err(error) => {
                    return Err(driver.stop(End::Error(QuorumError::engine(error))).await);
                }
            }
        }
        Ok(driver)
    }

    /// Serves commands until `stop` is notified, the last handle is dropped, or Raft fails.
    pub(crate) async fn run(mut self, commands: mpsc::Receiver<Command>, stop: Arc<Notify>) {
        let local = self.local.clone();
        let address = self.serving.as_ref().map(|(_, address)| address.clone());
        let with_peers = async {
            let Some(address) = address else { return pending().await };
            let take_part = async {
                match restart::run(&local).await {
                    Some(successor) => End::Superseded(successor),
                    None => match acknowledged::keep_stored(&local).await {},
                }
            };
            #[cfg(feature = "sim")]
            let take_part = async {
                let pings = crate::next_release::send_pings(&local);
                tokio::select! { biased; end = take_part => end, never = pings => match never {} }
            };
            tokio::select! {
                biased;
                never = follow_addresses(&local) => match never {},
                end = take_part => end,
                never = election::run_timers(&local) => match never {},
                never = heartbeats::send(&local, address) => match never {},
                never = heartbeats::watch_brokers(&local) => match never {},
                never = health::watch(&local) => match never {},
                never = stalled::run(&local) => match never {},
                never = trim_log(&local) => match never {},
                successor = generation::watch(&local) => End::Superseded(successor),
                remains = remains::gather(&local) => End::Repaired(remains),
            }
        };
        let end = tokio::select! {
            biased;
            () = self.proposer.run(commands, &stop) => End::Error(QuorumError::Stopped),
            failure = local.store.failure() => End::Error(failure),
            failure = local.failure() => End::Error(failure),
            () = local.forked.notified() => End::Error(QuorumError::Forked),
            never = self.committer.run() => match never {},
            never = keep_scrubbed(&local.store, self.scrub_interval) => match never {},
            end = with_peers => end,
        };
        local.publisher.end(self.stop(end).await);
    }

    /// Returns the root cause, which is the store's failure if it has had one.
    async fn stop(&mut self, end: End) -> QuorumError {
        if let Some((server, _)) = self.serving.take() {
            server.stop().await;
        }
        let stopped = self.local.raft.shutdown().await.map_err(QuorumError::engine);
        let reason = match end {
            End::Error(QuorumError::Forked) => {
                self.local.store.forget_entries(None);
                QuorumError::Forked
            }
            End::Superseded(successor) => {
                self.local.store.forget_entries(Some(successor));
                QuorumError::Superseded
            }
            End::Repaired(remains) => {
                self.local.store.extend_from(&remains);
                QuorumError::Repaired
            }
            End::Error(error) => {
                if self.local.state().participation == Participation::Full {
                    acknowledged::store_now(&self.local);
                }
                error
            }
        };
        self.local.store.close().await.and(stopped).err().unwrap_or(reason)
    }
}

/// The controller listeners of the registered nodes.
pub(crate) fn addresses(image: &Image) -> BTreeMap<NodeId, HostPort> {
    let address = |broker: &Broker| {
        let endpoint = broker.cluster_endpoint()?;
        Some((broker.id(), HostPort { host: endpoint.host().to_owned(), port: endpoint.port() }))
    };
    image.brokers().filter_map(address).collect()
}

async fn keep_scrubbed(store: &Store, interval: Option<Duration>) -> Infallible {
    let Some(interval) = interval else { return pending().await };
    loop {
        sleep(interval).await;
        let _the_driver_reports_a_failure = store.scrub().await;
    }
}

/// Bounds the memory that the log takes.
async fn trim_log(local: &RaftNode) -> Infallible {
    loop {
        let contents = local.store.read(Clone::clone);
        if let Some(last) = contents.in_snapshot() {
            let kept = contents.entries.range(..=last.index).map(|(_, entry)| entry_bytes(entry));
            if kept.sum::<usize>() > MAX_KEPT_BYTES {
                let _the_driver_reports_a_failure =
                    local.raft.trigger().purge_log(last.index).await;
            }
        }
        drop(contents);
        sleep(TRIM_EVERY).await;
    }
}

/// Tells [`Peers`](ottla_peer::Peers) where the registered nodes are.
async fn follow_addresses(local: &RaftNode) -> Infallible {
    loop {
        let (image, position) = local.publisher.latest();
        if position > 0 {
            local.peers.on_founded();
        }
        local.peers.set_registered(addresses(&image));
        local.publisher.reached(position + 1).await;
    }
}

/// Nobody is left waiting when the runtime is dropped with the task on it.
struct EndOnDrop(Arc<ImagePublisher>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end(QuorumError::Stopped);
    }
}
