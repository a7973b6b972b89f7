//! What a broker makes of each kind of record batch. A refused batch leaves nothing behind.

use anyhow::Result;
use bytes::Bytes;
use kafka_protocol::records::Compression;
use ottla_harness::wire::batch::{self, Batch, now_ms};
use ottla_harness::wire::{Topic, request};

use crate::compare::Expected;
use crate::run::Run;
use crate::show::Show;

const CODECS: [(&str, Compression); 4] = [
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

fn write(
    run: &mut Run,
    topic: &Topic,
    label: &str,
    records: impl Into<Bytes>,
    expected: impl Into<Expected>,
) -> Result<()> {
    run.ask(label, 9, &request::produce(topic, records), expected)
}

fn undecodable() -> Expected {
    let why = "Kafka mostly passes its decoder's exception on as UNKNOWN_SERVER_ERROR";
    Expected::different("base=-1", "INVALID_RECORD base=-1", why)
}

pub(crate) fn bad_framing(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    let good = run.batch(&["a", "b"]).into_vec();
    let changed = |position: usize, bytes: &[u8]| {
        let mut changed = good.clone();
        changed[position..position + bytes.len()].copy_from_slice(bytes);
        changed
    };
    write(run, t, "wrong CRC", changed(good.len() - 2, b"x"), "CORRUPT_MESSAGE base=-1")?;
    write(run, t, "magic 0", changed(batch::MAGIC, &[0]), "INVALID_RECORD base=-1")?;
    write(run, t, "magic 1", changed(batch::MAGIC, &[1]), "INVALID_RECORD base=-1")?;
    write(run, t, "magic 3", changed(batch::MAGIC, &[3]), "CORRUPT_MESSAGE base=-1")?;
    write(run, t, "two batches", good.repeat(2), "INVALID_RECORD base=-1")?;
    write(run, t, "no bytes", Vec::new(), "INVALID_RECORD base=-1")?;
    let null =
        |run: &mut Run| Ok(run.call(9, &request::produce_to(t, [(0, None)]))?.show(&run.names));
    run.see_on_ottla("null", null, "INVALID_RECORD base=-1", "Kafka never answers")?;
    write(run, t, "10 bytes", good[..10].to_vec(), "INVALID_RECORD base=-1")?;
    write(run, t, "half a header", good[..30].to_vec(), "INVALID_RECORD base=-1")?;
    write(run, t, "last byte missing", good[..good.len() - 1].to_vec(), "INVALID_RECORD base=-1")?;
    write(run, t, "length -1", changed(batch::LENGTH, &[0xff; 4]), "CORRUPT_MESSAGE base=-1")?;
    write(run, t, "length 5", changed(batch::LENGTH, &[0, 0, 0, 5]), "CORRUPT_MESSAGE base=-1")?;
    run.see_ends("nothing was written", t, &[0])
}

pub(crate) fn bad_headers(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    let producer = super::idempotence::new_producer(run)?;
    let good = run.batch(&["a", "b"]);
    let count = |count: i32| good.clone().set(batch::RECORD_COUNT, count.to_be_bytes());
    let delta = |batch: Batch, delta: i32| batch.set(batch::LAST_OFFSET_DELTA, delta.to_be_bytes());
    let flags = |flags: u16| good.clone().set(batch::ATTRIBUTES, flags.to_be_bytes());
    let empty = delta(count(0), -1).edit(|bytes| bytes.truncate(batch::RECORDS));
    let moved = good.clone().set(batch::BASE_OFFSET, 7_i64.to_be_bytes());
    for (label, batch, expected) in [
        ("count above the last delta", count(3), "INVALID_RECORD"),
        ("count below the last delta", count(1), "INVALID_RECORD"),
        ("negative count", count(-1), "INVALID_RECORD"),
        ("count and delta above the records", delta(count(3), 2), "INVALID_RECORD"),
        ("count and delta below the records", delta(count(1), 0), "INVALID_RECORD"),
        ("no records", empty, "INVALID_RECORD"),
        ("base offset 7", moved, "INVALID_RECORD"),
        ("control flag", flags(0x20), "INVALID_RECORD"),
        ("a producer with sequence -1", good.clone().by(producer, 0, -1), "INVALID_RECORD"),
        (
            "transactional, no transaction",
            flags(0x10).by(producer, 0, 0),
            "TRANSACTIONAL_ID_AUTHORIZATION_FAILED",
        ),
        ("transactional, no producer", flags(0x10), "TRANSACTIONAL_ID_AUTHORIZATION_FAILED"),
    ] {
        write(run, t, label, batch, format!("{expected} base=-1"))?;
    }
    write(run, t, "codec 5", flags(5), undecodable())?;
    run.see_ends("nothing was written", t, &[0])?;
    let stamped = good.set(batch::LEADER_EPOCH, 9_i32.to_be_bytes());
    write(run, t, "a leader epoch of the producer's", stamped, "ok base=0")?;
    run.ask("is overwritten", 12, &request::fetch(t, 0), "ok ok 0..2 a b")
}

pub(crate) fn bad_records(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    // Each record here is 8 bytes: length, attributes, time delta, offset delta, key length, value
    // length, value, header count. The numbers are zigzag varints.
    let good = run.batch(&["a", "b"]);
    let second = |field: usize, byte: u8| good.clone().set(batch::RECORDS + 8 + field, [byte]);
    for (label, batch) in [
        ("a record longer than the batch", second(0, 100)),
        ("a record of negative length", second(0, 1)),
        ("a value longer than its record", second(5, 100)),
        ("a negative header count", second(7, 1)),
        ("a byte after the last record", good.clone().edit(|bytes| bytes.push(0))),
    ] {
        write(run, t, label, batch, "INVALID_RECORD base=-1")?;
    }
    for (name, codec) in CODECS {
        let good = run.compressed(codec, &["a", "b"]);
        let noise = good.clone().edit(|bytes| bytes[batch::RECORDS..].fill(0x55));
        write(run, t, &format!("{name}: noise"), noise, undecodable())?;
        let cut = good.clone().edit(|bytes| bytes.truncate((batch::RECORDS + bytes.len()) / 2));
        write(run, t, &format!("{name}: half the body"), cut, undecodable())?;
        let claimed = good
            .set(batch::RECORD_COUNT, 3_i32.to_be_bytes())
            .set(batch::LAST_OFFSET_DELTA, 2_i32.to_be_bytes());
        write(run, t, &format!("{name}: a record missing"), claimed, "INVALID_RECORD base=-1")?;
    }
    run.see_ends("nothing was written", t, &[0])?;
    let why = "Kafka stores a record whose offset lies outside its batch";
    let refused = Expected::different("ok", "INVALID_RECORD base=-1", why);
    write(run, t, "offset deltas 0 and 5", second(3, 10), refused)
}

pub(crate) fn too_large(run: &mut Run) -> Result<()> {
    let time = run.time(0);
    // A header and one record's own fields take 72 bytes when the value is about 1 MiB long.
    let sized = |bytes: usize| Batch::new(Compression::None, [(time, vec![b'x'; bytes - 72])]);
    let t = &run.topic("t", 1, &[])?;
    write(run, t, "a byte over the default limit", sized(1_048_589), "MESSAGE_TOO_LARGE base=-1")?;
    write(run, t, "exactly the default limit", sized(1_048_588), "ok base=0")?;

    let small = &run.topic("small", 1, &["max.message.bytes=1000"])?;
    write(run, small, "over the topic's limit", sized(2000), "MESSAGE_TOO_LARGE base=-1")?;
    let packed = Batch::new(Compression::Gzip, [(time, vec![b'x'; 50_000])]);
    write(run, small, "under it once compressed", packed.clone(), "ok base=0")?;

    let plain =
        &run.topic("plain", 1, &["max.message.bytes=1000", "compression.type=uncompressed"])?;
    write(run, plain, "over it once decompressed", packed, "MESSAGE_TOO_LARGE base=-1")?;

    let short = &run.topic("short", 1, &["segment.bytes=1048576", "max.message.bytes=3000000"])?;
    write(run, short, "larger than a segment", sized(2_000_000), "RECORD_LIST_TOO_LARGE base=-1")?;
    run.see_ends("nothing was written", short, &[0])
}

pub(crate) fn timestamps(run: &mut Run) -> Result<()> {
    let at = |times: &[i64]| Batch::new(Compression::None, times.iter().map(|&time| (time, "v")));
    let future = now_ms() + 2 * 3_600_000;
    let t = &run.topic("t", 1, &[])?;
    let early_and_late = at(&[run.time(0), future]);
    write(run, t, "two hours ahead", early_and_late, "INVALID_TIMESTAMP base=-1")?;
    let wrong_max =
        at(&[run.time(5), run.time(9), run.time(7)]).set(batch::MAX_TIMESTAMP, [0xff; 8]);
    write(run, t, "a wrong max timestamp", wrong_max, "ok base=0")?;
    run.ask("is recomputed", 12, &request::fetch(t, 0), "0..3 max=t+9")?;
    write(run, t, "no timestamp", at(&[-1]), "ok base=3")?;
    run.ask("stays none", 12, &request::fetch(t, 3), "3..4 max=-1")?;
    let claimed = at(&[run.time(0)]).set(batch::ATTRIBUTES, [0, 8]);
    write(run, t, "the append-time flag from a producer", claimed, "ok base=4")?;
    run.ask("is cleared", 12, &request::fetch(t, 4), "4..5 max=t+0")?;

    let strict = &run.topic("strict", 1, &["message.timestamp.before.max.ms=60000"])?;
    write(run, strict, "older than the topic allows", at(&[run.time(0)]), "INVALID_TIMESTAMP")?;

    let stamped = &run.topic("stamped", 1, &["message.timestamp.type=LogAppendTime"])?;
    write(run, stamped, "append time ignores the future", at(&[future]), "ok append_time=now")?;
    let gzip = run.compressed(Compression::Gzip, &["a"]);
    write(run, stamped, "append time on gzip", gzip, "ok append_time=now")?;
    let stored = "0..1 none flags=0x8 max=now 1..2 gzip flags=0x8 max=now";
    run.ask("is stored", 12, &request::fetch(stamped, 0), stored)?;
    let lookup = request::list_offsets(stamped, run.time(5));
    run.ask("and found", 7, &lookup, "ok offset=0 time=now")
}

pub(crate) fn zstd_on_old_versions(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    let write = request::produce(t, run.compressed(Compression::Zstd, &["a"]));
    run.ask("produce", 6, &write, "UNSUPPORTED_COMPRESSION_TYPE base=-1")?;
    run.ask("produce", 7, &write, "ok base=0")?;
    run.ask("fetch of a producer's zstd", 9, &request::fetch(t, 0), "ok 0..1 zstd a")?;
    run.ask("fetch of a producer's zstd", 10, &request::fetch(t, 0), "ok 0..1 zstd a")?;

    let z = &run.topic("z", 1, &["compression.type=zstd"])?;
    run.ask("produce to a zstd topic", 6, &request::produce(z, run.batch(&["a"])), "ok base=0")?;
    run.ask("fetch from a zstd topic", 9, &request::fetch(z, 0), "ok 0..1 zstd a")?;
    run.ask("fetch from a zstd topic", 10, &request::fetch(z, 0), "ok 0..1 zstd a")
}

pub(crate) fn topic_codec_recompresses(run: &mut Run) -> Result<()> {
    for setting in ["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"] {
        let topic = run.topic(setting, 1, &[&format!("compression.type={setting}")])?;
        let mut expected = String::new();
        for (name, codec) in [("none", Compression::None)].into_iter().chain(CODECS) {
            run.append(&topic, 0, run.compressed(codec, &["a", "b"]))?;
            expected += match setting {
                "producer" => name,
                "uncompressed" => "none",
                codec => codec,
            };
            expected += " a b ";
        }
        run.ask(setting, 12, &request::fetch(&topic, 0), expected)?;
    }
    Ok(())
}
