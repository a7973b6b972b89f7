//! What is not a request: the consumers' embedded formats, and the records of internal topics.

use bytes::Bytes;
use ottla_protocol::consumer_offsets::{
    ClassicMemberMetadata, ConsumerGroupMemberMetadataKey, ConsumerGroupMemberMetadataValue,
    ConsumerGroupMetadataKey, GroupMetadataKey, OffsetCommitKey, OffsetCommitValue,
};
use ottla_protocol::consumer_protocol::ConsumerProtocolSubscription;
use ottla_protocol::schema::{self, Reflect};
use ottla_protocol::{Data, RecordKey, Str, TopicId, record_type};

use crate::generate;

#[test]
fn every_version_reads_back_whole_and_never_cut_short() {
    fn check<D: Data + Reflect>() {
        for (version, seed) in D::VERSIONS.flat_map(|each| (0..20).map(move |s| (each, s))) {
            let value: D = generate::message(version, seed);
            let bytes = value.encode(version).unwrap();
            assert!(
                (0..bytes.len()).all(|len| D::decode(bytes.slice(..len)).is_err()),
                "{value:?}"
            );
            assert_eq!(D::decode(bytes), Ok((version, value)));
        }
    }

    struct RoundTrip;

    impl schema::DataVisitor for RoundTrip {
        fn embedded<D: Data + Reflect>(&mut self) {
            check::<D>();
        }

        fn record<K: RecordKey<Value: Reflect> + Reflect>(&mut self) {
            check::<K::Value>();
            let key: K = generate::message(0, 0);
            let bytes = key.encode().unwrap();
            assert!((0..bytes.len()).all(|len| K::decode(bytes.slice(..len)).is_err()), "{key:?}");
            assert_eq!(record_type(&bytes), Ok(K::TYPE));
            assert_eq!(K::decode(bytes), Ok(key));
        }
    }

    schema::visit_data(&mut RoundTrip);
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The expected bytes are from Kafka 4.4's `GroupCoordinatorRecordSerde`.
#[test]
fn records_have_the_bytes_that_kafka_gives_them() {
    let key = OffsetCommitKey { group: "g".into(), topic: "t".into(), partition: 2 };
    assert_eq!(hex(&key.encode().unwrap()), "000100016700017400000002");
    let value = OffsetCommitValue {
        offset: 5,
        leader_epoch: 6,
        metadata: "m".into(),
        commit_timestamp: 7,
        topic_id: TopicId::from_bytes(9_u128.to_be_bytes()),
        ..Default::default()
    };
    assert_eq!(
        hex(&value.encode(4).unwrap()),
        "0004000000000000000500000006026d000000000000000701001000000000000000000000000000000009"
    );

    let key = ConsumerGroupMemberMetadataKey { group_id: "g".into(), member_id: "m".into() };
    assert_eq!(hex(&key.encode().unwrap()), "000500016700016d");
    for (session_timeout_ms, tags) in
        [(None, "01000100"), (Some(0), "00"), (Some(8), "01000701000000080100")]
    {
        let classic_member_metadata = session_timeout_ms.map(|session_timeout_ms| {
            ClassicMemberMetadata { session_timeout_ms, ..Default::default() }
        });
        let value =
            ConsumerGroupMemberMetadataValue { classic_member_metadata, ..Default::default() };
        let bytes = value.encode(0).unwrap();
        assert_eq!(hex(&bytes), format!("0000010101010101ffffffff01{tags}"));
    }
}

#[test]
fn a_newer_version_is_read_from_a_client_and_refused_from_a_log() {
    let as_version_9 = |bytes: Bytes| Bytes::from([&[0, 9], &bytes[2..], b"more"].concat());

    let subscription: ConsumerProtocolSubscription = generate::message(3, 1);
    let newer = as_version_9(subscription.encode(3).unwrap());
    assert_eq!(ConsumerProtocolSubscription::decode(newer), Ok((9, subscription.clone())));
    assert!(subscription.encode(9).is_err());
    assert!(ConsumerProtocolSubscription::decode(vec![0xff; 20].into()).is_err());

    let newer = as_version_9(OffsetCommitValue::default().encode(4).unwrap());
    assert_eq!(
        OffsetCommitValue::decode(newer).unwrap_err().to_string(),
        "cannot decode OffsetCommitValue v9: the version is not supported"
    );
}

#[test]
fn a_key_of_another_type_is_refused() {
    let same_shape = ConsumerGroupMetadataKey { group_id: "g".into() }.encode().unwrap();
    assert_eq!(
        GroupMetadataKey::decode(same_shape).unwrap_err().to_string(),
        "cannot decode GroupMetadataKey: the key is of record type 3"
    );
    assert_eq!(
        record_type(&[0]).unwrap_err().to_string(),
        "cannot decode a record's key: too few bytes: 2 needed, 1 left"
    );
}

#[test]
fn a_record_can_be_read_back_however_dense_it_is() {
    let subscribed_topic_names = vec![Str::from("t"); 300_000];
    let value = ConsumerGroupMemberMetadataValue { subscribed_topic_names, ..Default::default() };
    assert!(Data::decode(value.encode(0).unwrap()) == Ok((0, value)));
}
