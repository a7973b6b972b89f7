//! What the partitions hold, read from the nodes' files.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use ottla_harness::wire::Topic;
use ottla_harness::{Broker, Cluster, output};
use ottla_simulation::Log;
use ottla_storage::{Disk, Folder};

/// Each partition's records. Fails unless its replicas are the same, byte for byte. The nodes must
/// have ended.
pub(super) fn read(cluster: &Cluster, topic: &Topic) -> Result<Vec<Log>> {
    cluster.nodes.iter().try_for_each(replay_journal)?;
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

/// Does what the node's next start would: a killed node's newest records are only in its journal.
fn replay_journal(node: &Broker) -> Result<()> {
    Folder::open(&Disk::real(), node.data()).map(drop).context("cannot replay a node's journal")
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
        replay_journal(node)?;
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
pub(super) fn segments(directory: &Path) -> Result<Vec<u8>> {
    Ok(segment_paths(directory)?.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?.concat())
}

/// Flips a bit at a `position` of those [`segments`]. The file then leaves the page cache, since
/// that is the only way in which a node comes to read real rot.
pub(super) fn flip_bit(directory: &Path, mut position: u64, bit: u8) -> Result<()> {
    for path in segment_paths(directory)? {
        let file = fs::File::options().read(true).write(true).open(&path)?;
        if let Some(further) = position.checked_sub(file.metadata()?.len()) {
            position = further;
            continue;
        }
        let mut byte = [0];
        file.read_exact_at(&mut byte, position)?;
        file.write_all_at(&[byte[0] ^ (1 << bit)], position)?;
        file.sync_data()?;
        let mut evict = Command::new("dd");
        evict.arg(format!("if={}", path.display())).args(["iflag=nocache", "count=0"]);
        return output(&mut evict, b"").map(drop);
    }
    bail!("{} is shorter than the other replicas", directory.display())
}

fn segment_paths(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory).with_context(|| format!("no {}", directory.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
    paths.sort();
    Ok(paths)
}

fn decode(mut batches: Bytes) -> Result<Log> {
    let batches = RecordBatchDecoder::decode_all(&mut batches)?;
    let records = batches.into_iter().flat_map(|batch| batch.records).map(|record| {
        let value = record.value.context("a record has no value")?;
        Ok((record.offset, str::from_utf8(&value)?.parse()?))
    });
    records.collect()
}
