//! The entries of the transaction index (`.txnindex`), which lists aborted transactions. Pure.

use bytes::{Buf, BufMut};

use crate::{Offset, ProducerId};

/// A transaction that was aborted. A reader of committed records drops its producer's batches from
/// its first offset up to its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTxn {
    pub(crate) producer: ProducerId,
    pub(crate) first: Offset,
    pub(crate) marker: Offset,
    /// Every transaction that began below this offset had ended with this marker.
    pub(crate) stable: Offset,
}

impl AbortedTxn {
    pub(crate) const BYTES: usize = 34;

    /// Who wrote it.
    pub fn producer(&self) -> ProducerId {
        self.producer
    }

    /// The offset of its first record in this log.
    pub fn first_offset(&self) -> Offset {
        self.first
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_i16(0); // The version of the entry.
        out.put_i64(self.producer.get());
        [self.first, self.marker, self.stable].iter().for_each(|offset| out.put_i64(offset.get()));
    }

    pub(crate) fn decode(entry: &[u8; Self::BYTES]) -> Self {
        let mut fields = &entry[2..];
        let producer = ProducerId::new(fields.get_i64());
        let [first, marker, stable] = [(); 3].map(|()| Offset::new(fields.get_i64()));
        Self { producer, first, marker, stable }
    }
}
