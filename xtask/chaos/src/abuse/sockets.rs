//! Floods of connections that send something, or nothing, and never read.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use kafka_protocol::messages::MetadataRequest;
use ottla_harness::wire::{self, TIMEOUT, request};

use super::Target;

const LENGTH: Duration = Duration::from_secs(10);

/// Opens, for each group, so many connections that each try to send these bytes. Holds them all
/// until the time is up.
fn hold_connections(target: &Target, groups: &[(usize, Vec<u8>)]) -> Result<()> {
    let mut open = Vec::new();
    for (count, bytes) in groups {
        for _ in 0..*count {
            let stream = TcpStream::connect_timeout(&target.address, TIMEOUT)?;
            stream.set_nonblocking(true)?;
            open.push((stream, &bytes[..]));
        }
    }
    let start = Instant::now();
    while start.elapsed() < LENGTH {
        for (stream, unsent) in open.iter_mut().filter(|(_, unsent)| !unsent.is_empty()) {
            *unsent = match stream.write(unsent) {
                Ok(sent) => &unsent[sent..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => unsent,
                Err(_closed_by_the_node) => &[],
            };
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// The first `sent` bytes of a frame that claims to be `claimed` long.
fn start_of_frame(claimed: i32, sent: usize) -> Vec<u8> {
    [&claimed.to_be_bytes()[..], &vec![0; sent]].concat()
}

pub(super) fn oversized_frames(target: &Target) -> Result<String> {
    hold_connections(
        target,
        &[(1000, start_of_frame(i32::MAX, 1 << 20)), (1000, start_of_frame(-1, 1 << 20))],
    )?;
    Ok("2,000 frames that claim 2 GiB or -1 bytes".into())
}

pub(super) fn half_sent_frames(target: &Target) -> Result<String> {
    let groups = [(100, 30 << 20), (300, 1 << 20), (1000, 60 << 10)];
    hold_connections(
        target,
        &groups.map(|(count, bytes)| (count, start_of_frame(bytes, bytes as usize - 1))),
    )?;
    Ok("100 frames of 30 MiB, 300 of 1 MiB and 1,000 of 60 KiB, each a byte short".into())
}

pub(super) fn connections(target: &Target) -> Result<String> {
    hold_connections(target, &[(12_000, Vec::new())])?;
    Ok("12,000 silent connections".into())
}

pub(super) fn unread_replies(target: &Target) -> Result<String> {
    let every_topic = wire::frame(12, 0, &MetadataRequest::default().with_topics(None))?;
    let positions = (0..target.topic.partitions)
        .map(|it| request::position(it, 0).with_partition_max_bytes(32 << 10));
    let every_partition = wire::frame(12, 0, &request::fetch_from(&target.topic, positions))?;
    hold_connections(target, &[(100, every_topic.repeat(20)), (500, every_partition.repeat(4))])?;
    Ok("100 connections that ask for every topic, and 500 that fetch, and none reads".into())
}

pub(super) fn parked_fetches(target: &Target) -> Result<String> {
    // Most of these partitions do not exist, and one has nothing new.
    let end = wire::Connection::open(target.address)?.end_offsets(&target.topic)?[0];
    let positions = [0].into_iter().chain(1000..20_000).map(|it| request::position(it, end));
    let fetch = request::fetch_from(&target.topic, positions)
        .with_max_wait_ms(600_000)
        .with_min_bytes(1 << 20);
    hold_connections(target, &[(300, wire::frame(12, 0, &fetch)?)])?;
    Ok("300 fetches of 19,000 partitions that would wait for 10 minutes".into())
}
