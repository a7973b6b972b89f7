//! Agreement with the `kafka-protocol` crate, which is generated from Kafka's schemas.
//!
//! Equal bytes alone would miss two fields of one type that are swapped in both our reader and our
//! writer. So the oracle's `Debug` text is compared with our values too, name by name.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages as theirs;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, StrBytes};
use ottla_protocol::consumer_protocol::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use ottla_protocol::fetch::FetchRequest;
use ottla_protocol::schema::{self, Reflect, Type, Value};
use ottla_protocol::{
    Data, ErrorCode, Records, Request, RequestHeader, decode_request, decode_response,
    encode_request, encode_response,
};

use crate::generate;

const SEEDS: u64 = 60;

#[test]
fn every_shared_version_agrees_with_the_oracle() {
    struct Compare;

    impl schema::Visitor for Compare {
        fn visit<R: Request<Response: Reflect> + Reflect>(&mut self) {
            match R::NAME {
                "AddOffsetsToTxn" => compare::<R, theirs::AddOffsetsToTxnRequest>(),
                "AddPartitionsToTxn" => compare::<R, theirs::AddPartitionsToTxnRequest>(),
                "AlterClientQuotas" => compare::<R, theirs::AlterClientQuotasRequest>(),
                "AlterConfigs" => compare::<R, theirs::AlterConfigsRequest>(),
                "AlterPartitionReassignments" => {
                    compare::<R, theirs::AlterPartitionReassignmentsRequest>()
                }
                "AlterUserScramCredentials" => {
                    compare::<R, theirs::AlterUserScramCredentialsRequest>()
                }
                "ApiVersions" => compare::<R, theirs::ApiVersionsRequest>(),
                "ConsumerGroupDescribe" => compare::<R, theirs::ConsumerGroupDescribeRequest>(),
                "ConsumerGroupHeartbeat" => compare::<R, theirs::ConsumerGroupHeartbeatRequest>(),
                "CreateAcls" => compare::<R, theirs::CreateAclsRequest>(),
                "CreatePartitions" => compare::<R, theirs::CreatePartitionsRequest>(),
                "CreateTopics" => compare::<R, theirs::CreateTopicsRequest>(),
                "DeleteAcls" => compare::<R, theirs::DeleteAclsRequest>(),
                "DeleteGroups" => compare::<R, theirs::DeleteGroupsRequest>(),
                "DeleteRecords" => compare::<R, theirs::DeleteRecordsRequest>(),
                "DeleteTopics" => compare::<R, theirs::DeleteTopicsRequest>(),
                "DescribeAcls" => compare::<R, theirs::DescribeAclsRequest>(),
                "DescribeClientQuotas" => compare::<R, theirs::DescribeClientQuotasRequest>(),
                "DescribeCluster" => compare::<R, theirs::DescribeClusterRequest>(),
                "DescribeConfigs" => compare::<R, theirs::DescribeConfigsRequest>(),
                "DescribeGroups" => compare::<R, theirs::DescribeGroupsRequest>(),
                "DescribeLogDirs" => compare::<R, theirs::DescribeLogDirsRequest>(),
                "DescribeProducers" => compare::<R, theirs::DescribeProducersRequest>(),
                "DescribeQuorum" => compare::<R, theirs::DescribeQuorumRequest>(),
                "DescribeTopicPartitions" => compare::<R, theirs::DescribeTopicPartitionsRequest>(),
                "DescribeTransactions" => compare::<R, theirs::DescribeTransactionsRequest>(),
                "DescribeUserScramCredentials" => {
                    compare::<R, theirs::DescribeUserScramCredentialsRequest>()
                }
                "ElectLeaders" => compare::<R, theirs::ElectLeadersRequest>(),
                "EndTxn" => compare::<R, theirs::EndTxnRequest>(),
                "Fetch" => compare::<R, theirs::FetchRequest>(),
                "FindCoordinator" => compare::<R, theirs::FindCoordinatorRequest>(),
                "Heartbeat" => compare::<R, theirs::HeartbeatRequest>(),
                "IncrementalAlterConfigs" => compare::<R, theirs::IncrementalAlterConfigsRequest>(),
                "InitProducerId" => compare::<R, theirs::InitProducerIdRequest>(),
                "JoinGroup" => compare::<R, theirs::JoinGroupRequest>(),
                "LeaveGroup" => compare::<R, theirs::LeaveGroupRequest>(),
                "ListConfigResources" => compare::<R, theirs::ListConfigResourcesRequest>(),
                "ListGroups" => compare::<R, theirs::ListGroupsRequest>(),
                "ListOffsets" => compare::<R, theirs::ListOffsetsRequest>(),
                "ListPartitionReassignments" => {
                    compare::<R, theirs::ListPartitionReassignmentsRequest>()
                }
                "ListTransactions" => compare::<R, theirs::ListTransactionsRequest>(),
                "Metadata" => compare::<R, theirs::MetadataRequest>(),
                "OffsetCommit" => compare::<R, theirs::OffsetCommitRequest>(),
                "OffsetDelete" => compare::<R, theirs::OffsetDeleteRequest>(),
                "OffsetFetch" => compare::<R, theirs::OffsetFetchRequest>(),
                "OffsetForLeaderEpoch" => compare::<R, theirs::OffsetForLeaderEpochRequest>(),
                "Produce" => compare::<R, theirs::ProduceRequest>(),
                "SaslAuthenticate" => compare::<R, theirs::SaslAuthenticateRequest>(),
                "SaslHandshake" => compare::<R, theirs::SaslHandshakeRequest>(),
                "SyncGroup" => compare::<R, theirs::SyncGroupRequest>(),
                "TxnOffsetCommit" => compare::<R, theirs::TxnOffsetCommitRequest>(),
                "UnregisterBroker" => compare::<R, theirs::UnregisterBrokerRequest>(),
                "UpdateFeatures" => compare::<R, theirs::UpdateFeaturesRequest>(),
                "WriteTxnMarkers" => compare::<R, theirs::WriteTxnMarkersRequest>(),
                _ if !R::KEY.is_kafkas() => {}
                name => panic!("name the oracle's request type for {name} here"),
            }
        }
    }

    schema::visit_all(&mut Compare);
}

#[test]
fn the_consumer_protocol_agrees_with_the_oracle() {
    fn compare<D: Data + Reflect, O: Message + Encodable + Decodable + Debug>() {
        assert_eq!(D::VERSIONS, O::VERSIONS.min..=O::VERSIONS.max);
        for (version, seed) in D::VERSIONS.flat_map(|each| (0..SEEDS).map(move |s| (each, s))) {
            let case = format!("{} v{version}, seed {seed}", D::MESSAGE_NAME);
            let value: D = generate::message(version, seed);
            let ours = value.encode(version).expect(&case);

            let body = O::decode(&mut ours.slice(2..), version).expect(&case);
            assert_same_fields(&value, &body, O::VERSIONS.max, &case);

            let mut theirs = BytesMut::from(&version.to_be_bytes()[..]);
            body.encode(&mut theirs, version).expect(&case);
            assert_eq!(ours, theirs, "{case}");
        }
    }

    compare::<ConsumerProtocolSubscription, theirs::ConsumerProtocolSubscription>();
    compare::<ConsumerProtocolAssignment, theirs::ConsumerProtocolAssignment>();
}

#[test]
fn unknown_tagged_fields_are_skipped_at_every_depth() {
    let version = 18;
    let unknown = || Bytes::from(vec![0xff; 200]);
    for seed in 0..SEEDS {
        let request: FetchRequest = generate::message(version, seed);
        let frame = encode_request(1, version, None, &request).unwrap();
        let (mut header, mut body): (theirs::RequestHeader, theirs::FetchRequest) =
            read(frame, 2, version);
        header.unknown_tagged_fields.insert(0, unknown());
        body.unknown_tagged_fields.extend([(2, Bytes::new()), (70_000, unknown())]);
        body.replica_state.unknown_tagged_fields.insert(0, unknown());
        for partition in body.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.unknown_tagged_fields.insert(9, unknown());
        }

        let frame = write(&header, 2, &body, version);

        assert_eq!(decode_request::<FetchRequest>(frame).unwrap().1, request);
    }
}

#[test]
fn error_codes_have_the_names_that_the_oracle_knows() {
    let mut compared = 0;
    for code in -1..200 {
        match kafka_protocol::ResponseError::try_from_code(code) {
            None => assert_eq!(ErrorCode(code), ErrorCode::NONE),
            Some(kafka_protocol::ResponseError::Unknown(_)) => {}
            Some(error) => {
                let ours = ErrorCode(code).to_string().replace('_', "");
                assert_eq!(ours, format!("{error:?}").to_uppercase());
                compared += 1;
            }
        }
    }
    assert!(compared > 120, "only {compared} codes were compared");
}

fn compare<R, O>()
where
    R: Request<Response: Reflect> + Reflect,
    O: kafka_protocol::protocol::Request<Response: Debug> + Debug,
{
    assert_eq!(R::KEY.0, O::KEY);
    // The oracle may lack the newest versions, but no others.
    assert_eq!(*R::VERSIONS.start(), O::VERSIONS.min, "{}", R::NAME);
    assert!(R::VERSIONS.contains(&O::VERSIONS.max), "{}", R::NAME);
    for seed in 0..SEEDS {
        for version in O::VERSIONS.min..=O::VERSIONS.max {
            compare_requests::<R, O>(version, seed);
        }
        for version in O::Response::VERSIONS.min..=O::Response::VERSIONS.max {
            compare_responses::<R, O::Response>(version, seed);
        }
    }
}

fn compare_requests<R, O>(version: i16, seed: u64)
where
    R: Request + Reflect,
    O: kafka_protocol::protocol::Request + Debug,
{
    let case = format!("{} request v{version}, seed {seed}", R::NAME);
    let request: R = generate::message(version, seed);
    let (correlation_id, client_id) = (seed as i32 - 7, seed.is_multiple_of(2).then_some("client"));
    let ours = encode_request(correlation_id, version, client_id, &request).expect(&case);

    let header_version = O::header_version(version);
    let (header, body): (theirs::RequestHeader, O) = read(ours.clone(), header_version, version);
    let expected = theirs::RequestHeader::default()
        .with_request_api_key(R::KEY.0)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(client_id.map(StrBytes::from_static_str));
    assert_eq!(header, expected, "{case}");
    // The oracle refuses a request's unstable version, yet has its fields.
    assert_same_fields(&request, &body, O::Response::VERSIONS.max, &case);

    let theirs = write(&header, header_version, &body, version);
    assert_eq!(ours, theirs, "{case}");
    let header = RequestHeader { version, correlation_id, client_id: client_id.map(Into::into) };
    assert_eq!(decode_request(theirs), Ok((header, request)), "{case}");
}

fn compare_responses<R, O>(version: i16, seed: u64)
where
    R: Request<Response: Reflect>,
    O: Message + Encodable + Decodable + HeaderVersion + Debug,
{
    let case = format!("{} response v{version}, seed {seed}", R::NAME);
    let response: R::Response = generate::message(version, seed);
    let correlation_id = seed as i32 - 7;
    let ours = encode_response::<R>(correlation_id, version, &response).expect(&case).bytes;

    let header_version = O::header_version(version);
    let (header, body): (theirs::ResponseHeader, O) = read(ours.clone(), header_version, version);
    assert_eq!(header.correlation_id, correlation_id, "{case}");
    assert_same_fields(&response, &body, O::VERSIONS.max, &case);

    let theirs = write(&header, header_version, &body, version);
    assert_eq!(ours, theirs, "{case}");
    assert_eq!(decode_response::<R>(version, theirs), Ok((correlation_id, response)), "{case}");
}

fn read<H: Decodable, B: Decodable>(mut frame: Bytes, header_version: i16, version: i16) -> (H, B) {
    let header = H::decode(&mut frame, header_version).unwrap();
    let body = B::decode(&mut frame, version).unwrap();
    assert!(frame.is_empty(), "the oracle left {} bytes unread", frame.len());
    (header, body)
}

fn write(
    header: &impl Encodable,
    header_version: i16,
    body: &impl Encodable,
    version: i16,
) -> Bytes {
    let mut frame = BytesMut::new();
    header.encode(&mut frame, header_version).unwrap();
    body.encode(&mut frame, version).unwrap();
    frame.freeze()
}

fn assert_same_fields<M: Reflect>(ours: &M, theirs: &impl Debug, newest: i16, case: &str) {
    let ours = describe(&M::ty(), &ours.to_value(), 0..=newest);
    let theirs = format!("{theirs:?}");
    assert_eq!(words(&ours), words(&theirs), "{case}");
}

/// Prints a value much as the oracle would, whose struct has only the fields of some `versions`.
fn describe(ty: &Type, value: &Value, versions: RangeInclusive<i16>) -> String {
    match (ty, value) {
        (_, Value::Null) => "None".into(),
        (Type::Nullable(inner), _) => describe(inner, value, versions),
        (_, Value::Bool(flag)) => flag.to_string(),
        (_, Value::Int(number)) => number.to_string(),
        (_, Value::Float(number)) => format!("{number:?}"),
        (_, Value::String(text)) => format!("{text:?}"),
        (_, Value::Bytes(bytes) | Value::Records(Records::Bytes(bytes))) => format!("{bytes:?}"),
        (_, Value::Uuid(id)) => {
            let hex = format!("{:032x}", u128::from_be_bytes(id.to_bytes()));
            [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &hex[group]).join("-")
        }
        (Type::Array(element), Value::Array(values)) => {
            let values = values.iter().map(|value| describe(element, value, versions.clone()));
            Vec::from_iter(values).join(", ")
        }
        (Type::Struct(members), Value::Struct(fields)) => members
            .iter()
            .zip(fields)
            .filter_map(|(member, (name, value))| {
                let first = *member.versions.start().max(versions.start());
                let last = *member.versions.end().min(versions.end());
                (first <= last)
                    .then(|| format!("{name}: {}, ", describe(&member.ty, value, first..=last)))
            })
            .collect(),
        _ => panic!("{value:?} is not of the type {ty:?}"),
    }
}

/// Field names and values, without the punctuation and the names of types.
fn words(text: &str) -> Vec<&str> {
    text.split([' ', ',', '(', ')', '[', ']', '{', '}'])
        .filter(|word| *word == "None" || word.starts_with(|first: char| !first.is_uppercase()))
        .filter(|word| *word != "unknown_tagged_fields:")
        .map(|word| if word == "_match:" { "match:" } else { word.trim_start_matches("r#") })
        // Kafka has renamed this field of TxnOffsetCommit since the oracle was generated.
        .map(|word| if word == "generation_id_or_member_epoch:" { "generation_id:" } else { word })
        .collect()
}
