//! How records leave a log: DeleteRecords, retention and compaction.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::records::{Compression, RecordBatchDecoder};
use ottla_harness::wire::batch::{self, Batch, now_ms};
use ottla_harness::wire::request::{self, EARLIEST, LATEST, delete_records, fetch, list_offsets};
use ottla_harness::wire::{Topic, check};

use super::configs::{self, TOPIC};
use super::versions::advertised;
use crate::run::Run;

/// In ListOffsets, the time that stands for the greatest in the log.
const GREATEST: i64 = -3;

/// A topic that is compacted as soon as it can be.
pub(crate) const COMPACTED: [&str; 3] =
    ["cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0"];

/// Writes `records`, as [`Batch::keyed`] takes them, late enough to start a new segment.
pub(crate) fn append_later(
    run: &Run,
    topic: &Topic,
    codec: Compression,
    records: &[&str],
) -> Result<()> {
    thread::sleep(Duration::from_millis(150));
    run.append(topic, 0, Batch::keyed(codec, now_ms(), records))
}

/// The records of partition 0 as `offset:key=value`.
pub(crate) fn contents(run: &Run, topic: &Topic) -> Result<Vec<String>> {
    let start = run.call(7, &list_offsets(topic, EARLIEST))?.topics[0].partitions[0].offset;
    let (mut offset, end) = (start, run.connect()?.end_offsets(topic)?[0]);
    let text = |bytes: Option<Bytes>| bytes.map_or("NULL".into(), |b| b.escape_ascii().to_string());
    let mut contents = Vec::new();
    while offset < end {
        let partition =
            run.call(12, &fetch(topic, offset))?.responses.remove(0).partitions.remove(0);
        check(partition.error_code)?;
        let records = partition.records.unwrap_or_default();
        for batch in batch::split(&records) {
            let set = RecordBatchDecoder::decode(&mut Bytes::copy_from_slice(batch.0))?;
            let unread = set.records.into_iter().filter(|record| record.offset >= offset);
            contents
                .extend(unread.map(|r| format!("{}:{}={}", r.offset, text(r.key), text(r.value))));
        }
        let last = batch::split(&records).last();
        offset =
            last.with_context(|| format!("a reader is stuck at {offset} of {end}"))?.end_offset();
    }
    Ok(contents)
}

pub(crate) fn deleting_records(run: &mut Run) -> Result<()> {
    let (t, missing) = (&run.topic("t", 1, &[])?, &run.missing_topic());
    let records = (0..5).map(|n| (run.time(10 * n), n.to_string()));
    run.append(t, 0, Batch::new(Compression::None, records))?;
    for version in advertised(run, ApiKey::DeleteRecords)? {
        let offset = i64::from(version) + 1;
        run.ask(
            "one more",
            version,
            &delete_records(t, &[(0, offset)]),
            format!("ok start={offset}"),
        )?;
    }
    let (range, unknown) = ("OFFSET_OUT_OF_RANGE", "UNKNOWN_TOPIC_OR_PARTITION");
    run.ask("backwards", 2, &delete_records(t, &[(0, 1)]), "ok start=3")?;
    run.ask("past the end", 2, &delete_records(t, &[(0, 6)]), range)?;
    run.ask("a negative offset", 2, &delete_records(t, &[(0, -2)]), range)?;
    run.ask("a missing partition", 2, &delete_records(t, &[(1, 0)]), unknown)?;
    run.ask("a missing topic", 2, &delete_records(missing, &[(0, 0)]), unknown)?;
    run.ask("fetch before the start", 12, &fetch(t, 2), range)?;
    run.ask("fetch at the start", 12, &fetch(t, 3), "ok ok start=3 0..5")?;
    run.ask("the earliest", 7, &list_offsets(t, EARLIEST), "ok offset=3")?;
    run.ask("a deleted record's time", 7, &list_offsets(t, run.time(0)), "ok offset=3 time=t+30")?;
    run.ask("the greatest time", 7, &list_offsets(t, GREATEST), "ok offset=4 time=t+40")?;

    run.ask("everything", 2, &delete_records(t, &[(0, LATEST)]), "ok start=5")?;
    run.ask("a time in the emptied log", 7, &list_offsets(t, run.time(0)), "ok offset=-1 time=-1")?;
    run.ask("offsets go on", 12, &request::produce(t, run.batch(&["a"])), "ok base=5 start=5")?;
    let compacted = &run.topic("c", 1, &["cleanup.policy=compact"])?;
    run.ask("a compacted topic", 2, &delete_records(compacted, &[(0, 0)]), "POLICY_VIOLATION")
}

pub(crate) fn retention_by_time(run: &mut Run) -> Result<()> {
    // The records that `run` makes are an hour old.
    let (t, kept) = (&run.topic("t", 1, &[])?, &run.topic("kept", 1, &["retention.ms=-1"])?);
    run.append(kept, 0, run.batch(&["a"]))?;
    run.append(t, 0, run.batch(&["a", "b"]))?;
    run.ask("shorten it", 1, &configs::set(TOPIC, &t.name, &["retention.ms=600000"]), "ok")?;
    run.ask_soon("everything expires", 7, &list_offsets(t, EARLIEST), "ok offset=2")?;
    run.see_ends("the end stays", t, &[2])?;
    run.ask("fetch of an expired record", 12, &fetch(t, 0), "OFFSET_OUT_OF_RANGE")?;
    run.ask("a time in the emptied log", 7, &list_offsets(t, run.time(0)), "ok offset=-1 time=-1")?;
    run.ask("the greatest time in it", 7, &list_offsets(t, GREATEST), "ok offset=-1 time=-1")?;
    let fresh = Batch::new(Compression::None, [(now_ms(), "c")]);
    run.ask("offsets go on", 12, &request::produce(t, fresh), "ok base=2 start=2")?;
    run.ask("the other topic is whole", 12, &fetch(kept, 0), "ok ok start=0 a")
}

pub(crate) fn retention_by_size(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &["segment.bytes=1048576", "retention.bytes=1500000"])?;
    // Two fit in a segment. A segment goes only if the rest still reaches the limit.
    let batch = run.batch(&[&"x".repeat(400_000)]);
    (0..9).try_for_each(|_| run.append(t, 0, batch.clone()))?;
    run.ask_soon("two segments go", 7, &list_offsets(t, EARLIEST), "ok offset=4")?;
    run.ask("the rest is read", 12, &fetch(t, 4), "ok ok hw=9 start=4 4..5")
}

pub(crate) fn rolling_by_age(run: &mut Run) -> Result<()> {
    let (t, u) = (&run.topic("t", 1, &["segment.ms=100"])?, &run.topic("u", 1, &[])?);
    for (topic, expected) in [(t, "segments=2"), (u, "segments=1")] {
        append_later(run, topic, Compression::None, &["a=1"])?;
        append_later(run, topic, Compression::None, &["b=2"])?;
        let mut segments = 0;
        for file in fs::read_dir(run.data_dir()?.join(format!("{}-0", topic.name)))? {
            let path = file?.path();
            let is_log = path.extension().is_some_and(|found| found == "log");
            // By its name, since Ottla may not have written a record to its segment yet.
            let base = path.file_stem().and_then(|stem| stem.to_str()?.parse::<i64>().ok());
            segments += usize::from(is_log && base.is_some_and(|base| base < 2));
        }
        run.see("after two writes", format!("{} segments={segments}", topic.name), expected);
    }
    Ok(())
}

/// Observes the records of `topic` once there are as many as `expected` lists, but for key `tick`.
/// That key is written meanwhile, since Kafka cleans a log only when it has something new.
pub(crate) fn see_compacted(
    run: &mut Run,
    label: &str,
    topic: &Topic,
    expected: &str,
) -> Result<()> {
    let probe = |run: &Run| {
        append_later(run, topic, Compression::None, &["tick=0"])?;
        let mut records = contents(run, topic)?;
        records.retain(|record| !record.contains(":tick="));
        Ok(format!("records={} {}", records.len(), records.join(" ")))
    };
    run.see_soon(label, probe, &format!("records={} {expected}", expected.split(' ').count()))
}

pub(crate) fn compaction(run: &mut Run) -> Result<()> {
    for (short, setting, expected) in [
        ("lasting", "delete.retention.ms=86400000", "2:c=1 4:b=NULL 5:d=1 6:a=3"),
        ("brief", "delete.retention.ms=100", "2:c=1 5:d=1 6:a=3"),
    ] {
        let t = &run.topic(short, 1, &[&COMPACTED[..], &[setting]].concat())?;
        append_later(run, t, Compression::Gzip, &["a=1", "b=1", "c=1"])?;
        append_later(run, t, Compression::None, &["a=2"])?;
        append_later(run, t, Compression::Lz4, &["b", "d=1", "a=3"])?;
        see_compacted(run, &format!("with {setting}"), t, expected)?;
        run.ask("the start stays", 7, &list_offsets(t, EARLIEST), "ok offset=0")?;
        let keyless = request::produce(t, run.batch(&["a"]));
        run.ask("a record with no key", 12, &keyless, "INVALID_RECORD base=-1")?;
    }
    Ok(())
}

pub(crate) fn compaction_with_retention(run: &mut Run) -> Result<()> {
    let both = ["cleanup.policy=compact,delete", "retention.ms=600000"];
    let t = &run.topic("t", 1, &[&COMPACTED[1..], &both].concat())?;
    run.append(t, 0, Batch::keyed(Compression::None, run.time(0), &["old=1"]))?;
    run.ask_soon("an old key expires", 7, &list_offsets(t, EARLIEST), "ok offset=1")?;
    append_later(run, t, Compression::Zstd, &["a=1", "a=2", "b=1"])?;
    see_compacted(run, "new ones are compacted", t, "2:a=2 3:b=1")
}
