//! The broker's files, and how their bytes reach a socket, as outside tools see them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kafka_protocol::records::Compression;
use nix::sys::signal::Signal;
use ottla_harness::wire::batch::Batch;
use ottla_harness::wire::{TIMEOUT, request};
use ottla_harness::{Process, find_tool, output, tail, target_dir, wait_for};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::compare::Expected;
use crate::drivers::consumer_group::{ConsumerGroup, Protocol, see_settled};
use crate::drivers::{Driver, Library};
use crate::raw::lifecycle::{COMPACTED, append_later, see_compacted};
use crate::run::Run;

pub(crate) fn large_fetches_use_sendfile(run: &mut Run) -> Result<()> {
    const VALUE_BYTES: usize = 900_000;
    let topic = run.topic("t", 1, &[])?;
    run.append(&topic, 0, run.batch(&[&"x".repeat(VALUE_BYTES)]))?;

    let log = NamedTempFile::new_in(target_dir())?;
    let mut strace = Command::new(find_tool("strace", "strace")?);
    strace.args(["-f", "-e", "trace=sendfile", "-p", &run.broker()?.process()?.id().to_string()]);
    let mut strace = Process::spawn(strace.stderr(log.reopen()?))?;
    wait_for("strace to attach", TIMEOUT, || {
        let said = fs::read_to_string(&log)?;
        let advice = "it needs the right to trace (root, or kernel.yama.ptrace_scope=0)";
        ensure!(strace.status()?.is_none(), "strace ended; {advice}:\n{}", tail(&said));
        Ok(said.contains("attached").then_some(()))
    })?;
    run.ask("a large fetch", 12, &request::fetch(&topic, 0), "ok ok batches=1")?;

    // The reply can arrive before strace has reported the call that sent it.
    let sent = wait_for("sendfile to carry the whole batch", TIMEOUT, || {
        let trace = fs::read_to_string(&log)?;
        let calls = trace.lines().filter(|line| line.contains("sendfile"));
        let sent: usize =
            calls.filter_map(|call| call.rsplit_once(" = ")?.1.parse::<usize>().ok()).sum();
        Ok((sent >= VALUE_BYTES).then_some(sent))
    })?;
    run.see("bytes that went by sendfile", sent, (VALUE_BYTES + 72).to_string());
    strace.end(Signal::SIGINT).map(drop)
}

pub(crate) fn kafkas_dump_tool_reads_segments(run: &mut Run) -> Result<()> {
    use Compression::{Gzip, Lz4, None, Snappy, Zstd};
    const BATCHES: i64 = 1500;
    let topic = run.topic("t", 1, &["segment.bytes=1048576"])?;
    let mut connection = run.connect()?;
    let codecs = [None, None, Gzip, None, Snappy, None, Lz4, None, Zstd];
    for (n, codec) in (0..BATCHES).zip(codecs.into_iter().cycle()) {
        let size = if codec == None { 1300 } else { 40 };
        let records = (0..3).map(|i| (run.time(10 * n + i), format!("{n:size$}")));
        connection.call(9, &request::produce(&topic, Batch::new(codec, records)).with_acks(1))?;
    }
    run.see_ends("written", &topic, &[3 * BATCHES])?;
    let status = run.broker()?.stop()?;
    let why = "a JVM that ends on SIGTERM reports the signal";
    run.see("a clean stop", status, Expected::different("status: 143", "status: 0", why));

    let directory = run.broker()?.data().join(format!("{}-0", topic.name));
    let [logs, indexes, time_indexes] =
        ["log", "index", "timeindex"].map(|kind| files(&directory, kind));
    let (logs, indexes) = (logs?, [indexes?, time_indexes?].concat());
    let names: Vec<_> = logs.iter().filter_map(|log| log.file_name()?.to_str()).collect();
    run.see(
        "segments",
        format!("{}: {}", names.len(), names.join(" ")),
        "4: 00000000000000000000.log",
    );
    run.see("index files", indexes.len(), "8");

    let dumped = dump(run, &["--deep-iteration"], &[logs, indexes.clone()].concat())?;
    let lines = |start: &'static str| dumped.lines().filter(move |line| line.starts_with(start));
    let valid = lines("baseOffset:").filter(|line| line.ends_with("isvalid: true")).count();
    run.see("valid batches", valid, BATCHES.to_string());
    run.see("records", lines("| offset:").count(), (3 * BATCHES).to_string());
    // Each line holds a whole header, with the batch's position and size. The CRC covers the
    // times, which differ from run to run.
    let headers = lines("baseOffset:").map(|line| {
        let words: Vec<_> = line.split(' ').collect();
        let fields = words.chunks(2).filter(|field| !["CreateTime:", "crc:"].contains(&field[0]));
        fields.map(|field| field.concat()).collect::<Vec<_>>().join(" ")
    });
    let headers: Vec<_> = headers.collect();
    run.see("the last header", headers.last().context("nothing was dumped")?, "lastOffset:4499");
    let digest = crc32c::crc32c(headers.concat().as_bytes());
    run.see("all headers", format!("digest {digest:08x}"), "digest");
    for (label, start) in [("offset index", "offset:"), ("time index", "timestamp:")] {
        run.see(
            &format!("the {label} has hundreds of entries"),
            lines(start).count() > 300,
            "true",
        );
    }
    let checked = dump(run, &["--index-sanity-check"], &indexes)?;
    run.see(
        "indexes that pass the sanity check",
        checked.matches("passed sanity check").count(),
        "8",
    );
    Ok(())
}

pub(crate) fn kafkas_dump_tool_reads_compacted_logs_and_groups(run: &mut Run) -> Result<()> {
    let driver = Driver::start(run, Library::Java)?;
    let mut groups = [
        ConsumerGroup::new(run, "old", Protocol::Eager)?,
        ConsumerGroup::new(run, "new", Protocol::Uniform)?,
    ];
    for group in &mut groups {
        group.write(run)?;
        group.join(&driver, "a")?;
    }
    let topic = run.topic("t", 1, &COMPACTED)?;
    append_later(run, &topic, Compression::Gzip, &["a=1", "b=1", "c=1", "a=2"])?;
    append_later(run, &topic, Compression::Lz4, &["a=3", "b", "a=4"])?;
    see_compacted(run, "compacted", &topic, "2:c=1 5:b=NULL 6:a=4")?;
    see_settled(run, "a member reads", &groups, "a:6")?;
    drop(driver);
    run.broker()?.stop()?;

    let data = run.broker()?.data();
    let directory = data.join(format!("{}-0", topic.name));
    let all = ["log", "index", "timeindex"].map(|kind| files(&directory, kind));
    let all = all.into_iter().collect::<Result<Vec<_>>>()?.concat();
    // The records after offset 6 only made the cleaner run, and it may have taken some of them too.
    let dumped = dump_with_gaps(run, &["--print-data-log"], &all, |gap| {
        let before = gap.split_once(" is followed by ").and_then(|(it, _)| it.parse::<i64>().ok());
        gap == "2 is followed by 5" || before.is_some_and(|offset| offset >= 6)
    })?;
    run.see("invalid batches", dumped.matches("isvalid: false").count(), "0");
    let kept =
        ["offset:", "baseOffset:", "lastOffset:", "count:", "compresscodec:", "key:", "payload:"];
    let lines =
        dumped.lines().filter(|line| line.starts_with("baseOffset:") || line.starts_with('|'));
    let fields = lines.take(5).map(|line| {
        let words = Vec::from_iter(line.split(' '));
        Vec::from_iter(words.windows(2).filter(|pair| kept.contains(&pair[0])).map(<[_]>::concat))
            .join(" ")
    });
    let expected = "baseOffset:0 lastOffset:3 count:1 compresscodec:gzip offset:2 key:c payload:1 \
        baseOffset:4 lastOffset:6 count:2 compresscodec:lz4 offset:5 key:b offset:6 key:a payload:4";
    run.see("batches keep their range and codec", Vec::from_iter(fields).join("; "), expected);
    see_group_records(run, &data)
}

/// Observes the last record of each key that Kafka's decoder finds for this scenario's groups.
fn see_group_records(run: &mut Run, data: &Path) -> Result<()> {
    let logs = (0..3).map(|index| files(&data.join(format!("__consumer_offsets-{index}")), "log"));
    let logs = logs.collect::<Result<Vec<_>>>()?.concat();
    let dumped = dump(run, &["--offsets-decoder"], &logs)?;
    run.see("records that cannot be decoded", dumped.matches("Error at offset").count(), "0");
    let mut latest = BTreeMap::new();
    for line in dumped.lines().filter(|line| line.contains(&run.name(""))) {
        let record = line.split_once(" key: ").and_then(|(_, rest)| rest.split_once(" payload: "));
        if let Some((key, value)) = record.filter(|(_, value)| *value != "<DELETE>") {
            let (key, value): (Value, Value) =
                (serde_json::from_str(key)?, serde_json::from_str(value)?);
            let kind = key["type"].as_str().context("a key has no type")?.to_owned();
            latest.insert(kind, value["data"].clone());
        }
    }
    // The other fields hold times, random ids, and epochs that depend on who was quicker.
    for (kind, what, fields, expected) in [
        ("1", "an offset", &["/offset", "/leaderEpoch", "/metadata"][..], "5 0"),
        (
            "2",
            "a classic group",
            &[
                "/protocolType",
                "/protocol",
                "/members/0/clientId",
                "/members/0/sessionTimeout",
                "/members/0/subscription/topics",
                "/members/0/assignment/assignedPartitions",
            ],
            "consumer range a 6000 old 0 1 2 3 4 5",
        ),
        (
            "5",
            "a member",
            &["/clientId", "/clientHost", "/subscribedTopicNames"],
            "a /127.0.0.1 new",
        ),
        ("7", "its target", &["/topicPartitions/0/partitions"], "0 1 2 3 4 5"),
        ("8", "its assignment", &["/state", "/assignedPartitions/0/partitions"], "0 0 1 2 3 4 5"),
    ] {
        let value = latest.get(kind).unwrap_or(&Value::Null);
        let found =
            fields.iter().map(|field| value.pointer(field).unwrap_or(&Value::Null).to_string());
        run.see(what, Vec::from_iter(found).join(" ").replace('"', ""), expected);
    }
    Ok(())
}

fn files(directory: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

fn dump(run: &Run, flags: &[&str], files: &[PathBuf]) -> Result<String> {
    dump_with_gaps(run, flags, files, |_| false)
}

/// `is_compacted` tells the gaps between offsets that the cleaner is expected to have left.
fn dump_with_gaps(
    run: &Run,
    flags: &[&str],
    files: &[PathBuf],
    is_compacted: fn(&str) -> bool,
) -> Result<String> {
    let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    let mut tool = run.kafka()?.tool("org.apache.kafka.tools.DumpLogSegments");
    let (stdout, stderr) = output(tool.args(flags).arg("--files").arg(files.join(",")), b"")?;
    // The tool exits with 0 whatever it finds, and lists mismatches on stderr. The JVM's warnings
    // go there too, and so does a false gap before the first record of each later segment.
    let harmless = ["WARNING:", "Non-consecutive offsets in", "  -1 is followed by"];
    let is_harmless = |line: &str| {
        line.is_empty() || is_compacted(line.trim()) || harmless.iter().any(|h| line.starts_with(h))
    };
    ensure!(stderr.lines().all(is_harmless), "DumpLogSegments complained:\n{}", tail(&stderr));
    ensure!(!stdout.contains("invalid bytes"), "DumpLogSegments found stray bytes in a segment");
    Ok(stdout)
}
