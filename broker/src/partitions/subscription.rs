//! Tells the other parts of the node what has changed, so that none need scan all topics.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use ottla_controller::{Delta, Image, TopicDelta};
use ottla_quorum::MetadataChange;
use tokio::sync::Notify;

/// See [`Partitions::subscribe`](super::Partitions::subscribe).
pub(crate) struct Subscription(Arc<Unread>);

#[derive(Default)]
pub(super) struct Subscribers(Mutex<Vec<Weak<Unread>>>);

/// Changes merge here, so a slow subscriber holds one, however many it has missed.
struct Unread {
    change: Mutex<Option<MetadataChange>>,
    filled: Notify,
}

impl Subscription {
    /// All that has happened since the last call. Its delta also names the partitions whose logs
    /// have opened or failed to, and may be empty. Cancelling it loses nothing.
    pub(crate) async fn next(&mut self) -> MetadataChange {
        loop {
            if let Some(change) = self.0.lock().take() {
                return change;
            }
            self.0.filled.notified().await;
        }
    }
}

impl Subscribers {
    /// No change is published while `first` runs, so none falls between it and the next.
    pub(super) fn add(&self, first: impl FnOnce() -> MetadataChange) -> Subscription {
        let mut all = self.lock();
        let unread = Arc::new(Unread { change: Mutex::new(Some(first())), filled: Notify::new() });
        all.push(Arc::downgrade(&unread));
        Subscription(unread)
    }

    pub(super) fn publish(&self, change: &MetadataChange) {
        self.lock().retain(|unread| unread.upgrade().map(|it| it.merge(change.clone())).is_some());
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Weak<Unread>>> {
        self.0.lock().expect("no panic while the subscribers are held")
    }
}

impl Unread {
    fn merge(&self, mut change: MetadataChange) {
        let mut unread = self.lock();
        if let Some(MetadataChange { mut delta, .. }) = unread.take() {
            delta.merge(change.delta);
            change.delta = delta;
        }
        *unread = Some(change);
        drop(unread);
        self.filled.notify_one();
    }

    fn lock(&self) -> MutexGuard<'_, Option<MetadataChange>> {
        self.change.lock().expect("no panic while a change is held")
    }
}

/// The change from no metadata at all to `image`.
pub(super) fn whole_image(image: Arc<Image>, position: u64) -> MetadataChange {
    let mut delta = Delta::default();
    image.topics().for_each(|topic| delta.add(topic.id(), TopicDelta::Whole));
    MetadataChange { image, delta, position }
}
