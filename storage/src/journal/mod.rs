//! The data directory's journal, with which one sync makes many logs durable.
//!
//! What a round of logs has appended is copied into one record, and only that is synced. The
//! segments stay what readers read, and the journal is read only after a crash. Two files take
//! turns. While one fills, the segments that rely on the other are synced, and it is emptied. If
//! that is not done in time the round does it, and so producers are slowed to the disk's pace.
//!
//! Locks are taken in this order: the active file's, the spare one's, a log's directory.

mod file;
mod format;
mod replay;
mod salvage;

use std::collections::BTreeSet;
use std::mem;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use self::file::{JournalFile, Limits};
pub(crate) use self::format::SegmentRange;
pub(crate) use self::replay::replay;
use crate::data_dir::Folder;
use crate::error::{Error, Result};
use crate::{PendingSync, lock};

pub(crate) const FILES: [&str; 2] = ["+journal-0", "+journal-1"];
const DEFAULT_BYTES: u64 = 256 << 20;
/// Past this size, writing the bytes twice costs more than an fsync of the segment.
const MAX_RANGE_BYTES: usize = 512 << 10;
/// A larger round takes several records, and a sync for each.
const MAX_RECORD_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Journal {
    active: Mutex<Active>,
    spare: Mutex<JournalFile>,
    /// Whether the spare file has yet to be emptied.
    wants_trim: AtomicBool,
}

#[derive(Debug)]
struct Active {
    file: JournalFile,
    limits: Limits,
    /// The logs that relied on the spare file, and may still.
    earlier: BTreeSet<Arc<str>>,
    record: Vec<u8>,
}

impl Folder {
    /// Bounds the journal, through which a [`Syncer`](crate::Syncer) covers many logs with one
    /// sync: 256 MiB unless set, and 0 for none. That is also the most that is replayed after a
    /// crash. It grows only while the disk would still have `keep_free_bytes`, which is also
    /// 256 MiB unless set. Waits for a round that is being synced.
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

    /// Frees all of the journal, so that no log relies on it for what was synced so far. Blocks.
    pub fn empty_journal(&self) -> Result<()> {
        self.trim_journal()?;
        self.journal().switch(self, &mut lock(&self.journal().active))?;
        self.trim_journal()
    }
}

impl Journal {
    pub(crate) fn new(data_dir: &Path) -> Self {
        let [file, spare] = FILES.map(|name| JournalFile::new(data_dir.join(name)));
        let limits = Limits { file_bytes: DEFAULT_BYTES / 2, keep_free_bytes: DEFAULT_BYTES };
        let active = Active { file, limits, earlier: BTreeSet::new(), record: Vec::new() };
        let (active, spare) = (Mutex::new(active), Mutex::new(spare));
        Self { active, spare, wants_trim: false.into() }
    }

    /// Makes durable what it can of `syncs`, and tells for each whether it did. The rest are to
    /// be synced by themselves, which also brings any error to light.
    pub(crate) fn cover(&self, data_dir: &Folder, syncs: &[PendingSync]) -> Vec<bool> {
        let (mut active, mut covered) = (lock(&self.active), vec![false; syncs.len()]);
        let max_record = MAX_RECORD_BYTES.min(active.limits.file_bytes as usize);
        let size = |pending: &PendingSync| {
            let bytes = pending.range_in(data_dir)?.1.len as usize + format::ENTRY_BYTES;
            let is_worth_it = bytes <= MAX_RANGE_BYTES || pending.needs_syncfs();
            (is_worth_it && format::HEADER_BYTES + bytes <= max_record).then_some(bytes)
        };
        let mut waiting = (syncs.iter().zip(&mut covered))
            .filter_map(|(pending, covered)| Some((size(pending)?, pending, covered)))
            .peekable();
        while waiting.peek().is_some() {
            let (mut bytes, mut group) = (format::HEADER_BYTES, Vec::new());
            while let Some((more, pending, covered)) =
                waiting.next_if(|it| bytes + it.0 <= max_record)
            {
                bytes += more;
                group.push((pending, covered));
            }
            let written = self.append(data_dir, &mut active, bytes, |file, record| {
                group.retain(|(pending, _)| copy(data_dir, pending, file, record));
            });
            match written {
                Ok(true) => group.into_iter().for_each(|(_, covered)| *covered = true),
                Ok(false) => break,
                Err(error) => {
                    tracing::debug!(%error, "the journal failed, so each log is synced by itself");
                    break;
                }
            }
        }
        covered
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
        let bytes = format::HEADER_BYTES + format::ENTRY_BYTES;
        let put = |_: &mut JournalFile, record: &mut Vec<u8>| format::put_void(record, log);
        if !matches!(self.append(data_dir, &mut active, bytes, put), Ok(true)) {
            // There is no room for a void entry. Emptying both files voids the log's entries too,
            // and needs no room.
            self.switch(data_dir, &mut active)?;
            lock(&self.spare).retire(data_dir)?;
        }
        Ok(())
    }

    /// Writes and syncs the record of up to `bytes` that `fill` makes. False if there is no room.
    fn append(
        &self,
        data_dir: &Folder,
        active: &mut Active,
        bytes: usize,
        fill: impl FnOnce(&mut JournalFile, &mut Vec<u8>),
    ) -> Result<bool, Error> {
        data_dir.check()?;
        if !active.file.has_room(data_dir, bytes, active.limits)? {
            self.switch(data_dir, active)?;
            if !active.file.has_room(data_dir, bytes, active.limits)? {
                return Ok(false);
            }
        }
        let Active { file, limits, record, .. } = active;
        record.clear();
        record.resize(format::HEADER_BYTES, 0);
        fill(file, record);
        file.append(data_dir, record, *limits).map(|()| true)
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

/// Adds a pending sync's batches to `record`, and tells whether it could.
fn copy(
    data_dir: &Folder,
    pending: &PendingSync,
    file: &mut JournalFile,
    record: &mut Vec<u8>,
) -> bool {
    let (log, range) = pending.range_in(data_dir).expect("it was chosen for that");
    let before = record.len();
    match pending.copy_range(format::put_append(record, log, &range)) {
        Some(cover) => drop(file.journaled.insert(log.clone(), cover)),
        None => record.truncate(before),
    }
    record.len() > before
}
