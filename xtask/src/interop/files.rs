//! The broker's files, and how their bytes reach a socket, as outside tools see them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kafka_protocol::records::Compression;
use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

use super::run::Run;
use super::verdict::Expected;
use crate::peers::{self, Process, find_tool, output, tail, wait_for};
use crate::wire::batch::Batch;
use crate::wire::{PATIENCE, request};

pub(super) fn large_fetches_use_sendfile(run: &mut Run) -> Result<()> {
    const VALUE_BYTES: usize = 900_000;
    let topic = run.topic("t", 1, &[])?;
    run.append(&topic, 0, run.batch(&[&"x".repeat(VALUE_BYTES)]))?;

    let log = NamedTempFile::new_in(peers::target())?;
    let mut strace = Command::new(find_tool("strace", "strace")?);
    strace.args(["-f", "-e", "trace=sendfile", "-p", &run.broker()?.process()?.id().to_string()]);
    let mut strace = Process::spawn(strace.stderr(log.reopen()?))?;
    wait_for("strace to attach", PATIENCE, || {
        let said = fs::read_to_string(&log)?;
        let advice = "it needs the right to trace (root, or kernel.yama.ptrace_scope=0)";
        ensure!(strace.status()?.is_none(), "strace ended; {advice}:\n{}", tail(&said));
        Ok(said.contains("attached").then_some(()))
    })?;
    run.ask("a large fetch", 12, &request::fetch(&topic, 0), "ok ok batches=1")?;

    // The reply can arrive before strace has reported the call that sent it.
    let sent = wait_for("sendfile to carry the whole batch", PATIENCE, || {
        let trace = fs::read_to_string(&log)?;
        let calls = trace.lines().filter(|line| line.contains("sendfile"));
        let sent: usize =
            calls.filter_map(|call| call.rsplit_once(" = ")?.1.parse::<usize>().ok()).sum();
        Ok((sent >= VALUE_BYTES).then_some(sent))
    })?;
    run.see("bytes that went by sendfile", sent, (VALUE_BYTES + 72).to_string());
    strace.end(Signal::SIGINT).map(drop)
}

pub(super) fn kafkas_dump_tool_reads_segments(run: &mut Run) -> Result<()> {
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
    run.see("a clean stop", status, Expected::apart("status: 143", "status: 0", why));

    let folder = run.broker()?.data().join(format!("{}-0", topic.name));
    let [logs, indexes, time_indexes] =
        ["log", "index", "timeindex"].map(|kind| files(&folder, kind));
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

fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

fn dump(run: &Run, flags: &[&str], files: &[PathBuf]) -> Result<String> {
    let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    let mut tool = run.kafka.tool("org.apache.kafka.tools.DumpLogSegments");
    let (stdout, stderr) = output(tool.args(flags).arg("--files").arg(files.join(",")), b"")?;
    // The tool exits with 0 whatever it finds, and lists mismatches on stderr. The JVM's warnings
    // go there too, and so does a false gap before the first record of each later segment.
    let harmless = ["WARNING:", "Non-consecutive offsets in", "  -1 is followed by"];
    let is_harmless = |line: &str| line.is_empty() || harmless.iter().any(|h| line.starts_with(h));
    ensure!(stderr.lines().all(is_harmless), "DumpLogSegments complained:\n{}", tail(&stderr));
    ensure!(!stdout.contains("invalid bytes"), "DumpLogSegments found stray bytes in a segment");
    Ok(stdout)
}
