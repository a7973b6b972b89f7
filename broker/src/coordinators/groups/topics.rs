//! The cluster's topics as groups see them. Their version moves with them and the access rules.

use std::sync::{Arc, Mutex};

use ottla_controller::Image;
use ottla_coordinator::{Topic, Topics};
use ottla_ids::TopicId;

/// Holds the last image that was numbered, so that all shards together compare each only once.
#[derive(Default)]
pub(super) struct TopicVersions(Mutex<(Arc<Image>, u64)>);

pub(super) struct KnownTopics<'a> {
    versions: &'a TopicVersions,
    image: Arc<Image>,
}

impl TopicVersions {
    pub(super) fn of(&self, image: Arc<Image>) -> KnownTopics<'_> {
        KnownTopics { versions: self, image }
    }
}

impl Topics for KnownTopics<'_> {
    fn version(&self) -> u64 {
        let mut last = self.versions.0.lock().expect("a thread panicked while it compared topics");
        let (image, version) = &mut *last;
        if !Arc::ptr_eq(image, &self.image) {
            let is_same = self.all().eq(image.topics().map(|topic| describe(topic)));
            *version += u64::from(!is_same || image.acls() != self.image.acls());
            *image = self.image.clone();
        }
        *version
    }

    fn by_name(&self, name: &str) -> Option<Topic<'_>> {
        self.image.topic(name).map(|topic| describe(topic))
    }

    fn by_id(&self, id: TopicId) -> Option<Topic<'_>> {
        self.image.topic_by_id(id).map(|topic| describe(topic))
    }

    fn is_deleted(&self, id: TopicId) -> bool {
        self.image.was_deleted(id)
    }

    fn all(&self) -> Box<dyn Iterator<Item = Topic<'_>> + '_> {
        Box::new(self.image.topics().map(|topic| describe(topic)))
    }
}

fn describe(topic: &ottla_controller::Topic) -> Topic<'_> {
    let (id, partitions) = (topic.id(), topic.partitions().len() as i32);
    Topic { id, name: topic.name(), partitions }
}

#[cfg(test)]
mod tests {
    use ottla_controller::{ClusterId, Delta, DirectoryId, Layout, NewTopic, Record, Registration};
    use ottla_replication::NodeId;

    use super::*;

    #[test]
    fn only_a_change_of_topics_changes_their_version() {
        let (versions, mut image) = (TopicVersions::default(), Image::default());
        let mut version_after = |decide: &dyn Fn(&Image) -> Vec<Record>| {
            image.replay(&decide(&image), &mut Delta::default()).unwrap();
            versions.of(Arc::new(image.clone())).version()
        };
        let first = version_after(&|image| {
            image
                .found_cluster(
                    ClusterId::from_random([1; 16]),
                    ottla_controller::FormatLevel::CURRENT,
                )
                .records
        });
        let directories = vec![DirectoryId::from_random([2; 16])];
        let broker = Registration {
            node: NodeId::new(1),
            rack: None,
            endpoints: Vec::new(),
            cluster_endpoint: None,
            directories,
            clean_epoch: None,
            min_in_sync: 1,
            unclean_election: false,
        };
        assert_eq!(version_after(&|image| image.register_broker(broker.clone()).records), first);
        let epoch = ottla_controller::BrokerEpoch::new(1);
        assert_eq!(version_after(&|image| image.unfence_broker(broker.node, epoch).records), first);

        let layout = Layout::Counts { partitions: 1, replication_factor: 1 };
        let topic = NewTopic { name: "t".into(), layout, settings: Default::default() };
        let topics = [(TopicId::from_random([3; 16]), topic)];
        let second = version_after(&|image| image.create_topics(&topics, 1).records);
        assert_ne!(second, first);
        assert_eq!(version_after(&|image| image.allocate_producer_ids().records), second);
    }
}
