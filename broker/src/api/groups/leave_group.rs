//! LeaveGroup.

use ottla_coordinator::group::command::LeaveGroup;
use ottla_network::Outcome;
use ottla_protocol::leave_group::{LeaveGroupRequest, LeaveGroupResponse, Member, MemberResult};

use super::common::identity;
use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::security::Operation;

pub(in crate::api) async fn handle(
    call: Call<'_, LeaveGroupRequest>,
    request: LeaveGroupRequest,
    groups: &GroupCoordinator,
) -> Outcome {
    let has_list = call.version() >= 3;
    let members = match has_list {
        true => request.members,
        false => vec![Member { member_id: request.member_id, ..Default::default() }],
    };
    let outcome = async {
        call.authorize_named_group(Operation::Read, &request.group_id)?;
        let members =
            members.iter().map(|m| identity(&m.member_id, &m.group_instance_id)).collect();
        call.execute(groups, &request.group_id, LeaveGroup { members }).await
    };
    let result = |(member, error_code): (Member, _)| {
        let Member { member_id, group_instance_id, .. } = member;
        MemberResult { member_id, group_instance_id, error_code }
    };
    call.reply(&match outcome.await {
        Ok(codes) if has_list => {
            let members = members.into_iter().zip(codes).map(result).collect();
            LeaveGroupResponse { members, ..Default::default() }
        }
        Ok(codes) => LeaveGroupResponse { error_code: codes[0], ..Default::default() },
        Err(error) => LeaveGroupResponse { error_code: error.code, ..Default::default() },
    })
}
