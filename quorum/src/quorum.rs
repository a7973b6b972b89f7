//! The handle through which the rest of a node uses the quorum.

use std::ops::Range;
use std::sync::Arc;

use ottla_controller::{
    Created, Decision, FormatLevel, Growth, HealthReport, Image, NewTopic, PartitionUpdates,
    Registration, Release, Topic, TopicError, TopicRef,
};
use ottla_ids::{BrokerEpoch, ClusterId, DirectoryId, NodeId, TopicId};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use crate::driver::Driver;
use crate::options::{SIZES, Sizes};
use crate::proposer::{Command, RETRY_FOR};
use crate::raft_node::RaftNode;
use crate::read_index::SharedReads;
use crate::restart::Resumption;
use crate::{
    MetadataChange, QuorumError, QuorumInfo, QuorumOptions, Standing, acknowledged, describe,
    election, founding, migration, partition_updates,
};

/// How many commands may wait. Further callers wait for a place.
pub(crate) const QUEUE_LEN: usize = 64;

/// A handle on the quorum, for use from any runtime.
///
/// Any call may be dropped at any point. A command then takes effect whole or not at all.
#[derive(Clone, Debug)]
pub struct Quorum {
    commands: mpsc::Sender<Command>,
    stop: Arc<Notify>,
    local: Arc<RaftNode>,
    max_partitions: usize,
    reads: Arc<SharedReads>,
}

impl Quorum {
    /// Starts the quorum on the current runtime.
    ///
    /// Returns once the cluster is founded and this node has replayed all that is committed, which
    /// takes as long as a majority of the voters is away. Metadata that has lost anything committed
    /// is copied from the other voters. Without any it is an error, never an older image.
    pub async fn start(options: QuorumOptions) -> Result<Self, QuorumError> {
        Self::start_with(options, SIZES).await
    }

    pub(crate) async fn start_with(
        options: QuorumOptions,
        sizes: Sizes,
    ) -> Result<Self, QuorumError> {
        let (commands, queue) = mpsc::channel(QUEUE_LEN);
        let (cluster, max_partitions) = (options.cluster, options.max_partitions);
        let driver = Driver::open(options, sizes).await?;
        let local = driver.local.clone();
        let quorum =
            Self { commands, stop: Arc::default(), local, max_partitions, reads: Arc::default() };
        let is_unmigrated = quorum.image().format_level() == FormatLevel::FIRST;
        tokio::spawn(driver.run(queue, quorum.stop.clone()));
        let error = tokio::select! {
            biased;
            error = quorum.failed() => error,
            address = quorum.local.peers.greeted_by_0_1(), if is_unmigrated => {
                QuorumError::MixedCluster(address)
            }
            ready = quorum.catch_up(cluster) => match ready {
                Ok(()) => return Ok(quorum.clone()),
                Err(error) => error,
            },
            error = founding::watch_start(&quorum.local, cluster), if !quorum.local.is_alone() => error,
            error = founding::find_duplicate(&quorum.local), if !quorum.local.is_alone() => error,
        };
        quorum.shutdown().await;
        match quorum.failed().await {
            QuorumError::Stopped => Err(error),
            root_cause => Err(root_cause),
        }
    }

    async fn catch_up(&self, expected: ClusterId) -> Result<(), QuorumError> {
        let local = &self.local;
        if local.is_alone() {
            founding::lead_alone(local).await?;
        } else {
            founding::found_or_join(local, expected).await?;
        }
        let (oldest, newest) = local.release.levels.clone().into_inner();
        let found =
            self.submit_until_answered(move |image| image.found_cluster(expected, newest)).await?;
        if found != expected {
            return Err(QuorumError::WrongCluster { found, expected });
        }
        migration::wait_until_0_1_has_stopped(local).await;
        if self.image().format_level() == FormatLevel::FIRST
            && self.submit_until_answered(Image::migrate_first_level).await?
        {
            tracing::info!("migrated the metadata of Ottla 0.1, which cannot open it any more");
        }
        let level = self.image().format_level();
        if level < oldest {
            return Err(QuorumError::OlderFormat { level, oldest });
        }
        // Whoever waits for this node before stopping the next one counts on its vote.
        if local.peers.voters().any(|node| node == local.me.node) && !local.gains_vote().await {
            tracing::warn!("this node has no vote yet; is it among the controller's voters?");
        }
        Ok(())
    }

    /// The newest committed image. The partitions may have yet to act on it.
    pub fn image(&self) -> Arc<Image> {
        self.local.publisher.image()
    }

    /// Like [`Self::image`], and cheap enough for every request. `read` must be quick.
    pub fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> T {
        self.local.publisher.with_image(read)
    }

    /// Whether the node started with less of the metadata than it had once acknowledged.
    pub fn is_from_older_copy(&self) -> bool {
        self.local.state().is_stale
    }

    /// Raft's voters, each a node and the directory of its metadata log. A node that the settings
    /// list may have yet to become one, as after the loss of its disk.
    pub fn voters(&self) -> Vec<(NodeId, DirectoryId)> {
        self.local.voters().iter().map(|voter| (voter.node, voter.directory)).collect()
    }

    /// The nodes that this node's settings name as voters.
    pub fn listed_voters(&self) -> Vec<NodeId> {
        self.local.peers.voters().collect()
    }

    /// Sets what this node's heartbeats say. A new fault goes to the controller at once.
    pub fn report_health(&self, report: HealthReport) {
        self.local.health.set_report(report);
    }

    /// The controller's answer to this node's last heartbeat, if one has come since the last call.
    pub fn take_standing(&self) -> Option<Standing> {
        self.local.health.take_standing()
    }

    /// What this node runs.
    pub fn release(&self) -> &Release {
        &self.local.release
    }

    /// Whether entries have left this node's log for a snapshot.
    #[cfg(feature = "sim")]
    pub fn has_purged(&self) -> bool {
        self.local.with_metrics(|now| now.purged.is_some())
    }

    /// The controller, as far as this node knows.
    pub fn leader(&self) -> Option<NodeId> {
        self.local.leader()
    }

    /// The quorum as its leader sees it, or `None` if no leader answers.
    pub async fn describe(&self) -> Option<QuorumInfo> {
        describe::ask_leader(&self.local).await
    }

    /// The [`MetadataChange::position`] of the newest image. It covers every command that was
    /// answered.
    pub fn position(&self) -> u64 {
        self.local.publisher.position()
    }

    /// Waits until [`Self::position`] is at least `position`.
    pub async fn reached(&self, position: u64) {
        self.local.publisher.reached(position).await;
    }

    /// A linearizable read: a position that covers all that any node had committed before this
    /// call. Callers that wait together share one ReadIndex, and none waits behind a command.
    pub async fn newest_position(&self) -> Result<u64, QuorumError> {
        if !self.local.is_alone() {
            let read = self.with_controller(self.reads.catch_up(&self.local)).await;
            read.map_err(
                |it| if let QuorumError::Unknown = it { QuorumError::NoLeader } else { it },
            )?;
        }
        Ok(self.position())
    }

    /// Waits for all that has been committed since the last call, for the one reconciler.
    ///
    /// Returns `None` once the quorum has stopped.
    pub async fn next_change(&self) -> Option<MetadataChange> {
        self.local.publisher.next_change().await
    }

    /// See [`Image::register_broker`] and [`Image::check_last_run`]. Waits for as long as there is
    /// no leader.
    pub async fn register(
        &self,
        broker: Registration,
        last_run: Option<BrokerEpoch>,
    ) -> Result<BrokerEpoch, QuorumError> {
        let (node, resumption) = (broker.node, self.local.state().resumption);
        if resumption != Resumption::UnderLeader {
            let random = u16::from_be_bytes(self.local.host.random_bytes());
            self.submit_until_answered(move |image| image.skip_leader_epochs(node, random)).await?;
        }
        if resumption == Resumption::Unconfirmed {
            self.skip_producer_ids().await?;
        }
        let release = self.local.release.clone();
        let register = move |image: &Image| {
            let registration = image.register_broker(broker.clone());
            // By the image from before the registration, which has yet to replace the last epoch.
            let registration = registration.then(image, |_| image.check_last_run(node, last_run));
            registration.then(image, |image| image.report_release(node, &release))
        };
        let epoch = self.submit_until_answered(register).await?;
        self.local.state().epoch = Some(epoch);
        // A clone of these files finds this process by its registration, once that is committed.
        acknowledged::store_now(&self.local);
        Ok(epoch)
    }

    /// Has the controller decide `updates`, with those of other nodes, and waits until this node
    /// has replayed the outcome. They may take effect more than once.
    pub async fn update_partitions(
        &self,
        epoch: BrokerEpoch,
        mut updates: PartitionUpdates,
    ) -> Result<(), QuorumError> {
        while !updates.is_empty() {
            let part = updates.take(partition_updates::MAX_PER_CALL);
            self.with_controller(partition_updates::send(&self.local, epoch, part)).await?;
        }
        Ok(())
    }

    /// See [`Image::create_topics`].
    pub async fn create_topics(
        &self,
        topics: Vec<(TopicId, NewTopic)>,
        validate_only: bool,
    ) -> Result<Vec<Result<Created, TopicError>>, QuorumError> {
        let max_partitions = self.max_partitions;
        self.submit(move |image| {
            image.create_topics(&topics, max_partitions).dry_run_if(validate_only)
        })
        .await
    }

    /// See [`Image::grow_topics`].
    pub async fn grow_topics(
        &self,
        topics: Vec<Growth>,
        validate_only: bool,
    ) -> Result<Vec<Result<(), TopicError>>, QuorumError> {
        let max_partitions = self.max_partitions;
        self.submit(move |image| {
            image.grow_topics(&topics, max_partitions).dry_run_if(validate_only)
        })
        .await
    }

    /// See [`Image::delete_topics`].
    pub async fn delete_topics(
        &self,
        topics: Vec<TopicRef>,
    ) -> Result<Vec<Result<Arc<Topic>, TopicError>>, QuorumError> {
        let then = self.image();
        self.submit(move |image| image.delete_topics(&then, &topics)).await
    }

    /// See [`Image::allocate_producer_ids`].
    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, QuorumError> {
        self.submit(Image::allocate_producer_ids).await
    }

    /// See [`Image::skip_producer_ids`]. Waits for as long as there is no leader.
    pub async fn skip_producer_ids(&self) -> Result<(), QuorumError> {
        let random = u32::from_be_bytes(self.local.host.random_bytes());
        self.submit_until_answered(move |image| image.skip_producer_ids(random)).await
    }

    /// Waits until the quorum has stopped for good and released its files, and says why.
    ///
    /// After a clean [`Quorum::shutdown`] that is [`QuorumError::Stopped`].
    pub async fn failed(&self) -> QuorumError {
        self.local.publisher.ended().await
    }

    /// Fails the commands that wait, and releases the log and the directory. A node that is alone
    /// finishes the command in hand first.
    ///
    /// If the quorum had failed, or fails now, [`Quorum::failed`] says why.
    pub async fn shutdown(&self) {
        self.local.store.stop_waiting_for_room();
        self.stop.notify_one();
        self.local.publisher.ended().await;
    }

    /// Decides against the newest committed image, and gives the reply once the records are
    /// committed and replayed here. `decide` is called again whenever another change came first.
    pub async fn submit<T: Send + 'static>(
        &self,
        decide: impl Fn(&Image) -> Decision<T> + Send + 'static,
    ) -> Result<T, QuorumError> {
        let (command, answered) = Command::new(decide);
        if self.commands.send(command).await.is_ok()
            && let Ok(answer) = answered.await
        {
            return answer;
        }
        Err(self.local.publisher.ended().await)
    }

    /// Submits until a leader answers. Only for a command that does no harm if it takes effect
    /// twice.
    pub async fn submit_until_answered<T: Send + 'static>(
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

    /// Gives up on `work` when the quorum stops, or a controller could have been elected many
    /// times.
    async fn with_controller(&self, work: impl Future<Output = ()>) -> Result<(), QuorumError> {
        tokio::select! {
            biased;
            error = self.failed() => Err(error),
            done = timeout(RETRY_FOR, work) => done.map_err(|_| QuorumError::Unknown),
        }
    }

    /// Waits for `work`, but no longer than the leader would take to fence a node that just left,
    /// and not at all once a majority of the voters has left too.
    pub async fn while_leaving<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = timeout(self.local.liveness.session_timeout, work) => done.ok(),
            () = election::majority_gone(&self.local) => None,
        }
    }

    /// If this node leads, spares the others the wait for an election.
    pub async fn resign(&self) {
        let limit = self.local.liveness.controller_timeout;
        let _they_elect_by_themselves = timeout(limit, election::resign(&self.local)).await;
    }
}
