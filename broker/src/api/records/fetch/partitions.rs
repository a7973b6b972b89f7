//! The partitions of one fetch or fetch session, and which of them may have something to report.
//!
//! A partition is either due, and read by every pass, or quiet behind a watch. So a request in a
//! session costs what has happened since the last, however many partitions there are.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_ids::TopicId;
use ottla_network::WatchSet;
use ottla_protocol::Str;
use ottla_protocol::fetch::{FetchPartition, FetchRequest};

use super::response::{PartitionOffsets, PartitionRead};

/// A topic as a request names it: one of the two is blank.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TopicKey {
    pub(super) id: TopicId,
    pub(super) name: Str,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PartitionKey {
    pub(super) partition: i32,
    pub(super) topic: Arc<TopicKey>,
}

#[derive(Default)]
pub(super) struct FetchPartitions {
    partitions: BTreeMap<PartitionKey, CachedPartition>,
    /// In the order of their turns. May hold keys that are no longer due, until the next
    /// [`Self::collect_fired`].
    due: Vec<PartitionKey>,
    quiet: WatchSet<PartitionKey>,
    /// The length of the topics' names.
    name_bytes: usize,
}

#[derive(Default)]
struct CachedPartition {
    asked: FetchPartition,
    /// What the client was last told.
    reported: Option<PartitionOffsets>,
    is_due: bool,
}

impl FetchPartitions {
    /// Roughly what one partition takes, with its watch.
    const BYTES_EACH: usize = 4 * size_of::<CachedPartition>();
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
                let key = PartitionKey { partition: asked.partition, topic: topic.clone() };
                let cached = self.partitions.entry(key.clone()).or_insert_with(|| {
                    self.name_bytes += short;
                    CachedPartition::default()
                });
                cached.asked = asked;
                self.make_due(key);
            }
        }
        // A request that stands alone or opens a session has nothing to forget.
        for forgotten in request.forgotten_topics_data.iter().filter(|_| request.session_epoch > 0)
        {
            let topic = topic_key(&forgotten.topic, forgotten.topic_id);
            for &partition in &forgotten.partitions {
                let key = PartitionKey { partition, topic: topic.clone() };
                self.quiet.remove(&key);
                if self.partitions.remove(&key).is_some() {
                    self.name_bytes -= topic.name.len().min(Self::SHORT_NAME_BYTES);
                }
            }
        }
    }

    /// Resolves when the watch of a quiet partition fires.
    pub(super) async fn wait(&mut self) {
        self.quiet.wait().await;
    }

    pub(super) fn collect_fired(&mut self) {
        self.due.retain(|key| self.partitions.get(key).is_some_and(|cached| cached.is_due));
        for key in self.quiet.take_fired() {
            self.make_due(key);
        }
    }

    pub(super) fn due(&self) -> impl ExactSizeIterator<Item = (&PartitionKey, &FetchPartition)> {
        self.due.iter().map(|key| (key, &self.partitions[key].asked))
    }

    /// Puts off reporting `read` to the client, and watches its partition for more.
    pub(super) fn defer(&mut self, read: PartitionRead) {
        let Some(cached) = self.partitions.get_mut(&read.key) else { return };
        cached.is_due = read.is_unfinished() || read.offsets() != cached.reported;
        if let Ok((_, fetched)) = read.fetched {
            self.quiet.insert(read.key, fetched.more);
        }
    }

    /// Hands `report_to` the reads of a whole pass that have something new for the client.
    pub(super) fn report(
        &mut self,
        reads: Vec<PartitionRead>,
        mut report_to: impl FnMut(&mut PartitionRead),
    ) {
        // Those that were given records go behind those that found no room.
        let mut served = Vec::new();
        self.due.clear();
        for mut read in reads {
            let Some(cached) = self.partitions.get_mut(&read.key) else { continue };
            let is_served = read.bytes() > 0;
            let is_changed = is_served
                || read.is_urgent()
                || read.offsets().is_none_or(|b| Some(b) != cached.reported);
            (cached.is_due, cached.reported) = (read.is_unfinished(), read.offsets());
            if is_changed {
                report_to(&mut read);
            }
            match read.fetched {
                _ if is_served => served.push(read.key),
                Ok((_, fetched)) if !cached.is_due => self.quiet.insert(read.key, fetched.more),
                _ => self.due.push(read.key),
            }
        }
        self.due.append(&mut served);
    }

    fn make_due(&mut self, key: PartitionKey) {
        if let Some(cached) = self.partitions.get_mut(&key).filter(|cached| !cached.is_due) {
            cached.is_due = true;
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
        let mut partitions = FetchPartitions::default();
        partitions.update(&request("x".repeat(32_000), 10));
        assert!((32_000..64_000).contains(&partitions.held_bytes()));

        partitions.update(&request("t".into(), 1000));
        let held = partitions.held_bytes();
        assert!(held > 32_000 + 1000 * FetchPartitions::BYTES_EACH);
        partitions.update(&request("t".into(), 1));
        assert_eq!(partitions.held_bytes(), held);
    }
}
