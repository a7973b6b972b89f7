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
    let problems = checker.faults().into_iter().map(on_wire).collect();
    call.reply(&DescribeHealthResponse { problems, ..Default::default() })
}

fn on_wire(problem: Problem) -> describe_health::Problem {
    let (topic, index) = problem.replica.unwrap_or_default();
    describe_health::Problem {
        node_id: problem.node.map_or(-1, NodeId::get),
        topic: topic.into(),
        partition: index as i32,
        cause: problem.cause.name().into(),
        message: problem.message.into(),
        advice: problem.advice.into(),
    }
}
