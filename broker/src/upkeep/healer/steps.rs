//! The healer's long work on the disk. Each step is a job of its own, as the cleaner's are.

use std::sync::Arc;
use std::time::Duration;

use ottla_ids::Offset;
use ottla_storage::{DamagedSegment, Healed, Patch, SegmentRewrite};
use tokio::time::sleep;

use super::HealError;
use crate::partitions::{IoClass, Partition, Space};

/// Readers wait for healing, but producers share its disk and its links.
const MAX_BYTES_PER_SECOND: u64 = 256 << 20;

pub(super) async fn pace(bytes: u64) {
    let pause = Duration::from_millis(bytes * 1000 / MAX_BYTES_PER_SECOND);
    if !pause.is_zero() {
        sleep(pause).await;
    }
}

/// `None` if the segment that began at `base` is sound, or has left the log.
pub(super) async fn scan(
    partition: &Partition,
    base: Offset,
) -> Result<Option<DamagedSegment>, HealError> {
    let scan = partition.inspect(|state| match state.replica.log() {
        log if log.is_lent() => Err(HealError::Busy),
        log => Ok(log.begin_segment_scan(base)),
    })?;
    // Compaction reads all that it merges into an earlier segment, and so found it sound.
    let Some(mut scan) = scan.filter(|it| it.segment_offsets().start == base) else {
        return Ok(None);
    };
    while !scan.is_done() {
        let read;
        (read, scan) =
            partition.data_dir().run(IoClass::Background, move || (scan.step(), scan)).await;
        pace(read?).await;
    }
    Ok(scan.finish())
}

/// Durably puts a new segment in the place of the damaged one, without what the patch is missing.
pub(super) async fn rewrite(
    partition: &Partition,
    damaged: &DamagedSegment,
    patch: &Arc<Patch>,
) -> Result<Healed, HealError> {
    if let Some(roll) = partition.mutate(|state| state.replica.begin_roll_past(damaged)) {
        partition.run(IoClass::Background, roll).await?;
    }
    if let Some(checkpoint) = partition.mutate(|state| state.replica.begin_checkpoint()) {
        partition.run(IoClass::Background, checkpoint).await?;
    }
    let rewrite = partition.mutate(|state| state.replica.begin_rewrite(patch));
    let (outcome, mut rewrite) = write(partition, rewrite.ok_or(HealError::Busy)?).await;
    let healed = outcome.and_then(|()| {
        partition.mutate(|state| state.replica.end_rewrite(&mut rewrite)).ok_or(HealError::Busy)
    });
    // It may have a file to unlink.
    partition.data_dir().run(IoClass::Background, move || drop(rewrite)).await;
    partition.finish_removal(IoClass::Background).await?;
    healed
}

async fn write(
    partition: &Partition,
    mut rewrite: SegmentRewrite,
) -> (Result<(), HealError>, SegmentRewrite) {
    let (data_dir, mut outcome) = (partition.data_dir(), Ok(()));
    while outcome.is_ok() && !rewrite.is_done() {
        let written;
        (written, rewrite) =
            data_dir.run(IoClass::Background, move || (rewrite.step(), rewrite)).await;
        outcome = async {
            let written = written?;
            pace(written as u64).await;
            // It may dip into the reserve, since it gives back as much as it takes.
            Ok(data_dir.claim_space(written, Space::Reserve).await?)
        }
        .await;
    }
    (outcome, rewrite)
}
