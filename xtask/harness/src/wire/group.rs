//! Requests about groups that several scenarios share.

use anyhow::Result;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{
    DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest, GroupId,
    OffsetCommitRequest, OffsetFetchRequest,
};

use super::request::topic_name;
use super::{Connection, TIMEOUT, Topic};
use crate::wait_for;

/// Commits an offset for each partition, from outside the group.
pub fn commit(group: &GroupId, topic: &Topic, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(index, offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
    });
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic_name(&topic.name))
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default().with_group_id(group.clone()).with_topics(vec![topic])
}

/// Asks, in the form of `version`, for the offsets of every partition of `topic`, or of all topics.
pub fn committed(version: i16, group: &GroupId, topic: Option<&Topic>) -> OffsetFetchRequest {
    let wanted = topic.map(|topic| (topic_name(&topic.name), (0..topic.partitions).collect()));
    if version < 8 {
        let topics = wanted.map(|(name, indexes)| {
            vec![OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes)]
        });
        return OffsetFetchRequest::default().with_group_id(group.clone()).with_topics(topics);
    }
    let topics = wanted.map(|(name, indexes)| {
        vec![OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(indexes)]
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(group.clone()).with_topics(topics);
    OffsetFetchRequest::default().with_groups(vec![group])
}

/// DescribeGroups, for one classic group.
pub fn describe(group: &GroupId) -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(vec![group.clone()])
}

/// DeleteGroups, for one group.
pub fn delete(group: &GroupId) -> DeleteGroupsRequest {
    DeleteGroupsRequest::default().with_groups_names(vec![group.clone()])
}

impl Connection {
    /// Waits until `group` has a coordinator, and that has loaded its state.
    pub fn await_coordinator(&mut self, group: &GroupId) -> Result<()> {
        let find = FindCoordinatorRequest::default().with_key(group.0.clone());
        wait_for("a coordinator", 2 * TIMEOUT, || {
            let ready = self.call(3, &find)?.error_code == 0
                && self.call(7, &committed(7, group, None))?.error_code == 0;
            Ok(ready.then_some(()))
        })
    }

    /// The committed offset of each partition, in their order; -1 where there is none to be had.
    pub fn committed_offsets(&mut self, group: &GroupId, topic: &Topic) -> Result<Vec<i64>> {
        let response = self.call(7, &committed(7, group, Some(topic)))?;
        let mut offsets = vec![-1; topic.partitions.try_into()?];
        for partition in response.topics.iter().flat_map(|topic| &topic.partitions) {
            if let Some(offset) = offsets.get_mut(usize::try_from(partition.partition_index)?) {
                *offset = partition.committed_offset;
            }
        }
        Ok(offsets)
    }
}
