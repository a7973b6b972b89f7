use ottla_controller::TopicError::{InvalidRequest, Outdated, UnknownTopic, UnknownTopicId};
use ottla_controller::TopicRef::{Id, Name};
use ottla_controller::{Delta, TopicId};

use crate::{Cluster, topic};

#[test]
fn a_topic_is_deleted_by_name_or_id() {
    let mut cluster = Cluster::with_brokers(1);
    let [a, b, _] = ["a", "b", "c"].map(|name| cluster.create(topic(name, 2, 1)).unwrap().id);
    let before = cluster.image.clone();
    cluster.delta = Delta::default();

    let reply = cluster.run(|image| image.delete_topics(image, &[Id(b), Name("a".into())]));

    assert_eq!(reply, ["b", "a"].map(|name| Ok(before.topic(name).unwrap().clone())));
    assert_eq!((cluster.names(), cluster.image.partition_count()), (vec!["c"], 2));
    assert_eq!(cluster.image.topic_by_id(a), None);
    assert_eq!(cluster.delta.topics().map(|(id, _)| id).collect::<Vec<_>>(), [a, b]);
    assert_eq!(before.topics().len(), 3, "an image that was handed out never changes");
}

#[test]
fn an_unknown_name_and_an_unknown_id_are_different_errors() {
    let cluster = Cluster::with_brokers(1);
    let decision = cluster
        .image
        .delete_topics(&cluster.image, &[Name("\n".into()), Id(TopicId::from_bytes([9; 16]))]);
    assert_eq!(decision.records, []);
    let [Err(UnknownTopic(message)), Err(UnknownTopicId(_))] = &decision.reply[..] else {
        panic!("{decision:?}");
    };
    assert_eq!(message, r"Topic '\n' does not exist.");
}

#[test]
fn a_topic_named_twice_is_not_deleted() {
    let mut cluster = Cluster::with_brokers(1);
    let id = cluster.create(topic("t", 1, 1)).unwrap().id;
    let name = Name("t".into());
    for twice in [[name.clone(), name.clone()], [Id(id), Id(id)], [name, Id(id)]] {
        let reply = cluster.run(|image| image.delete_topics(image, &twice));
        assert!(matches!(reply[..], [Err(InvalidRequest(_)), Err(InvalidRequest(_))]), "{reply:?}");
    }
    assert_eq!(cluster.names(), ["t"]);
}

#[test]
fn deleting_frees_the_name_and_the_room() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.max_partitions = 2;
    for name in ["a.b", "a.b", "a_b"] {
        let id = cluster.create(topic(name, 2, 1)).unwrap().id;
        assert!(cluster.run(|image| image.delete_topics(image, &[Id(id)]))[0].is_ok());
    }
}

#[test]
fn a_deletion_that_waited_spares_a_later_topic_of_the_name() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create(topic("t", 1, 1)).unwrap();
    let (then, named) = (cluster.image.clone(), [Name("t".into())]);
    cluster.run(|image| image.delete_topics(image, &named)).remove(0).unwrap();
    cluster.create(topic("t", 1, 1)).unwrap();

    let late = cluster.run(|image| image.delete_topics(&then, &named)).remove(0);

    assert!(matches!(late, Err(Outdated(_))));
    assert_eq!(cluster.names(), ["t"]);
}
