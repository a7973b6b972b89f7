//! The one task that runs all of a node's duties in the quorum, and ends them.

use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};

use openraft::Raft;
use ottla_controller::Broker;
use ottla_network::{HostPort, Server};
use ottla_peer::{Channels, Lane};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};

use crate::acknowledged::{self, Acknowledged};
use crate::committer::{self, Committer};
use crate::engine::{self, Voter};
use crate::files::Files;
use crate::health::{self, Health};
use crate::network::Network;
use crate::options::Sizes;
use crate::proposer::{Command, Proposer};
use crate::publisher::ImagePublisher;
use crate::raft_node::{RaftNode, VolatileState};
use crate::restart::{self, Participation};
use crate::state_machine::StateMachine;
use crate::store::Store;
use crate::{QuorumError, QuorumOptions, election, heartbeats, server};

pub(crate) struct Driver {
    pub(crate) local: Arc<RaftNode>,
    committer: Committer,
    proposer: Proposer,
    store: Store,
    /// Unless the node is alone: the control lane's server, and where peers reach it.
    serving: Option<(Server, HostPort)>,
    _ending: EndOnDrop,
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
            ..
        } = options;
        let (me, publisher) = (Voter { node, directory }, Arc::<ImagePublisher>::default());
        let store = Store::open(data_dir, pool, me, sizes.segment_bytes).await?;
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
        let stored = store.run(|files| Ok(files.acknowledged().to_vec())).await;
        acknowledged.raise(stored.map_err(QuorumError::engine)?);
        let network = Network { peers: peers.clone(), acknowledged: acknowledged.clone() };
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
            store,
            serving: None,
            _ending: EndOnDrop(local.publisher.clone()),
            local,
        };
        if let Some((listener, address)) = lane {
            match server::start(&driver.local, listener).await {
                Ok(server) => driver.serving = Some((server, address)),
                Err(error) => return Err(driver.stop(QuorumError::engine(error)).await),
            }
        }
        Ok(driver)
    }

    /// Serves commands until `stop` is notified, the last handle is dropped, or Raft fails.
    pub(crate) async fn run(mut self, commands: mpsc::Receiver<Command>, stop: Arc<Notify>) {
        let (local, store) = (self.local.clone(), self.store.clone());
        let address = self.serving.as_ref().map(|(_, address)| address.clone());
        let with_peers = async {
            let Some(address) = address else { return pending().await };
            let take_part = async {
                restart::run(&local).await;
                acknowledged::keep_stored(&local, &store).await
            };
            #[cfg(feature = "sim")]
            let take_part = async {
                let pings = crate::next_release::send_pings(&local);
                tokio::select! { biased; never = take_part => never, never = pings => never }
            };
            tokio::select! {
                biased;
                never = follow_addresses(&local) => never,
                never = take_part => never,
                never = election::run_timers(&local) => never,
                never = heartbeats::send(&local, address) => never,
                never = heartbeats::watch_brokers(&local) => never,
                never = health::watch(&local) => never,
            }
        };
        let reason = tokio::select! {
            biased;
            () = self.proposer.run(commands, &stop) => QuorumError::Stopped,
            failure = local.failure() => failure,
            () = local.forked.notified() => QuorumError::Forked,
            never = self.committer.run() => match never {},
            never = with_peers => match never {},
        };
        local.publisher.end(self.stop(reason).await);
    }

    /// Returns the root cause, which is the store's failure if it has had one.
    async fn stop(&mut self, reason: QuorumError) -> QuorumError {
        if let Some((server, _)) = self.serving.take() {
            server.stop().await;
        }
        let stopped = self.local.raft.shutdown().await.map_err(QuorumError::engine);
        if matches!(reason, QuorumError::Forked) {
            let _the_store_keeps_a_failure = self.store.run(Files::mark_forked).await;
        } else if self.local.state().participation == Participation::Full {
            acknowledged::store_now(&self.local, &self.store).await;
        }
        self.store.close().await.and(stopped).err().unwrap_or(reason)
    }
}

/// Tells [`Peers`](ottla_peer::Peers) where the registered nodes are.
async fn follow_addresses(local: &RaftNode) -> Infallible {
    let address = |broker: &Broker| {
        let endpoint = broker.cluster_endpoint()?;
        Some((broker.id(), HostPort { host: endpoint.host().to_owned(), port: endpoint.port() }))
    };
    loop {
        let (image, position) = local.publisher.latest();
        if position > 0 {
            local.peers.on_founded();
        }
        local.peers.set_registered(image.brokers().filter_map(address).collect());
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
