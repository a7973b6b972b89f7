//! The one task that runs all of a node's duties in the quorum, and ends them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};

use openraft::Raft;
use ottla_controller::Broker;
use ottla_network::Server;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use super::acknowledged::{self, Acknowledged};
use super::clerk::{Clerk, Command};
use super::desk::{self, Desk};
use super::engine::{self, Voter};
use super::feed::Feed;
use super::files::Files;
use super::link::Network;
use super::restart::{self, Participation, Resumption};
use super::seat::{Notes, Seat};
use super::state_machine::StateMachine;
use super::store::Store;
use super::{QuorumError, QuorumOptions, Sizes, election, server, sessions};
use crate::config::HostPort;

pub(super) struct Driver {
    pub(super) seat: Arc<Seat>,
    desk: Desk,
    clerk: Clerk,
    store: Store,
    /// Unless the node is alone: the control lane's server, and where peers reach it.
    serving: Option<(Server, HostPort)>,
    _ending: EndOnDrop,
}

impl Driver {
    /// Replays what this node knows to be committed.
    pub(super) async fn open(options: QuorumOptions, sizes: Sizes) -> Result<Self, QuorumError> {
        let QuorumOptions { data_dir, pool, node, directory, host, peers, liveness, lane, .. } =
            options;
        let (me, feed) = (Voter { node, directory }, Arc::<Feed>::default());
        let store = Store::open(data_dir, pool, me, sizes.segment_bytes).await?;
        let machine = StateMachine::new(store.clone(), feed.clone(), sizes.snapshot_after_bytes);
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
        let (proposals, queue) = mpsc::channel(desk::QUEUE_LEN);
        let notes = Mutex::new(Notes {
            epoch: None,
            led_at: Instant::now(),
            sessions: BTreeMap::new(),
            is_deaf: false,
            participation: Participation::None,
            is_stale: false,
            resumption: Resumption::UnderLeader,
            has_heard_leader: false,
        });
        let forked = Notify::new();
        let seat = Arc::new(Seat {
            me,
            raft,
            feed,
            host,
            peers,
            liveness,
            proposals,
            notes,
            acknowledged,
            forked,
        });
        let mut driver = Self {
            desk: Desk::new(seat.clone(), queue),
            clerk: Clerk::new(seat.clone(), sizes.max_entry_bytes),
            store,
            serving: None,
            _ending: EndOnDrop(seat.feed.clone()),
            seat,
        };
        if let Some((listener, address)) = lane {
            match server::start(&driver.seat, listener).await {
                Ok(server) => driver.serving = Some((server, address)),
                Err(error) => return Err(driver.stop(QuorumError::engine(error)).await),
            }
        }
        Ok(driver)
    }

    /// Serves commands until `stop` is notified, the last handle is dropped, or Raft fails.
    pub(super) async fn run(mut self, commands: mpsc::Receiver<Command>, stop: Arc<Notify>) {
        let (seat, store) = (self.seat.clone(), self.store.clone());
        let address = self.serving.as_ref().map(|(_, address)| address.clone());
        let with_peers = async {
            let Some(address) = address else { return pending().await };
            let take_part = async {
                restart::run(&seat).await;
                acknowledged::keep_stored(&seat, &store).await
            };
            tokio::select! {
                biased;
                never = follow_addresses(&seat) => never,
                never = take_part => never,
                never = election::keep_a_leader(&seat) => never,
                never = sessions::send_heartbeats(&seat, address) => never,
                never = sessions::watch_brokers(&seat) => never,
            }
        };
        let reason = tokio::select! {
            biased;
            () = self.clerk.run(commands, &stop) => QuorumError::Stopped,
            failure = seat.failure() => failure,
            () = seat.forked.notified() => QuorumError::Forked,
            never = self.desk.run() => match never {},
            never = with_peers => match never {},
        };
        seat.feed.end(self.stop(reason).await);
    }

    /// Returns the root cause, which is the store's failure if it has had one.
    async fn stop(&mut self, reason: QuorumError) -> QuorumError {
        if let Some((server, _)) = self.serving.take() {
            server.stop().await;
        }
        let stopped = self.seat.raft.shutdown().await.map_err(QuorumError::engine);
        if matches!(reason, QuorumError::Forked) {
            let _the_store_keeps_a_failure = self.store.run(Files::mark_forked).await;
        } else if self.seat.notes().participation == Participation::Full {
            acknowledged::store_now(&self.seat, &self.store).await;
        }
        self.store.close().await.and(stopped).err().unwrap_or(reason)
    }
}

/// Tells [`Peers`](crate::peer::Peers) where the registered nodes are.
async fn follow_addresses(seat: &Seat) -> Infallible {
    let address = |broker: &Broker| {
        let endpoint = broker.cluster_endpoint()?;
        Some((broker.id(), HostPort { host: endpoint.host().to_owned(), port: endpoint.port() }))
    };
    loop {
        let (image, position) = seat.feed.latest();
        if position > 0 {
            seat.peers.on_founded();
        }
        seat.peers.set_registered(image.brokers().filter_map(address).collect());
        seat.feed.reached(position + 1).await;
    }
}

/// Nobody is left waiting when the runtime is dropped with the task on it.
struct EndOnDrop(Arc<Feed>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end(QuorumError::Stopped);
    }
}
