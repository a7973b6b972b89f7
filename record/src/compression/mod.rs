//! The four codecs, behind one decoder and one encoder that work a piece at a time.
//!
//! Decoding is as strict as the strictest common client, since a batch that one of them cannot
//! read would stall it for good. No size that the data declares is trusted.

mod gzip;
mod lz4;
mod snappy;
mod spare;
mod zstd;

use std::fmt;

use self::spare::Window;
use crate::{BatchError, BatchHeader};

/// How much a codec that can stop anywhere decodes at a time. Small enough to stay in the cache.
const PIECE_BYTES: usize = 64 << 10;

/// The codec of a batch's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not compressed.
    None,
    /// One or more gzip members.
    Gzip,
    /// Snappy: read raw or in the framing of Java's library, and written in that framing.
    Snappy,
    /// One LZ4 frame of independent blocks.
    Lz4,
    /// One or more Zstandard frames.
    Zstd,
}

impl Compression {
    pub(crate) fn from_id(id: u8) -> Option<Self> {
        [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd].get(usize::from(id)).copied()
    }

    pub(crate) fn id(self) -> u8 {
        self as u8
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

/// Why a codec stopped.
enum Stop {
    Malformed(&'static str),
    OverBudget,
}

const CUT: Stop = Stop::Malformed("the data is cut short");

/// Yields the decompressed bytes of a body in pieces, up to a limit.
pub(crate) struct Decoder<'a> {
    codec: Compression,
    reader: Reader<'a>,
    window: Window,
    piece_len: usize,
    total: usize,
    limit: usize,
}

/// Each `read` puts the next piece at the start of the window and returns its length, 0 at the
/// end. It does little more work than `budget` bytes take, but may return more than that.
enum Reader<'a> {
    None { piece: &'a [u8], rest: &'a [u8] },
    Gzip(gzip::Reader<'a>),
    Snappy(snappy::Reader<'a>),
    Lz4(lz4::Reader<'a>),
    Zstd(zstd::Reader<'a>),
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(
        codec: Compression,
        body: &'a [u8],
        limit: usize,
    ) -> Result<Self, BatchError> {
        let reader = match codec {
            Compression::None => Ok(Reader::None { piece: &[], rest: body }),
            Compression::Gzip => gzip::Reader::new(body).map(Reader::Gzip),
            Compression::Snappy => snappy::Reader::new(body).map(Reader::Snappy),
            Compression::Lz4 => lz4::Reader::new(body).map(Reader::Lz4),
            Compression::Zstd => zstd::Reader::new(body, limit).map(Reader::Zstd),
        };
        let reader = reader.map_err(|stop| stop.explain(codec, limit))?;
        Ok(Self { codec, reader, window: Window::take(), piece_len: 0, total: 0, limit })
    }

    /// Moves to the next piece, which is not empty. Returns false at the end, which proves that
    /// the whole body was valid.
    pub(crate) fn advance(&mut self) -> Result<bool, BatchError> {
        let (window, budget) = (&mut self.window, self.limit - self.total);
        self.piece_len = 0;
        let read = match &mut self.reader {
            Reader::None { piece, rest } => {
                *piece = std::mem::take(rest);
                Ok(piece.len())
            }
            Reader::Gzip(reader) => reader.read(window.first(piece_room(budget))),
            Reader::Snappy(reader) => reader.read(window, budget),
            Reader::Lz4(reader) => reader.read(window, budget),
            Reader::Zstd(reader) => reader.read(window.first(piece_room(budget))),
        };
        self.piece_len = read
            .and_then(|len| if len > budget { Err(Stop::OverBudget) } else { Ok(len) })
            .map_err(|stop| stop.explain(self.codec, self.limit))?;
        self.total += self.piece_len;
        Ok(self.piece_len > 0)
    }

    /// The current piece: empty before the first and after the last.
    pub(crate) fn piece(&self) -> &[u8] {
        match self.reader {
            Reader::None { piece, .. } => piece,
            _ => self.window.filled(self.piece_len),
        }
    }

    /// The size of all pieces so far.
    pub(crate) fn total(&self) -> usize {
        self.total
    }
}

/// One byte more than the budget shows whether the data goes past it.
fn piece_room(budget: usize) -> usize {
    budget.saturating_add(1).min(PIECE_BYTES)
}

impl Stop {
    fn explain(self, codec: Compression, limit: usize) -> BatchError {
        match self {
            Self::Malformed(reason) => BatchError::Decompression { codec, reason },
            Self::OverBudget => BatchError::DecompressedTooLarge { limit },
        }
    }
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Stop> {
    input.split_off(..len).ok_or(CUT)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Stop> {
    let (array, rest) = input.split_first_chunk().ok_or(CUT)?;
    *input = rest;
    Ok(*array)
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Stop> {
    if holds { Ok(()) } else { Err(Stop::Malformed(otherwise)) }
}

/// Compresses the body of a batch, at the level that Kafka uses by default.
pub(crate) struct Encoder {
    codec: Compression,
    writer: Writer,
    body: Vec<u8>,
    max_batch_bytes: usize,
}

enum Writer {
    None,
    Gzip(gzip::Writer),
    Snappy(snappy::Writer),
    Lz4(lz4::Writer),
    Zstd(zstd::Writer),
}

impl Encoder {
    /// Starts a body of exactly `total` bytes before compression, and gives up as soon as its
    /// batch outgrows `max_batch_bytes`.
    pub(crate) fn new(
        codec: Compression,
        total: usize,
        max_batch_bytes: usize,
    ) -> Result<Self, BatchError> {
        let mut body = Vec::new();
        let writer = match codec {
            Compression::None => Writer::None,
            Compression::Gzip => Writer::Gzip(gzip::Writer::new(&mut body)),
            Compression::Snappy => Writer::Snappy(snappy::Writer::new(&mut body)),
            Compression::Lz4 => Writer::Lz4(lz4::Writer::new(&mut body)),
            Compression::Zstd => Writer::Zstd(
                zstd::Writer::new(total)
                    .map_err(|reason| BatchError::Compression { codec, reason })?,
            ),
        };
        Ok(Self { codec, writer, body, max_batch_bytes })
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<(), BatchError> {
        for piece in bytes.chunks(PIECE_BYTES) {
            let body = &mut self.body;
            let written = match &mut self.writer {
                Writer::None => {
                    body.extend_from_slice(piece);
                    Ok(())
                }
                Writer::Gzip(writer) => writer.write(piece, body),
                Writer::Snappy(writer) => writer.write(piece, body),
                Writer::Lz4(writer) => writer.write(piece, body),
                Writer::Zstd(writer) => writer.write(piece, body),
            };
            self.check(written)?;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Vec<u8>, BatchError> {
        let finished = match &mut self.writer {
            Writer::None | Writer::Snappy(_) => Ok(()),
            Writer::Gzip(writer) => writer.finish(&mut self.body),
            Writer::Lz4(_) => {
                self.body.extend_from_slice(&lz4::END_MARK);
                Ok(())
            }
            Writer::Zstd(writer) => writer.finish(&mut self.body),
        };
        self.check(finished)?;
        Ok(self.body)
    }

    fn check(&self, step: Result<(), &'static str>) -> Result<(), BatchError> {
        step.map_err(|reason| BatchError::Compression { codec: self.codec, reason })?;
        let size = BatchHeader::LEN + self.body.len();
        if size > self.max_batch_bytes {
            return Err(BatchError::TooLarge { size, limit: self.max_batch_bytes });
        }
        Ok(())
    }
}
