//! One pass over the records of a produced batch, which keeps none of them.

use std::ops::RangeInclusive;

use crate::compression::Decoder;
use crate::header::NO_TIMESTAMP;
use crate::record::{self, Fields, Flaw, Input};
use crate::{BatchError, BatchHeader, Compression};

/// What a pass learns of records that are well formed.
pub(crate) struct Summary {
    pub(crate) max_timestamp: i64,
    pub(crate) refused: Refused,
    pub(crate) decompressed_bytes: usize,
}

/// What each record must have, beyond being well formed.
pub(crate) struct Demands {
    pub(crate) allowed_times: RangeInclusive<i64>,
    pub(crate) requires_keys: bool,
    /// How many of the records that fall short are to be listed.
    pub(crate) max_listed: usize,
}

/// The records that fall short of the [`Demands`].
#[derive(Default)]
pub(crate) struct Refused {
    /// What the batch is refused for. As in Kafka, a time outranks a missing key in another record.
    pub(crate) verdict: Option<BatchError>,
    pub(crate) listed: Vec<BatchError>,
}

impl Refused {
    #[cold]
    pub(crate) fn note(&mut self, fault: BatchError, max_listed: usize) {
        let is_time = |fault: &BatchError| matches!(fault, BatchError::Timestamp { .. });
        if self.verdict.as_ref().is_none_or(|verdict| is_time(&fault) && !is_time(verdict)) {
            self.verdict = Some(fault.clone());
        }
        if self.listed.len() < max_listed {
            self.listed.push(fault);
        }
    }
}

impl Demands {
    pub(crate) fn untimely(&self, index: i32, timestamp: i64) -> BatchError {
        let (&earliest, &latest) = (self.allowed_times.start(), self.allowed_times.end());
        BatchError::Timestamp { index, timestamp, earliest, latest }
    }
}

/// Checks that `body` is exactly the records that `header` counts, numbered in order.
pub(crate) fn scan(
    header: &BatchHeader,
    body: &[u8],
    demands: &Demands,
    max_decompressed_bytes: usize,
) -> Result<Summary, BatchError> {
    let mut scan = Scan {
        count: header.record_count(),
        base_timestamp: header.base_timestamp(),
        demands,
        index: 0,
        max_timestamp: NO_TIMESTAMP,
        refused: Refused::default(),
    };
    let decompressed_bytes = match header.compression() {
        Compression::None => scan.slice(body).map(|()| body.len())?,
        codec => scan.stream(Decoder::new(codec, body, max_decompressed_bytes)?)?,
    };
    let Scan { max_timestamp, refused, .. } = scan;
    Ok(Summary { max_timestamp, refused, decompressed_bytes })
}

struct Scan<'a> {
    count: i32,
    base_timestamp: i64,
    demands: &'a Demands,
    index: i32,
    max_timestamp: i64,
    refused: Refused,
}

impl Scan<'_> {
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
        let Demands { allowed_times, requires_keys, max_listed } = self.demands;
        if fields.key.is_none() && *requires_keys {
            self.refused.note(BatchError::NoKey { index }, *max_listed);
        } else if !allowed_times.contains(&timestamp) && timestamp != NO_TIMESTAMP {
            self.refused.note(self.demands.untimely(index, timestamp), *max_listed);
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
