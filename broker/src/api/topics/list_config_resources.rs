//! ListConfigResources.

use ottla_network::Outcome;
use ottla_protocol::list_config_resources::{
    ListConfigResourcesRequest, ListConfigResourcesResponse, Resource,
};
use ottla_protocol::{ErrorCode, Str};

use super::settings::{BROKER, BROKER_LOGGERS, CLIENT_METRICS, GROUP, TOPIC};
use crate::api::Call;
use crate::partitions::Partitions;
use crate::security::{self, Operation};

pub(in crate::api) async fn handle(
    call: Call<'_, ListConfigResourcesRequest>,
    request: ListConfigResourcesRequest,
    partitions: &Partitions,
) -> Outcome {
    call.reply(&match list(&call, &request.resource_types, partitions) {
        Ok(config_resources) => {
            ListConfigResourcesResponse { config_resources, ..Default::default() }
        }
        Err(error_code) => ListConfigResourcesResponse { error_code, ..Default::default() },
    })
}

fn list(
    call: &Call<'_, ListConfigResourcesRequest>,
    kinds: &[i8],
    partitions: &Partitions,
) -> Result<Vec<Resource>, ErrorCode> {
    call.authorize(Operation::DescribeConfigs, security::Resource::Cluster)?;
    let known = [TOPIC, BROKER, BROKER_LOGGERS, CLIENT_METRICS, GROUP];
    if !kinds.iter().all(|kind| known.contains(kind)) {
        return Err(ErrorCode::UNSUPPORTED_VERSION);
    }
    let image = partitions.image();
    let topics = image.topics().map(|topic| (TOPIC, Str::copy_of(topic.name())));
    let brokers = image.brokers().map(|broker| (BROKER, broker.id().to_string().into()));
    let groups = image.groups_with_settings().map(|name| (GROUP, Str::copy_of(name)));
    // Version 0 asks for subscriptions to client metrics alone.
    let is_wanted = |kind| call.version() > 0 && (kinds.is_empty() || kinds.contains(&kind));
    let wanted = topics.chain(brokers).chain(groups).filter(|&(kind, _)| is_wanted(kind));
    Ok(wanted
        .map(|(resource_type, resource_name)| Resource { resource_name, resource_type })
        .collect())
}
