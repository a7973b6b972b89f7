//! Where the quorum's runtime leaves the committed image for every other thread.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arc_swap::ArcSwap;
use ottla_controller::{Delta, Image};
use tokio::sync::Notify;

use crate::QuorumError;

const BLANKS_KEPT: usize = 16;

/// All that was committed between two calls of [`Quorum::next_change`](crate::Quorum::next_change).
#[derive(Clone, Debug)]
pub struct MetadataChange {
    /// The newest committed image.
    pub image: Arc<Image>,
    /// What differs from the last change's image. The first change has every topic.
    pub delta: Delta,
    /// The number of log entries that `image` reflects.
    pub position: u64,
}

#[derive(Debug, Default)]
pub(crate) struct ImagePublisher {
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
    /// The indexes of the last few entries that began a term.
    blanks: BTreeSet<u64>,
    ended: Option<QuorumError>,
}

impl ImagePublisher {
    pub(crate) fn publish(&self, image: Arc<Image>, delta: Delta, position: u64) {
        let mut state = self.lock();
        self.image.store(image);
        state.position = position;
        state.pending.get_or_insert_default().merge(delta);
        drop(state);
        self.changed.notify_waiters();
    }

    /// To be called before the entry is published.
    pub(crate) fn on_blank(&self, index: u64) {
        let blanks = &mut self.lock().blanks;
        blanks.insert(index);
        if blanks.len() > BLANKS_KEPT {
            blanks.pop_first();
        }
    }

    /// Says that nothing more will be published. The first reason stands.
    pub(crate) fn end(&self, reason: QuorumError) {
        self.lock().ended.get_or_insert(reason);
        self.changed.notify_waiters();
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.image.load_full()
    }

    pub(crate) fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> T {
        read(&self.image.load())
    }

    pub(crate) fn position(&self) -> u64 {
        self.lock().position
    }

    /// The image, and its position.
    pub(crate) fn latest(&self) -> (Arc<Image>, u64) {
        let state = self.lock();
        (self.image(), state.position)
    }

    pub(crate) async fn reached(&self, position: u64) {
        self.wait_for(|state| (state.position >= position).then_some(())).await;
    }

    /// Waits for the entry at `position`, and says whether a new leader is known to have taken that
    /// place. Records that were proposed for it can then never be committed.
    pub(crate) async fn is_superseded(&self, position: u64) -> bool {
        self.reached(position + 1).await;
        self.lock().blanks.contains(&position)
    }

    pub(crate) async fn next_change(&self) -> Option<MetadataChange> {
        self.wait_for(|state| {
            if state.ended.is_some() {
                return Some(None);
            }
            let delta = state.pending.take()?;
            Some(Some(MetadataChange { image: self.image(), delta, position: state.position }))
        })
        .await
    }

    pub(crate) async fn ended(&self) -> QuorumError {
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
