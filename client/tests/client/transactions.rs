//! Transactional producers and pipes, under both protocols.

use std::time::Duration;

use ottla_client::{
    Assignor, Client, ErrorKind, Outcome, Pipe, Record, Stop, Transaction, TransactionalProducer,
};
use ottla_protocol::add_offsets_to_txn::AddOffsetsToTxnRequest;
use ottla_protocol::add_partitions_to_txn::AddPartitionsToTxnRequest;
use ottla_protocol::api_versions::ApiVersionsRequest;
use ottla_protocol::end_txn::EndTxnRequest;
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use ottla_protocol::produce::ProduceRequest;
use ottla_protocol::{ApiKey, Request};

use crate::harness::{
    Broker, Fault, Proxy, at_every_await_point, eventually, fill, number, soon, unique,
};

/// A client for each protocol. `rule` makes the faults of one.
async fn each_protocol<F>(broker: &Broker, rule: impl Fn() -> F) -> Vec<(Client, Proxy)>
where
    F: FnMut(ApiKey) -> Option<Fault> + Send + 'static,
{
    let mut clients = Vec::new();
    for is_old in [false, true] {
        let (proxy, mut rule) = (Proxy::start(broker).await, rule());
        proxy.set(move |key| match is_old && key == ApiVersionsRequest::KEY {
            true => Some(Fault::HideTransactionVersion),
            false => rule(key),
        });
        clients.push((Client::connect(proxy.bootstrap()).await.unwrap(), proxy));
    }
    clients
}

async fn producer(client: &Client, id: &str) -> TransactionalProducer {
    client.producer().build_transactional(id).await.unwrap()
}

/// Begins a transaction that has written `values`, dealt over two partitions.
async fn written<'a>(
    producer: &'a mut TransactionalProducer,
    topic: &str,
    values: &[i32],
) -> Transaction<'a> {
    let transaction = producer.begin().await.unwrap();
    for value in values {
        let record = Record::new(topic).partition(value % 2).value(value.to_string());
        soon(transaction.enqueue(record).await.unwrap()).await.unwrap();
    }
    transaction
}

async fn commit(transaction: Transaction<'_>) {
    let outcome = soon(transaction.commit()).await;
    assert!(matches!(outcome, Ok(Outcome::Committed)), "{outcome:?}");
}

async fn visible(client: &Client, topic: &str) -> Vec<i32> {
    let mut reader = client.reader(topic).stop(Stop::End).build().await.unwrap();
    let mut values = Vec::new();
    while let Some(record) = soon(reader.recv()).await.unwrap() {
        values.push(number(&record));
    }
    values.sort();
    values
}

/// What is visible once every transaction in `topic` is complete.
///
/// Only a coordinator can say when that is. A partition stops calling a transaction open when it
/// appends the marker, which readers cannot pass until it is synced or replicated.
async fn settled(client: &Client, topic: &str) -> Vec<i32> {
    let admin = client.admin();
    for listed in admin.list_transactions().await.unwrap() {
        let has_left = async || {
            let transaction = admin.describe_transaction(listed.id()).await.unwrap();
            transaction.partitions().iter().all(|it| it.topic() != topic)
        };
        eventually("every marker is committed", has_left).await;
    }
    assert_eq!(admin.open_transactions(topic).await.unwrap(), []);
    visible(client, topic).await
}

#[tokio::test]
async fn readers_see_what_is_committed_and_nothing_else() {
    let broker = Broker::start().await;
    for (client, _proxy) in each_protocol(&broker, || |_| None).await {
        let (topic, mut producer) = (broker.topic(2).await, producer(&client, &unique("id")).await);
        commit(written(&mut producer, &topic, &[0, 1]).await).await;
        written(&mut producer, &topic, &[2, 3]).await.abort().await.unwrap();
        drop(written(&mut producer, &topic, &[4, 5]).await);
        commit(written(&mut producer, &topic, &[]).await).await;
        let open = written(&mut producer, &topic, &[6, 7]).await;
        assert_eq!(visible(&client, &topic).await, [0, 1]);

        commit(open).await;
        assert_eq!(settled(&client, &topic).await, [0, 1, 6, 7]);
    }
}

#[tokio::test]
async fn three_aborted_records_end_at_offset_four() {
    let broker = Broker::start().await;
    let (client, topic) = (broker.client().await, broker.topic(1).await);
    let mut producer = producer(&client, &unique("id")).await;
    written(&mut producer, &topic, &[0, 2, 4]).await.abort().await.unwrap();

    assert_eq!(settled(&client, &topic).await, [0; 0]);
    assert_eq!(client.admin().topic_offsets(&topic).await.unwrap()[0].end(), 4);
}

#[tokio::test]
async fn a_successor_aborts_and_fences() {
    let broker = Broker::start().await;
    for (client, _proxy) in each_protocol(&broker, || |_| None).await {
        let (topic, id) = (broker.topic(2).await, unique("id"));
        let mut zombie = producer(&client, &id).await;
        let open = written(&mut zombie, &topic, &[0, 1]).await;
        let mut successor = producer(&client, &id).await;

        let error = soon(open.commit()).await.unwrap_err();
        assert_eq!((error.kind(), error.is_fatal()), (ErrorKind::Fenced, true), "{error:?}");
        assert!(!error.maybe_written() && zombie.begin().await.is_err());
        commit(written(&mut successor, &topic, &[2]).await).await;
        assert_eq!(settled(&client, &topic).await, [2]);
    }
}

#[tokio::test]
async fn a_record_that_fails_aborts_the_rest_and_the_producer_goes_on() {
    let broker = Broker::start().await;
    for (client, _proxy) in each_protocol(&broker, || |_| None).await {
        let topic = broker.topic_with(2, &[("max.message.bytes", "500")]).await;
        let mut producer = producer(&client, &unique("id")).await;
        let transaction = written(&mut producer, &topic, &[0, 1]).await;
        transaction.enqueue(Record::new(&topic).partition(0).value(vec![7; 900])).await.unwrap();

        let outcome = soon(transaction.commit()).await.unwrap();
        assert!(
            matches!(&outcome, Outcome::Aborted(why) if why.kind() == ErrorKind::RecordTooLarge)
        );
        commit(written(&mut producer, &topic, &[2, 3]).await).await;
        assert_eq!(settled(&client, &topic).await, [2, 3]);
    }
}

#[tokio::test]
async fn a_transaction_that_times_out_is_aborted_and_the_producer_goes_on() {
    let broker = Broker::ottla(&[]).await;
    for (client, _proxy) in each_protocol(&broker, || |_| None).await {
        let topic = broker.topic(2).await;
        let builder = client.producer().transaction_timeout(Duration::from_secs(2));
        let mut producer = builder.build_transactional(unique("id")).await.unwrap();
        let transaction = written(&mut producer, &topic, &[0]).await;
        assert_eq!(settled(&client, &topic).await, [0; 0]);

        assert!(matches!(soon(transaction.commit()).await, Ok(Outcome::Aborted(_))));
        commit(written(&mut producer, &topic, &[2]).await).await;
        assert_eq!(settled(&client, &topic).await, [2]);
    }
}

#[tokio::test]
async fn lost_replies_change_no_outcome() {
    let broker = Broker::start().await;
    let two_in_five = || {
        let mut count = 0;
        move |key| {
            let is_chosen = [EndTxnRequest::KEY, ProduceRequest::KEY].contains(&key);
            count += i32::from(is_chosen);
            (is_chosen && count % 5 < 2).then_some(Fault::LoseReply)
        }
    };
    for (client, _proxy) in each_protocol(&broker, two_in_five).await {
        let (topic, mut producer) = (broker.topic(2).await, producer(&client, &unique("id")).await);
        for value in 0..10 {
            let transaction = written(&mut producer, &topic, &[value]).await;
            if value % 3 == 0 {
                transaction.abort().await.unwrap()
            } else {
                commit(transaction).await
            }
        }
        assert_eq!(settled(&client, &topic).await, [1, 2, 4, 5, 7, 8]);
    }
}

#[tokio::test]
async fn a_cancelled_commit_is_whole_or_nothing() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let mut producer = producer(&client, &unique("id")).await;
    let mut is_polled = false;
    at_every_await_point(async |cut| {
        let topic = broker.topic(2).await;
        cut.run(written(&mut producer, &topic, &[0, 1]).await.commit()).await;
        let expected: &[i32] = if std::mem::replace(&mut is_polled, true) { &[0, 1] } else { &[] };
        assert_eq!(settled(&client, &topic).await, expected);
    })
    .await;
}

#[tokio::test]
async fn mistakes_are_named() {
    let broker = Broker::start().await;
    let client = broker.client().await;
    let refusal = async |builder: ottla_client::ProducerBuilder, id| {
        builder.build_transactional(id).await.unwrap_err().to_string()
    };
    assert!(refusal(client.producer(), "").await.contains("is empty"));
    assert!(refusal(client.producer().set("acks", "1"), "a").await.contains("acks=all"));
    let slow = client.producer().transaction_timeout(Duration::from_hours(1));
    assert!(refusal(slow, "a").await.contains("transaction.max.timeout.ms"));
}

/// Copies one batch, and gives how many records that committed.
async fn copy(pipe: &mut Pipe, output: &str, commits: bool) -> usize {
    let (input, transaction) = pipe.begin(7).await.unwrap();
    for record in &input {
        transaction.enqueue(Record::new(output).value(number(record).to_string())).await.unwrap();
    }
    if commits && matches!(transaction.commit().await.unwrap(), Outcome::Committed) {
        input.len()
    } else {
        0
    }
}

#[tokio::test]
async fn a_pipe_copies_each_record_once_through_aborts_and_restarts() {
    let broker = Broker::start().await;
    for (client, _proxy) in each_protocol(&broker, || |_| None).await {
        let (input, output, name) = (broker.topic(3).await, broker.topic(2).await, unique("pipe"));
        fill(&client, &input, 3, 0..60).await;
        let mut copied = 0;
        while copied < 60 {
            let builder = client.consumer(&name).topics([&input]).set("fetch.max.wait.ms", "10");
            let mut pipe = builder.build_transactional(&name).await.unwrap();
            for commits in [true, false, true, true, false] {
                if copied < 60 {
                    copied += soon(copy(&mut pipe, &output, commits)).await;
                }
            }
            pipe.close().await.unwrap();
        }
        assert_eq!(settled(&client, &output).await, Vec::from_iter(0..60));
    }
}

#[tokio::test]
async fn a_pipe_that_has_lost_its_partition_cannot_commit() {
    let broker = Broker::start().await;
    for assignor in [Assignor::Range, Assignor::BrokerRange] {
        let (client, group) = (broker.client().await, unique("group"));
        let (input, output) = (broker.topic(1).await, broker.topic(1).await);
        fill(&client, &input, 1, 0..5).await;
        let builder = client.consumer(&group).topics([&input]).assignor(assignor);
        let impatient = builder.clone().max_poll_interval(Duration::from_secs(1));
        let mut slow = impatient.build_transactional(unique("slow")).await.unwrap();
        let (_, late) = soon(slow.begin(5)).await.unwrap();
        late.enqueue(Record::new(&output).value("99")).await.unwrap();

        let mut quick = builder.build_transactional(unique("quick")).await.unwrap();
        assert_eq!(soon(copy(&mut quick, &output, true)).await, 5);
        assert!(matches!(soon(late.commit()).await, Ok(Outcome::Aborted(_))));
        assert_eq!(settled(&client, &output).await, [0, 1, 2, 3, 4]);
    }
}

#[tokio::test]
async fn an_operator_finds_and_aborts_what_holds_readers_back() {
    let broker = Broker::start().await;
    let (client, topic, id) = (broker.client().await, broker.topic(2).await, unique("id"));
    let (admin, mut producer) = (client.admin(), producer(&client, &id).await);
    let _open = written(&mut producer, &topic, &[1]).await;
    fill(&client, &topic, 2, 10..12).await;
    assert_eq!(visible(&client, &topic).await, [10]);

    let [open] = &admin.open_transactions(&topic).await.unwrap()[..] else { panic!() };
    assert_eq!((open.topic_partition().partition(), open.first_offset()), (1, 0));
    assert_eq!(open.id(), Some(&*id));
    let described = admin.describe_transaction(&id).await.unwrap();
    assert_eq!(described.state(), "Ongoing");
    assert_eq!(described.partitions(), [open.topic_partition().clone()]);
    assert!(admin.list_transactions().await.unwrap().iter().any(|it| it.id() == id));
    assert!(admin.abort_hanging(open).await.unwrap_err().to_string().contains("does not hang"));

    admin.abort_transaction(&id).await.unwrap();
    assert_eq!(settled(&client, &topic).await, [10, 11]);
    let unknown = admin.abort_transaction(&unique("id")).await.unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::UnknownTransaction);
}

#[tokio::test]
async fn a_broker_with_only_early_versions_of_the_requests_commits_aborts_and_fences() {
    let broker = Broker::start().await;
    let proxy = Proxy::start(&broker).await;
    proxy.edit::<ApiVersionsRequest>(|reply| {
        reply.finalized_features.clear();
        for api in &mut reply.api_keys {
            api.max_version = match ApiKey(api.api_key) {
                InitProducerIdRequest::KEY => 3,
                AddOffsetsToTxnRequest::KEY | AddPartitionsToTxnRequest::KEY => 1,
                EndTxnRequest::KEY => 1,
                _ => api.max_version,
            };
        }
    });
    let client = Client::connect(proxy.bootstrap()).await.unwrap();
    let (topic, id, group) = (broker.topic(2).await, unique("id"), unique("group"));
    let mut first = producer(&client, &id).await;
    written(&mut first, &topic, &[1]).await.abort().await.unwrap();
    commit(written(&mut first, &topic, &[0]).await).await;

    let doomed = written(&mut first, &topic, &[3]).await;
    let _second = producer(&client, &id).await;
    assert_eq!(soon(doomed.commit()).await.unwrap_err().kind(), ErrorKind::Fenced);

    let consumer = client.consumer(&group).topics([&topic]);
    let mut pipe = consumer.build_transactional(unique("pipe")).await.unwrap();
    commit(soon(pipe.begin(1)).await.unwrap().1).await;
    assert_eq!(settled(&client, &topic).await, [0]);
    let committed = async || client.admin().group_lag(&group).await.unwrap()[0].committed();
    eventually("the offset is committed", async || committed().await >= Some(1)).await;
}
