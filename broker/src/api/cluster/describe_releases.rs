//! DescribeReleases. It answers from this node's metadata, so it works with no controller.

use ottla_controller::Broker;
use ottla_network::Outcome;
use ottla_protocol::Str;
use ottla_protocol::describe_releases::{
    DescribeReleasesRequest, DescribeReleasesResponse, NodeRelease,
};

use super::features::on_wire;
use crate::api::{Admin, Call};
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeReleasesRequest>,
    _: DescribeReleasesRequest,
    admin: &Admin,
) -> Outcome {
    if let Err(error_code) = call.authorize(Operation::Describe, Resource::Cluster) {
        return call.reply(&DescribeReleasesResponse { error_code, ..Default::default() });
    }
    let image = admin.quorum.image();
    let node = |broker: &Broker| {
        let release = image.release_of(broker.id());
        NodeRelease {
            node_id: broker.id().get(),
            version: Str::copy_of(&release.version),
            min_format_level: on_wire(*release.levels.start()),
            max_format_level: on_wire(*release.levels.end()),
            is_up: broker.is_active(),
        }
    };
    call.reply(&DescribeReleasesResponse {
        format_level: on_wire(image.format_level()),
        nodes: image.brokers().map(node).collect(),
        ..Default::default()
    })
}
