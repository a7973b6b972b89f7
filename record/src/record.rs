//! One record, and the one parser of it, which serves both slices and streams.

use crate::{BatchError, BatchHeader, Offset, TimestampType, varint};

/// A record, borrowed from its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    offset: Offset,
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    /// The encoded headers, known to parse.
    headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// Takes the next record of the batch with `header` from the front of `input`.
    #[inline]
    pub(crate) fn read(input: &mut &'a [u8], header: &BatchHeader) -> Result<Self, Flaw> {
        let mut rest = frame(input)?;
        let fields = Fields::read(&mut rest)?;
        let headers = rest;
        check_headers(&mut rest)?;
        if !(0..=header.last_offset_delta()).contains(&fields.offset_delta) {
            return Err(Flaw::OffsetOutsideBatch);
        }
        Ok(Self {
            offset: header.base_offset() + i64::from(fields.offset_delta),
            timestamp: match header.timestamp_type() {
                TimestampType::CreateTime => {
                    header.base_timestamp().wrapping_add(fields.timestamp_delta)
                }
                TimestampType::LogAppendTime => header.max_timestamp(),
            },
            key: fields.key,
            value: fields.value,
            headers,
        })
    }

    /// The place of the record in its log.
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// Milliseconds since 1970, or -1 for none. Under [`TimestampType::LogAppendTime`] this is the
    /// time of the batch.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// The key. An empty key is not the same as none.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// The value. `None` is a tombstone.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The key and value of each header, in order and with duplicates.
    ///
    /// A key should be UTF-8, but is given as bytes because Kafka stores one that is not.
    #[inline]
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        const CHECKED: &str = "the headers were parsed when the record was read";
        let mut rest = self.headers;
        let count = length(&mut rest).expect(CHECKED);
        (0..count).map(move |_| header(&mut rest).expect(CHECKED))
    }
}

/// The bytes of one record, read from the front.
pub(crate) trait Input {
    /// What is kept of a key or a value: a slice of a slice, and nothing of a stream.
    type Bytes;

    fn byte(&mut self) -> Result<u8, Flaw>;
    fn bytes(&mut self, len: usize) -> Result<Self::Bytes, Flaw>;
    fn is_spent(&self) -> bool;
}

impl<'a> Input for &'a [u8] {
    type Bytes = &'a [u8];

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, Flaw> {
        self.split_off_first().copied().ok_or(Flaw::Cut)
    }

    #[inline(always)]
    fn bytes(&mut self, len: usize) -> Result<&'a [u8], Flaw> {
        self.split_off(..len).ok_or(Flaw::Cut)
    }

    #[inline(always)]
    fn is_spent(&self) -> bool {
        self.is_empty()
    }
}

/// What lies between a record's length and its headers.
pub(crate) struct Fields<B> {
    pub(crate) timestamp_delta: i64,
    pub(crate) offset_delta: i32,
    pub(crate) key: Option<B>,
    value: Option<B>,
}

impl<B> Fields<B> {
    #[inline(always)]
    pub(crate) fn read(input: &mut impl Input<Bytes = B>) -> Result<Self, Flaw> {
        let _unused_attributes = input.byte()?;
        Ok(Self {
            timestamp_delta: varint::read_i64(input)?,
            offset_delta: varint::read_i32(input)?,
            key: nullable(input)?,
            value: nullable(input)?,
        })
    }
}

/// Reads a length and that many bytes.
#[inline(always)]
pub(crate) fn frame<I: Input>(input: &mut I) -> Result<I::Bytes, Flaw> {
    let len = length(input)?;
    input.bytes(len)
}

/// Reads the headers, which must end the record.
#[inline(always)]
pub(crate) fn check_headers(input: &mut impl Input) -> Result<(), Flaw> {
    for _ in 0..length(input)? {
        header(input)?;
    }
    if input.is_spent() { Ok(()) } else { Err(Flaw::Surplus) }
}

#[inline(always)]
pub(crate) fn length(input: &mut impl Input) -> Result<usize, Flaw> {
    usize::try_from(varint::read_i32(input)?).map_err(|_| Flaw::NegativeLength)
}

#[inline(always)]
fn header<B>(input: &mut impl Input<Bytes = B>) -> Result<(B, Option<B>), Flaw> {
    Ok((frame(input)?, nullable(input)?))
}

#[inline(always)]
fn nullable<I: Input>(input: &mut I) -> Result<Option<I::Bytes>, Flaw> {
    match varint::read_i32(input)? {
        -1 => Ok(None),
        ..-1 => Err(Flaw::NegativeLength),
        len => input.bytes(len as usize).map(Some),
    }
}

/// What is wrong with a record. One byte, so that the parser's results stay in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Cut,
    Varint,
    NegativeLength,
    Surplus,
    OffsetOutsideBatch,
}

impl Flaw {
    #[cold]
    pub(crate) fn at(self, index: i32) -> BatchError {
        let reason = match self {
            Self::Cut => "it is missing or cut short",
            Self::Varint => "a varint is too long",
            Self::NegativeLength => "a length or a count is negative",
            Self::Surplus => "its length counts bytes after its last header",
            Self::OffsetOutsideBatch => "its offset is outside the batch",
        };
        BatchError::MalformedRecord { index, reason }
    }
}
