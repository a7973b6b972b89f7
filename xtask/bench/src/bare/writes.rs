//! Receive, checksum, journal and reply, all on the thread that read the request. Segments are
//! written behind that.

use std::io::Write;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::records::Compression;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ottla_harness::wire::batch::{ATTRIBUTES, CRC, RECORDS};

use super::journal::Journal;
use super::segments::{Job, LARGE_BYTES, Segments};
use super::{Requests, acknowledgement, address_to, cpu_of, topic, with_servers};
use crate::figure::{MIB, Sample};
use crate::threads::join;
use crate::workloads::{Durability, Writes, batch_for, write};

/// How long each number of threads is tried.
const TRIAL: Duration = Duration::from_millis(250);

pub(super) struct Logs {
    writes: Writes,
    journal: Journal,
    segments: Segments,
}

impl Logs {
    pub(super) fn create(directory: &Path, writes: &Writes) -> Result<Self> {
        Ok(Self {
            writes: *writes,
            journal: Journal::create(directory, writes.durability != Durability::Unsynced)?,
            segments: Segments::create(directory, writes.partitions as usize)?,
        })
    }

    /// Few threads share their syncs, and many overlap them. Which is faster depends on the row.
    pub(super) fn fastest_threads(&self) -> Result<usize> {
        self.take(1, TRIAL)?;
        let mut best = (0.0, 1);
        for threads in
            (1..=self.writes.connections).filter(|n| self.writes.connections.is_multiple_of(*n))
        {
            let trial = self.take(threads, TRIAL)?;
            let rate = trial.bytes as f64 / trial.seconds;
            if rate > best.0 {
                best = (rate, threads);
            }
        }
        Ok(best.1)
    }

    /// One run, with the connections divided among `threads`.
    pub(super) fn take(&self, threads: usize, time: Duration) -> Result<Sample> {
        let (queue, jobs) = self.segments.queue();
        thread::scope(|scope| {
            let writer = scope.spawn(|| cpu_of(|| self.segments.write_behind(jobs)));
            let connections = self.writes.connections / threads;
            let sample = with_servers(
                threads,
                move |listener| self.serve(listener, connections, &queue),
                |address| write(&[], &topic(address, self.writes.partitions), &self.writes, time),
            );
            let (behind, sample) = (join(writer)?, sample?);
            Ok(Sample { cpu_seconds: sample.cpu_seconds.map(|it| it + behind), ..sample })
        })
    }

    fn serve(
        &self,
        listener: &TcpListener,
        connections: usize,
        queue: &SyncSender<Job>,
    ) -> Result<()> {
        let Self { writes, journal, segments } = self;
        let (batch_bytes, width) = (batch_for(writes).len(), writes.partitions_per_request);
        let is_written_once =
            batch_bytes >= LARGE_BYTES && writes.durability != Durability::Unsynced;
        let (mut reply, mut replies) = (acknowledgement(width)?, Vec::new());
        let (mut zstd, mut plain) = (zstd::bulk::Decompressor::new()?, Vec::with_capacity(MIB));
        let all = (0..connections).map(|_| Requests::accept(listener));
        let mut all = all.collect::<Result<Vec<_>>>()?;
        while let Some(round) = receive_round(&mut all)? {
            for request in round.iter().flat_map(|connection| connection.received()) {
                for (partition, batch) in batches(request, batch_bytes, width) {
                    check(batch)?;
                    if writes.compression == Compression::Zstd {
                        zstd.decompress_to_buffer(&batch[RECORDS..], &mut plain)?;
                    }
                    if is_written_once {
                        segments.append_synced(partition, batch)?;
                    } else {
                        segments.append(partition, batch, queue)?;
                    }
                }
            }
            if !is_written_once && journal.write(round.iter().map(|it| (&it.buffer, it.taken)))? {
                queue.send(Job::Checkpoint).ok().context("no thread writes segments")?;
            }
            for connection in round {
                replies.clear();
                for request in connection.received() {
                    address_to(&mut reply, request);
                    replies.extend_from_slice(&reply);
                }
                (&connection.stream).write_all(&replies)?;
            }
        }
        Ok(())
    }
}

/// Receives on each connection that has something to read, and returns those. `None` once the load
/// generator has closed one.
fn receive_round(all: &mut [Requests]) -> Result<Option<Vec<&Requests>>> {
    let mut polled =
        Vec::from_iter(all.iter().map(|it| PollFd::new(it.stream.as_fd(), PollFlags::POLLIN)));
    // A lone connection waits in its read.
    let is_alone = all.len() == 1;
    if !is_alone {
        poll(&mut polled, PollTimeout::NONE)?;
    }
    let ready = Vec::from_iter(polled.iter().map(|it| is_alone || it.any() != Some(false)));
    let mut round = Vec::new();
    for (connection, _) in all.iter_mut().zip(ready).filter(|&(_, is_ready)| is_ready) {
        if !connection.receive()? {
            return Ok(None);
        }
        round.push(&*connection);
    }
    Ok(Some(round))
}

/// Each partition's index and batch. They end a request, but for two bytes of empty tags.
pub(super) fn batches(
    request: &[u8],
    batch_bytes: usize,
    width: usize,
) -> impl Iterator<Item = (usize, &[u8])> {
    let start = 4 + ((batch_bytes + 1).ilog2() / 7 + 1) as usize;
    let stride = start + batch_bytes + 1;
    request[..request.len() - 2].rchunks(stride).take(width).map(move |partition| {
        let index = u32::from_be_bytes(*partition.first_chunk().expect("it begins with its index"));
        (index as usize, &partition[start..][..batch_bytes])
    })
}

pub(super) fn check(batch: &[u8]) -> Result<()> {
    let crc = crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]).to_be_bytes();
    ensure!(crc == batch[CRC..ATTRIBUTES], "a request does not have the shape that is expected");
    Ok(())
}
