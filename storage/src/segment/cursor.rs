//! Walks the batches of a segment file, checking each one's place.

use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};
use ottla_record::{Batch, BatchError, BatchHeader, Marker, Record};

use super::index::digest_offset;
use super::{Extent, Landmark};
use crate::Offset;
use crate::disk::{Blocking, File};
use crate::error::{Cause, Error, Result};
use crate::folder::CachedFile;

/// One read usually reaches from an index entry to the batch that is wanted.
pub(crate) const LOOKUP_WINDOW: usize = 4096 + 2 * BatchHeader::LEN;
pub(crate) const SCAN_WINDOW: usize = 1 << 20;

/// Where a batch's checksum lies. It covers all that follows.
const CHECKSUM: Range<usize> = 17..21;
/// Batches were held to the broker's own, lower limit before they were appended.
const MAX_DECOMPRESSED_BYTES: usize = i32::MAX as usize;

/// A flaw in the file is an error of kind `Damaged`, and leaves the cursor at the flawed batch.
#[derive(Debug)]
pub(crate) struct Cursor {
    source: Arc<CachedFile>,
    file: Arc<File>,
    blocking: Blocking,
    limit: u64,
    position: u64,
    /// Where the next batch begins, or in a compacted segment the least that it may begin at.
    offset: Offset,
    compacted: Option<Compacted>,
    window: Vec<u8>,
    window_start: u64,
    window_bytes: usize,
}

/// What is checked of a segment whose offsets have gaps.
#[derive(Debug)]
struct Compacted {
    end: Offset,
    expected_digest: u64,
    /// Of the batches passed, unless the cursor has jumped over some.
    digest: Option<u64>,
}

impl Cursor {
    /// A cursor at the start of the extent, which reads `window_bytes` at a time.
    pub(crate) fn new(
        source: &Arc<CachedFile>,
        extent: &Extent,
        window_bytes: usize,
        blocking: Blocking,
    ) -> Result<Self> {
        Ok(Self {
            file: source.get(blocking)?,
            source: Arc::clone(source),
            blocking,
            limit: extent.size,
            position: 0,
            offset: extent.base,
            compacted: extent.rewrite.map(|rewrite| Compacted {
                end: extent.end,
                expected_digest: rewrite.offsets_digest,
                digest: Some(0),
            }),
            window: Vec::new(),
            window_start: 0,
            window_bytes,
        })
    }

    /// Moves to `position`, where a batch must begin at `offset`.
    pub(crate) fn jump(&mut self, position: u64, offset: Offset) {
        (self.position, self.offset) = (position, offset);
        if let Some(compacted) = &mut self.compacted {
            compacted.digest = None;
        }
    }

    /// Moves ahead to an indexed batch, unless the file does not bear the index out.
    pub(crate) fn jump_to_landmark(&mut self, landmark: Option<Landmark>) -> Result<()> {
        let Some(Landmark { last_offset, position }) = landmark else { return Ok(()) };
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

    pub(crate) fn file(&self) -> &Arc<File> {
        &self.file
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
            Some(Compacted { end, .. }) if header.size() as u64 == left => {
                header.base_offset() >= self.offset && header.next_offset() == end
            }
            Some(Compacted { end, .. }) => {
                header.base_offset() >= self.offset && header.next_offset() < end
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

    /// Like [`Self::header`], and checks the checksum, in bounded memory whatever length is claimed.
    pub(crate) fn verified_header(&mut self) -> Result<Option<BatchHeader>> {
        let Some(header) = self.header()? else { return Ok(None) };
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
        Ok(Some(header))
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
    pub(crate) fn seek(&mut self, offset: Offset) -> Result<BatchHeader> {
        loop {
            match self.header()? {
                Some(header) if header.last_offset() >= offset => return Ok(header),
                Some(header) => self.skip(&header),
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
        self.source.check().err().unwrap_or_else(|| {
            let Self { position, offset, .. } = self;
            let problem = format!("at byte {position}, where offset {offset} belongs, {problem}");
            Error::damaged(self.source.path(), problem)
        })
    }

    /// Brings a range into the page cache, or fails if that is needed and not allowed.
    pub(crate) fn warm(&mut self, range: Range<u64>) -> Result<()> {
        if self.file.is_cached(range.clone()) {
            return Ok(());
        }
        if self.blocking == Blocking::Refused {
            return Err(Cause::WouldBlock.into());
        }
        let mut scratch = vec![0; (range.end - range.start).min(SCAN_WINDOW as u64) as usize];
        for position in range.clone().step_by(SCAN_WINDOW) {
            let piece = &mut scratch[..(range.end - position).min(SCAN_WINDOW as u64) as usize];
            self.file.read_exact_at(piece, position).map_err(|error| self.read_error(error))?;
        }
        Ok(())
    }

    /// At least `len` bytes from `position`, which must lie within the limit.
    fn bytes(&mut self, position: u64, len: usize) -> Result<&[u8]> {
        let window_end = self.window_start + self.window.len() as u64;
        if position < self.window_start || position + len as u64 > window_end {
            let len = (self.limit - position).min(len.max(self.window_bytes) as u64);
            if self.blocking == Blocking::Refused && !self.file.is_cached(position..position + len)
            {
                return Err(Cause::WouldBlock.into());
            }
            self.window.resize(len as usize, 0);
            self.window_start = position;
            if let Err(error) = self.file.read_exact_at(&mut self.window, position) {
                self.window.clear();
                return Err(self.read_error(error));
            }
        }
        Ok(&self.window[(position - self.window_start) as usize..])
    }

    fn read_error(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => self.flaw("the file ends early"),
            _ => Error::io("read", self.source.path(), error),
        }
    }
}
