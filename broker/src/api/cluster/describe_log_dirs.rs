//! DescribeLogDirs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_network::Outcome;
use ottla_protocol::describe_log_dirs::{
    DescribeLogDirsRequest, DescribeLogDirsResponse, LogDir, Partition, Topic,
};
use ottla_protocol::{ErrorCode, Str};

use crate::api::Call;
use crate::partitions::{DataDir, HostedTopic, Partitions};
use crate::security::{Operation, Resource};

/// The partitions asked for, by topic. `None` stands for all.
type Wanted = Option<BTreeMap<Str, BTreeSet<i32>>>;

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeLogDirsRequest>,
    request: DescribeLogDirsRequest,
    partitions: &Partitions,
) -> Outcome {
    if let Err(error_code) = call.authorize(Operation::Describe, Resource::Cluster) {
        return call.reply(&DescribeLogDirsResponse { error_code, ..Default::default() });
    }
    let wanted: Wanted = request.topics.map(|topics| {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for asked in topics {
            wanted.entry(asked.topic).or_default().extend(asked.partitions);
        }
        wanted
    });
    let topics = partitions.topics();
    let mut results = Vec::new();
    for data_dir in partitions.data_dirs() {
        let path = std::path::absolute(data_dir.storage.path());
        let path = path.as_deref().unwrap_or(data_dir.storage.path()).to_string_lossy();
        let described = LogDir { log_dir: Str::copy_of(&path), ..Default::default() };
        results.push(
            match data_dir.total_and_free_bytes().await.ok().filter(|_| !data_dir.is_failed()) {
                Some((total, usable)) => LogDir {
                    topics: topics
                        .iter()
                        .filter_map(|topic| held(data_dir, topic, &wanted))
                        .collect(),
                    total_bytes: total.try_into().unwrap_or(i64::MAX),
                    usable_bytes: usable.try_into().unwrap_or(i64::MAX),
                    ..described
                },
                None => LogDir { error_code: ErrorCode::KAFKA_STORAGE_ERROR, ..described },
            },
        );
    }
    call.reply(&DescribeLogDirsResponse { results, ..Default::default() })
}

fn held(data_dir: &Arc<DataDir>, topic: &HostedTopic, wanted: &Wanted) -> Option<Topic> {
    let indexes = match wanted {
        Some(wanted) => Some(wanted.get(&**topic.name())?),
        None => None,
    };
    let partitions: Vec<_> = (topic.partitions())
        .filter(|(_, partition)| Arc::ptr_eq(partition.data_dir(), data_dir))
        .filter(|(index, _)| indexes.is_none_or(|indexes| indexes.contains(index)))
        .map(|(partition_index, partition)| Partition {
            partition_index,
            partition_size: partition.status().size_bytes.cast_signed(),
            ..Default::default()
        })
        .collect();
    (!partitions.is_empty()).then(|| Topic { name: Str::copy_of(topic.name()), partitions })
}
