//! Walks the batches of a segment file, checking each one's place.

use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use crc_fast::{CrcAlgorithm, Digest};
use ottla_record::{Batch, BatchError, BatchHeader, Marker, Record};

use super::index::digest_offset;
use super::offset_digests::{OffsetDigests, PrefixDigest};
use super::{Extent, OffsetPosition};
use crate::data_dir::{Boundary, CachedFile, Tail};
use crate::disk::{BadPages, Blocking, File, is_bad_sector};
use crate::epochs::LeaderEpochCache;
use crate::error::{Cause, Error, Result};
use crate::{Offset, lock};

/// One read usually reaches from an index entry to the batch that is wanted.
pub(crate) const LOOKUP_WINDOW: usize = 4096 + 2 * BatchHeader::LEN;
pub(crate) const SCAN_WINDOW: usize = 1 << 20;
/// Checking this much costs a thread that may not block less than handing the work to another.
pub(crate) const INLINE_CHECK_BYTES: usize = 16 << 10;

/// Where a batch's checksum lies. It covers all that follows.
pub(crate) const CHECKSUM: Range<usize> = 17..21;
/// Batches were held to the broker's own, lower limit before they were appended.
const MAX_DECOMPRESSED_BYTES: usize = i32::MAX as usize;

/// A flaw in the file is an error of kind `Damaged`, and leaves the cursor at the flawed batch.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    /// Weak, so that a reply which waits for its client does not keep the data directory locked.
    source: Weak<CachedFile>,
    path: Arc<Path>,
    file: Arc<File>,
    tail: Arc<Tail>,
    blocking: Blocking,
    /// Whether `file` is read past the page cache.
    is_uncached: bool,
    /// Shared with its forks. See [`Self::pass_bad_sectors`].
    bad_pages: Option<Arc<Mutex<BadPages>>>,
    limit: u64,
    position: u64,
    /// Where the next batch begins, or in a compacted segment the least that it may begin at.
    offset: Offset,
    /// The last offset of the extent, or its base if it is empty.
    last_offset: Offset,
    compacted: Option<Compacted>,
    epochs: Option<LeaderEpochCache>,
    window: Vec<u8>,
    window_start: u64,
    window_bytes: usize,
}

/// Where a cursor stood, and the digest of the offsets that it had passed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bookmark {
    at: Boundary,
    digest: Option<u64>,
}

/// What is checked of a segment whose offsets have gaps.
#[derive(Clone, Debug)]
struct Compacted {
    end: Offset,
    expected_digest: u64,
    /// Of the batches passed, unless the cursor has jumped over some.
    digest: Option<u64>,
    digests: Option<Arc<OffsetDigests>>,
    /// The positions whose batches have been held to `digests`.
    proven: Range<u64>,
}

impl Cursor {
    /// A cursor at the start of the extent, which reads `window_bytes` at a time.
    pub(crate) fn new(
        source: &Arc<CachedFile>,
        extent: &Extent,
        window_bytes: usize,
        blocking: Blocking,
    ) -> Result<Self> {
        Ok(Self::on(source.get(blocking)?, source, extent, window_bytes, blocking))
    }

    /// Like [`Self::new`], for what the disk holds, whatever the page cache does.
    pub(crate) fn uncached(
        source: &Arc<CachedFile>,
        extent: &Extent,
        window_bytes: usize,
    ) -> Result<Self> {
        let file = Arc::new(source.open_uncached()?);
        let cursor = Self::on(file, source, extent, window_bytes, Blocking::Allowed);
        Ok(Self { is_uncached: true, ..cursor })
    }

    fn on(
        file: Arc<File>,
        source: &Arc<CachedFile>,
        extent: &Extent,
        window_bytes: usize,
        blocking: Blocking,
    ) -> Self {
        Self {
            file,
            tail: Arc::clone(source.tail()),
            is_uncached: false,
            bad_pages: None,
            source: Arc::downgrade(source),
            path: Arc::clone(source.path()),
            blocking,
            limit: extent.size,
            position: 0,
            offset: extent.base,
            last_offset: extent.base.max(extent.end + -1),
            compacted: extent.rewrite.map(|rewrite| Compacted {
                end: extent.end,
                expected_digest: rewrite.offsets_digest,
                digest: Some(0),
                digests: None,
                proven: 0..0,
            }),
            epochs: None,
            window: Vec::new(),
            window_start: 0,
            window_bytes,
        }
    }

    /// Has [`Self::verified_header`] check what no checksum covers: each batch's leader epoch, and
    /// its offset in a compacted segment. Whoever passes those on to a client needs this.
    pub(crate) fn verify_against(
        &mut self,
        epochs: &LeaderEpochCache,
        digests: Option<Arc<OffsetDigests>>,
    ) {
        self.epochs = Some(epochs.clone());
        if let Some(compacted) = &mut self.compacted {
            compacted.digests = digests;
        }
    }

    /// Makes a bad sector a flaw like any other. It is read as ones, which no torn write leaves.
    pub(crate) fn pass_bad_sectors(&mut self) {
        self.bad_pages = Some(Arc::new(Mutex::new(BadPages::for_recovery(0xFF))));
    }

    /// Reads bytes from anywhere in the file, and checks nothing.
    pub(crate) fn read_at(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        let buffer = self.tail.read(buffer, position);
        let read = match &self.bad_pages {
            _ if buffer.is_empty() => Ok(()),
            Some(bad_pages) => lock(bad_pages).read(&self.file, buffer, position),
            None if self.is_uncached => self.file.read_uncached_at(buffer, position),
            None => self.file.read_exact_at(buffer, position),
        };
        read.map_err(|error| self.read_error(error))
    }

    /// A cursor at another place of the same open file, which has read nothing yet.
    pub(crate) fn fork(&self, at: Boundary, window_bytes: usize, blocking: Blocking) -> Self {
        let compacted = self.compacted.clone();
        Self {
            source: Weak::clone(&self.source),
            path: Arc::clone(&self.path),
            file: Arc::clone(&self.file),
            tail: Arc::clone(&self.tail),
            is_uncached: self.is_uncached,
            bad_pages: self.bad_pages.clone(),
            blocking,
            limit: self.limit,
            position: at.position,
            offset: at.offset,
            last_offset: self.last_offset,
            compacted: compacted.map(|it| Compacted { digest: None, proven: 0..0, ..it }),
            epochs: self.epochs.clone(),
            window: Vec::new(),
            window_start: 0,
            window_bytes,
        }
    }

    /// Moves to `position`, where a batch must begin at `offset`.
    pub(crate) fn jump(&mut self, position: u64, offset: Offset) {
        (self.position, self.offset) = (position, offset);
        if let Some(compacted) = &mut self.compacted {
            compacted.digest = None;
        }
    }

    /// Reads nothing from `position` on, where a batch must end.
    pub(crate) fn stop_at(&mut self, position: u64) {
        self.limit = position;
    }

    pub(crate) fn bookmark(&self) -> Bookmark {
        Bookmark { at: self.boundary(), digest: self.compacted.as_ref().and_then(|it| it.digest) }
    }

    /// Goes on where another cursor of the same segment left off.
    pub(crate) fn resume(&mut self, Bookmark { at, digest }: Bookmark) {
        self.jump(at.position, at.offset);
        if let Some(compacted) = &mut self.compacted {
            compacted.digest = digest;
        }
    }

    /// Moves ahead to an indexed batch, unless the file does not bear the index out.
    pub(crate) fn jump_to_indexed(&mut self, indexed: Option<OffsetPosition>) -> Result<()> {
        let Some(OffsetPosition { last_offset, position }) = indexed else { return Ok(()) };
        if position <= self.position || position + BatchHeader::LEN as u64 > self.limit {
            return Ok(());
        }
        match BatchHeader::parse(self.bytes(position, BatchHeader::LEN)?) {
            Ok(header) if header.last_offset() == last_offset => {
                self.jump(position, header.base_offset());
            }
            // Walking on from here is slower, but finds either the batch or the damage.
            _ if self.blocking == Blocking::Allowed => {}
            _ => return Err(Cause::WouldBlock.into()),
        }
        Ok(())
    }

    /// Reads on to the end of the file, past the extent.
    pub(crate) fn extend_to_file_end(&mut self) -> Result<u64> {
        self.limit = self.file.len().map_err(|error| self.read_error(error))?;
        if self.limit < self.position {
            return Err(self.flaw(format_args!("the file ends early, at byte {}", self.limit)));
        }
        Ok(self.limit)
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    pub(crate) fn offset(&self) -> Offset {
        self.offset
    }

    pub(crate) fn boundary(&self) -> Boundary {
        Boundary { position: self.position, offset: self.offset }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn file(&self) -> &Arc<File> {
        &self.file
    }

    pub(crate) fn tail(&self) -> &Tail {
        &self.tail
    }

    /// The header of the batch at the cursor, or `None` at the end.
    pub(crate) fn header(&mut self) -> Result<Option<BatchHeader>> {
        let left = self.limit - self.position;
        if left == 0 {
            return match self.compacted {
                Some(Compacted { digest: Some(digest), expected_digest, .. })
                    if digest != expected_digest =>
                {
                    Err(self.flaw("an earlier batch has lost its offset"))
                }
                _ => Ok(None),
            };
        }
        let bytes = self.bytes(self.position, left.min(BatchHeader::LEN as u64) as usize)?;
        let header = BatchHeader::parse(bytes).map_err(|error| self.flaw(error))?;
        let is_in_place = match self.compacted {
            None => header.base_offset() == self.offset,
            Some(Compacted { end, .. }) => {
                header.base_offset() >= self.offset && header.next_offset() <= end
            }
        };
        if !is_in_place {
            return Err(self.flaw(format_args!("the batch claims offset {}", header.base_offset())));
        }
        if header.size() as u64 > left {
            return Err(self.flaw("the batch runs past the end"));
        }
        Ok(Some(header))
    }

    /// Like [`Self::header`], and checks the checksum, in bounded memory whatever length is
    /// claimed.
    pub(crate) fn verified_header(&mut self) -> Result<Option<BatchHeader>> {
        let Some(header) = self.header()? else { return Ok(None) };
        if self.blocking == Blocking::Refused && header.size() > INLINE_CHECK_BYTES {
            return Err(Cause::WouldBlock.into());
        }
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let mut position = self.position + CHECKSUM.end as u64;
        let end = self.position + header.size() as u64;
        while position < end {
            let piece = self.bytes(position, 1)?;
            let piece = &piece[..piece.len().min((end - position) as usize)];
            digest.update(piece);
            position += piece.len() as u64;
        }
        if (digest.finalize() as u32).to_be_bytes() != header.as_bytes()[CHECKSUM] {
            return Err(self.flaw("the batch's checksum does not match"));
        }
        self.verify_offset()?;
        let (last, claimed) = (header.last_offset(), header.leader_epoch());
        let objecting = self.epochs.as_ref().filter(|epochs| !epochs.allows(last, claimed));
        match objecting.and_then(|epochs| epochs.at(last)) {
            Some(epoch) => {
                Err(self.flaw(format_args!("the batch claims leader epoch {claimed}, not {epoch}")))
            }
            _ => Ok(Some(header)),
        }
    }

    /// Holds the base offsets of the batch at the cursor and its neighbours to their digests.
    fn verify_offset(&mut self) -> Result<()> {
        let (mut prefix, expected) = match &self.compacted {
            Some(Compacted { digests: Some(digests), proven, .. })
                if !proven.contains(&self.position) =>
            {
                digests.around(self.position)
            }
            _ => return Ok(()),
        };
        if self.blocking == Blocking::Refused {
            return Err(Cause::WouldBlock.into());
        }
        let bytes = prefix.position..expected.position;
        while prefix.position + BatchHeader::LEN as u64 <= bytes.end
            && let Ok(header) = BatchHeader::parse(self.bytes(prefix.position, BatchHeader::LEN)?)
        {
            let position = prefix.position + header.size() as u64;
            prefix = PrefixDigest { position, digest: digest_offset(prefix.digest, &header) };
        }
        if prefix != expected {
            let Range { start, end } = bytes;
            return Err(self.flaw(format_args!(
                "a batch between bytes {start} and {end} has lost its offset or its length"
            )));
        }
        if let Some(compacted) = &mut self.compacted {
            compacted.proven = bytes;
        }
        Ok(())
    }

    /// Moves past the batch at the cursor.
    pub(crate) fn skip(&mut self, header: &BatchHeader) {
        (self.position, self.offset) = (self.position + header.size() as u64, header.next_offset());
        if let Some(Compacted { digest: Some(digest), .. }) = &mut self.compacted {
            *digest = digest_offset(*digest, header);
        }
    }

    /// The bytes of the batch at the cursor.
    pub(crate) fn batch(&mut self, header: &BatchHeader) -> Result<&[u8]> {
        Ok(&self.bytes(self.position, header.size())?[..header.size()])
    }

    /// The marker in the batch at the cursor, if it holds one.
    pub(crate) fn marker(&mut self, header: &BatchHeader) -> Result<Option<Marker>> {
        if !header.is_control() {
            return Ok(None);
        }
        Ok(Marker::read(header, &self.batch(header)?[BatchHeader::LEN..]))
    }

    /// Moves ahead to the batch that holds `offset`, which lies in the extent, or that follows it.
    /// `None` if compaction has left no such batch in the segment.
    pub(crate) fn seek(&mut self, offset: Offset) -> Result<Option<BatchHeader>> {
        loop {
            match self.header()? {
                Some(header) if header.last_offset() >= offset => return Ok(Some(header)),
                Some(header) => self.skip(&header),
                None if self.compacted.is_some() => return Ok(None),
                None => return Err(self.flaw(format_args!("the file ends before offset {offset}"))),
            }
        }
    }

    /// Checks the batch at the cursor and visits its records.
    pub(crate) fn records(
        &mut self,
        header: &BatchHeader,
        mut visit: impl FnMut(Record<'_>),
    ) -> Result<()> {
        self.verified_header()?;
        let mut decode = |bytes: &[u8]| -> Result<(), BatchError> {
            let records = Batch::parse(bytes)?.records(MAX_DECOMPRESSED_BYTES)?;
            records.iter().try_for_each(|record| record.map(&mut visit))
        };
        decode(self.bytes(self.position, header.size())?).map_err(|error| self.flaw(error))
    }

    /// Reports a flaw at the cursor, unless the file was cut or removed under the reader.
    pub(crate) fn flaw(&self, problem: impl Display) -> Error {
        let in_use = self.source.upgrade().ok_or_else(|| Error::deleted(&self.path));
        in_use.and_then(|source| source.check()).err().unwrap_or_else(|| {
            let Self { position, offset, .. } = self;
            let problem = format!("at byte {position}, where offset {offset} belongs, {problem}");
            Error::damaged(&self.path, problem).near(self.offset.min(self.last_offset))
        })
    }

    /// Whether the bytes are in the tail or the page cache. If not, fails unless they may be read
    /// from the disk.
    pub(crate) fn prepare_to_read(&self, bytes: Range<u64>) -> Result<bool> {
        let bytes = self.tail.in_file(bytes);
        let is_cached = bytes.is_empty() || self.file.is_cached(bytes);
        if !is_cached && self.blocking == Blocking::Refused {
            return Err(Cause::WouldBlock.into());
        }
        if !is_cached && let Some(source) = self.source.upgrade() {
            source.forget_checks();
        }
        Ok(is_cached)
    }

    /// At least `len` bytes from `position`, which must lie within the limit.
    fn bytes(&mut self, position: u64, len: usize) -> Result<&[u8]> {
        let window_end = self.window_start + self.window.len() as u64;
        if position < self.window_start || position + len as u64 > window_end {
            let len = (self.limit - position).min(len.max(self.window_bytes) as u64);
            if !self.is_uncached {
                self.prepare_to_read(position..position + len)?;
            }
            let mut window = std::mem::take(&mut self.window);
            window.resize(len as usize, 0);
            self.read_at(&mut window, position)?;
            (self.window, self.window_start) = (window, position);
        }
        Ok(&self.window[(position - self.window_start) as usize..])
    }

    fn read_error(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => self.flaw("the file ends early"),
            _ if is_bad_sector(&error) => {
                Error::io("read", &self.path, error).near(self.offset.min(self.last_offset))
            }
            _ => Error::io("read", &self.path, error),
        }
    }
}
