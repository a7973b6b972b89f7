//! Kafka's command-line tools. All that they print is compared, less what differs by nature.

use std::io::Write;

use anyhow::{Context, Result, bail};
use kafka_protocol::records::Compression;
use ottla_harness::target_dir;
use ottla_harness::wire::batch::Batch;
use tempfile::NamedTempFile;

use crate::drivers::consumer_group::{ConsumerGroup, Protocol, see_settled};
use crate::drivers::{Driver, Library};
use crate::run::Run;

pub(crate) const TOPICS: &str = "TopicCommand";
pub(crate) const CONFIGS: &str = "ConfigCommand";
pub(crate) const GROUPS: &str = "consumer.group.ConsumerGroupCommand";
pub(crate) const OFFSETS: &str = "GetOffsetShell";
pub(crate) const PRODUCER: &str = "ConsoleProducer";
pub(crate) const CONSUMER: &str = "consumer.ConsoleConsumer";

/// A JVM that runs one tool after another.
pub(crate) struct Shell(Driver);

impl Shell {
    pub(crate) fn start(run: &Run) -> Result<Self> {
        Driver::start(run, Library::Java).map(Self)
    }

    /// Runs a tool against the broker. In `arguments`, `$t` is the scenario's topic or group `t`.
    pub(crate) fn lines(
        &self,
        run: &Run,
        tool: &str,
        arguments: &str,
        input: &[&str],
    ) -> Result<Vec<String>> {
        let mut arguments = arguments.replace('$', &run.name(""));
        if !arguments.contains("--bootstrap-server") {
            arguments += &format!(" --bootstrap-server {}", run.address());
        }
        let mut command = format!("tool {tool} {arguments}\n");
        command.extend(input.iter().flat_map(|line| [line, "\n"]));
        let lines = self.0.call(command + ".")?;
        // A stack trace shows which thread happened to get the answer.
        let is_trace = |line: &str| ["\tat ", "\t... "].iter().any(|start| line.starts_with(start));
        let lines = lines.iter().filter(|line| !line.trim().is_empty() && !is_trace(line));
        Ok(lines.map(|line| normalize(run, line)).collect())
    }

    pub(crate) fn output(&self, run: &Run, tool: &str, arguments: &str) -> Result<String> {
        Ok(self.lines(run, tool, arguments, &[])?.join("; "))
    }

    /// Observes all that a tool prints, and its exit status.
    pub(crate) fn see(
        &self,
        run: &mut Run,
        tool: &str,
        arguments: &str,
        expected: &str,
    ) -> Result<()> {
        let output = self.output(run, tool, arguments)?;
        run.see(arguments, output, expected);
        Ok(())
    }

    /// Like [`Self::see`], for a read of something that Kafka changes in the background.
    pub(crate) fn see_soon(
        &self,
        run: &mut Run,
        tool: &str,
        arguments: &str,
        expected: &str,
    ) -> Result<()> {
        run.see_soon(arguments, |run| self.output(run, tool, arguments), expected)
    }

    /// Observes, in sorted order, the lines that name something of this scenario's.
    fn see_rows(&self, run: &mut Run, tool: &str, arguments: &str, expected: &str) -> Result<()> {
        let mut lines = self.lines(run, tool, arguments, &[])?;
        let status = lines.pop().unwrap_or_default();
        lines.retain(|line| line.contains(&run.name("")));
        lines.sort();
        run.see(
            arguments,
            format!("{}; rows={} {status}", lines.join("; "), lines.len()),
            expected,
        );
        Ok(())
    }

    /// Observes that a tool fails with `exception`. The message is each broker's own.
    pub(crate) fn see_refusal(
        &self,
        run: &mut Run,
        tool: &str,
        arguments: &str,
        exception: &str,
    ) -> Result<()> {
        let output = self.output(run, tool, arguments)?;
        let seen = if output.contains(exception) { exception } else { &output };
        run.see(arguments, seen, exception);
        Ok(())
    }
}

/// `line` without its column padding, and with names in place of random ids and the broker's port.
fn normalize(run: &Run, line: &str) -> String {
    let line = line.replace(&run.address().to_string(), "here");
    let is_uuid = |text: &str| text.len() == 36 && text.matches('-').count() == 4;
    let words = line.split_whitespace().map(|word| {
        let is_base64 = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let is_random = word.len() == 22 && is_base64 && !word.contains(&run.name(""));
        let is_member =
            word.len().checked_sub(36).and_then(|at| word.get(at..)).is_some_and(is_uuid);
        if is_random || is_member { "ID" } else { word }
    });
    Vec::from_iter(words).join(" ")
}

pub(crate) fn topics(run: &mut Run) -> Result<()> {
    let shell = Shell::start(run)?;
    let create = "--create --topic $t --partitions 2 --config retention.ms=86400000";
    shell.see(run, TOPICS, create, "Created topic t. exit=0")?;
    run.await_topic("t")?;
    // The tool prints the broker's own message, and not the code. The raw scenarios check that.
    let refused = "Error while executing topic command";
    shell.see_refusal(run, TOPICS, create, refused)?;
    shell.see(run, TOPICS, &format!("{create} --if-not-exists"), "exit=0")?;
    shell.see_refusal(run, TOPICS, "--create --topic $u --replication-factor 2", refused)?;
    shell.see_rows(run, TOPICS, "--list", "t rows=1 exit=0")?;
    shell.see(run, TOPICS, "--alter --topic $t --partitions 3", "exit=0")?;
    let described = "Topic: t PartitionCount: 3 ReplicationFactor: 1 Partition: 2 Leader: 1 Replicas: 1 Isr: 1 exit=0";
    // Kafka sets this for the whole cluster at its first start, and the tool lists it for every
    // topic.
    let describe = |run: &Run| {
        let output = shell.output(run, TOPICS, "--describe --topic $t")?;
        Ok(output.replace("min.insync.replicas=1,", ""))
    };
    run.see_soon("--describe --topic $t", describe, described)?;
    shell.see(run, TOPICS, "--describe --topic $t --under-replicated-partitions", "exit=0")?;
    shell.see(run, TOPICS, "--delete --topic $t", "exit=0")?;
    run.connect()?.await_deletion(&run.name("t"))?;
    shell.see_rows(run, TOPICS, "--list", "rows=0 exit=0")?;
    shell.see_refusal(run, TOPICS, "--describe --topic $t", "does not exist")
}

pub(crate) fn configs(run: &mut Run) -> Result<()> {
    let shell = Shell::start(run)?;
    run.topic("t", 1, &["segment.ms=3600000"])?;
    let (alter, describe) = ("--topic $t --alter", "--topic $t --describe");
    let add = format!("{alter} --add-config retention.ms=86400000,cleanup.policy=[compact,delete]");
    shell.see(run, CONFIGS, &add, "Completed exit=0")?;
    let all = "cleanup.policy=compact,delete retention.ms=86400000 segment.ms=3600000 exit=0";
    shell.see_soon(run, CONFIGS, describe, all)?;
    shell.see(
        run,
        CONFIGS,
        &format!("{alter} --delete-config cleanup.policy,segment.ms"),
        "Completed exit=0",
    )?;
    shell.see_soon(run, CONFIGS, describe, "are: retention.ms=86400000 exit=0")?;
    for wrong in ["no.such.key=1", "retention.ms=soon"] {
        let arguments = format!("{alter} --add-config {wrong}");
        shell.see_refusal(run, CONFIGS, &arguments, "InvalidConfigurationException")?;
    }
    // The wire scenarios compare the values. Each broker has its own set of keys.
    for (arguments, setting) in [
        ("--topic $t --describe --all", "max.message.bytes=1048588"),
        ("--broker 1 --describe --all", "log.retention.check.interval.ms=200"),
        ("--broker 1 --describe", "Dynamic"),
        ("--broker-defaults --describe", "Default"),
    ] {
        let lines = shell.lines(run, CONFIGS, arguments, &[])?;
        let found = lines.iter().any(|line| line.starts_with(setting));
        let status = lines.last().context("no exit status")?;
        run.see(arguments, format!("{setting} {found} {status}"), "true exit=0");
    }
    Ok(())
}

pub(crate) fn consumer_groups(run: &mut Run) -> Result<()> {
    let shell = Shell::start(run)?;
    for (name, protocol, kind) in
        [("old", Protocol::Eager, "Classic"), ("new", Protocol::Uniform, "Consumer")]
    {
        let mut groups = [ConsumerGroup::new(run, name, protocol)?];
        groups[0].write(run)?;
        groups[0].join(&shell.0, "a")?;
        see_settled(run, "a member reads", &groups, "a:6")?;
        let [group] = &mut groups;
        let (describe, delete) =
            (format!("--describe --group ${name}"), format!("--delete --group ${name}"));
        let reset = format!("--reset-offsets --group ${name} --topic ${name}");
        shell.see_rows(
            run,
            GROUPS,
            "--list --state --type",
            &format!("{name} {kind} Stable rows=1 exit=0"),
        )?;
        shell.see_rows(
            run,
            GROUPS,
            &describe,
            &format!("{name} 5 5 5 0 ID /127.0.0.1 a rows=6 exit=0"),
        )?;
        shell.see(
            run,
            GROUPS,
            &format!("{describe} --members"),
            &format!("{name} ID a 6 exit=0"),
        )?;
        shell.see(
            run,
            GROUPS,
            &format!("{describe} --state"),
            &format!("{name} here Stable 1 exit=0"),
        )?;
        shell.see_refusal(run, GROUPS, &delete, "GroupNotEmptyException")?;
        shell.see_refusal(
            run,
            GROUPS,
            &format!("{reset} --to-earliest --execute"),
            "is inactive",
        )?;

        group.leave(&shell.0, "a")?;
        group.write(run)?;
        shell.see_soon(run, GROUPS, &format!("{describe} --state"), "Empty 0 exit=0")?;
        shell.see_rows(run, GROUPS, &describe, "no active members. 5 5 10 5 rows=7 exit=0")?;
        for (how, shown, kept) in [
            ("--to-earliest --dry-run", 0, 5),
            ("--shift-by -2 --execute", 3, 3),
            ("--by-duration PT2H --execute", 0, 0),
            ("--to-latest --execute", 10, 10),
        ] {
            shell.see_rows(
                run,
                GROUPS,
                &format!("{reset} {how}"),
                &format!("5 {shown} rows=6 exit=0"),
            )?;
            let offsets = run.connect()?.committed_offsets(&group.id, &group.topic)?;
            run.see("committed", format!("{offsets:?}"), format!("{:?}", [kept; 6]));
        }
        let forget = format!("--delete-offsets --group ${name} --topic ${name}:0");
        shell.see(run, GROUPS, &forget, "0 Successful exit=0")?;
        shell.see_rows(run, GROUPS, &describe, "rows=6 exit=0")?;
        shell.see(run, GROUPS, &delete, "successful. exit=0")?;
        shell.see_refusal(run, GROUPS, &describe, "GroupIdNotFoundException")?;
    }
    shell.see_rows(run, GROUPS, "--list", "rows=0 exit=0")
}

pub(crate) fn offsets_records_and_log_directories(run: &mut Run) -> Result<()> {
    let (shell, topic) = (Shell::start(run)?, run.topic("t", 2, &[])?);
    let records = [0, 10, 40, 30].map(|ms| (run.time(ms), "value"));
    run.append(&topic, 0, Batch::new(Compression::None, records))?;
    shell.see(run, OFFSETS, "--topic $t", "t:0:4 t:1:0 exit=0")?;
    shell.see(run, OFFSETS, "--topic $t --time max-timestamp", "t:0:2 exit=0")?;
    let found = shell.output(run, OFFSETS, &format!("--topic $t --time {}", run.time(5)))?;
    run.see("--time t+5", found, "t:0:1 exit=0");

    let mut plan = NamedTempFile::new_in(target_dir())?;
    write!(
        plan,
        r#"{{"partitions":[{{"topic":"{}","partition":0,"offset":3}}],"version":1}}"#,
        topic.name
    )?;
    let arguments = format!("--offset-json-file {}", Driver::path(plan.path())?);
    let deleted = shell.output(run, "DeleteRecordsCommand", &arguments)?;
    run.see("delete records", deleted, "t-0 low_watermark: 3 exit=0");
    shell.see(run, OFFSETS, "--topic $t --time earliest", "t:0:3 t:1:0 exit=0")?;

    let lines = shell.lines(run, "LogDirsCommand", "--describe --topic-list $t", &[])?;
    let report = lines.iter().find(|line| line.starts_with('{'));
    let report: serde_json::Value =
        serde_json::from_str(report.with_context(|| lines.join("; "))?)?;
    let directory = &report["brokers"][0]["logDirs"][0];
    let mut sizes = Vec::from_iter(
        directory["partitions"].as_array().into_iter().flatten().map(|p| p.to_string()),
    );
    sizes.sort();
    let seen = format!("error={} {}", directory["error"], sizes.join(" ")).replace('"', "");
    run.see("log directories", seen, "error=null partition:t-0 size:109 partition:t-1 size:0");
    Ok(())
}

pub(crate) fn console(run: &mut Run) -> Result<()> {
    let shell = Shell::start(run)?;
    run.topic("t", 1, &[])?;
    let keyed = "--topic $t --reader-property parse.key=true";
    let written = shell.lines(run, PRODUCER, keyed, &["a\tone", "b\ttwo", "clé\t値"])?;
    run.see("the producer", written.join("; "), "exit=0");
    let read = "--topic $t --formatter-property print.key=true --timeout-ms 30000";
    for protocol in ["classic", "consumer"] {
        let group =
            format!("{read} --group ${protocol} --command-property group.protocol={protocol}");
        shell.see(
            run,
            CONSUMER,
            &format!("{group} --from-beginning --max-messages 2"),
            "a one b two 2 exit=0",
        )?;
        shell.see(run, CONSUMER, &format!("{group} --max-messages 1"), "clé 値 1 exit=0")?;
    }
    shell.see(
        run,
        CONSUMER,
        &format!("{read} --partition 0 --offset 1 --max-messages 1"),
        "b two 1 exit=0",
    )
}

pub(crate) fn perf_tests(run: &mut Run) -> Result<()> {
    let (shell, topic) = (Shell::start(run)?, run.topic("t", 1, &[])?);
    let arguments = "--topic $t --num-records 20000 --record-size 1000 --throughput -1";
    let lines = shell.lines(run, "ProducerPerformance", arguments, &[])?;
    let [.., total, status] = &lines[..] else { bail!("no report in {lines:?}") };
    let total = total.split(',').next().unwrap_or_default();
    run.see("the producer's", format!("{total} {status}"), "20000 records sent exit=0");
    run.see_ends("written", &topic, &[20_000])?;

    let lines = shell.lines(
        run,
        "ConsumerPerformance",
        "--topic $t --num-records 20000 --timeout 30000",
        &[],
    )?;
    let [.., names, values, status] = &lines[..] else { bail!("no report in {lines:?}") };
    let columns = names.split(", ").zip(values.split(", "));
    let totals = columns.filter(|(name, _)| name.starts_with("data.consumed"));
    let totals = Vec::from_iter(totals.map(|(name, value)| format!("{name}={value}")));
    let expected = "data.consumed.in.MB=19.0735 data.consumed.in.nMsg=20000 exit=0";
    run.see("the consumer's", format!("{} {status}", totals.join(" ")), expected);
    Ok(())
}
