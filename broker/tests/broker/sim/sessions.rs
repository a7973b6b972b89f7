//! The bounds of the cache of fetch sessions, and what a session spares.

use std::time::Duration;

use ottla_protocol::ErrorCode;
use ottla_protocol::fetch::{FetchPartition, FetchRequest};

use super::{End, Machine, connect};
use crate::client::{Client, FETCH, batch, fetch_request, records};

/// Gives the id of a session on the first `partitions` of `t`, or 0.
async fn open(client: &mut Client, partitions: i32) -> i32 {
    let mut request = FetchRequest { session_epoch: 0, ..fetch_request("t", 0, 0, 0) };
    let first = request.topics[0].partitions[0].clone();
    request.topics[0]
        .partitions
        .extend((1..partitions).map(|partition| FetchPartition { partition, ..first.clone() }));
    client.call(FETCH, &request).await.unwrap().session_id
}

fn next(session_id: i32, session_epoch: i32, max_wait_ms: i32) -> FetchRequest {
    FetchRequest { session_id, session_epoch, max_wait_ms, min_bytes: 1, ..Default::default() }
}

#[test]
fn a_full_cache_gives_up_only_a_session_that_has_long_been_idle() {
    Machine::new(0).set("max.incremental.fetch.session.cache.slots", "2").run(End::Kill, async {
        let mut client = connect().await;
        client.create("t", 1, &[]).await.unwrap();
        let (busy, idle) = (open(&mut client, 1).await, open(&mut client, 1).await);
        assert_eq!(open(&mut client, 1).await, 0);
        tokio::time::sleep(Duration::from_secs(120)).await;
        assert_eq!(client.call(FETCH, &next(busy, 1, 0)).await.unwrap().session_id, busy);
        assert_ne!(open(&mut client, 1).await, 0);

        let evicted = client.call(FETCH, &next(idle, 1, 0)).await.unwrap();
        assert_eq!(evicted.error_code, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
        assert_eq!(client.call(FETCH, &next(busy, 2, 0)).await.unwrap().session_id, busy);
    });
}

#[test]
fn a_write_between_or_during_requests_is_never_missed() {
    Machine::new(0).run(End::Kill, async {
        let (mut reader, mut writer) = (connect().await, connect().await);
        writer.create("t", 20, &[]).await.unwrap();
        let id = open(&mut reader, 20).await;
        for partition in 0..20 {
            let mut request = next(id, partition + 1, 50_000);
            if partition > 0 {
                request.topics = fetch_request("t", partition - 1, 1, 0).topics;
            }
            if partition % 2 == 0 {
                writer.produce("t", partition, batch("a")).await.unwrap();
            }
            reader.send(FETCH, &request).await.unwrap();
            if partition % 2 == 1 {
                writer.produce("t", partition, batch("a")).await.unwrap();
            }
            let response = reader.receive::<FetchRequest>(FETCH).await.unwrap();
            let [only] = &response.responses[0].partitions[..] else { panic!("{response:?}") };
            assert_eq!((only.partition_index, records(only)), (partition, vec![(0, "a".into())]));
        }
        assert!(turmoil::elapsed() < Duration::from_secs(10));
    });
}
