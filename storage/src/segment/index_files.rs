//! Moves a segment's sparse indexes between memory and their files, which are read through mmap.
//!
//! The files are caches. The log's state holds their lengths and checksums, and files that do not
//! match are ignored and rebuilt from the segment.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crc_fast::{CrcAlgorithm, checksum_combine, crc32_iscsi};

use super::index::{Index, IndexBuffer};
use super::{Cursor, Extent, FileKind, SCAN_WINDOW, Segment};
use crate::data_dir::Evict;
use crate::disk::{Blocking, File, Mapping, Mode, is_bad_sector};
use crate::error::{Cause, Context, Result};
use crate::{AbortedTxn, lock};

const KINDS: [FileKind; 3] = [FileKind::OffsetIndex, FileKind::TimeIndex, FileKind::AbortIndex];

/// What an index file begins with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub(crate) len: u32,
    pub(crate) checksum: u32,
}

/// Of the indexes of offsets, times and aborts.
pub(crate) type Fingerprints = [Fingerprint; 3];

#[derive(Debug)]
pub(super) enum Indexes {
    /// The segment is active, or its files are not complete yet.
    Buffered(IndexBuffer),
    /// An empty file has no mapping.
    Mapped([Option<Mapping>; 3]),
    OnDisk,
}

impl Indexes {
    fn view(&self, extent: &Extent) -> Option<Index<'_>> {
        match self {
            Self::Buffered(buffer) => Some(buffer.view(extent)),
            Self::Mapped(mappings) => {
                let files =
                    mappings.each_ref().map(|it| it.as_ref().map_or(&[][..], Mapping::bytes));
                Some(Index::new(extent, files))
            }
            Self::OnDisk => None,
        }
    }

    /// Touching a page that has left memory would block, or kill the process if the read failed.
    /// And once the check has expired, a page may have come from the disk since.
    fn checked_view(&self, extent: &Extent, is_expired: bool) -> Option<Index<'_>> {
        match self {
            Self::Mapped(_) if is_expired => None,
            Self::Mapped(mappings) if !mappings.iter().flatten().all(Mapping::is_resident) => None,
            _ => self.view(extent),
        }
    }
}

impl Segment {
    /// Consults the indexes, loading or rebuilding them if that is needed and allowed.
    pub(crate) fn look_up<T>(
        self: &Arc<Self>,
        extent: &Extent,
        blocking: Blocking,
        query: impl Fn(Index<'_>) -> T,
    ) -> Result<T> {
        self.index_used.store(true, Ordering::Relaxed);
        let period = self.file.dir().data_dir().check_period();
        let ask = || {
            let is_expired = *lock(&self.indexes_checked_in) < period;
            lock(&self.indexes).checked_view(extent, is_expired).map(&query)
        };
        if let Some(answer) = ask() {
            return Ok(answer);
        }
        if blocking == Blocking::Refused {
            return Err(Cause::WouldBlock.into());
        }
        let mut stored = lock(&self.stored_indexes);
        if let Some(answer) = ask() {
            return Ok(answer);
        }
        let mappings = self.file.dir().data_dir().mappings();
        mappings.make_room();
        let loaded = match self.map_indexes(stored.unwrap_or_default())? {
            Some(mapped) => mapped,
            None => {
                let rebuilt = self.rebuild_sealed_indexes()?;
                *stored = None;
                Indexes::Buffered(rebuilt)
            }
        };
        let answer = query(loaded.view(extent).expect("it was just loaded"));
        let is_mapped = matches!(loaded, Indexes::Mapped(_));
        let previous = std::mem::replace(&mut *lock(&self.indexes), loaded);
        *lock(&self.indexes_checked_in) = period;
        if is_mapped && matches!(previous, Indexes::OnDisk) {
            mappings.admit(Arc::downgrade(self) as _);
        }
        Ok(answer)
    }

    /// Brings the indexes of a reopened log's last segment into memory. Rebuilding them may change
    /// which batches are indexed, so this returns the extent that goes with them.
    pub(crate) fn load_for_appends(&self, extent: Extent) -> Result<Extent> {
        let mut stored = lock(&self.stored_indexes);
        let read = |i: usize| self.read_index(KINDS[i], stored.unwrap_or_default()[i]);
        let (buffer, extent) = match (read(0)?, read(1)?, read(2)?) {
            (Some(offsets), Some(times), Some(aborts)) => {
                if !(offsets.is_exact && times.is_exact && aborts.is_exact) {
                    *stored = None;
                }
                let [offsets, times, aborts] = [offsets, times, aborts].map(|file| file.bytes);
                (IndexBuffer { offsets, times, aborts }, extent)
            }
            _ => {
                *stored = None;
                self.scan_for_indexes(&extent)?
            }
        };
        *lock(&self.indexes) = Indexes::Buffered(buffer);
        Ok(extent)
    }

    /// Makes the files cover `extent`, durably. A sealed segment then frees its buffer.
    pub(crate) fn store_indexes(&self, extent: &Extent, is_sealed: bool) -> Result<Fingerprints> {
        self.write_indexes(extent, is_sealed, true)
    }

    /// Like [`Self::store_indexes`], for the active segment and a caller that will sync the whole
    /// file system.
    pub(crate) fn write_indexes_unsynced(&self, extent: &Extent) -> Result<Fingerprints> {
        self.write_indexes(extent, false, false)
    }

    fn write_indexes(&self, extent: &Extent, is_sealed: bool, syncs: bool) -> Result<Fingerprints> {
        let mut stored = lock(&self.stored_indexes);
        let mut fingerprints = stored.unwrap_or_default();
        let additions = match &*lock(&self.indexes) {
            Indexes::Buffered(buffer) => {
                let files = buffer.view(extent).files();
                [0, 1, 2]
                    .map(|i| files[i].get(fingerprints[i].len as usize..).unwrap_or(&[]).to_vec())
            }
            Indexes::Mapped(_) | Indexes::OnDisk => return Ok(fingerprints),
        };
        for ((kind, added), fingerprint) in KINDS.into_iter().zip(additions).zip(&mut fingerprints)
        {
            if stored.is_none() {
                // A predecessor's file may still be mapped, so it must not be cut or rewritten.
                self.file.dir().remove(&kind.name(self.base))?;
            }
            if added.is_empty() && (stored.is_some() || kind.is_optional()) {
                continue;
            }
            *fingerprint = self.extend_index(kind, *fingerprint, &added, syncs)?;
        }
        *stored = Some(fingerprints);
        self.index_rebuilt.store(false, Ordering::Relaxed);
        if is_sealed {
            *lock(&self.indexes) = Indexes::OnDisk;
        }
        Ok(fingerprints)
    }

    /// Holds the index files on the disk to their checksums, and returns their size. If one is
    /// damaged, the next checkpoint writes them anew.
    pub(crate) fn scrub_indexes(&self) -> Result<u64> {
        let mut stored = lock(&self.stored_indexes);
        let Some(fingerprints) = *stored else { return Ok(0) };
        let mut is_intact = true;
        for (kind, expected) in KINDS.into_iter().zip(fingerprints).filter(|it| it.1.len > 0) {
            let data_dir = self.file.dir().data_dir();
            let bytes = data_dir.read_uncached(&self.path(kind), Some(expected.len.into()))?;
            is_intact &= bytes.is_some_and(|bytes| crc32_iscsi(&bytes) == expected.checksum);
        }
        self.file.check()?;
        if !is_intact {
            let is_in_memory = matches!(*lock(&self.indexes), Indexes::Buffered(_));
            if !is_in_memory {
                let rebuilt = self.rebuild_sealed_indexes()?;
                *lock(&self.indexes) = Indexes::Buffered(rebuilt);
            }
            *stored = None;
            self.request_checkpoint();
        }
        Ok(fingerprints.iter().map(|it| u64::from(it.len)).sum())
    }

    /// The whole transaction index, without a look at the batches. `None` if it is damaged.
    pub(crate) fn aborts(&self) -> Result<Option<Vec<AbortedTxn>>> {
        let decode = |bytes: &[u8]| bytes.as_chunks().0.iter().map(AbortedTxn::decode).collect();
        let stored = lock(&self.stored_indexes);
        if let Indexes::Buffered(buffer) = &*lock(&self.indexes) {
            return Ok(Some(decode(&buffer.aborts)));
        }
        let [.., expected] = stored.unwrap_or_default();
        Ok(self.read_index(FileKind::AbortIndex, expected)?.map(|index| decode(&index.bytes)))
    }

    /// Makes its log's next checkpoint due even if nothing else changes. Its indexes must be in
    /// memory, as the active segment's are.
    pub(crate) fn request_checkpoint(&self) {
        self.index_rebuilt.store(true, Ordering::Relaxed);
    }

    /// Whether rebuilt indexes wait for a checkpoint to write them out.
    pub(crate) fn has_rebuilt_indexes(&self) -> bool {
        self.index_rebuilt.load(Ordering::Relaxed)
    }

    fn extend_index(
        &self,
        kind: FileKind,
        old: Fingerprint,
        added: &[u8],
        syncs: bool,
    ) -> Result<Fingerprint> {
        let (data_dir, path) = (self.file.dir().data_dir(), self.path(kind));
        let file = data_dir.disk().open(&path, Mode::Create).context("create", &path)?;
        if added.is_empty() {
            return Ok(old);
        }
        file.write_all_at([added], old.len.into()).context("write", &path)?;
        if syncs {
            data_dir.sync_file(&file, &path)?;
        }
        let (first, second) = (old.checksum.into(), crc32_iscsi(added).into());
        let checksum =
            checksum_combine(CrcAlgorithm::Crc32Iscsi, first, second, added.len() as u64);
        Ok(Fingerprint { len: old.len + added.len() as u32, checksum: checksum as u32 })
    }

    fn map_indexes(&self, fingerprints: Fingerprints) -> Result<Option<Indexes>> {
        let mut mappings = [None, None, None];
        for ((kind, expected), mapping) in KINDS.into_iter().zip(fingerprints).zip(&mut mappings) {
            // Reading first reports a bad sector as an error, and leaves every page in memory.
            let Some(index) = self.read_index(kind, expected)? else { return Ok(None) };
            if let Some(file) = index.file.filter(|_| expected.len > 0) {
                *mapping = Some(file.map(expected.len as usize).context("map", &self.path(kind))?);
            }
        }
        Ok(Some(Indexes::Mapped(mappings)))
    }

    /// `None` if the file does not begin with what was stored.
    fn read_index(&self, kind: FileKind, expected: Fingerprint) -> Result<Option<IndexFile>> {
        let path = self.path(kind);
        let file = self.file.dir().data_dir().disk().open(&path, Mode::Read);
        self.file.check()?;
        let Some(file) = file.optional("open", &path)? else {
            let absent = IndexFile { file: None, bytes: Vec::new(), is_exact: kind.is_optional() };
            return Ok((expected.len == 0).then_some(absent));
        };
        let len = file.len().context("read", &path)?;
        if len < expected.len.into() {
            return Ok(None);
        }
        let mut bytes = vec![0; expected.len as usize];
        match file.read_exact_at(&mut bytes, 0) {
            Err(error) if is_bad_sector(&error) => return Ok(None),
            outcome => outcome.context("read", &path)?,
        }
        let is_intact = crc32_iscsi(&bytes) == expected.checksum;
        let is_exact = len == u64::from(expected.len);
        Ok(is_intact.then_some(IndexFile { file: Some(file), bytes, is_exact }))
    }

    /// Covers the whole segment, even for a reader that came when it was shorter.
    fn rebuild_sealed_indexes(&self) -> Result<IndexBuffer> {
        let extent = self.sealed_extent.get().expect("only a sealed segment gives up its buffer");
        let (mut buffer, extent) = self.scan_for_indexes(extent)?;
        buffer.push_time(&extent);
        Ok(buffer)
    }

    fn scan_for_indexes(&self, extent: &Extent) -> Result<(IndexBuffer, Extent)> {
        tracing::warn!(segment = ?self.file.path(), "rebuilding missing or damaged indexes");
        let mut cursor = Cursor::new(&self.file, extent, SCAN_WINDOW, Blocking::Allowed)?;
        let mut buffer = IndexBuffer::default();
        let mut scanned = Extent { appended_ms: extent.appended_ms, ..Extent::empty(self.base) };
        // Only a segment with aborts needs to know where their transactions began.
        let mut producers = (extent.aborts > 0).then(|| self.load_snapshot()).transpose()?;
        while let Some(header) = cursor.verified_header()? {
            if scanned.push(&header, self.index_interval_bytes) {
                buffer.push(&scanned);
            }
            if let Some(producers) = &mut producers
                && let Some(abort) = producers.replay_abort(&header, cursor.marker(&header)?)
            {
                scanned.push_abort(&abort);
                abort.encode(&mut buffer.aborts);
            }
            cursor.skip(&header);
        }
        self.index_rebuilt.store(true, Ordering::Relaxed);
        Ok((buffer, scanned))
    }
}

struct IndexFile {
    file: Option<File>,
    bytes: Vec<u8>,
    /// False if it is missing, or an unfinished checkpoint left more in it.
    is_exact: bool,
}

impl Evict for Segment {
    fn gets_second_chance(&self) -> bool {
        self.index_used.swap(false, Ordering::Relaxed)
    }

    fn evict(&self) {
        let mut indexes = lock(&self.indexes);
        if matches!(*indexes, Indexes::Mapped(_)) {
            *indexes = Indexes::OnDisk;
        }
    }
}
