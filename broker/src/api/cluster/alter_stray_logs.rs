//! AlterStrayLogs.

use ottla_controller::{Adoption, StrayReplicas};
use ottla_ids::NodeId;
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::alter_stray_logs::{
    AdoptedPartition, AlterStrayLogsRequest, AlterStrayLogsResponse,
};
use ottla_replication::LeaderEpoch;

use crate::api::Call;
use crate::api::admin::Admin;
use crate::api::codes::{ApiError, code_and_message};
use crate::config::Config;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, AlterStrayLogsRequest>,
    request: AlterStrayLogsRequest,
    admin: &Admin,
    config: &Config,
) -> Outcome {
    let alter = async {
        call.authorize(Operation::Alter, Resource::Cluster)?;
        let id = request.topic_id;
        if request.delete {
            let deleted = admin.partitions.delete_strays(id).await;
            admin.partitions.report_strays(&admin.quorum, config.node_id).await?;
            return deleted.map_err(|error| ApiError::new(ErrorCode::KAFKA_STORAGE_ERROR, error));
        }
        let adoption = Adoption {
            id,
            name: request.topic.to_string(),
            settings: config.settings_for_adoption(&request.topic),
            partitions: request.adopt.iter().map(replicas).collect::<Result<_, _>>()?,
        };
        admin.adopt(adoption, config.max_partitions, call.purgatory()).await
    };
    let (error_code, error_message) = code_and_message(alter.await);
    call.reply(&AlterStrayLogsResponse { error_code, error_message, ..Default::default() })
}

fn replicas(partition: &AdoptedPartition) -> Result<(usize, StrayReplicas), ApiError> {
    let negative =
        |_| ApiError::new(ErrorCode::INVALID_REQUEST, "A partition's index is negative.");
    let replicas = StrayReplicas {
        brokers: partition.broker_ids.iter().copied().map(NodeId::new).collect(),
        last_epoch: (partition.last_epoch >= 0).then(|| LeaderEpoch::new(partition.last_epoch)),
    };
    Ok((usize::try_from(partition.partition_index).map_err(negative)?, replicas))
}
