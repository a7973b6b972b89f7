//! DescribeAcls.

use ottla_controller::access::Acl;
use ottla_network::Outcome;
use ottla_protocol::delete_acls::Filter;
use ottla_protocol::describe_acls::{self as wire, DescribeAclsRequest, DescribeAclsResponse};

use super::acls;
use crate::api::Call;
use crate::partitions::Partitions;
use crate::security::Operation;

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeAclsRequest>,
    request: DescribeAclsRequest,
    partitions: &Partitions,
) -> Outcome {
    let filter = Filter {
        resource_type_filter: request.resource_type_filter,
        resource_name_filter: request.resource_name_filter,
        pattern_type_filter: request.pattern_type_filter,
        principal_filter: request.principal_filter,
        host_filter: request.host_filter,
        operation: request.operation,
        permission_type: request.permission_type,
    };
    call.reply(&match acls::admit(&call, Operation::Describe, 1)
        .and_then(|()| acls::filter(&filter))
    {
        Ok(filter) => {
            let found = Vec::from_iter(partitions.image().acls().matching(&filter));
            let alike = |a: &Acl, b: &Acl| {
                (a.resource_type, a.pattern, &a.name) == (b.resource_type, b.pattern, &b.name)
            };
            let resources = found.chunk_by(alike).map(describe).collect();
            DescribeAclsResponse { resources, ..Default::default() }
        }
        Err(refusal) => DescribeAclsResponse {
            error_code: refusal.code,
            error_message: refusal.message,
            ..Default::default()
        },
    })
}

fn describe(acls: &[Acl]) -> wire::Resource {
    let entry = |acl: &Acl| wire::Acl {
        principal: acl.principal.clone().into(),
        host: acl.host.clone().into(),
        operation: acl.operation as i8,
        permission_type: acl.permission as i8,
    };
    wire::Resource {
        resource_type: acls[0].resource_type as i8,
        resource_name: acls[0].name.clone().into(),
        pattern_type: acls[0].pattern as i8,
        acls: acls.iter().map(entry).collect(),
    }
}
