//! The cluster's topics as coordinators see them, and what a metadata delta means to a coordinator.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla_controller::{Delta, Image};
use ottla_coordinator::runtime::{Topic, Topics};
use ottla_ids::TopicId;

pub(super) struct KnownTopics {
    pub(super) version: u64,
    pub(super) image: Arc<Image>,
}

/// All that a coordinator has to do about a delta.
#[derive(Debug, Default, PartialEq)]
pub(super) struct TopicChanges {
    /// The leaders of the coordinator's own topic may have changed.
    pub(super) affects_own_topic: bool,
    /// A topic was created, grown or deleted, or an ACL changed.
    pub(super) affects_subscriptions: bool,
    pub(super) deleted: Option<DeletedTopics>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum DeletedTopics {
    Named(Arc<BTreeSet<Arc<str>>>),
    /// Any topic may be among them.
    Unknown,
}

impl TopicChanges {
    /// Takes time in proportion to `delta`, which leads from `before` to `after`.
    pub(super) fn of(delta: &Delta, before: &Image, after: &Image, own_topic: &str) -> Self {
        let affects_subscriptions = !before.acls().is_same_version_as(after.acls());
        let mut changes = Self { affects_subscriptions, ..Self::default() };
        let mut deleted_names = Vec::new();
        for (id, _) in delta.topics() {
            let (old, new) = (before.topic_by_id(id), after.topic_by_id(id));
            changes.affects_own_topic |= new.or(old).is_some_and(|it| &**it.name() == own_topic);
            changes.affects_subscriptions |=
                new.is_none() || old.map(|it| describe(it)) != new.map(|it| describe(it));
            if new.is_none() {
                // A topic that came and went within the delta has a name in neither image, and a
                // shard, which reads the newest image, may have seen it.
                deleted_names.push(old.map(|it| it.name().clone()));
            }
        }
        if !deleted_names.is_empty() {
            let names: Option<BTreeSet<_>> = deleted_names.into_iter().collect();
            changes.deleted = Some(
                names.map_or(DeletedTopics::Unknown, |names| DeletedTopics::Named(names.into())),
            );
        }
        changes
    }
}

impl DeletedTopics {
    pub(super) fn may_include(&self, name: &str) -> bool {
        match self {
            Self::Named(names) => names.contains(name),
            Self::Unknown => true,
        }
    }
}

impl Topics for KnownTopics {
    fn version(&self) -> u64 {
        self.version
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
    use ottla_controller::{
        ClusterId, DirectoryId, FormatLevel, Layout, NewTopic, Record, Registration, TopicRef,
    };
    use ottla_ids::{BrokerEpoch, NodeId};

    use super::*;

    const OWN: &str = "own";

    /// An image with one live broker.
    fn cluster() -> Image {
        let mut image = Image::default();
        change(
            &mut image,
            &[&|it| {
                it.found_cluster(ClusterId::from_random([1; 16]), FormatLevel::CURRENT).records
            }],
        );
        let directories = vec![DirectoryId::from_random([2; 16])];
        let broker = Registration {
            node: NodeId::new(1),
            rack: None,
            endpoints: Vec::new(),
            cluster_endpoint: None,
            directories,
            clean_epoch: None,
            min_isr: 1,
            unclean_election: false,
        };
        let register = |it: &Image| it.register_broker(broker.clone()).records;
        let unfence = |it: &Image| it.unfence_broker(broker.node, BrokerEpoch::new(1)).records;
        assert_eq!(change(&mut image, &[&register, &unfence]), TopicChanges::default());
        image
    }

    type Decide<'a> = &'a dyn Fn(&Image) -> Vec<Record>;

    /// Replays the records of `decisions` as one delta.
    fn change(image: &mut Image, decisions: &[Decide<'_>]) -> TopicChanges {
        let (before, mut delta) = (image.clone(), Delta::default());
        decisions.iter().for_each(|decide| image.replay(&decide(image), &mut delta).unwrap());
        TopicChanges::of(&delta, &before, image, OWN)
    }

    fn create(name: &str) -> impl Fn(&Image) -> Vec<Record> {
        let layout = Layout::Counts { partitions: 1, replication_factor: 1 };
        let topic = NewTopic { name: name.into(), layout, settings: Default::default() };
        let topics = [(TopicId::from_random([name.as_bytes()[0]; 16]), topic)];
        move |image| image.create_topics(&topics, 9).records
    }

    fn delete(name: &str) -> impl Fn(&Image) -> Vec<Record> {
        move |image| image.delete_topics(image, &[TopicRef::Name(name.into())]).records
    }

    fn fence(image: &Image) -> Vec<Record> {
        image.fence_broker(NodeId::new(1), BrokerEpoch::new(1)).records
    }

    #[test]
    fn a_change_of_leader_and_isr_matters_only_in_the_coordinators_own_topic() {
        for (name, affects_own_topic) in [("t", false), (OWN, true)] {
            let mut image = cluster();
            assert!(change(&mut image, &[&create(name)]).affects_subscriptions);
            let expected = TopicChanges { affects_own_topic, ..TopicChanges::default() };
            assert_eq!(change(&mut image, &[&fence]), expected);
            assert_eq!(image.topic(name).unwrap().partitions()[0].leader(), None);
        }
    }

    #[test]
    fn a_deleted_topic_is_reported_even_if_it_came_and_went_within_one_delta() {
        let mut image = cluster();
        change(&mut image, &[&create("t")]);
        let deleted = change(&mut image, &[&delete("t")]).deleted.unwrap();
        assert!(deleted.may_include("t") && !deleted.may_include("u"));
        let deleted = change(&mut image, &[&create("u"), &delete("u")]).deleted.unwrap();
        assert!(deleted.may_include("u"));
    }
}
