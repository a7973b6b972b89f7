//! Incremental fetch sessions.

use anyhow::{Result, ensure};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use ottla_harness::wire::Topic;
use ottla_harness::wire::request::{delete_records, fetch, fetch_from, position, topic_name};

use super::fetch::{LONG_WAIT_MS, park};
use crate::run::Run;
use crate::show::Show;

struct Session<'a> {
    topic: &'a Topic,
    id: i32,
    epoch: i32,
}

impl<'a> Session<'a> {
    /// Opens a session on partitions 0 and 1.
    fn open(run: &mut Run, version: i16, topic: &'a Topic) -> Result<Self> {
        let full = fetch_from(topic, [position(0, 0), position(1, 0)]).with_session_epoch(0);
        let response = run.call(version, &full)?;
        run.see(&format!("open (v{version})"), response.show(&run.names), "ok session=some ok ok");
        ensure!(response.session_id != 0, "no session was opened");
        Ok(Self { topic, id: response.session_id, epoch: 0 })
    }

    /// The next request, which moves or adds the partitions given.
    fn next(&mut self, moved: &[(i32, i64)]) -> FetchRequest {
        self.epoch += 1;
        let mut request =
            fetch_from(self.topic, moved.iter().map(|&(index, offset)| position(index, offset)));
        request.topics.retain(|topic| !topic.partitions.is_empty());
        request.with_session_id(self.id).with_session_epoch(self.epoch)
    }
}

/// Sends `request`, and observes how many partitions the response names before the rest of it.
fn ask(
    run: &mut Run,
    label: &str,
    version: i16,
    request: &FetchRequest,
    expected: &str,
) -> Result<()> {
    let response = run.call(version, request)?;
    let named: usize = response.responses.iter().map(|topic| topic.partitions.len()).sum();
    let seen = format!("named={named} {}", response.show(&run.names));
    run.see(&format!("{label} (v{version})"), seen, expected);
    Ok(())
}

pub(crate) fn only_changes_are_sent(run: &mut Run) -> Result<()> {
    for version in [7, 12, 13, 18] {
        let t = &run.topic(&format!("t{version}"), 3, &[])?;
        let mut session = Session::open(run, version, t)?;
        ask(run, "nothing new", version, &session.next(&[]), "named=0 ok session=some")?;
        run.append(t, 1, run.batch(&["a"]))?;
        ask(run, "a write", version, &session.next(&[]), "named=1 hw=1 a")?;
        ask(run, "not moved on", version, &session.next(&[]), "named=1 hw=1 a")?;
        ask(run, "moved on", version, &session.next(&[(1, 1)]), "named=0")?;
        run.call(2, &delete_records(t, &[(1, 1)]))?;
        ask(run, "a new start", version, &session.next(&[]), "named=1 start=1 batches=0")?;
        ask(run, "one added", version, &session.next(&[(2, 0)]), "named=1 hw=0")?;

        run.append(t, 0, run.batch(&["b"]))?;
        let forgotten = ForgottenTopic::default()
            .with_topic(topic_name(&t.name))
            .with_topic_id(t.id)
            .with_partitions(vec![0]);
        let forget = session.next(&[]).with_forgotten_topics_data(vec![forgotten]);
        ask(run, "one forgotten", version, &forget, "named=0")?;
        ask(run, "an error", version, &session.next(&[(2, 9)]), "named=1 OFFSET_OUT_OF_RANGE")?;
        ask(run, "is repeated", version, &session.next(&[]), "named=1 OFFSET_OUT_OF_RANGE")?;
    }
    Ok(())
}

pub(crate) fn ids_and_epochs(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 2, &[])?;
    let with = |id, epoch| fetch(t, 0).with_session_id(id).with_session_epoch(epoch);
    let unknown = "FETCH_SESSION_ID_NOT_FOUND";
    run.ask("an unknown session", 12, &with(12345, 1), unknown)?;
    run.ask("a later epoch of no session", 12, &with(0, 1), unknown)?;
    run.ask("closing an unknown session", 12, &with(12345, -1), "ok t/0 ok")?;

    let mut session = Session::open(run, 12, t)?;
    run.ask("an epoch skipped", 12, &with(session.id, 2), "INVALID_FETCH_SESSION_EPOCH")?;
    run.ask("the right one", 12, &session.next(&[]), "ok session=some")?;
    run.ask("an epoch repeated", 12, &with(session.id, 1), "INVALID_FETCH_SESSION_EPOCH")?;
    run.ask("ids in a session of names", 13, &with(session.id, 2), "FETCH_SESSION_TOPIC_ID_ERROR")?;
    run.ask("close", 12, &with(session.id, -1), "ok t/0 ok")?;
    run.ask("after the close", 12, &session.next(&[]), unknown)?;

    let mut session = Session::open(run, 12, t)?;
    run.ask("replace", 12, &with(session.id, 0), "ok session=some t/0 ok")?;
    run.ask("after the replacement", 12, &session.next(&[]), unknown)
}

pub(crate) fn an_empty_incremental_fetch_waits(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 2, &[])?;
    let mut session = Session::open(run, 12, t)?;
    park(run, "idle", &session.next(&[]).with_max_wait_ms(500), |_| Ok(()), "on-time ok")?;
    let write = |run: &Run| run.append(t, 1, run.batch(&["a"]));
    let wait = session.next(&[]).with_max_wait_ms(LONG_WAIT_MS);
    park(run, "a write ends the wait", &wait, write, "early t/1 batches=1 a")
}

pub(crate) fn no_partition_starves(run: &mut Run) -> Result<()> {
    let t = &run.topic("t", 2, &[])?;
    let mut session = Session::open(run, 12, t)?;
    for partition in [0, 0, 1] {
        run.append(t, partition, run.batch(&["a"]))?;
    }
    let (first, second) = (session.next(&[]), session.next(&[(0, 1)]));
    run.ask("room for one batch", 12, &first.with_max_bytes(1), "t/0 batches=1 t/1 batches=0")?;
    run.ask("the other's turn", 12, &second.with_max_bytes(1), "t/1 batches=1")
}
