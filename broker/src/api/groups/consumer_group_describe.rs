//! ConsumerGroupDescribe.

use ottla_coordinator::CoordinatorError;
use ottla_coordinator::group::command::DescribeConsumer;
use ottla_network::Outcome;
use ottla_protocol::consumer_group_describe::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribedGroup,
};

use super::common::without_repeats;
use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, ConsumerGroupDescribeRequest>,
    request: ConsumerGroupDescribeRequest,
    groups: &GroupCoordinator,
) -> Outcome {
    let ids = without_repeats(request.group_ids);
    let commands = ids.iter().map(|id| {
        call.authorize_named_group(Operation::Describe, id).map(|()| (&**id, DescribeConsumer))
    });
    let replies = call.execute_each(groups, commands.collect()).await;

    let authorize_topics = |mut group: DescribedGroup| {
        let assignments = group.members.iter().flat_map(|m| [&m.assignment, &m.target_assignment]);
        for topic in assignments.flat_map(|assignment| &assignment.topic_partitions) {
            call.authorize(Operation::Describe, Resource::Topic(&topic.topic_name))?;
        }
        if request.include_authorized_operations {
            group.authorized_operations =
                call.authorized_operations(Resource::Group(&group.group_id));
        }
        Ok(group)
    };
    let describe = |(group_id, reply): (_, Result<_, CoordinatorError>)| {
        reply.and_then(authorize_topics).unwrap_or_else(|CoordinatorError { code, message }| {
            DescribedGroup {
                group_id,
                error_code: code,
                error_message: message,
                ..Default::default()
            }
        })
    };
    let groups = ids.into_iter().zip(replies).map(describe).collect();
    call.reply(&ConsumerGroupDescribeResponse { groups, ..Default::default() })
}
