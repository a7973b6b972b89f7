//! OffsetFetch. A coordinator that cannot tell gives an error, never "no offset".

use std::collections::{HashMap, HashSet};

use ottla_controller::Image;
use ottla_coordinator::group::command::FetchOffsets;
use ottla_network::Outcome;
use ottla_protocol::offset_fetch::{
    GroupOffsets, OffsetFetchRequest, OffsetFetchResponse, PartitionOffset, RequestedGroup,
    RequestedTopic, TopicOffsets,
};
use ottla_protocol::{ErrorCode, Str};

use crate::coordinators::GroupCoordinator;
use crate::partitions::Partitions;
use crate::security::{Operation, Resource};

type Call<'a> = crate::api::Call<'a, OffsetFetchRequest>;

pub(in crate::api) async fn handle(
    call: Call<'_>,
    request: OffsetFetchRequest,
    groups: &GroupCoordinator,
    partitions: &Partitions,
) -> Outcome {
    let OffsetFetchRequest { group_id, topics, groups: mut wanted, require_stable, .. } = request;
    if call.version() < 8 {
        wanted.push(RequestedGroup { group_id, topics, ..Default::default() });
    }
    drop_repeats(&mut wanted);

    let authorize = |group: &RequestedGroup| {
        call.authorize(Operation::Describe, Resource::Group(&group.group_id))
    };
    let allowed = Vec::from_iter(wanted.iter().map(authorize));
    // A member that resumed from a deposed coordinator's offsets would repeat committed work. The
    // check costs the quorum a round, which a client without rights must not be able to ask for.
    let is_current = match allowed.iter().any(Result::is_ok) {
        true => call.confirm_leaderships(groups).await,
        false => Ok(()),
    };
    let image = partitions.image();
    let mut refused = vec![Vec::new(); wanted.len()];
    let commands =
        wanted.iter().zip(allowed).zip(&mut refused).map(|((group, allowed), refused)| {
            allowed.and(is_current)?;
            Ok((&*group.group_id, command(&call, group, require_stable, &image, refused)))
        });
    let replies = call.execute_each(groups, commands.collect()).await;

    let mut results = Vec::with_capacity(wanted.len());
    for ((group, refused), reply) in wanted.into_iter().zip(refused).zip(replies) {
        let (topics, error_code) = match reply {
            Ok(mut topics) => {
                topics.retain(|topic| call.may(Operation::Describe, Resource::Topic(&topic.name)));
                topics.extend(refused);
                (topics, ErrorCode::NONE)
            }
            // This version has no place for the group's error but its partitions.
            Err(error) if call.version() < 2 => {
                let topics =
                    group.topics.iter().flatten().map(|topic| without_offsets(topic, error.code));
                (topics.collect(), ErrorCode::NONE)
            }
            Err(error) => (Vec::new(), error.code),
        };
        results.push(GroupOffsets { group_id: group.group_id, topics, error_code });
    }
    call.reply(&match results.pop_if(|_| call.version() < 8) {
        Some(GroupOffsets { topics, error_code, .. }) => {
            OffsetFetchResponse { topics, error_code, ..Default::default() }
        }
        None => OffsetFetchResponse { groups: results, ..Default::default() },
    })
}

/// An answer can be a thousand times the size of its question, so each is given once.
fn drop_repeats(groups: &mut Vec<RequestedGroup>) {
    let mut seen = HashSet::new();
    groups.retain(|group| seen.insert(group.group_id.clone()));
    for topics in groups.iter_mut().filter_map(|group| group.topics.as_mut()) {
        let mut seen = HashMap::<_, HashSet<i32>>::new();
        for topic in topics {
            let seen = seen.entry((topic.name.clone(), topic.topic_id)).or_default();
            topic.partition_indexes.retain(|&index| seen.insert(index));
        }
    }
}

/// Topics that the coordinator is not asked about are answered in `refused`.
fn command(
    call: &Call<'_>,
    group: &RequestedGroup,
    requires_stable: bool,
    image: &Image,
    refused: &mut Vec<TopicOffsets>,
) -> FetchOffsets {
    let name_of = |topic: &RequestedTopic| {
        let name = if call.version() >= 10 {
            let found = image.topic_by_id(topic.topic_id);
            &**found.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.name()
        } else {
            &topic.name
        };
        call.authorize(Operation::Describe, Resource::Topic(name)).map(|()| Str::copy_of(name))
    };
    let ask_for = |topic: &RequestedTopic| {
        let name = name_of(topic).map_err(|code| refused.push(without_offsets(topic, code)));
        Some((name.ok()?, topic.partition_indexes.clone()))
    };
    let is_member = group.member_id.is_some() || group.member_epoch >= 0;
    let member_id = group.member_id.as_deref().unwrap_or_default();
    FetchOffsets {
        requires_stable,
        member: is_member.then(|| (Str::copy_of(member_id), group.member_epoch)),
        topics: group.topics.as_ref().map(|topics| topics.iter().filter_map(ask_for).collect()),
    }
}

fn without_offsets(topic: &RequestedTopic, error_code: ErrorCode) -> TopicOffsets {
    let absent = |&partition_index: &i32| PartitionOffset {
        partition_index,
        committed_offset: -1,
        error_code,
        ..Default::default()
    };
    let partitions = topic.partition_indexes.iter().map(absent).collect();
    TopicOffsets { name: topic.name.clone(), topic_id: topic.topic_id, partitions }
}
