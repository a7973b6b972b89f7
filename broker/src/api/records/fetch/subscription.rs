//! The partitions that one client reads, and which of them may have something to tell it.
//!
//! A partition is either due, and looked at by every pass, or quiet behind a watch. So a request
//! in a session costs what has happened since the last, however many partitions there are.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_ids::TopicId;
use ottla_network::WatchSet;
use ottla_protocol::Str;
use ottla_protocol::fetch::{FetchPartition, FetchRequest};
use ottla_record::Offset;

use super::answer::Sighting;

/// A topic as a request names it: one of the two is blank.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TopicKey {
    pub(super) id: TopicId,
    pub(super) name: Str,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) partition: i32,
    pub(super) topic: Arc<TopicKey>,
}

#[derive(Default)]
pub(super) struct Subscription {
    partitions: BTreeMap<Key, Wanted>,
    /// In the order of their turns. May hold keys that are no longer due, until news is collected.
    due: Vec<Key>,
    quiet: WatchSet<Key>,
    /// Of the topics' names.
    name_bytes: usize,
}

#[derive(Default)]
struct Wanted {
    asked: FetchPartition,
    /// The log's start, stable offset and high watermark, as the client last heard them.
    told: Option<[Offset; 3]>,
    is_due: bool,
}

impl Subscription {
    /// Roughly what one partition takes, with its watch.
    const BYTES_EACH: usize = 4 * size_of::<Wanted>();
    /// Over a session's requests, each partition may get its own copy of a name, and so counts for
    /// one. A longer name is illegal and so in no session, and counts once for all its partitions.
    const SHORT_NAME_BYTES: usize = 255;

    /// Roughly the memory that it takes.
    pub(super) fn held_bytes(&self) -> usize {
        size_of::<Self>() + self.len() * Self::BYTES_EACH + self.name_bytes
    }

    pub(super) fn len(&self) -> usize {
        self.partitions.len()
    }

    /// As in Kafka, a partition that is named twice keeps its first place and its last limits.
    pub(super) fn update(&mut self, request: &FetchRequest) {
        let topic_key = |name: &str, id| Arc::new(TopicKey { id, name: Str::copy_of(name) });
        for asked in &request.topics {
            let topic = topic_key(&asked.topic, asked.topic_id);
            let short = topic.name.len().min(Self::SHORT_NAME_BYTES);
            self.name_bytes += topic.name.len() - short;
            for asked in asked.partitions.iter().cloned() {
                let key = Key { partition: asked.partition, topic: topic.clone() };
                let wanted = self.partitions.entry(key.clone()).or_insert_with(|| {
                    self.name_bytes += short;
                    Wanted::default()
                });
                wanted.asked = asked;
                self.make_due(key);
            }
        }
        // A request that stands alone or opens a session has nothing to forget.
        for forgotten in request.forgotten_topics_data.iter().filter(|_| request.session_epoch > 0)
        {
            let topic = topic_key(&forgotten.topic, forgotten.topic_id);
            for &partition in &forgotten.partitions {
                let key = Key { partition, topic: topic.clone() };
                self.quiet.remove(&key);
                if self.partitions.remove(&key).is_some() {
                    self.name_bytes -= topic.name.len().min(Self::SHORT_NAME_BYTES);
                }
            }
        }
    }

    /// Resolves when a quiet partition has news.
    pub(super) async fn wait(&mut self) {
        self.quiet.wait().await;
    }

    pub(super) fn collect_news(&mut self) {
        self.due.retain(|key| self.partitions.get(key).is_some_and(|wanted| wanted.is_due));
        for key in self.quiet.take_fired() {
            self.make_due(key);
        }
    }

    pub(super) fn due(&self) -> impl Iterator<Item = (&Key, &FetchPartition)> {
        self.due.iter().map(|key| (key, &self.partitions[key].asked))
    }

    /// Puts off telling the client of `seen`, and watches for more.
    pub(super) fn defer(&mut self, seen: Sighting) {
        let Some(wanted) = self.partitions.get_mut(&seen.key) else { return };
        wanted.is_due = seen.is_unfinished() || seen.bounds() != wanted.told;
        if let Ok((_, fetched)) = seen.fetched {
            self.quiet.insert(seen.key, fetched.more);
        }
    }

    /// Hands `tell` the sightings of a whole pass that are news to the client.
    pub(super) fn report(&mut self, sightings: Vec<Sighting>, mut tell: impl FnMut(&mut Sighting)) {
        // Those that were given records go behind those that found no room.
        let mut served = Vec::new();
        self.due.clear();
        for mut seen in sightings {
            let Some(wanted) = self.partitions.get_mut(&seen.key) else { continue };
            let is_served = seen.bytes() > 0;
            let is_news = is_served
                || seen.is_urgent()
                || seen.bounds().is_none_or(|b| Some(b) != wanted.told);
            (wanted.is_due, wanted.told) = (seen.is_unfinished(), seen.bounds());
            if is_news {
                tell(&mut seen);
            }
            match seen.fetched {
                _ if is_served => served.push(seen.key),
                Ok((_, fetched)) if !wanted.is_due => self.quiet.insert(seen.key, fetched.more),
                _ => self.due.push(seen.key),
            }
        }
        self.due.append(&mut served);
    }

    fn make_due(&mut self, key: Key) {
        if let Some(wanted) = self.partitions.get_mut(&key).filter(|wanted| !wanted.is_due) {
            wanted.is_due = true;
            self.due.push(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use ottla_protocol::fetch::FetchTopic;

    use super::*;

    fn request(name: String, partitions: i32) -> FetchRequest {
        let partition = |partition| FetchPartition { partition, ..Default::default() };
        let partitions = (0..partitions).map(partition).collect();
        let topics = vec![FetchTopic { topic: name.into(), partitions, ..Default::default() }];
        FetchRequest { topics, ..Default::default() }
    }

    #[test]
    fn held_bytes_cover_long_names_once_and_the_partitions_of_earlier_requests() {
        let mut subscription = Subscription::default();
        subscription.update(&request("x".repeat(32_000), 10));
        assert!((32_000..64_000).contains(&subscription.held_bytes()));

        subscription.update(&request("t".into(), 1000));
        let held = subscription.held_bytes();
        assert!(held > 32_000 + 1000 * Subscription::BYTES_EACH);
        subscription.update(&request("t".into(), 1));
        assert_eq!(subscription.held_bytes(), held);
    }
}
