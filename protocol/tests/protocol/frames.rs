//! Frames written out by hand: headers, the handshake, and what the decoder forgives.

use std::collections::HashSet;

use bytes::Bytes;
use ottla_protocol::alter_user_scram_credentials::Upsertion;
use ottla_protocol::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use ottla_protocol::fetch::FetchRequest;
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::metadata::{MetadataRequest, RequestedTopic};
use ottla_protocol::produce::ProduceRequest;
use ottla_protocol::sasl_authenticate::SaslAuthenticateRequest;
use ottla_protocol::{
    ApiKey, ErrorCode, Request, RequestPrefix, Str, decode_request, decode_response,
    encode_request, encode_response,
};

/// A request with a null client id.
pub(crate) fn request_frame<R: Request>(version: i16, body: &[u8]) -> Bytes {
    let tags: &[u8] = if version >= R::FLEXIBLE_FROM { &[0] } else { &[] };
    let (key, version) = (R::KEY.0.to_be_bytes(), version.to_be_bytes());
    [&key[..], &version, &[0, 0, 0, 1], &[0xff, 0xff], tags, body].concat().into()
}

pub(crate) fn refusal<R: Request>(version: i16, body: &[u8]) -> String {
    decode_request::<R>(request_frame::<R>(version, body)).unwrap_err().to_string()
}

#[test]
fn prefix_is_read_whatever_follows() {
    let frame = [0x7f, 0x01, 0x00, 0x63, 0xff, 0xff, 0xff, 0xfe, 0xde];
    let prefix = RequestPrefix { key: ApiKey(0x7f01), version: 99, correlation_id: -2 };
    assert_eq!(RequestPrefix::peek(&frame), Ok(prefix));
    assert_eq!(
        RequestPrefix::peek(&frame[..7]).unwrap_err().to_string(),
        "cannot decode a request at header: too few bytes: 8 needed, 7 left"
    );
}

#[test]
fn other_apis_and_unknown_versions_are_refused() {
    let metadata = request_frame::<MetadataRequest>(4, &[0; 64]);
    assert_eq!(
        decode_request::<FetchRequest>(metadata).unwrap_err().to_string(),
        "cannot decode FetchRequest v4: the frame is for API key 3"
    );
    for version in [-1, 0, 2, 14] {
        assert_eq!(
            refusal::<ProduceRequest>(version, &[0; 64]),
            format!("cannot decode ProduceRequest v{version}: the version is not supported")
        );
        assert!(encode_request(1, version, None, &ProduceRequest::default()).is_err());
        assert!(encode_response::<ProduceRequest>(1, version, &Default::default()).is_err());
        assert!(decode_response::<ProduceRequest>(version, vec![0; 64].into()).is_err());
    }
}

#[test]
fn handshake_refusal_has_the_oldest_form_whatever_was_asked() {
    let response = ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        api_keys: vec![ApiVersion { api_key: 18, min_version: 0, max_version: 4 }],
        ..Default::default()
    };
    for asked in [0, 3, 5, 99] {
        let frame = encode_response::<ApiVersionsRequest>(9, asked, &response).unwrap().bytes;
        assert_eq!(*frame, [0, 0, 0, 9, 0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 4]);
        assert_eq!(decode_response::<ApiVersionsRequest>(asked, frame), Ok((9, response.clone())));
    }
}

#[test]
fn bytes_after_a_request_are_ignored() {
    // Asking for every topic, librdkafka has written the null list as four bytes instead of one.
    let frame = request_frame::<MetadataRequest>(12, &[0, 0, 0, 0, 1, 0, 0]);
    assert_eq!(decode_request::<MetadataRequest>(frame).unwrap().1.topics, None);
}

#[test]
fn fields_that_a_version_lacks_are_left_out() {
    let request = FetchRequest {
        session_id: 5,
        rack_id: "east".into(),
        cluster_id: Some("tagged".into()),
        ..Default::default()
    };
    let frame = encode_request(1, 6, None, &request).unwrap();
    assert_eq!(decode_request::<FetchRequest>(frame).unwrap().1, FetchRequest::default());
}

#[test]
fn null_is_refused_in_versions_that_do_not_allow_it() {
    assert_eq!(
        refusal::<MetadataRequest>(1, &[0, 0, 0, 1, 0xff, 0xff]),
        "cannot decode MetadataRequest v1 at topics.name: it cannot be null in this version"
    );
    assert_eq!(
        refusal::<FindCoordinatorRequest>(0, &[0xff, 0xff]),
        "cannot decode FindCoordinatorRequest v0 at key: it cannot be null in this version"
    );

    let topics = Some(vec![RequestedTopic { name: None, ..Default::default() }]);
    let request = MetadataRequest { topics, ..Default::default() };
    assert_eq!(
        encode_request(1, 9, None, &request).unwrap_err().to_string(),
        "cannot encode MetadataRequest v9 at topics.name: it cannot be null in this version"
    );
    assert!(encode_request(1, 10, None, &request).is_ok());
}

#[test]
fn tagged_value_must_fill_its_size_exactly() {
    // Up to the tagged section: fixed fields, two empty lists and an empty rack.
    let body = |tagged: &[u8]| [&[0; 25][..], &[1, 1, 1], tagged].concat();
    let frame = request_frame::<FetchRequest>(12, &body(&[1, 0, 2, 2, b'c']));
    assert_eq!(decode_request::<FetchRequest>(frame).unwrap().1.cluster_id, Some("c".into()));
    assert_eq!(
        refusal::<FetchRequest>(12, &body(&[1, 0, 1, 2, b'c'])),
        "cannot decode FetchRequest v12 at cluster_id: too few bytes: 1 needed, 0 left"
    );
    assert!(refusal::<FetchRequest>(12, &body(&[1, 0, 3, 2, b'c', 0])).contains("is shorter"));
}

#[test]
fn broken_utf8_is_replaced() {
    let frame = request_frame::<FindCoordinatorRequest>(0, b"\0\x06caf\xe9 1");
    assert_eq!(decode_request::<FindCoordinatorRequest>(frame).unwrap().1.key, "caf\u{fffd} 1");
}

#[test]
fn decoded_text_is_a_slice_of_the_frame_until_copied() {
    let frame = request_frame::<FindCoordinatorRequest>(0, b"\0\x05group");
    let key = decode_request::<FindCoordinatorRequest>(frame.clone()).unwrap().1.key;
    assert!(frame.as_ptr_range().contains(&key.as_ptr()));

    let kept = HashSet::from([Str::copy_of(&key)]);
    drop(key);
    assert!(frame.is_unique());
    assert!(kept.contains("group"));
}

#[test]
fn error_code_prints_its_name_or_its_number() {
    assert_eq!(format!("{:?}", ErrorCode(3)), "UNKNOWN_TOPIC_OR_PARTITION");
    assert_eq!(ErrorCode::default().to_string(), "NONE");
    assert_eq!(ErrorCode(9999).to_string(), "error code 9999");
}

#[test]
fn debug_output_hides_what_is_enough_to_log_in() {
    let login = SaslAuthenticateRequest { auth_bytes: "hunter2".into() };
    let user =
        Upsertion { name: "ann".into(), salted_password: "hunter2".into(), ..Default::default() };
    let shown = format!("{login:?} {user:?}");
    assert!(shown.contains("ann") && !shown.contains("hunter2"), "{shown}");
}
