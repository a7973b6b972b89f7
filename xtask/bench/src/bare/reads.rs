//! Sending what has been written: files by `sendfile`, and a new batch from memory.

use std::fs::File;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, RequestHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion};
use ottla_harness::wire::batch::LENGTH;

use super::journal::Journal;
use super::writes::{batches, check};
use super::{Requests, acknowledgement, address_to, reply, topic, with_servers};
use crate::figure::{MIB, Sample};
use crate::plan::Plan;
use crate::topic::FETCH;
use crate::workloads::delivery::Delivery;
use crate::workloads::{BACKLOG, Durability, Link, SMALL, batch_for, catch_up};

/// What stands for the records in the pattern of a reply.
const FILLER: u8 = 0xA5;
/// On loopback. A larger one costs the sender more in waking the reader.
const SEND_BUFFER_BYTES: usize = 100 << 10;

fn batches_per_file() -> usize {
    BACKLOG.max_bytes / BACKLOG.partitions as usize / batch_for(&BACKLOG).len()
}

pub(super) fn backlog(directory: &Path) -> Result<Vec<File>> {
    let mut batch = batch_for(&BACKLOG).to_vec();
    let mut fill = |index: i32| {
        let mut file = File::create_new(directory.join(index.to_string()))?;
        for offset in (0_i64..).step_by(BACKLOG.records_per_batch).take(batches_per_file()) {
            batch[..LENGTH].copy_from_slice(&offset.to_be_bytes());
            file.write_all(&batch)?;
        }
        file.sync_data()?;
        Ok(file)
    };
    (0..BACKLOG.partitions).map(&mut fill).collect()
}

pub(super) fn catch_up(files: &[File], link: Link, time: Duration) -> Result<Sample> {
    let (batch_bytes, width) = (batch_for(&BACKLOG).len(), catch_up::WIDTH);
    let gaps = gaps(MIB, width)?;
    let serve = |listener: &TcpListener| {
        let (mut incoming, mut gaps) = (Requests::accept(listener)?, gaps.clone());
        let mut stream = incoming.stream.try_clone()?;
        if link == Link::Loopback {
            crate::load::avoid_pacing(&stream)?;
            socket2::SockRef::from(&stream).set_send_buffer_size(SEND_BUFFER_BYTES)?;
        }
        while incoming.receive()? {
            for request in incoming.received() {
                address_to(&mut gaps[0], request);
                let mut fields = &request[4..];
                RequestHeader::decode(&mut fields, FetchRequest::header_version(FETCH))?;
                let fetch = FetchRequest::decode(&mut fields, FETCH)?;
                for (gap, wanted) in gaps.iter().zip(&fetch.topics[0].partitions) {
                    stream.write_all(gap)?;
                    let batch = wanted.fetch_offset as usize / BACKLOG.records_per_batch;
                    send(&stream, &files[wanted.partition as usize], batch * batch_bytes)?;
                }
                stream.write_all(&gaps[width])?;
            }
        }
        Ok(())
    };
    // One batch is left for the last read to end in.
    let end = ((batches_per_file() - 1) * BACKLOG.records_per_batch) as i64;
    with_servers(link.connections(), serve, |address| {
        catch_up::read(&[], address, &topic(address, BACKLOG.partitions).topic, end, link, time)
    })
}

/// Sends 1 MiB. Between a file and a socket, the standard library would copy it.
#[cfg(target_os = "linux")]
fn send(stream: &TcpStream, file: &File, start: usize) -> Result<()> {
    let (mut position, mut left) = (start.try_into()?, MIB);
    while left > 0 {
        let sent = nix::sys::sendfile::sendfile(stream, file, Some(&mut position), left)?;
        anyhow::ensure!(sent > 0, "a read goes past the end of the backlog");
        left -= sent;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn send(mut stream: &TcpStream, file: &File, start: usize) -> Result<()> {
    let mut bytes = vec![0; MIB];
    std::os::unix::fs::FileExt::read_exact_at(file, &mut bytes, start as u64)?;
    Ok(stream.write_all(&bytes)?)
}

/// One thread has both connections, so no thread has to wake another.
pub(super) fn deliver(directory: &Path, durability: Durability, plan: Plan) -> Result<Vec<Sample>> {
    let batch_bytes = batch_for(&SMALL).len();
    let journal = Journal::create(directory, durability != Durability::Unsynced)?;
    let serve = |listener: &TcpListener| {
        let (mut producer, mut consumer) =
            (Requests::accept(listener)?, Requests::accept(listener)?);
        let (mut acknowledgement, gaps) = (acknowledgement(1)?, gaps(batch_bytes, 1)?);
        let mut delivery = [&gaps[0][..], &vec![0; batch_bytes], &gaps[1]].concat();
        let mut offset = 0_i64;
        while consumer.receive()? && producer.receive()? {
            let produce = &producer.buffer[..producer.taken];
            address_to(&mut delivery, &consumer.buffer);
            address_to(&mut acknowledgement, produce);
            let (_, batch) = batches(produce, batch_bytes, 1).next().context("it is empty")?;
            check(batch)?;
            journal.write([(&producer.buffer, producer.taken)].into_iter())?;
            let stored = &mut delivery[gaps[0].len()..][..batch_bytes];
            stored.copy_from_slice(batch);
            stored[..LENGTH].copy_from_slice(&offset.to_be_bytes());
            consumer.stream.write_all(&delivery)?;
            producer.stream.write_all(&acknowledgement)?;
            offset += 1;
        }
        Ok(())
    };
    plan.repeat(|run| {
        with_servers(1, serve, |address| {
            Delivery::from_offset(&topic(address, 1), durability, 0)?.run(&[], run.time)
        })
    })
}

/// What lies around the records in a reply that has `bytes` of them from each of `width`
/// partitions.
fn gaps(bytes: usize, width: usize) -> Result<Vec<Vec<u8>>> {
    let records = Bytes::from(vec![FILLER; bytes]);
    let partitions = vec![PartitionData::default().with_records(Some(records.clone())); width];
    let topic = FetchableTopicResponse::default().with_partitions(partitions);
    let whole = reply(FETCH, &FetchResponse::default().with_responses(vec![topic]))?;
    let (mut rest, mut gaps) = (&whole[..], Vec::new());
    for _ in 0..width {
        let start = rest.windows(bytes).position(|it| it[..8] == records[..8]);
        let (gap, later) = rest.split_at(start.context("the reply lacks its records")?);
        gaps.push(gap.to_vec());
        rest = &later[bytes..];
    }
    gaps.push(rest.to_vec());
    Ok(gaps)
}
