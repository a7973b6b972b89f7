//! The modes of Kafka's tools that the other scenarios leave out, against three nodes.
//!
//! What a tool prints of a cluster varies with its placements, so a mode only has to succeed and to
//! print the words that show that it did its job.

use std::time::Duration;

use anyhow::{Context, Result};
use ottla_protocol::describe_releases::FORMAT_FEATURE;

use crate::compare::contains_words;
use crate::external::cluster_tools::{CLUSTER, ELECT, QUORUM, REASSIGN, file, path};
use crate::external::tools::{CONFIGS, CONSUMER, GROUPS, OFFSETS, PRODUCER, Shell, TOPICS};
use crate::raw::versions::hello;
use crate::run::Run;

/// A tool, its arguments, and what it must print before `exit=0`.
type Mode<'a> = (&'a str, &'a str, &'a str);

/// Topic `t`, with two partitions on all three nodes and ten records in the first.
fn start(run: &mut Run) -> Result<Shell> {
    let shell = Shell::start(run)?;
    let create =
        "--create --topic $t --replica-assignment 1:2:3,2:3:1 --config retention.ms=86400000";
    see(&shell, run, &[(TOPICS, create, "Created")])?;
    let name = run.name("t");
    run.cluster()?.wait_until("the topic", Duration::from_secs(60), |metadata| {
        metadata.topics.iter().any(|it| it.name.as_ref().is_some_and(|it| it.as_str() == name))
    })?;
    // Java's partitioner puts this key in partition 0.
    let written =
        shell.lines(run, PRODUCER, "--topic $t --reader-property parse.key=true", &["a\tv"; 10])?;
    run.see("the producer", written.join("; "), "exit=0");
    Ok(shell)
}

/// Each is tried until it is as expected, since a change reaches the nodes one after another.
fn see(shell: &Shell, run: &mut Run, modes: &[Mode<'_>]) -> Result<()> {
    for &(tool, arguments, words) in modes {
        let label =
            Vec::from_iter(arguments.split(' ').filter(|it| !it.starts_with('/'))).join(" ");
        let probe = |run: &Run| {
            // Tools with subcommands take the address only before those, all but one.
            let arguments = match tool {
                CLUSTER => arguments.to_owned(),
                _ => format!("--bootstrap-server {} {arguments}", run.address()),
            };
            let output = shell.output(run, tool, &arguments)?.replace(&run.name(""), "");
            let is_done = contains_words(&output, &format!("{words} exit=0"));
            Ok(if is_done { "succeeds".to_owned() } else { output })
        };
        run.see_soon(&format!("{tool} {label}"), probe, "succeeds")?;
    }
    Ok(())
}

pub(crate) fn topics_and_settings(run: &mut Run) -> Result<()> {
    let shell = start(run)?;
    let trim =
        file(run, r#"{"version":1,"partitions":[{"topic":"$t","partition":0,"offset":-1}]}"#)?;
    let settings = file(run, "segment.ms=3600000")?;
    let from_file = format!("--topic $t --alter --add-config-file {}", path(&settings));
    let trim = format!("--offset-json-file {}", path(&trim));
    let modes = [
        (TOPICS, "--describe --exclude-internal", "Topic: t Partition: 1"),
        (
            TOPICS,
            "--describe --topic $.* --partition-size-limit-per-response 1",
            "Partition: 0 Partition: 1",
        ),
        (TOPICS, "--describe --topics-with-overrides", "Topic: t"),
        (TOPICS, "--describe --under-min-isr-partitions", ""),
        (TOPICS, "--describe --at-min-isr-partitions", ""),
        (TOPICS, "--describe --unavailable-partitions", ""),
        (TOPICS, "--describe --topic $none --if-exists", ""),
        (TOPICS, "--list --exclude-internal", "t"),
        (TOPICS, "--alter --topic $t --partitions 3 --replica-assignment 1:2:3,2:3:1,3:1:2", ""),
        (TOPICS, "--describe --topic $t", "Partition: 2 Leader: 3 Replicas: 3,1,2"),
        (TOPICS, "--delete --topic $none --if-exists", ""),
        (CONFIGS, &from_file, "Completed"),
        (CONFIGS, "--entity-type topics --describe", "t segment.ms=3600000"),
        (CONFIGS, "--entity-type brokers --describe", "1 2 3"),
        (CONFIGS, "--broker 3 --describe --all", "node.id=3"),
        (CONFIGS, "--broker 2 --alter --add-config log.retention.ms=99999999", "Completed"),
        (CONFIGS, "--broker 2 --describe", "log.retention.ms=99999999"),
        (CONFIGS, "--broker 2 --alter --delete-config log.retention.ms", "Completed"),
        (CONFIGS, "--broker-defaults --alter --add-config log.retention.ms=99999999", "Completed"),
        (CONFIGS, "--broker-defaults --alter --delete-config log.retention.ms", "Completed"),
        (CONFIGS, "--broker-logger 2 --describe", ""),
        (CONFIGS, "--client $c --alter --add-config producer_byte_rate=1000000", "Completed"),
        (
            CONFIGS,
            "--user $u --client $c --alter --add-config consumer_byte_rate=1000000",
            "Completed",
        ),
        (CONFIGS, "--entity-type clients --describe", "producer_byte_rate=1000000.0"),
        (
            CONFIGS,
            "--entity-type users --entity-type clients --describe",
            "consumer_byte_rate=1000000.0",
        ),
        (CONFIGS, "--entity-type users --describe", ""),
        (CONFIGS, "--user-defaults --describe", ""),
        (CONFIGS, "--entity-type ips --describe", ""),
        (CONFIGS, "--entity-type groups --describe", ""),
        (CONFIGS, "--group $g --describe --all", ""),
        (CONFIGS, "--entity-type client-metrics --describe", ""),
        (OFFSETS, "--topic-partitions $t:0-2 --exclude-internal-topics", "t:0:10 t:1:0"),
        (OFFSETS, "--topic $t --partitions 0 --time earliest-local", "t:0:0"),
        (OFFSETS, "--topic $t --time latest-tiered", ""),
        (OFFSETS, "--topic $t --time earliest-pending-upload", ""),
        ("LogDirsCommand", "--describe --broker-list 2,3 --topic-list $t", r#""partition":"t-0""#),
        ("DeleteRecordsCommand", &trim, "t-0 low_watermark: 10"),
    ];
    see(&shell, run, &modes)
}

pub(crate) fn the_cluster(run: &mut Run) -> Result<()> {
    let shell = start(run)?;
    let partitions = file(run, r#"{"partitions":[{"topic":"$t","partition":1}]}"#)?;
    let topics = file(run, r#"{"version":1,"topics":[{"topic":"$t"}]}"#)?;
    let plan = |replicas: &str| {
        let partition = format!(r#"{{"topic":"$t","partition":0,{replicas}}}"#);
        file(run, &format!(r#"{{"version":1,"partitions":[{partition}]}}"#))
    };
    let reordered = plan(r#""replicas":[3,2,1],"log_dirs":["any","any","any"]"#)?;
    let fewer = plan(r#""replicas":[3,2]"#)?;
    let with = |action: &str, plan| format!("{action} --reassignment-json-file {}", path(plan));
    let generate = "--generate --disable-rack-aware --broker-list 1,2,3 --topics-to-move-json-file";
    let elect = format!("--election-type preferred --path-to-json-file {}", path(&partitions));
    let modes = [
        (CLUSTER, "cluster-id", "Cluster ID:"),
        (QUORUM, "describe --replication --human-readable", "Leader Follower Follower"),
        ("FeatureCommand", "describe", "metadata.version"),
        ("FeatureCommand", "describe --node-id 2", "metadata.version"),
        ("BrokerApiVersionsCommand", "", "Produce(0): Produce(0): Produce(0):"),
        (ELECT, &elect, "already elected"),
        (REASSIGN, &format!("{generate} {}", path(&topics)), "Proposed"),
        (REASSIGN, &with("--execute --disallow-replication-factor-change", &reordered), "started"),
        (REASSIGN, &with("--verify --preserve-throttles", &reordered), "completed."),
        (ELECT, "--election-type preferred --all-topic-partitions", ""),
        (TOPICS, "--describe --topic $t", "Partition: 0 Leader: 3"),
        (ELECT, "--election-type unclean --all-topic-partitions", ""),
        (REASSIGN, &with("--execute --additional", &fewer), "started"),
        (REASSIGN, &with("--verify", &fewer), "completed."),
        (REASSIGN, &with("--cancel", &fewer), "None of the specified"),
    ];
    see(&shell, run, &modes)
}

/// A new cluster is at its newest format level, so that can be finalized again and the next cannot.
pub(crate) fn finalizing_an_upgrade(run: &mut Run) -> Result<()> {
    let shell = Shell::start(run)?;
    let features = run.call(3, &hello("xtask"))?.finalized_features;
    let format = features.iter().find(|feature| feature.name.as_str() == FORMAT_FEATURE);
    let level = format.context("the format level is not among the features")?.max_version_level;
    for (level, flag, expected) in [
        (level, " --dry-run", "can be upgraded exit=0"),
        (level, "", "was upgraded exit=0"),
        (level + 1, " --dry-run", "Can not upgrade exit=1"),
        (level + 1, "", "Could not upgrade exit=1"),
    ] {
        let command = format!("upgrade --feature {FORMAT_FEATURE}={level}{flag}");
        let arguments = format!("--bootstrap-server {} {command}", run.address());
        let output = shell.output(run, "FeatureCommand", &arguments)?;
        run.see(&command, output, expected);
    }
    let unchanged =
        format!("{FORMAT_FEATURE} SupportedMaxVersion: {level} FinalizedVersionLevel: {level}");
    see(&shell, run, &[("FeatureCommand", "describe", &unchanged)])
}

pub(crate) fn groups_and_transactions(run: &mut Run) -> Result<()> {
    let shell = start(run)?;
    let offsets = file(run, "$t,0,4")?;
    let from_file = format!("--reset-offsets --group $g --execute --from-file {}", path(&offsets));
    let internal = |topic: &str, formatter: &str| {
        let class = format!("org.apache.kafka.tools.consumer.{formatter}MessageFormatter");
        format!("--topic {topic} --from-beginning --max-messages 1 --formatter {class}")
    };
    let transact = "--topic $t --num-records 100 --record-size 100 --throughput -1 \
                    --transactional-id $id --transaction-duration-ms 10";
    let transactions = "TransactionsCommand";
    let modes = [
        (CONSUMER, "--include $.* --group $g --from-beginning --max-messages 10", "v 10"),
        (
            "VerifiableConsumer",
            "--topic $t --group-id $new --group-protocol consumer --max-messages 10",
            "",
        ),
        (GROUPS, "--list --state empty --type classic", "g"),
        (GROUPS, "--describe --all-groups --offsets --verbose", "g t 0 10 10"),
        (GROUPS, "--describe --group $new --members --verbose", ""),
        (GROUPS, "--describe --group $new --state --verbose", "new uniform Empty"),
        (GROUPS, "--reset-offsets --group $g --all-topics --to-offset 2 --execute", "g t 0 2"),
        (
            GROUPS,
            "--reset-offsets --group $g --topic $t:0 --to-current --export --dry-run",
            "t 0 2",
        ),
        (
            GROUPS,
            "--reset-offsets --group $g --topic $t --to-datetime 2020-01-01T00:00:00.000 --execute",
            "g t 0 0",
        ),
        (GROUPS, &from_file, "g t 0 4"),
        (GROUPS, "--reset-offsets --all-groups --all-topics --to-earliest --dry-run", "g t 0 0"),
        ("GroupsCommand", "--list", "g Classic consumer"),
        ("GroupsCommand", "--list --consumer", "new Consumer consumer"),
        ("GroupsCommand", "--list --group-type classic --protocol consumer", "g"),
        ("StreamsResetter", "--application-id $g --input-topics $t --force", "Done."),
        (CONSUMER, &internal("__consumer_offsets", "Offsets"), "1"),
        (CONSUMER, &internal("__consumer_offsets", "GroupMetadata"), "1"),
        (GROUPS, "--delete --group $g --group $new", "successful."),
        ("ProducerPerformance", transact, "100 records sent"),
        (
            CONSUMER,
            "--topic $t --isolation-level read_committed --from-beginning --max-messages 110",
            "110",
        ),
        (CONSUMER, &internal("__transaction_state", "TransactionLog"), "1"),
        (transactions, "list --transactional-id-pattern $.*", "id CompleteCommit"),
        (transactions, "list --duration-filter 0", ""),
        (transactions, "describe-producers --broker-id 1 --topic $t --partition 0", "ProducerId"),
        (transactions, "describe-producers --broker-id 3 --topic $t --partition 0", "ProducerId"),
        (transactions, "find-hanging --broker-id 3", "Topic"),
        ("VerifiableProducer", "--topic $t --max-messages 5", r#""value":"4""#),
        (
            "EndToEndLatency",
            "--topic $latency --num-records 20 --producer-acks all --record-size 100",
            "Percentiles:",
        ),
    ];
    see(&shell, run, &modes)
}
