//! DescribeAcls, which tools call to learn whether a cluster has access control.

use ottla_network::Outcome;
use ottla_protocol::ErrorCode;
use ottla_protocol::describe_acls::{DescribeAclsRequest, DescribeAclsResponse};

use super::Call;
use super::access::{Operation, Resource};

pub(super) async fn handle(call: Call<'_, DescribeAclsRequest>, _: DescribeAclsRequest) -> Outcome {
    let refused = call.authorize(Operation::Describe, Resource::Cluster).err();
    call.reply(&DescribeAclsResponse {
        error_code: refused.unwrap_or(ErrorCode::SECURITY_DISABLED),
        error_message: Some("This cluster has no access control.".into()),
        ..Default::default()
    })
}
