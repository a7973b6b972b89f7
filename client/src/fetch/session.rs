//! The fetch session with one broker (KIP-227). Its requests name only the partitions that have
//! changed.

use std::collections::BTreeMap;

use ottla_protocol::fetch::{
    FetchPartition, FetchRequest, FetchResponse, FetchTopic, ForgottenTopic, PartitionResponse,
};
use ottla_protocol::{Str, TopicId};

use crate::TopicPartition;

/// The last version of Fetch that gives topics by name.
const NAMED_TOPICS_VERSION: i16 = 12;

/// What is asked of one partition.
#[derive(Clone, PartialEq)]
pub(super) struct SessionPartition {
    pub(super) topic_id: TopicId,
    pub(super) version: u64,
    pub(super) asked: FetchPartition,
}

#[derive(Default)]
pub(super) struct FetchSession {
    id: i32,
    /// 0 while the next request has to be a full one.
    epoch: i32,
    /// As of the last request.
    pub(super) wanted: BTreeMap<TopicPartition, SessionPartition>,
    requests: usize,
}

impl FetchSession {
    /// Fills in `request`, and gives the highest version in which it may be sent.
    pub(super) fn ask(
        &mut self,
        wanted: BTreeMap<TopicPartition, SessionPartition>,
        request: &mut FetchRequest,
    ) -> i16 {
        let has_ids = |all: &BTreeMap<_, SessionPartition>| {
            all.values().all(|one| one.topic_id != TopicId::ZERO)
        };
        let is_recreated = |(partition, new): (_, &SessionPartition)| {
            self.wanted.get(partition).is_some_and(|old| old.topic_id != new.topic_id)
        };
        if has_ids(&wanted) != has_ids(&self.wanted) || wanted.iter().any(is_recreated) {
            self.restart();
        }
        let known = Some(&self.wanted).filter(|_| self.epoch > 0);
        let has_changed_since =
            |(partition, new): &(_, _)| known.and_then(|known| known.get(*partition)) != Some(*new);
        let mut changed = Vec::from_iter(wanted.iter().filter(has_changed_since));
        // A broker fills its response in the order given, so rotate that order, or the last
        // partitions could starve.
        self.requests += 1;
        let first = self.requests.checked_rem(changed.len()).unwrap_or(0);
        changed.rotate_left(first);

        let is_same_topic =
            |a: &(&TopicPartition, _), b: &(&TopicPartition, _)| a.0.name() == b.0.name();
        let topics = changed.chunk_by(is_same_topic).map(|topic| FetchTopic {
            topic: topic[0].0.name().clone(),
            topic_id: topic[0].1.topic_id,
            partitions: topic.iter().map(|(_, one)| one.asked.clone()).collect(),
        });
        request.topics = topics.collect();
        let gone = Vec::from_iter(
            known.into_iter().flatten().filter(|(old, _)| !wanted.contains_key(old)),
        );
        let gone = gone.chunk_by(is_same_topic).map(|topic| ForgottenTopic {
            topic: topic[0].0.name().clone(),
            topic_id: topic[0].1.topic_id,
            partitions: topic.iter().map(|(partition, _)| partition.partition()).collect(),
        });
        request.forgotten_topics_data = gone.collect();
        (request.session_id, request.session_epoch) = (self.id, self.epoch);
        self.wanted = wanted;
        if has_ids(&self.wanted) { i16::MAX } else { NAMED_TOPICS_VERSION }
    }

    /// The next request closes the session, if the broker still has it, and opens another.
    pub(super) fn restart(&mut self) {
        self.epoch = 0;
    }

    /// Takes a response that has no error of its own.
    pub(super) fn answers(
        &mut self,
        response: FetchResponse,
    ) -> Vec<(TopicPartition, PartitionResponse)> {
        self.id = response.session_id;
        self.epoch = if self.id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        let names: BTreeMap<TopicId, &Str> =
            self.wanted.iter().map(|(p, one)| (one.topic_id, p.name())).collect();
        let mut answers = Vec::new();
        for topic in response.responses {
            let by_id = names.get(&topic.topic_id).filter(|_| topic.topic_id != TopicId::ZERO);
            let name = by_id.map_or(&topic.topic, |name| *name);
            for answer in topic.partitions {
                let asked = self
                    .wanted
                    .get_key_value(&TopicPartition::of(name.clone(), answer.partition_index));
                answers.extend(asked.map(|(partition, _)| (partition.clone(), answer)));
            }
        }
        answers
    }
}
