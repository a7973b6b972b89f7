//! Reading a log from other threads, while its owner goes on writing.

use std::sync::{Arc, Mutex};

use super::{Entries, Log};
use crate::data_dir::LogDir;
use crate::error::Result;
use crate::segment::Span;
use crate::{Offset, lock};

/// A handle that reads a [`Log`] without borrowing it. Clones read the same log.
///
/// It sees each entry as soon as the append has returned, whether or not it has been synced, and it
/// never makes the writer wait for the disk. Once the log is dropped, reading is an error of kind
/// [`Deleted`](crate::ErrorKind::Deleted).
#[derive(Clone, Debug)]
pub struct Reader {
    dir: Arc<LogDir>,
    view: Arc<Mutex<View>>,
}

/// What the log last published.
#[derive(Debug)]
struct View {
    start: Offset,
    spans: Vec<Span>,
}

impl Reader {
    /// The first offset that can be read.
    pub fn start_offset(&self) -> Offset {
        lock(&self.view).start
    }

    /// The offset that the next entry will get.
    pub fn end_offset(&self) -> Offset {
        lock(&self.view).spans.last().expect("a log has a segment").extent.end
    }

    /// As [`Log::iter_from`]. To follow the log, call it again from where the last call ended.
    pub fn iter_from(&self, offset: Offset) -> Result<Entries> {
        let view = lock(&self.view);
        Entries::new(&self.dir, &view.spans, view.start, offset)
    }
}

impl Log {
    /// A handle for reading on other threads. A log that was never asked for one pays nothing.
    pub fn reader(&self) -> Reader {
        let reader = self.reader.get_or_init(|| Reader {
            dir: Arc::clone(&self.shared.dir),
            view: Arc::new(Mutex::new(self.view())),
        });
        reader.clone()
    }

    /// Shows readers a change to the start offset or to the list of segments.
    pub(super) fn publish(&self) {
        if let Some(reader) = self.reader.get() {
            let view = self.view();
            let _freed_unlocked = std::mem::replace(&mut *lock(&reader.view), view);
        }
    }

    /// Shows readers that the active segment has grown.
    pub(super) fn publish_append(&self) {
        if let Some(reader) = self.reader.get() {
            let mut view = lock(&reader.view);
            view.spans.last_mut().expect("a log has a segment").extent = self.active().extent;
        }
    }

    fn view(&self) -> View {
        View { start: self.start, spans: self.spans.clone() }
    }
}
