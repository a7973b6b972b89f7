//! Growing topics, and describing partitions, directories, epochs and the cluster.

use anyhow::{Context, Result};
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    ApiKey, CreatePartitionsRequest, DescribeAclsRequest, DescribeClusterRequest,
    DescribeLogDirsRequest, DescribeTopicPartitionsRequest, ListPartitionReassignmentsRequest,
    OffsetForLeaderEpochRequest,
};
use ottla_harness::wire::request::{self, TIMEOUT_MS, topic_name};
use ottla_harness::wire::{self, Topic};

use super::versions::advertised;
use crate::run::Run;
use crate::show::Show;

pub(super) fn grow(topic: &Topic, count: i32) -> CreatePartitionsRequest {
    let topic = CreatePartitionsTopic::default()
        .with_name(topic_name(&topic.name))
        .with_count(count)
        .with_assignments(None);
    CreatePartitionsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic])
}

pub(crate) fn growing(run: &mut Run) -> Result<()> {
    let (t, missing, me) = (&run.topic("t", 1, &[])?, &run.missing_topic(), run.names.node);
    run.append(t, 0, run.batch(&["a"]))?;
    for version in advertised(run, ApiKey::CreatePartitions)? {
        run.ask("one more", version, &grow(t, i32::from(version) + 2), "t ok")?;
    }
    let placed = |count, nodes: &[i32]| {
        let each = nodes
            .iter()
            .map(|&node| CreatePartitionsAssignment::default().with_broker_ids(vec![node.into()]));
        let mut request = grow(t, count);
        request.topics[0].assignments = Some(each.collect());
        request
    };
    let mut twice = grow(t, 6);
    twice.topics.extend(grow(t, 7).topics);
    for dry in [true, false] {
        for (label, request, expected) in [
            ("as many", grow(t, 5), "INVALID_PARTITIONS"),
            ("fewer", grow(t, 1), "INVALID_PARTITIONS"),
            ("a missing topic", grow(missing, 2), "UNKNOWN_TOPIC_OR_PARTITION"),
            ("on an unknown node", placed(6, &[me + 1]), "INVALID_REPLICA_ASSIGNMENT"),
            ("too few placed", placed(7, &[me]), "INVALID_REPLICA_ASSIGNMENT"),
            ("named twice", twice.clone(), "INVALID_REQUEST"),
            ("placed by hand", placed(6, &[me]), "t ok"),
        ] {
            run.ask(&format!("{label}, dry={dry}"), 3, &request.with_validate_only(dry), expected)?;
        }
    }
    run.ask_soon("listed", 12, &request::metadata(&[&t.name]), "ok partitions=6")?;
    let grown = &run.await_topic("t")?;
    run.append(grown, 5, run.batch(&["b"]))?;
    run.see_ends("served", grown, &[1, 0, 0, 0, 0, 1])
}

pub(crate) fn describing_the_cluster(run: &mut Run) -> Result<()> {
    let plain = DescribeClusterRequest::default;
    for version in advertised(run, ApiKey::DescribeCluster)? {
        run.ask("brokers", version, &plain(), "ok cluster=some controller=self self@here")?;
    }
    let everything =
        plain().with_include_cluster_authorized_operations(true).with_include_fenced_brokers(true);
    run.ask("with everything", 2, &everything, "ok self@here")?;
    run.ask("controllers", 2, &plain().with_endpoint_type(2), "MISMATCHED_ENDPOINT_TYPE")?;
    run.ask("an unknown kind", 2, &plain().with_endpoint_type(9), "UNSUPPORTED_ENDPOINT_TYPE")?;
    let id = run.call(12, &request::metadata(&[]))?.cluster_id;
    run.see("the id is Metadata's", id == Some(run.call(2, &plain())?.cluster_id), "true");

    for version in advertised(run, ApiKey::ListPartitionReassignments)? {
        let all = ListPartitionReassignmentsRequest::default().with_topics(None);
        run.ask("reassignments", version, &all, "ok topics=0")?;
    }
    const ANY: i8 = 1;
    let acls = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_pattern_type_filter(ANY)
        .with_operation(ANY)
        .with_permission_type(ANY);
    for version in advertised(run, ApiKey::DescribeAcls)? {
        run.ask("ACLs", version, &acls, "SECURITY_DISABLED resources=0")?;
    }
    Ok(())
}

pub(crate) fn paging_through_partitions(run: &mut Run) -> Result<()> {
    let (t, u, missing) =
        (&run.topic("t", 3, &[])?, &run.topic("u", 2, &[])?, &run.missing_topic());
    let page = |topics: &[&Topic], limit, from: Option<(&Topic, i32)>| {
        let topics = topics.iter().map(|t| TopicRequest::default().with_name(topic_name(&t.name)));
        let cursor = from.map(|(topic, index)| {
            Cursor::default().with_topic_name(topic_name(&topic.name)).with_partition_index(index)
        });
        DescribeTopicPartitionsRequest::default()
            .with_topics(topics.collect())
            .with_response_partition_limit(limit)
            .with_cursor(cursor)
    };
    for (label, request, expected) in [
        ("at once", page(&[u, t], 2000, None), "t#t partitions=3 u#u partitions=2 next=none"),
        ("the first page", page(&[u, t], 2, None), "t#t partitions=2 0 1 next=t/2"),
        (
            "the second",
            page(&[u, t], 2, Some((t, 2))),
            "t#t partitions=1 2 u#u partitions=1 next=u/1",
        ),
        ("the last", page(&[u, t], 2, Some((u, 1))), "u#u partitions=1 1 next=none"),
        ("a page that ends with a topic", page(&[u, t], 3, None), "partitions=3 next=u/0"),
        ("of all topics", page(&[], 1, Some((t, 1))), "t#t partitions=1 1 next=t/2"),
        (
            "a missing topic",
            page(&[missing, u], 9, None),
            "missing UNKNOWN_TOPIC_OR_PARTITION u#u ok",
        ),
        ("a cursor elsewhere", page(&[u], 9, Some((t, 0))), "u INVALID_REQUEST"),
        ("a negative cursor", page(&[u], 9, Some((u, -1))), "u INVALID_REQUEST"),
    ] {
        run.ask(label, 0, &request, expected)?;
    }
    Ok(())
}

pub(crate) fn log_directories(run: &mut Run) -> Result<()> {
    let (t, missing) = (&run.topic("t", 2, &[])?, &run.missing_topic());
    run.append(t, 0, run.batch(&["a"]))?;
    let all = DescribeLogDirsRequest::default().with_topics(None);
    for version in advertised(run, ApiKey::DescribeLogDirs)? {
        // `kafka-protocol` stops at version 4. Version 5 ends each directory with a flag.
        let mut connection = run.connect()?;
        connection.send(version, &all)?;
        let mut reply = connection.read()?.context("closed")?.to_vec();
        if version == 5 {
            run.see("cordoned", reply.remove(reply.len() - 3), "0");
        }
        let seen = wire::decode::<DescribeLogDirsRequest>(version, 1, &reply[..])?.show(&run.names);
        run.see(&format!("all (v{version})"), seen, "ok ok path=absolute t/0 size=69 t/1 size=0");
    }
    let some = [t, missing].map(|topic| {
        DescribableLogDirTopic::default()
            .with_topic(topic_name(&topic.name))
            .with_partitions(vec![1, 7])
    });
    run.ask("some", 4, &all.with_topics(Some(some.to_vec())), "ok ok total=some usable=some t/1")
}

/// Asks where `epoch` ends, believing the leader to be in epoch `current`.
pub(super) fn epoch_end(
    topic: &Topic,
    partition: i32,
    current: i32,
    epoch: i32,
) -> OffsetForLeaderEpochRequest {
    let partition = OffsetForLeaderPartition::default()
        .with_partition(partition)
        .with_current_leader_epoch(current)
        .with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic_name(&topic.name))
        .with_partitions(vec![partition]);
    OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}

pub(crate) fn ends_of_epochs(run: &mut Run) -> Result<()> {
    let (t, missing) = (&run.topic("t", 2, &[])?, &run.missing_topic());
    run.append(t, 0, run.batch(&["a", "b"]))?;
    for version in advertised(run, ApiKey::OffsetForLeaderEpoch)? {
        run.ask("the current epoch", version, &epoch_end(t, 0, 0, 0), "ok epoch=0 end=2")?;
    }
    for (label, request, expected) in [
        ("an empty log", epoch_end(t, 1, 0, 0), "ok epoch=0 end=0"),
        ("a later epoch", epoch_end(t, 0, -1, 1), "ok epoch=-1 end=-1"),
        ("no epoch", epoch_end(t, 0, -1, -1), "ok epoch=-1 end=-1"),
        ("asked in a later epoch", epoch_end(t, 0, 1, 0), "UNKNOWN_LEADER_EPOCH end=-1"),
        ("a missing partition", epoch_end(t, 2, 0, 0), "UNKNOWN_TOPIC_OR_PARTITION"),
        ("a missing topic", epoch_end(missing, 0, 0, 0), "UNKNOWN_TOPIC_OR_PARTITION"),
    ] {
        run.ask(label, 4, &request, expected)?;
    }
    Ok(())
}
