//! The mutex under every shared primitive here, which is loom's when loom checks them.

#[cfg(all(test, ottla_loom))]
use loom::sync::{Mutex, MutexGuard};
#[cfg(not(all(test, ottla_loom)))]
use std::sync::{Mutex, MutexGuard};

#[derive(Debug)]
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().expect("a thread panicked while it held this lock")
    }
}
