//! Records that were decided against one image, and reach another.

use ottla_controller::{Delta, Image, Record, ReplayError, TopicRef};

use crate::{Cluster, broker, topic};

#[track_caller]
fn assert_conflict(image: &Image, records: &[Record], expected: &str) {
    let (mut replayed, mut delta) = (image.clone(), Delta::default());
    let result = replayed.replay(records, &mut delta);
    let named = matches!(&result, Err(ReplayError::Conflict(why)) if why.contains(expected));
    assert!(named, "{result:?}");
    assert_eq!(&replayed, image);
    assert!(delta.is_empty());
}

fn creation(cluster: &mut Cluster, name: &str) -> Vec<Record> {
    let topics = cluster.with_ids(vec![topic(name, 1, 1)]);
    cluster.image.create_topics(&topics, 100).records
}

#[test]
fn no_record_replays_twice() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create(topic("t", 1, 1)).unwrap();
    cluster.start(broker(1, &[1]));
    cluster.start(broker(2, &[1]));
    cluster.reassign(Some(&[2])).unwrap();
    cluster.run(Image::allocate_producer_ids);
    cluster.run(|image| image.delete_topics(image, &[TopicRef::Name("t".into())]));

    let faults = [
        "founded twice",
        "stale epoch",
        "the state that it has",
        "created twice",
        "stale epoch",
        "changed under a stale epoch",
        "the state that it has",
        "changed under a stale epoch",
        "stale epoch",
        "the state that it has",
        "moved under a stale epoch",
        "issued twice",
        "does not exist",
    ];
    assert_eq!(cluster.log.len(), faults.len());
    let mut image = Image::default();
    for (record, fault) in cluster.log.chunks(1).zip(faults) {
        image.replay(record, &mut Delta::default()).unwrap();
        assert_conflict(&image, record, fault);
    }
}

#[test]
fn a_name_taken_since_the_decision_is_a_conflict() {
    let mut cluster = Cluster::with_brokers(1);
    let (same, colliding) = (creation(&mut cluster, "ab"), creation(&mut cluster, "a_b"));
    cluster.create_all(vec![topic("ab", 1, 1), topic("a.b", 1, 1)]);

    assert_conflict(&cluster.image, &same, "is taken");
    assert_conflict(&cluster.image, &colliding, "is taken");
}

#[test]
fn a_conflict_undoes_the_records_before_it() {
    let mut cluster = Cluster::with_brokers(1);
    let records = ["a", "b", "a"].map(|name| creation(&mut cluster, name)).concat();
    assert_conflict(&cluster.image, &records, "is taken");
}

#[test]
fn a_log_that_lacks_its_beginning_is_a_conflict() {
    let mut cluster = Cluster::with_brokers(1);
    let records = creation(&mut cluster, "t");
    assert_conflict(&Image::default(), &records, "not been founded");
    assert_conflict(&Cluster::with_brokers(0).image, &records, "impossible replicas");
}

#[test]
fn a_name_that_would_escape_its_directory_is_a_conflict() {
    let mut cluster = Cluster::with_brokers(1);
    let mut bytes = Record::encode_all(&creation(&mut cluster, "..-x"));
    let dash = bytes.iter().position(|&byte| byte == b'-').unwrap();
    bytes[dash] = b'/';
    assert_conflict(&cluster.image, &crate::decode(&bytes).unwrap(), "illegal name");
}

#[test]
fn a_leader_outside_the_isr_is_a_conflict() {
    let mut cluster = Cluster::with_brokers(2);
    let mut bytes = Record::encode_all(&creation(&mut cluster, "t"));
    // The record ends with the one member of the ISR and six more bytes. 4 is node 2's varint.
    let member = bytes.len() - 7;
    bytes[member] = 4;
    assert_conflict(&cluster.image, &crate::decode(&bytes).unwrap(), "leader or ISR");
}
