//! FindCoordinator. The first question for a coordinator creates its topic.

use std::slice::from_ref;

use ottla_network::Outcome;
use ottla_protocol::find_coordinator::{
    Coordinator, FindCoordinatorRequest, FindCoordinatorResponse,
};
use ottla_protocol::{ErrorCode, Str};

use crate::api::{Admin, Call};
use crate::config::{Config, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};
use crate::shard::{Groups, Transactions};

/// The kinds of key.
const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(in crate::api) async fn handle(
    call: Call<'_, FindCoordinatorRequest>,
    request: FindCoordinatorRequest,
    partitions: &Partitions,
    admin: &Admin,
    config: &Config,
) -> Outcome {
    let keys =
        if call.version() >= 4 { &request.coordinator_keys[..] } else { from_ref(&request.key) };
    let authorize = |key: &str| match request.key_type {
        GROUP => call.authorize(Operation::Describe, Resource::Group(key)),
        TRANSACTION => call.authorize(Operation::Describe, Resource::TransactionalId(key)),
        _ => Err(ErrorCode::INVALID_REQUEST),
    };
    let mut obstacle = None;
    if keys.iter().any(|key| authorize(key).is_ok()) {
        let topic = if request.key_type == GROUP { OFFSETS_TOPIC } else { TRANSACTIONS_TOPIC };
        let created = admin.create_coordinator_topic(topic, config, call.purgatory()).await;
        obstacle = created.err().and_then(|refusal| refusal.message);
    }

    let image = partitions.image();
    let locate = |key: &str| {
        authorize(key)?;
        let node = match request.key_type {
            GROUP => Groups::coordinator(&image, key),
            _ => Transactions::coordinator(&image, key),
        };
        let found =
            node.and_then(|node| Some((node, image.broker(node)?.endpoint(call.listener())?)));
        found.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
    };
    let find = |key: &Str| match locate(key) {
        Ok((node, endpoint)) => Coordinator {
            key: key.clone(),
            node_id: node.get(),
            host: Str::copy_of(endpoint.host()),
            port: endpoint.port().into(),
            ..Default::default()
        },
        Err(error_code) => Coordinator {
            key: key.clone(),
            node_id: -1,
            port: -1,
            error_code,
            error_message: Some(obstacle.clone().unwrap_or_default()),
            ..Default::default()
        },
    };
    call.reply(&if call.version() >= 4 {
        FindCoordinatorResponse {
            coordinators: keys.iter().map(find).collect(),
            ..Default::default()
        }
    } else {
        let Coordinator { error_code, error_message, node_id, host, port, .. } = find(&request.key);
        FindCoordinatorResponse {
            error_code,
            error_message,
            node_id,
            host,
            port,
            ..Default::default()
        }
    })
}
