//! The batches of one file, in order.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use ottla_record::{Batch, BatchError, BatchHeader, Record};

/// A batch is held whole, and a damaged length could ask for anything.
const MAX_BATCH_BYTES: usize = 1 << 30;

pub(super) struct SegmentReader {
    file: BufReader<File>,
    len: u64,
    next: u64,
    bytes: Vec<u8>,
}

/// Why a file cannot be read any further.
pub(super) enum ReadError {
    Corrupt(String),
    /// The read failed, so the bytes may well be sound.
    Io(std::io::Error),
}

impl SegmentReader {
    pub(super) fn open(path: &Path) -> std::io::Result<Self> {
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        Ok(Self { file: BufReader::with_capacity(1 << 16, file), len, next: 0, bytes: Vec::new() })
    }

    /// Where the next batch begins.
    pub(super) fn position(&self) -> u64 {
        self.next
    }

    pub(super) fn next(&mut self) -> Result<Option<Batch<'_>>, ReadError> {
        let left = usize::try_from(self.len - self.next).unwrap_or(usize::MAX);
        if left == 0 {
            return Ok(None);
        }
        self.bytes.resize(BatchHeader::LEN.min(left), 0);
        self.file.read_exact(&mut self.bytes).map_err(ReadError::Io)?;
        let size = BatchHeader::parse(&self.bytes)?.size();
        if size > left {
            return Err(BatchError::Incomplete { needed: size, available: left }.into());
        }
        if size > MAX_BATCH_BYTES {
            return Err(ReadError::Corrupt(format!("a batch claims to have {size} bytes")));
        }
        self.bytes.resize(size, 0);
        self.file.read_exact(&mut self.bytes[BatchHeader::LEN..]).map_err(ReadError::Io)?;
        self.next += size as u64;
        Ok(Some(Batch::parse(&self.bytes)?))
    }
}

/// Checks the checksum, and then gives each record to `visit`.
pub(super) fn read_records(
    batch: &Batch<'_>,
    mut visit: impl FnMut(&Record<'_>),
) -> Result<(), BatchError> {
    batch.verify_checksum()?;
    batch
        .records(MAX_BATCH_BYTES)?
        .iter()
        .try_for_each(|record| record.map(|record| visit(&record)))
}

impl From<BatchError> for ReadError {
    fn from(error: BatchError) -> Self {
        Self::Corrupt(error.to_string())
    }
}
