//! A crash-safe commit log in Kafka's segment format. It is synchronous and starts no threads.
//!
//! ```
//! use ottla_storage::{Entry, Log};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let temporary = tempfile::tempdir()?;
//! # let path = temporary.path().join("wal");
//! let mut log = Log::options().segment_bytes(64 << 20).open(path)?;
//! let offsets = log.append([Entry::new("v1").key("k"), Entry::new("v2")])?;
//! log.sync()?; // Durable from here on.
//!
//! let reader = log.reader(); // Clone + Send: it reads while the log takes appends.
//! for entry in reader.iter_from(offsets.start)? {
//!     let entry = entry?;
//!     println!("{}: {:?}", entry.offset(), entry.value());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Under a lock
//!
//! A server keeps each [`Log`] under a mutex that must not wait for the disk. So whatever can
//! block comes in steps, of which only the first and the last need the log:
//!
//! | Work | Under the lock | Unlocked | Under the lock again |
//! |---|---|---|---|
//! | Roll, open | [`Log::append_batch`] | [`IoJob::run`] | [`Log::finish`] |
//! | Checkpoint | [`Log::begin_checkpoint`] | [`IoJob::run`] | [`Log::finish`] |
//! | Sync | [`Log::begin_sync`] | [`SyncRound::sync`] | [`Log::end_sync`] |
//! | Read | [`Log::read_from`] | [`Read::region`] | |
//! | Retention | [`Log::apply_retention`], [`Log::begin_removal`] | [`IoJob::run`] | [`Log::finish`] |
//! | Compaction | [`Log::begin_compaction`] | [`Compaction::step`] | [`Log::swap_in`] |
//! | Truncation | [`Log::lend`] | [`Log::truncate_from`] | [`Log::take_back`] |
//! | Rescan | [`Log::lend`] | [`Log::rescan`] | [`Log::take_back`] |
//! | Scrub | [`Log::begin_scrub`] | [`Scrub::run`] | |
//! | Scan of damage | [`Log::begin_segment_scan`] | [`SegmentScan::step`], then a [`Patch`] | |
//! | Batches for another's patch | [`Log::read_excerpt`] | [`ExcerptRead::run`] | |
//! | Rewrite with a patch | [`Log::begin_rewrite`] | [`SegmentRewrite::step`] | [`Log::end_rewrite`] |
//! | Search | [`Log::search_time`] | [`TimeSearch::run`] | |
//! | Aborted transactions | [`Log::search_aborts`] | [`AbortSearch::within`] | |
//!
//! The plain methods, such as [`Log::append`] and [`Log::sync`], take the same steps in a row.
//!
//! # Errors
//!
//! Any call that returns an [`Error`] may meet one of these [kinds](ErrorKind). A method's own
//! documentation names only the others.
//!
//! | Kind | When |
//! |---|---|
//! | `Io`, `Full` | The disk refused, and may not the next time |
//! | `Damaged`, `Unsupported` | A file that had to be read is not as this release writes it |
//! | `Failed` | A sync in the data directory has failed, or a truncation of the log stopped half way |
//! | `Deleted` | The log was deleted or dropped, or the segment has left it |
//!
//! # Time
//!
//! The crate reads no clock. Times are in milliseconds, and each `now_ms` counts from 1970, since
//! it is stored and is compared with the timestamps of records.
//!
//! # Platforms and features
//!
//! It needs Unix, and is tuned for Linux. The feature `sim` adds `SimDisk`, for tests.

mod aborts;
mod bit_flip;
mod data_dir;
mod disk;
mod envelope;
mod epochs;
mod error;
mod journal;
mod log;
#[doc(hidden)]
pub mod milestone;
mod producers;
mod segment;
mod syncer;

pub use ottla_record::{LeaderEpoch, Offset, ProducerId};

pub use crate::aborts::AbortedTxn;
pub use crate::data_dir::{DetachedLog, Folder, WriteMode};
#[cfg(feature = "sim")]
pub use crate::disk::SimDisk;
pub use crate::disk::{Blocking, Disk, FaultyDisk, NoWaiting};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::log::{
    AbortSearch, AppendError, Appended, BadCopy, Compaction, CompactionPolicy, Copies,
    DamagedSegment, Entries, Entry, Excerpt, ExcerptRead, Healed, IndexSummary, IoJob, IoJobDone,
    Log, LogOptions, LogSummary, Patch, PendingSync, Read, Reader, Recovery, Region, Scrub,
    ScrubPosition, Scrubbed, SegmentRewrite, SegmentScan, SegmentSummary, StoredEntry, Stray,
    Synced, TimeMatch, TimeSearch, UnreadCheck, Wanted,
};
pub use crate::producers::ProducerState;
pub use crate::syncer::{SyncRound, SyncTarget, SyncedRound, Syncer, WrittenRound};

/// Locks a mutex. A panic under one of ours is a broken invariant, so it spreads.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect(POISONED)
}

const POISONED: &str = "another thread panicked in the storage layer";
