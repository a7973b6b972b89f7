//! Unchanged clients at work, with their default settings unless a scenario says otherwise.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use kafka_protocol::records::Compression;
use ottla_harness::BrokerKind;
use ottla_harness::wire::batch::{self, Batch, CODECS};
use ottla_harness::wire::{Topic, request};

use crate::drivers::records::{
    await_records, compressible, numbered, see_acknowledged, see_codec, see_read, stored,
};
use crate::drivers::{Driver, Kcat, Library};
use crate::raw::lifecycle::{COMPACTED, append_later, see_compacted};
use crate::run::Run;

const MILLION: usize = 1_000_000;

fn million(run: &mut Run, library: Library) -> Result<()> {
    let (driver, records) = (Driver::start(run, library)?, numbered(MILLION));
    let topic = run.topic("t", 1, &[])?;
    see_acknowledged(run, "written", MILLION, &driver.write(&topic, "", &records)?);
    see_read(run, "read", &records, &driver.read(&topic, MILLION)?);
    run.see_ends("and no more", &topic, &[MILLION as i64])
}

pub(crate) fn java_million(run: &mut Run) -> Result<()> {
    million(run, Library::Java)
}

pub(crate) fn librdkafka_million(run: &mut Run) -> Result<()> {
    million(run, Library::Librdkafka)
}

pub(crate) fn kafka_python_million(run: &mut Run) -> Result<()> {
    million(run, Library::KafkaPython)
}

pub(crate) fn kcat_million(run: &mut Run) -> Result<()> {
    let (kcat, records) = (Kcat(run.address()), numbered(MILLION));
    let topic = run.topic("t", 1, &[])?;
    kcat.write(&topic, &[], &records)?;
    see_read(run, "read", &records, &kcat.read(&topic)?);
    Ok(())
}

pub(crate) fn acks(run: &mut Run) -> Result<()> {
    let (drivers, kcat, records) = (Driver::start_all(run)?, Kcat(run.address()), numbered(2000));
    for acks in ["acks=0", "acks=1", "acks=all"] {
        drivers.iter().try_for_each(|driver| see_round_trip(run, driver, acks))?;
        let topic = run.topic(&acks.replace('=', "-"), 1, &[])?;
        kcat.write(&topic, &["-X", acks], &records)?;
        await_records(run, &topic, records.len())?;
        see_read(run, &format!("kcat {acks}"), &records, &kcat.read(&topic)?);
    }
    Ok(())
}

/// Writes records under one `setting`, and reads them back.
pub(crate) fn see_round_trip(run: &mut Run, driver: &Driver, setting: &str) -> Result<()> {
    let (label, records) = (format!("{} {setting}", driver.library), numbered(2000));
    let topic = run.topic(&label.replace([' ', '='], "-"), 1, &[])?;
    let offsets = driver.write(&topic, setting, &records)?;
    if setting != "acks=0" {
        see_acknowledged(run, &label, records.len(), &offsets);
    }
    await_records(run, &topic, records.len())?;
    see_read(run, &label, &records, &driver.read(&topic, records.len())?);
    Ok(())
}

pub(crate) fn see_compression(run: &mut Run, driver: &Driver, codec: &str) -> Result<()> {
    let (label, records) = (format!("{}-{codec}", driver.library), compressible());
    let topic = run.topic(&label, 1, &[])?;
    driver.write(&topic, &format!("compression.type={codec}"), &records)?;
    see_codec(run, &label, &topic, codec)?;
    see_read(run, &label, &records, &driver.read(&topic, records.len())?);
    Ok(())
}

pub(crate) fn codecs(run: &mut Run) -> Result<()> {
    let (drivers, kcat, records) = (Driver::start_all(run)?, Kcat(run.address()), compressible());
    for codec in &CODECS[1..] {
        drivers.iter().try_for_each(|driver| see_compression(run, driver, codec))?;
        let label = format!("kcat-{codec}");
        let topic = run.topic(&label, 1, &[])?;
        kcat.write(&topic, &["-z", codec], &records)?;
        see_codec(run, &label, &topic, codec)?;
        see_read(run, &label, &records, &kcat.read(&topic)?);
    }
    Ok(())
}

/// Every client can read what the broker itself has compressed.
pub(crate) fn topic_codec(run: &mut Run) -> Result<()> {
    let (drivers, kcat, records) = (Driver::start_all(run)?, Kcat(run.address()), compressible());
    for (sent, kept) in [("zstd", "gzip"), ("none", "snappy"), ("snappy", "lz4"), ("lz4", "zstd")] {
        let topic = run.topic(kept, 1, &[&format!("compression.type={kept}")])?;
        kcat.write(&topic, &["-z", sent], &records)?;
        see_codec(run, &format!("sent as {sent}"), &topic, kept)?;
        see_all_read(run, kept, &drivers, &topic, &records)?;
    }
    Ok(())
}

fn see_all_read(
    run: &mut Run,
    label: &str,
    drivers: &[Driver],
    topic: &Topic,
    records: &[String],
) -> Result<()> {
    for driver in drivers {
        let read = driver.read(topic, records.len())?;
        see_read(run, &format!("{label}, read by {}", driver.library), records, &read);
    }
    see_read(run, &format!("{label}, read by kcat"), records, &Kcat(run.address()).read(topic)?);
    Ok(())
}

pub(crate) fn each_reads_what_the_others_wrote(run: &mut Run) -> Result<()> {
    let drivers = Driver::start_all(run)?;
    see_exchange(run, &drivers)
}

pub(crate) fn see_exchange(run: &mut Run, drivers: &[Driver]) -> Result<()> {
    let large = format!("large\t{}\t", "x".repeat(900_000));
    let shapes = [
        "key\tvalue\t",
        "NULL\tno key\t",
        "tombstone\tNULL\t",
        "NULL\tno key\twith=headers",
        "clé\t値\th=ü",
        // KafkaJS keeps the values of one name together.
        if drivers.iter().any(|driver| driver.library == Library::KafkaJs) {
            "key\tvalue\ta=1,a=2,b="
        } else {
            "key\tvalue\ta=1,b=,a=2"
        },
        &large,
    ];
    // Times run backwards, so that their deltas in a batch are negative.
    let records: Vec<_> = shapes
        .iter()
        .zip(0..)
        .map(|(shape, n)| format!("{}\t{shape}", run.time(100 - n)))
        .collect();
    for writer in drivers {
        let label = writer.library.to_string();
        let topic = run.topic(&label, 1, &[])?;
        writer.write(&topic, "", &records)?;
        see_all_read(run, &label, drivers, &topic, &records)?;
    }
    let (topic, records) = (run.topic("kcat", 1, &[])?, ["\tkey\tvalue\ta=1,a=2".to_owned()]);
    Kcat(run.address()).write(&topic, &["-H", "a=1", "-H", "a=2"], &records)?;
    see_all_read(run, "kcat", drivers, &topic, &records)
}

pub(crate) fn append_time(run: &mut Run) -> Result<()> {
    let record = [format!("{}\tkey\tvalue\t", run.time(5))];
    for driver in Driver::start_all(run)? {
        for (kind, time) in [("CreateTime", "t+5"), ("LogAppendTime", "now")] {
            let label = format!("{}-{kind}", driver.library);
            let topic = run.topic(&label, 1, &[&format!("message.timestamp.type={kind}")])?;
            driver.write(&topic, "", &record)?;
            let read = driver.read(&topic, 1)?.concat();
            let mut fields = read.split('\t').skip(1);
            let (seen_kind, seen_time) = fields.next().zip(fields.next()).context("no record")?;
            let seen = format!("{seen_kind} {}", run.names.time(seen_time.parse()?));
            run.see(&label, seen, format!("{kind} {time}"));
        }
    }
    Ok(())
}

pub(crate) fn time_lookups(run: &mut Run) -> Result<()> {
    let drivers = Driver::start_all(run)?;
    see_time_lookups(run, &drivers)
}

/// The first of `drivers` writes.
pub(crate) fn see_time_lookups(run: &mut Run, drivers: &[Driver]) -> Result<()> {
    let topic = run.topic("times", 1, &[])?;
    let records: Vec<_> = (0..5000).map(|n| format!("{}\tk\tv{n}\t", run.time(10 * n))).collect();
    // The only codec that KafkaJS has.
    let codec = if drivers[0].library == Library::KafkaJs { "gzip" } else { "lz4" };
    drivers[0].write(&topic, &format!("compression.type={codec}"), &records)?;
    for (ms, expected) in [(0, "0"), (31_415, "3142"), (49_990, "4999"), (49_991, "-1")] {
        for driver in drivers {
            let found = driver.call(format!("lookup {} {}", topic.name, run.time(ms)))?;
            run.see(&format!("{} t+{ms}", driver.library), found.concat(), expected);
        }
        run.see(
            &format!("kcat t+{ms}"),
            Kcat(run.address()).lookup(&topic, run.time(ms))?,
            expected,
        );
    }
    Ok(())
}

pub(crate) fn admin(run: &mut Run) -> Result<()> {
    for library in [Library::Java, Library::Librdkafka] {
        let driver = Driver::start(run, library)?;
        see_administration(run, &driver)?;
    }
    Ok(())
}

pub(crate) fn see_administration(run: &mut Run, driver: &Driver) -> Result<()> {
    let library = driver.library;
    let short = format!("made-by-{library}");
    let (name, list) = (run.name(&short), format!("list {}", run.name("made-")));
    driver.call(format!("create {name} 3 compression.type=gzip segment.bytes=1048576"))?;
    let topic = run.await_topic(&short)?;
    run.see_ends(&format!("{library} created"), &topic, &[0, 0, 0])?;
    run.append(&topic, 0, run.batch(&["a"]))?;
    see_codec(run, "with its settings", &topic, "gzip")?;
    run.see("listed", driver.call(list.clone())?.join(" "), short);
    driver.call(format!("delete {name}"))?;
    run.connect()?.await_deletion(&name)?;
    run.see("listed after deletion", driver.call(list)?.len(), "0");
    Ok(())
}

pub(crate) fn writing_through_a_crash(run: &mut Run) -> Result<()> {
    const COUNT: usize = 300_000;
    let records = numbered(COUNT);
    let (early, late) = records.split_at(COUNT * 2 / 3);
    let mut writers = Vec::new();
    // With more in flight, a retry can find that Kafka has forgotten its batch.
    let settings = match run.kind() {
        BrokerKind::Kafka => "enable.idempotence=true max.in.flight.requests.per.connection=1",
        BrokerKind::Ottla => "enable.idempotence=true",
    };
    for library in [Library::Java, Library::Librdkafka] {
        let (driver, topic) =
            (Driver::start(run, library)?, run.topic(&library.to_string(), 1, &[])?);
        driver.begin_write(&topic, settings)?;
        driver.feed(&early[..1])?;
        writers.push((driver, topic));
    }
    // Both are up before either gets going, so that the crash finds both in mid-stream.
    writers.iter().try_for_each(|(_, topic)| await_records(run, topic, 1))?;
    writers.iter().try_for_each(|(driver, _)| driver.feed(&early[1..]))?;
    writers.iter().try_for_each(|(_, topic)| await_records(run, topic, COUNT / 10))?;
    run.broker()?.kill()?;
    writers.iter().try_for_each(|(driver, _)| driver.feed(late))?;
    run.broker()?.ensure_running()?;
    for (driver, topic) in &writers {
        let label = driver.library.to_string();
        see_acknowledged(run, &label, COUNT, &driver.end_write()?);
        run.see_ends(&label, topic, &[COUNT as i64])?;
        see_read(run, &label, &records, &driver.read(topic, COUNT)?);
    }
    Ok(())
}

/// The broker expires producer state after a second here.
pub(crate) fn producer_outlives_its_state(run: &mut Run) -> Result<()> {
    let (driver, topic) = (Driver::start(run, Library::Java)?, run.topic("t", 1, &[])?);
    let records = numbered(2);
    driver.begin_write(&topic, "")?;
    driver.feed(&records[..1])?;
    await_records(run, &topic, 1)?;
    thread::sleep(Duration::from_secs(5));
    driver.feed(&records[1..])?;
    see_acknowledged(run, "before and after five idle seconds", 2, &driver.end_write()?);
    let ids = stored(run, &topic, |batch| i64::from_be_bytes(batch.field(batch::PRODUCER_ID)))?;
    run.see("under one producer id", ids.len() == 1 && !ids.contains(&-1), "true");
    Ok(())
}

/// A consumer that starts from the beginning steps over what retention and compaction removed.
pub(crate) fn each_reads_what_retention_and_compaction_leave(run: &mut Run) -> Result<()> {
    let drivers = Driver::start_all(run)?;
    let both = ["cleanup.policy=compact,delete", "retention.ms=600000"];
    let t = &run.topic("t", 1, &[&COMPACTED[1..], &both].concat())?;
    // The records that `run` makes are an hour old.
    run.append(t, 0, Batch::keyed(Compression::None, run.time(0), &["old=1"]))?;
    let earliest = request::list_offsets(t, request::EARLIEST);
    run.ask_soon("a record expires", 7, &earliest, "ok offset=1")?;
    append_later(run, t, Compression::Snappy, &["a=1", "b=1", "c=1", "a=2"])?;
    append_later(run, t, Compression::None, &["a=3"])?;
    append_later(run, t, Compression::Zstd, &["a=4", "b", "a=5"])?;
    let left = "3:c=1 7:b=NULL 8:a=5";
    see_compacted(run, "compacted", t, left)?;
    let mut readings = vec![("kcat".to_owned(), Kcat(run.address()).read(t)?)];
    for driver in &drivers {
        readings.push((driver.library.to_string(), driver.read(t, 3)?));
    }
    for (reader, lines) in readings {
        let records = lines.iter().take(3).map(|line| match Vec::from_iter(line.split('\t'))[..] {
            [offset, _, _, key, value, ..] => format!("{offset}:{key}={value}"),
            _ => line.clone(),
        });
        run.see(&reader, Vec::from_iter(records).join(" "), left);
    }
    Ok(())
}
