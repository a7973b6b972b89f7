use ottla_controller::{ClusterId, DirectoryId, TopicId};

#[test]
fn ids_read_as_they_do_in_kafka() {
    // The id that Kafka's tools print for its metadata topic.
    assert_eq!(TopicId::from_bytes(1u128.to_be_bytes()).to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
    assert_eq!(ClusterId::from_bytes([0xfb; 16]).to_string(), "-_v7-_v7-_v7-_v7-_v7-w");
}

#[test]
fn a_new_id_is_never_reserved() {
    // Kafka reserves the first two topic ids, and the first hundred directory ids.
    for reserved in 0..100u128 {
        let id = DirectoryId::from_random(reserved.to_be_bytes());
        assert!(u128::from_be_bytes(id.to_bytes()) >= 100, "{id}");
    }
}

#[test]
fn a_new_id_never_starts_with_a_dash() {
    for byte in 0..=u8::MAX {
        let id = TopicId::from_random([byte; 16]);
        assert!(!id.to_string().starts_with('-'), "{id}");
    }
}
