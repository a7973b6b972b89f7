//! What the broker spends under Kafka's `kafka-producer-perf-test` and `kafka-consumer-perf-test`.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_harness::{Kafka, Repl, certificates};

use super::{Durability, INGEST, Listener, Writes};
use crate::disk;
use crate::figure::Sample;
use crate::plan::Plan;
use crate::testbed::{Testbed, timed};
use crate::topic::LedTopic;

const RECORD_BYTES: usize = 1000;
/// In one run. An unoptimised run only tests the benchmark.
const RECORDS: usize = if cfg!(debug_assertions) { 10_000 } else { 300_000 };
const TOPIC: Writes = Writes { durability: Durability::Shipped, ..INGEST };
/// The tools' own JVM warms up too, whichever broker they run against.
const TOOLS_WARM_UP: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub(crate) struct PerfTest {
    pub(crate) consumes: bool,
    pub(crate) has_tls: bool,
}

pub(super) fn measure(
    testbed: &mut Testbed,
    test: PerfTest,
    mut plan: Plan,
) -> Result<Vec<Sample>> {
    let tools = match testbed.tools.take() {
        Some(tools) => tools,
        None => {
            plan = plan.on_jvm(TOOLS_WARM_UP);
            // With the heap of `kafka-run-class.sh`.
            Repl::start(
                "Kafka's tools".into(),
                Kafka::fetch()?.java().args(["-Xmx512M", "BenchClient"]),
            )?
        }
    };
    let samples = if test.consumes {
        testbed.on_topic(&TOPIC, |testbed, led| {
            test.produce(&tools, testbed, led)?;
            nix::unistd::sync();
            plan.repeat(|_| test.consume(&tools, testbed, led))
        })
    } else {
        plan.repeat(|_| testbed.on_topic(&TOPIC, |testbed, led| test.produce(&tools, testbed, led)))
    };
    testbed.tools = Some(tools);
    samples
}

impl PerfTest {
    fn produce(self, tools: &Repl, testbed: &Testbed, led: &LedTopic) -> Result<Sample> {
        disk::prepare_for(&testbed.directory, RECORDS * RECORD_BYTES)?;
        let tool = format!("ProducerPerformance --record-size {RECORD_BYTES} --throughput -1");
        let (sample, _) = self.run(tools, &tool, testbed, led)?;
        led.acknowledge(sample.count);
        led.read_back().map(|()| sample)
    }

    fn consume(self, tools: &Repl, testbed: &Testbed, led: &LedTopic) -> Result<Sample> {
        let (sample, printed) = self.run(tools, "ConsumerPerformance", testbed, led)?;
        // Its result is a line of CSV, with the count of records in the fifth field.
        let mut counts = printed.lines().filter_map(|line| line.split(", ").nth(4));
        ensure!(counts.any(|it| it.parse() == Ok(RECORDS)), "it missed records:\n{printed}");
        Ok(sample)
    }

    /// Also returns what `tool` printed.
    fn run(
        self,
        tools: &Repl,
        tool: &str,
        testbed: &Testbed,
        led: &LedTopic,
    ) -> Result<(Sample, String)> {
        let address = if self.has_tls { Listener::Tls.address(testbed) } else { testbed.address() };
        let topic = &led.topic.name;
        let mut command = format!(
            "tool {tool} --bootstrap-server {address} --topic {topic} --num-records {RECORDS}"
        );
        if self.has_tls {
            let (file, ca) =
                (testbed.directory.join("tls.properties"), certificates()?.join("ca.pem"));
            let settings =
                "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location";
            fs::write(&file, format!("{settings}={}", ca.display()))?;
            command += &format!(" --command-config {}", file.display());
        }
        let mut printed = String::new();
        let sample = timed(testbed.nodes(), || {
            printed = tools.call(command)?.join("\n");
            let (count, bytes) = (RECORDS as u64, (RECORDS * RECORD_BYTES) as u64);
            Ok(Sample { count, bytes, ..Sample::default() })
        })?;
        ensure!(printed.ends_with("exit=0"), "{tool} failed:\n{printed}");
        Ok((sample, printed))
    }
}
