//! The time from `kill -9` to the next acknowledgement.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ottla_harness::wire::Connection;
use ottla_harness::{Broker, BrokerKind, wait_for};

use super::{BACKLOG, Durability, SMALL, Writes, write, write_one};
use crate::figure::Sample;
use crate::plan::{AMPLE_TIME, Plan};
use crate::testbed::Testbed;
use crate::topic::{LedTopic, read_partition};

const PATIENCE: Duration = Duration::from_secs(180);

/// Kafka has one run, since it waits for the same timer of 9 s in each.
fn repeat(
    testbed: &mut Testbed,
    plan: Plan,
    mut run: impl FnMut(&mut Testbed, usize) -> Result<Sample>,
) -> Result<Vec<Sample>> {
    let runs = if testbed.kind == BrokerKind::Kafka { 1 } else { plan.runs.into() };
    (0..runs).map(|number| run(testbed, number)).collect()
}

pub(super) fn restart_with_backlog(testbed: &mut Testbed, plan: Plan) -> Result<Vec<Sample>> {
    repeat(testbed, plan, |testbed, _| {
        testbed.on_topic(&BACKLOG, |testbed, led| {
            write(testbed.nodes(), led, &BACKLOG, AMPLE_TIME)?;
            restart(&mut testbed.cluster.nodes[0], led)
        })
    })
}

/// Times `kill -9`, a new process, and the acknowledgement of one more record.
pub(super) fn restart(broker: &mut Broker, led: &LedTopic) -> Result<Sample> {
    let start = Instant::now();
    broker.kill()?;
    broker.launch()?;
    wait_for("an acknowledgement", PATIENCE, || {
        broker.check_alive()?;
        // Until the partition is back, the broker refuses the connection or the write.
        let connection = Connection::open(broker.address());
        Ok(connection.and_then(|mut it| write_one(&mut it, led, 0, &SMALL)).ok())
    })?;
    let seconds = start.elapsed().as_secs_f64();
    Connection::open(broker.address())?.await_topic(&led.topic.name)?;
    led.read_back()?;
    Ok(Sample { seconds, count: 1, ..Sample::default() })
}

/// The nodes take turns to be killed, the controller among them.
pub(super) fn fail_over(testbed: &mut Testbed, writes: &Writes, plan: Plan) -> Result<Vec<Sample>> {
    repeat(testbed, plan, |testbed, run| {
        testbed.cluster.ensure_running()?;
        let led = testbed.create_topic(&Writes { durability: Durability::Shipped, ..*writes })?;
        let victim = run % testbed.nodes().len();
        kill_leader(&mut testbed.cluster.nodes, &led, victim)
    })
}

/// Times `kill -9` of a node, and the acknowledgement of a record for a partition that it led.
fn kill_leader(nodes: &mut [Broker], led: &LedTopic, victim: usize) -> Result<Sample> {
    let address = nodes[victim].address();
    let partition = led.leaders.iter().position(|&leader| leader == address);
    let partition = partition.context("a node leads no partition")? as i32;
    let others = nodes.iter().map(Broker::address).filter(|&other| other != address);
    let mut others = others.map(Connection::open).collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    nodes[victim].kill()?;
    let successor = wait_for("an acknowledgement", PATIENCE, || {
        // A node that does not lead refuses the write.
        Ok(others.iter_mut().position(|it| write_one(it, led, partition, &SMALL).is_ok()))
    })?;
    let seconds = start.elapsed().as_secs_f64();
    let records = read_partition(&mut others[successor], &led.topic, partition, 2)?;
    ensure!(records == 2, "2 records were acknowledged but {records} read back");
    Ok(Sample { seconds, count: 1, ..Sample::default() })
}
