//! What the three APIs for ACLs share.

use ottla_controller::access::{
    AclFilter, Operation, Pattern, PatternFilter, Permission, ResourceType,
};
use ottla_protocol::delete_acls::Filter;
use ottla_protocol::{ErrorCode, Str};

use crate::api::codes::ApiError;
use crate::api::context::ConnectionContext;
use crate::security::Resource;

/// In a filter, the code that fits all others, and the pattern that finds what applies to a name.
const ANY: i8 = 1;
const APPLYING: i8 = 2;

/// Lets a request for `items` ACLs or filters through, if ACLs are enforced here.
pub(in crate::api) fn admit(
    client: &ConnectionContext,
    operation: Operation,
    items: usize,
) -> Result<(), ApiError> {
    client.authorize(operation, Resource::Cluster)?;
    if !client.has_authorizer() {
        let message = "This node enforces no ACLs: authorizer.class.name is not set.";
        return Err(ApiError::new(ErrorCode::SECURITY_DISABLED, message));
    }
    crate::api::admin::check_count(items)
}

pub(in crate::api) fn decoded<T>(code: i8, from_code: fn(i8) -> Option<T>) -> Result<T, ApiError> {
    let message =
        "A resource type, a pattern type, an operation or a permission is not valid here.";
    from_code(code).ok_or_else(|| ApiError::new(ErrorCode::INVALID_REQUEST, message))
}

pub(in crate::api) fn filter(wire: &Filter) -> Result<AclFilter, ApiError> {
    fn unless_any<T>(code: i8, from_code: fn(i8) -> Option<T>) -> Result<Option<T>, ApiError> {
        (code != ANY).then(|| decoded(code, from_code)).transpose()
    }
    let text = |text: &Option<Str>| text.as_deref().map(str::to_owned);
    Ok(AclFilter {
        resource_type: unless_any(wire.resource_type_filter, ResourceType::from_code)?,
        pattern: match wire.pattern_type_filter {
            ANY => PatternFilter::Any,
            APPLYING => PatternFilter::Applying,
            code => PatternFilter::Only(decoded(code, Pattern::from_code)?),
        },
        name: text(&wire.resource_name_filter),
        principal: text(&wire.principal_filter),
        host: text(&wire.host_filter),
        operation: unless_any(wire.operation, Operation::from_code)?,
        permission: unless_any(wire.permission_type, Permission::from_code)?,
    })
}
