//! A partition's mutex. An append is made under it, so a disk that hangs can keep it taken.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

/// A lock that stays taken for this long counts as stuck. Appends take microseconds.
const PATIENCE: Duration = Duration::from_millis(20);
const POISONED: &str = "a thread panicked while it held a partition";

pub(super) struct PartitionLock<T> {
    mutex: Mutex<T>,
    /// Whether it was found stuck, and has not been taken since.
    is_stuck: AtomicBool,
}

impl<T> PartitionLock<T> {
    pub(super) fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), is_stuck: AtomicBool::new(false) }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        let guard = self.mutex.lock().expect(POISONED);
        self.is_stuck.store(false, Ordering::Relaxed);
        guard
    }

    /// Waits for a short time at most, and not at all for a holder that it has waited for before.
    pub(super) fn lock_unless_stuck(&self) -> Option<MutexGuard<'_, T>> {
        let mut began = None;
        loop {
            match self.mutex.try_lock() {
                Ok(guard) => {
                    self.is_stuck.store(false, Ordering::Relaxed);
                    return Some(guard);
                }
                Err(TryLockError::Poisoned(_)) => panic!("{POISONED}"),
                Err(TryLockError::WouldBlock) => {}
            }
            if self.is_stuck.load(Ordering::Relaxed)
                || began.get_or_insert_with(Instant::now).elapsed() > PATIENCE
            {
                self.is_stuck.store(true, Ordering::Relaxed);
                return None;
            }
            thread::yield_now();
        }
    }
}
