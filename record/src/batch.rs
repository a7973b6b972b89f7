//! Whole batches: the borrowed view of any, and the owned form of one known to be well formed.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

use crate::compression::Decoder;
use crate::{BatchError, BatchHeader, Compression, Record};

/// A batch, read in place.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Reads the first batch in `bytes`. The next one starts [`BatchHeader::size`] bytes in.
    ///
    /// Looks at the header alone. Gives [`BatchError::Incomplete`] if the batch is cut short,
    /// and otherwise fails as [`BatchHeader::parse`] does.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        match bytes.get(..header.size()) {
            Some(bytes) => Ok(Self { header, bytes }),
            None => Err(BatchError::Incomplete { needed: header.size(), available: bytes.len() }),
        }
    }

    /// The header.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// Checks the CRC-32C, which covers neither the base offset nor the leader epoch.
    ///
    /// # Errors
    /// [`BatchError::Checksum`] if it is wrong.
    pub fn verify_checksum(&self) -> Result<(), BatchError> {
        self.header.verify_checksum(self.bytes)
    }

    /// The records: borrowed if they are not compressed, and otherwise decompressed into a buffer
    /// of their own. Does not [verify the checksum](Self::verify_checksum).
    ///
    /// # Errors
    /// [`BatchError::Decompression`] if the codec cannot read them, and
    /// [`BatchError::DecompressedTooLarge`] if they expand past `max_decompressed_bytes`. Records
    /// that are not compressed never fail here, whatever their size.
    pub fn records(&self, max_decompressed_bytes: usize) -> Result<Records<'a>, BatchError> {
        let body = self.body();
        let bytes = match self.header.compression() {
            Compression::None => Cow::Borrowed(body),
            codec => {
                let mut decoder = Decoder::new(codec, body, max_decompressed_bytes)?;
                let mut bytes = Vec::new();
                while decoder.advance()? {
                    bytes.extend_from_slice(decoder.piece());
                }
                Cow::Owned(bytes)
            }
        };
        Ok(Records { header: self.header, bytes })
    }

    pub(crate) fn body(&self) -> &'a [u8] {
        &self.bytes[BatchHeader::LEN..]
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batch").field(&self.header).finish()
    }
}

/// The records of one batch, decompressed but not yet parsed.
#[derive(Clone)]
pub struct Records<'a> {
    header: BatchHeader,
    bytes: Cow<'a, [u8]>,
}

impl<'a> Records<'a> {
    /// Gives up the encoded records, so that a decompressed buffer can be kept without a copy.
    pub fn into_bytes(self) -> Cow<'a, [u8]> {
        self.bytes
    }

    /// Parses the records in order. An error is the last item, and there is one unless the bytes
    /// are exactly as many records as the header counts.
    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
        let count = self.header.record_count();
        let mut rest = &*self.bytes;
        let mut next_index = Some(0);
        std::iter::from_fn(move || {
            let index = next_index.take()?;
            if index >= count {
                return (!rest.is_empty()).then_some(Err(BatchError::SurplusRecords(count)));
            }
            let record = self.header.read_record(&mut rest, index);
            next_index = record.is_ok().then_some(index + 1);
            Some(record)
        })
    }
}

impl BatchHeader {
    /// Takes the next record from the front of `records`, which are the decompressed ones of this
    /// batch. For a reader that keeps its own place.
    ///
    /// # Errors
    /// [`BatchError::MalformedRecord`], which names the record by `index`. `records` is then at no
    /// particular place.
    #[inline]
    pub fn read_record<'a>(
        &self,
        records: &mut &'a [u8],
        index: i32,
    ) -> Result<Record<'a>, BatchError> {
        Record::read(records, self).map_err(|flaw| flaw.at(index))
    }
}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Records").field(&self.header).finish()
    }
}

/// A batch at offset 0 whose checksum, records and latest timestamp are known to be right.
///
/// The header is kept apart from the body, so that a log can give the batch its offset without
/// copying or changing the buffer that it arrived in. Cloning shares the body.
#[derive(Clone, PartialEq, Eq)]
pub struct ValidBatch {
    header: BatchHeader,
    body: Bytes,
}

impl ValidBatch {
    pub(crate) fn new(header: BatchHeader, body: Bytes) -> Self {
        debug_assert_eq!(header.size(), BatchHeader::LEN + body.len());
        Self { header, body }
    }

    /// The header.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// All that follows the header: the records, in the codec that the header names.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// Gives up the body without a copy.
    pub fn into_body(self) -> Bytes {
        self.body
    }

    /// Copies the header and the body into one buffer.
    pub fn to_bytes(&self) -> Bytes {
        [self.header.as_bytes(), self.body()].concat().into()
    }
}

impl fmt::Debug for ValidBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ValidBatch").field(&self.header).finish()
    }
}
