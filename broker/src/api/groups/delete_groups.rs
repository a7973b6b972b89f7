//! DeleteGroups.

use ottla_coordinator::CoordinatorError;
use ottla_coordinator::group::command::DeleteGroup;
use ottla_network::Outcome;
use ottla_protocol::delete_groups::{DeleteGroupsRequest, DeleteGroupsResponse, GroupResult};

use super::common::without_repeats;
use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, DeleteGroupsRequest>,
    request: DeleteGroupsRequest,
    groups: &GroupCoordinator,
) -> Outcome {
    let ids = without_repeats(request.groups_names);
    let commands = ids.iter().map(|id| {
        call.authorize(Operation::Delete, Resource::Group(id)).map(|()| (&**id, DeleteGroup))
    });
    let replies = call.execute_each(groups, commands.collect()).await;
    let result = |(group_id, reply)| match reply {
        Ok(()) => GroupResult { group_id, ..Default::default() },
        Err(CoordinatorError { code, message }) => {
            GroupResult { group_id, error_code: code, error_message: message }
        }
    };
    let results = ids.into_iter().zip(replies).map(result).collect();
    call.reply(&DeleteGroupsResponse { results, ..Default::default() })
}
