//! Reading a segment whose file may be short, or have sectors that the disk cannot give.

use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};
use ottla_record::BatchHeader;

use super::Span;
use super::cursor::CHECKSUM;
use crate::data_dir::CachedFile;
use crate::disk::{BadPages, File};
use crate::error::{Context, Result};

const PAGE: u64 = 4096;
const WINDOW: u64 = 128 << 10;

/// What cannot be read shows as zeros, and no batch that touches it is intact.
#[derive(Debug)]
pub(crate) struct RawFile {
    source: Arc<CachedFile>,
    file: Arc<File>,
    /// Where the extent ends, or the file if that is sooner.
    end: u64,
    unreadable_pages: BadPages,
    window: Vec<u8>,
    window_start: u64,
}

impl RawFile {
    pub(crate) fn open(span: &Span) -> Result<Self> {
        let source = Arc::clone(span.segment.file());
        let file = source.get_whole()?;
        let end = file.len().context("inspect", source.path())?.min(span.extent.size);
        let unreadable_pages = BadPages::any_number(0);
        Ok(Self { source, file, end, unreadable_pages, window: Vec::new(), window_start: 0 })
    }

    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    /// The bytes where a header should be.
    pub(crate) fn header_bytes(&mut self, position: u64) -> Result<[u8; BatchHeader::LEN]> {
        self.array(position)
    }

    pub(crate) fn array<const N: usize>(&mut self, position: u64) -> Result<[u8; N]> {
        let (mut array, mut filled) = ([0; N], 0);
        while filled < N && position + (filled as u64) < self.end {
            let bytes = self.bytes(position + filled as u64)?;
            let len = bytes.len().min(N - filled);
            array[filled..filled + len].copy_from_slice(&bytes[..len]);
            filled += len;
        }
        Ok(array)
    }

    /// Whether the batch has its true length, and all that its checksum covers.
    pub(crate) fn is_intact(&mut self, position: u64, header: &BatchHeader) -> Result<bool> {
        let end = position + header.size() as u64;
        if end > self.end {
            return Ok(false);
        }
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let mut at = position + CHECKSUM.end as u64;
        while at < end {
            let piece = self.bytes(at)?;
            let piece = &piece[..piece.len().min((end - at) as usize)];
            digest.update(piece);
            at += piece.len() as u64;
        }
        Ok((digest.finalize() as u32).to_be_bytes() == header.as_bytes()[CHECKSUM]
            && !self.unreadable_pages.touch(position..end))
    }

    /// Some bytes from `position` on: at least a header's worth, unless the end comes first.
    pub(crate) fn bytes(&mut self, position: u64) -> Result<&[u8]> {
        if position >= self.end {
            return Ok(&[]);
        }
        let wanted_end = self.end.min(position + BatchHeader::LEN as u64);
        if position < self.window_start || wanted_end > self.window_start + self.window.len() as u64
        {
            self.fill(position - position % PAGE).inspect_err(|_| self.window.clear())?;
        }
        Ok(&self.window[(position - self.window_start) as usize..])
    }

    fn fill(&mut self, start: u64) -> Result<()> {
        self.source.check()?;
        let bytes = start..self.end.min(start + WINDOW);
        if !self.file.is_cached(bytes.clone()) {
            self.source.forget_checks();
        }
        self.window.resize((bytes.end - start) as usize, 0);
        self.window_start = start;
        let read = self.unreadable_pages.read(&self.file, &mut self.window, start);
        read.context("read", self.source.path())
    }
}
