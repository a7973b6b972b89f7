//! From the names and patterns that members ask for to topics that exist.

use std::collections::{BTreeMap, BTreeSet};

use crc_fast::{CrcAlgorithm, Digest};
use ottla_protocol::{Str, Uuid};

use super::pattern::Pattern;
use crate::record::Profile;
use crate::{Topic, Topics};

/// The members of a group, and what each of them reads.
pub(super) struct Subscriptions<'a> {
    pub(super) members: Vec<Subscriber<'a>>,
    pub(super) topics: BTreeMap<Uuid, Topic<'a>>,
}

pub(super) struct Subscriber<'a> {
    pub(super) id: &'a Str,
    pub(super) profile: &'a Profile,
    pub(super) topics: Vec<Uuid>,
}

/// The topics that each pattern in use matches. It follows from the metadata, so it is not stored.
#[derive(Debug, Default)]
pub(super) struct Matches {
    topics_version: u64,
    by_pattern: BTreeMap<Str, Vec<Uuid>>,
}

impl<'a> Subscriptions<'a> {
    pub(super) fn resolve(
        members: impl Iterator<Item = (&'a Str, &'a Profile)> + Clone,
        matches: &mut Matches,
        topics: &'a dyn Topics,
    ) -> Self {
        matches.update(
            members.clone().filter_map(|(_, profile)| pattern_of(profile)).collect(),
            topics,
        );
        let mut this = Self { members: Vec::new(), topics: BTreeMap::new() };
        for (id, profile) in members {
            // Most groups have one subscription, which is then looked up once.
            let twin = this.members.last().filter(|last| subscribe_alike(last.profile, profile));
            let ids = twin.map(|twin| twin.topics.clone()).unwrap_or_else(|| {
                let named =
                    profile.subscribed_topic_names.iter().filter_map(|name| topics.by_name(name));
                let matched = pattern_of(profile)
                    .into_iter()
                    .flat_map(|pattern| &matches.by_pattern[pattern]);
                let found: Vec<_> =
                    named.chain(matched.filter_map(|&id| topics.by_id(id))).collect();
                this.topics.extend(found.iter().map(|&topic| (topic.id, topic)));
                found.iter().map(|topic| topic.id).collect()
            });
            this.members.push(Subscriber { id, profile, topics: ids });
        }
        this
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

impl Matches {
    fn update(&mut self, in_use: BTreeSet<&Str>, topics: &dyn Topics) {
        let is_current = self.topics_version == topics.version();
        self.topics_version = topics.version();
        self.by_pattern.retain(|pattern, _| is_current && in_use.contains(pattern));
        for source in in_use {
            self.by_pattern.entry(source.clone()).or_insert_with(|| {
                // It was checked when it came. One that another release took matches nothing here.
                let Ok(pattern) = Pattern::compile(source) else { return Vec::new() };
                topics
                    .all()
                    .filter(|topic| pattern.matches(topic.name))
                    .map(|topic| topic.id)
                    .collect()
            });
        }
    }
}

pub(super) fn pattern_of(profile: &Profile) -> Option<&Str> {
    profile.subscribed_topic_regex.as_ref().filter(|pattern| !pattern.is_empty())
}

pub(super) fn subscribe_alike(one: &Profile, other: &Profile) -> bool {
    one.subscribed_topic_names == other.subscribed_topic_names
        && pattern_of(one) == pattern_of(other)
}
