//! A bound on open descriptors or mappings. Eviction is by the clock (second chance) algorithm, so
//! that using one takes no lock that other logs share.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::LogDir;
use crate::lock;

/// How many holders are passed over before one is evicted regardless.
const MAX_SPARED: usize = 64;

/// Holds one resource that it can get again on demand.
pub(crate) trait Evict: Send + Sync {
    /// Whether the resource was used since the last call, or is costly to evict. Must not block.
    fn gets_second_chance(&self) -> bool;

    /// Gives the resource up. May block.
    fn evict(&self);

    /// Drops the resource with no sync, if it belongs to the log `deleted`.
    fn abandon(&self, _deleted: &LogDir) {}
}

#[derive(Debug)]
pub(crate) struct Cache {
    capacity: AtomicUsize,
    holders: Mutex<VecDeque<Weak<dyn Evict>>>,
}

impl Cache {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity: AtomicUsize::new(capacity), holders: Mutex::default() }
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity.load(Ordering::Relaxed)
    }

    pub(super) fn set_capacity(&self, capacity: usize) {
        self.capacity.store(capacity.max(1), Ordering::Relaxed);
    }

    /// Evicts until there is room for one more. May block.
    pub(crate) fn make_room(&self) {
        while let Some(victim) = self.choose_victim() {
            victim.evict();
        }
    }

    pub(crate) fn admit(&self, holder: Weak<dyn Evict>) {
        lock(&self.holders).push_back(holder);
    }

    /// Drops every resource that belongs to a deleted log.
    pub(super) fn abandon(&self, deleted: &LogDir) {
        let holders = Vec::from_iter(lock(&self.holders).iter().filter_map(Weak::upgrade));
        holders.iter().for_each(|holder| holder.abandon(deleted));
    }

    fn choose_victim(&self) -> Option<Arc<dyn Evict>> {
        let mut holders = lock(&self.holders);
        let mut spared = 0;
        while holders.len() >= self.capacity.load(Ordering::Relaxed) {
            let Some(holder) = holders.pop_front()?.upgrade() else { continue };
            if spared == MAX_SPARED || !holder.gets_second_chance() {
                return Some(holder);
            }
            spared += 1;
            holders.push_back(Arc::downgrade(&holder));
        }
        None
    }
}
