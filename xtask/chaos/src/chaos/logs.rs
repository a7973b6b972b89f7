//! What the partitions hold in the end, read from the files of stopped nodes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use ottla_harness::wire::Topic;
use ottla_harness::{Broker, Cluster};
use ottla_simulation::Log;

/// Each partition's records. Fails unless its replicas are the same, byte for byte.
pub(super) fn read(cluster: &Cluster, topic: &Topic) -> Result<Vec<Log>> {
    let read = |index| {
        let partition = format!("{}-{index}", topic.name);
        let copies = cluster.nodes.iter().map(|node| segments(&node.data().join(&partition)));
        let mut copies = copies.collect::<Result<Vec<_>>>()?;
        let lengths = Vec::from_iter(copies.iter().map(Vec::len));
        copies.dedup();
        ensure!(
            copies.len() == 1,
            "the replicas of {partition} differ; they have {lengths:?} bytes"
        );
        decode(copies.remove(0).into()).with_context(|| format!("cannot decode {partition}"))
    };
    (0..topic.partitions).map(read).collect()
}

/// What one replica held at some time.
#[derive(Debug)]
pub(super) struct Snapshot {
    directory: PathBuf,
    length: usize,
    crc: u32,
}

impl Snapshot {
    /// One for each partition of `topic` on `node`, which must have ended.
    pub(super) fn take(node: &Broker, topic: &Topic) -> Result<Vec<Self>> {
        let take = |index| {
            let directory = node.data().join(format!("{}-{index}", topic.name));
            let bytes = segments(&directory)?;
            Ok(Self { directory, length: bytes.len(), crc: crc32c::crc32c(&bytes) })
        };
        (0..topic.partitions).map(take).collect()
    }

    /// Whether the replica no longer begins with those bytes. Appends alone would have kept them.
    pub(super) fn was_truncated(&self) -> Result<bool> {
        let bytes = segments(&self.directory)?;
        Ok(bytes.get(..self.length).is_none_or(|start| crc32c::crc32c(start) != self.crc))
    }
}

/// The segments of the replica in `directory`, joined.
fn segments(directory: &Path) -> Result<Vec<u8>> {
    let entries = fs::read_dir(directory).with_context(|| format!("no {}", directory.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort();
    Ok(paths.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?.concat())
}

fn decode(mut batches: Bytes) -> Result<Log> {
    let batches = RecordBatchDecoder::decode_all(&mut batches)?;
    let records = batches.into_iter().flat_map(|batch| batch.records).map(|record| {
        let value = record.value.context("a record has no value")?;
        Ok((record.offset, str::from_utf8(&value)?.parse()?))
    });
    records.collect()
}
