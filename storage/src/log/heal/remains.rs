//! What the bytes of a damaged range still tell about the markers that it held. Neither the
//! transaction index nor a snapshot knows of one that was damaged before recovery could read it.

use std::ops::Range;

use ottla_record::{Batch, BatchHeader, Decision, Marker};

use super::segment_scan::Claims;
use super::stand_ins::StandIn;
use super::{Patch, overlaps};
use crate::error::Result;
use crate::segment::{CHECKSUM, RawFile, Stretch};
use crate::{Offset, ProducerId, bit_flip};

/// The size of a batch that holds a marker.
const MARKER_BYTES: usize = 78;
/// Where such a batch has these fields. Its two timestamps are the same.
const TIMESTAMPS: [usize; 2] = [27, 35];
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const COORDINATOR_EPOCH: usize = 73;

#[derive(Debug, Default)]
pub(super) struct Remains {
    /// Those that their checksums bear out.
    pub(super) markers: Vec<(Offset, StandIn)>,
    /// The missing offsets that may have held other markers, in order.
    pub(super) illegible: Vec<Range<Offset>>,
}

impl Patch {
    /// Whether discarding what is [missing](Self::missing) may abort transactions, even committed
    /// ones, since it may have held markers that are known from nowhere else. Blocks.
    pub fn may_abort_transactions(&self) -> Result<bool> {
        let first = self.unread.iter().find(|it| it.transactions_from.is_some());
        let Some(first) = first else { return Ok(false) };
        Ok(self.remains()?.illegible.last().is_some_and(|last| last.end > first.offsets.start))
    }

    pub(super) fn remains(&self) -> Result<Remains> {
        let (mut file, mut remains) = (RawFile::open(&self.scanned.span)?, Remains::default());
        let missing = self.missing();
        for part in &self.parts {
            let is_needed = part.spooled.is_empty()
                || (!self.unread.is_empty() && overlaps(missing, &part.stretch.offsets));
            if !is_needed {
                continue;
            }
            for Range { start, end } in read(&mut file, &part.stretch, &mut remains.markers)? {
                let later = &missing[missing.partition_point(|it| it.end <= start)..];
                let within = later.iter().take_while(|it| it.start < end);
                remains.illegible.extend(within.map(|it| it.start.max(start)..it.end.min(end)));
            }
        }
        Ok(remains)
    }
}

/// Goes from batch to batch as far as their headers agree, and returns the illegible offsets.
fn read(
    file: &mut RawFile,
    Stretch { bytes, offsets, is_one_batch }: &Stretch,
    markers: &mut Vec<(Offset, StandIn)>,
) -> Result<Vec<Range<Offset>>> {
    let (mut position, mut offset, mut illegible) = (bytes.start, offsets.start, Vec::new());
    while offset < offsets.end {
        let claims = Claims::of(&file.header_bytes(position)?);
        let (bytes_left, offsets_left) = (bytes.end - position, offsets.end - offset);
        let claims_all = [claims.offsets, claims.records].contains(&offsets_left)
            && (claims.base == offset || claims.size == bytes_left);
        let (size, count) = if *is_one_batch || offsets_left == 1 || claims_all {
            (bytes_left, offsets_left)
        } else if (BatchHeader::LEN as u64..bytes_left).contains(&claims.size)
            && (1..offsets_left).contains(&claims.offsets)
            && Claims::of(&file.header_bytes(position + claims.size)?).base
                == offset + claims.offsets
        {
            (claims.size, claims.offsets)
        } else {
            illegible.push(offset..offsets.end);
            break;
        };
        // Where the file was short, a marker's range may be too.
        if size <= MARKER_BYTES as u64 && (count == 1 || *is_one_batch) {
            let (batch, size) = (file.array(position)?, size as usize);
            let repaired = match size == MARKER_BYTES {
                true => repair(batch, size).or_else(|| rebuild(&batch)),
                false => repair(batch, size),
            };
            match repaired {
                Some(batch) => markers.extend(marker_in(batch, size).map(|it| (offset, it))),
                None if size < MARKER_BYTES && claims.size == size as u64 => {}
                None => illegible.push(offset..offset + 1),
            }
        }
        (position, offset) = (position + size, offset + count);
    }
    Ok(illegible)
}

/// The batch of `size` bytes, if at most one bit under its checksum has flipped.
fn repair(mut batch: [u8; MARKER_BYTES], size: usize) -> Option<[u8; MARKER_BYTES]> {
    let checksum = u32::from_be_bytes(field(&batch, CHECKSUM.start));
    let checked = batch.get_mut(CHECKSUM.end..size).filter(|_| size >= BatchHeader::LEN)?;
    bit_flip::correct(checked, checksum).then_some(batch)
}

/// Most of a marker is the same in all, and the checksum tells which guess at the rest is right.
fn rebuild(damaged: &[u8; MARKER_BYTES]) -> Option<[u8; MARKER_BYTES]> {
    let any = Marker::new(Decision::Abort, 0);
    let guesses = TIMESTAMPS.map(|at| [(at, any), (at, Marker::new(Decision::Commit, 0))]);
    guesses.into_iter().flatten().find_map(|(timestamp, marker)| {
        let mut batch = bytes_of(marker);
        for (to, from, len) in [
            (CHECKSUM.start, CHECKSUM.start, CHECKSUM.len()),
            (TIMESTAMPS[0], timestamp, 8),
            (TIMESTAMPS[1], timestamp, 8),
            (PRODUCER_ID, PRODUCER_ID, 8),
            (PRODUCER_EPOCH, PRODUCER_EPOCH, 2),
            (COORDINATOR_EPOCH, COORDINATOR_EPOCH, 4),
        ] {
            batch[to..to + len].copy_from_slice(&damaged[from..from + len]);
        }
        repair(batch, MARKER_BYTES)
    })
}

fn marker_in(mut batch: [u8; MARKER_BYTES], size: usize) -> Option<StandIn> {
    // All markers have the same length and magic number.
    let any = bytes_of(Marker::new(Decision::Abort, 0));
    batch[..CHECKSUM.end].copy_from_slice(&any[..CHECKSUM.end]);
    let batch = Batch::parse(&batch[..size]).ok()?;
    let stamp = batch.header().producer()?;
    Some(StandIn::Marker { producer: stamp.id(), epoch: stamp.epoch(), marker: batch.marker()? })
}

fn bytes_of(marker: Marker) -> [u8; MARKER_BYTES] {
    let batch = marker.to_batch(ProducerId::new(0), 0, 0);
    field(&[batch.header().as_bytes(), batch.body()].concat(), 0)
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|i| bytes[at + i])
}
