//! CreatePartitions.

use ottla_controller::Growth;
use ottla_ids::NodeId;
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::create_partitions::{
    Assignment, CreatePartitionsRequest, CreatePartitionsResponse, GrownTopic, TopicResult,
};

use super::mutations::MutationQuota;
use crate::api::Call;
use crate::api::admin::{Admin, ReconcileWait};
use crate::api::codes::{ApiError, code_and_message};
use crate::config::is_internal;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, CreatePartitionsRequest>,
    request: CreatePartitionsRequest,
    admin: &Admin,
) -> Outcome {
    let (quota, before) = (MutationQuota::of(&call, 3), admin.partitions.image());
    let plan = |topic: &GrownTopic| {
        call.authorize(Operation::Alter, Resource::Topic(&topic.name))?;
        if is_internal(&topic.name) {
            let message = "The cluster finds its own state by this topic's partition count.";
            return Err(ApiError::new(ErrorCode::INVALID_REQUEST, message));
        }
        quota.admit()?;
        let nodes = |on: &Assignment| on.broker_ids.iter().copied().map(NodeId::new).collect();
        let assignments = topic.assignments.as_ref().map(|all| all.iter().map(nodes).collect());
        Ok(Growth { name: topic.name.to_string(), count: topic.count, assignments })
    };
    let wait = ReconcileWait::new(call.purgatory(), Some(request.timeout_ms));
    let planned = request.topics.iter().map(plan).collect();
    let outcomes = admin.grow(planned, request.validate_only, wait).await;
    let added = |(topic, outcome): (&GrownTopic, &Result<(), _>)| {
        let had =
            before.topic(&topic.name).filter(|_| outcome.is_ok() && !request.validate_only)?;
        (topic.count as usize).checked_sub(had.partitions().len())
    };
    let throttle_time_ms =
        quota.charge(request.topics.iter().zip(&outcomes).filter_map(added).sum());

    let mut results: Vec<_> = (request.topics.into_iter().zip(outcomes))
        .map(|(topic, outcome)| {
            let (error_code, error_message) = code_and_message(outcome);
            TopicResult { name: topic.name, error_code, error_message }
        })
        .collect();
    // A topic that was named twice is refused once.
    results.sort_by(|a, b| a.name.cmp(&b.name));
    results.dedup_by(|a, b| a.name == b.name);
    call.reply(&CreatePartitionsResponse { results, throttle_time_ms })
}
