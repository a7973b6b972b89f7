//! Record sets that stay outside the encoded bytes.

use bytes::Bytes;
use ottla_protocol::fetch::{FetchRequest, FetchResponse, PartitionResponse, TopicResponse};
use ottla_protocol::produce::{PartitionData, ProduceRequest, TopicData};
use ottla_protocol::{Records, Request, encode_request, encode_response};

use crate::generate;

#[test]
fn filling_the_gaps_gives_the_frame_with_its_records_inline() {
    let mut gaps_seen = 0;
    for (version, seed) in FetchRequest::VERSIONS.flat_map(|each| (0..40).map(move |s| (each, s))) {
        let mut response: FetchResponse = generate::message(version, seed);
        let whole = encode_response::<FetchRequest>(1, version, &response).unwrap();
        assert!(whole.gaps.is_empty());

        let detached = detach_two_in_three(&mut response);
        let encoded = encode_response::<FetchRequest>(1, version, &response).unwrap();

        assert_eq!(encoded.gaps.len(), detached.len());
        let mut filled = encoded.bytes.to_vec();
        for (&gap, records) in encoded.gaps.iter().zip(detached).rev() {
            filled.splice(gap..gap, records);
        }
        assert_eq!(filled, whole.bytes, "v{version}, seed {seed}");
        gaps_seen += encoded.gaps.len();
    }
    assert!(gaps_seen > 300, "only {gaps_seen} gaps were tried");
}

/// Gives the record sets taken out, less the empty ones.
fn detach_two_in_three(response: &mut FetchResponse) -> Vec<Bytes> {
    let partitions = response.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
    let mut detached = Vec::new();
    for (index, partition) in partitions.enumerate() {
        if let Some(Records::Bytes(bytes)) = partition.records.clone()
            && index % 3 != 1
        {
            partition.records = Some(Records::Detached(bytes.len()));
            detached.extend((!bytes.is_empty()).then_some(bytes));
        }
    }
    detached
}

#[test]
fn response_too_long_for_a_frame_is_refused() {
    let encode = |lens: &[usize]| {
        let partition = |&len| PartitionResponse {
            records: Some(Records::Detached(len)),
            ..Default::default()
        };
        let topic = TopicResponse {
            partitions: lens.iter().map(partition).collect(),
            ..Default::default()
        };
        let response = FetchResponse { responses: vec![topic], ..Default::default() };
        encode_response::<FetchRequest>(1, 4, &response)
    };
    let room = i32::MAX as usize - encode(&[0, 0]).unwrap().bytes.len();
    assert!(encode(&[room - 5, 5]).is_ok());
    assert!(encode(&[room - 5, 6]).is_err());
    assert!(encode(&[usize::MAX]).is_err());
}

#[test]
fn request_cannot_have_gaps() {
    let partition_data = vec![PartitionData { index: 0, records: Some(Records::Detached(10)) }];
    let topic_data = vec![TopicData { partition_data, ..Default::default() }];
    let request = ProduceRequest { topic_data, ..Default::default() };
    assert_eq!(
        encode_request(1, 9, None, &request).unwrap_err().to_string(),
        "cannot encode ProduceRequest v9 at topic_data.partition_data.records: \
         detached records cannot be sent here"
    );
}
