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

use super::writes::{batches, check};
use super::{Requests, acknowledgement, address_to, create, reply, topic, with_servers};
use crate::figure::{MIB, Sample};
use crate::topic::FETCH;
use crate::workloads::delivery::Delivery;
use crate::workloads::{BACKLOG, Durability, SMALL, batch_for, catch_up};

/// What stands for the records in the pattern of a reply.
const FILLER: u8 = 0xA5;

fn batches_per_file() -> usize {
    BACKLOG.max_bytes / BACKLOG.partitions as usize / batch_for(&BACKLOG).len()
}

pub(super) fn backlog(directory: &Path) -> Result<Vec<File>> {
    let mut batch = batch_for(&BACKLOG).to_vec();
    let mut fill = |index| {
        let mut file = create(directory, index)?;
        for offset in (0_i64..).step_by(BACKLOG.records_per_batch).take(batches_per_file()) {
            batch[..LENGTH].copy_from_slice(&offset.to_be_bytes());
            file.write_all(&batch)?;
        }
        file.sync_data()?;
        Ok(file)
    };
    (0..BACKLOG.partitions).map(&mut fill).collect()
}

pub(super) fn catch_up(files: &[File], time: Duration) -> Result<Sample> {
    let (batch_bytes, width) = (batch_for(&BACKLOG).len(), catch_up::WIDTH);
    let gaps = gaps(MIB, width)?;
    let serve = |listener: &TcpListener| {
        let (mut incoming, mut gaps) = (Requests::accept(listener)?, gaps.clone());
        let mut stream = incoming.stream.try_clone()?;
        while let Some((requests, length)) = incoming.receive()? {
            for request in requests.chunks(length) {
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
    with_servers(BACKLOG.connections, serve, |address| {
        catch_up::read(&[], address, &topic(address, BACKLOG.partitions).topic, end, time)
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
pub(super) fn deliver(directory: &Path, durability: Durability, time: Duration) -> Result<Sample> {
    let batch_bytes = batch_for(&SMALL).len();
    let serve = |listener: &TcpListener| {
        let (mut producer, mut consumer) =
            (Requests::accept(listener)?, Requests::accept(listener)?);
        let (mut file, mut acknowledgement) = (create(directory, 0)?, acknowledgement(1)?);
        let gaps = gaps(batch_bytes, 1)?;
        let mut delivery = [&gaps[0][..], &vec![0; batch_bytes], &gaps[1]].concat();
        for offset in 0_i64.. {
            let Some((fetch, _)) = consumer.receive()? else { break };
            address_to(&mut delivery, fetch);
            let Some((produce, _)) = producer.receive()? else { break };
            address_to(&mut acknowledgement, produce);
            let (_, batch) = batches(produce, batch_bytes, 1).next().context("it is empty")?;
            check(batch)?;
            let stored = &mut delivery[gaps[0].len()..][..batch_bytes];
            stored.copy_from_slice(batch);
            stored[..LENGTH].copy_from_slice(&offset.to_be_bytes());
            file.write_all(stored)?;
            if durability != Durability::Unsynced {
                file.sync_data()?;
            }
            consumer.stream.write_all(&delivery)?;
            producer.stream.write_all(&acknowledgement)?;
        }
        Ok(())
    };
    with_servers(1, serve, |address| {
        Delivery::from_offset(&topic(address, 1), durability, 0)?.run(&[], time)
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
