//! Records in the form that drivers take, and checks of what became of them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use ottla_harness::wait_for;
use ottla_harness::wire::batch::{self, Stored};
use ottla_harness::wire::{Topic, request};

use crate::run::Run;

/// Records that differ from each other and compress well. The producer chooses their times.
pub(crate) fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("\tk{n}\tthe value of record {n}\t")).collect()
}

/// Observes whether `read` is `written`, at offsets from 0. A time left to the producer may be any.
pub(crate) fn see_read(run: &mut Run, label: &str, written: &[String], read: &[String]) {
    let matches = |offset: usize, written: &str, read: &str| {
        let (at, rest) = read.split_once('\t')?;
        let (_timestamp_type, record) = rest.split_once('\t')?;
        let record = if written.starts_with('\t') { &record[record.find('\t')?..] } else { record };
        Some(at.parse() == Ok(offset) && record == written)
    };
    let mut pairs = written.iter().zip(read).enumerate();
    let seen = match pairs.find(|(at, (written, read))| matches(*at, written, read) != Some(true)) {
        Some((offset, (written, read))) => format!("wrote {written:?} at {offset}, read {read:?}"),
        None => format!("{} records intact and in order", read.len()),
    };
    run.see(label, seen, format!("{} records intact and in order", written.len()));
}

pub(crate) fn see_acknowledged(run: &mut Run, label: &str, count: usize, offsets: &[String]) {
    let in_order = offsets.iter().zip(0_usize..).take_while(|(offset, n)| offset.parse() == Ok(*n));
    let seen = format!("{} acknowledged, {} at their own offsets", offsets.len(), in_order.count());
    run.see(label, seen, format!("{count} acknowledged, {count} at their own offsets"));
}

/// The distinct values that `property` takes over the batches in the first MiB of `topic`.
pub(crate) fn stored<T: Ord>(
    run: &Run,
    topic: &Topic,
    property: fn(Stored<'_>) -> T,
) -> Result<BTreeSet<T>> {
    let response = run.call(12, &request::fetch(topic, 0))?;
    let mut partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
    let records = partitions.next().and_then(|p| p.records).context("nothing was fetched")?;
    Ok(batch::split(&records).map(property).collect())
}

pub(crate) fn see_codec(run: &mut Run, label: &str, topic: &Topic, expected: &str) -> Result<()> {
    let codecs = Vec::from_iter(stored(run, topic, |batch| batch.codec())?);
    run.see(label, format!("stored={}", codecs.join("+")), format!("stored={expected}"));
    Ok(())
}

pub(crate) fn await_records(run: &Run, topic: &Topic, count: usize) -> Result<()> {
    wait_for(&format!("{count} records"), Duration::from_secs(120), || {
        Ok((run.connect()?.end_offsets(topic)?[0] >= count.try_into()?).then_some(()))
    })
}

/// Records that shrink even one at a time: clients send a batch plain if it would grow.
pub(crate) fn compressible() -> Vec<String> {
    (0..300).map(|n| format!("\tk{n}\t{}\t", format!("value {n} ").repeat(50))).collect()
}
