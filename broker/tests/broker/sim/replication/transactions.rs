//! A transaction whose coordinator and partition are on different nodes.

use std::io;
use std::sync::{Arc, Mutex};

use ottla_protocol::end_txn::EndTxnRequest;
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use ottla_protocol::produce::ProduceRequest;
use ottla_record::{BatchBuilder, Compression, ProducerId};

use super::*;

const ID: &str = "billing";
const COORDINATOR: usize = 1;
const LEADER: usize = 2;

/// What all nodes log at the level of warnings.
#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<String>>);

impl Warnings {
    fn about_the_transaction(&self) -> Vec<String> {
        self.0.lock().unwrap().lines().filter(|line| line.contains(ID)).map(Into::into).collect()
    }
}

impl io::Write for Warnings {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes a record to "t", for which its leader has to call the coordinator. Gives the request that
/// commits it.
async fn write_in_transaction() -> EndTxnRequest {
    let topic = NewTopic {
        assignments: vec![Assignment { partition_index: 0, broker_ids: vec![COORDINATOR as i32] }],
        ..new_topic("__transaction_state", -1, &[])
    };
    let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
    let mut coordinator = connect(COORDINATOR).await;
    assert_eq!(coordinator.call(7, &request).await.unwrap().topics[0].error_code, ErrorCode::NONE);
    let mut leader = create(1, &[LEADER as i32], &[]).await;

    let init = InitProducerIdRequest {
        transactional_id: Some(ID.into()),
        transaction_timeout_ms: 60_000,
        ..Default::default()
    };
    let producer = coordinator.call(4, &init).await.unwrap();
    assert_eq!(producer.error_code, ErrorCode::NONE);
    let (producer_id, producer_epoch) = (producer.producer_id, producer.producer_epoch);
    let batch = BatchBuilder::new(Compression::None)
        .producer(ProducerId::new(producer_id), producer_epoch, 0)
        .transactional();
    let produce = ProduceRequest {
        transactional_id: Some(ID.into()),
        ..produce_request("t", 0, -1, finish(batch, "a"))
    };
    let written = leader.call(12, &produce).await.unwrap().responses.remove(0);
    assert_eq!(written.partition_responses[0].error_code, ErrorCode::NONE);
    EndTxnRequest { transactional_id: ID.into(), producer_id, producer_epoch, committed: true }
}

async fn last_stable_offset() -> i64 {
    let mut leader = connect(LEADER).await;
    leader.send(FETCH, &fetch_request("t", 0, 0, 0)).await.unwrap();
    leader.fetched().await.unwrap().last_stable_offset
}

#[test]
fn a_marker_that_is_held_up_for_long_is_warned_of_once_and_written_in_the_end() {
    let warnings = Warnings::default();
    let writer = warnings.clone();
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_ansi(false);
    let _logging =
        tracing::subscriber::set_default(log.with_writer(move || writer.clone()).finish());

    simulate(&[], async move |_| {
        let commit = write_in_transaction().await;
        hold(COORDINATOR, &[LEADER]);
        let ended = connect(COORDINATOR).await.call(5, &commit).await.unwrap();
        assert_eq!(ended.error_code, ErrorCode::NONE);
        sleep(Duration::from_secs(20)).await;
        assert_eq!(warnings.about_the_transaction(), [""; 0]);

        sleep(Duration::from_secs(60)).await;
        let lines = warnings.about_the_transaction();
        assert!(matches!(&lines[..], [only] if only.contains(r#"topic="t""#)), "{lines:?}");
        assert_eq!(last_stable_offset().await, 0);

        release(COORDINATOR, &[LEADER]);
        eventually(async || last_stable_offset().await >= 2).await;
    });
}
