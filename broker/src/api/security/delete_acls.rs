//! DeleteAcls.

use ottla_controller::access::{Acl, AclFilter, Operation};
use ottla_controller::{Decision, Image};
use ottla_network::Outcome;
use ottla_protocol::delete_acls::{
    DeleteAclsRequest, DeleteAclsResponse, FilterResult, MatchingAcl,
};

use super::acls;
use crate::api::codes::ApiError;
use crate::api::{Admin, Call};

pub(in crate::api) async fn handle(
    call: Call<'_, DeleteAclsRequest>,
    request: DeleteAclsRequest,
    admin: &Admin,
) -> Outcome {
    let admitted = acls::admit(&call, Operation::Alter, request.filters.len());
    let planned = request.filters.iter().map(|it| admitted.clone().and_then(|()| acls::filter(it)));
    let delete = |image: &Image, filters: &[AclFilter]| {
        let Decision { records, reply } = image.delete_acls(filters);
        Decision { records, reply: reply.into_iter().map(Ok).collect() }
    };
    let outcomes = admin.change_access(planned.collect(), call.purgatory(), delete).await;
    let result = |outcome: Result<Vec<Acl>, ApiError>| match outcome {
        Ok(removed) => FilterResult {
            error_message: None,
            matching_acls: removed.into_iter().map(describe).collect(),
            ..Default::default()
        },
        Err(ApiError { code, message, .. }) => {
            FilterResult { error_code: code, error_message: message, ..Default::default() }
        }
    };
    let filter_results = outcomes.into_iter().map(result).collect();
    call.reply(&DeleteAclsResponse { filter_results, ..Default::default() })
}

fn describe(acl: Acl) -> MatchingAcl {
    MatchingAcl {
        error_message: None,
        resource_type: acl.resource_type as i8,
        resource_name: acl.name.into(),
        pattern_type: acl.pattern as i8,
        principal: acl.principal.into(),
        host: acl.host.into(),
        operation: acl.operation as i8,
        permission_type: acl.permission as i8,
        ..Default::default()
    }
}
