//! Bits that flip in a segment, as consumers meet them.

use ottla_protocol::list_offsets::{ListOffsetsRequest, PartitionQuery, TopicQuery};
use ottla_protocol::{ErrorCode, Records};
use ottla_record::Batch;

use super::retention::{pass, with_topic};
use super::{End, Machine, connect};
use crate::cleaning::{contents, discard, keyed, until};
use crate::client::{Client, FETCH, T, fetch_request};

const CORRUPT: ErrorCode = ErrorCode::CORRUPT_MESSAGE;
/// Until the node knows that no replica has the records whole.
const HEALING: ErrorCode = ErrorCode::KAFKA_STORAGE_ERROR;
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

async fn assert_refused(client: &mut Client, offset: i64) {
    assert_eq!(fetch(client, offset).await, Err(HEALING));
    pass(100).await;
    assert_eq!(fetch(client, offset).await, Err(CORRUPT));
}

fn assert_served_up_to_a_flip_in(place: u64) {
    let machine = Machine::new(0);
    machine.run(End::Stop, async { drop(fill().await) });
    machine.disk.flip_byte(FIRST_SEGMENT, 2 * BATCH_BYTES + place).unwrap();
    machine.run(End::Kill, async {
        let client = &mut connect().await;
        assert_eq!(fetch(client, 0).await, Ok(vec![0, 1]));
        assert_refused(client, 2).await;
        assert_eq!(fetch(client, 3).await, Ok(vec![3, 4]));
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
        assert_refused(client, 2).await;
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
        for code in [HEALING, CORRUPT] {
            let found = &connect().await.call(7, &request).await.unwrap().topics[0].partitions[0];
            assert_eq!((found.error_code, found.offset), (code, -1));
            pass(100).await;
        }
    });
}

#[test]
fn a_lone_node_keeps_damaged_records_across_a_restart_until_exactly_those_are_discarded() {
    let machine = Machine::new(0);
    machine.run(End::Stop, async { drop(fill().await) });
    machine.disk.flip_byte(FIRST_SEGMENT, 2 * BATCH_BYTES + VALUE).unwrap();
    let rotten = machine.disk.read(FIRST_SEGMENT).unwrap();
    machine.run(End::PowerCut, async { assert_refused(&mut connect().await, 2).await });
    let disk = machine.disk.clone();
    machine.run(End::PowerCut, async move {
        let client = &mut connect().await;
        until("it knows", async || discard(client, "t", &[], false).await == Ok(vec![(2, 3)]))
            .await;
        assert_eq!(client.produce("t", 0, keyed(T + 2000, &["k=v"])).await, Ok(6));
        assert_eq!(discard(client, "t", &[(0, 2), (3, 7)], false).await, Ok(vec![]));
        assert_eq!(discard(client, "t", &[(3, 2)], false).await, Err(ErrorCode::INVALID_REQUEST));
        disk.flip_byte(FIRST_SEGMENT, 4 * BATCH_BYTES + VALUE).unwrap();
        assert_eq!(discard(client, "t", &[(2, 3)], false).await, Err(ErrorCode::POLICY_VIOLATION));
        disk.flip_byte(FIRST_SEGMENT, 4 * BATCH_BYTES + VALUE).unwrap();
        assert!(disk.read(FIRST_SEGMENT).unwrap() == rotten);
        assert_eq!(discard(client, "t", &[(0, 7)], false).await, Ok(vec![(2, 3)]));
    });
    machine.run(End::Kill, async {
        let left = contents(&mut connect().await, "t").await;
        assert_eq!(left, ["0:k=v", "1:k=v", "3:k=v", "4:k=v", "5:k=v", "6:k=v"]);
    });
}
