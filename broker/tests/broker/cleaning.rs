//! Requests and waits for the tests of how records leave a log.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::delete_records::{DeleteRecordsRequest, RequestedPartition, RequestedTopic};
use ottla_protocol::discard_damaged_records::{DiscardDamagedRecordsRequest, OffsetRange};
use ottla_protocol::incremental_alter_configs::{Change, IncrementalAlterConfigsRequest, Resource};
use ottla_protocol::{ErrorCode, Records, Str};
use ottla_record::{Batch, BatchBuilder, Compression};
use tokio::time::{sleep, timeout};

use crate::client::{Client, DEADLINE, FETCH, fetch_request};

/// The times that have a meaning of their own in ListOffsets.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
pub(crate) const GREATEST: i64 = -3;

/// A batch of records, each `key=value`, or a bare key for a tombstone.
pub(crate) fn keyed(time_ms: i64, records: &[&str]) -> Bytes {
    let mut builder = BatchBuilder::new(Compression::None);
    for record in records {
        let (key, value) = record.split_once('=').map_or((*record, None), |(k, v)| (k, Some(v)));
        builder.push(time_ms, Some(key.as_bytes()), value.map(str::as_bytes), &[]);
    }
    builder.finish().unwrap().to_bytes()
}

/// The start and the end of partition 0.
pub(crate) async fn offsets(client: &mut Client, topic: &str) -> (i64, i64) {
    (client.offset_at(topic, EARLIEST).await.0, client.offset_at(topic, LATEST).await.0)
}

/// What a consumer finds in partition 0, as `offset:key=value`.
pub(crate) async fn contents(client: &mut Client, topic: &str) -> Vec<String> {
    let ((mut offset, end), mut all) = (offsets(client, topic).await, Vec::new());
    while offset < end {
        client.send(FETCH, &fetch_request(topic, 0, offset, 0)).await.unwrap();
        let fetched = client.fetched().await.unwrap();
        assert_eq!(fetched.error_code, ErrorCode::NONE);
        let Some(Records::Bytes(bytes)) = &fetched.records else { panic!("null records") };
        let (from, mut rest) = (offset, &bytes[..]);
        while let Ok(batch) = Batch::parse(rest) {
            batch.verify_checksum().unwrap();
            let records = batch.records(usize::MAX).unwrap();
            for record in records.iter().map(Result::unwrap).filter(|r| r.offset().get() >= from) {
                let key = record.key().unwrap_or_default().escape_ascii();
                let value = record.value().map(|value| format!("={}", value.escape_ascii()));
                all.push(format!("{}:{key}{}", record.offset(), value.unwrap_or_default()));
            }
            (offset, rest) = (batch.header().next_offset().get(), &rest[batch.header().size()..]);
        }
        assert!(offset > from, "a consumer is stuck at {from}");
    }
    all
}

/// Gives the new start of partition 0.
pub(crate) async fn delete_before(
    client: &mut Client,
    topic: &str,
    offset: i64,
) -> Result<i64, ErrorCode> {
    let partitions = vec![RequestedPartition { partition_index: 0, offset }];
    let topics = vec![RequestedTopic { name: Str::copy_of(topic), partitions }];
    let request = DeleteRecordsRequest { topics, timeout_ms: 30_000 };
    let result = client.call(2, &request).await.unwrap().topics.remove(0).partitions.remove(0);
    match result.error_code {
        ErrorCode::NONE => Ok(result.low_watermark),
        code => Err(code),
    }
}

/// Discards the damaged records of partition 0 among `offsets`, or with none asks which there are.
pub(crate) async fn discard(
    client: &mut Client,
    topic: &str,
    offsets: &[(i64, i64)],
    ignore_unavailable_replicas: bool,
) -> Result<Vec<(i64, i64)>, ErrorCode> {
    let request = DiscardDamagedRecordsRequest {
        topic: Str::copy_of(topic),
        partition_index: 0,
        timeout_ms: 30_000,
        offsets: offsets.iter().map(|&(start, end)| OffsetRange { start, end }).collect(),
        ignore_unavailable_replicas,
    };
    let reply = client.call(0, &request).await.unwrap();
    match reply.error_code {
        ErrorCode::NONE => Ok(reply.offsets.iter().map(|it| (it.start, it.end)).collect()),
        code => Err(code),
    }
}

pub(crate) async fn set(client: &mut Client, topic: &str, key: &str, value: &str) {
    let change =
        Change { name: Str::copy_of(key), config_operation: 0, value: Some(Str::copy_of(value)) };
    let resource =
        Resource { resource_type: 2, resource_name: Str::copy_of(topic), configs: vec![change] };
    let request =
        IncrementalAlterConfigsRequest { resources: vec![resource], validate_only: false };
    let result = client.call(1, &request).await.unwrap().responses.remove(0);
    assert_eq!(result.error_code, ErrorCode::NONE, "{:?}", result.error_message);
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(50)).await;
        }
    };
    assert!(timeout(DEADLINE, wait).await.is_ok(), "waited in vain until {what}");
}

/// Checks that a fetch of partition 0 from any of `offsets` begins with a batch that has records,
/// even if it has room for one batch only.
pub(crate) async fn assert_no_fetch_is_empty(client: &mut Client, offsets: Range<i64>) {
    for offset in offsets {
        let mut request = fetch_request("t", 0, offset, 0);
        request.topics[0].partitions[0].partition_max_bytes = 1;
        client.send(FETCH, &request).await.unwrap();
        let fetched = client.fetched().await.unwrap();
        let Some(Records::Bytes(bytes)) = &fetched.records else { panic!("null records") };
        assert!(Batch::parse(bytes).unwrap().header().record_count() > 0, "from offset {offset}");
    }
}
