//! ElectLeaders.

use ottla_controller::{Election, Partition};
use ottla_network::Outcome;
use ottla_protocol::elect_leaders::{
    ElectLeadersRequest, ElectLeadersResponse, PartitionResult, TopicResult,
};
use ottla_protocol::{ErrorCode, Str};

use crate::api::Call;
use crate::api::admin::{Admin, ReconcileWait};
use crate::api::codes::{ApiError, code_and_message};
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, ElectLeadersRequest>,
    request: ElectLeadersRequest,
    admin: &Admin,
) -> Outcome {
    let election =
        call.authorize(Operation::Alter, Resource::Cluster).and(match request.election_type {
            0 => Ok(Election::Preferred),
            1 => Ok(Election::Unclean),
            _ => Err(ErrorCode::INVALID_REQUEST),
        });
    let is_for_all = request.topic_partitions.is_none();
    let partitions: Vec<(Str, i32)> = match (request.topic_partitions, election) {
        (Some(topics), _) => (topics.iter())
            .flat_map(|it| it.partitions.iter().map(|&index| (it.topic.clone(), index)))
            .collect(),
        (None, Ok(election)) => in_need(admin, election),
        (None, Err(_)) => Vec::new(),
    };
    let wait = ReconcileWait::new(call.purgatory(), Some(request.timeout_ms));
    let outcomes = match election {
        Ok(election) => admin.elect(election, partitions.clone(), wait).await,
        Err(code) => vec![Err(ApiError::from(code)); partitions.len()],
    };

    let mut results: Vec<TopicResult> = Vec::new();
    for ((topic, partition_id), outcome) in partitions.into_iter().zip(outcomes) {
        let (error_code, error_message) = code_and_message(outcome);
        let result = PartitionResult { partition_id, error_code, error_message };
        match results.last_mut() {
            _ if is_for_all && error_code == ErrorCode::ELECTION_NOT_NEEDED => {}
            Some(last) if last.topic == topic => last.partition_result.push(result),
            _ => results.push(TopicResult { topic, partition_result: vec![result] }),
        }
    }
    call.reply(&ElectLeadersResponse {
        error_code: election.err().unwrap_or(ErrorCode::NONE),
        replica_election_results: results,
        ..Default::default()
    })
}

fn in_need(admin: &Admin, election: Election) -> Vec<(Str, i32)> {
    let needs = |partition: &Partition| match election {
        Election::Preferred => partition.leader() != Some(partition.replicas()[0]),
        Election::Unclean => partition.leader().is_none(),
    };
    let (image, mut found) = (admin.partitions.image(), Vec::new());
    for topic in image.topics() {
        let needy = (0..).zip(topic.partitions()).filter(|(_, partition)| needs(partition));
        found.extend(needy.map(|(index, _)| (Str::copy_of(topic.name()), index)));
    }
    found
}
