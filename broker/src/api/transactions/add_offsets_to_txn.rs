//! AddOffsetsToTxn: adds the partition of the offsets topic that holds a group.

use ottla_coordinator::transaction::Command;
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::common::producer;
use crate::api::{Admin, Call};
use crate::config::{Config, CoordinatorKind, OFFSETS_TOPIC};
use crate::coordinators::{TransactionCoordinator, partition_for};
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, AddOffsetsToTxnRequest>,
    request: AddOffsetsToTxnRequest,
    transactions: &TransactionCoordinator,
    admin: &Admin,
    config: &Config,
) -> Outcome {
    let add = async {
        call.authorize_transaction(&request.transactional_id)?;
        call.authorize(Operation::Read, Resource::Group(&request.group_id))?;
        // Clients send this before they look for the group's coordinator.
        let created = admin.create_coordinator_topic(OFFSETS_TOPIC, config, call.purgatory()).await;
        let index =
            partition_for(CoordinatorKind::GROUP, &admin.partitions.image(), &request.group_id);
        let index = created.ok().and(index).ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        let by = producer(request.producer_id, request.producer_epoch);
        let command = Command::AddPartitions(by, vec![(OFFSETS_TOPIC.into(), index)]);
        transactions.execute(&request.transactional_id, command).await
    };
    let error_code = call.fenced_since(2, add.await.err().unwrap_or_default());
    call.reply(&AddOffsetsToTxnResponse { error_code, ..Default::default() })
}
