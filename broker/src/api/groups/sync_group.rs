//! SyncGroup. The request stays parked until the leader's assignment is committed.

use bytes::Bytes;
use ottla_coordinator::group::command::SyncGroup;
use ottla_network::Outcome;
use ottla_protocol::sync_group::{Assignment, SyncGroupRequest, SyncGroupResponse};
use ottla_protocol::{ErrorCode, Str};

use super::common::{PARKED_BYTES, copy, identity};
use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::security::Operation;

pub(in crate::api) async fn handle(
    call: Call<'_, SyncGroupRequest>,
    request: SyncGroupRequest,
    groups: &GroupCoordinator,
) -> Outcome {
    if let Err(code) = call.authorize_named_group(Operation::Read, &request.group_id) {
        return call.reply(&refused(code));
    }
    if call.version() >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return call.reply(&refused(ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
    }
    let copy_assignment = |member: &Assignment| Assignment {
        member_id: Str::copy_of(&member.member_id),
        assignment: Bytes::copy_from_slice(&member.assignment),
    };
    let sync = SyncGroup {
        identity: identity(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        protocol_type: copy(&request.protocol_type),
        protocol: copy(&request.protocol_name),
        assignments: request.assignments.iter().map(copy_assignment).collect(),
    };
    let (reply, responder) = (groups.submit(&request.group_id, sync).await, call.responder);
    Outcome::later(PARKED_BYTES, async move {
        responder.reply(&reply.await.unwrap_or_else(|error| refused(error.code)))
    })
}

fn refused(code: ErrorCode) -> SyncGroupResponse {
    let error_code = match code {
        // Java's consumer takes this error for fatal here. The rebalance went with the last
        // coordinator, so the member has to join again anyway.
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => ErrorCode::REBALANCE_IN_PROGRESS,
        code => code,
    };
    SyncGroupResponse { error_code, ..Default::default() }
}
