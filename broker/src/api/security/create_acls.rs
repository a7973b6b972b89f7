//! CreateAcls.

use ottla_controller::Image;
use ottla_controller::access::{Acl, Operation, Pattern, Permission, ResourceType};
use ottla_network::Outcome;
use ottla_protocol::create_acls::{
    CreateAclsRequest, CreateAclsResponse, Creation, CreationResult,
};

use super::acls::{admit, decoded};
use crate::api::codes::code_and_message;
use crate::api::{Admin, Call};

pub(in crate::api) async fn handle(
    call: Call<'_, CreateAclsRequest>,
    request: CreateAclsRequest,
    admin: &Admin,
) -> Outcome {
    let admitted = admit(&call, Operation::Alter, request.creations.len());
    let plan = |wire: &Creation| {
        admitted.clone()?;
        Ok(Acl {
            resource_type: decoded(wire.resource_type, ResourceType::from_code)?,
            pattern: decoded(wire.resource_pattern_type, Pattern::from_code)?,
            name: wire.resource_name.to_string(),
            principal: wire.principal.to_string(),
            host: wire.host.to_string(),
            operation: decoded(wire.operation, Operation::from_code)?,
            permission: decoded(wire.permission_type, Permission::from_code)?,
        })
    };
    let planned = request.creations.iter().map(plan).collect();
    let outcomes = admin.change_access(planned, call.purgatory(), Image::create_acls).await;
    let results = outcomes.into_iter().map(code_and_message);
    let results =
        results.map(|(error_code, error_message)| CreationResult { error_code, error_message });
    call.reply(&CreateAclsResponse { results: results.collect(), ..Default::default() })
}
