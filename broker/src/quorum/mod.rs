//! The metadata quorum: commits the controller's records through Raft, and publishes the image.
//!
//! Every node is a voter or a learner, and holds all of the metadata. A command waits in its node's
//! queue, is decided against that node's image ([`clerk`]), is committed by the leader ([`desk`]),
//! and is answered when its records have been replayed where it began. All of that happens on the
//! runtime that started the quorum, except for the disk work, which happens on a pool.
//!
//! Nothing outside this module names the Raft engine.

mod acknowledged;
mod clerk;
mod describe;
mod desk;
mod driver;
mod election;
mod engine;
mod error;
mod feed;
mod files;
mod format;
mod founding;
mod link;
mod members;
mod restart;
mod runtime;
mod seat;
mod server;
mod sessions;
mod state_machine;
mod store;
#[cfg(test)]
mod tests;
mod wire;

use std::ops::Range;
use std::sync::Arc;

use ottla_controller::{
    Created, Decision, Growth, Image, NewTopic, Registration, Topic, TopicError, TopicRef,
};
use ottla_ids::{BrokerEpoch, ClusterId, DirectoryId, NodeId, TopicId};
use ottla_network::{Host, Listener, Pool};
use ottla_storage::Folder;
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::{Instant, timeout};

use self::clerk::Command;
pub(crate) use self::describe::{Description, Progress};
use self::driver::Driver;
pub(crate) use self::error::QuorumError;
pub(crate) use self::feed::Change;
pub(crate) use self::founding::discover;
use self::restart::Resumption;
use self::seat::Seat;
use crate::config::{HostPort, Liveness};
use crate::peer::Peers;

/// The name of the Raft log in its directory. It is not a partition of any topic.
pub(crate) const METADATA_LOG: &str = "__cluster_metadata";

/// How many commands may wait. Further callers wait for a place.
const QUEUE_LEN: usize = 64;

pub(crate) struct QuorumOptions {
    /// Holds the metadata log. It is formatted if it holds no log at all.
    pub(crate) data_dir: Folder,
    /// Runs the disk work.
    pub(crate) pool: Pool,
    pub(crate) node: NodeId,
    /// The id of `data_dir`.
    pub(crate) directory: DirectoryId,
    /// What to found the cluster as, or what it must have been founded as.
    pub(crate) cluster: ClusterId,
    /// The most replicas that one broker is given. Past 400,000 the renewal of their leader epochs
    /// might not fit one entry, and the broker could not register.
    pub(crate) max_partitions: usize,
    pub(crate) host: Host,
    pub(crate) peers: Peers,
    pub(crate) liveness: Liveness,
    /// Unless the node is alone: the control lane, and the address at which peers reach it.
    pub(crate) lane: Option<(Listener, HostPort)>,
}

#[derive(Clone, Copy)]
struct Sizes {
    /// The most that one command may record.
    max_entry_bytes: usize,
    /// Must have room for the largest entry.
    segment_bytes: u64,
    /// The log grows to at least this before a snapshot replaces it.
    snapshot_after_bytes: usize,
    /// How far a peer may be behind a snapshot and still be sent entries.
    entries_kept: u64,
}

const SIZES: Sizes = Sizes {
    max_entry_bytes: 16 << 20,
    segment_bytes: 32 << 20,
    snapshot_after_bytes: 256 << 10,
    entries_kept: 64,
};

/// A handle on the quorum, for use from any runtime.
///
/// Any call may be dropped at any point. A command then takes effect whole or not at all.
#[derive(Clone, Debug)]
pub(crate) struct Quorum {
    commands: mpsc::Sender<Command>,
    stop: Arc<Notify>,
    seat: Arc<Seat>,
    max_partitions: usize,
    /// When the last round of [`Quorum::newest_position`] that succeeded had begun.
    confirmed_at: Arc<Mutex<Option<Instant>>>,
}

impl Quorum {
    /// Starts the quorum on the current runtime.
    ///
    /// Returns once the cluster is founded and this node has replayed all that is committed, which
    /// takes as long as a majority of the voters is away. Metadata that has lost anything committed
    /// is an error, never an older image.
    pub(crate) async fn start(options: QuorumOptions) -> Result<Self, QuorumError> {
        Self::start_with(options, SIZES).await
    }

    async fn start_with(options: QuorumOptions, sizes: Sizes) -> Result<Self, QuorumError> {
        let (commands, queue) = mpsc::channel(QUEUE_LEN);
        let (cluster, max_partitions) = (options.cluster, options.max_partitions);
        let driver = Driver::open(options, sizes).await?;
        let seat = driver.seat.clone();
        let (stop, confirmed_at) = Default::default();
        let quorum = Self { commands, stop, seat, max_partitions, confirmed_at };
        tokio::spawn(driver.run(queue, quorum.stop.clone()));
        let error = tokio::select! {
            biased;
            error = quorum.failed() => error,
            ready = quorum.catch_up(cluster) => match ready {
                Ok(()) => return Ok(quorum.clone()),
                Err(error) => error,
            },
            error = founding::watch_start(&quorum.seat, cluster), if !quorum.seat.is_alone() => error,
            error = founding::find_twin(&quorum.seat), if !quorum.seat.is_alone() => error,
        };
        quorum.shutdown().await;
        match quorum.failed().await {
            QuorumError::Stopped => Err(error),
            root_cause => Err(root_cause),
        }
    }

    async fn catch_up(&self, expected: ClusterId) -> Result<(), QuorumError> {
        let seat = &self.seat;
        if seat.is_alone() {
            founding::lead_alone(seat).await?;
        } else {
            founding::found_or_join(seat, expected).await?;
        }
        let found = self.insist(move |image| image.found_cluster(expected)).await?;
        if found != expected {
            return Err(QuorumError::WrongCluster { found, expected });
        }
        // Whoever waits for this node before stopping the next one counts on its vote.
        if seat.peers.voters().any(|node| node == seat.me.node) && !seat.gains_vote().await {
            tracing::warn!("this node has no vote yet; is it among the controller's voters?");
        }
        Ok(())
    }

    /// The newest committed image. The partitions may have yet to act on it.
    pub(crate) fn image(&self) -> Arc<Image> {
        self.seat.feed.image()
    }

    /// Like [`Self::image`], and cheap enough for every request. `read` must be quick.
    pub(crate) fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> T {
        self.seat.feed.with_image(read)
    }

    /// Whether the node started with less of the metadata than it had once acknowledged.
    pub(crate) fn is_from_older_copy(&self) -> bool {
        self.seat.notes().is_stale
    }

    /// The controller, as far as this node knows.
    pub(crate) fn leader(&self) -> Option<NodeId> {
        self.seat.leader()
    }

    /// The quorum as its leader sees it, or `None` if no leader answers.
    pub(crate) async fn describe(&self) -> Option<Description> {
        describe::ask_leader(&self.seat).await
    }

    /// The [`Change::position`] of the newest image. It covers every command that was answered.
    pub(crate) fn position(&self) -> u64 {
        self.seat.feed.position()
    }

    /// Waits until [`Self::position`] is at least `position`.
    pub(crate) async fn reached(&self, position: u64) {
        self.seat.feed.reached(position).await;
    }

    /// A position that covers all that any node had committed before this call. Callers that wait
    /// together share one question to the leader.
    pub(crate) async fn newest_position(&self) -> Result<u64, QuorumError> {
        if !self.seat.is_alone() {
            let asked_at = Instant::now();
            let mut confirmed_at = self.confirmed_at.lock().await;
            if *confirmed_at <= Some(asked_at) {
                let began_at = Instant::now();
                self.submit(|_| Decision { records: Vec::new(), reply: () }).await?;
                *confirmed_at = Some(began_at);
            }
        }
        Ok(self.position())
    }

    /// Waits for all that has been committed since the last call, for the one reconciler.
    ///
    /// Returns `None` once the quorum has stopped.
    pub(crate) async fn next_change(&self) -> Option<Change> {
        self.seat.feed.next_change().await
    }

    /// See [`Image::register_broker`]. Waits for as long as there is no leader.
    pub(crate) async fn register(&self, broker: Registration) -> Result<BrokerEpoch, QuorumError> {
        let (node, resumption) = (broker.node, self.seat.notes().resumption);
        if resumption != Resumption::UnderLeader {
            let random = u16::from_be_bytes(self.seat.host.random_bytes());
            self.insist(move |image| image.skip_leader_epochs(node, random)).await?;
        }
        if resumption == Resumption::Unconfirmed {
            self.skip_producer_ids().await?;
        }
        let epoch = self.insist(move |image| image.register_broker(broker.clone())).await?;
        self.seat.notes().epoch = Some(epoch);
        Ok(epoch)
    }

    /// See [`Image::create_topics`].
    pub(crate) async fn create_topics(
        &self,
        topics: Vec<(TopicId, NewTopic)>,
        validate_only: bool,
    ) -> Result<Vec<Result<Created, TopicError>>, QuorumError> {
        let max_partitions = self.max_partitions;
        self.submit(move |image| image.create_topics(&topics, max_partitions).unless(validate_only))
            .await
    }

    /// See [`Image::grow_topics`].
    pub(crate) async fn grow_topics(
        &self,
        topics: Vec<Growth>,
        validate_only: bool,
    ) -> Result<Vec<Result<(), TopicError>>, QuorumError> {
        let max_partitions = self.max_partitions;
        self.submit(move |image| image.grow_topics(&topics, max_partitions).unless(validate_only))
            .await
    }

    /// See [`Image::delete_topics_asked_at`].
    pub(crate) async fn delete_topics(
        &self,
        topics: Vec<TopicRef>,
    ) -> Result<Vec<Result<Arc<Topic>, TopicError>>, QuorumError> {
        let then = self.image();
        self.submit(move |image| image.delete_topics_asked_at(&then, &topics)).await
    }

    /// See [`Image::allocate_producer_ids`].
    pub(crate) async fn allocate_producer_ids(&self) -> Result<Range<i64>, QuorumError> {
        self.submit(Image::allocate_producer_ids).await
    }

    /// See [`Image::skip_producer_ids`]. Waits for as long as there is no leader.
    pub(crate) async fn skip_producer_ids(&self) -> Result<(), QuorumError> {
        let random = u32::from_be_bytes(self.seat.host.random_bytes());
        self.insist(move |image| image.skip_producer_ids(random)).await
    }

    /// Waits until the quorum has stopped for good and released its files, and says why.
    ///
    /// After a clean [`Quorum::shutdown`] that is [`QuorumError::Stopped`].
    pub(crate) async fn failed(&self) -> QuorumError {
        self.seat.feed.ended().await
    }

    /// Fails the commands that wait, and releases the log and the directory. A node that is alone
    /// finishes the command in hand first.
    ///
    /// If the quorum had failed, or fails now, [`Quorum::failed`] says why.
    pub(crate) async fn shutdown(&self) {
        self.stop.notify_one();
        self.seat.feed.ended().await;
    }

    /// Decides against the newest committed image, and gives the reply once the records are
    /// committed and replayed here. `decide` is called again whenever another change came first.
    pub(crate) async fn submit<T: Send + 'static>(
        &self,
        decide: impl Fn(&Image) -> Decision<T> + Send + 'static,
    ) -> Result<T, QuorumError> {
        let (command, answered) = Command::new(decide);
        if self.commands.send(command).await.is_ok()
            && let Ok(answer) = answered.await
        {
            return answer;
        }
        Err(self.seat.feed.ended().await)
    }

    /// Submits until a leader answers. Only for a command that does no harm if it takes effect twice.
    pub(crate) async fn insist<T: Send + 'static>(
        &self,
        decide: impl Fn(&Image) -> Decision<T> + Clone + Send + 'static,
    ) -> Result<T, QuorumError> {
        loop {
            match self.submit(decide.clone()).await {
                Err(QuorumError::NoLeader | QuorumError::Unknown) => {}
                outcome => return outcome,
            }
        }
    }

    /// Waits for `work`, but no longer than the leader would take to fence a node that just left,
    /// and not at all once a majority of the voters has left too.
    pub(crate) async fn while_leaving<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = timeout(self.seat.liveness.session_timeout, work) => done.ok(),
            () = election::majority_gone(&self.seat) => None,
        }
    }

    /// If this node leads, spares the others the wait for an election.
    pub(crate) async fn abdicate(&self) {
        let patience = self.seat.liveness.controller_timeout;
        let _they_elect_by_themselves = timeout(patience, election::abdicate(&self.seat)).await;
    }
}
