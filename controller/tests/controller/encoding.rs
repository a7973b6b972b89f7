//! The bytes on disk. A change that fails here makes existing data directories unreadable.

use ottla_controller::{
    BrokerEpoch, DecodeError, Delta, Endpoint, FormatLevel, Growth, Image, NewTopic, Record,
    Registration, Release, Scope, Settings, TopicError, TopicRef,
};
use ottla_ids::NodeId;

use crate::{Cluster, broker, topic};

const CLUSTER: &[&[u8]] = &[&[0], &[0xc1; 16], &[2]];
const TOPIC_ID: &[u8] = &1u128.to_be_bytes();
const PRODUCER_IDS: &[&[u8]] = &[&[5], &[0xd0, 0x0f]];

/// Node 3, in rack `r`, listening as `L` on `h:9092`. Signed numbers are zigzag varints.
fn broker_bytes(epoch: u8, is_fenced: bool) -> Vec<u8> {
    let (rack, endpoints) = (&b"\x01\x01r"[..], b"\x01\x01L\x01h\x84\x47");
    let (peers, clean_epoch, defaults) = (b"\x01\x01C\x01p\x05", &[1, 18], &[2, 0]);
    let (directories, state) = (&[&[1][..], &[0xd1; 16]].concat(), &[is_fenced.into(), 0]);
    [&[1, 6, epoch * 2], rack, endpoints, directories, peers, clean_epoch, defaults, state].concat()
}

fn state_bytes(epoch: u8) -> Vec<u8> {
    vec![8, 6, epoch * 2, 0, 0]
}

/// Led by node 3, which is the whole ISR.
fn leadership_bytes(epoch: u8, election_kind: u8) -> [u8; 10] {
    [1, 6, 1, 6, epoch * 2, epoch * 2, election_kind, 0, 0, 0]
}

/// Topic `t`, with `k=v` and one partition on node 3.
fn topic_bytes(leadership: [u8; 10]) -> Vec<u8> {
    let (name, settings) = (b"\x01t", b"\x01\x01k\x01v");
    [&[2], TOPIC_ID, name, settings, &[1, 1, 6], &[0xd1; 16], &[0], &leadership].concat()
}

fn list(records: &[Vec<u8>]) -> Vec<u8> {
    [vec![1, records.len() as u8], records.concat()].concat()
}

/// One broker with one topic, after a crash.
fn sample() -> Cluster {
    let mut cluster = Cluster::with_brokers(0);
    let registration = Registration {
        rack: Some("r".to_owned()),
        endpoints: vec![Endpoint::new("L", "h", 9092)],
        cluster_endpoint: Some(Endpoint::new("C", "p", 5)),
        clean_epoch: Some(BrokerEpoch::new(9)),
        min_isr: 2,
        ..broker(3, &[0xd1])
    };
    cluster.start(registration.clone());
    let settings = [("k".to_owned(), "v".to_owned())].into();
    cluster.create(NewTopic { settings, ..topic("t", 1, 1) }).unwrap();
    cluster.start(registration);
    cluster.run(Image::allocate_producer_ids);
    cluster
}

#[test]
fn every_kind_of_record_keeps_its_bytes() {
    let mut cluster = sample();
    cluster.run(|image| image.delete_topics(image, &[TopicRef::Name("t".into())]));
    let bytes = list(&[
        CLUSTER.concat(),
        broker_bytes(1, true),
        state_bytes(1),
        topic_bytes(leadership_bytes(0, 0)),
        broker_bytes(2, true),
        // No leader, no ISR, epochs of 1, and node 3 as the last known ELR.
        [&[3], TOPIC_ID, &[1, 0], &[0, 0, 2, 2, 0, 0, 1, 6, 0, 0]].concat(),
        state_bytes(2),
        [&[3], TOPIC_ID, &[1, 0], &leadership_bytes(2, 2)].concat(),
        PRODUCER_IDS.concat(),
        [&[4], TOPIC_ID].concat(),
    ]);
    assert_eq!(Record::encode_all(&cluster.log), bytes);
    assert_eq!(crate::decode(&bytes), Ok(cluster.log));
}

#[test]
fn a_snapshot_keeps_its_bytes() {
    let topic = topic_bytes(leadership_bytes(2, 2));
    let bytes = list(&[CLUSTER.concat(), broker_bytes(2, false), topic, PRODUCER_IDS.concat()]);
    assert_eq!(Record::encode_all(&sample().image.snapshot()), bytes);
}

#[test]
fn a_troubled_partition_and_a_removed_broker_keep_their_bytes() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.fence(&[2, 5]);
    cluster.abandon(1);
    cluster.report(1, 0, 7);
    cluster.log.clear();
    cluster.reassign(Some(&[3])).unwrap();
    cluster.run(|image| image.unregister_broker(NodeId::new(5))).unwrap();

    let replicas = [6, 2, 4].map(|node| [&[node][..], &[1; 16]].concat()).concat();
    let (reassignment, epochs) = (&[1, 2, 2, 4, 1], &[2, 8]);
    let (eligible, last_known_elr) = (&[1, 4], &[1, 2, 1, 1, 0, 14]);
    let leadership = [&[0, 0][..], epochs, &[0], eligible, last_known_elr, &[0]].concat();
    let moved = [&[9], TOPIC_ID, &[1, 0, 3], &replicas, reassignment, &leadership].concat();
    assert_eq!(Record::encode_all(&cluster.log), list(&[moved, vec![10, 10]]));
    assert_eq!(Record::encode_all(&cluster.image.snapshot()[5..6]), list(&[vec![11, 10]]));
}

#[test]
fn added_partitions_and_settings_keep_their_bytes() {
    let mut cluster = Cluster::with_brokers(0);
    cluster.start(broker(3, &[0xd1]));
    cluster.create(topic("t", 1, 1)).unwrap();
    cluster.log.clear();
    let growth = [Growth { name: "t".to_owned(), count: 2, assignments: None }];
    cluster.run(|image| image.grow_topics(&growth, 2));
    let scopes = [Scope::Topic("t".into()), Scope::Broker(NodeId::new(3)), Scope::Cluster];
    let changes = scopes.map(|scope| (scope, ()));
    let edit = |_: &Scope, _: &(), settings: &mut Settings| {
        settings.insert("k".to_owned(), "v".to_owned());
        Ok::<(), TopicError>(())
    };
    cluster.run(|image| image.alter_settings(&changes, edit));

    let settings: &[u8] = b"\x01\x01k\x01v";
    let bytes = list(&[
        [&[6], TOPIC_ID, &[1, 1, 6], &[0xd1; 16], &[0], &leadership_bytes(0, 0)].concat(),
        [&[7, 0], TOPIC_ID, settings].concat(),
        [&[7, 1, 6], settings].concat(),
        [&[7, 2], settings].concat(),
    ]);
    assert_eq!(Record::encode_all(&cluster.log), bytes);
}

#[test]
fn what_a_snapshot_remembers_of_the_past_keeps_its_bytes() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.propose(&[1, 2]);
    cluster.fence(&[1, 2]);
    cluster.elect(ottla_controller::Election::Unclean).unwrap();
    cluster.unfence(1);
    cluster.propose(&[1, 3]);
    cluster.reassign(Some(&[1])).unwrap();
    cluster.create(topic("u", 1, 1)).unwrap();
    cluster.run(|image| image.delete_topics(image, &[TopicRef::Name("u".into())]));

    let deleted = &2u128.to_be_bytes();
    let removals =
        [&[16, 3], TOPIC_ID, &[1, 0, 4, 12], TOPIC_ID, &[1, 0, 6, 12], deleted, &[0]].concat();
    let unclean = [&[17, 1], TOPIC_ID, &[0, 6]].concat();
    let snapshot = cluster.image.snapshot();
    let bytes = Record::encode_all(&snapshot[snapshot.len() - 2..]);
    assert_eq!(bytes, [vec![2, 2], removals, unclean].concat());
}

#[test]
fn a_release_and_a_rise_of_the_format_level_keep_their_bytes() {
    let release =
        Release { version: "v".into(), levels: FormatLevel::new(2)..=FormatLevel::new(3) };
    let mut cluster = Cluster::with_brokers(1);
    cluster.log.clear();
    cluster.run(|image| image.report_release(NodeId::new(1), &release));
    cluster.run(|image| image.finalize_upgrade(FormatLevel::new(3))).unwrap();
    assert_eq!(Record::encode_all(&cluster.log), [3, 2, 22, 2, 1, b'v', 2, 3, 21, 3]);
}

#[test]
fn records_of_a_newer_format_ask_for_a_newer_release() {
    let error = crate::decode(&[3, 1, 99]).unwrap_err();
    assert_eq!(
        error,
        DecodeError::NewerFormat { level: FormatLevel::new(3), supported: FormatLevel::CURRENT }
    );
    assert!(error.to_string().contains("run a newer release"));
}

#[test]
fn a_cluster_of_a_newer_format_asks_for_a_newer_release() {
    let error = crate::decode(&list(&[[&[0][..], &[0xc1; 16], &[3]].concat()])).unwrap_err();
    assert_eq!(
        error,
        DecodeError::NewerFormat { level: FormatLevel::new(3), supported: FormatLevel::CURRENT }
    );
    assert!(error.to_string().contains("run a newer release"));
}

#[test]
fn bytes_cut_short_or_left_over_are_malformed() {
    let bytes = Record::encode_all(&sample().log);
    let malformed = |bytes: &[u8]| matches!(crate::decode(bytes), Err(DecodeError::Malformed(_)));
    assert!((0..bytes.len()).all(|len| malformed(&bytes[..len])));
    assert!(malformed(&[&bytes[..], &[0]].concat()));
    assert!(malformed(&[1, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]), "a count is only a claim");
}

#[test]
fn any_flipped_bit_is_an_error_or_a_consistent_image() {
    let bytes = Record::encode_all(&sample().log);
    let mut refused = 0;
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let (mut image, mut delta) = (Image::default(), Delta::default());
        if crate::decode(&damaged).is_ok_and(|it| image.replay(&it, &mut delta).is_ok()) {
            Image::default().restore(&image.snapshot(), &mut delta).unwrap();
        } else {
            refused += 1;
        }
    }
    assert!(refused > 0);
}
