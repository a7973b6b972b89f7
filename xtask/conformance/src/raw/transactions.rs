//! Both transaction protocols, request by request.

use anyhow::Result;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{
    DescribeProducersRequest, FetchRequest, ListTransactionsRequest, WriteTxnMarkersRequest,
};
use ottla_harness::wire::transaction::{TxnProducer, init};
use ottla_harness::wire::{Topic, group, request};

use crate::compare::Expected;
use crate::run::Run;

/// The last versions of Produce and EndTxn in the older protocol, and the first in version 2.
const OLD: (i16, i16) = (11, 4);
const NEW: (i16, i16) = (12, 5);

fn start(run: &mut Run) -> Result<(TxnProducer, Topic)> {
    Ok((run.connect()?.txn_producer(&run.name("id"), 60_000)?, run.topic("t", 1, &[])?))
}

fn committed(topic: &Topic, offset: i64) -> FetchRequest {
    request::fetch(topic, offset).with_isolation_level(1)
}

fn write(
    run: &mut Run,
    label: &str,
    version: i16,
    (by, topic, sequence): (&TxnProducer, &Topic, i32),
    expected: impl Into<Expected>,
) -> Result<()> {
    let request = by.produce(topic, run.batch(&["a", "b", "c"]), sequence);
    run.ask(label, version, &request, expected)
}

/// Kafka turns requests away until the markers are written.
fn await_state(run: &mut Run, by: &TxnProducer, state: &str) -> Result<()> {
    run.ask_soon("it settles", 0, &by.describe(), &format!("state={state}"))
}

pub(crate) fn the_older_protocol(run: &mut Run) -> Result<()> {
    let (by, topic) = start(run)?;
    run.ask("nothing to end", OLD.1, &by.end(true), "INVALID_TXN_STATE")?;
    write(run, "not added", 10, (&by, &topic, 0), "INVALID_TXN_STATE")?;
    write(run, "not added", OLD.0, (&by, &topic, 0), "TRANSACTION_ABORTABLE")?;
    for version in 0..=3 {
        run.ask("adding", version, &by.add(&topic.name, &[0]), "t/0 ok")?;
    }
    write(run, "added", OLD.0, (&by, &topic, 0), "ok base=0")?;
    run.ask("open", 12, &committed(&topic, 0), "hw=3 lso=0 batches=0")?;
    run.ask("open, to those who may see it", 12, &request::fetch(&topic, 0), "lso=0 batches=1")?;
    let end = request::list_offsets(&topic, -1).with_isolation_level(1);
    run.ask("the stable end", 7, &end, "offset=0")?;
    let plain = run.batch(&["x"]).by(by.id, by.epoch, 3);
    run.ask("outside the transaction", 9, &request::produce(&topic, plain), "INVALID_TXN_STATE")?;

    run.ask("abort", OLD.1, &by.end(false), "ok")?;
    await_state(run, &by, "CompleteAbort")?;
    run.ask("aborted", 12, &committed(&topic, 0), "hw=4 lso=4 aborted=1 batches=2")?;
    run.ask("the stable end", 7, &end, "offset=4")?;
    for version in 0..=OLD.1 {
        run.ask("a repeat", version, &by.end(false), "ok")?;
    }
    run.ask("a change of mind", OLD.1, &by.end(true), "INVALID_TXN_STATE")?;
    write(run, "a batch that comes late", OLD.0, (&by, &topic, 3), "TRANSACTION_ABORTABLE")?;

    run.ask("the next", 3, &by.add(&topic.name, &[0]), "ok")?;
    write(run, "its sequence goes on", OLD.0, (&by, &topic, 3), "ok base=4")?;
    run.ask("commit", OLD.1, &by.end(true), "ok")?;
    run.ask_soon("committed", 12, &committed(&topic, 4), "hw=8 lso=8 aborted=0 batches=2")
}

pub(crate) fn version_two(run: &mut Run) -> Result<()> {
    let (by, topic) = start(run)?;
    run.ask("nothing to commit", NEW.1, &by.end(true), "INVALID_TXN_STATE")?;
    write(run, "mid-sequence", NEW.0, (&by, &topic, 3), "OUT_OF_ORDER_SEQUENCE_NUMBER")?;
    write(run, "it adds itself", NEW.0, (&by, &topic, 0), "ok base=0")?;
    run.ask("commit", NEW.1, &by.end(true), "ok epoch=1")?;
    await_state(run, &by, "CompleteCommit")?;
    run.ask("a repeat", NEW.1, &by.end(true), "ok epoch=1")?;
    run.ask("a change of mind", NEW.1, &by.end(false), "INVALID_TXN_STATE")?;
    write(run, "a batch that comes late", NEW.0, (&by, &topic, 3), "INVALID_PRODUCER_EPOCH")?;

    write(run, "the next", NEW.0, (&by.at(1), &topic, 0), "ok base=4")?;
    run.ask("a commit that comes late", NEW.1, &by.end(true), "PRODUCER_FENCED")?;
    run.ask("abort", NEW.1, &by.at(1).end(false), "ok epoch=2")?;
    await_state(run, &by, "CompleteAbort")?;
    run.ask("both", 12, &committed(&topic, 0), "hw=8 lso=8 aborted=1 batches=4")?;
    run.ask("an abort of nothing", NEW.1, &by.at(2).end(false), "ok epoch=3")
}

pub(crate) fn fencing(run: &mut Run) -> Result<()> {
    let (zombie, topic) = start(run)?;
    let group = run.group("g")?;
    run.call(3, &zombie.add(&topic.name, &[0]))?;
    write(run, "open", OLD.0, (&zombie, &topic, 0), "ok")?;
    let by = run.connect()?.txn_producer(&zombie.name, 60_000)?;
    run.see(
        "the successor",
        format!("same_id={} epoch={}", by.id == zombie.id, by.epoch),
        "same_id=true epoch=2",
    );
    run.ask("it has aborted", 12, &committed(&topic, 0), "lso=4 aborted=1")?;
    write(run, "the zombie", OLD.0, (&zombie, &topic, 3), "INVALID_PRODUCER_EPOCH")?;
    for (version, code) in [(1, "INVALID_PRODUCER_EPOCH"), (2, "PRODUCER_FENCED")] {
        run.ask("it adds", version, &zombie.add(&topic.name, &[0]), code)?;
        run.ask("it adds a group", version, &zombie.add_group(&group), code)?;
        run.ask("it commits", version, &zombie.end(true), code)?;
        run.ask("it asks for an epoch", version + 2, &zombie.renew(), code)?;
    }
    run.ask("the holder asks for one", 4, &by.renew(), "ok epoch=3")?;
    run.ask("and again", 4, &by.renew(), "ok epoch=3")
}

pub(crate) fn bad_requests(run: &mut Run) -> Result<()> {
    let (by, topic) = start(run)?;
    for timeout_ms in [0, 900_001] {
        run.ask("a bad timeout", 4, &init(&by.name, timeout_ms), "INVALID_TRANSACTION_TIMEOUT")?;
    }
    let some_unknown = "t/0 OPERATION_NOT_ATTEMPTED t/7 UNKNOWN_TOPIC_OR_PARTITION";
    run.ask("all or none", 3, &by.add(&topic.name, &[0, 7]), some_unknown)?;
    run.ask(
        "an internal topic",
        3,
        &by.add("__transaction_state", &[0]),
        "TOPIC_AUTHORIZATION_FAILED",
    )?;
    let stranger = TxnProducer { name: request::text(&run.name("nobody")).into(), ..by.clone() };
    for (label, wrong) in [
        ("another producer id", TxnProducer { id: 1 << 40, ..by.clone() }),
        ("an unknown id", stranger.clone()),
    ] {
        run.ask(label, 3, &wrong.add(&topic.name, &[0]), "INVALID_PRODUCER_ID_MAPPING")?;
        run.ask(label, OLD.1, &wrong.end(true), "INVALID_PRODUCER_ID_MAPPING")?;
        write(run, label, NEW.0, (&wrong, &topic, 0), "INVALID_PRODUCER_ID_MAPPING")?;
    }
    run.ask("an unknown id", 0, &stranger.describe(), "TRANSACTIONAL_ID_NOT_FOUND")?;
    let unnamed = TxnProducer { name: request::text("").into(), ..by.clone() };
    run.ask("an empty id", OLD.1, &unnamed.end(true), "INVALID_REQUEST")?;
    run.ask("nothing has changed", 0, &by.describe(), "state=Empty epoch=0")
}

pub(crate) fn offsets(run: &mut Run) -> Result<()> {
    let (by, topic) = start(run)?;
    let group = run.group("g")?;
    let (any, stable) = (
        group::committed(7, &group, Some(&topic)),
        group::committed(7, &group, Some(&topic)).with_require_stable(true),
    );
    run.ask("not added", 3, &by.commit(&group, &topic, 1), "INVALID_TXN_STATE")?;
    run.ask("not added", 4, &by.commit(&group, &topic, 1), "TRANSACTION_ABORTABLE")?;
    for version in 0..=4 {
        run.ask("adding the group", version, &by.add_group(&group), "ok")?;
        run.ask(
            "committing",
            version,
            &by.commit(&group, &topic, 1 + i64::from(version)),
            "t/0 ok",
        )?;
    }
    let stranger = by.commit(&group, &topic, 9).with_member_id(request::text("nobody"));
    run.ask("as an unknown member", 4, &stranger.with_generation_id(1), "UNKNOWN_MEMBER_ID")?;
    run.ask("pending", 7, &any, "t/0 ok offset=-1")?;
    run.ask("pending, for a stable read", 7, &stable, "t/0 UNSTABLE_OFFSET_COMMIT")?;
    run.ask("commit", OLD.1, &by.end(true), "ok")?;
    await_state(run, &by, "CompleteCommit")?;
    run.ask("committed", 7, &stable, "t/0 ok offset=5")?;

    run.ask("it adds itself", 5, &by.commit(&group, &topic, 9), "t/0 ok")?;
    run.ask("abort", NEW.1, &by.end(false), "ok")?;
    await_state(run, &by, "CompleteAbort")?;
    run.ask(
        "a commit that comes late",
        5,
        &by.commit(&group, &topic, 9),
        "INVALID_PRODUCER_EPOCH",
    )?;
    run.ask("aborted", 7, &stable, "t/0 ok offset=5")
}

pub(crate) fn timeouts_and_deleted_topics(run: &mut Run) -> Result<()> {
    let (by, topic) = start(run)?;
    let brief = run.connect()?.txn_producer(&run.name("brief"), 1500)?;
    write(run, "open", NEW.0, (&brief, &topic, 0), "ok")?;
    await_state(run, &brief, "CompleteAbort")?;
    run.ask("it has timed out", 12, &committed(&topic, 0), "lso=4 aborted=1")?;
    write(run, "too late", NEW.0, (&brief, &topic, 3), "INVALID_PRODUCER_EPOCH")?;

    write(run, "open", NEW.0, (&by, &topic, 0), "ok")?;
    run.connect()?.delete_topic(&topic)?;
    run.ask("commit", NEW.1, &by.end(true), "ok")?;
    await_state(run, &by, "CompleteCommit")
}

pub(crate) fn describing(run: &mut Run) -> Result<()> {
    let (by, topic) = start(run)?;
    run.connect()?.txn_producer(&run.name("idle"), 60_000)?;
    write(run, "open", NEW.0, (&by, &topic, 0), "ok")?;
    run.ask("described", 0, &by.describe(), "state=Ongoing timeout=60000 started=now t/0")?;
    let all = ListTransactionsRequest::default;
    for version in 0..=2 {
        run.ask("listed", version, &all(), "listed=2 id Ongoing idle Empty")?;
    }
    let states = ["Ongoing", "Nonsense"].map(request::text).to_vec();
    run.ask("by state", 2, &all().with_state_filters(states), "listed=1 unknown=Nonsense")?;
    run.ask("by producer", 2, &all().with_producer_id_filters(vec![by.id.into()]), "listed=1")?;
    let long_open =
        all().with_duration_filter(600_000).with_state_filters(vec![request::text("Ongoing")]);
    run.ask("by duration", 2, &long_open, "listed=0")?;
    let named = |pattern| all().with_transactional_id_pattern(Some(request::text(pattern)));
    run.ask("by pattern", 2, &named(".*idle"), "listed=1")?;
    run.ask("by a bad pattern", 2, &named("("), "INVALID_REGULAR_EXPRESSION")?;

    let name = request::topic_name(&topic.name);
    let asked = TopicRequest::default().with_name(name.clone()).with_partition_indexes(vec![0]);
    let producers = DescribeProducersRequest::default().with_topics(vec![asked]);
    run.ask("its producers", 0, &producers, "epoch=0 sequence=2 open_since=0")?;
    let abort = |coordinator_epoch| {
        let topic = WritableTxnMarkerTopic::default().with_name(name.clone());
        let marker = WritableTxnMarker::default().with_producer_id(by.id.into());
        let marker = marker.with_topics(vec![topic.with_partition_indexes(vec![0, 7])]);
        WriteTxnMarkersRequest::default()
            .with_markers(vec![marker.with_coordinator_epoch(coordinator_epoch)])
    };
    run.ask("an operator's abort", 1, &abort(5), "t/0 ok t/7 UNKNOWN_TOPIC_OR_PARTITION")?;
    run.ask("an older coordinator's", 1, &abort(4), "t/0 TRANSACTION_COORDINATOR_FENCED")?;
    run.ask("its producers", 0, &producers, "open_since=-1")
}

pub(crate) fn an_open_transaction_outlives_a_crash(run: &mut Run) -> Result<()> {
    let (by, topic) = start(run)?;
    let group = run.group("g")?;
    write(run, "one to abort", NEW.0, (&by, &topic, 0), "ok")?;
    run.ask("abort", NEW.1, &by.end(false), "ok")?;
    await_state(run, &by, "CompleteAbort")?;
    let by = by.at(1);
    write(run, "one to leave open", NEW.0, (&by, &topic, 0), "ok")?;
    run.ask("its offset", 5, &by.commit(&group, &topic, 3), "ok")?;
    run.crash_broker()?;
    run.await_topic("t")?;
    run.group("g")?;
    await_state(run, &by, "Ongoing")?;

    let stable = group::committed(7, &group, Some(&topic)).with_require_stable(true);
    run.ask("after kill -9", 12, &committed(&topic, 0), "hw=7 lso=4 aborted=1")?;
    run.ask("after kill -9", 7, &stable, "UNSTABLE_OFFSET_COMMIT")?;
    write(run, "it goes on", NEW.0, (&by, &topic, 3), "ok base=7")?;
    run.ask("commit", NEW.1, &by.end(true), "ok")?;
    run.ask_soon("committed", 7, &stable, "t/0 ok offset=3")
}
