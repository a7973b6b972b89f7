use std::collections::BTreeMap;

use ottla_controller::TopicError::{
    AlreadyExists, InvalidPartitions, InvalidReplicaAssignment, InvalidReplicationFactor,
    InvalidRequest, InvalidTopic, PolicyViolation,
};
use ottla_controller::{NewTopic, check_topic_name};
use ottla_ids::{LeaderEpoch, NodeId};

use crate::{Cluster, assigned, nodes, topic};

#[test]
fn a_new_topic_is_led_with_every_replica_in_sync() {
    let mut cluster = Cluster::with_brokers(3);
    let settings = BTreeMap::from([("any.key".to_owned(), "any value".to_owned())]);

    let new = NewTopic { settings: settings.clone(), ..topic("t", 4, 2) };
    let created = cluster.create(new).unwrap();

    assert_eq!((created.partitions, created.replication_factor), (4, 2));
    assert_eq!(cluster.image.partition_count(), 4);
    assert_eq!(cluster.delta.topics().map(|(id, _)| id).collect::<Vec<_>>(), [created.id]);
    let topic = cluster.image.topic("t").unwrap();
    assert_eq!((topic.id(), topic.settings()), (created.id, &settings));
    for partition in topic.partitions() {
        assert_eq!(partition.replicas().len(), 2);
        assert_eq!(partition.isr(), partition.replicas());
        assert_eq!(partition.leader(), Some(partition.replicas()[0]));
        assert_eq!(partition.leader_epoch(), LeaderEpoch::ZERO);
    }
}

#[test]
fn only_names_that_are_safe_as_paths_are_legal() {
    for name in ["a", "A-z_0.9", "...", "-", "__consumer_offsets", &"x".repeat(249)] {
        assert_eq!(check_topic_name(name), Ok(()));
    }
    let mut cluster = Cluster::with_brokers(1);
    for name in ["", ".", "..", "../a", "a/b", "a\\b", "a b", "a\0", "é", "٣", &"x".repeat(250)] {
        assert!(matches!(cluster.create(topic(name, 1, 1)), Err(InvalidTopic(_))), "{name:?}");
    }
}

#[test]
fn a_message_escapes_and_bounds_the_name() {
    let name = "\x1b[2J\n\u{202e}'".repeat(4000);
    let message = check_topic_name(&name).unwrap_err().to_string();
    assert!(message.len() < 400, "{message}");
    assert!(message.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{message:?}");
}

#[test]
fn a_dry_run_makes_the_same_checks_and_creates_nothing() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create(topic("t", 1, 1)).unwrap();
    let topics = cluster.with_ids(vec![topic("t", 1, 1), topic("u", 1, 1)]);

    let reply = cluster.run(|image| image.create_topics(&topics, 100).dry_run_if(true));

    assert!(matches!(reply[..], [Err(AlreadyExists(_)), Ok(_)]), "{reply:?}");
    assert_eq!(cluster.names(), ["t"]);
}

#[test]
fn names_that_differ_only_in_dots_and_underscores_collide() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create(topic("a.b_c", 1, 1)).unwrap();

    let names = ["a_b.c", "a.b_c", "a-b_c", "x.y", "x_y"];
    let reply = cluster.create_all(names.map(|name| topic(name, 1, 1)).into());

    assert!(
        matches!(
            reply[..],
            [Err(InvalidTopic(_)), Err(AlreadyExists(_)), Ok(_), Ok(_), Err(InvalidTopic(_))]
        ),
        "{reply:?}"
    );
}

#[test]
fn a_topic_named_twice_is_not_created() {
    let mut cluster = Cluster::with_brokers(1);
    let reply = cluster.create_all(vec![topic("t", 1, 1), topic("u", 1, 1), topic("t", 2, 1)]);
    assert!(matches!(reply[..], [Err(InvalidRequest(_)), Ok(_), Err(InvalidRequest(_))]));
    assert_eq!(cluster.names(), ["u"]);
}

#[test]
fn an_id_in_use_is_refused() {
    let mut cluster = Cluster::with_brokers(1);
    let id = cluster.create(topic("t", 1, 1)).unwrap().id;
    let reply = cluster.run(|image| image.create_topics(&[(id, topic("u", 1, 1))], 100));
    assert!(matches!(reply[..], [Err(InvalidRequest(_))]), "{reply:?}");
}

#[test]
fn counts_must_be_possible() {
    let mut cluster = Cluster::with_brokers(2);
    for partitions in [0, -1, i32::MIN] {
        assert!(matches!(cluster.create(topic("t", partitions, 1)), Err(InvalidPartitions(_))));
    }
    for factor in [0, -1, 3, i16::MAX] {
        assert!(matches!(cluster.create(topic("t", 1, factor)), Err(InvalidReplicationFactor(_))));
    }
    // Kafka looks at the factor first.
    assert!(matches!(cluster.create(topic("t", 0, 0)), Err(InvalidReplicationFactor(_))));
}

#[test]
fn an_assignment_is_followed_in_whatever_order_it_comes() {
    let mut cluster = Cluster::with_brokers(3);
    let created = cluster.create(assigned("t", &[(1, &[3, 1]), (0, &[2, 3])])).unwrap();

    assert_eq!((created.partitions, created.replication_factor), (2, 2));
    let partitions = cluster.image.topic("t").unwrap().partitions();
    assert_eq!(partitions[0].replicas(), nodes(&[2, 3]));
    assert_eq!(partitions[1].replicas(), nodes(&[3, 1]));
    assert_eq!(partitions[1].leader(), Some(NodeId::new(3)));
}

#[test]
fn a_faulty_assignment_is_refused_with_its_fault() {
    type Assignment = &'static [(i32, &'static [i32])];
    let cases: [(Assignment, &str); 9] = [
        (&[], "no partitions"),
        (&[(0, &[])], "no broker"),
        (&[(0, &[9])], "unknown broker 9"),
        (&[(0, &[1, 1])], "broker 1 twice"),
        (&[(0, &[1]), (0, &[2])], "assigned twice"),
        (&[(0, &[1]), (1, &[1, 2])], "has 2 replicas"),
        (&[(1, &[1])], "from 0"),
        (&[(-1, &[1]), (0, &[1])], "from 0"),
        (&[(0, &[1]), (2, &[1])], "without gaps"),
    ];
    let mut cluster = Cluster::with_brokers(2);
    for (assignment, fault) in cases {
        let reply = cluster.create(assigned("t", assignment));
        let named = matches!(&reply, Err(InvalidReplicaAssignment(why)) if why.contains(fault));
        assert!(named, "{assignment:?}: {reply:?}");
    }
}

#[test]
fn a_request_for_too_many_partitions_is_refused_whole() {
    let mut cluster = Cluster::with_brokers(1);
    for counts in [[1, 10_000, 0], [i32::MAX, i32::MAX, 2], [10_001, -10_001, 1]] {
        let topics = counts.iter().zip(["a", "b", "c"]).map(|(&count, name)| topic(name, count, 1));
        let reply = cluster.create_all(topics.collect());
        assert_eq!(reply.len(), 3);
        assert!(reply.iter().all(|result| matches!(result, Err(PolicyViolation(_)))), "{reply:?}");
    }
    assert_eq!(cluster.create(topic("a", 10_000, 1)).unwrap().partitions, 10_000);
}

#[test]
fn no_broker_is_taken_past_its_limit() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.max_partitions = 5;

    let reply = cluster.create_all(vec![
        topic("a", 3, 1),
        topic("b", 3, 1),
        assigned("c", &[(0, &[1]), (1, &[1]), (2, &[1])]),
        topic("d", 2, 1),
    ]);

    let refused =
        matches!(reply[..], [Ok(_), Err(PolicyViolation(_)), Err(PolicyViolation(_)), Ok(_)]);
    assert!(refused, "{reply:?}");
    assert_eq!(cluster.image.partition_count(), 5);
}

#[test]
fn the_settings_of_all_topics_are_bounded_together() {
    let mut cluster = Cluster::with_brokers(1);
    let of_mib = |name, mib: usize| {
        let settings = [(String::new(), "x".repeat(mib << 20))].into();
        NewTopic { settings, ..topic(name, 1, 1) }
    };
    let topics = cluster.with_ids(vec![of_mib("a", 2), of_mib("b", 127), of_mib("c", 1)]);

    let reply = cluster.image.create_topics(&topics, 100).reply;

    assert!(matches!(reply[..], [Ok(_), Err(PolicyViolation(_)), Ok(_)]), "{reply:?}");
}
