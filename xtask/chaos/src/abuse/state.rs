//! Floods of well-formed requests that each leave something behind, or cost much to check.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{GroupId, ProduceRequest, TransactionalId};
use kafka_protocol::records::Compression;
use ottla_harness::wire::batch::{self, Batch, now_ms};
use ottla_harness::wire::request::{self, text};
use ottla_harness::wire::{Connection, check, error_name, group, transaction};

use super::Target;

/// A node that accepts this many of anything counts as having no bound.
const MAX_ATTEMPTS: usize = 200_000;

/// Calls `attempt` with 0, 1, 2 and so on, until it gives an error code.
fn until_refused(
    target: &Target,
    mut attempt: impl FnMut(&mut Connection, usize) -> Result<i16>,
) -> Result<(usize, String)> {
    let mut connection = Connection::open(target.address)?;
    for number in 0..MAX_ATTEMPTS {
        match error_name(attempt(&mut connection, number)?).as_str() {
            "ok" | "COORDINATOR_LOAD_IN_PROGRESS" => {}
            refusal => return Ok((number, refusal.to_owned())),
        }
    }
    bail!("the node took {MAX_ATTEMPTS} and refused none")
}

pub(super) fn topics(target: &Target) -> Result<String> {
    let (hundreds, refusal) = until_refused(target, |connection, hundred| {
        let topics = (0..100).map(|n| request::new_topic(&format!("t{hundred}-{n}"), 1, &[]));
        let reply = connection.call(7, &request::create_topics(topics))?;
        Ok(reply.topics.iter().map(|it| it.error_code).max().unwrap_or(0))
    })?;
    Ok(format!("{} topics, then `{refusal}`", hundreds * 100))
}

pub(super) fn groups(target: &Target) -> Result<String> {
    let (count, refusal) = until_refused(target, |connection, number| {
        let commit = group::commit(&GroupId(text(&format!("g{number}"))), &target.topic, &[(0, 1)]);
        Ok(connection.call(8, &commit)?.topics[0].partitions[0].error_code)
    })?;
    Ok(format!("{count} groups, then `{refusal}`"))
}

pub(super) fn transactional_ids(target: &Target) -> Result<String> {
    let (count, refusal) = until_refused(target, |connection, number| {
        let id = TransactionalId(text(&format!("{number:0250}")));
        Ok(connection.call(4, &transaction::init(&id, 60_000))?.error_code)
    })?;
    Ok(format!("{count} ids of 250 bytes, then `{refusal}`"))
}

pub(super) fn producer_ids(target: &Target) -> Result<String> {
    const PRODUCERS: i32 = 10_000;
    let (mut connection, mut refused) = (Connection::open(target.address)?, 0);
    for _ in 0..PRODUCERS {
        let id = connection.call(4, &request::init_producer_id())?.producer_id.0;
        let batch = Bytes::from(Batch::new(Compression::None, [(now_ms(), "x")]).by(id, 0, 0));
        let everywhere = (0..target.topic.partitions).map(|index| (index, Some(batch.clone())));
        let reply = connection.call(9, &request::produce_to(&target.topic, everywhere))?;
        for answer in &reply.responses[0].partition_responses {
            match error_name(answer.error_code).as_str() {
                "NOT_ENOUGH_REPLICAS" => refused += 1,
                _ => check(answer.error_code)?,
            }
        }
    }
    // The flood must not keep a new producer out of a partition that it has left alone.
    let id = connection.call(4, &request::init_producer_id())?.producer_id.0;
    let batch = Batch::new(Compression::None, [(now_ms(), "x")]).by(id, 0, 0);
    let reply = connection.call(9, &request::produce(&target.spared, batch))?;
    check(reply.responses[0].partition_responses[0].error_code)?;
    let partitions = target.topic.partitions;
    Ok(format!(
        "{PRODUCERS} producers, each in {partitions} partitions; {refused} batches were told to wait"
    ))
}

pub(super) fn bombs(target: &Target) -> Result<String> {
    const SENDERS: usize = 16;
    // The start of one record of 1 GiB, all zeros, under a window that a decoder must allocate.
    let bomb = |window_log| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
        encoder.window_log(window_log)?;
        encoder
            .write_all(&[0x80, 0x80, 0x80, 0x80, 0x08, 0, 0, 0, 1, 0xec, 0xff, 0xff, 0xff, 0x07])?;
        (0..1024).try_for_each(|_| encoder.write_all(&vec![0; 1 << 20]))?;
        let shell = Batch::new(Compression::None, [(now_ms(), "x")]).set(batch::ATTRIBUTES, [0, 4]);
        let body = encoder.finish()?;
        anyhow::Ok(request::produce(
            &target.topic,
            shell.edit(|it| drop(it.splice(batch::RECORDS.., body))),
        ))
    };
    let (bombs, start) = ([bomb(23)?, bomb(25)?, bomb(27)?], Instant::now());
    let send = |bomb: &ProduceRequest| {
        let (mut connection, mut sent) = (Connection::open(target.address)?, 0);
        while start.elapsed() < Duration::from_secs(6) {
            let reply = connection.call(9, bomb)?;
            ensure!(
                error_name(reply.responses[0].partition_responses[0].error_code)
                    == "MESSAGE_TOO_LARGE",
                "{reply:?}"
            );
            sent += 1;
        }
        Ok(sent)
    };
    let sent: Result<usize> = thread::scope(|scope| {
        let senders =
            Vec::from_iter(bombs.iter().cycle().take(SENDERS).map(|it| scope.spawn(|| send(it))));
        senders.into_iter().map(|sender| sender.join().expect("a sender does not panic")).sum()
    });
    Ok(format!("{} zstd batches of 1 GiB each, all `MESSAGE_TOO_LARGE`", sent?))
}
