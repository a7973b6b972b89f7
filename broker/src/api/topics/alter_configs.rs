//! AlterConfigs, which replaces all the settings of a topic, group or broker.

use std::sync::Arc;

use ottla_network::Outcome;
use ottla_protocol::alter_configs::{
    AlterConfigsRequest, AlterConfigsResponse, Config, Resource, ResourceResult,
};

use super::settings;
use crate::api::Call;
use crate::api::admin::{Admin, Alteration};
use crate::api::codes::code_and_message;
use crate::config::{self, Edit};

pub(in crate::api) async fn handle(
    call: Call<'_, AlterConfigsRequest>,
    request: AlterConfigsRequest,
    admin: &Admin,
    config: &Arc<config::Config>,
) -> Outcome {
    let edit = |setting: &Config| {
        let value = setting.value.as_ref().ok_or("A setting has no value.")?;
        Ok((setting.name.to_string(), Edit::Set(value.to_string())))
    };
    let plan = |asked: &Resource| {
        settings::plan(
            &call,
            asked.resource_type,
            &asked.resource_name,
            asked.configs.iter().map(edit),
        )
    };
    let planned = request.resources.iter().map(plan).collect();
    let how = Alteration { replaces: true, validate_only: request.validate_only };
    let outcomes = settings::alter(&call, planned, how, admin, config).await;

    let answer = |(asked, outcome): (Resource, _)| {
        let (error_code, error_message) = code_and_message(outcome);
        let Resource { resource_type, resource_name, .. } = asked;
        ResourceResult { error_code, error_message, resource_type, resource_name }
    };
    let responses = request.resources.into_iter().zip(outcomes).map(answer).collect();
    call.reply(&AlterConfigsResponse { responses, ..Default::default() })
}
