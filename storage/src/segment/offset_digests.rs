//! Proof that the batches of a compacted segment have their true offsets.
//!
//! No checksum covers a batch's base offset, and one that has moved within a gap still lies in
//! order. Only the digest in the log's state shows that, and it covers the whole segment. So the
//! first reader after a start walks all headers, and keeps the digest at places on the way. Later
//! checks walk only from one such place to the next.

use std::sync::{Arc, Mutex, OnceLock};

use super::index::digest_offset;
use super::{SCAN_WINDOW, Span};
use crate::data_dir::CheckPeriod;
use crate::disk::Blocking;
use crate::error::{Cause, Error, ErrorKind, Result};
use crate::lock;

/// Together they hold a segment's digests to 64 KiB, and to 16 bytes for each 64 KiB of it.
const MAX_DIGESTS: u64 = 4096;
const MIN_BYTES_APART: u64 = 64 << 10;

/// The digest of the base offsets of all batches before a position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PrefixDigest {
    pub(crate) position: u64,
    pub(crate) digest: u64,
}

/// In order, from the start of the segment to its end.
#[derive(Debug)]
pub(crate) struct OffsetDigests(pub(crate) Vec<PrefixDigest>);

#[derive(Debug, Default)]
pub(super) struct LazyOffsetDigests {
    digests: OnceLock<Arc<OffsetDigests>>,
    /// Held across the walk. Readers retry, and must not each walk a damaged segment again.
    last_damage: Mutex<Option<(CheckPeriod, Error)>>,
}

impl OffsetDigests {
    /// The nearest on either side of a batch's position.
    pub(super) fn around(&self, position: u64) -> (PrefixDigest, PrefixDigest) {
        let after = self.0.partition_point(|prefix| prefix.position <= position);
        (self.0[after - 1], self.0[after])
    }
}

impl Span {
    /// `None` unless compaction wrote the segment.
    pub(crate) fn offset_digests(&self, blocking: Blocking) -> Result<Option<Arc<OffsetDigests>>> {
        if self.extent.rewrite.is_none() {
            return Ok(None);
        }
        if let Some(digests) = self.segment.findings().and_then(|it| it.digests.clone()) {
            return Ok(Some(digests));
        }
        let LazyOffsetDigests { digests, last_damage } = &self.segment.offset_digests;
        if digests.get().is_none() && blocking == Blocking::Refused {
            return Err(Cause::WouldBlock.into());
        }
        if digests.get().is_none() {
            let mut last_damage = lock(last_damage);
            let period = self.segment.file.dir().data_dir().check_period();
            if let Some((_, damage)) = last_damage.as_ref().filter(|(found, _)| *found >= period) {
                return Err(damage.clone());
            }
            if digests.get().is_none() {
                let walked = self.digest_offsets().inspect_err(|error| {
                    *last_damage =
                        (error.kind() == ErrorKind::Damaged).then(|| (period, error.clone()));
                })?;
                digests.get_or_init(|| Arc::new(walked));
            }
        }
        Ok(digests.get().cloned())
    }

    fn digest_offsets(&self) -> Result<OffsetDigests> {
        let bytes_apart = self.extent.size.div_ceil(MAX_DIGESTS).max(MIN_BYTES_APART);
        let mut cursor = self.cursor(SCAN_WINDOW, Blocking::Allowed)?;
        let (mut kept, mut prefix) = (Vec::<PrefixDigest>::new(), PrefixDigest::default());
        // At the end, the cursor compares the digest with the one in the log's state.
        while let Some(header) = cursor.header()? {
            if kept.last().is_none_or(|last| prefix.position - last.position >= bytes_apart) {
                kept.push(prefix);
            }
            cursor.skip(&header);
            let digest = digest_offset(prefix.digest, &header);
            prefix = PrefixDigest { position: cursor.position(), digest };
        }
        kept.push(prefix);
        kept.shrink_to_fit();
        Ok(OffsetDigests(kept))
    }
}
