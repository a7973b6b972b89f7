//! One pass over the records of a produced batch, which keeps none of them.

use std::ops::RangeInclusive;

use crate::compression::Decoder;
use crate::header::NO_TIMESTAMP;
use crate::record::{self, Fields, Flaw, Input};
use crate::{BatchError, BatchHeader, Compression};

/// What a pass learns of records that are well formed.
pub(crate) struct Summary {
    pub(crate) max_timestamp: i64,
    /// The index and time of the first record whose time is not allowed.
    pub(crate) untimely: Option<(i32, i64)>,
    /// The index of the first record that has no key.
    pub(crate) keyless: Option<i32>,
    pub(crate) decompressed_bytes: usize,
}

/// Checks that `body` is exactly the records that `header` counts, numbered in order.
pub(crate) fn scan(
    header: &BatchHeader,
    body: &[u8],
    allowed_times: RangeInclusive<i64>,
    max_decompressed_bytes: usize,
) -> Result<Summary, BatchError> {
    let mut scan = Scan {
        count: header.record_count(),
        base_timestamp: header.base_timestamp(),
        allowed_times,
        index: 0,
        max_timestamp: NO_TIMESTAMP,
        untimely: None,
        keyless: None,
    };
    let decompressed_bytes = match header.compression() {
        Compression::None => scan.slice(body).map(|()| body.len())?,
        codec => scan.stream(Decoder::new(codec, body, max_decompressed_bytes)?)?,
    };
    let Scan { max_timestamp, untimely, keyless, .. } = scan;
    Ok(Summary { max_timestamp, untimely, keyless, decompressed_bytes })
}

struct Scan {
    count: i32,
    base_timestamp: i64,
    allowed_times: RangeInclusive<i64>,
    index: i32,
    max_timestamp: i64,
    untimely: Option<(i32, i64)>,
    keyless: Option<i32>,
}

impl Scan {
    fn slice(&mut self, body: &[u8]) -> Result<(), BatchError> {
        let rest = self.whole_records(body)?;
        if self.index < self.count {
            let flaw = record::frame(&mut &*rest).expect_err("a whole record was left unread");
            return Err(flaw.at(self.index));
        }
        if rest.is_empty() { Ok(()) } else { Err(BatchError::SurplusRecords(self.count)) }
    }

    /// Returns the size of the records.
    fn stream(&mut self, decoder: Decoder<'_>) -> Result<usize, BatchError> {
        let mut stream = Stream { decoder, position: 0, record_left: 0, failure: None };
        while self.index < self.count {
            let piece = stream.decoder.piece();
            stream.position = piece.len() - self.whole_records(&piece[stream.position..])?.len();
            if self.index < self.count {
                // A codec's failure looks like a record cut short, and is the better explanation.
                self.straddling_record(&mut stream)
                    .map_err(|error| stream.failure.take().unwrap_or(error))?;
            }
        }
        if stream.position < stream.decoder.piece().len() || stream.decoder.advance()? {
            return Err(BatchError::SurplusRecords(self.count));
        }
        Ok(stream.decoder.total())
    }

    /// The hot loop: checks the records that lie wholly in `bytes`, and returns the rest.
    fn whole_records<'a>(&mut self, mut bytes: &'a [u8]) -> Result<&'a [u8], BatchError> {
        while self.index < self.count {
            let mut rest = bytes;
            let Ok(mut record) = record::frame(&mut rest) else { break };
            self.record(&mut record)?;
            bytes = rest;
        }
        Ok(bytes)
    }

    fn straddling_record(&mut self, stream: &mut Stream<'_>) -> Result<(), BatchError> {
        stream.record_left = usize::MAX;
        stream.record_left = record::length(stream).map_err(|flaw| flaw.at(self.index))?;
        self.record(stream)
    }

    #[inline(always)]
    fn record(&mut self, input: &mut impl Input) -> Result<(), BatchError> {
        let index = self.index;
        let fields = Fields::read(input).map_err(|flaw| flaw.at(index))?;
        record::check_headers(input).map_err(|flaw| flaw.at(index))?;
        if fields.offset_delta != index {
            return Err(BatchError::OffsetDelta { index, delta: fields.offset_delta });
        }
        let timestamp = self.base_timestamp.wrapping_add(fields.timestamp_delta);
        if !self.allowed_times.contains(&timestamp) && timestamp != NO_TIMESTAMP {
            self.untimely.get_or_insert((index, timestamp));
        }
        if fields.key.is_none() {
            self.keyless.get_or_insert(index);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.index += 1;
        Ok(())
    }
}

/// One record that spans the pieces of a decoder.
struct Stream<'a> {
    decoder: Decoder<'a>,
    /// How much of the decoder's piece has been read.
    position: usize,
    record_left: usize,
    failure: Option<BatchError>,
}

impl Stream<'_> {
    /// At least one byte.
    fn unread(&mut self) -> Result<&[u8], Flaw> {
        if self.position == self.decoder.piece().len() {
            self.position = 0;
            let advanced = self.decoder.advance();
            if advanced != Ok(true) {
                self.failure = advanced.err();
                return Err(Flaw::Cut);
            }
        }
        Ok(&self.decoder.piece()[self.position..])
    }
}

impl Input for Stream<'_> {
    type Bytes = ();

    fn byte(&mut self) -> Result<u8, Flaw> {
        self.record_left = self.record_left.checked_sub(1).ok_or(Flaw::Cut)?;
        let byte = self.unread()?[0];
        self.position += 1;
        Ok(byte)
    }

    fn bytes(&mut self, mut len: usize) -> Result<(), Flaw> {
        self.record_left = self.record_left.checked_sub(len).ok_or(Flaw::Cut)?;
        while len > 0 {
            let skipped = self.unread()?.len().min(len);
            self.position += skipped;
            len -= skipped;
        }
        Ok(())
    }

    fn is_spent(&self) -> bool {
        self.record_left == 0
    }
}
