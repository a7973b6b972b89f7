//! What the driver needs of a coordinator.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use ottla_coordinator::{LoadError, WriteError};
use ottla_protocol::Str;
use ottla_record::{Batch, LeaderEpoch, Offset, ValidBatch};

/// The state of one partition, for one leadership. No method may block.
///
/// A request carries its own way back. The driver may drop it, or the whole machine, at any time,
/// which tells whoever waits that this node is no longer the coordinator.
pub(super) trait Machine: Sized + Send + 'static {
    /// The internal topic that holds the logs.
    const TOPIC: &'static str;

    /// What all shards of a node have in common.
    type Shared: Send + Sync + 'static;
    /// The state while the log is being read, which happens on the pool.
    type Loader: Default + Send + 'static;
    type Request: Send + 'static;

    fn replay(loader: &mut Self::Loader, batch: &Batch<'_>) -> Result<(), LoadError>;

    /// The whole log has been replayed.
    fn start(loader: Self::Loader, epoch: LeaderEpoch, shared: Arc<Self::Shared>) -> Self;

    fn handle(&mut self, request: Self::Request);

    /// The alarm of `key` has rung.
    fn wake(&mut self, key: &str);

    fn forget_deleted_topics(&mut self);

    /// The next batch to append, and for a coordinator's marker where it was decided.
    /// [`Self::appended`] is called before this is again.
    fn poll_batch(&mut self) -> Option<(ValidBatch, Option<Offset>)>;

    /// Where that batch ends, or why it is certainly not in the log.
    fn appended(&mut self, outcome: Result<Offset, WriteError>);

    /// The log is committed up to `end`.
    fn committed(&mut self, end: Offset);

    /// Sends the answers that are ready, and reports each alarm that is set, moved or cancelled.
    fn flush(&mut self, set_alarm: impl FnMut(Str, Option<Instant>));

    /// Work that the last flush gave rise to. It runs beside the machine and is dropped with it, and
    /// what it gives is [handled](Self::handle).
    fn poll_errand(&mut self) -> Option<BoxFuture<'static, Self::Request>> {
        None
    }
}
