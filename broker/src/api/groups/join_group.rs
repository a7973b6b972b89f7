//! JoinGroup. The request stays parked until the rebalance has gathered its members.

use bytes::Bytes;
use ottla_coordinator::group::command::JoinGroup;
use ottla_network::Outcome;
use ottla_protocol::join_group::{JoinGroupRequest, JoinGroupResponse, Protocol};
use ottla_protocol::{ErrorCode, Str};

use super::common::{PARKED_BYTES, identity};
use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::security::Operation;

pub(in crate::api) async fn handle(
    call: Call<'_, JoinGroupRequest>,
    request: JoinGroupRequest,
    groups: &GroupCoordinator,
) -> Outcome {
    let (version, identity) =
        (call.version(), identity(&request.member_id, &request.group_instance_id));
    let member_id = identity.member_id.clone();
    if let Err(code) = call.authorize_named_group(Operation::Read, &request.group_id) {
        return call.reply(&refused(code, member_id, version));
    }
    let copy = |protocol: &Protocol| Protocol {
        name: Str::copy_of(&protocol.name),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    };
    let join = JoinGroup {
        identity,
        client: call.group_client(),
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms: request.rebalance_timeout_ms,
        protocol_type: Str::copy_of(&request.protocol_type),
        protocols: request.protocols.iter().map(copy).collect(),
        can_rejoin_with_id: version >= 4,
        can_skip_assignment: version >= 9,
    };
    let (reply, responder) = (groups.submit(&request.group_id, join).await, call.responder);
    Outcome::later(PARKED_BYTES + member_id.len(), async move {
        responder.reply(&match reply.await {
            Ok(joined) if joined.error_code == ErrorCode::NONE => joined,
            Ok(response) => refused(response.error_code, response.member_id, version),
            Err(error) => refused(error.code, member_id, version),
        })
    })
}

fn refused(error_code: ErrorCode, member_id: Str, version: i16) -> JoinGroupResponse {
    let protocol_name = (version < 7).then_some(Str::EMPTY);
    JoinGroupResponse { error_code, member_id, protocol_name, ..Default::default() }
}
