//! The data directory's journal, with which one sync makes many logs durable.
//!
//! What a round of logs has appended is copied from their tails into one record, and only that is
//! synced. The journal is read only after a crash. Two files take turns. While one fills, the
//! segments that rely on the other are written and synced, and it is emptied. If that is not done in
//! time the round does it, and so producers are slowed to the disk's pace.
//!
//! Locks are taken in this order: the active file's, the spare one's, a log's directory, its tail.

mod file;
mod format;
mod record;
mod replay;
mod ring;
mod salvage;

use std::collections::BTreeSet;
use std::mem;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytes::BytesMut;

use self::file::{JournalFile, Limits};
pub(crate) use self::format::SegmentRange;
use self::record::Slot;
pub(crate) use self::record::WrittenRecord;
pub(crate) use self::replay::replay;
pub(crate) use self::ring::{RING_FILE, Ring};
use crate::data_dir::Folder;
use crate::disk::{Disk, Mode};
use crate::error::Result;
use crate::{PendingSync, lock};

pub(crate) const FILES: [&str; 2] = ["+journal-0", "+journal-1"];
const DEFAULT_BYTES: u64 = 256 << 20;
/// From this size on, writing the bytes twice costs more than an fsync of the segment.
pub(crate) const LARGE_BYTES: usize = 192 << 10;
/// A larger round takes several records.
const MAX_RECORD_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Journal {
    active: Mutex<Active>,
    spare: Mutex<JournalFile>,
    /// Whether the spare file has yet to be emptied.
    wants_trim: AtomicBool,
    /// For records. There are as many as have ever been in flight at once.
    buffers: Mutex<Vec<BytesMut>>,
}

/// How far the journal has copied a segment, and in which cycle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JournalMark {
    pub(crate) cycle: u32,
    pub(crate) position: u64,
}

/// A record, and which of a round's pending syncs are durable once it is.
pub(crate) type Cover = (WrittenRecord, Vec<usize>);

#[derive(Debug)]
struct Active {
    file: JournalFile,
    limits: Limits,
    /// The logs that relied on the spare file, and may still.
    earlier: BTreeSet<Arc<str>>,
}

impl Folder {
    /// Whether the data directory at `path` has a journal or a ring with records that its segments
    /// may lack, as when it is open or its process has crashed. Changes nothing. Blocks.
    pub fn awaits_replay(disk: &Disk, path: &Path) -> bool {
        let has_record = |name: &&str| {
            let mut header = [0; format::HEADER_BYTES];
            let file = disk.open(&path.join(name), Mode::Read);
            file.and_then(|file| file.read_exact_at(&mut header, 0)).is_ok()
                && format::Header::parse(header).is_some()
        };
        disk.stat(&path.join(RING_FILE)).is_ok() || FILES.iter().any(has_record)
    }

    /// Bounds the journal, through which a [`Syncer`](crate::Syncer) covers many logs with one
    /// sync: 256 MiB unless set, and 0 for none. That is also the most that is replayed after a
    /// crash. It grows only while the disk would still have `keep_free_bytes`, which is also
    /// 256 MiB unless set. Waits for a record that is being made.
    pub fn set_journal_bytes(&self, bytes: u64, keep_free_bytes: u64) {
        let file_bytes = bytes / 2 - bytes / 2 % format::PAGE as u64;
        lock(&self.journal().active).limits = Limits { file_bytes, keep_free_bytes };
    }

    /// Whether half of the journal is full. Takes no lock.
    pub fn journal_wants_trim(&self) -> bool {
        self.journal().wants_trim.load(Ordering::Relaxed)
    }

    /// Frees the half that is full, by syncing the segments that rely on it. Blocks. Call it beside
    /// the syncer, which otherwise has to stop and do it once the other half is full too.
    pub fn trim_journal(&self) -> Result<()> {
        let mut spare = lock(&self.journal().spare);
        self.journal().wants_trim.store(false, Ordering::Relaxed);
        spare.retire(self)
    }

    /// Frees all of the journal and the [ring](Self::set_ring_bytes), so that no log relies on them
    /// for what they hold so far. Blocks.
    pub fn empty_journal(&self) -> Result<()> {
        self.ring().empty(self)?;
        self.trim_journal()?;
        self.journal().switch(self, &mut lock(&self.journal().active))?;
        self.trim_journal()
    }
}

impl Journal {
    pub(crate) fn new(data_dir: &Path) -> Self {
        let [file, spare] = FILES.map(|name| JournalFile::new(data_dir.join(name)));
        let limits = Limits { file_bytes: DEFAULT_BYTES / 2, keep_free_bytes: DEFAULT_BYTES };
        let active = Active { file, limits, earlier: BTreeSet::new() };
        let (active, spare) = (Mutex::new(active), Mutex::new(spare));
        Self { active, spare, wants_trim: false.into(), buffers: Mutex::default() }
    }

    /// Writes what it can of `syncs`, but for each that has `large_bytes` or more. The rest are to
    /// be synced by themselves, which also brings any error to light.
    pub(crate) fn write(
        &self,
        data_dir: &Folder,
        syncs: &[PendingSync],
        large_bytes: usize,
    ) -> Vec<Cover> {
        let (mut covers, mut next) = (Vec::new(), 0);
        let written = self.with_buffer(|record| {
            while let Some((slot, members)) =
                self.fill(data_dir, syncs, &mut next, large_bytes, record)?
            {
                covers.push((slot.write(record)?, members));
            }
            Ok(())
        });
        if let Err(error) = written {
            tracing::debug!(%error, "the journal failed, so each log is synced by itself");
        }
        covers
    }

    /// Makes a record of the pending syncs from `next` on that fit one, and moves `next` past them.
    /// `None` if none is left, or there is no room.
    fn fill(
        &self,
        data_dir: &Folder,
        syncs: &[PendingSync],
        next: &mut usize,
        large_bytes: usize,
        record: &mut BytesMut,
    ) -> Result<Option<(Slot, Vec<usize>)>> {
        if *next == syncs.len() {
            return Ok(None);
        }
        let mut active = lock(&self.active);
        // What a log has to copy depends on the cycle, so a new one means choosing again.
        let (chosen, end) = loop {
            let (chosen, bytes, end) = active.choose(data_dir, syncs, *next, large_bytes);
            if chosen.is_empty() {
                return Ok(None);
            }
            data_dir.check()?;
            let limits = active.limits;
            if active.file.make_room(data_dir, bytes, limits)? {
                break (chosen, end);
            }
            if !active.file.is_used() {
                return Ok(None);
            }
            self.switch(data_dir, &mut active)?;
        };
        *next = end;
        begin(record);
        let file = &mut active.file;
        let copy = |(member, log, range): Chosen<'_>| {
            let before = record.len();
            format::put_append(record, log, &range);
            let Some(cover) = syncs[member].copy_range(&range, file.cycle.number, record) else {
                record.truncate(before);
                return None;
            };
            // A round that was overtaken may name a segment before the one that relies on the file.
            match file.journaled.get_mut(log) {
                Some(known) if cover.precedes(known) => {}
                Some(known) => *known = cover,
                None => drop(file.journaled.insert(Arc::clone(log), cover)),
            }
            Some(member)
        };
        let members = chosen.into_iter().filter_map(copy).collect();
        Ok(Some((file.place(data_dir, record), members)))
    }

    fn with_buffer<T>(&self, work: impl FnOnce(&mut BytesMut) -> Result<T>) -> Result<T> {
        let spare = lock(&self.buffers).pop();
        let mut buffer = spare.unwrap_or_else(|| format::aligned_buffer(MAX_RECORD_BYTES));
        let outcome = work(&mut buffer);
        lock(&self.buffers).push(buffer);
        outcome
    }

    /// Whether it may have entries for a log of that name.
    pub(crate) fn mentions(&self, log: &str) -> bool {
        let active = lock(&self.active);
        active.file.journaled.contains_key(log) || active.earlier.contains(log)
    }

    /// Durably keeps the entries of `log` so far from being replayed. It must not need them, and
    /// its pending syncs so far must be void.
    pub(crate) fn void(&self, data_dir: &Folder, log: &str) -> Result<()> {
        let mut active = lock(&self.active);
        let is_written = self.with_buffer(|record| {
            data_dir.check()?;
            begin(record);
            format::put_void(record, log);
            let limits = active.limits;
            if !active.file.make_room(data_dir, record.len(), limits)? {
                return Ok(false);
            }
            active.file.place(data_dir, record).write(record)?.sync(data_dir).map(|()| true)
        });
        if !is_written.unwrap_or(false) {
            // There is no room for a void entry. Emptying both files voids the log's entries too,
            // and needs no room.
            self.switch(data_dir, &mut active)?;
            lock(&self.spare).retire(data_dir)?;
        }
        Ok(())
    }

    /// Goes on in the other file, unless this one is empty.
    fn switch(&self, data_dir: &Folder, active: &mut Active) -> Result<()> {
        if active.file.is_used() {
            let mut spare = lock(&self.spare);
            spare.retire(data_dir)?;
            spare.cycle.number = active.file.cycle.number + 1;
            mem::swap(&mut active.file, &mut spare);
            active.earlier = spare.journaled.keys().cloned().collect();
            self.wants_trim.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// A pending sync's place in its round, its log's name, and what is to be copied.
type Chosen<'a> = (usize, &'a Arc<str>, SegmentRange);

impl Active {
    /// The pending syncs from `first` on for one record, the most that it takes, and the first that
    /// is left for the next.
    fn choose<'a>(
        &self,
        data_dir: &Folder,
        syncs: &'a [PendingSync],
        first: usize,
        large_bytes: usize,
    ) -> (Vec<Chosen<'a>>, usize, usize) {
        let max_bytes = MAX_RECORD_BYTES.min(self.limits.file_bytes as usize);
        let (mut chosen, mut bytes) =
            (Vec::with_capacity(syncs.len() - first), format::HEADER_BYTES);
        for (member, pending) in syncs.iter().enumerate().skip(first) {
            let Some((log, range)) = pending.range_in(data_dir, self.file.cycle.number) else {
                continue;
            };
            let more = range.len as usize + format::ENTRY_BYTES;
            let is_worth_it = (range.len as usize) < large_bytes || pending.needs_syncfs();
            if !is_worth_it || format::HEADER_BYTES + more > max_bytes {
                continue;
            }
            if bytes + more > max_bytes {
                return (chosen, bytes, member);
            }
            bytes += more;
            chosen.push((member, log, range));
        }
        (chosen, bytes, syncs.len())
    }
}

fn begin(record: &mut BytesMut) {
    record.clear();
    record.resize(format::HEADER_BYTES, 0);
}
