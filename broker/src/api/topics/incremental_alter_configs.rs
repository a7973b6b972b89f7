//! IncrementalAlterConfigs, which changes some settings of a topic, group or broker and keeps the
//! rest.

use std::sync::Arc;

use ottla_network::Outcome;
use ottla_protocol::incremental_alter_configs::{
    Change, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, Resource,
    ResourceResult,
};

use super::settings;
use crate::api::Call;
use crate::api::admin::{Admin, Alteration};
use crate::api::codes::code_and_message;
use crate::config::{self, Edit};

pub(in crate::api) async fn handle(
    call: Call<'_, IncrementalAlterConfigsRequest>,
    request: IncrementalAlterConfigsRequest,
    admin: &Admin,
    config: &Arc<config::Config>,
) -> Outcome {
    let plan = |asked: &Resource| {
        settings::plan(
            &call,
            asked.resource_type,
            &asked.resource_name,
            asked.configs.iter().map(edit),
        )
    };
    let planned = request.resources.iter().map(plan).collect();
    let how = Alteration { replaces: false, validate_only: request.validate_only };
    let outcomes = settings::alter(&call, planned, how, admin, config).await;

    let answer = |(asked, outcome): (Resource, _)| {
        let (error_code, error_message) = code_and_message(outcome);
        let Resource { resource_type, resource_name, .. } = asked;
        ResourceResult { error_code, error_message, resource_type, resource_name }
    };
    let responses = request.resources.into_iter().zip(outcomes).map(answer).collect();
    call.reply(&IncrementalAlterConfigsResponse { responses, ..Default::default() })
}

fn edit(change: &Change) -> Result<(String, Edit), &'static str> {
    let value = || change.value.as_deref().map(str::to_owned).ok_or("A setting has no value.");
    let edit = match change.config_operation {
        0 => Edit::Set(value()?),
        1 => Edit::Delete,
        2 => Edit::Append(value()?),
        3 => Edit::Subtract(value()?),
        _ => return Err("An operation is unknown."),
    };
    Ok((change.name.to_string(), edit))
}
