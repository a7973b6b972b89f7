//! Snappy: one raw block, as librdkafka sends it, or the framing of Java's library (xerial), which
//! is a header and then raw blocks, each after its big-endian length.

use std::cell::Cell;

use super::spare::{Spare, ThreadCache, Window};
use super::{Stop, require, take, take_array};

const MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The version of the framing, then the oldest version that can read it.
const VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
/// Java's block size.
const BLOCK_BYTES: usize = 32 << 10;
/// The densest element of the format makes 64 bytes of 3.
const MAX_EXPANSION: usize = 22;

const DAMAGED: Stop = Stop::Malformed("a block is damaged");

thread_local! {
    static ENCODER: ThreadCache<Box<snap::raw::Encoder>> = const { Cell::new(None) };
}

pub(super) struct Reader<'a> {
    input: &'a [u8],
    framed: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(input: &'a [u8]) -> Result<Self, Stop> {
        let Some(mut input) = input.strip_prefix(MAGIC) else {
            return Ok(Self { input, framed: false });
        };
        let version = i32::from_be_bytes(take_array(&mut input)?);
        require(version >= 1, "the version of the framing is too old")?;
        take(&mut input, 4)?;
        Ok(Self { input, framed: true })
    }

    /// A block may refer to any of its earlier bytes, so it is decoded whole.
    pub(super) fn read(&mut self, window: &mut Window, budget: usize) -> Result<usize, Stop> {
        while !self.input.is_empty() {
            let block = if self.framed {
                let len = u32::from_be_bytes(take_array(&mut self.input)?);
                take(&mut self.input, len as usize)?
            } else {
                std::mem::take(&mut self.input)
            };
            let len = snap::raw::decompress_len(block).map_err(|_| DAMAGED)?;
            require(len / MAX_EXPANSION <= block.len(), "a block claims more than it can hold")?;
            if len > budget {
                return Err(Stop::OverBudget);
            }
            snap::raw::Decoder::new().decompress(block, window.first(len)).map_err(|_| DAMAGED)?;
            if len > 0 {
                return Ok(len);
            }
        }
        Ok(0)
    }
}

pub(super) struct Writer(Spare<Box<snap::raw::Encoder>>);

impl Writer {
    pub(super) fn new(out: &mut Vec<u8>) -> Self {
        out.extend_from_slice(MAGIC);
        out.extend_from_slice(&VERSIONS);
        Self(Spare::take(&ENCODER, || Box::new(snap::raw::Encoder::new())))
    }

    pub(super) fn write(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
        for block in bytes.chunks(BLOCK_BYTES) {
            let start = out.len() + 4;
            out.resize(start + snap::raw::max_compress_len(block.len()), 0);
            let len = self.0.compress(block, &mut out[start..]).map_err(|_| "out of room")?;
            out[start - 4..start].copy_from_slice(&(len as u32).to_be_bytes());
            out.truncate(start + len);
        }
        Ok(())
    }
}
