//! Disk space for tails. A batch waits in memory only if its segment has the blocks for it already,
//! so a full disk refuses the append, and never a batch that has been acknowledged.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::State;
use crate::data_dir::{CachedFile, Folder};
use crate::disk::Blocking;
use crate::error::{Context, Result};
use crate::lock;

/// A segment takes a quarter of its size ahead of its end, within these bounds.
const AHEAD_BYTES: [u64; 2] = [32 << 10, 4 << 20];

/// How much more the segments of a data directory may take ahead.
#[derive(Debug)]
pub(super) struct Allowance {
    bytes: AtomicU64,
    /// False once the file system has said that it cannot allocate ahead.
    is_supported: AtomicBool,
}

impl Allowance {
    pub(super) fn unlimited() -> Self {
        Self { bytes: u64::MAX.into(), is_supported: true.into() }
    }

    fn draw(&self, bytes: u64) -> bool {
        let subtract = |left: u64| left.checked_sub(bytes);
        self.is_supported.load(Ordering::Relaxed)
            && self.bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, subtract).is_ok()
    }
}

impl Folder {
    /// Bounds the disk space that segments and the [ring](Self::set_ring_bytes) may take from now on
    /// for appends that wait in memory: no bound unless set. Each takes 32 KiB to 4 MiB at a time.
    /// An append that finds none is written at once.
    pub fn allow_preallocation(&self, bytes: u64) {
        self.0.tails.allowance.bytes.store(bytes, Ordering::Relaxed);
    }

    pub(crate) fn draw_preallocation(&self, bytes: usize) -> bool {
        self.0.tails.allowance.draw(bytes as u64)
    }
}

impl CachedFile {
    /// Whether the file has blocks for its tail and for `bytes`, which follow that. It takes none
    /// past `max_len`.
    pub(super) fn reserve(
        self: &Arc<Self>,
        state: &mut State,
        bytes: Range<u64>,
        max_len: u64,
    ) -> bool {
        if bytes.end <= state.reserved {
            return true;
        }
        let allowance = &self.dir().data_dir().0.tails.allowance;
        let from =
            state.buffer.unwritten().map_or(bytes.start, |(start, _)| start).max(state.reserved);
        let ahead = (bytes.start / 4).clamp(AHEAD_BYTES[0], AHEAD_BYTES[1]);
        let until = (bytes.end + ahead).min(max_len).max(bytes.end);
        let file = self.if_open().or_else(|| self.open_at_once());
        let Some(file) = file.filter(|_| allowance.draw(until - from)) else { return false };
        match file.reserve(from..until) {
            Ok(()) => state.reserved = until,
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                allowance.is_supported.store(false, Ordering::Relaxed);
                let path = self.dir().data_dir().path();
                tracing::info!(
                    ?path,
                    "the file system cannot preallocate, so each append is a write"
                );
            }
            // The write that is made instead meets the error, if it matters.
            Err(_) => {}
        }
        state.reserved == until
    }

    /// Writes the tail, and frees the blocks past it. Blocks.
    pub(crate) fn end_appends(self: &Arc<Self>) -> Result<()> {
        self.write_tail()?;
        if std::mem::take(&mut lock(&self.tail().state).reserved) == 0 {
            return Ok(());
        }
        let file = self.get(Blocking::Allowed)?;
        file.len().and_then(|len| file.set_len(len)).context("trim", self.path())
    }
}
