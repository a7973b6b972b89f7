//! DescribeGroups, for classic groups and those that have only offsets.

use ottla_coordinator::Refusal;
use ottla_coordinator::command::DescribeClassic;
use ottla_network::Outcome;
use ottla_protocol::describe_groups::{
    DescribeGroupsRequest, DescribeGroupsResponse, DescribedGroup,
};
use ottla_protocol::{ErrorCode, Str};

use super::group_call::without_repeats;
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
    let answers = call.ask_each(groups, commands.collect()).await;
    let describe = |(id, answer): (Str, Result<DescribedGroup, Refusal>)| {
        let mut group = answer.unwrap_or_else(|refusal| refused(id, refusal, call.version()));
        if request.include_authorized_operations && group.error_code == ErrorCode::NONE {
            group.authorized_operations =
                call.authorized_operations(Resource::Group(&group.group_id));
        }
        group
    };
    let groups = ids.into_iter().zip(answers).map(describe).collect();
    call.reply(&DescribeGroupsResponse { groups, ..Default::default() })
}

/// Before version 6, a missing group is one in the state "Dead", and no error.
fn refused(group_id: Str, refusal: Refusal, version: i16) -> DescribedGroup {
    let is_missing = refusal.code == ErrorCode::GROUP_ID_NOT_FOUND;
    DescribedGroup {
        error_code: if is_missing && version < 6 { ErrorCode::NONE } else { refusal.code },
        error_message: refusal.message,
        group_id,
        group_state: if is_missing { "Dead".into() } else { Str::EMPTY },
        ..Default::default()
    }
}
