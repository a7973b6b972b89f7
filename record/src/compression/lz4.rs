//! The LZ4 frame format, as far as Kafka's Java client reads it: one frame of independent blocks.
//!
//! The frame is handled here because the reader of `lz4_flex` allocates the declared block size
//! for every frame, and accepts frames that Java does not, such as one with no end mark.

use std::hash::Hasher;

use lz4_flex::block::{self, DecompressError};
use twox_hash::XxHash32;

use super::spare::Window;
use super::{Stop, require, take, take_array};

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
pub(super) const END_MARK: [u8; 4] = [0; 4];

// The flags of a frame. The lowest two are reserved, and a dictionary.
const VERSION_1: u8 = 1 << 6;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;

/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;
/// The code for blocks of 64 KiB, and that size.
const SMALL_BLOCKS: (u8, usize) = (0x40, 64 << 10);
/// One more byte of input lengthens a match by at most this.
const MAX_EXPANSION: usize = 255;

pub(super) struct Reader<'a> {
    input: &'a [u8],
    max_block_bytes: usize,
    block_checksums: bool,
    declared_size: Option<u64>,
    content_hash: Option<XxHash32>,
    size: u64,
    ended: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(mut input: &'a [u8]) -> Result<Self, Stop> {
        require(take_array(&mut input)? == MAGIC, "the header is not an LZ4 frame's")?;
        let descriptor = input;
        let [flags, block_code] = take_array(&mut input)?;
        let options = INDEPENDENT_BLOCKS | BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;
        require(flags & !options == VERSION_1, "the frame's version or flags are not supported")?;
        require(flags & INDEPENDENT_BLOCKS != 0, "blocks must be independent")?;
        require(matches!(block_code, 0x40 | 0x50 | 0x60 | 0x70), "the block size is unknown")?;
        let declared_size = match flags & CONTENT_SIZE {
            0 => None,
            _ => Some(u64::from_le_bytes(take_array(&mut input)?)),
        };
        let checksum = descriptor_checksum(&descriptor[..descriptor.len() - input.len()]);
        require(take_array(&mut input)? == [checksum], "the header's checksum is wrong")?;
        Ok(Self {
            input,
            max_block_bytes: 1 << (8 + 2 * (block_code >> 4)),
            block_checksums: flags & BLOCK_CHECKSUMS != 0,
            declared_size,
            content_hash: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
            size: 0,
            ended: false,
        })
    }

    pub(super) fn read(&mut self, window: &mut Window, budget: usize) -> Result<usize, Stop> {
        if self.ended {
            return Ok(0);
        }
        let word = take_array(&mut self.input)?;
        if word == END_MARK {
            return self.end().map(|()| 0);
        }
        let len = self.block(u32::from_le_bytes(word), window, budget)?;
        // Java takes an empty block for the end of the data.
        require(len > 0, "a block is empty")?;
        self.size += len as u64;
        if let Some(hash) = &mut self.content_hash {
            hash.write(window.filled(len));
        }
        Ok(len)
    }

    fn block(&mut self, word: u32, window: &mut Window, budget: usize) -> Result<usize, Stop> {
        let len = (word & !STORED) as usize;
        require(len <= self.max_block_bytes, "a block is larger than its frame allows")?;
        let bytes = take(&mut self.input, len)?;
        if self.block_checksums {
            let stored = u32::from_le_bytes(take_array(&mut self.input)?);
            require(stored == XxHash32::oneshot(0, bytes), "a block's checksum is wrong")?;
        }
        if word & STORED != 0 {
            window.first(len).copy_from_slice(bytes);
            return Ok(len);
        }
        let possible = self.max_block_bytes.min(len * MAX_EXPANSION);
        match block::decompress_into(bytes, window.first(possible.min(budget))) {
            Ok(len) => Ok(len),
            Err(DecompressError::OutputTooSmall { .. }) if budget < possible => {
                Err(Stop::OverBudget)
            }
            Err(_) => Err(Stop::Malformed("a block is damaged")),
        }
    }

    fn end(&mut self) -> Result<(), Stop> {
        self.ended = true;
        if let Some(hash) = &self.content_hash {
            let stored = u32::from_le_bytes(take_array(&mut self.input)?);
            require(stored == hash.finish_32(), "the content's checksum is wrong")?;
        }
        let size_is_right = self.declared_size.is_none_or(|size| size == self.size);
        require(size_is_right, "the content is not of the declared size")?;
        require(self.input.is_empty(), "bytes follow the frame")
    }
}

pub(super) struct Writer;

impl Writer {
    pub(super) fn new(out: &mut Vec<u8>) -> Self {
        let descriptor = [VERSION_1 | INDEPENDENT_BLOCKS, SMALL_BLOCKS.0];
        out.extend_from_slice(&MAGIC);
        out.extend_from_slice(&descriptor);
        out.push(descriptor_checksum(&descriptor));
        Self
    }

    pub(super) fn write(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
        for bytes in bytes.chunks(SMALL_BLOCKS.1) {
            let start = out.len() + 4;
            out.resize(start + block::get_maximum_output_size(bytes.len()), 0);
            let len = block::compress_into(bytes, &mut out[start..]).map_err(|_| "out of room")?;
            let word = if len < bytes.len() {
                out.truncate(start + len);
                len as u32
            } else {
                out.truncate(start);
                out.extend_from_slice(bytes);
                bytes.len() as u32 | STORED
            };
            out[start - 4..start].copy_from_slice(&word.to_le_bytes());
        }
        Ok(())
    }
}

fn descriptor_checksum(descriptor: &[u8]) -> u8 {
    (XxHash32::oneshot(0, descriptor) >> 8) as u8
}
