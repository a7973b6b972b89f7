//! The cleaner's offset map: the latest place of each key, in bounded memory. Pure.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

/// Stands for a key: two SipHash values under secret random keys, so no producer can aim for a
/// collision, and chance gives one in 2^128.
pub(super) type KeyHash = u128;

#[derive(Debug, Default)]
pub(super) struct KeyHasher([RandomState; 2]);

/// The halves of a key's hash, and its place plus one. All zeros is free, so a new table is only
/// address space until keys land in it.
type Slot = [u64; 3];

/// An open-addressed table. A place is an offset, or the number of a record.
pub(super) struct OffsetMap {
    slots: Vec<Slot>,
    room: usize,
}

/// The key is new, and there is no room for it.
pub(super) struct MapFull;

impl KeyHasher {
    pub(super) fn hash(&self, key: &[u8]) -> KeyHash {
        let [high, low] = self.0.each_ref().map(|hasher| KeyHash::from(hasher.hash_one(key)));
        high << 64 | low
    }
}

impl OffsetMap {
    /// A table for `keys` keys or as many as `max_bytes` holds, and for at least one.
    pub(super) fn new(keys: u64, max_bytes: usize) -> Self {
        let wanted = usize::try_from(keys.saturating_mul(2)).unwrap_or(usize::MAX);
        let slots = wanted.min(max_bytes / size_of::<Slot>()).max(2);
        Self { slots: vec![[0; 3]; slots], room: Self::room_in(slots * size_of::<Slot>()) }
    }

    /// How many keys a table of that size holds. Some slots stay free, so that every probe ends,
    /// and soon.
    pub(super) fn room_in(bytes: usize) -> usize {
        let slots = bytes / size_of::<Slot>();
        slots - slots.div_ceil(8)
    }

    /// Notes a key's place, and returns the one that it had.
    pub(super) fn replace(&mut self, hash: KeyHash, place: u64) -> Result<Option<u64>, MapFull> {
        let (index, [high, low]) = self.find(hash);
        let earlier = self.slots[index][2].checked_sub(1);
        if earlier.is_none() {
            self.room = self.room.checked_sub(1).ok_or(MapFull)?;
        }
        self.slots[index] = [high, low, place + 1];
        Ok(earlier)
    }

    /// Whether the key was seen at a place past this one.
    pub(super) fn supersedes(&self, hash: KeyHash, place: u64) -> bool {
        self.slots[self.find(hash).0][2] > place + 1
    }

    /// The key's slot or the free one that it would take, and the halves of its hash.
    fn find(&self, hash: KeyHash) -> (usize, [u64; 2]) {
        let halves = [(hash >> 64) as u64, hash as u64];
        let mut index = (halves[1] % self.slots.len() as u64) as usize;
        while self.slots[index][2] != 0 && self.slots[index][..2] != halves {
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
        (index, halves)
    }
}

impl fmt::Debug for OffsetMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OffsetMap").field("room", &self.room).finish_non_exhaustive()
    }
}
