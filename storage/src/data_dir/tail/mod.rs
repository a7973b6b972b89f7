//! The tail of a segment: appends that wait in memory, so that the file gets few and large writes.
//!
//! The journal copies from the tail, and readers get from it what the file lacks. An append may
//! wait here only if nobody is told of it before a sync. From then on the journal has it, and is
//! not emptied until the file does too.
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
use crate::journal::{JournalMark, LARGE_BYTES};
use crate::lock;

const DEFAULT_BUDGET_BYTES: usize = 64 << 20;

/// When an append reaches its segment's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    /// Before the append returns, so that it survives the end of the process.
    Through,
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
    /// Set under the lock, before the file's name can pass to another file.
    is_abandoned: AtomicBool,
}

#[derive(Debug)]
struct State {
    buffer: Buffer,
    /// The file has blocks up to here.
    reserved: u64,
    journaled: Option<JournalMark>,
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
            feeds_journal: false,
            is_listed: false,
            is_known_to_log: false,
            is_old: false,
        };
        Arc::new(Tail {
            state: Mutex::new(state),
            unwritten_from: u64::MAX.into(),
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

    /// Adds those bytes to `record` if they are all here.
    pub(crate) fn copy(&self, range: Range<u64>, record: &mut BytesMut) -> bool {
        let mut state = lock(&self.state);
        let is_here = state.buffer.get(range).map(|it| record.extend_from_slice(it)).is_some();
        state.feeds_journal |= !is_here;
        is_here
    }

    pub(crate) fn note_journaled(&self, mark: JournalMark) {
        lock(&self.state).journaled = Some(mark);
    }
}

impl CachedFile {
    /// Adds whole batches at `position`, where the segment ends. After an error none of them is
    /// there. `None` if the file must be opened first. The segment will not grow past `max_len`.
    pub(crate) fn append(
        self: &Arc<Self>,
        parts: [&[u8]; 2],
        position: u64,
        max_len: u64,
        mode: WriteMode,
    ) -> Option<Result<()>> {
        let mut state = lock(&self.tail().state);
        // In this order, a log that ends meanwhile either waits for the append or refuses it.
        if mode == WriteMode::Behind && !std::mem::replace(&mut state.is_known_to_log, true) {
            self.dir().note_tail(self);
        }
        if let Err(error) = self.dir().check() {
            return Some(Err(error));
        }
        // A large append is a large write already, and will not go through the journal.
        let len = parts[0].len() + parts[1].len();
        let is_small = (1..LARGE_BYTES).contains(&len);
        if mode == WriteMode::Behind
            && is_small
            && state.buffer.make_room(len)
            && self.reserve(&mut state, position..position + len as u64, max_len)
        {
            state.buffer.push(parts, position);
            let (from, _) = state.buffer.unwritten().expect("it has just been pushed");
            self.tail().unwritten_from.store(from, Ordering::Release);
            self.list_tail(&mut state);
            return Some(Ok(()));
        }
        // It may have memory now, whatever becomes of the append.
        if state.buffer.has_memory() {
            self.list_tail(&mut state);
        }
        if let Err(error) = self.write_with_tail(&mut state, parts, position)? {
            return Some(Err(error));
        }
        let journaled = state.journaled.map_or(0, |mark| mark.position);
        state.buffer.discard_before(journaled);
        let is_wanted = is_small && (mode == WriteMode::Behind || state.feeds_journal);
        if is_wanted && state.buffer.make_room(len) {
            state.buffer.push(parts, position);
            state.buffer.note_written();
            self.list_tail(&mut state);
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
            state.is_old = false;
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

    fn list_tail(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.is_listed, true) {
            lock(&self.dir().data_dir().0.tails.files).push(Arc::downgrade(self));
        }
    }
}
