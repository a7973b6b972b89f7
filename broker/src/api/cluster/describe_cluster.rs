//! DescribeCluster.

use ottla_network::Outcome;
use ottla_protocol::describe_cluster::{Broker, DescribeClusterRequest, DescribeClusterResponse};
use ottla_protocol::{ErrorCode, Str};

use crate::api::Call;
use crate::api::topics::metadata::controller_id;
use crate::config::Config;
use crate::partitions::Partitions;
use crate::security::Resource;

/// The kinds of endpoint.
const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

/// As in Kafka, any client may learn what Metadata would tell it too.
pub(in crate::api) async fn handle(
    call: Call<'_, DescribeClusterRequest>,
    request: DescribeClusterRequest,
    partitions: &Partitions,
    config: &Config,
) -> Outcome {
    if request.endpoint_type != BROKERS {
        let error_code = match request.endpoint_type {
            CONTROLLERS => ErrorCode::MISMATCHED_ENDPOINT_TYPE,
            _ => ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
        };
        let error_message = Some("This listener describes brokers only.".into());
        return call.reply(&DescribeClusterResponse {
            error_code,
            error_message,
            ..Default::default()
        });
    }
    let image = partitions.image();
    let describe = |broker: &ottla_controller::Broker| {
        let endpoint = broker.endpoint(call.listener())?;
        Some(Broker {
            broker_id: broker.id().get(),
            host: Str::copy_of(endpoint.host()),
            port: endpoint.port().into(),
            rack: broker.rack().map(Str::copy_of),
            is_fenced: broker.is_fenced(),
        })
    };
    let listed = image.brokers().filter(|it| request.include_fenced_brokers || !it.is_fenced());
    let mut response = DescribeClusterResponse {
        cluster_id: image.cluster_id().map(|id| id.to_string().into()).unwrap_or_default(),
        controller_id: controller_id(&image, config.node_id),
        brokers: listed.filter_map(describe).collect(),
        ..Default::default()
    };
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = call.authorized_operations(Resource::Cluster);
    }
    call.reply(&response)
}
