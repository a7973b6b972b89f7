//! Finds the superseded records among more keys than memory holds, in time that follows their
//! number.
//!
//! Each record's hash goes to one of many buckets in a temporary file. All records of a key share
//! a bucket, and one bucket's keys fit in memory. Records are numbered in the order of the log, so
//! that the outcome takes a bit for each, however far apart compaction has left their offsets.

use std::mem;
use std::ops::Range;

use crc_fast::crc32_iscsi;

use super::offset_map::{KeyHash, KeyHasher, OffsetMap};
use crate::error::{Error, Result};
use crate::log::spool::Spool;

/// A key's hash, and the number of its record.
const ENTRY_BYTES: usize = size_of::<KeyHash>() + size_of::<u32>();
const MAX_BUCKETS: u64 = 512;
/// A table of this many stays in the processor's cache.
const KEYS_PER_BUCKET: u64 = 16 << 10;
const MAX_CHUNK_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct KeySpill {
    hasher: KeyHasher,
    spool: Spool,
    /// Those that have yet to be resolved.
    buckets: Vec<Bucket>,
    chunk_bytes: usize,
    table_bytes: usize,
    max_records: u64,
    superseded: RecordSet,
}

#[derive(Debug, Default)]
struct Bucket {
    /// Where its earlier entries lie in the spool, in order, with their checksums.
    chunks: Vec<(Range<u64>, u32)>,
    newest: Vec<u8>,
}

/// A set of records, by their numbers.
#[derive(Debug, Default)]
pub(super) struct RecordSet(Vec<u64>);

pub(super) enum Resolution {
    Unfinished,
    /// All records that a later one with the same key follows.
    Superseded(RecordSet),
    /// A bucket had more keys than memory holds, which takes a very small memory.
    Overflow,
}

impl KeySpill {
    /// For up to `records` records, or as many as the memory and the disk allow. Half of the memory
    /// goes to the outcome. The other half holds the buckets' newest entries, and later one table.
    pub(super) fn new(spool: Spool, records: u64, memory_bytes: usize, disk_bytes: u64) -> Self {
        let half = memory_bytes / 2;
        let max_records = records
            .min((half as u64).saturating_mul(8))
            .min(disk_bytes / ENTRY_BYTES as u64)
            .min(u32::MAX.into());
        let per_bucket = (OffsetMap::room_in(half) as u64 / 2).clamp(1, KEYS_PER_BUCKET);
        let buckets = max_records.div_ceil(per_bucket).clamp(1, MAX_BUCKETS) as usize;
        let chunk_entries = (half / buckets).min(MAX_CHUNK_BYTES) / ENTRY_BYTES;
        Self {
            hasher: KeyHasher::default(),
            spool,
            buckets: (0..buckets).map(|_| Bucket::default()).collect(),
            chunk_bytes: chunk_entries.max(1) * ENTRY_BYTES,
            table_bytes: half,
            max_records,
            superseded: RecordSet(vec![0; max_records.div_ceil(64) as usize]),
        }
    }

    /// Records' numbers must stay below this.
    pub(super) fn max_records(&self) -> u64 {
        self.max_records
    }

    pub(super) fn written_bytes(&self) -> u64 {
        self.spool.len()
    }

    /// Adds the key of a record whose number is higher than all before. Blocks.
    pub(super) fn push(&mut self, key: &[u8], record: u64) -> Result<()> {
        let hash = self.hasher.hash(key);
        // Not the bits by which a table picks the slot.
        let index = (hash >> 64) as u64 % self.buckets.len() as u64;
        let Bucket { chunks, newest } = &mut self.buckets[index as usize];
        newest.reserve_exact(self.chunk_bytes - newest.len());
        newest.extend_from_slice(&hash.to_ne_bytes());
        newest.extend_from_slice(&(record as u32).to_ne_bytes());
        if newest.len() == self.chunk_bytes {
            store(&mut self.spool, chunks, newest)?;
            newest.clear();
        }
        Ok(())
    }

    /// Moves the newest entries to the spool, so that a table can have their memory. Blocks.
    pub(super) fn seal(&mut self) -> Result<()> {
        for Bucket { chunks, newest } in &mut self.buckets {
            store(&mut self.spool, chunks, &mem::take(newest))?;
        }
        Ok(())
    }

    /// Works through one bucket of a sealed spill. Blocks.
    pub(super) fn resolve_next(&mut self) -> Result<Resolution> {
        let Some(Bucket { chunks, .. }) = self.buckets.pop() else {
            return Ok(Resolution::Superseded(mem::take(&mut self.superseded)));
        };
        let bytes: u64 = chunks.iter().map(|(range, _)| range.end - range.start).sum();
        let mut latest = OffsetMap::new(bytes / ENTRY_BYTES as u64, self.table_bytes);
        for (range, checksum) in chunks {
            let chunk = self.spool.read(range)?;
            // A wrong hash or number would remove a record that nothing supersedes.
            if crc32_iscsi(&chunk) != checksum {
                let error = std::io::Error::other("the cleaner's keys came back changed");
                return Err(Error::io("read", self.spool.path(), error));
            }
            for entry in chunk.as_chunks::<ENTRY_BYTES>().0 {
                let hash = KeyHash::from_ne_bytes(*entry.first_chunk().expect("it begins so"));
                let record = u32::from_ne_bytes(*entry.last_chunk().expect("it ends so"));
                match latest.replace(hash, record.into()) {
                    Ok(Some(earlier)) => self.superseded.insert(earlier),
                    Ok(None) => {}
                    Err(_full) => return Ok(Resolution::Overflow),
                }
            }
        }
        Ok(Resolution::Unfinished)
    }
}

fn store(spool: &mut Spool, chunks: &mut Vec<(Range<u64>, u32)>, entries: &[u8]) -> Result<()> {
    let start = spool.len();
    spool.push(entries).map(|()| chunks.push((start..spool.len(), crc32_iscsi(entries))))
}

impl RecordSet {
    pub(super) fn contains(&self, record: u64) -> bool {
        self.0[(record / 64) as usize] & (1 << (record % 64)) != 0
    }

    fn insert(&mut self, record: u64) {
        self.0[(record / 64) as usize] |= 1 << (record % 64);
    }
}
