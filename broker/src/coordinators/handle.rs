//! How other tasks reach a shard.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use ottla_coordinator::CoordinatorError;
use ottla_coordinator::runtime::{Environment, Shard, StateMachine, TxnMarker};
use ottla_ids::LeaderEpoch;
use ottla_network::WaitList;
use ottla_protocol::{ErrorCode, Str};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

/// Most loads take less than this, and far less than a client would back off for.
const LOAD_WAIT: Duration = Duration::from_millis(500);

pub(super) type ReplySender<T> = oneshot::Sender<Result<T, CoordinatorError>>;
type Read<M> = Box<dyn FnOnce(&Shard<M>, Environment<'_>) + Send>;

/// A message to a shard. If the shard is unloaded, the sender of the reply is dropped, which tells
/// whoever waits that this node is no longer the coordinator.
pub(super) enum ShardRequest<M: StateMachine> {
    Command(Str, M::Command, ReplySender<M::Reply>),
    Task(Str, M::Task),
    Marker(TxnMarker, ReplySender<()>),
    Read(Read<M>),
}

/// Holds the handle of a partition's shard while that is loaded.
pub(super) struct ShardSlot<M: StateMachine> {
    handle: ArcSwapOption<ShardHandle<M>>,
    /// Reaches 1 when the first load has ended, well or badly.
    loads: WaitList,
    /// Requests wait for the first load until this time, and are then told to try again.
    load_deadline: Instant,
}

/// Sends requests to a loaded shard. A request takes effect whether or not anybody awaits its
/// reply.
pub(super) struct ShardHandle<M: StateMachine> {
    /// Of the shard's partition, which Kafka calls the coordinator epoch.
    pub(super) leader_epoch: LeaderEpoch,
    pub(super) requests: mpsc::Sender<ShardRequest<M>>,
}

/// The reply to a request that is in its shard's queue.
pub(super) struct PendingReply<T>(oneshot::Receiver<Result<T, CoordinatorError>>);

impl<M: StateMachine> ShardSlot<M> {
    pub(super) fn new() -> Self {
        let load_deadline = Instant::now() + LOAD_WAIT;
        Self { handle: ArcSwapOption::empty(), loads: WaitList::new(0), load_deadline }
    }

    pub(super) fn fill(&self, handle: ShardHandle<M>) {
        self.handle.store(Some(Arc::new(handle)));
        self.loads.advance(1);
    }

    /// Tells whether the shard was loaded.
    pub(super) fn clear(&self) -> bool {
        let was_loaded = self.handle.swap(None).is_some();
        self.loads.advance(1);
        was_loaded
    }

    pub(super) async fn loaded(&self) -> Result<ShardHandle<M>, ErrorCode> {
        let current = || self.handle.load().as_deref().cloned();
        if let Some(handle) = current() {
            return Ok(handle);
        }
        match timeout_at(self.load_deadline, self.loads.watch(1)).await {
            Ok(_ended) => current().ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE),
            Err(_elapsed) => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        }
    }
}

impl<M: StateMachine> ShardHandle<M> {
    /// Returns once `command` is queued, so that commands take effect in the order of their calls.
    pub(super) async fn submit(
        &self,
        key: &str,
        command: M::Command,
    ) -> Result<PendingReply<M::Reply>, ErrorCode> {
        let (sender, reply) = oneshot::channel();
        self.send(ShardRequest::Command(Str::copy_of(key), command, sender)).await?;
        Ok(PendingReply(reply))
    }

    /// Returns once `task` is queued.
    pub(super) async fn submit_task(&self, key: Str, task: M::Task) -> Result<(), ErrorCode> {
        self.send(ShardRequest::Task(key, task)).await
    }

    /// Returns once `marker` is committed and replayed.
    pub(super) async fn write_marker(&self, marker: TxnMarker) -> Result<(), ErrorCode> {
        let (sender, reply) = oneshot::channel();
        self.send(ShardRequest::Marker(marker, sender)).await?;
        PendingReply(reply).wait().await.map_err(|error| error.code)
    }

    /// Runs `read` on the shard's task, against committed state.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Shard<M>, Environment<'_>) -> T + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let (sender, result) = oneshot::channel();
        let request = ShardRequest::Read(Box::new(|shard, env| {
            let _nobody_may_be_waiting = sender.send(read(shard, env));
        }));
        self.send(request).await?;
        result.await.map_err(|_unloaded| ErrorCode::NOT_COORDINATOR)
    }

    async fn send(&self, request: ShardRequest<M>) -> Result<(), ErrorCode> {
        self.requests.send(request).await.map_err(|_unloaded| ErrorCode::NOT_COORDINATOR)
    }
}

impl<M: StateMachine> Clone for ShardHandle<M> {
    fn clone(&self) -> Self {
        Self { leader_epoch: self.leader_epoch, requests: self.requests.clone() }
    }
}

impl<T> PendingReply<T> {
    pub(super) async fn wait(self) -> Result<T, CoordinatorError> {
        self.0.await.map_err(|_unloaded| ErrorCode::NOT_COORDINATOR)?
    }
}
