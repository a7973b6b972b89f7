//! The metadata quorum: commits the controller's records through Raft, and publishes the image.
//!
//! A command waits in one queue, is decided against the committed image, and is answered when its
//! records have been synced, replayed and published. All of that happens on the runtime that
//! started the quorum, except for the disk work, which happens on a pool.
//!
//! Nothing outside this module names the Raft engine.

mod driver;
mod engine;
mod error;
mod feed;
mod files;
mod format;
mod runtime;
mod state_machine;
mod store;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use ottla_controller::{
    BrokerEpoch, ClusterId, Created, Decision, DirectoryId, Growth, Image, NewTopic, Registration,
    Topic, TopicError, TopicId, TopicRef,
};
use ottla_network::Pool;
use ottla_replication::NodeId;
use ottla_storage::Folder;
use tokio::sync::{Notify, mpsc, oneshot};

use self::driver::{Command, Driver, Proposal};
pub(crate) use self::error::QuorumError;
pub(crate) use self::feed::Change;
use self::feed::Feed;

/// The name of the Raft log in its folder. It is not a partition of any topic.
pub(crate) const METADATA_LOG: &str = "__cluster_metadata";

/// How many commands may wait. Further callers wait for a place.
const QUEUE_LEN: usize = 64;

pub(crate) struct QuorumOptions {
    /// Holds the metadata log. It is formatted if it holds no log at all.
    pub(crate) folder: Folder,
    /// Runs the disk work.
    pub(crate) pool: Pool,
    pub(crate) node: NodeId,
    /// The id of `folder`.
    pub(crate) directory: DirectoryId,
    /// What to found the cluster as, or what it must have been founded as.
    pub(crate) cluster: ClusterId,
    /// The most replicas that one broker is given. Past 400,000 the renewal of their leader epochs
    /// might not fit one entry, and the broker could not register.
    pub(crate) max_partitions: usize,
}

#[derive(Clone, Copy)]
struct Sizes {
    /// The most that one command may record.
    max_entry_bytes: usize,
    /// Must have room for the largest entry.
    segment_bytes: u64,
    /// The log grows to at least this before a snapshot replaces it.
    snapshot_after_bytes: usize,
}

const SIZES: Sizes =
    Sizes { max_entry_bytes: 16 << 20, segment_bytes: 32 << 20, snapshot_after_bytes: 256 << 10 };

/// A handle on the quorum, for use from any runtime.
///
/// Any call may be dropped at any point. A command then takes effect whole or not at all.
#[derive(Clone, Debug)]
pub(crate) struct Quorum {
    commands: mpsc::Sender<Command>,
    stop: Arc<Notify>,
    feed: Arc<Feed>,
    max_partitions: usize,
}

impl Quorum {
    /// Starts the quorum on the current runtime.
    ///
    /// Returns once this node leads, has replayed all that is committed, and the cluster is
    /// founded. Metadata that has lost anything committed is an error, never an older image.
    pub(crate) async fn start(options: QuorumOptions) -> Result<Self, QuorumError> {
        Self::start_with(options, SIZES).await
    }

    async fn start_with(options: QuorumOptions, sizes: Sizes) -> Result<Self, QuorumError> {
        let (commands, queue) = mpsc::channel(QUEUE_LEN);
        let max_partitions = options.max_partitions;
        let quorum = Self { commands, stop: Arc::default(), feed: Arc::default(), max_partitions };
        let driver = Driver::start(options, sizes, quorum.feed.clone()).await?;
        tokio::spawn(driver.run(queue, quorum.stop.clone()));
        Ok(quorum)
    }

    /// The newest committed image.
    #[cfg(test)]
    fn image(&self) -> Arc<Image> {
        self.feed.image()
    }

    /// The [`Change::position`] of the newest image. It covers every command that was answered.
    pub(crate) fn position(&self) -> u64 {
        self.feed.position()
    }

    /// Waits for all that has been committed since the last call, for the one reconciler.
    ///
    /// Returns `None` once the quorum has stopped.
    pub(crate) async fn next_change(&self) -> Option<Change> {
        self.feed.next_change().await
    }

    /// See [`Image::register_broker`].
    pub(crate) async fn register(&self, broker: Registration) -> Result<BrokerEpoch, QuorumError> {
        self.submit(|image| image.register_broker(broker)).await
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

    /// See [`Image::delete_topics`].
    pub(crate) async fn delete_topics(
        &self,
        topics: Vec<TopicRef>,
    ) -> Result<Vec<Result<Arc<Topic>, TopicError>>, QuorumError> {
        self.submit(move |image| image.delete_topics(&topics)).await
    }

    /// See [`Image::allocate_producer_ids`].
    pub(crate) async fn allocate_producer_ids(&self) -> Result<Range<i64>, QuorumError> {
        self.submit(Image::allocate_producer_ids).await
    }

    /// Waits until the quorum has stopped for good and released its files, and says why.
    ///
    /// After a clean [`Quorum::shutdown`] that is [`QuorumError::Stopped`].
    pub(crate) async fn failed(&self) -> QuorumError {
        self.feed.ended().await
    }

    /// Finishes the command in hand, fails those that wait, and releases the log and the folder.
    ///
    /// If the quorum had failed, or fails now, [`Quorum::failed`] says why.
    pub(crate) async fn shutdown(&self) {
        self.stop.notify_one();
        self.feed.ended().await;
    }

    /// Decides against the committed image, and gives the reply once the records are committed.
    pub(crate) async fn submit<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&Image) -> Decision<T> + Send + 'static,
    ) -> Result<T, QuorumError> {
        let (caller, answered) = oneshot::channel();
        let command: Command = Box::new(|image| {
            let Decision { records, reply } = decide(image);
            // The caller may have stopped waiting, and then nobody needs the answer.
            let answer = |outcome: Result<(), _>| drop(caller.send(outcome.map(|()| reply)));
            Proposal { records, answer: Box::new(answer) }
        });
        if self.commands.send(command).await.is_ok()
            && let Ok(answer) = answered.await
        {
            return answer;
        }
        Err(self.feed.ended().await)
    }
}
