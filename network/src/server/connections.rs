//! Closing a server's connections from outside, which works even while their processor is stuck.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;

use nix::sys::socket::{Shutdown, shutdown};
use slab::Slab;

use crate::lock::Lock;

/// The open connections of a [`Server`](crate::Server). Cheap to clone.
///
/// A client waits for a reply until its own timeout, often 30 seconds, but looks for another server
/// as soon as its connection closes.
#[derive(Clone, Debug)]
pub struct Connections(Arc<[Processor]>);

#[derive(Debug)]
struct Processor {
    open: Lock<Slab<Entry>>,
    /// How many times its connections have all been closed.
    closings: AtomicU64,
    is_stuck: AtomicBool,
}

#[derive(Debug)]
struct Entry {
    /// `None` in a simulation, where no thread can be stuck.
    socket: Option<RawFd>,
    /// `None` while it waits for its processor.
    task: Option<Waker>,
}

/// Must be dropped before its socket, or the descriptor could be another's when it is shut down.
pub(super) struct Registration {
    all: Connections,
    processor: usize,
    key: usize,
    closings: u64,
}

impl Connections {
    pub(super) fn new(processors: usize) -> Self {
        let processor = |_| Processor {
            open: Lock::new(Slab::new()),
            closings: AtomicU64::new(0),
            is_stuck: AtomicBool::new(false),
        };
        Self((0..processors).map(processor).collect())
    }

    /// Closes all that are open now. Requests under way run to their end, and get no reply.
    pub fn close_all(&self) {
        self.0.iter().for_each(Processor::close_all);
    }

    /// Says whether a processor is stuck, as in a write to a hung disk. Its connections are then
    /// closed, and it gets no new ones. While all are stuck, each new connection is closed.
    ///
    /// # Panics
    /// If there is no such [processor](crate::Server::processors).
    pub fn set_stuck(&self, processor: usize, is_stuck: bool) {
        let processor = &self.0[processor];
        if !processor.is_stuck.swap(is_stuck, Ordering::SeqCst) && is_stuck {
            processor.close_all();
        }
    }

    pub(super) fn is_stuck(&self, processor: usize) -> bool {
        self.0[processor].is_stuck.load(Ordering::SeqCst)
    }

    pub(super) fn register(
        &self,
        processor: usize,
        socket: Option<RawFd>,
        task: Option<Waker>,
    ) -> Registration {
        let mut open = self.0[processor].open.lock();
        let closings = self.0[processor].closings.load(Ordering::Relaxed);
        Registration {
            all: self.clone(),
            processor,
            key: open.insert(Entry { socket, task }),
            closings,
        }
    }
}

impl Processor {
    fn close_all(&self) {
        let open = self.open.lock();
        self.closings.fetch_add(1, Ordering::Relaxed);
        for (_, Entry { socket, task }) in open.iter() {
            let _the_peer_may_have_closed_it = socket.map(|it| shutdown(it, Shutdown::Both));
            task.iter().for_each(Waker::wake_by_ref);
        }
    }
}

impl Registration {
    pub(super) fn is_closed(&self) -> bool {
        self.all.0[self.processor].closings.load(Ordering::Relaxed) != self.closings
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.all.0[self.processor].open.lock().remove(self.key);
    }
}
