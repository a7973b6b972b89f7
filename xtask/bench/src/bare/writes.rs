//! Receive, checksum, append, sync if the row does, and reply. Batches that have arrived together
//! for one file share a write.

use std::fs::File;
use std::io::{IoSlice, Write};
use std::net::TcpListener;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_protocol::records::Compression;
use ottla_harness::wire::batch::{ATTRIBUTES, CRC, RECORDS};

use super::{Requests, acknowledgement, address_to, create, topic, with_servers};
use crate::figure::{MIB, Sample};
use crate::workloads::{Durability, Writes, batch_for, write};

/// As much as Ottla journals between two syncs of its segments.
const JOURNAL_BYTES: u64 = 128 * MIB as u64;
const PAGE: usize = 4096;

pub(super) struct Logs {
    files: Vec<File>,
    /// For a row that syncs several files.
    journal: Option<File>,
    journaled_bytes: AtomicU64,
}

impl Logs {
    pub(super) fn create(directory: &Path, writes: &Writes) -> Result<Self> {
        let files = (0..writes.partitions).map(|index| create(directory, index));
        let mut journal = None;
        if writes.durability != Durability::Unsynced && writes.partitions > 1 {
            let file = journal.insert(File::create(directory.join("journal"))?);
            // Page by page, since a write dirties the whole of the folio that it lands in.
            (0..JOURNAL_BYTES as usize / PAGE).try_for_each(|_| file.write_all(&[0; PAGE]))?;
        }
        Ok(Self { files: files.collect::<Result<_>>()?, journal, journaled_bytes: 0.into() })
    }

    pub(super) fn take(&self, writes: &Writes, time: Duration) -> Result<Sample> {
        let load = |address| write(&[], &topic(address, writes.partitions), writes, time);
        with_servers(writes.connections, |listener| self.serve(listener, writes), load)
    }

    fn serve(&self, listener: &TcpListener, writes: &Writes) -> Result<()> {
        let (batch_bytes, width) = (batch_for(writes).len(), writes.partitions_per_request);
        let (mut reply, mut replies) = (acknowledgement(width)?, Vec::new());
        let (mut zstd, mut plain) = (zstd::bulk::Decompressor::new()?, Vec::with_capacity(MIB));
        let mut incoming = Requests::accept(listener)?;
        while let Some((requests, length)) = incoming.receive()? {
            replies.clear();
            let mut arrived = Vec::with_capacity(requests.len() / length * width);
            for request in requests.chunks(length) {
                for (index, batch) in batches(request, batch_bytes, width) {
                    check(batch)?;
                    if writes.compression == Compression::Zstd {
                        zstd.decompress_to_buffer(&batch[RECORDS..], &mut plain)?;
                    }
                    arrived.push((index, batch));
                }
                address_to(&mut reply, request);
                replies.extend_from_slice(&reply);
            }
            self.append(arrived)?;
            if writes.durability != Durability::Unsynced {
                self.sync(requests)?;
            }
            incoming.stream.write_all(&replies)?;
        }
        Ok(())
    }

    fn append(&self, mut arrived: Vec<(usize, &[u8])>) -> Result<()> {
        arrived.sort_by_key(|&(index, _)| index);
        let mut parts = Vec::new();
        for own in arrived.chunk_by(|a, b| a.0 == b.0) {
            parts.clear();
            parts.extend(own.iter().map(|&(_, batch)| IoSlice::new(batch)));
            let written = (&self.files[own[0].0]).write_vectored(&parts)?;
            ensure!(written == own.len() * own[0].1.len(), "the disk is full");
        }
        Ok(())
    }

    fn sync(&self, requests: &[u8]) -> Result<()> {
        let Some(journal) = &self.journal else { return Ok(self.files[0].sync_data()?) };
        let bytes = requests.len().next_multiple_of(PAGE) as u64;
        let mut position = self.journaled_bytes.fetch_add(bytes, Ordering::Relaxed) % JOURNAL_BYTES;
        if position + bytes >= JOURNAL_BYTES {
            // Before the journal is used again, what it covers must be durable without it.
            #[cfg(target_os = "linux")]
            nix::unistd::syncfs(journal)?;
            position = JOURNAL_BYTES - bytes;
        }
        journal.write_all_at(requests, position)?;
        Ok(journal.sync_data()?)
    }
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
