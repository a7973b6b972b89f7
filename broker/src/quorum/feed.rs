//! Where the quorum's runtime leaves the committed image for every other thread.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arc_swap::ArcSwap;
use ottla_controller::{Delta, Image};
use tokio::sync::Notify;

use super::QuorumError;

/// All that was committed between two calls of [`Quorum::next_change`](super::Quorum::next_change).
#[derive(Debug)]
pub(crate) struct Change {
    pub(crate) image: Arc<Image>,
    /// The topics that differ from the last change's image. The first change has every topic.
    pub(crate) delta: Delta,
    /// The number of log entries that `image` reflects.
    pub(crate) position: u64,
}

#[derive(Debug, Default)]
pub(super) struct Feed {
    /// Swapped only while `state` is locked, so that it and the position move as one.
    image: ArcSwap<Image>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Debug, Default)]
struct State {
    position: u64,
    /// What the reconciler has yet to take.
    pending: Option<Delta>,
    ended: Option<QuorumError>,
}

impl Feed {
    pub(super) fn publish(&self, image: Arc<Image>, delta: Delta, position: u64) {
        let mut state = self.lock();
        self.image.store(image);
        state.position = position;
        state.pending.get_or_insert_default().merge(delta);
        drop(state);
        self.changed.notify_waiters();
    }

    /// Says that nothing more will be published. The first reason stands.
    pub(super) fn end(&self, reason: QuorumError) {
        self.lock().ended.get_or_insert(reason);
        self.changed.notify_waiters();
    }

    pub(super) fn image(&self) -> Arc<Image> {
        self.image.load_full()
    }

    pub(super) fn position(&self) -> u64 {
        self.lock().position
    }

    pub(super) async fn next_change(&self) -> Option<Change> {
        self.wait_for(|state| {
            if state.ended.is_some() {
                return Some(None);
            }
            let delta = state.pending.take()?;
            Some(Some(Change { image: self.image(), delta, position: state.position }))
        })
        .await
    }

    pub(super) async fn ended(&self) -> QuorumError {
        self.wait_for(|state| state.ended.clone()).await
    }

    async fn wait_for<T>(&self, ready: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = ready(&mut self.lock()) {
                return value;
            }
            changed.await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
