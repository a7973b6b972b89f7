//! A simulated file or directory: what programs see, what the platter holds, and the changes that
//! lie between the two.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::disk::SECTOR_BYTES;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus as Random;

const PAGE: u64 = 4096;

pub(super) type InodeId = u64;

#[derive(Clone, Debug)]
pub(super) enum Inode {
    File(Contents),
    Directory(Directory),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    pub(super) bytes: Vec<u8>,
    pub(super) locked: bool,
    pub(super) unlinked: bool,
    /// It has blocks up to here, until it is cut or the power is.
    pub(super) reserved: u64,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    cold_pages: BTreeSet<u64>,
    /// Bits that have flipped on the platter under a cached page, by position.
    hidden_flips: BTreeMap<usize, u8>,
    /// They cannot be read until they are written whole.
    bad_pages: BTreeSet<u64>,
}

#[derive(Clone, Debug)]
enum Change {
    Write { position: usize, bytes: Vec<u8> },
    SetLen(usize),
}

impl Contents {
    /// A file that is synced, and not in the page cache.
    pub(super) fn at_rest(bytes: Vec<u8>) -> Self {
        let mut file = Self { durable: bytes.clone(), bytes, ..Self::default() };
        file.evict_pages();
        file
    }

    pub(super) fn write(&mut self, position: usize, bytes: Vec<u8>) {
        write(&mut self.bytes, position, &bytes);
        let written = position..position + bytes.len();
        self.warm(written.start as u64..written.end as u64);
        self.hidden_flips.retain(|at, _| !written.contains(at));
        let (start, end, len) = (position as u64, written.end as u64, self.bytes.len() as u64);
        self.bad_pages.retain(|page| page * PAGE < start || len.min((page + 1) * PAGE) > end);
        self.unsynced.push(Change::Write { position, bytes });
    }

    pub(super) fn allocated_bytes(&self) -> u64 {
        self.reserved.max(self.bytes.len() as u64)
    }

    pub(super) fn set_len(&mut self, len: usize) {
        self.reserved = 0;
        self.bytes.resize(len, 0);
        self.hidden_flips.retain(|&at, _| at < len);
        self.unsynced.push(Change::SetLen(len));
    }

    pub(super) fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Write { position, bytes } => write(&mut self.durable, position, &bytes),
                Change::SetLen(len) => self.durable.resize(len, 0),
            }
        }
    }

    /// What a failed sync does: the length stays, the unsynced bytes are gone, and all is clean.
    pub(super) fn drop_unsynced(&mut self) {
        self.unsynced.clear();
        self.durable.resize(self.bytes.len(), 0);
        self.bytes.clone_from(&self.durable);
    }

    pub(super) fn lose_power(&mut self, random: &mut Random) {
        self.reserved = 0;
        let synced_len = self.durable.len();
        let survival = survival(random);
        for change in self.unsynced.drain(..) {
            match change {
                Change::SetLen(len) if random.random_bool(survival) => self.durable.resize(len, 0),
                Change::SetLen(_) => {}
                Change::Write { position, bytes } => {
                    let (head, tail) =
                        bytes.split_at(bytes.len().min(SECTOR_BYTES - position % SECTOR_BYTES));
                    let mut position = position;
                    for sector in [head].into_iter().chain(tail.chunks(SECTOR_BYTES)) {
                        if random.random_bool(survival) {
                            write(&mut self.durable, position, sector);
                        }
                        position += sector.len();
                    }
                }
            }
        }
        // The length travels apart from the bytes: it may lag behind them or run ahead.
        let longest = self.durable.len().max(self.bytes.len());
        if longest > synced_len && random.random_bool(0.3) {
            self.durable.resize(random.random_range(synced_len..=longest), 0);
        }
        self.bytes.clone_from(&self.durable);
        self.evict_pages();
    }

    pub(super) fn flip(&mut self, position: usize, mask: u8) {
        for copy in [&mut self.bytes, &mut self.durable] {
            if let Some(byte) = copy.get_mut(position) {
                *byte ^= mask;
            }
        }
    }

    /// Flips bits on the platter only. A cached page hides that until it is evicted.
    pub(super) fn flip_on_platter(&mut self, position: usize, mask: u8) {
        if self.is_warm(position as u64..position as u64 + 1) {
            *self.hidden_flips.entry(position).or_default() ^= mask;
        } else {
            self.flip(position, mask);
        }
    }

    pub(super) fn spoil_page(&mut self, position: u64) {
        self.bad_pages.insert(position / PAGE);
        self.cold_pages.insert(position / PAGE);
    }

    pub(super) fn check_pages(&self, range: Range<u64>) -> std::io::Result<()> {
        const EIO: i32 = 5;
        let bad = self.bad_pages.range(pages(range)).next();
        bad.map_or(Ok(()), |_| Err(std::io::Error::from_raw_os_error(EIO)))
    }

    /// Reads as direct I/O does, which sees unsynced writes too. False if the file ends too soon.
    pub(super) fn read_platter(&self, buffer: &mut [u8], position: usize) -> bool {
        let range = position..position + buffer.len();
        let Some(bytes) = self.bytes.get(range.clone()) else { return false };
        buffer.copy_from_slice(bytes);
        self.hidden_flips.range(range).for_each(|(at, mask)| buffer[at - position] ^= mask);
        true
    }

    pub(super) fn evict_pages(&mut self) {
        self.cold_pages.clear();
        self.evict_pages_before(u64::MAX);
    }

    pub(super) fn evict_pages_before(&mut self, end: u64) {
        let still_hidden = self.hidden_flips.split_off(&(end as usize));
        for (position, mask) in std::mem::replace(&mut self.hidden_flips, still_hidden) {
            self.flip(position, mask);
        }
        self.cold_pages.extend(pages(0..end.min(self.bytes.len() as u64)));
    }

    pub(super) fn warm(&mut self, range: Range<u64>) {
        for page in pages(range) {
            self.cold_pages.remove(&page);
        }
    }

    pub(super) fn is_warm(&self, range: Range<u64>) -> bool {
        range.end <= self.bytes.len() as u64 && self.cold_pages.range(pages(range)).next().is_none()
    }
}

fn write(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    let end = position + bytes.len();
    file.resize(file.len().max(end), 0);
    file[position..end].copy_from_slice(bytes);
}

fn pages(range: Range<u64>) -> Range<u64> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

/// The chance that each unsynced change to one inode survives. The extremes find most bugs.
fn survival(random: &mut Random) -> f64 {
    [0.0, 0.5, 0.9, 1.0][random.random_range(0..4)]
}

#[derive(Clone, Debug, Default)]
pub(super) struct Directory {
    pub(super) entries: BTreeMap<String, InodeId>,
    durable: BTreeMap<String, InodeId>,
    unsynced: Vec<Relink>,
}

/// A creation, an unlink or (with both parts) a rename. It survives whole or not at all.
#[derive(Clone, Debug)]
pub(super) struct Relink {
    pub(super) remove: Option<String>,
    pub(super) insert: Option<(String, InodeId)>,
}

impl Relink {
    fn apply(&self, entries: &mut BTreeMap<String, InodeId>) {
        if let Some(name) = &self.remove {
            entries.remove(name);
        }
        entries.extend(self.insert.clone());
    }
}

impl Directory {
    pub(super) fn relink(&mut self, change: Relink) {
        change.apply(&mut self.entries);
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.durable));
    }

    pub(super) fn lose_power(&mut self, random: &mut Random) {
        let survival = survival(random);
        self.unsynced.retain(|_| random.random_bool(survival));
        self.sync();
        self.entries.clone_from(&self.durable);
    }
}
