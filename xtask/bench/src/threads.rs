//! Work that is spread over threads.

use std::thread::{self, ScopedJoinHandle};

use anyhow::{Result, anyhow};

/// Runs `work` on each of `threads` threads, which it is told the number of.
pub(crate) fn on_threads<T: Send>(
    threads: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let work = &work;
        let all = Vec::from_iter((0..threads).map(|index| scope.spawn(move || work(index))));
        all.into_iter().map(join).collect()
    })
}

pub(crate) fn join<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread panicked"))?
}
