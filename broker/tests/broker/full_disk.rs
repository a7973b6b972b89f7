//! What a node does on a full disk, for both the simulated disk and a real one.

use ottla_protocol::ErrorCode;

use crate::cleaning::{contents, delete_before, keyed, offsets, set, until};
use crate::client::{Client, PRODUCE, T, batch, produce_request};

/// The size of the disk that these scenarios are for.
pub(crate) const DISK_BYTES: u64 = 8 << 20;
pub(crate) const RESERVE: (&str, &str) = ("log.disk.reserve.bytes", "1048576");
const BATCH_BYTES: usize = 100_000;

/// Writes to `topic` until that is refused, and gives the end offset.
async fn fill(client: &mut Client, topic: &str) -> i64 {
    let (_, mut end) = offsets(client, topic).await;
    let request = produce_request(topic, 0, -1, batch(&"x".repeat(BATCH_BYTES)));
    for _ in 0..=DISK_BYTES / BATCH_BYTES as u64 {
        client.send(PRODUCE, &request).await.unwrap();
        let ack = client.acknowledgement().await.unwrap();
        if ack.error_code != ErrorCode::NONE {
            assert_eq!(ack.error_code, ErrorCode::KAFKA_STORAGE_ERROR);
            assert!(ack.error_message.unwrap().contains("disk is full"));
            assert_eq!(offsets(client, topic).await.1, end);
            return end;
        }
        assert_eq!(ack.base_offset, end);
        end += 1;
    }
    panic!("the disk holds more than {DISK_BYTES} bytes")
}

/// Adds a large record to `kept`, with no request in between that could make room.
async fn resume(client: &mut Client) {
    let large = keyed(T, &[&format!("k={}", "x".repeat(BATCH_BYTES))]);
    until("writes resume", async || client.produce("kept", 0, large.clone()).await.is_ok()).await;
}

/// Checks that `kept` has its first record, and all that were acknowledged since.
pub(crate) async fn check_kept(client: &mut Client, count: usize) {
    let kept = contents(client, "kept").await;
    assert_eq!((&*kept[0], kept.len()), ("0:k=first", count));
}

async fn create(client: &mut Client) {
    let settings = [("segment.bytes", "1048576"), ("retention.ms", "-1")];
    for topic in ["kept", "filler"] {
        assert_eq!(client.create(topic, 1, &settings).await.unwrap(), ErrorCode::NONE);
    }
    assert_eq!(client.produce("kept", 0, keyed(T, &["k=first"])).await, Ok(0));
}

/// Producers fill the disk three times. Gives the number of records in `kept`.
pub(crate) async fn filled_by_producers(client: &mut Client) -> usize {
    create(client).await;
    let end = fill(client, "filler").await;
    assert!(end > 40, "only {end} batches fit");
    check_kept(client, 1).await;
    assert_eq!(delete_before(client, "filler", 15).await, Ok(15));
    resume(client).await;

    fill(client, "filler").await;
    set(client, "filler", "retention.bytes", "2000000").await;
    resume(client).await;
    set(client, "filler", "retention.bytes", "-1").await;

    fill(client, "filler").await;
    assert_eq!(client.delete("filler").await.unwrap(), ErrorCode::NONE);
    resume(client).await;
    check_kept(client, 4).await;
    4
}

/// Another program takes the last byte, reserve and all, whenever `hog` is given true, and gives
/// all back when it is given false. Gives the number of records in `kept`.
pub(crate) async fn filled_by_another(client: &mut Client, mut hog: impl FnMut(bool)) -> usize {
    create(client).await;
    fill(client, "filler").await;
    assert_eq!(delete_before(client, "filler", 15).await, Ok(15));

    hog(true);
    fill(client, "filler").await;
    check_kept(client, 1).await;
    hog(false);
    resume(client).await;

    hog(true);
    fill(client, "filler").await;
    assert_eq!(delete_before(client, "filler", 35).await, Ok(35));
    resume(client).await;
    check_kept(client, 3).await;
    3
}
