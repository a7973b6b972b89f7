//! What the partitions hold in the end, read from the files of stopped nodes.

use std::fs;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use ottla_simulation::Log;

use crate::peers::{Broker, Cluster};
use crate::wire::Topic;

/// Each partition's records. Fails unless its replicas are the same, byte for byte.
pub(super) fn read(cluster: &Cluster, topic: &Topic) -> Result<Vec<Log>> {
    let read = |index| {
        let partition = format!("{}-{index}", topic.name);
        let copies = cluster.nodes.iter().map(|node| segments(node, &partition));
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

/// The replica's segments, joined.
fn segments(node: &Broker, partition: &str) -> Result<Vec<u8>> {
    let directory = node.data().join(partition);
    let entries =
        fs::read_dir(&directory).with_context(|| format!("no {}", directory.display()))?;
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
