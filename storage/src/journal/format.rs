//! The records of the journal. Pure. `docs/formats.md` has their layout.

use bytes::{Buf, BufMut, BytesMut};
use crc_fast::crc32_iscsi;

use crate::{Offset, bit_flip};

/// Each record begins on a page and fills its last, so that no write has to read the disk first.
pub(super) const PAGE: usize = 4096;
pub(super) const HEADER_BYTES: usize = 34;
/// The most that an entry takes beside its batches.
pub(super) const ENTRY_BYTES: usize = 2 + 255 + 40;

const MAGIC: &[u8; 4] = b"OTJR";
pub(super) const VERSION: u16 = 2;
/// The same layout, from a release that did not write [`EMPTIED`].
pub(super) const UNMARKED_VERSION: u16 = 1;
/// Follows the wiped header of an emptied file. No entry begins so.
pub(super) const EMPTIED: &[u8] = b"emptied";
const APPEND: u8 = 0;
const VOID: u8 = 1;

/// One use of a file, from its start until it is emptied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cycle {
    /// The other file's number is one more or one less.
    pub(super) number: u32,
    /// Random, so that a producer cannot craft a batch whose bytes, left over from an earlier
    /// cycle, would be replayed as a record.
    pub(super) salt: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub(super) version: u16,
    pub(super) cycle: Cycle,
    /// How many of the pages just before the record were not yet synced when it was written.
    unsynced_pages: u32,
    pub(super) body_bytes: usize,
    body_checksum: u32,
}

/// Where some batches lie in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SegmentRange {
    pub(crate) log_id: [u8; 16],
    /// The base offset of their segment.
    pub(crate) base: Offset,
    pub(crate) position: u32,
    pub(crate) len: u32,
    /// The offset that follows them.
    pub(crate) end: Offset,
}

pub(super) enum Entry {
    /// The batches begin at this place in the record's body.
    Append(SegmentRange, usize),
    /// The log's earlier entries are not to be replayed.
    Void,
}

impl Header {
    /// `None` unless it is whole, but for at most one bit.
    pub(super) fn parse(mut bytes: [u8; HEADER_BYTES]) -> Option<Self> {
        let is_whole = bit_flip::mend_sealed(&mut bytes);
        let mut fields = bytes.strip_prefix(MAGIC)?;
        is_whole.then(|| Self {
            version: fields.get_u16(),
            unsynced_pages: fields.get_u32(),
            cycle: Cycle { number: fields.get_u32(), salt: fields.get_u64() },
            body_bytes: fields.get_u32() as usize,
            body_checksum: fields.get_u32(),
        })
    }

    pub(super) fn matches_checksum(&self, body: &[u8]) -> bool {
        crc32_iscsi(body) == self.body_checksum
    }

    /// `body` with one bit flipped, if that makes it match.
    pub(super) fn corrected(&self, body: &[u8]) -> Option<Vec<u8>> {
        let mut corrected = body.to_vec();
        bit_flip::correct(&mut corrected, self.body_checksum).then_some(corrected)
    }

    /// All that lies before this place was synced when the record at `position` was written.
    pub(super) fn synced_before(&self, position: u64) -> u64 {
        position.saturating_sub(u64::from(self.unsynced_pages) * PAGE as u64)
    }

    pub(super) fn record_bytes(&self) -> usize {
        (HEADER_BYTES + self.body_bytes).next_multiple_of(PAGE)
    }
}

/// What an emptied file begins with: a wiped header, without which no record counts, and a mark in
/// the same sector, which tells that from a sector that has been lost.
pub(super) fn emptied_start() -> Vec<u8> {
    [&[0; HEADER_BYTES], EMPTIED].concat()
}

/// An empty buffer for up to `bytes`, aligned for direct I/O. Memory is touched only as it fills.
pub(super) fn aligned_buffer(bytes: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(bytes + PAGE);
    let padding = buffer.as_ptr().addr().wrapping_neg() % PAGE;
    buffer.split_off(padding)
}

/// Fills in the header, for which `record` begins with room, and pads it.
pub(super) fn seal(record: &mut BytesMut, cycle: Cycle, unsynced_bytes: u64) {
    let (header, body) = record.split_at_mut(HEADER_BYTES);
    let (covered, checksum) = header.split_at_mut(HEADER_BYTES - 4);
    let mut fields = &mut *covered;
    fields.put_slice(MAGIC);
    fields.put_u16(VERSION);
    fields.put_u32((unsynced_bytes / PAGE as u64) as u32);
    fields.put_u32(cycle.number);
    fields.put_u64(cycle.salt);
    fields.put_u32(body.len() as u32);
    fields.put_u32(crc32_iscsi(body));
    checksum.copy_from_slice(&crc32_iscsi(covered).to_be_bytes());
    record.resize(record.len().next_multiple_of(PAGE), 0);
}

/// The batches must follow.
pub(super) fn put_append(record: &mut impl BufMut, log: &str, it: &SegmentRange) {
    put_start(record, APPEND, log);
    record.put_slice(&it.log_id);
    record.put_i64(it.base.get());
    record.put_u32(it.position);
    record.put_u32(it.len);
    record.put_i64(it.end.get());
}

pub(super) fn put_void(record: &mut BytesMut, log: &str) {
    put_start(record, VOID, log);
}

fn put_start(record: &mut impl BufMut, kind: u8, log: &str) {
    record.put_u8(kind);
    record.put_u8(log.len() as u8);
    record.put_slice(log.as_bytes());
}

/// Each entry, with the name of its log. `None` if `body` is not made of entries.
pub(super) fn entries(body: &[u8]) -> Option<Vec<(&str, Entry)>> {
    let (mut place, mut entries) = (0, Vec::new());
    while place < body.len() {
        let (name, entry, next) = entry_at(body, place)?;
        entries.push((name, entry));
        place = next;
    }
    Some(entries)
}

/// The entry at that place in `body`, with the name of its log and the place of the next.
pub(super) fn entry_at(body: &[u8], place: usize) -> Option<(&str, Entry, usize)> {
    let mut rest = &body[place..];
    let kind = rest.try_get_u8().ok().filter(|kind| [APPEND, VOID].contains(kind))?;
    let name_bytes = rest.try_get_u8().ok().filter(|&bytes| bytes > 0)?.into();
    let name = str::from_utf8(rest.split_off(..name_bytes)?).ok()?;
    let entry = if kind == VOID {
        Entry::Void
    } else {
        let range = SegmentRange {
            log_id: rest.split_off(..16)?.try_into().ok()?,
            base: Offset::new(rest.try_get_i64().ok()?),
            position: rest.try_get_u32().ok()?,
            len: rest.try_get_u32().ok()?,
            end: Offset::new(rest.try_get_i64().ok()?),
        };
        let place = body.len() - rest.len();
        rest.split_off(..range.len as usize)?;
        Entry::Append(range, place)
    };
    Some((name, entry, body.len() - rest.len()))
}
