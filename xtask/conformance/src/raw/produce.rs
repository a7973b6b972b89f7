//! Produce requests, apart from what is in their batches.

use anyhow::Result;
use kafka_protocol::messages::ProduceRequest;
use ottla_harness::wire::{Topic, request};
use uuid::Uuid;

use crate::compare::Expected;
use crate::run::Run;
use crate::show::Show;

pub(crate) fn acks(run: &mut Run) -> Result<()> {
    let topic = run.topic("t", 1, &[])?;
    let write = request::produce(&topic, run.batch(&["a"]));
    for acks in [2, -2] {
        let label = format!("acks={acks}");
        run.ask(&label, 9, &write.clone().with_acks(acks), "INVALID_REQUIRED_ACKS base=-1")?;
    }
    let mut connection = run.connect()?;
    connection.send(9, &write.clone().with_acks(0))?;
    let next = connection.call(9, &write.clone().with_acks(1))?;
    run.see("acks=0 gets no reply, then acks=1", next.show(&run.names), "ok base=1");
    run.ask("acks=all", 9, &write, "ok base=2")?;

    let demanding = run.topic("demanding", 1, &["min.insync.replicas=2"])?;
    let write = request::produce(&demanding, run.batch(&["a"]));
    run.ask("acks=all with a min ISR above the replica count", 9, &write, "ok base=0")
}

pub(crate) fn failing_acks_0_closes(run: &mut Run) -> Result<()> {
    let (topic, missing) = (run.topic("t", 1, &[])?, run.missing_topic());
    let mut corrupt = run.batch(&["a"]).into_vec();
    corrupt[ottla_harness::wire::batch::CRC] ^= 1;
    run.ask("wrong CRC", 9, &request::produce(&topic, corrupt).with_acks(0), "closed")?;
    let misdirected = request::produce(&missing, run.batch(&["a"])).with_acks(0);
    run.ask("unknown topic", 9, &misdirected, "closed")?;
    run.see_ends("nothing was written", &topic, &[0])
}

pub(crate) fn unknown_targets(run: &mut Run) -> Result<()> {
    let (topic, missing) = (run.topic("t", 1, &[])?, run.missing_topic());
    let batch = run.batch(&["a"]);
    let to =
        |topic: &Topic, index| request::produce_to(topic, [(index, Some(batch.clone().into()))]);
    let unknown = "UNKNOWN_TOPIC_OR_PARTITION base=-1";
    run.ask("topic", 12, &to(&missing, 0), unknown)?;
    run.ask("topic id", 13, &to(&missing, 0), "UNKNOWN_TOPIC_ID base=-1")?;
    let nameless = Topic { name: String::new(), id: Uuid::nil(), partitions: 1 };
    run.ask("the zero id", 13, &to(&nameless, 0), "UNKNOWN_TOPIC_ID base=-1")?;
    run.ask("the empty name", 12, &to(&nameless, 0), unknown)?;
    run.ask("an invalid name", 12, &to(&Topic { name: "a/b".into(), ..nameless }, 0), unknown)?;
    run.ask("partition", 12, &to(&topic, 1), unknown)?;
    run.ask("partition", 13, &to(&topic, 1), unknown)?;
    run.ask("negative partition", 12, &to(&topic, -1), unknown)?;
    run.ask("bad acks to an unknown topic", 12, &to(&missing, 0).with_acks(2), unknown)?;
    let describe = request::metadata(&[&missing.name]);
    run.ask("producing created nothing", 12, &describe, "UNKNOWN_TOPIC_OR_PARTITION")
}

pub(crate) fn several_partitions(run: &mut Run) -> Result<()> {
    let topic = run.topic("t", 3, &[])?;
    let [a, b] = ["a", "b"].map(|value| Some(run.batch(&[value]).into()));
    let mixed = [(0, a.clone()), (1, Some(Default::default())), (2, b.clone()), (3, a.clone())];
    let expected = "t/0 ok t/1 INVALID_RECORD t/2 ok t/3 UNKNOWN_TOPIC_OR_PARTITION";
    run.ask("each has its own result", 9, &request::produce_to(&topic, mixed), expected)?;
    run.see_ends("the good ones were written", &topic, &[1, 0, 1])?;

    let why = "Kafka acknowledges the partition but silently drops its first batch";
    let twice = request::produce_to(&topic, [(1, a), (1, b)]);
    run.ask("one named twice", 9, &twice, Expected::different("t/1 ok", "t/1 ok t/1 ok", why))?;
    let read = request::fetch_from(&topic, [request::position(1, 0)]);
    run.ask("what that wrote", 12, &read, Expected::different("hw=1 b", "hw=2 a b", why))?;

    let nothing = ProduceRequest::default().with_acks(1);
    let answered = run.call(9, &nothing)?.responses.len();
    run.see("no topics", format!("topics={answered}"), "topics=0");
    Ok(())
}
