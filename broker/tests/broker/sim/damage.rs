//! Bits that flip in a segment, as consumers meet them.

use ottla_protocol::list_offsets::{ListOffsetsRequest, PartitionQuery, TopicQuery};
use ottla_protocol::{ErrorCode, Records};
use ottla_record::Batch;

use super::retention::{pass, with_topic};
use super::{End, Machine, connect};
use crate::cleaning::keyed;
use crate::client::{Client, FETCH, T, fetch_request};

const CORRUPT: ErrorCode = ErrorCode::CORRUPT_MESSAGE;
const FIRST_SEGMENT: &str = "/a/t-0/00000000000000000000.log";
const BATCH_BYTES: u64 = 70;
/// Places in a batch.
const BASE_OFFSET: u64 = 7;
const VALUE: u64 = 68;

/// Five batches of one record each in a closed segment, and a sixth in the active one.
async fn fill() -> Client {
    let mut client = with_topic(&[("segment.ms", "1000"), ("retention.ms", "-1")]).await;
    for offset in 0..6 {
        let time_ms = if offset < 5 { T + offset } else { T + 2000 };
        assert_eq!(client.produce("t", 0, keyed(time_ms, &["k=v"])).await, Ok(offset));
    }
    client
}

/// The base offsets that a client which checks nothing finds in one fetch.
async fn fetch(client: &mut Client, offset: i64) -> Result<Vec<i64>, ErrorCode> {
    client.send(FETCH, &fetch_request("t", 0, offset, 0)).await.unwrap();
    let fetched = client.fetched().await.unwrap();
    let (ErrorCode::NONE, Some(Records::Bytes(bytes))) = (fetched.error_code, &fetched.records)
    else {
        return Err(fetched.error_code);
    };
    let base_offset = |batch| Batch::parse(batch).unwrap().header().base_offset().get();
    Ok(bytes.chunks(BATCH_BYTES as usize).map(base_offset).collect())
}

fn assert_served_up_to_a_flip_in(place: u64) {
    let machine = Machine::new(0);
    machine.run(End::Stop, async { drop(fill().await) });
    machine.disk.flip_byte(FIRST_SEGMENT, 2 * BATCH_BYTES + place).unwrap();
    machine.run(End::Kill, async {
        let client = &mut connect().await;
        assert_eq!(fetch(client, 0).await, Ok(vec![0, 1]));
        assert_eq!(fetch(client, 2).await, Err(CORRUPT));
        assert_eq!(fetch(client, 5).await, Ok(vec![5]));
    });
}

#[test]
fn a_flipped_bit_in_a_value_is_not_served() {
    assert_served_up_to_a_flip_in(VALUE);
}

#[test]
fn a_flipped_bit_in_a_base_offset_is_not_served() {
    assert_served_up_to_a_flip_in(BASE_OFFSET);
}

#[test]
fn records_that_were_served_are_checked_again_once_the_cache_has_lost_them() {
    let machine = Machine::new(0);
    let disk = machine.disk.clone();
    machine.run(End::Kill, async move {
        let client = &mut fill().await;
        assert_eq!(fetch(client, 0).await, Ok(vec![0, 1, 2, 3, 4]));
        disk.drop_caches();
        disk.flip_byte(FIRST_SEGMENT, 2 * BATCH_BYTES + VALUE).unwrap();
        assert_eq!(fetch(client, 0).await, Ok(vec![0, 1]));
        assert_eq!(fetch(client, 2).await, Err(CORRUPT));
    });
}

/// To the node that looks as if the pages had never left the cache.
#[test]
fn damage_that_another_program_read_back_into_the_cache_is_found_within_a_minute() {
    let machine = Machine::new(0);
    let disk = machine.disk.clone();
    machine.run(End::Kill, async move {
        let client = &mut fill().await;
        assert_eq!(fetch(client, 0).await, Ok(vec![0, 1, 2, 3, 4]));
        disk.flip_byte(FIRST_SEGMENT, 2 * BATCH_BYTES + VALUE).unwrap();
        pass(60_000).await;
        assert_eq!(fetch(client, 0).await, Ok(vec![0, 1]));
    });
}

#[test]
fn a_search_by_time_does_not_pass_over_a_batch_whose_time_is_damaged() {
    const LAST_BYTE_OF_MAX_TIMESTAMP: u64 = 42;
    let machine = Machine::new(0);
    machine.run(End::Stop, async { drop(fill().await) });
    machine.disk.flip_byte(FIRST_SEGMENT, BATCH_BYTES + LAST_BYTE_OF_MAX_TIMESTAMP).unwrap();
    machine.run(End::Kill, async {
        let partitions = vec![PartitionQuery { timestamp: T + 1, ..Default::default() }];
        let topics = vec![TopicQuery { name: "t".into(), partitions }];
        let request = ListOffsetsRequest { replica_id: -1, topics, ..Default::default() };
        let found = &connect().await.call(7, &request).await.unwrap().topics[0].partitions[0];
        assert_eq!((found.error_code, found.offset), (CORRUPT, -1));
    });
}
