//! Bad frames get an error within the stated memory, and dense honest ones get through.

use bytes::Bytes;
use ottla_protocol::consumer_protocol::ConsumerProtocolSubscription;
use ottla_protocol::delete_topics::DeleteTopicsRequest;
use ottla_protocol::fetch::{self, FetchRequest, FetchResponse};
use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::metadata::{self, MetadataRequest, MetadataResponse};
use ottla_protocol::offset_fetch::{self, OffsetFetchRequest};
use ottla_protocol::produce::{self, ProduceRequest};
use ottla_protocol::schema::{self, Reflect};
use ottla_protocol::{
    Data, DecodeError, Request, Str, decode_request, decode_response, encode_request,
    encode_response,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::allocator::allocated_by;
use crate::frames::{refusal, request_frame};
use crate::generate;

/// Room for an error and for the frame's reference count.
const SMALL: usize = 512;

/// Decodes `frame`, and checks that doing so keeps to the documented budget.
fn within_budget<T>(frame: Bytes, decode: impl FnOnce(Bytes) -> T) -> T {
    let budget = ((256 << 10) + 8 * frame.len()).min(64 << 20);
    let (result, allocated) = allocated_by(|| decode(frame));
    assert!(allocated <= budget + SMALL, "{allocated} bytes were allocated, of {budget}");
    result
}

#[test]
fn count_larger_than_the_frame_allocates_nothing() {
    let frame = request_frame::<MetadataRequest>(1, &i32::MAX.to_be_bytes());
    let (result, allocated) = allocated_by(|| decode_request::<MetadataRequest>(frame));
    assert_eq!(
        result.unwrap_err().to_string(),
        "cannot decode MetadataRequest v1 at topics: \
         it claims 2147483647 elements and 0 bytes are left"
    );
    assert!(allocated <= SMALL, "{allocated} bytes were allocated");
}

fn varint(value: usize) -> [u8; 4] {
    let [low, second, third, high] = [0, 7, 14, 21].map(|shift| (value >> shift) as u8 & 0x7f);
    [low | 0x80, second | 0x80, third | 0x80, high]
}

fn assert_over_budget<R: Request>(version: i16, body: &[u8]) {
    let error = within_budget(request_frame::<R>(version, body), decode_request::<R>).err();
    assert!(error.is_some_and(|error| error.to_string().contains("more memory")));
}

#[test]
fn one_byte_elements_cannot_multiply_in_memory() {
    let empty_keys = 1 << 20;
    let body = [&[0][..], &varint(empty_keys + 1), &vec![1; empty_keys], &[0]].concat();
    assert_over_budget::<FindCoordinatorRequest>(4, &body);
}

#[test]
fn many_arrays_share_one_budget() {
    // Each list of partitions fits the budget, and all of them together do not.
    let partition = produce::PartitionData::default();
    let topic = produce::TopicData { partition_data: vec![partition], ..Default::default() };
    let request = ProduceRequest { topic_data: vec![topic; 10_000], ..Default::default() };
    let frame = encode_request(1, 9, None, &request).unwrap();
    let error = within_budget(frame, decode_request::<ProduceRequest>).err().unwrap();
    assert!(error.to_string().contains("at topic_data.partition_data: it would take more memory"));
}

#[test]
fn the_largest_frames_meet_the_absolute_cap() {
    // The keys would take 96 MiB, which a frame of 16 MiB would otherwise have earned.
    let mut body = vec![1; 16 << 20];
    body[1..5].copy_from_slice(&varint((96 << 20) / size_of::<Str>()));
    assert_over_budget::<FindCoordinatorRequest>(4, &body);
}

#[test]
fn repaired_text_is_charged_to_the_budget() {
    // The list alone fits. Each key then needs a block of its own for a replacement character.
    let keys = 15_000;
    let body = [&[0][..], &varint(keys + 1), &[2, 0xff].repeat(keys), &[0]].concat();
    assert_over_budget::<FindCoordinatorRequest>(4, &body);
}

#[test]
fn a_request_ends_at_262144_elements_in_all() {
    // Two topics count as two elements themselves.
    let decode = |partitions: [usize; 2]| {
        let topics = partitions.map(|count| offset_fetch::RequestedTopic {
            partition_indexes: vec![0; count],
            ..Default::default()
        });
        let request = OffsetFetchRequest { topics: Some(topics.into()), ..Default::default() };
        decode_request::<OffsetFetchRequest>(encode_request(1, 7, None, &request).unwrap())
            .map(drop)
    };
    assert_eq!(decode([131_071, 131_071]), Ok(()));
    assert_eq!(
        decode([131_071, 131_072]).unwrap_err().to_string(),
        "cannot decode OffsetFetchRequest v7 at topics.partition_indexes: \
         the request has more than 262144 array elements in all"
    );
}

#[test]
fn a_response_may_have_more_elements_than_a_request() {
    let partition = metadata::Partition { replica_nodes: vec![1; 300_000], ..Default::default() };
    let topics = vec![metadata::Topic { partitions: vec![partition], ..Default::default() }];
    let response = MetadataResponse { topics, ..Default::default() };
    let frame = encode_response::<MetadataRequest>(1, 12, &response).unwrap().bytes;
    assert!(decode_response::<MetadataRequest>(12, frame) == Ok((1, response)));
}

#[test]
fn what_a_client_embeds_has_the_budget_of_a_request() {
    let topics = vec![Str::EMPTY; 100_000];
    let bytes = ConsumerProtocolSubscription { topics, ..Default::default() }.encode(0).unwrap();
    let error = within_budget(bytes, ConsumerProtocolSubscription::decode).err();
    assert!(error.is_some_and(|error| error.to_string().contains("more memory")));
}

#[test]
fn dense_honest_messages_fit_the_budget() {
    const MANY: usize = 10_000;

    fn request_passes<R: Request>(request: &R) {
        for version in R::VERSIONS {
            let frame = encode_request(1, version, None, request).unwrap();
            within_budget(frame, decode_request::<R>).unwrap();
        }
    }

    fn response_passes<R: Request>(response: &R::Response) {
        for version in R::VERSIONS {
            let frame = encode_response::<R>(1, version, response).unwrap().bytes;
            within_budget(frame, |frame| decode_response::<R>(version, frame)).unwrap();
        }
    }

    let topic = metadata::RequestedTopic { name: Some("t".into()), ..Default::default() };
    request_passes(&MetadataRequest { topics: Some(vec![topic; MANY]), ..Default::default() });
    let topic_names = vec!["t".into(); MANY];
    request_passes(&DeleteTopicsRequest { topic_names, ..Default::default() });

    let partitions = vec![fetch::FetchPartition::default(); MANY];
    let topics = vec![fetch::FetchTopic { partitions, ..Default::default() }];
    request_passes(&FetchRequest { topics, ..Default::default() });
    let partitions = vec![fetch::FetchPartition::default()];
    let topics =
        vec![fetch::FetchTopic { topic: "t".into(), partitions, ..Default::default() }; MANY];
    request_passes(&FetchRequest { topics, ..Default::default() });

    let partitions = vec![fetch::PartitionResponse::default(); MANY];
    let responses = vec![fetch::TopicResponse { partitions, ..Default::default() }];
    response_passes::<FetchRequest>(&FetchResponse { responses, ..Default::default() });

    let partition =
        metadata::Partition { replica_nodes: vec![1], isr_nodes: vec![1], ..Default::default() };
    let topics = vec![metadata::Topic { partitions: vec![partition; MANY], ..Default::default() }];
    response_passes::<MetadataRequest>(&MetadataResponse { topics, ..Default::default() });
}

#[test]
fn strings_end_at_32767_bytes() {
    let request =
        |len| FindCoordinatorRequest { key: "k".repeat(len).into(), ..Default::default() };
    for version in [0, 3] {
        let frame = encode_request(1, version, None, &request(32_767)).unwrap();
        assert_eq!(decode_request::<FindCoordinatorRequest>(frame).unwrap().1, request(32_767));
        assert!(encode_request(1, version, None, &request(32_768)).is_err());
    }
    assert!(encode_request(1, 0, Some(&"c".repeat(32_768)), &request(1)).is_err());

    let body = |key: &[u8]| [&varint(key.len() + 1)[..], key, &[0, 0]].concat();
    assert_eq!(
        refusal::<FindCoordinatorRequest>(3, &body(&[b'k'; 32_768])),
        "cannot decode FindCoordinatorRequest v3 at key: \
         a string of 32768 bytes is over the limit of 32767"
    );
    // Repair triples this one, which could then never be sent back.
    assert!(refusal::<FindCoordinatorRequest>(3, &body(&[0xff; 11_000])).contains("33000 bytes"));
}

#[test]
fn varints_end_at_32_bits() {
    for body in [&[0x81, 0x80, 0x80, 0x80, 0x10, 0, 0], &[0x81, 0x80, 0x80, 0x80, 0x80, 0, 0]] {
        assert!(refusal::<FindCoordinatorRequest>(3, body).ends_with("does not fit 32 bits"));
    }
}

type Decode<'a> = &'a dyn Fn(Bytes) -> Result<(), DecodeError>;

/// Calls `check` with good frames of every API, version and direction, and the decoder for each.
fn for_each_frame(seeds: u64, check: impl FnMut(Bytes, Decode<'_>)) {
    struct Frames<F>(u64, F);

    impl<F: FnMut(Bytes, Decode<'_>)> schema::Visitor for Frames<F> {
        fn visit<R: Request<Response: Reflect> + Reflect>(&mut self) {
            let Self(seeds, check) = self;
            for version in R::VERSIONS {
                for seed in 0..*seeds {
                    let request: R = generate::message(version, seed);
                    let frame = encode_request(1, version, Some("c"), &request).unwrap();
                    check(frame, &|frame| decode_request::<R>(frame).map(drop));

                    let response = generate::message(version, seed);
                    let frame = encode_response::<R>(1, version, &response).unwrap().bytes;
                    check(frame, &|frame| decode_response::<R>(version, frame).map(drop));
                }
            }
        }
    }

    schema::visit_all(&mut Frames(seeds, check));
}

#[test]
fn every_truncation_is_an_error() {
    for_each_frame(8, |frame, decode| {
        for len in 0..frame.len() {
            assert!(within_budget(frame.slice(..len), decode).is_err(), "{len} of {frame:?}");
        }
    });
}

#[test]
fn mutated_frames_decode_or_fail_within_the_budget() {
    let mut rng = StdRng::seed_from_u64(0);
    let (mut decoded, mut refused) = (0, 0);
    for_each_frame(8, |frame, decode| {
        for _ in 0..150 {
            let mut mutant = frame.to_vec();
            for _ in 0..rng.random_range(1..4) {
                mutate(&mut mutant, &mut rng);
            }
            match within_budget(mutant.into(), decode) {
                Ok(()) => decoded += 1,
                Err(_) => refused += 1,
            }
        }
    });
    assert!(decoded > 10_000 && refused > 10_000, "{decoded} decoded, {refused} refused");
}

fn mutate(frame: &mut Vec<u8>, rng: &mut StdRng) {
    /// Extreme lengths in both forms, and sizes that an allocator would grant.
    const LENGTHS: [&[u8]; 8] = [
        &[0x7f, 0xff, 0xff, 0xff],
        &[0xff, 0xff, 0xff, 0xff],
        &[0x80, 0, 0, 0],
        &[0, 0x10, 0, 0],
        &[0x7f, 0xff],
        &[0xff, 0xff, 0xff, 0xff, 0x0f],
        &[0xff, 0xff, 0x3f],
        &[0],
    ];
    let at = rng.random_range(0..frame.len());
    let length = LENGTHS[rng.random_range(0..LENGTHS.len())];
    match rng.random_range(0..6) {
        0 => frame[at] ^= 1 << rng.random_range(0..8),
        1 => frame[at] = rng.random(),
        2 => frame.insert(at, rng.random()),
        3 => drop(frame.remove(at)),
        4 => drop(frame.splice(at..=at, length.iter().copied())),
        _ => frame[at..].iter_mut().zip(length).for_each(|(byte, new)| *byte = *new),
    }
}
