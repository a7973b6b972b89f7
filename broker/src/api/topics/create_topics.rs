//! CreateTopics.

use std::collections::BTreeMap;

use ottla_controller::{Created, Layout, NewTopic};
use ottla_ids::NodeId;
use ottla_network::Outcome;
use ottla_protocol::create_topics::{
    self as wire, ConfigResult, CreateTopicsRequest, CreateTopicsResponse, TopicResult,
};
use ottla_protocol::{ErrorCode, Str};
use tokio::task::coop::consume_budget;

use super::mutations::MutationQuota;
use super::settings::source_code;
use crate::api::Call;
use crate::api::admin::{Admin, ReconcileWait};
use crate::api::codes::ApiError;
use crate::config::{Config, Levels, check_topic_settings};
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

/// As many as the controller takes partitions in one request. Counted before any is looked at.
const MAX_TOPICS: usize = 10_000;

pub(in crate::api) async fn handle(
    call: Call<'_, CreateTopicsRequest>,
    request: CreateTopicsRequest,
    partitions: &Partitions,
    admin: &Admin,
    config: &Config,
) -> Outcome {
    let mut mentions = BTreeMap::<&str, usize>::new();
    let mut topics: Vec<&wire::NewTopic> = request.topics.iter().collect();
    topics.retain(|topic| *mentions.entry(&topic.name).and_modify(|n| *n += 1).or_insert(1) == 1);

    let levels = config.levels(&partitions.image());
    let too_many = (topics.len() > MAX_TOPICS).then(|| {
        let message = format_args!("One request may create {MAX_TOPICS} topics.");
        ApiError::new(ErrorCode::POLICY_VIOLATION, message)
    });
    let quota = MutationQuota::of(&call, 6);
    let plan = |topic: &wire::NewTopic| {
        if let Some(refusal) = &too_many {
            return Err(refusal.clone());
        }
        if mentions[topic.name.as_str()] > 1 {
            return Err(ApiError::new(ErrorCode::INVALID_REQUEST, "The topic is named twice."));
        }
        call.authorize_topic(Operation::Create, &topic.name)?;
        let settings = settings(topic, config)?;
        check_topic_settings(&settings)?;
        quota.admit()?;
        Ok(NewTopic { name: topic.name.to_string(), layout: layout(topic, config)?, settings })
    };
    let mut planned = Vec::with_capacity(topics.len());
    for topic in &topics {
        planned.push(plan(topic));
        consume_budget().await;
    }
    let wait = ReconcileWait::new(call.purgatory(), Some(request.timeout_ms));
    let results = admin.create(planned, request.validate_only, wait).await;
    let made = results.iter().flatten().filter(|_| !request.validate_only);
    let throttle_time_ms = quota.charge(made.map(|it| it.partitions as usize).sum());

    let describe = |(topic, result): (&wire::NewTopic, Result<Created, ApiError>)| {
        let name = topic.name.clone();
        match result.and_then(|created| Ok((created, settings(topic, config)?))) {
            Ok((created, _)) if !call.may(Operation::DescribeConfigs, Resource::Topic(&name)) => {
                TopicResult {
                    name,
                    topic_id: created.id,
                    error_message: None,
                    topic_config_error_code: ErrorCode::TOPIC_AUTHORIZATION_FAILED,
                    ..Default::default()
                }
            }
            Ok((created, settings)) => TopicResult {
                name,
                topic_id: created.id,
                error_message: None,
                num_partitions: created.partitions,
                replication_factor: created.replication_factor,
                configs: Some(describe_settings(&settings, &levels)),
                ..Default::default()
            },
            Err(ApiError { code, message, .. }) => {
                TopicResult { name, error_code: code, error_message: message, ..Default::default() }
            }
        }
    };
    let mut described = Vec::with_capacity(topics.len());
    for outcome in topics.into_iter().zip(results) {
        described.push(describe(outcome));
        consume_budget().await;
    }
    call.reply(&CreateTopicsResponse { topics: described, throttle_time_ms })
}

/// A coordinator's topic gets its usual settings beneath those that the client names.
fn settings(topic: &wire::NewTopic, config: &Config) -> Result<BTreeMap<String, String>, ApiError> {
    let pair = |setting: &wire::Config| match &setting.value {
        Some(value) => Ok((setting.name.to_string(), value.to_string())),
        None => {
            let message = format_args!(
                "The setting {:.100} has no value.",
                setting.name.escape_debug().to_string()
            );
            Err(ApiError::new(ErrorCode::INVALID_CONFIG, message))
        }
    };
    let named = topic.configs.iter().map(pair).collect::<Result<BTreeMap<_, _>, _>>()?;
    let Some(NewTopic { mut settings, .. }) = config.coordinator_topic(&topic.name) else {
        return Ok(named);
    };
    if named.get("cleanup.policy").is_some_and(|policy| policy.trim() != "compact") {
        let message = "The cluster would lose its own state; use cleanup.policy=compact.";
        return Err(ApiError::new(ErrorCode::INVALID_CONFIG, message));
    }
    settings.extend(named);
    Ok(settings)
}

fn layout(topic: &wire::NewTopic, config: &Config) -> Result<Layout, ApiError> {
    let (partitions, replicas) = (topic.num_partitions, topic.replication_factor);
    if topic.assignments.is_empty() {
        let (usual_partitions, usual_replicas) = match config.coordinator_topic(&topic.name) {
            Some(NewTopic {
                layout: Layout::Counts { partitions, replication_factor }, ..
            }) => (partitions, replication_factor),
            _ => (config.default_partitions, config.default_replication_factor),
        };
        return Ok(Layout::Counts {
            partitions: if partitions == -1 { usual_partitions } else { partitions },
            replication_factor: if replicas == -1 { usual_replicas } else { replicas },
        });
    }
    if (partitions, replicas) != (-1, -1) {
        let message =
            "Beside an assignment, the partition count and replication factor must be -1.";
        return Err(ApiError::new(ErrorCode::INVALID_REQUEST, message));
    }
    let assign = |assignment: &wire::Assignment| {
        (
            assignment.partition_index,
            assignment.broker_ids.iter().copied().map(NodeId::new).collect(),
        )
    };
    Ok(Layout::Assigned(topic.assignments.iter().map(assign).collect()))
}

fn describe_settings(
    settings: &BTreeMap<String, String>,
    levels: &Levels<'_>,
) -> Vec<ConfigResult> {
    let described = levels.describe_topic(settings).into_iter();
    described
        .map(|setting| ConfigResult {
            name: setting.name.into(),
            value: setting.value.map(Str::from),
            config_source: source_code(setting.source),
            ..Default::default()
        })
        .collect()
}
