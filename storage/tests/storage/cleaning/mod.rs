//! Retention, the deletion of records, and compaction.

mod compaction;
mod faults;
mod healing;
mod history;
mod retention;
mod scale;
mod transactions;
mod workload;

use ottla_record::{Batch, BatchBuilder, Compression, ValidBatch};
use ottla_storage::{Blocking, Compaction, Error, Log, Offset, Read};

use crate::fixtures::{END, bytes};

/// A record as a consumer sees it. A tombstone has no value.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Seen {
    offset: Offset,
    time_ms: i64,
    key: Vec<u8>,
    value: Option<Vec<u8>>,
}

fn keyed(time_ms: i64, records: &[(&str, Option<&str>)]) -> ValidBatch {
    let mut builder = BatchBuilder::new(Compression::None);
    for (key, value) in records {
        builder.push(time_ms, Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    }
    builder.finish().unwrap()
}

/// One fetch from `from`: its records, and where the next fetch begins.
fn fetch(read: &Read, from: Offset) -> Result<(Vec<Seen>, Offset), Error> {
    let region = read.region(usize::MAX, true, Blocking::Allowed)?;
    let bytes = bytes(&region.expect("a reader short of the end is given a batch"))?;
    let (mut rest, mut seen, mut next) = (&bytes[..], Vec::new(), from);
    while !rest.is_empty() {
        let batch = Batch::parse(rest).unwrap();
        batch.verify_checksum().unwrap();
        assert!(batch.header().next_offset() > next, "a batch takes the reader nowhere");
        let records = batch.records(usize::MAX).unwrap();
        let records = records.iter().map(Result::unwrap).filter(|record| record.offset() >= from);
        seen.extend(records.map(|record| Seen {
            offset: record.offset(),
            time_ms: record.timestamp(),
            key: record.key().unwrap_or_default().to_vec(),
            value: record.value().map(<[u8]>::to_vec),
        }));
        (rest, next) = (&rest[batch.header().size()..], batch.header().next_offset());
    }
    Ok((seen, next))
}

/// Reads to the end as a consumer does.
fn consume(log: &Log, mut from: Offset) -> Result<Vec<Seen>, Error> {
    let mut all = Vec::new();
    while from < log.end_offset() {
        let (seen, next) = fetch(&log.read_from(from, END)?, from)?;
        all.extend(seen);
        from = next;
    }
    Ok(all)
}

fn finish_removal(log: &mut Log) -> Result<(), Error> {
    while let Some(job) = log.begin_removal() {
        log.finish(job.run()?);
    }
    Ok(())
}

fn finish_round(log: &mut Log, mut round: Compaction) -> Result<(), Error> {
    while !round.is_done() {
        round.step()?;
        log.swap_in(&mut round);
        finish_removal(log)?;
    }
    Ok(())
}

/// Runs rounds until none is due, and counts them.
fn compact(log: &mut Log, bound: Offset, now_ms: i64, key_bytes: usize) -> Result<usize, Error> {
    compact_spilling(log, bound, now_ms, key_bytes, 0)
}

fn compact_spilling(
    log: &mut Log,
    bound: Offset,
    now_ms: i64,
    key_bytes: usize,
    spill_bytes: u64,
) -> Result<usize, Error> {
    for rounds in 0..1000 {
        let Some(mut round) = log.begin_compaction(bound, now_ms, key_bytes) else {
            return Ok(rounds);
        };
        round.allow_spill(spill_bytes);
        finish_round(log, round)?;
    }
    panic!("compaction never comes to rest")
}

/// Closes the active segment, if it has waited longer than the policy's greatest lag.
fn roll_if_overdue(log: &mut Log, now_ms: i64) -> Result<(), Error> {
    if let Some(job) = log.begin_overdue_roll(now_ms) {
        log.finish(job.run()?);
    }
    Ok(())
}
