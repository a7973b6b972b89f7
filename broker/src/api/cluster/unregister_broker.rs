//! UnregisterBroker. Unlike Kafka, it refuses a broker that still runs or keeps replicas.

use ottla_ids::NodeId;
use ottla_network::Outcome;
use ottla_protocol::unregister_broker::{UnregisterBrokerRequest, UnregisterBrokerResponse};

use crate::api::Call;
use crate::api::admin::Admin;
use crate::api::codes::code_and_message;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, UnregisterBrokerRequest>,
    request: UnregisterBrokerRequest,
    admin: &Admin,
) -> Outcome {
    let outcome = match call.authorize(Operation::Alter, Resource::Cluster) {
        Ok(()) => admin.unregister(NodeId::new(request.broker_id), call.purgatory()).await,
        Err(code) => Err(code.into()),
    };
    let (error_code, error_message) = code_and_message(outcome);
    call.reply(&UnregisterBrokerResponse { error_code, error_message, ..Default::default() })
}
