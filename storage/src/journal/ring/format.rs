//! The layout of the ring. Pure. `docs/formats.md` describes it.

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};

use crate::journal::format::{self, ENTRY_BYTES, Entry, SegmentRange};

const MAGIC_AND_VERSION: &[u8; 6] = b"OTRG\0\x01";
/// Blocks follow the file's header.
pub(super) const HEADER_BYTES: usize = 64;
const STAMP_BYTES: usize = 8;
const CHECKSUM_BYTES: usize = 4;

/// Some batches of the log of that name.
pub(in crate::journal) type Append<'a> = (&'a str, SegmentRange, &'a [u8]);

/// All of an entry but its batches.
pub(super) struct EntryHead {
    bytes: [u8; STAMP_BYTES + CHECKSUM_BYTES + ENTRY_BYTES],
    len: usize,
}

impl EntryHead {
    pub(super) fn new(log: &str, range: &SegmentRange, batches: [&[u8]; 2]) -> Self {
        let mut bytes = [0; _];
        let (checksum, fields) = bytes[STAMP_BYTES..].split_at_mut(CHECKSUM_BYTES);
        let mut rest = &mut *fields;
        format::put_append(&mut rest, log, range);
        let len = ENTRY_BYTES - rest.len();
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        [&fields[..len], batches[0], batches[1]].iter().for_each(|part| digest.update(part));
        checksum.copy_from_slice(&(digest.finalize() as u32).to_be_bytes());
        Self { bytes, len: STAMP_BYTES + CHECKSUM_BYTES + len }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn stamped(&mut self, stamp: u64) -> &[u8] {
        self.bytes[..STAMP_BYTES].copy_from_slice(&stamp.to_be_bytes());
        &self.bytes[..self.len]
    }
}

pub(super) fn header(block_bytes: usize) -> Vec<u8> {
    let mut header = MAGIC_AND_VERSION.to_vec();
    header.put_u32(block_bytes as u32);
    header.resize(HEADER_BYTES, 0);
    header
}

/// The entries of a whole file, oldest first. A power cut may have left any of them, or none.
pub(in crate::journal) fn appends(file: &[u8]) -> Vec<Append<'_>> {
    let block_bytes = file.strip_prefix(MAGIC_AND_VERSION).and_then(|mut it| it.try_get_u32().ok());
    let (Some(block_bytes @ 1..), Some(blocks)) = (block_bytes, file.get(HEADER_BYTES..)) else {
        if file.iter().take(HEADER_BYTES).any(|&byte| byte != 0) {
            tracing::warn!("the ring's header is damaged, so unsynced records may be missing");
        }
        return Vec::new();
    };
    let mut blocks = Vec::from_iter(blocks.chunks(block_bytes as usize));
    blocks.sort_by_key(|block| block.first_chunk::<STAMP_BYTES>());
    blocks.into_iter().flat_map(appends_in_block).collect()
}

/// What follows the entries with the block's first stamp is left over from its earlier uses.
fn appends_in_block(block: &[u8]) -> impl Iterator<Item = Append<'_>> {
    let mut rest = block;
    std::iter::from_fn(move || {
        let mut entry = rest.strip_prefix(block.first_chunk::<STAMP_BYTES>()?)?;
        let checksum = entry.try_get_u32().ok()?;
        let (log, Entry::Append(range, start), end) = format::entry_at(entry, 0)? else {
            return None;
        };
        rest = &entry[end..];
        (crc32_iscsi(&entry[..end]) == checksum).then_some((log, range, &entry[start..end]))
    })
}
