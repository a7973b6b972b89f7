//! FindCoordinator. The first question for a coordinator creates its topic.

use std::slice::from_ref;

use ottla_network::Outcome;
use ottla_protocol::find_coordinator::{
    Coordinator, FindCoordinatorRequest, FindCoordinatorResponse,
};
use ottla_protocol::{ErrorCode, Str};

use crate::api::{Admin, Call};
use crate::config::{Config, CoordinatorKind, KeyResource};
use crate::coordinators::coordinator_of;
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, FindCoordinatorRequest>,
    request: FindCoordinatorRequest,
    partitions: &Partitions,
    admin: &Admin,
    config: &Config,
) -> Outcome {
    let keys =
        if call.version() >= 4 { &request.coordinator_keys[..] } else { from_ref(&request.key) };
    let authorize = |key: &str| {
        let kind = CoordinatorKind::of_key_type(request.key_type);
        let kind = kind.ok_or(ErrorCode::INVALID_REQUEST)?;
        call.authorize(Operation::Describe, resource(kind, key)).map(|()| kind)
    };
    let mut creation_error = None;
    if let Some(kind) = keys.iter().find_map(|key| authorize(key).ok()) {
        let created = admin.create_coordinator_topic(kind.topic, config, call.purgatory()).await;
        creation_error = created.err().and_then(|error| error.message);
    }

    let image = partitions.image();
    let locate = |key: &str| {
        let node = coordinator_of(authorize(key)?, &image, key);
        let node = node.filter(|&it| it != config.node_id || !partitions.health.is_withdrawn());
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
            error_message: Some(creation_error.clone().unwrap_or_default()),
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

fn resource<'a>(kind: &CoordinatorKind, key: &'a str) -> Resource<'a> {
    match kind.key_resource {
        KeyResource::Group => Resource::Group(key),
        KeyResource::TransactionalId => Resource::TransactionalId(key),
    }
}
