//! The ring: a mapped file with copies of the batches that wait in tails and are not synced.
//!
//! The kernel keeps a file's pages when a process is killed. So a batch that has been copied here is
//! as safe as one that was written to its segment, and it has cost no system call. The ring is never
//! synced, and is read only after a crash, to extend the segments that end short of it.
//!
//! It is made of blocks, which are filled in turn. The oldest is used again as soon as the tails
//! that began in it have been written, so the file stays as small as the load allows.
//!
//! Its lock is taken after a tail's.

mod format;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use self::format::EntryHead;
pub(super) use self::format::appends;
use super::SegmentRange;
use crate::data_dir::{CachedFile, Folder};
use crate::disk::{BadPages, MappedFile, Mode};
use crate::error::{Context, Result};
use crate::lock;

pub(crate) const RING_FILE: &str = "+ring";
const MAX_BLOCK_BYTES: usize = 256 << 10;
const MIN_BLOCKS: usize = 4;
/// A replay reads the ring into memory.
const MAX_BYTES: usize = 256 << 20;
/// A write of this size costs less than the two copies that would put it off.
const LARGE_BYTES: u32 = 64 << 10;

#[derive(Debug, Default)]
pub(crate) struct Ring {
    max_bytes: AtomicUsize,
    state: Mutex<State>,
    /// Whether a batch has been refused because every block is in use.
    is_full: AtomicBool,
    /// Held while the file is being removed.
    removal: Mutex<()>,
}

#[derive(Debug, Default)]
struct State {
    file: Option<RingFile>,
    /// That of the newest block so far. It begins at random, so that a producer cannot craft a
    /// batch whose bytes, left over in a block, would be replayed as an entry.
    stamp: Option<u64>,
    /// Those that the file on the disk may have entries for, even in blocks that have been reused.
    logs: BTreeSet<Arc<str>>,
    is_being_removed: bool,
}

#[derive(Debug)]
struct RingFile {
    file: MappedFile,
    block_bytes: usize,
    max_blocks: usize,
    /// Oldest first.
    blocks: VecDeque<Block>,
}

#[derive(Debug)]
struct Block {
    position: usize,
    filled: usize,
    stamp: u64,
    /// The files whose tails began in it. Later blocks may have more of those.
    tails: Vec<Weak<CachedFile>>,
}

impl Folder {
    /// Lets [some appends](crate::WriteMode::ViaRing) go to a mapped file of up
    /// to `bytes`, or 256 MiB, and reach their segments later and together. 0 unless set. Whoever
    /// sets it should call [`Self::write_tails`] about twice a second.
    ///
    /// It takes ext4 or XFS under Linux 6.7 or later. If that file system fails, an append may then end the
    /// process with `SIGBUS` where it would have returned an error.
    pub fn set_ring_bytes(&self, bytes: usize) {
        self.ring().max_bytes.store(bytes.min(MAX_BYTES), Ordering::Relaxed);
    }
}

impl Ring {
    pub(crate) fn takes(&self, range: &SegmentRange) -> bool {
        range.len < LARGE_BYTES && self.max_bytes.load(Ordering::Relaxed) > 0
    }

    /// Copies batches that are about to join the tail of `segment`, which must be locked. False if
    /// they must be written instead.
    pub(crate) fn copy(
        &self,
        segment: &Arc<CachedFile>,
        range: &SegmentRange,
        batches: [&[u8]; 2],
    ) -> bool {
        let (data_dir, Some(log)) = (segment.dir().data_dir(), segment.dir().name()) else {
            return false;
        };
        let mut head = EntryHead::new(log, range, batches);
        let len = head.len() + range.len as usize;
        let state = &mut *lock(&self.state);
        // The write that is made instead meets the error, if it matters.
        if state.is_being_removed || !self.make_room(state, data_dir, len).unwrap_or(false) {
            return false;
        }
        let RingFile { file, blocks, .. } = state.file.as_mut().expect("it has room");
        let block = blocks.back_mut().expect("it has room");
        let is_first = segment.tail().ring_stamp().is_none();
        if is_first && !state.logs.contains(log) {
            state.logs.insert(Arc::clone(log));
        }
        let entry = [head.stamped(block.stamp), batches[0], batches[1]];
        if file.copy_to(entry, block.position + block.filled).is_err() {
            return false;
        }
        block.filled += len;
        if is_first {
            block.tails.push(Arc::downgrade(segment));
            segment.tail().set_ring_stamp(Some(block.stamp));
        }
        true
    }

    /// Writes the tails that keep the oldest block in use, if it is needed. No tail may be locked.
    pub(crate) fn free_block_if_full(&self) {
        if self.is_full.load(Ordering::Relaxed) && self.is_full.swap(false, Ordering::Relaxed) {
            let oldest = |file: &RingFile| Some(Vec::from_iter(file.blocks.front()?.waiting()));
            let waiting = lock(&self.state).file.as_ref().and_then(oldest);
            for segment in waiting.unwrap_or_default() {
                // `write_tails` opens a file that is closed, and meets an error again.
                let _left_for_later = segment.write_tail_if_open();
            }
        }
    }

    /// Whether it may have entries for a log of that name.
    pub(crate) fn mentions(&self, log: &str) -> bool {
        lock(&self.state).logs.contains(log)
    }

    /// Durably keeps the entries of `log` so far from being replayed. Nothing may append to it.
    pub(crate) fn void(&self, data_dir: &Folder, log: &str) -> Result<()> {
        self.remove_if(data_dir, |state| state.logs.contains(log))
    }

    /// Writes the tails that rely on it, and frees its file and its memory.
    pub(super) fn empty(&self, data_dir: &Folder) -> Result<()> {
        self.remove_if(data_dir, |state| state.file.is_some())
    }

    fn remove_if(&self, data_dir: &Folder, is_due: impl FnOnce(&State) -> bool) -> Result<()> {
        let _turn = lock(&self.removal);
        let mut state = lock(&self.state);
        if !is_due(&state) {
            return Ok(());
        }
        state.is_being_removed = true;
        let blocks = state.file.iter().flat_map(|file| &file.blocks);
        let waiting = Vec::from_iter(blocks.flat_map(Block::waiting));
        drop(state);
        let outcome = waiting.iter().try_for_each(CachedFile::write_tail).and_then(|()| {
            // A log that has ended in a failed directory may have left its tail unwritten.
            data_dir.check()?;
            let file = lock(&self.state).file.take();
            drop(file);
            remove(data_dir)
        });
        let mut state = lock(&self.state);
        state.is_being_removed = false;
        outcome.map(|()| state.logs.clear())
    }

    /// Whether the newest block can take `len` bytes, if need be once another has been begun.
    fn make_room(&self, state: &mut State, data_dir: &Folder, len: usize) -> io::Result<bool> {
        let file = match &mut state.file {
            Some(file) => file,
            absent => absent.insert(self.create(data_dir)?),
        };
        if len > file.block_bytes {
            return Ok(false);
        }
        if file.blocks.back().is_some_and(|newest| newest.filled + len <= file.block_bytes) {
            return Ok(true);
        }
        let Some(position) = file.free_block(data_dir)? else {
            self.is_full.store(true, Ordering::Relaxed);
            return Ok(false);
        };
        let stamp = state.stamp.map_or_else(|| data_dir.disk().random() / 2, |last| last + 1);
        state.stamp = Some(stamp);
        file.blocks.push_back(Block { position, filled: 0, stamp, tails: Vec::new() });
        Ok(true)
    }

    fn create(&self, data_dir: &Folder) -> io::Result<RingFile> {
        let max_bytes = self.max_bytes.load(Ordering::Relaxed);
        let block_bytes = MAX_BLOCK_BYTES.min(max_bytes.div_ceil(MIN_BLOCKS)).max(1);
        let path = data_dir.path().join(RING_FILE);
        let file = data_dir.disk().create_mapped(&path, format::HEADER_BYTES + max_bytes);
        let mut file = file.inspect_err(|error| {
            if error.kind() == io::ErrorKind::Unsupported {
                self.max_bytes.store(0, Ordering::Relaxed);
            }
        })?;
        file.extend(&format::header(block_bytes))?;
        let max_blocks = max_bytes / block_bytes;
        Ok(RingFile { file, block_bytes, max_blocks, blocks: VecDeque::new() })
    }
}

impl RingFile {
    /// The position of the oldest block if nothing relies on it, or else of a new one.
    fn free_block(&mut self, data_dir: &Folder) -> io::Result<Option<usize>> {
        if let Some(oldest) = self.blocks.pop_front_if(|it| it.waiting().next().is_none()) {
            return Ok(Some(oldest.position));
        }
        if self.blocks.len() == self.max_blocks || !data_dir.draw_preallocation(self.block_bytes) {
            return Ok(None);
        }
        self.file.extend(&vec![0; self.block_bytes]).map(Some)
    }
}

impl Block {
    fn waiting(&self) -> impl Iterator<Item = Arc<CachedFile>> {
        let segments = self.tails.iter().filter_map(Weak::upgrade);
        segments.filter(|segment| segment.tail().ring_stamp() == Some(self.stamp))
    }
}

/// The file that a crash has left, if there is one. What the disk cannot give is read as zeros.
pub(super) fn read(data_dir: &Folder) -> Result<Option<Vec<u8>>> {
    let path = data_dir.path().join(RING_FILE);
    let read = |file: crate::disk::File| {
        let mut bytes =
            vec![0; file.len()?.min((format::HEADER_BYTES + MAX_BYTES) as u64) as usize];
        BadPages::for_recovery(0).read(&file, &mut bytes, 0).map(|()| bytes)
    };
    data_dir.disk().open(&path, Mode::Read).and_then(read).optional("read", &path)
}

pub(super) fn remove(data_dir: &Folder) -> Result<()> {
    let path = data_dir.path().join(RING_FILE);
    data_dir.disk().remove_file(&path).optional("remove", &path)?;
    data_dir.sync_names()
}
