//! What holds after any sequence of commands.

use std::collections::BTreeSet;

use ottla_controller::{Delta, Image, Layout, NewTopic, Record, TopicId, TopicRef};
use ottla_ids::NodeId;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Cluster, broker, topic};

const MAX_PARTITIONS: usize = 12;

#[derive(Clone, Debug)]
enum Command {
    Register(i32, Vec<u8>),
    Create(Vec<NewTopic>),
    Delete(Vec<TopicRef>),
    AllocateProducerIds,
}

fn history() -> impl Strategy<Value = Vec<Command>> {
    // Few names and ids, so that commands meet each other's topics.
    let name = || prop::sample::select(&["a", "b", "c", "d", "a.b", "a_b", "a/b"]);
    let replicas = vec((1..4).prop_map(NodeId::new), 1..3);
    let layout = prop_oneof![
        3 => (0..7, 1..3i16).prop_map(|(partitions, factor)| topic("", partitions, factor).layout),
        1 => vec((0..2, replicas), 0..3).prop_map(Layout::Assigned),
    ];
    let new = (name(), layout).prop_map(|(name, layout)| NewTopic { layout, ..topic(name, 1, 1) });
    let reference = prop_oneof![
        name().prop_map(|name| TopicRef::Name(name.to_owned())),
        (1..9u128).prop_map(|id| TopicRef::Id(TopicId::from_bytes(id.to_be_bytes()))),
    ];
    let command = prop_oneof![
        2 => (1..5, vec(1..4u8, 0..3)).prop_map(|(node, ids)| Command::Register(node, ids)),
        4 => vec(new, 1..4).prop_map(Command::Create),
        2 => vec(reference, 1..4).prop_map(Command::Delete),
        1 => Just(Command::AllocateProducerIds),
    ];
    vec(command, 0..20)
}

/// Panics unless each command's records replay.
fn play(cluster: &mut Cluster, history: Vec<Command>) {
    cluster.max_partitions = MAX_PARTITIONS;
    for command in history {
        match command {
            Command::Register(node, directories) => {
                cluster.start(broker(node, &directories));
            }
            Command::Create(topics) => drop(cluster.create_all(topics)),
            Command::Delete(topics) => {
                drop(cluster.run(|image| image.delete_topics(image, &topics)))
            }
            Command::AllocateProducerIds => drop(cluster.run(Image::allocate_producer_ids)),
        }
    }
}

fn differing(old: &Image, new: &Image) -> BTreeSet<TopicId> {
    let only_in = |this: &Image, other: &Image| -> Vec<TopicId> {
        let topics = this.topics().filter(|&topic| other.topics().all(|same| same != topic));
        topics.map(|topic| topic.id()).collect()
    };
    only_in(old, new).into_iter().chain(only_in(new, old)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn replaying_a_snapshot_equals_replaying_the_log(before in history(), after in history()) {
        let mut cluster = Cluster::with_brokers(2);
        play(&mut cluster, before);
        let snapshot = Record::encode_all(&cluster.image.snapshot());
        let taken_at = cluster.log.len();
        play(&mut cluster, after);

        let (mut from_log, mut from_snapshot) = (Image::default(), Image::default());
        let delta = &mut Delta::default();
        from_log.replay(&cluster.log, delta)?;
        from_snapshot.restore(&crate::decode(&snapshot)?, delta)?;
        from_snapshot.replay(&cluster.log[taken_at..], delta)?;

        prop_assert_eq!(&from_log, &cluster.image);
        prop_assert_eq!(&from_snapshot, &cluster.image);
    }

    #[test]
    fn a_delta_names_every_topic_that_differs(before in history(), after in history()) {
        let mut cluster = Cluster::with_brokers(2);
        play(&mut cluster, before);
        let mut old = cluster.image.clone();
        cluster.delta = Delta::default();
        play(&mut cluster, after);

        let expected = differing(&old, &cluster.image);
        prop_assert!(expected.is_subset(&cluster.delta.topics().map(|(id, _)| id).collect()));
        for (id, change) in cluster.delta.topics() {
            let ottla_controller::TopicDelta::Partitions(named) = change else { continue };
            let [before, now] = [&old, &cluster.image].map(|it| it.topic_by_id(id).unwrap());
            let mut pairs = before.partitions().iter().zip(now.partitions()).enumerate();
            prop_assert!(pairs.all(|(index, (a, b))| a == b || named.contains(&index)));
            prop_assert_eq!(before.partitions().len(), now.partitions().len());
            prop_assert_eq!(before.settings(), now.settings());
        }
        let mut jump = Delta::default();
        old.restore(&cluster.image.snapshot(), &mut jump)?;
        prop_assert_eq!(jump.topics().map(|(id, _)| id).collect::<BTreeSet<_>>(), expected);
    }

    #[test]
    fn no_history_takes_a_broker_past_its_limit(history in history()) {
        let mut cluster = Cluster::with_brokers(2);
        play(&mut cluster, history);

        let partitions = || cluster.image.topics().flat_map(|topic| topic.partitions());
        prop_assert_eq!(partitions().count(), cluster.image.partition_count());
        for broker in cluster.image.brokers() {
            let kept = partitions().filter(|partition| partition.replicas().contains(&broker.id()));
            prop_assert!(kept.count() <= MAX_PARTITIONS);
        }
    }
}
