//! A node with as many transactional ids as it may hold.

use super::*;

const SMALL: [(&str, &str); 2] =
    [("max.transactional.ids.per.node", "16"), ("transaction.state.log.num.partitions", "5")];

/// Retries as a client does, for a few seconds.
async fn begin_patiently(client: &mut Client, id: &str) -> Result<EndTxnRequest, ErrorCode> {
    for _ in 0..10 {
        match begin(client, id).await {
            Err(ErrorCode::COORDINATOR_NOT_AVAILABLE) => pass(500).await,
            outcome => return outcome,
        }
    }
    Err(ErrorCode::COORDINATOR_NOT_AVAILABLE)
}

async fn commit(client: &mut Client, id: &str) -> EndTxnRequest {
    let request = begin_patiently(client, id).await.unwrap_or_else(|code| panic!("{id}: {code}"));
    assert_eq!(end(client, &request).await, ErrorCode::NONE);
    request
}

#[test]
fn a_job_with_a_new_id_for_each_checkpoint_goes_on_and_every_job_can_be_restored() {
    simulate(1, &Vec::from_iter(unhurried().chain(SMALL)), async |_| {
        let client = &mut create("t", &[0], &[]).await;
        find_coordinator(client, 1).await;
        let mut needed = vec![
            commit(client, "stopped-0-7").await,
            begin(client, "stopped-0-8").await.unwrap(),
            commit(client, "idle-service").await,
        ];
        for checkpoint in 1..60 {
            commit(client, &format!("sink-0-{checkpoint}")).await;
            pass(8000).await;
        }
        needed.push(commit(client, "sink-0-60").await);
        for request in &needed {
            assert_eq!(end(client, request).await, ErrorCode::NONE, "{request:?}");
        }
    });
}

#[test]
fn other_ids_make_way_only_once_they_have_been_idle_for_longer_than_any_transaction() {
    simulate(1, &Vec::from_iter(unhurried().chain(SMALL)), async |_| {
        let client = &mut create("t", &[0], &[]).await;
        find_coordinator(client, 1).await;
        let restorable = commit(client, "stopped-0-7").await;
        let mut others = Vec::new();
        for number in 1..16 {
            others.push(commit(client, &format!("process{number}")).await);
        }
        let refusal = begin_patiently(client, "new").await.err();
        assert_eq!(refusal, Some(ErrorCode::COORDINATOR_NOT_AVAILABLE));
        pass(16 * 60_000).await;
        let client = &mut connect(0).await;
        commit(client, "new").await;
        assert_eq!(end(client, &others[0]).await, ErrorCode::INVALID_PRODUCER_ID_MAPPING);
        assert_eq!(end(client, &others[14]).await, ErrorCode::NONE);
        assert_eq!(end(client, &restorable).await, ErrorCode::NONE);
    });
}
