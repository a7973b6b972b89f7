//! Finding, creating and deleting the directories of partitions, on the pools of their disks.
//!
//! A directory is known by the topic id in it, never by its name alone.

mod dispose;
mod missing;
mod open;
mod queue;

pub(super) use dispose::sweep;
pub(super) use open::OpenReason;
use ottla_ids::{NodeId, TopicId};
use ottla_replication::AckFsync;
use ottla_storage::{Log, LogOptions};
pub(super) use queue::{LogQueue, Opened};

use super::{DataDir, HostedTopic};
use crate::config::TopicConfig;

/// In the directory of a log that a move has brought: the partition epoch at that time. Older
/// metadata may remember an earlier move away from this node, which is no reason to delete the log.
const ARRIVAL_FILE: &str = "ottla.arrival";
const ARRIVAL_MAGIC: [u8; 4] = *b"OTAR";

/// The directory of one partition on this node.
struct LogDirectory {
    topic: TopicId,
    index: usize,
    node: NodeId,
    /// Kafka's name for it, and the one that it gets if another topic's log has that. On a file
    /// system that ignores case, `Orders-0` is taken by `orders-0`.
    names: [String; 2],
}

impl LogDirectory {
    fn new(topic: &HostedTopic, index: usize, node: NodeId) -> Self {
        let (name, id) = (topic.name(), topic.id());
        let hex = u128::from_be_bytes(id.to_bytes());
        let names = [format!("{name}-{index}"), format!("{name:.200}+{hex:032x}-{index}")];
        Self { topic: id, index, node, names }
    }

    fn name(&self) -> &str {
        &self.names[0]
    }

    fn may_be_in(&self, data_dir: &DataDir) -> bool {
        self.names.iter().any(|name| data_dir.may_hold_log(name))
    }
}

/// The topic and the index in the name of a partition's directory.
pub(super) fn parse_name(name: &str) -> Option<(&str, usize)> {
    let (topic, index) = name.rsplit_once('-')?;
    let index = usize::try_from(index.parse::<i32>().ok()?).ok()?;
    Some((topic.split_once('+').map_or(topic, |(topic, _id)| topic), index))
}

/// A topic's settings, as its logs take them.
pub(super) fn options(config: &TopicConfig) -> LogOptions {
    Log::options()
        .segment_bytes(config.segment_bytes)
        .index_bytes(config.segment_index_bytes)
        .index_interval_bytes(config.index_interval_bytes)
        .segment_age(config.segment_ms, config.segment_jitter_ms)
        .retention_ms(config.retention_ms)
        .retention_bytes(config.retention_bytes)
        .sync_on_open(config.ack_fsync != AckFsync::Never)
        .keep_damage(true)
        .compaction(config.compacts.then_some(config.compaction))
}
