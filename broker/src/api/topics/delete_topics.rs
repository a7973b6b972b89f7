//! DeleteTopics.

use std::collections::BTreeMap;

use ottla_controller::{Image, TopicRef};
use ottla_ids::TopicId;
use ottla_network::Outcome;
use ottla_protocol::delete_topics::{
    DeleteTopicsRequest, DeleteTopicsResponse, RequestedTopic, TopicResult,
};
use ottla_protocol::{ErrorCode, Str};

use super::mutations::MutationQuota;
use crate::api::Call;
use crate::api::admin::{Admin, ReconcileWait};
use crate::api::codes::ApiError;
use crate::config::{Config, is_internal};
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

pub(in crate::api) async fn handle(
    call: Call<'_, DeleteTopicsRequest>,
    request: DeleteTopicsRequest,
    partitions: &Partitions,
    admin: &Admin,
    config: &Config,
) -> Outcome {
    let by_name = |name| RequestedTopic { name: Some(name), topic_id: TopicId::ZERO };
    let image = partitions.image();
    let topics = request.topics.into_iter().chain(request.topic_names.into_iter().map(by_name));
    let topics = merge_repeats(topics, &image);
    let quota = MutationQuota::of(&call, 5);
    let plan = |(topic, is_repeated): &(RequestedTopic, bool)| {
        if !config.delete_topic_enable {
            let code = match call.version() {
                ..3 => ErrorCode::INVALID_REQUEST,
                _ => ErrorCode::TOPIC_DELETION_DISABLED,
            };
            return Err(ApiError::new(code, "delete.topic.enable is false."));
        }
        if *is_repeated {
            return Err(ApiError::new(ErrorCode::INVALID_REQUEST, "The topic is named twice."));
        }
        let topic = authorized(&call, topic, &image)?;
        quota.admit().map(|()| topic)
    };
    let wait = ReconcileWait::new(call.purgatory(), Some(request.timeout_ms));
    let results = admin.delete(topics.iter().map(plan).collect(), wait).await;
    let throttle_time_ms =
        quota.charge(results.iter().flatten().map(|it| it.partitions().len()).sum());

    let responses = topics.into_iter().zip(results).map(|((asked, _), result)| match result {
        Ok(topic) => TopicResult {
            name: Some(Str::copy_of(topic.name())),
            topic_id: topic.id(),
            ..Default::default()
        },
        Err(refusal) => TopicResult {
            name: asked.name,
            topic_id: asked.topic_id,
            error_code: refusal.code,
            error_message: refusal.message,
        },
    });
    call.reply(&DeleteTopicsResponse { responses: responses.collect(), throttle_time_ms })
}

/// Each topic once, with all that was said of it, and whether it was named more than once.
fn merge_repeats(
    topics: impl Iterator<Item = RequestedTopic>,
    image: &Image,
) -> Vec<(RequestedTopic, bool)> {
    let mut merged = BTreeMap::<_, (RequestedTopic, bool)>::new();
    for topic in topics {
        let key = match topic.name.as_ref().and_then(|name| image.topic(name)) {
            Some(known) if topic.topic_id == TopicId::ZERO => (None, known.id()),
            _ => (topic.name.clone(), topic.topic_id),
        };
        let repeat = |(first, is_repeated): &mut (RequestedTopic, bool)| {
            first.name = first.name.take().or(topic.name.clone());
            first.topic_id = first.topic_id.max(topic.topic_id);
            *is_repeated = true;
        };
        merged.entry(key).and_modify(repeat).or_insert((topic, false));
    }
    merged.into_values().collect()
}

fn authorized(
    call: &Call<'_, DeleteTopicsRequest>,
    topic: &RequestedTopic,
    image: &Image,
) -> Result<TopicRef, ApiError> {
    let (name, reference) = match (&topic.name, topic.topic_id) {
        (Some(name), TopicId::ZERO) => (name.as_str(), TopicRef::Name(name.to_string())),
        (None, id) if id != TopicId::ZERO => {
            (&**image.topic_by_id(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.name(), TopicRef::Id(id))
        }
        _ => {
            let message = "Name a topic either by its name or by its id.";
            return Err(ApiError::new(ErrorCode::INVALID_REQUEST, message));
        }
    };
    // Whoever may see that a topic does not exist is told so.
    call.authorize_topic(Operation::Delete, name).map_err(|denial| {
        let may_know =
            image.topic(name).is_none() && call.may(Operation::Describe, Resource::Topic(name));
        if may_know { ErrorCode::UNKNOWN_TOPIC_OR_PARTITION } else { denial }
    })?;
    if is_internal(name) && image.topic(name).is_some() {
        let message = format_args!("{name} holds the cluster's own state, and cannot be deleted.");
        return Err(ApiError::new(ErrorCode::INVALID_REQUEST, message));
    }
    Ok(reference)
}
