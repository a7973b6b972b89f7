//! DescribeConfigs.

use std::collections::BTreeSet;

use ottla_controller::{Image, Scope};
use ottla_network::Outcome;
use ottla_protocol::describe_configs::{
    ConfigResult, DescribeConfigsRequest, DescribeConfigsResponse, Resource, ResourceResult,
    Synonym,
};
use ottla_protocol::{ErrorCode, Str};

use super::settings::{ConfigResource, source_code};
use crate::api::Call;
use crate::api::codes::ApiError;
use crate::config::{Config, Described, Levels, ValueType};
use crate::partitions::Partitions;
use crate::security::Operation;

pub(in crate::api) async fn handle(
    call: Call<'_, DescribeConfigsRequest>,
    request: DescribeConfigsRequest,
    partitions: &Partitions,
    config: &Config,
) -> Outcome {
    let image = partitions.image();
    let levels = config.levels(&image);
    let (mut named, mut scopes) = (BTreeSet::new(), BTreeSet::new());
    let mut results = Vec::new();
    // Each once, or a short request could ask for a reply of any size.
    for asked in
        request.resources.iter().filter(|r| named.insert((r.resource_type, &r.resource_name)))
    {
        let Resource { resource_type, resource_name, configuration_keys } = asked.clone();
        let owner =
            ConfigResource::named(&call, Operation::DescribeConfigs, resource_type, &resource_name);
        let owner = owner.and_then(|owner| match &owner {
            // A number has many spellings.
            ConfigResource::Stored(scope) if !scopes.insert(scope.clone()) => {
                Err(ApiError::new(ErrorCode::INVALID_REQUEST, "The resource is named twice."))
            }
            _ => Ok(owner),
        });
        let result = ResourceResult { resource_type, resource_name, ..Default::default() };
        results.push(match owner.and_then(|owner| list(owner, &image, &levels, config)) {
            Ok(mut settings) => {
                if let Some(keys) = configuration_keys.filter(|keys| !keys.is_empty()) {
                    settings.retain(|setting| keys.iter().any(|key| *key == setting.name));
                }
                let configs = settings.into_iter().map(|setting| show(setting, &request)).collect();
                ResourceResult { configs, ..result }
            }
            Err(ApiError { code, message, .. }) => {
                ResourceResult { error_code: code, error_message: message, ..result }
            }
        });
        tokio::task::coop::consume_budget().await;
    }
    call.reply(&DescribeConfigsResponse { results, ..Default::default() })
}

fn list(
    owner: ConfigResource,
    image: &Image,
    levels: &Levels<'_>,
    config: &Config,
) -> Result<Vec<Described>, ApiError> {
    match owner {
        ConfigResource::Stored(Scope::Topic(name)) => {
            Ok(levels.describe_topic(image.topic_named(&name)?.settings()))
        }
        ConfigResource::Stored(Scope::Broker(node)) if node != config.node_id => {
            let message = format_args!("This is broker {}; ask {node} itself.", config.node_id);
            Err(ApiError::new(ErrorCode::INVALID_REQUEST, message))
        }
        ConfigResource::Stored(Scope::Broker(_)) => Ok(levels.describe_broker(config)),
        ConfigResource::Stored(Scope::Cluster) => Ok(levels.describe_cluster()),
        ConfigResource::Stored(Scope::Group(name)) => {
            Ok(levels.describe_group(&name, image.group_settings(&name)))
        }
        ConfigResource::WithoutSettings => Ok(Vec::new()),
    }
}

fn show(setting: Described, request: &DescribeConfigsRequest) -> ConfigResult {
    let is_sensitive = setting.value_type == ValueType::Password;
    let synonym = |(name, value, source): (String, String, _)| Synonym {
        name: name.into(),
        value: (!is_sensitive).then(|| value.into()),
        source: source_code(source),
    };
    let synonyms = setting.synonyms.into_iter().filter(|_| request.include_synonyms);
    ConfigResult {
        name: setting.name.into(),
        value: setting.value.filter(|_| !is_sensitive).map(Str::from),
        read_only: setting.is_static,
        config_source: source_code(setting.source),
        is_sensitive,
        synonyms: synonyms.map(synonym).collect(),
        config_type: setting.value_type as i8,
        documentation: request.include_documentation.then(|| setting.doc.into()),
    }
}
