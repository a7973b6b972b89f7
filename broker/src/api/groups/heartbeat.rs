//! Heartbeat, of a member of a classic group.

use ottla_coordinator::group::command::Heartbeat;
use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::heartbeat::{HeartbeatRequest, HeartbeatResponse};

use super::common::identity;
use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::security::Operation;

pub(in crate::api) async fn handle(
    call: Call<'_, HeartbeatRequest>,
    request: HeartbeatRequest,
    groups: &GroupCoordinator,
) -> Outcome {
    let outcome = async {
        call.authorize_named_group(Operation::Read, &request.group_id)?;
        let identity = identity(&request.member_id, &request.group_instance_id);
        let beat = Heartbeat { identity, generation: request.generation_id };
        call.execute(groups, &request.group_id, beat).await
    };
    let error_code = match outcome.await.map_err(|error| error.code) {
        // No session runs out during a load, and Java's consumer takes this error for fatal here.
        Ok(()) | Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => ErrorCode::NONE,
        Err(code) => code,
    };
    call.reply(&HeartbeatResponse { error_code, ..Default::default() })
}
