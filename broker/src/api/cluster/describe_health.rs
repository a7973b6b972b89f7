//! DescribeHealth. It answers from memory, so it works with no controller and with a hung disk.

use ottla_ids::NodeId;
use ottla_network::Outcome;
use ottla_protocol::describe_health::{self, DescribeHealthRequest, DescribeHealthResponse};

use crate::Config;
use crate::api::{Admin, Call};
use crate::health::{Checker, Problem};
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeHealthRequest>,
    _: DescribeHealthRequest,
    admin: &Admin,
    config: &Config,
) -> Outcome {
    if let Err(error_code) = call.authorize(Operation::Describe, Resource::Cluster) {
        return call.reply(&DescribeHealthResponse { error_code, ..Default::default() });
    }
    let checker =
        Checker { node: config.node_id, partitions: &admin.partitions, quorum: &admin.quorum };
    let on_wire = |Problem { cause, node, message, advice }| describe_health::Problem {
        node_id: node.map_or(-1, NodeId::get),
        cause: cause.name().into(),
        message: message.into(),
        advice: advice.into(),
    };
    let problems = checker.faults().into_iter().map(on_wire).collect();
    call.reply(&DescribeHealthResponse { problems, ..Default::default() })
}
