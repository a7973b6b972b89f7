//! One of the journal's two files, and the logs that rely on it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::format::{self, Cycle, PAGE};
use super::record::{OpenFile, Slot, WriteOutcome};
use crate::data_dir::{FEW_FILES, Folder};
use crate::error::Result;
use crate::log::JournaledSync;

/// A file grows by this much at a time. A write within its length changes no metadata, and so
/// costs a cheaper sync.
const GROWTH_BYTES: u64 = 1 << 20;
/// A file grows only while this many bytes are spare for each that it has, so that a small disk is
/// left to the records.
const FREE_PER_BYTE: u64 = 4;

#[derive(Debug)]
pub(super) struct JournalFile {
    path: PathBuf,
    /// With its length. `None` until it is first needed.
    file: Option<(Arc<OpenFile>, u64)>,
    pub(super) cycle: Cycle,
    /// `None` while the file is empty.
    records: Option<Records>,
    /// By the names of their logs.
    pub(super) journaled: BTreeMap<Arc<str>, JournaledSync>,
}

/// The records of one cycle, even those whose writes failed.
#[derive(Debug)]
struct Records {
    count: usize,
    /// Where the next goes.
    end: u64,
    synced: Arc<AtomicU64>,
    last: Option<WriteOutcome>,
    /// Direct I/O writes whole pages, and emptying the file must change nothing but the first header.
    first_page: Vec<u8>,
}

/// How large the journal may grow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) file_bytes: u64,
    pub(super) keep_free_bytes: u64,
}

impl JournalFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            cycle: Cycle::default(),
            records: None,
            journaled: BTreeMap::new(),
        }
    }

    pub(super) fn is_used(&self) -> bool {
        self.records.is_some()
    }

    /// Grows the file if a record of that size needs it and the limits allow. False if the record
    /// does not fit, or if a write has failed: no record counts past that one.
    pub(super) fn make_room(
        &mut self,
        data_dir: &Folder,
        bytes: usize,
        limits: Limits,
    ) -> Result<bool> {
        let last = self.records.as_ref().and_then(|it| it.last.as_ref()?.get());
        let end =
            self.records.as_ref().map_or(0, |it| it.end) + bytes.next_multiple_of(PAGE) as u64;
        if end > limits.file_bytes || last.is_some_and(Result::is_err) {
            return Ok(false);
        }
        let (file, len) = self.open(data_dir)?;
        if end > *len {
            let growth = end.next_multiple_of(GROWTH_BYTES).min(limits.file_bytes) - *len;
            let needed = limits.keep_free_bytes.saturating_add(growth + FREE_PER_BYTE * *len);
            if data_dir.free_bytes()? < needed {
                return Ok(false);
            }
            let mut zeros = format::aligned_buffer(growth as usize);
            zeros.resize(growth as usize, 0);
            file.write(&zeros, *len)?;
            *len += growth;
        }
        Ok(true)
    }

    /// Gives `record` the next place, for which [room has been made](Self::make_room).
    pub(super) fn place(&mut self, data_dir: &Folder, record: &[u8]) -> Slot {
        let records = self.records.get_or_insert_with(|| {
            self.cycle.salt = data_dir.disk().random();
            let first_page = record[..record.len().min(PAGE)].to_vec();
            Records { count: 0, end: 0, synced: Arc::default(), last: None, first_page }
        });
        let outcome = WriteOutcome::default();
        let slot = Slot {
            file: Arc::clone(&self.file.as_ref().expect("it was opened to make room").0),
            cycle: self.cycle,
            number: records.count,
            position: records.end,
            synced: Arc::clone(&records.synced),
            previous: records.last.replace(Arc::clone(&outcome)),
            outcome,
        };
        records.count += 1;
        records.end += record.len().next_multiple_of(PAGE) as u64;
        slot
    }

    /// Writes and syncs the segments that rely on it, and then empties it, durably.
    pub(super) fn retire(&mut self, data_dir: &Folder) -> Result<()> {
        let (Some(records), Some((file, _))) = (&self.records, &self.file) else { return Ok(()) };
        self.journaled.values().try_for_each(JournaledSync::write_tail)?;
        let syncfs = data_dir.next_syncfs();
        if self.journaled.len() > FEW_FILES && data_dir.can_syncfs() {
            data_dir.ensure_syncfs(syncfs)?;
        } else {
            self.journaled.values().for_each(JournaledSync::start_writeback);
            self.journaled.values().try_for_each(|cover| cover.sync(data_dir, syncfs))?;
        }
        // After a failed sync, a second one succeeds without the bytes.
        data_dir.check()?;
        self.journaled.values().for_each(JournaledSync::note_synced);
        // A write that is still in flight could land on the wiped header.
        records.last.as_ref().map(|last| last.wait());
        let mut page = format::aligned_buffer(PAGE);
        page.extend_from_slice(&records.first_page);
        page.resize(PAGE, 0);
        let mark = format::emptied_start();
        page[..mark.len()].copy_from_slice(&mark);
        file.write(&page, 0)?;
        file.sync(data_dir, 0)?;
        self.records = None;
        self.journaled.clear();
        Ok(())
    }

    fn open(&mut self, data_dir: &Folder) -> Result<&mut (Arc<OpenFile>, u64)> {
        let opened = match self.file.take() {
            Some(opened) => opened,
            None => {
                let file = OpenFile::open(data_dir, self.path.clone())?;
                // A full disk may have cut the last growth short.
                let len = file.len()? / PAGE as u64 * PAGE as u64;
                data_dir.sync_names()?;
                (Arc::new(file), len)
            }
        };
        Ok(self.file.insert(opened))
    }
}
