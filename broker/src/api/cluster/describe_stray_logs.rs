//! DescribeStrayLogs.

use ottla_network::Outcome;
use ottla_protocol::Str;
use ottla_protocol::describe_stray_logs::{
    DescribeStrayLogsRequest, DescribeStrayLogsResponse, StrayLog,
};
use ottla_replication::LeaderEpoch;

use crate::api::Call;
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeStrayLogsRequest>,
    _: DescribeStrayLogsRequest,
    partitions: &Partitions,
) -> Outcome {
    if let Err(error_code) = call.authorize(Operation::Describe, Resource::Cluster) {
        return call.reply(&DescribeStrayLogsResponse { error_code, ..Default::default() });
    }
    let logs = partitions.strays().into_iter().map(|log| {
        let path = std::path::absolute(&log.stray.path).unwrap_or(log.stray.path);
        StrayLog {
            topic: log.topic.into(),
            topic_id: log.id,
            partition_index: log.index as i32,
            is_whole: log.stray.is_whole,
            start_offset: log.stray.offsets.start.get(),
            end_offset: log.stray.offsets.end.get(),
            last_epoch: log.stray.last_epoch.map_or(-1, LeaderEpoch::get),
            size_bytes: log.stray.bytes.cast_signed(),
            path: Str::copy_of(&path.to_string_lossy()),
        }
    });
    call.reply(&DescribeStrayLogsResponse { logs: logs.collect(), ..Default::default() })
}
