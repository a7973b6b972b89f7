//! Fetch: ranges, epochs, size limits and waiting.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kafka_protocol::messages::FetchRequest;
use ottla_harness::wire::request::{self, fetch, fetch_from, position};
use ottla_harness::wire::{Connection, Topic, error_name};
use uuid::Uuid;

use crate::run::Run;
use crate::show::Show;

/// A wait that every scenario ends early.
pub(super) const LONG_WAIT_MS: i32 = 20_000;

pub(crate) fn offsets_in_and_out_of_range(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    run.ask("an empty log", 12, &fetch(t, 0), "ok ok hw=0 batches=0")?;
    run.append(t, 0, run.batch(&["a", "b", "c"]))?;
    run.append(t, 0, run.batch(&["d"]))?;
    run.ask("inside a batch", 12, &fetch(t, 1), "hw=4 batches=2 0..3 3..4")?;
    run.ask("at a batch", 12, &fetch(t, 3), "hw=4 batches=1 3..4")?;
    run.ask("at the end", 12, &fetch(t, 4), "ok ok hw=4 batches=0")?;
    run.ask("read committed", 12, &fetch(t, 3).with_isolation_level(1), "lso=4 batches=1")?;
    run.ask("read committed at the end", 12, &fetch(t, 4).with_isolation_level(1), "batches=0")?;
    for offset in [5, -1, i64::MAX] {
        let beyond = fetch(t, offset).with_max_wait_ms(LONG_WAIT_MS);
        run.ask(&format!("offset {offset}"), 12, &beyond, "OFFSET_OUT_OF_RANGE batches=0")?;
    }
    let twice = fetch_from(t, [position(0, 0), position(0, 3)]);
    run.ask("a partition named twice", 12, &twice, "batches=1 3..4")?;
    run.ask("no partitions", 12, &FetchRequest::default(), "ok")
}

pub(crate) fn unknown_targets(run: &mut Run) -> Result<()> {
    let (t, missing) = (&run.topic("t", 1, &[])?, &run.missing_topic());
    run.append(t, 0, run.batch(&["a"]))?;
    let unknown = "UNKNOWN_TOPIC_OR_PARTITION hw=-1 batches=0";
    run.ask("topic", 4, &fetch(missing, 0), unknown)?;
    run.ask("topic", 12, &fetch(missing, 0), unknown)?;
    run.ask("topic id", 13, &fetch(missing, 0), "UNKNOWN_TOPIC_ID hw=-1 batches=0")?;
    let zero = Topic { id: Uuid::nil(), ..missing.clone() };
    run.ask("the zero id", 13, &fetch(&zero, 0), "UNKNOWN_TOPIC_ID")?;
    for version in [12, 16] {
        let mixed = fetch_from(t, [position(1, 0), position(0, 0), position(-1, 0)]);
        run.ask("partitions", version, &mixed, format!("{unknown} ok a {unknown}"))?;
    }
    Ok(())
}

pub(crate) fn leader_epochs(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    run.append(t, 0, run.batch(&["a", "b"]))?;
    let in_epoch = |epoch| fetch_from(t, [position(0, 0).with_current_leader_epoch(epoch)]);
    run.ask("the current epoch", 12, &in_epoch(0), "ok ok a b")?;
    for version in [9, 12, 16] {
        run.ask("a newer epoch", version, &in_epoch(1), "UNKNOWN_LEADER_EPOCH batches=0")?;
    }
    let after = |offset, epoch| fetch_from(t, [position(0, offset).with_last_fetched_epoch(epoch)]);
    run.ask("last fetched in this epoch", 12, &after(1, 0), "ok ok a b")?;
    run.ask(
        "last fetched past this epoch's end",
        12,
        &after(5, 0),
        "diverging_epoch=0 diverging_end=2",
    )?;
    run.ask("last fetched in an unknown epoch", 12, &after(1, 3), "OFFSET_OUT_OF_RANGE")
}

pub(crate) fn restart_fences_the_old_epoch(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    run.append(t, 0, run.batch(&["a"]))?;
    run.crash_broker()?;
    run.await_topic("t")?;
    let metadata = run.call(12, &request::metadata(&[&t.name]))?;
    let partition = metadata.topics.iter().flat_map(|topic| &topic.partitions).next();
    let epoch = partition.context("the partition is gone")?.leader_epoch;
    run.see("the epoch rose", epoch > 0, "true");

    let in_epoch = |epoch| fetch_from(t, [position(0, 0).with_current_leader_epoch(epoch)]);
    run.ask("fetch in the new epoch", 12, &in_epoch(epoch), "ok ok a")?;
    run.ask("fetch in the old epoch", 12, &in_epoch(0), "FENCED_LEADER_EPOCH batches=0")?;
    // By how much the epoch rises is each broker's own affair.
    let hinted = run.call(16, &in_epoch(0))?.show(&run.names);
    let hinted = hinted.replace(&format!("leader_epoch={epoch}"), "leader_epoch=new");
    run.see("fetch in the old epoch (v16)", hinted, "endpoints=1 leader=self leader_epoch=new");
    let stale = request::lookup(0, request::LATEST).with_current_leader_epoch(0);
    let lookup = request::list_offsets_in(t, [stale]);
    run.ask("lookup in the old epoch", 7, &lookup, "FENCED_LEADER_EPOCH offset=-1")?;
    run.ask("lookup of an old record", 7, &request::list_offsets(t, -2), "ok offset=0 epoch=0")
}

pub(crate) fn size_limits(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 2, &[])?;
    let batch = run.batch(&[&"x".repeat(1000)]);
    let size = i32::try_from(batch.clone().into_vec().len())?;
    for partition in [0, 0, 0, 1, 1, 1] {
        run.append(t, partition, batch.clone())?;
    }
    let limited = |order: [i32; 2], each: i32, total: i32| {
        let positions = order.map(|index| position(index, 0).with_partition_max_bytes(each));
        fetch_from(t, positions).with_max_bytes(total)
    };
    for (label, fetch, [first, second]) in [
        ("two batches each", limited([0, 1], 2 * size, 9 * size), [2, 2]),
        ("a byte short of two each", limited([0, 1], 2 * size - 1, 9 * size), [1, 1]),
        ("four in all", limited([0, 1], 9 * size, 4 * size), [3, 1]),
        ("one byte each: the first batch is whole", limited([0, 1], 1, 9 * size), [1, 0]),
        ("one byte in all", limited([0, 1], 9 * size, 1), [1, 0]),
        ("no bytes at all", limited([0, 1], 0, 0), [1, 0]),
        ("the request's order decides", limited([1, 0], 1, 1), [0, 1]),
    ] {
        run.ask(label, 12, &fetch, format!("t/0 ok batches={first} t/1 ok batches={second}"))?;
    }
    let idle_first = fetch_from(t, [position(0, 3), position(1, 0)]).with_max_bytes(1);
    run.ask("an idle partition does not use up the first batch", 12, &idle_first, "t/1 batches=1")
}

/// Observes the answer to a fetch that was sent at `since`, and whether it took `wait_ms`.
fn see_answer(
    run: &mut Run,
    label: &str,
    connection: &mut Connection,
    (since, wait_ms): (Instant, i32),
    expected: &str,
) -> Result<()> {
    let answer = connection.receive::<FetchRequest>(12)?.show(&run.names);
    let timing = match since.elapsed().as_millis() as i64 - i64::from(wait_ms) {
        ..-20 => "early",
        2001.. if run.is_timed() => "late",
        _ => "on-time",
    };
    run.see(label, format!("{timing} {answer}"), expected);
    Ok(())
}

/// Sends `fetch`, does `meanwhile`, and observes the answer.
pub(super) fn park(
    run: &mut Run,
    label: &str,
    fetch: &FetchRequest,
    meanwhile: impl FnOnce(&Run) -> Result<()>,
    expected: &str,
) -> Result<()> {
    let mut connection = run.connect()?;
    let since = Instant::now();
    connection.send(12, fetch)?;
    // No broker shows that a fetch has parked. If it has not parked by now, the answer is the same.
    thread::sleep(Duration::from_millis(200));
    meanwhile(run)?;
    see_answer(run, label, &mut connection, (since, fetch.max_wait_ms), expected)
}

pub(crate) fn long_poll_waits(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 2, &[])?;
    park(run, "idle", &fetch(t, 0).with_max_wait_ms(500), |_| Ok(()), "on-time batches=0")?;
    let both = fetch_from(t, [position(0, 0), position(1, 0)]).with_max_wait_ms(LONG_WAIT_MS);
    let write = |run: &Run| run.append(t, 1, run.batch(&["a"]));
    park(run, "a write ends the wait", &both, write, "early t/0 batches=0 t/1 batches=1 a")?;
    let misdirected = fetch_from(t, [position(0, 0), position(2, 0)]).with_max_wait_ms(1000);
    park(
        run,
        "beside an unknown partition",
        &misdirected,
        |_| Ok(()),
        "on-time UNKNOWN_TOPIC_OR_PARTITION",
    )?;
    let beyond = fetch_from(t, [position(0, 0), position(1, 9)]).with_max_wait_ms(LONG_WAIT_MS);
    park(run, "beside an offset out of range", &beyond, |_| Ok(()), "early OFFSET_OUT_OF_RANGE")
}

pub(crate) fn min_bytes(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    let wanting = |bytes, wait| fetch(t, 0).with_min_bytes(bytes).with_max_wait_ms(wait);
    park(run, "none wanted", &wanting(0, LONG_WAIT_MS), |_| Ok(()), "early batches=0")?;
    let little = |run: &Run| run.append(t, 0, run.batch(&["a"]));
    park(run, "too little comes", &wanting(1000, 1500), little, "on-time batches=1")?;
    let plenty = |run: &Run| run.append(t, 0, run.batch(&[&"x".repeat(1000)]));
    park(run, "enough comes", &wanting(1000, LONG_WAIT_MS), plenty, "early batches=2")
}

pub(crate) fn deletion_ends_a_wait(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 1, &[])?;
    let mut connection = run.connect()?;
    let since = Instant::now();
    connection.send(12, &fetch(t, 0).with_max_wait_ms(LONG_WAIT_MS))?;
    thread::sleep(Duration::from_millis(200));
    run.connect()?.delete_topic(t)?;
    let answer = connection.receive::<FetchRequest>(12)?.context("closed")?;
    run.see("answered early", since.elapsed() < Duration::from_secs(10), "true");
    // Which of the two it is depends on how far the deletion has got.
    let mut errors = answer.responses.iter().flat_map(|t| &t.partitions).map(|p| p.error_code);
    let error = error_name(errors.next().context("no partition was named")?);
    let gone = ["UNKNOWN_TOPIC_OR_PARTITION", "NOT_LEADER_OR_FOLLOWER"].contains(&error.as_str());
    run.see("with an error", if gone { "gone" } else { &error }, "gone");
    Ok(())
}
