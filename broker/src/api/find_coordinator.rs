//! FindCoordinator. A lone node is the answer for every group and transactional id.

use ottla_network::Outcome;
use ottla_protocol::find_coordinator::{
    Coordinator, FindCoordinatorRequest, FindCoordinatorResponse,
};
use ottla_protocol::{ErrorCode, Str};

use super::Call;
use super::access::{Operation, Resource};
use crate::config::Config;
use crate::partitions::Partitions;

pub(super) async fn handle(
    call: Call<'_, FindCoordinatorRequest>,
    request: FindCoordinatorRequest,
    partitions: &Partitions,
    config: &Config,
) -> Outcome {
    let image = partitions.image();
    let endpoint = image.broker(config.node_id).and_then(|broker| broker.endpoint(call.listener()));
    let address = endpoint.map(|endpoint| (Str::copy_of(endpoint.host()), endpoint.port().into()));

    let locate = |key: &str| {
        let resource = match request.key_type {
            0 => Resource::Group(key),
            1 => Resource::TransactionalId(key),
            _ => return Err(ErrorCode::INVALID_REQUEST),
        };
        call.authorize(Operation::Describe, resource)?;
        address.clone().ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    };
    let find = |key: Str| match locate(&key) {
        Ok((host, port)) => {
            Coordinator { key, node_id: config.node_id.get(), host, port, ..Default::default() }
        }
        Err(error_code) => {
            Coordinator { key, node_id: -1, port: -1, error_code, ..Default::default() }
        }
    };
    call.reply(&if call.version() >= 4 {
        let coordinators = request.coordinator_keys.into_iter().map(find).collect();
        FindCoordinatorResponse { coordinators, ..Default::default() }
    } else {
        let Coordinator { error_code, node_id, host, port, .. } = find(request.key);
        FindCoordinatorResponse { error_code, node_id, host, port, ..Default::default() }
    })
}
