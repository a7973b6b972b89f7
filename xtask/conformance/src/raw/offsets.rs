//! ListOffsets: lookups by time, and the negative times that have meanings of their own.

use anyhow::Result;
use kafka_protocol::records::Compression;
use ottla_harness::wire::batch::Batch;
use ottla_harness::wire::request::{LATEST, list_offsets, list_offsets_in, lookup};

use crate::run::Run;

const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const NOTHING: &str = "ok offset=-1 time=-1";

fn stamped(run: &Run, codec: Compression, times: &[i64]) -> Batch {
    Batch::new(codec, times.iter().map(|&ms| (run.time(ms), "v")))
}

pub(crate) fn lookups_see_records(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    run.append(t, 0, stamped(run, Compression::Gzip, &[10, 20, 30]))?;
    run.append(t, 0, stamped(run, Compression::None, &[15, 60, 40, 60]))?;
    run.append(t, 0, stamped(run, Compression::Lz4, &[50]))?;
    for (asked, offset, found) in [(0, 0, 10), (20, 1, 20), (25, 2, 30), (31, 4, 60), (50, 4, 60)] {
        let expected = format!("ok offset={offset} time=t+{found}");
        run.ask(&format!("t+{asked}"), 7, &list_offsets(t, run.time(asked)), expected)?;
    }
    run.ask("time 0", 7, &list_offsets(t, 0), "ok offset=0 time=t+10")?;
    run.ask("the first of the newest", 7, &list_offsets(t, MAX_TIMESTAMP), "ok offset=4 time=t+60")
}

pub(crate) fn nothing_has_its_own_value(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    run.ask("a time in an empty log", 7, &list_offsets(t, run.time(0)), NOTHING)?;
    run.ask("the newest in an empty log", 7, &list_offsets(t, MAX_TIMESTAMP), NOTHING)?;
    run.ask("the start of an empty log", 7, &list_offsets(t, EARLIEST), "ok offset=0 time=-1")?;
    run.ask("the end of an empty log", 7, &list_offsets(t, LATEST), "ok offset=0 time=-1")?;
    run.append(t, 0, stamped(run, Compression::None, &[10]))?;
    run.ask("after the newest record", 1, &list_offsets(t, run.time(11)), NOTHING)?;
    run.ask("after the newest record", 7, &list_offsets(t, run.time(11)), NOTHING)
}

pub(crate) fn special_times(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    run.append(t, 0, stamped(run, Compression::None, &[10, 30, 20]))?;
    for (label, time, since, expected) in [
        ("latest", LATEST, 1, "ok offset=3 time=-1"),
        ("earliest", EARLIEST, 1, "ok offset=0 time=-1"),
        ("max timestamp", MAX_TIMESTAMP, 7, "ok offset=1 time=t+30"),
        ("earliest local", -4, 8, "ok offset=0 time=-1"),
        ("latest tiered", -5, 9, NOTHING),
        ("earliest pending upload", -6, 11, NOTHING),
    ] {
        if since > 1 {
            run.ask(label, since - 1, &list_offsets(t, time), "UNSUPPORTED_VERSION offset=-1")?;
        }
        run.ask(label, since, &list_offsets(t, time), expected)?;
    }
    run.ask("time -7", 11, &list_offsets(t, -7), "UNSUPPORTED_VERSION offset=-1")?;
    run.ask("read committed", 7, &list_offsets(t, LATEST).with_isolation_level(1), "ok offset=3")
}

pub(crate) fn bad_lookups(run: &mut Run) -> Result<()> {
    let (t, missing) = (&run.topic("t", 2, &[])?, &run.missing_topic());
    let unknown = "UNKNOWN_TOPIC_OR_PARTITION offset=-1 time=-1";
    run.ask("unknown topic", 7, &list_offsets(missing, LATEST), unknown)?;
    let misdirected = list_offsets_in(t, [-1, 0, 2].map(|index| lookup(index, LATEST)));
    run.ask("unknown partitions", 7, &misdirected, format!("{unknown} ok {unknown}"))?;
    let twice = list_offsets_in(t, [lookup(0, LATEST), lookup(1, LATEST), lookup(0, EARLIEST)]);
    run.ask("a partition named twice", 7, &twice, "t/0 INVALID_REQUEST t/1 ok")?;
    let in_epoch = |epoch| list_offsets_in(t, [lookup(0, LATEST).with_current_leader_epoch(epoch)]);
    run.ask("the current epoch", 7, &in_epoch(0), "ok offset=0")?;
    run.ask("a newer epoch", 7, &in_epoch(1), "UNKNOWN_LEADER_EPOCH offset=-1")
}
