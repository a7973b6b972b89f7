//! DescribeGroups, for classic groups and those that have only offsets.

use ottla_coordinator::CoordinatorError;
use ottla_coordinator::group::command::DescribeClassic;
use ottla_network::Outcome;
use ottla_protocol::describe_groups::{
    DescribeGroupsRequest, DescribeGroupsResponse, DescribedGroup,
};
use ottla_protocol::{ErrorCode, Str};

use super::common::without_repeats;
use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeGroupsRequest>,
    request: DescribeGroupsRequest,
    groups: &GroupCoordinator,
) -> Outcome {
    let ids = without_repeats(request.groups);
    let commands = ids.iter().map(|id| {
        call.authorize(Operation::Describe, Resource::Group(id)).map(|()| (&**id, DescribeClassic))
    });
    let replies = call.execute_each(groups, commands.collect()).await;
    let describe = |(id, reply): (Str, Result<DescribedGroup, CoordinatorError>)| {
        let mut group = reply.unwrap_or_else(|error| refused(id, error, call.version()));
        if request.include_authorized_operations && group.error_code == ErrorCode::NONE {
            group.authorized_operations =
                call.authorized_operations(Resource::Group(&group.group_id));
        }
        group
    };
    let groups = ids.into_iter().zip(replies).map(describe).collect();
    call.reply(&DescribeGroupsResponse { groups, ..Default::default() })
}

/// Before version 6, a missing group is one in the state "Dead", and no error.
fn refused(group_id: Str, error: CoordinatorError, version: i16) -> DescribedGroup {
    let is_missing = error.code == ErrorCode::GROUP_ID_NOT_FOUND;
    DescribedGroup {
        error_code: if is_missing && version < 6 { ErrorCode::NONE } else { error.code },
        error_message: error.message,
        group_id,
        group_state: if is_missing { "Dead".into() } else { Str::EMPTY },
        ..Default::default()
    }
}
