//! The tail of a segment: appends that wait in memory, so that the file gets few and large writes.
//!
//! The journal copies from the tail, and readers get from it what the file lacks. An append may
//! wait here if the ring has a copy, or if nobody is told of it before a sync, from when the journal
//! has one. Neither copy is given up until the file has the append too.
//!
//! A tail's lock is taken after the journal's, and before its file's descriptor.

mod buffer;
mod space;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use bytes::BytesMut;

use self::buffer::{Budget, Buffer};
use super::{CachedFile, Folder};
use crate::disk::{File, Mode};
use crate::error::{Error, Result};
use crate::journal::{JournalMark, LARGE_BYTES, SegmentRange};
use crate::lock;

const DEFAULT_BUDGET_BYTES: usize = 64 << 20;

/// When an append reaches its segment's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    /// Before the append returns, so that it survives the end of the process.
    Through,
    /// Perhaps later, if the [ring](Folder::set_ring_bytes) takes a copy, and otherwise at once.
    /// Either way it survives the end of the process.
    ViaRing,
    /// Perhaps much later, in one write with its neighbours. Readers see it at once, but it
    /// survives the end of the process only once it is synced.
    ///
    /// Whoever uses this should call [`Folder::write_tails`] about twice a second.
    Behind,
}

/// The tails of one data directory.
#[derive(Debug)]
pub(super) struct Tails {
    budget: Arc<Budget>,
    allowance: space::Allowance,
    /// Those that hold memory.
    files: Mutex<Vec<Weak<CachedFile>>>,
}

/// Shared with the file's cursors, which may outlive it.
#[derive(Debug)]
pub(crate) struct Tail {
    state: Mutex<State>,
    /// Where the bytes begin that the file lacks, or `u64::MAX`. It spares most readers the lock.
    unwritten_from: AtomicU64,
    /// Which block of the ring has the first of those, or `u64::MAX`. Changes under the lock.
    ring_stamp: AtomicU64,
    /// Set under the lock, before the file's name can pass to another file.
    is_abandoned: AtomicBool,
}

#[derive(Debug)]
struct State {
    buffer: Buffer,
    /// The file has blocks up to here.
    reserved: u64,
    journaled: Option<JournalMark>,
    /// Whether the ring has all that the file lacks.
    is_in_ring: bool,
    /// Whether the journal has had to read the file. Batches that are written through are then
    /// kept for it too.
    feeds_journal: bool,
    /// Whether it is among the directory's [`Tails`].
    is_listed: bool,
    /// Whether the end of its log will write it.
    is_known_to_log: bool,
    /// Whether it has had unwritten bytes since the last call of [`Folder::write_tails`].
    is_old: bool,
}

impl Tails {
    pub(super) fn new() -> Self {
        let budget = Budget { taken: 0.into(), limit: DEFAULT_BUDGET_BYTES.into() };
        Self {
            budget: Arc::new(budget),
            allowance: space::Allowance::unlimited(),
            files: Mutex::default(),
        }
    }

    pub(super) fn new_tail(&self) -> Arc<Tail> {
        let state = State {
            buffer: Buffer::new(Arc::clone(&self.budget)),
            reserved: 0,
            journaled: None,
            is_in_ring: true,
            feeds_journal: false,
            is_listed: false,
            is_known_to_log: false,
            is_old: false,
        };
        Arc::new(Tail {
            state: Mutex::new(state),
            unwritten_from: u64::MAX.into(),
            ring_stamp: u64::MAX.into(),
            is_abandoned: false.into(),
        })
    }
}

impl Folder {
    /// Bounds the memory in which appends wait to be [written behind](WriteMode::Behind): 64 MiB
    /// unless set, and at most 256 KiB for each log. An append that finds no room is written at once.
    pub fn set_tail_bytes(&self, bytes: usize) {
        self.0.tails.budget.limit.store(bytes, Ordering::Relaxed);
    }

    /// The memory that the logs' tails hold. Takes no lock.
    pub fn tail_bytes(&self) -> usize {
        self.0.tails.budget.taken.load(Ordering::Relaxed)
    }

    /// Writes each tail that has waited since the last call, and frees the memory of idle ones.
    /// Blocks. Returns the first error, and keeps what it could not write.
    pub fn write_tails(&self) -> Result<()> {
        let (mut files, mut outcome) = (std::mem::take(&mut *lock(&self.0.tails.files)), Ok(()));
        files.retain(|file| {
            let Some(file) = file.upgrade() else { return false };
            let was_old = {
                let mut state = lock(&file.tail().state);
                let is_old = state.buffer.unwritten().is_some();
                std::mem::replace(&mut state.is_old, is_old)
            };
            if was_old {
                outcome = std::mem::replace(&mut outcome, Ok(())).and(file.write_tail());
            }
            let mut state = lock(&file.tail().state);
            if state.buffer.shrink() {
                (state.is_listed, state.feeds_journal) = (false, false);
            }
            state.is_listed
        });
        lock(&self.0.tails.files).append(&mut files);
        outcome
    }
}

impl Tail {
    /// The part of `range` that is to be read from the file.
    pub(crate) fn in_file(&self, range: Range<u64>) -> Range<u64> {
        range.start..self.unwritten_from.load(Ordering::Acquire).clamp(range.start, range.end)
    }

    /// Fills the end of `buffer` with what the file lacks, and returns the rest.
    pub(crate) fn read<'a>(&self, buffer: &'a mut [u8], position: u64) -> &'a mut [u8] {
        let wanted = position..position + buffer.len() as u64;
        if self.in_file(wanted.clone()) == wanted {
            return buffer;
        }
        let state = lock(&self.state);
        let from = self.in_file(wanted.clone()).end;
        let Some(bytes) = state.buffer.get(from..wanted.end) else { return buffer };
        let (in_file, in_memory) = buffer.split_at_mut((from - position) as usize);
        in_memory.copy_from_slice(bytes);
        in_file
    }

    /// Whether it has bytes that the file has yet to get.
    pub(crate) fn is_pending(&self) -> bool {
        self.unwritten_from.load(Ordering::Acquire) != u64::MAX
            && !self.is_abandoned.load(Ordering::SeqCst)
    }

    /// Keeps what the file lacks from ever being written. Readers still get it.
    pub(crate) fn abandon(&self) {
        let _no_write_is_under_way = lock(&self.state);
        self.is_abandoned.store(true, Ordering::SeqCst);
    }

    /// How far the journal has copied the segment.
    pub(crate) fn journaled(&self) -> Option<JournalMark> {
        lock(&self.state).journaled
    }

    /// Adds the bytes from `start` up to `mark` to `record`, and notes that, if they are all here.
    pub(crate) fn copy_to_journal(
        &self,
        start: u64,
        mark: JournalMark,
        record: &mut BytesMut,
    ) -> bool {
        let state = &mut *lock(&self.state);
        let Some(bytes) = state.buffer.get(start..mark.position) else {
            state.feeds_journal = true;
            return false;
        };
        record.extend_from_slice(bytes);
        state.journaled = Some(mark);
        true
    }

    pub(crate) fn note_journaled(&self, mark: JournalMark) {
        lock(&self.state).journaled = Some(mark);
    }

    /// That of the oldest block of the ring that it relies on.
    pub(crate) fn ring_stamp(&self) -> Option<u64> {
        Some(self.ring_stamp.load(Ordering::Acquire)).filter(|&stamp| stamp != u64::MAX)
    }

    pub(crate) fn set_ring_stamp(&self, stamp: Option<u64>) {
        self.ring_stamp.store(stamp.unwrap_or(u64::MAX), Ordering::Release);
    }
}

impl CachedFile {
    /// Adds whole batches as `range`, which begins where the segment ends. After an error none of
    /// them is there. `None` if the file must be opened first. The segment will not grow past
    /// `max_len`.
    pub(crate) fn append(
        self: &Arc<Self>,
        parts: [&[u8]; 2],
        range: &SegmentRange,
        max_len: u64,
        mode: WriteMode,
    ) -> Option<Result<()>> {
        let mut state = lock(&self.tail().state);
        // In this order, a log that ends meanwhile either waits for the append or refuses it.
        if !std::mem::replace(&mut state.is_known_to_log, true) {
            self.dir().note_tail(self);
        }
        let outcome = match self.dir().check() {
            Ok(()) if self.hold_back(&mut state, parts, range, max_len, mode) => Some(Ok(())),
            Ok(()) => self.write_now(&mut state, parts, range, mode),
            refused => Some(refused),
        };
        if state.buffer.has_memory() && !std::mem::replace(&mut state.is_listed, true) {
            lock(&self.dir().data_dir().0.tails.files).push(Arc::downgrade(self));
        }
        drop(state);
        self.dir().data_dir().ring().free_block_if_full();
        outcome
    }

    /// Adds the batches to the tail, if they may wait there.
    fn hold_back(
        self: &Arc<Self>,
        state: &mut State,
        parts: [&[u8]; 2],
        range: &SegmentRange,
        max_len: u64,
        mode: WriteMode,
    ) -> bool {
        let (ring, position) = (self.dir().data_dir().ring(), u64::from(range.position));
        let needs_ring = mode == WriteMode::ViaRing;
        let is_held = mode != WriteMode::Through
            && is_small(range)
            && (!needs_ring || (state.is_in_ring && ring.takes(range)))
            && state.buffer.make_room(range.len as usize)
            && self.reserve(state, position..position + u64::from(range.len), max_len)
            && (!needs_ring || ring.copy(self, range, parts));
        if is_held {
            state.buffer.push(parts, position);
            state.is_in_ring = needs_ring;
            let (from, _) = state.buffer.unwritten().expect("it has just been pushed");
            self.tail().unwritten_from.store(from, Ordering::Release);
        }
        is_held
    }

    /// Writes the tail and the batches, and keeps in memory what the journal has yet to copy.
    fn write_now(
        self: &Arc<Self>,
        state: &mut State,
        parts: [&[u8]; 2],
        range: &SegmentRange,
        mode: WriteMode,
    ) -> Option<Result<()>> {
        if let Err(error) = self.write_with_tail(state, parts, range.position.into())? {
            return Some(Err(error));
        }
        let is_wanted = is_small(range)
            && (mode == WriteMode::Behind || state.feeds_journal || state.journaled.is_some());
        state.buffer.discard_before(state.journaled.map_or(0, |mark| mark.position));
        if is_wanted && state.buffer.make_room(range.len as usize) {
            state.buffer.push(parts, range.position.into());
            state.buffer.note_written();
        } else {
            state.buffer.discard_before(u64::MAX);
        }
        Some(Ok(()))
    }

    /// Gives the file all that it lacks. Blocks.
    pub(crate) fn write_tail(self: &Arc<Self>) -> Result<()> {
        loop {
            match self.write_tail_if_open() {
                Some(outcome) => return outcome,
                None => match self.open(Mode::Write) {
                    Err(error) if self.tail().is_pending() => return Err(error),
                    _opened_or_no_longer_needed => {}
                },
            }
        }
    }

    /// Like [`Self::write_tail`], but costs no more than an append. `None` if the file is closed.
    pub(crate) fn write_tail_if_open(self: &Arc<Self>) -> Option<Result<()>> {
        let mut state = lock(&self.tail().state);
        let Some((start, bytes)) = state.buffer.unwritten().filter(|_| self.tail().is_pending())
        else {
            return Some(Ok(()));
        };
        let position = start + bytes.len() as u64;
        let outcome = self.write_with_tail(&mut state, [&[], &[]], position)?;
        state.buffer.discard_before(u64::MAX);
        Some(outcome)
    }

    /// Makes one write of what the file lacks and of `parts`, which belong at `position`.
    fn write_with_tail(
        self: &Arc<Self>,
        state: &mut State,
        parts: [&[u8]; 2],
        position: u64,
    ) -> Option<Result<()>> {
        let mut write = || self.change(|file| self.write(file, state, parts, position));
        write().or_else(|| self.open_at_once().and_then(|_| write()))
    }

    fn write(
        self: &Arc<Self>,
        file: &File,
        state: &mut State,
        parts: [&[u8]; 2],
        position: u64,
    ) -> Result<()> {
        let data_dir = self.dir().data_dir();
        data_dir.check()?;
        let (start, tail) = state.buffer.unwritten().unwrap_or((position, &[]));
        // A write into part of a page reads the rest of it, with earlier batches, from the disk.
        self.forget_checks_if_evicted(file, start.saturating_sub(1)..start);
        let outcome = file.write_all_at([tail, parts[0], parts[1]], start);
        let end = match outcome {
            Ok(()) => position + (parts[0].len() + parts[1].len()) as u64,
            // The cut frees the blocks that were taken for the tail, so that must go in first.
            Err(_) => file.write_all_at([tail], start).map_or(start, |()| position),
        };
        if end >= position {
            state.buffer.note_written();
            (state.is_old, state.is_in_ring) = (false, true);
            self.tail().set_ring_stamp(None);
            self.tail().unwritten_from.store(u64::MAX, Ordering::Release);
        }
        self.note_appended(start..end);
        let Err(error) = outcome else { return Ok(()) };
        state.reserved = 0;
        Err(match file.set_len(end) {
            Ok(()) => Error::io("append to", self.path(), error),
            Err(error) => data_dir.fail("cut a partial batch from", self.path(), error),
        })
    }
}

/// A large append is a large write already, and will not go through the journal.
fn is_small(range: &SegmentRange) -> bool {
    (1..LARGE_BYTES).contains(&(range.len as usize))
}
