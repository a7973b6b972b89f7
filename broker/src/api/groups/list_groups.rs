//! ListGroups: those that this node coordinates. Clients ask every node.

use std::collections::HashSet;

use ottla_network::Outcome;
use ottla_protocol::Str;
use ottla_protocol::list_groups::{ListGroupsRequest, ListGroupsResponse};

use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, ListGroupsRequest>,
    request: ListGroupsRequest,
    groups: &GroupCoordinator,
) -> Outcome {
    let mut groups = match groups.list().await {
        Ok(groups) => groups,
        Err(error_code) => {
            return call.reply(&ListGroupsResponse { error_code, ..Default::default() });
        }
    };
    let sees_all = call.may(Operation::Describe, Resource::Cluster);
    let (has_state, has_type) = (filter(&request.states_filter), filter(&request.types_filter));
    groups.retain(|group| {
        has_state(&group.group_state)
            && has_type(&group.group_type)
            && (sees_all || call.may(Operation::Describe, Resource::Group(&group.group_id)))
    });
    call.reply(&ListGroupsResponse { groups, ..Default::default() })
}

/// Ignores case. With no names it lets everything through.
fn filter(names: &[Str]) -> impl Fn(&str) -> bool {
    let names: HashSet<_> = names.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    move |name| names.is_empty() || names.contains(&name.to_ascii_lowercase())
}
