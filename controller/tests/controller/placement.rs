use std::collections::BTreeSet;

use ottla_controller::{Partition, Registration, TopicError, TopicRef};
use ottla_ids::NodeId;

use crate::{Cluster, assigned, broker, directory, nodes, topic};

/// How many of `partitions` each broker keeps, and how many it leads.
fn shares<'a>(brokers: i32, partitions: impl Iterator<Item = &'a Partition>) -> [Vec<usize>; 2] {
    let [mut kept, mut led] = [(); 2].map(|()| vec![0; brokers as usize]);
    for partition in partitions {
        partition.replicas().iter().for_each(|node| kept[node.get() as usize - 1] += 1);
        led[partition.leader().unwrap().get() as usize - 1] += 1;
    }
    [kept, led]
}

fn gap(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn a_topic_is_spread_evenly() {
    for brokers in 1..=7 {
        for factor in 1..=brokers.min(4) {
            for partitions in 1..=30 {
                let mut cluster = Cluster::with_brokers(brokers);
                cluster.create(topic("t", partitions, factor as i16)).unwrap();
                let topic = cluster.image.topic("t").unwrap();
                let [kept, led] = shares(brokers, topic.partitions().iter());
                assert!(gap(&kept) <= 1 && gap(&led) <= 1, "x{factor}: {kept:?} {led:?}");
            }
        }
    }
}

#[test]
fn many_small_topics_are_spread_evenly() {
    for (brokers, factor) in [(3, 1), (3, 2), (3, 3), (4, 2), (5, 3), (6, 3)] {
        let mut cluster = Cluster::with_brokers(brokers);
        cluster.create_all((0..60).map(|n| topic(&format!("t{n}"), 1, factor)).collect());
        let [kept, led] = shares(brokers, cluster.image.topics().flat_map(|it| it.partitions()));
        assert!(gap(&kept) <= 1 && gap(&led) <= 1, "x{factor}: {kept:?} {led:?}");
    }
}

#[test]
fn an_empty_broker_does_not_get_a_whole_topic() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create(topic("old", 10, 1)).unwrap();
    cluster.start(broker(2, &[1]));

    cluster.create(topic("new", 5, 1)).unwrap();

    let [kept, _] = shares(2, cluster.image.topic("new").unwrap().partitions().iter());
    assert_eq!(kept, [2, 3]);
}

#[test]
fn a_full_broker_is_passed_over() {
    let mut cluster = Cluster::with_brokers(2);
    cluster.max_partitions = 2;
    cluster.create(assigned("old", &[(0, &[1]), (1, &[1])])).unwrap();

    assert!(matches!(cluster.create(topic("new", 1, 2)), Err(TopicError::PolicyViolation(_))));
    cluster.create(topic("new", 2, 1)).unwrap();

    let [kept, _] = shares(2, cluster.image.topic("new").unwrap().partitions().iter());
    assert_eq!(kept, [0, 2]);
}

#[test]
fn a_broker_without_directories_gets_nothing() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.start(broker(2, &[]));

    let refused = cluster.create(assigned("t", &[(0, &[2])]));
    cluster.create(topic("t", 2, 1)).unwrap();

    assert!(matches!(refused, Err(TopicError::InvalidReplicaAssignment(_))));
    let partitions = cluster.image.topic("t").unwrap().partitions();
    assert!(partitions.iter().all(|partition| partition.replicas() == nodes(&[1])));
}

#[test]
fn each_replica_goes_to_the_emptiest_directory() {
    let mut cluster = Cluster::with_brokers(1);
    let place = |cluster: &mut Cluster, name, partitions| -> Vec<_> {
        cluster.create(topic(name, partitions, 1)).unwrap();
        let partitions = cluster.image.topic(name).unwrap().partitions().iter();
        partitions.map(|partition| partition.directory(NodeId::new(1)).unwrap()).collect()
    };
    assert_eq!(place(&mut cluster, "a", 2), [1, 1].map(directory));

    cluster.start(broker(1, &[1, 2]));
    assert_eq!(place(&mut cluster, "b", 4), [2, 2, 1, 2].map(directory));

    cluster.run(|image| image.delete_topics(image, &[TopicRef::Name("a".into())]));
    assert_eq!(place(&mut cluster, "c", 2), [1, 1].map(directory));
}

#[test]
fn a_partitions_replicas_are_in_as_many_racks_as_there_are() {
    let mut cluster = Cluster::with_brokers(0);
    for (node, rack) in (1..).zip(["a", "a", "b", "b", "c", "c"]) {
        cluster.start(Registration { rack: Some(rack.to_owned()), ..broker(node, &[1]) });
    }
    for factor in 1..=5 {
        let name = format!("t{factor}");
        cluster.create(topic(&name, 12, factor)).unwrap();
        let partitions = cluster.image.topic(&name).unwrap().partitions();
        for partition in partitions {
            let rack = |&node| cluster.image.broker(node).unwrap().rack();
            let racks: BTreeSet<_> = partition.replicas().iter().map(rack).collect();
            assert_eq!(racks.len(), factor.min(3) as usize);
        }
        let [kept, led] = shares(6, partitions.iter());
        assert!(gap(&kept) <= 1 && gap(&led) <= 2, "x{factor}: {kept:?} {led:?}");
    }
}

#[test]
fn a_broker_that_is_down_gets_a_replica_only_for_want_of_another_and_is_not_in_sync() {
    let mut cluster = Cluster::with_brokers(3);
    cluster.fence(&[1]);
    cluster.create_all(vec![topic("two", 4, 2), topic("three", 3, 3)]);

    let partitions = |name| cluster.image.topic(name).unwrap().partitions().iter();
    assert_eq!(shares(3, partitions("two")), [[0, 4, 4], [0, 2, 2]]);
    assert_eq!(shares(3, partitions("three"))[0], [3, 3, 3]);
    assert!(partitions("three").all(|it| !it.isr().contains(&NodeId::new(1))));

    let refused = cluster.create(assigned("t", &[(0, &[1])]));
    assert!(matches!(refused, Err(TopicError::InvalidReplicaAssignment(_))));
    cluster.fence(&[2, 3]);
    let refused = cluster.create(topic("t", 1, 1));
    assert!(matches!(refused, Err(TopicError::InvalidReplicationFactor(_))));
}
