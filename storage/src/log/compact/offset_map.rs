//! The cleaner's offset map: the latest offset of each key, in bounded memory. Pure.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use crate::Offset;

/// A key's two hashes, and its offset plus one. All zeros is free, so a new table is only address
/// space until keys land in it.
type Slot = [u64; 3];

/// An open-addressed table. A key is known by two SipHash values under secret random keys, so no
/// producer can aim for a collision, and chance gives one in 2^128.
pub(super) struct OffsetMap {
    hashers: [RandomState; 2],
    slots: Vec<Slot>,
    room: usize,
}

impl OffsetMap {
    /// A table for `keys` keys or as many as `max_bytes` holds, and for at least one.
    pub(super) fn new(keys: u64, max_bytes: usize) -> Self {
        let wanted = usize::try_from(keys.saturating_mul(2)).unwrap_or(usize::MAX);
        let slots = wanted.min(max_bytes / size_of::<Slot>()).max(2);
        // Some slots stay free, so that every probe ends, and soon.
        let room = slots - slots.div_ceil(8);
        Self { hashers: Default::default(), slots: vec![[0; 3]; slots], room }
    }

    /// Notes a key's offset. Returns false if the key is new and there is no room.
    pub(super) fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let (index, [high, low]) = self.find(key);
        if self.slots[index][2] == 0 {
            let Some(room) = self.room.checked_sub(1) else { return false };
            self.room = room;
        }
        self.slots[index] = [high, low, offset.get() as u64 + 1];
        true
    }

    /// Whether the key was seen at an offset past this one.
    pub(super) fn supersedes(&self, key: &[u8], offset: Offset) -> bool {
        self.slots[self.find(key).0][2] > offset.get() as u64 + 1
    }

    /// The key's slot or the free one that it would take, and its hashes.
    fn find(&self, key: &[u8]) -> (usize, [u64; 2]) {
        let hashes = self.hashers.each_ref().map(|hasher| hasher.hash_one(key));
        let mut index = (hashes[0] % self.slots.len() as u64) as usize;
        while self.slots[index][2] != 0 && self.slots[index][..2] != hashes {
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
        (index, hashes)
    }
}

impl fmt::Debug for OffsetMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OffsetMap").field("room", &self.room).finish_non_exhaustive()
    }
}
