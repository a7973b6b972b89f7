//! Many watches behind one wait.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::{fmt, mem};

use crate::Watch;
use crate::lock::Lock;

/// Watches, each under a key, that stay in place from one wait to the next. Learning which of them
/// have fired costs nothing for those that have not.
pub struct WatchSet<K> {
    watches: BTreeMap<K, Watch>,
    fired: Arc<Lock<Fired<K>>>,
}

struct Fired<K> {
    keys: Vec<K>,
    waiter: Option<Waker>,
}

/// The waker of one watch.
struct KeyWaker<K> {
    key: K,
    fired: Arc<Lock<Fired<K>>>,
}

impl<K: Ord + Clone + Send + Sync + 'static> WatchSet<K> {
    /// Puts `watch` under `key`, in the place of any that is there.
    pub fn insert(&mut self, key: K, mut watch: Watch) {
        let waker = Waker::from(Arc::new(KeyWaker { key: key.clone(), fired: self.fired.clone() }));
        if Pin::new(&mut watch).poll(&mut Context::from_waker(&waker)).is_ready() {
            waker.wake();
        }
        self.watches.insert(key, watch);
    }

    /// Drops the watch under `key`, if there is one.
    pub fn remove(&mut self, key: &K) {
        self.watches.remove(key);
    }

    /// Resolves once [`Self::take_fired`] may have something to give. Cancelling it loses nothing.
    pub async fn wait(&mut self) {
        poll_fn(|cx| {
            let mut fired = self.fired.lock();
            if fired.keys.is_empty() {
                fired.waiter = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(())
        })
        .await;
    }

    /// Takes out the watches that have resolved or were [nudged](crate::WaitList::nudge), and gives
    /// their keys in that order. A key may also be given because the watch that it had before
    /// fired.
    pub fn take_fired(&mut self) -> Vec<K> {
        let mut keys = mem::take(&mut self.fired.lock().keys);
        keys.retain(|key| self.watches.remove(key).is_some());
        keys
    }
}

impl<K> Default for WatchSet<K> {
    fn default() -> Self {
        let fired = Arc::new(Lock::new(Fired { keys: Vec::new(), waiter: None }));
        Self { watches: BTreeMap::new(), fired }
    }
}

impl<K> fmt::Debug for WatchSet<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatchSet").field("len", &self.watches.len()).finish_non_exhaustive()
    }
}

impl<K: Clone> Wake for KeyWaker<K> {
    fn wake(self: Arc<Self>) {
        let mut fired = self.fired.lock();
        fired.keys.push(self.key.clone());
        let waiter = fired.waiter.take();
        drop(fired);
        if let Some(waiter) = waiter {
            waiter.wake();
        }
    }
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use super::*;
    use crate::WaitList;

    #[test]
    fn only_the_watches_that_fired_are_given_and_each_once() {
        let lists = [0, 0, 0, 0, 9].map(WaitList::new);
        let mut set = WatchSet::default();
        lists.iter().enumerate().for_each(|(key, list)| set.insert(key, list.watch(1)));
        lists[2].advance(1);
        lists[1].close();
        lists[3].advance(1);
        set.remove(&3);
        assert_eq!(set.take_fired(), [4, 2, 1]);
        lists[2].advance(2);
        assert_eq!(set.take_fired(), []);
        lists[0].nudge();
        assert_eq!(set.take_fired(), [0]);
    }
}

#[cfg(all(test, ottla_loom))]
mod loom_models {
    use loom::future::block_on;
    use loom::thread;

    use super::*;
    use crate::WaitList;

    #[test]
    fn an_advance_that_races_the_insert_and_the_wait_is_noticed() {
        loom::model(|| {
            let (list, mut set) = (WaitList::new(0), WatchSet::default());
            let watch = list.watch(1);
            let advancer = thread::spawn(move || list.advance(1));
            set.insert("key", watch);
            block_on(set.wait());
            assert_eq!(set.take_fired(), ["key"]);
            advancer.join().unwrap();
        });
    }
}
