//! What becomes of appended bytes in the page cache: early write-back, and a bound on a burst.
//!
//! Left alone, the kernel lets gigabytes pile up. Then it throttles whoever appends, and the next
//! sync of any file waits behind them all. And a fast load takes fresh pages for every write, which
//! can cost several times as much as the write, and pushes out all else that is cached.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::{CachedFile, Folder};
use crate::lock;

/// Less than this is not worth a system call.
const PIECE_BYTES: u64 = 1 << 20;
/// Older pieces are left to the kernel, and a reader that was behind this long ago no longer counts.
const RECENT_MS: i64 = 10_000;
/// If nobody calls [`Folder::write_back`], further pieces are left to the kernel.
const MAX_NEW_PIECES: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct WriteBack {
    new: Mutex<Vec<Piece>>,
    sent: Mutex<Sent>,
    /// As of the last call of [`Folder::write_back`].
    now_ms: AtomicI64,
}

/// The recent pieces whose write-back has begun, oldest first, each with the time of that.
#[derive(Debug, Default)]
struct Sent {
    pieces: VecDeque<(i64, Piece)>,
    bytes: u64,
}

#[derive(Debug)]
struct Piece {
    file: Weak<CachedFile>,
    bytes: Range<u64>,
}

impl Folder {
    /// Has the system begin to write what was appended since the last call, in pieces of 1 MiB or
    /// more. Blocks, and makes nothing durable. Call it after every few dozen MiB.
    ///
    /// A piece is dropped from the page cache if more than `cache_bytes` follow it within ten
    /// seconds, unless a reader of its log has been behind in that time.
    pub fn write_back(&self, cache_bytes: u64, now_ms: i64) {
        let write_back = &self.0.write_back;
        write_back.now_ms.store(now_ms, Ordering::Relaxed);
        let (mut sent, new) = (lock(&write_back.sent), std::mem::take(&mut *lock(&write_back.new)));
        for piece in new {
            if let Some(file) = piece.file.upgrade().and_then(|file| file.if_open()) {
                file.start_writeback_of(piece.bytes.clone());
            }
            sent.bytes += piece.len();
            sent.pieces.push_back((now_ms, piece));
        }
        let is_recent = |time_ms: i64| now_ms.abs_diff(time_ms) < RECENT_MS as u64;
        while let Some((sent_ms, piece)) = sent.pieces.front()
            && (sent.bytes > cache_bytes || !is_recent(*sent_ms))
        {
            if let Some(file) = piece.file.upgrade().filter(|_| is_recent(*sent_ms))
                && !is_recent(file.dir().reader_lagged_ms())
                && let Some(file) = file.if_open()
            {
                // From the start, since the kernel spares a large page that a piece only touches.
                file.forget_cached_pages_before(piece.bytes.end);
            }
            sent.bytes -= piece.len();
            sent.pieces.pop_front();
        }
    }

    pub(super) fn write_back_time_ms(&self) -> i64 {
        self.0.write_back.now_ms.load(Ordering::Relaxed)
    }
}

impl CachedFile {
    /// Offers the file for write-back whenever it has grown into another piece.
    pub(super) fn note_appended(self: &Arc<Self>, bytes: Range<u64>) {
        let [start, end] = [bytes.start, bytes.end].map(|it| it - it % PIECE_BYTES);
        if start < end {
            let mut new = lock(&self.dir().data_dir().0.write_back.new);
            if new.len() < MAX_NEW_PIECES {
                new.push(Piece { file: Arc::downgrade(self), bytes: start..end });
            }
        }
    }
}

impl Piece {
    fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}
