//! DeleteGroups.

use ottla_coordinator::Refusal;
use ottla_coordinator::command::DeleteGroup;
use ottla_network::Outcome;
use ottla_protocol::delete_groups::{DeleteGroupsRequest, DeleteGroupsResponse, GroupResult};

use super::group_call::without_repeats;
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
    let answers = call.ask_each(groups, commands.collect()).await;
    let result = |(group_id, answer)| match answer {
        Ok(()) => GroupResult { group_id, ..Default::default() },
        Err(Refusal { code, message }) => {
            GroupResult { group_id, error_code: code, error_message: message }
        }
    };
    let results = ids.into_iter().zip(answers).map(result).collect();
    call.reply(&DeleteGroupsResponse { results, ..Default::default() })
}
