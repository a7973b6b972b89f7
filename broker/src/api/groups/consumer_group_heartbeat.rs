//! ConsumerGroupHeartbeat, the one request of a member under KIP-848.

use ottla_coordinator::CoordinatorError;
use ottla_coordinator::group::command::ConsumerHeartbeat;
use ottla_network::Outcome;
use ottla_protocol::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use ottla_protocol::{ErrorCode, Str};

use super::common::{copy, identity};
use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, ConsumerGroupHeartbeatRequest>,
    request: ConsumerGroupHeartbeatRequest,
    groups: &GroupCoordinator,
) -> Outcome {
    let outcome = async {
        check(&call, &request)?;
        let copy_names = |names: Vec<Str>| names.iter().map(|name| Str::copy_of(name)).collect();
        let beat = ConsumerHeartbeat {
            identity: identity(&request.member_id, &request.instance_id),
            client: call.group_client(),
            epoch: request.member_epoch,
            rack_id: copy(&request.rack_id),
            rebalance_timeout_ms: Some(request.rebalance_timeout_ms).filter(|&ms| ms != -1),
            topic_names: request.subscribed_topic_names.map(copy_names),
            pattern: copy(&request.subscribed_topic_regex),
            assignor: copy(&request.server_assignor),
            owned: request.topic_partitions,
            topic_filter: call.topic_filter(),
        };
        call.execute(groups, &request.group_id, beat).await
    };
    call.reply(&outcome.await.unwrap_or_else(|error| ConsumerGroupHeartbeatResponse {
        error_code: error.code,
        error_message: error.message,
        ..Default::default()
    }))
}

fn check(
    call: &Call<'_, ConsumerGroupHeartbeatRequest>,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<(), CoordinatorError> {
    call.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    for topic in request.subscribed_topic_names.iter().flatten() {
        call.authorize(Operation::Describe, Resource::Topic(topic))?;
    }
    let may_be_given_id = call.version() == 0 && request.member_epoch == 0;
    if request.group_id.trim().is_empty() {
        Err(CoordinatorError::new(ErrorCode::INVALID_REQUEST, "The group id is empty."))
    } else if request.member_id.trim().is_empty() && !may_be_given_id {
        Err(CoordinatorError::new(ErrorCode::INVALID_REQUEST, "The member id is empty."))
    } else {
        Ok(())
    }
}
