//! From the names and patterns that members ask for to topics that exist.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};
use ottla_protocol::{Str, TopicId};

use crate::Pattern;
use crate::group::command::TopicFilter;
use crate::group::record::MemberMetadata;
use crate::runtime::{Topic, Topics};

/// The members of a group, and what each of them reads.
pub(super) struct Subscriptions<'a> {
    pub(super) members: Vec<Subscriber<'a>>,
    pub(super) topics: BTreeMap<TopicId, Topic<'a>>,
}

pub(super) struct Subscriber<'a> {
    pub(super) id: &'a Str,
    pub(super) metadata: &'a MemberMetadata,
    /// Each list is shared by the members that ask for it.
    named: Arc<[TopicId]>,
    matched: Arc<[TopicId]>,
}

/// The topics that each pattern in use matches. It follows from the metadata, so it is not stored.
#[derive(Debug, Default)]
pub(super) struct RegexMatches {
    topics_version: u64,
    by_pattern: BTreeMap<Str, Arc<[TopicId]>>,
    /// As in Kafka, one member's ACLs decide what the patterns of the whole group match.
    topic_filter: Option<TopicFilter>,
    /// False while the filter is that of a member without a pattern, for want of a better one.
    is_subscribers_filter: bool,
}

impl<'a> Subscriptions<'a> {
    pub(super) fn resolve(
        members: impl Iterator<Item = (&'a Str, &'a MemberMetadata)> + Clone,
        matches: &mut RegexMatches,
        topics: &'a dyn Topics,
    ) -> Self {
        matches.update(
            members.clone().filter_map(|(_, metadata)| pattern_of(metadata)).collect(),
            topics,
        );
        let mut this = Self { members: Vec::new(), topics: BTreeMap::new() };
        let matched = matches.by_pattern.values().flat_map(|ids| ids.iter());
        this.topics.extend(matched.filter_map(|&id| Some((id, topics.by_id(id)?))));
        // Most groups have one subscription, which is then looked up once.
        let mut by_names = BTreeMap::<&[Str], Arc<[TopicId]>>::new();
        for (id, metadata) in members {
            let named =
                by_names.entry(&metadata.subscribed_topic_names).or_insert_with_key(|names| {
                    let found: Vec<_> =
                        names.iter().filter_map(|name| topics.by_name(name)).collect();
                    this.topics.extend(found.iter().map(|&topic| (topic.id, topic)));
                    found.iter().map(|topic| topic.id).collect()
                });
            let matched = pattern_of(metadata).map(|pattern| matches.by_pattern[pattern].clone());
            let (named, matched) = (named.clone(), matched.unwrap_or_default());
            this.members.push(Subscriber { id, metadata, named, matched });
        }
        this
    }

    /// What an assignor has to hold: each topic, once for every member that reads it.
    pub(super) fn size(&self) -> usize {
        self.members.iter().map(|member| member.named.len() + member.matched.len()).sum()
    }

    pub(super) fn partition_count(&self) -> usize {
        self.topics.values().map(|topic| topic.partitions as usize).sum()
    }

    /// Changes when a subscribed topic is created, grown, deleted or replaced.
    pub(super) fn topics_hash(&self) -> i64 {
        let mut digest = Digest::new(CrcAlgorithm::Crc64Nvme);
        for topic in self.topics.values() {
            digest.update(&topic.id.to_bytes());
            digest.update(&topic.partitions.to_be_bytes());
        }
        digest.finalize().cast_signed()
    }

    pub(super) fn topic_names(&self) -> BTreeSet<Str> {
        self.topics.values().map(|topic| Str::copy_of(topic.name)).collect()
    }
}

impl Subscriber<'_> {
    /// A topic that is both named and matched comes twice.
    pub(super) fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.named.iter().chain(&*self.matched).copied()
    }
}

impl RegexMatches {
    pub(super) fn held_bytes(&self) -> usize {
        self.by_pattern.values().map(|ids| size_of_val(&**ids)).sum()
    }

    /// Goes by `topic_filter` from the next matching on, if its member has a pattern or there is no
    /// other. True if what has been matched so far is void.
    pub(super) fn adopt_filter(&mut self, topic_filter: &TopicFilter, has_pattern: bool) -> bool {
        let is_better = self.topic_filter.is_none() || (has_pattern && !self.is_subscribers_filter);
        if is_better {
            self.by_pattern.clear();
        }
        if is_better || has_pattern {
            (self.topic_filter, self.is_subscribers_filter) =
                (Some(topic_filter.clone()), has_pattern);
        }
        is_better
    }

    fn update(&mut self, in_use: BTreeSet<&Str>, topics: &dyn Topics) {
        let is_current = self.topics_version == topics.version();
        self.topics_version = topics.version();
        self.by_pattern.retain(|pattern, _| is_current && in_use.contains(pattern));
        for source in in_use {
            self.by_pattern.entry(source.clone()).or_insert_with(|| {
                // The pattern was checked when its member sent it. One that only another release
                // can compile matches nothing here.
                let Ok(pattern) = Pattern::compile(source) else { return Arc::default() };
                topics
                    .all()
                    .filter(|topic| pattern.matches(topic.name))
                    .filter(|topic| {
                        self.topic_filter
                            .as_ref()
                            .is_none_or(|TopicFilter(may_describe)| may_describe(topic.name))
                    })
                    .map(|topic| topic.id)
                    .collect()
            });
        }
    }
}

pub(super) fn pattern_of(metadata: &MemberMetadata) -> Option<&Str> {
    metadata.subscribed_topic_regex.as_ref().filter(|pattern| !pattern.is_empty())
}

pub(super) fn subscribe_alike(one: &MemberMetadata, other: &MemberMetadata) -> bool {
    one.subscribed_topic_names == other.subscribed_topic_names
        && pattern_of(one) == pattern_of(other)
}
