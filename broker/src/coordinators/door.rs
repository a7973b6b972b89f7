//! The way into a shard, which its driver opens and shuts.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use ottla_network::WaitList;
use ottla_protocol::ErrorCode;
use tokio::time::{Instant, timeout_at};

use super::{Machine, Mailbox};

/// Most loads take less than this, and far less than a client would back off for.
const LOAD_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Door<M: Machine> {
    mailbox: ArcSwapOption<Mailbox<M>>,
    /// Reaches 1 when the first load has ended, well or badly.
    loads: WaitList,
    /// Requests wait for that until this time, and are then told to try again.
    patience: Instant,
}

impl<M: Machine> Door<M> {
    pub(super) fn new() -> Self {
        let patience = Instant::now() + LOAD_PATIENCE;
        Self { mailbox: ArcSwapOption::empty(), loads: WaitList::new(0), patience }
    }

    pub(super) fn open(&self, mailbox: Mailbox<M>) {
        self.mailbox.store(Some(Arc::new(mailbox)));
        self.loads.advance(1);
    }

    /// Tells whether it was open.
    pub(super) fn shut(&self) -> bool {
        let was_open = self.mailbox.swap(None).is_some();
        self.loads.advance(1);
        was_open
    }

    pub(super) async fn enter(&self) -> Result<Mailbox<M>, ErrorCode> {
        let mailbox = || self.mailbox.load().as_deref().cloned();
        if let Some(mailbox) = mailbox() {
            return Ok(mailbox);
        }
        match timeout_at(self.patience, self.loads.watch(1)).await {
            Ok(_loaded) => mailbox().ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE),
            Err(_elapsed) => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        }
    }
}
