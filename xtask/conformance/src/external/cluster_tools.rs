//! Kafka's tools for a cluster, against three nodes. The tools talk to node 1.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, MetadataResponse};
use ottla_harness::wire::{check, request};
use tempfile::NamedTempFile;

use crate::external::tools::{OFFSETS, PRODUCER, Shell, TOPICS};
use crate::run::Run;

pub(crate) const REASSIGN: &str = "reassign.ReassignPartitionsCommand";
pub(crate) const ELECT: &str = "LeaderElectionCommand";
pub(crate) const QUORUM: &str = "MetadataQuorumCommand";
pub(crate) const CLUSTER: &str = "ClusterTool";

pub(crate) fn reassignment(run: &mut Run) -> Result<()> {
    let shell = Shell::start(run)?;
    create(&shell, run, "1:2")?;
    let written = shell.lines(run, PRODUCER, "--topic $t", &["a", "b", "c"])?;
    ensure!(written == ["exit=0"], "the producer said {written:?}");

    let topics = file(run, r#"{"version":1,"topics":[{"topic":"$t"}]}"#)?;
    let generate =
        format!("--generate --broker-list 3,2 --topics-to-move-json-file {}", path(&topics));
    let proposal = shell.output(run, REASSIGN, &generate)?.replace("[2,3]", "[3,2]");
    run.see("--generate", proposal, "Current 1 2 Proposed 3 2 exit=0");

    let see = |run: &mut Run, action: &str, replicas: &str, expected: &str| -> Result<()> {
        let plan = r#"{"version":1,"partitions":[{"topic":"$t","partition":0,"replicas":[?]}]}"#;
        let plan = file(run, &plan.replace('?', replicas))?;
        let arguments = format!("{action} --reassignment-json-file {}", path(&plan));
        let label = format!("{action} to {replicas}");
        if action == "--verify" {
            return run.see_soon(&label, |run| shell.output(run, REASSIGN, &arguments), expected);
        }
        let output = shell.output(run, REASSIGN, &arguments)?;
        run.see(&label, output, expected);
        Ok(())
    };
    see(run, "--execute", "3,2", "Successfully started partition reassignment for t-0 exit=0")?;
    see(run, "--verify", "3,2", "Reassignment of partition t-0 is completed. exit=0")?;
    see_partition(&shell, run, "Leader: 3 Replicas: 3,2")?;
    shell.see_soon(run, OFFSETS, "--topic $t", "t:0:3 exit=0")?;
    see(run, "--execute", "3,9", "Unknown broker id 9 exit=1")?;

    see(run, "--execute", "1,2", "Successfully started exit=0")?;
    see(run, "--verify", "1,2", "is completed. exit=0")?;
    stop(run, 3)?;
    start_stuck_move(run)?;
    shell.see(run, REASSIGN, "--list", "t-0: replicas: 1,3,2. adding: 3. removing: 2. exit=0")?;
    // Or the tool would wait for the stopped node, to clear its throttles.
    see(
        run,
        "--cancel --preserve-throttles",
        "1,3",
        "Successfully cancelled partition reassignment for: t-0 exit=0",
    )?;
    shell.see(run, REASSIGN, "--list", "No partition reassignments found. exit=0")?;
    see_partition(&shell, run, "Leader: 1 Replicas: 1,2")
}

/// To a node that is down, which the tool would refuse.
fn start_stuck_move(run: &Run) -> Result<()> {
    let partition = ReassignablePartition::default().with_replicas(Some(vec![1.into(), 3.into()]));
    let topic = ReassignableTopic::default().with_name(request::text(&run.name("t")).into());
    let topics = vec![topic.with_partitions(vec![partition])];
    let response =
        run.call(0, &AlterPartitionReassignmentsRequest::default().with_topics(topics))?;
    check(response.error_code)
}

pub(crate) fn elections(run: &mut Run) -> Result<()> {
    let shell = Shell::start(run)?;
    create(&shell, run, "3:2:1")?;
    let preferred = "--election-type preferred --topic $t --partition 0";
    shell.see(run, ELECT, preferred, "Valid replica already elected for partitions t-0 exit=0")?;

    stop(run, 3)?;
    see_partition(&shell, run, "Leader: 2 Replicas: 3,2,1")?;
    shell.see_refusal(run, ELECT, preferred, "PreferredLeaderNotAvailableException")?;
    let unclean = "--election-type unclean --topic $t --partition 0";
    shell.see(run, ELECT, unclean, "Valid replica already elected for partitions t-0 exit=0")?;
    let unknown = "--election-type preferred --topic $t --partition 7";
    shell.see_refusal(run, ELECT, unknown, "UnknownTopicOrPartitionException")?;

    run.cluster()?.ensure_running()?;
    wait_until(run, "every replica to be in sync", |metadata| {
        let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
        partitions.all(|it| it.isr_nodes.len() == it.replica_nodes.len())
    })?;
    shell.see(run, ELECT, preferred, "Successfully completed leader election t-0 exit=0")?;
    see_partition(&shell, run, "Leader: 3 Replicas: 3,2,1")
}

pub(crate) fn quorum_and_members(run: &mut Run) -> Result<()> {
    let shell = Shell::start(run)?;
    let quorum = |run: &Run, view: &str| {
        let arguments = format!("--bootstrap-server {} describe {view}", run.address());
        shell.lines(run, QUORUM, &arguments, &[])
    };
    // The figures, and which node leads, differ from run to run.
    let status = quorum(run, "--status")?;
    let voters = status.iter().find(|line| line.starts_with("CurrentVoters:"));
    run.see("voters", voters.map_or(0, |line| line.matches("\"id\":").count()), "3");
    let names = Vec::from_iter(status.iter().filter_map(|line| line.split(' ').next()));
    let expected = "ClusterId: LeaderId: LeaderEpoch: HighWatermark: CurrentVoters: exit=0";
    run.see("describe --status", names.join(" "), expected);
    let table = quorum(run, "--replication")?;
    let roles = Vec::from_iter(table.iter().filter_map(|line| line.rsplit(' ').next()));
    run.see("describe --replication", roles.join(" "), "Status Leader Follower Follower exit=0");

    stop(run, 3)?;
    let brokers = shell.lines(run, CLUSTER, "list-endpoints --include-fenced-brokers", &[])?;
    let states = brokers.iter().flat_map(|line| line.split(' ').filter(|it| it.contains("fenced")));
    let mut states = Vec::from_iter(states);
    states.sort_unstable();
    run.see("list-endpoints", states.join(" "), "fenced unfenced unfenced");
    shell.see_refusal(run, CLUSTER, "unregister --id 9", "BrokerIdNotRegisteredException")?;
    let refusal = |run: &mut Run| {
        let said = shell.lines(run, CLUSTER, "unregister --id 2", &[])?.join(" ");
        Ok(if said.contains("InvalidRequestException") { "refused".to_owned() } else { said })
    };
    run.see_on_ottla("unregister a running broker", refusal, "refused", "Kafka allows it")
}

fn create(shell: &Shell, run: &mut Run, replicas: &str) -> Result<()> {
    let arguments = format!("--create --topic $t --replica-assignment {replicas}");
    shell.see(run, TOPICS, &arguments, "Created topic t. exit=0")?;
    let name = run.name("t");
    wait_until(run, "the topic", |metadata| {
        metadata.topics.iter().any(|it| it.name.as_ref().is_some_and(|it| it.as_str() == name))
    })
}

/// Up to the ISR, whose order means nothing.
fn see_partition(shell: &Shell, run: &mut Run, expected: &str) -> Result<()> {
    let describe = |run: &Run| {
        let output = shell.output(run, TOPICS, "--describe --topic $t")?;
        let row = output.split_once("Partition: 0").and_then(|(_, row)| row.split_once("Isr:"));
        Ok(row.map_or(&*output, |(row, _)| row).to_owned())
    };
    run.see_soon("the partition", describe, expected)
}

fn stop(run: &mut Run, node: usize) -> Result<()> {
    run.cluster()?.nodes[node - 1].stop()?;
    wait_until(run, "the node to be fenced", |metadata| metadata.brokers.len() == 2)
}

fn wait_until(run: &mut Run, what: &str, wanted: impl Fn(&MetadataResponse) -> bool) -> Result<()> {
    run.cluster()?.wait_until(what, Duration::from_secs(120), wanted)
}

/// In `text`, `$t` is the scenario's topic.
pub(crate) fn file(run: &Run, text: &str) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(text.replace('$', &run.name("")).as_bytes())?;
    Ok(file)
}

pub(crate) fn path(file: &NamedTempFile) -> std::path::Display<'_> {
    file.path().display()
}
