//! Which partition a key belongs in.

use std::fmt;
use std::sync::Arc;

/// Chooses the partition of a record that does not name one.
///
/// A key is hashed over all the topic's partitions, whether or not they have a leader. Records that
/// are not placed by their key fill a batch for one partition that has a leader, then for the next.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Partitioner {
    /// Places each key where Kafka's Java client does. An empty key is a key.
    #[default]
    Murmur2,
    /// Places each key where librdkafka, and so rust-rdkafka and kcat, do by default. An empty key
    /// counts as none.
    Crc32,
    /// Ignores keys.
    Sticky,
    /// Made by [`Partitioner::custom`].
    #[non_exhaustive]
    Custom(Arc<Choose>),
}

type Choose = dyn Fn(&str, Option<&[u8]>, i32) -> Option<i32> + Send + Sync;

/// What a partitioner says of one record.
#[derive(Clone, Copy)]
pub(super) enum Placement {
    At(i32),
    Hash(u32),
    Anywhere,
}

impl Partitioner {
    /// Calls `choose` with the topic, the key and the topic's number of partitions. It gives a
    /// partition, or `None` for any. It may be called more than once for a record.
    pub fn custom(
        choose: impl Fn(&str, Option<&[u8]>, i32) -> Option<i32> + Send + Sync + 'static,
    ) -> Self {
        Self::Custom(Arc::new(choose))
    }

    /// `None` if it needs the number of partitions, and that is not known.
    #[inline]
    pub(super) fn place(
        &self,
        topic: &str,
        key: Option<&[u8]>,
        partitions: impl FnOnce() -> Option<i32>,
    ) -> Option<Placement> {
        Some(match (self, key) {
            (Self::Murmur2, Some(key)) => Placement::Hash(murmur2(key) & 0x7fff_ffff),
            (Self::Crc32, Some(key @ [_, ..])) => Placement::Hash(crc_fast::crc32_iso_hdlc(key)),
            (Self::Custom(choose), _) => {
                choose(topic, key, partitions()?).map_or(Placement::Anywhere, Placement::At)
            }
            _ => Placement::Anywhere,
        })
    }
}

impl fmt::Debug for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Murmur2 => "Murmur2",
            Self::Crc32 => "Crc32",
            Self::Sticky => "Sticky",
            Self::Custom(_) => "Custom",
        })
    }
}

/// MurmurHash2 in 32 bits, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    let multiply = |value: u32| value.wrapping_mul(0x5bd1_e995);
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, word| {
        let mixed = multiply(u32::from_le_bytes(*word));
        multiply(hash) ^ multiply(mixed ^ (mixed >> 24))
    });
    if !tail.is_empty() {
        hash = multiply(hash ^ tail.iter().rfold(0, |word, &byte| (word << 8) | u32::from(byte)));
    }
    hash = multiply(hash ^ (hash >> 13));
    hash ^ (hash >> 15)
}
