//! A group's committed offsets, and moving them.

use std::collections::BTreeMap;

use ottla_protocol::offset_commit::{CommitPartition, CommitTopic, OffsetCommitRequest};
use ottla_protocol::offset_fetch::{OffsetFetchRequest, RequestedGroup};
use ottla_protocol::{ErrorCode, Str};

use super::groups::{about, describe};
use super::{Admin, OffsetChange, offsets};
use crate::connection::Connection;
use crate::error::quoted;
use crate::{Error, ErrorKind, Result, Start, TopicPartition};

/// The last version of OffsetCommit that gives topics by name.
const NAMED_TOPICS_VERSION: i16 = 9;

/// A plan to move a group's offsets in one topic. Made by [`Admin::plan_offset_reset`].
#[derive(Clone, Debug)]
#[must_use = "no offset moves until the plan is applied"]
pub struct OffsetReset {
    admin: Admin,
    group: String,
    topic: Str,
    changes: Vec<OffsetChange>,
}

impl Admin {
    /// For each partition in which a group has committed, the offset that it will read next. A
    /// group that does not exist has none.
    ///
    /// Cancelling it changes nothing.
    pub async fn committed_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, i64>> {
        let attempt = || async { committed(&self.try_coordinator(group).await?, group).await };
        self.read(format!("fetch the offsets of group {}", quoted(group)), attempt).await
    }

    /// Works out the offsets from which a group would read a topic, were it to go on from `to`. A
    /// position outside a partition's range stands for the nearer end of it. The group need not
    /// exist yet.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`GroupNotEmpty`](ErrorKind::GroupNotEmpty): its members would overwrite the new offsets.
    pub async fn plan_offset_reset(
        &self,
        group: &str,
        topic: &str,
        to: Start,
    ) -> Result<OffsetReset> {
        let attempt = || async {
            let resolved = self.try_resolve(topic, to).await?;
            let coordinator = self.try_coordinator(group).await?;
            match describe(&coordinator, group).await {
                Ok(described) if !described.members().is_empty() => {
                    return Err(not_empty(group, &coordinator));
                }
                Err(error) if error.kind() != ErrorKind::UnknownGroup => return Err(error),
                _ => {}
            }
            Ok((resolved, committed(&coordinator, group).await?))
        };
        let what = format!("plan new offsets for group {}", quoted(group));
        let (resolved, committed) = self.read(what, attempt).await?;
        let changes = resolved.into_iter().map(|(range, to)| {
            let partition = range.topic_partition().clone();
            OffsetChange { from: committed.get(&partition).copied(), partition, to }
        });
        let (group, topic) = (group.to_owned(), Str::copy_of(topic));
        Ok(OffsetReset { admin: self.clone(), group, topic, changes: changes.collect() })
    }
}

impl OffsetReset {
    /// Where the group is in each partition, and is to be.
    pub fn changes(&self) -> &[OffsetChange] {
        &self.changes
    }

    /// Leaves all partitions but these alone.
    ///
    /// # Errors
    /// [`UnknownTopic`](ErrorKind::UnknownTopic) if the plan lacks one of them.
    pub fn only(mut self, partitions: &[i32]) -> Result<Self> {
        offsets::retain_partitions(&mut self.changes, partitions).map(|()| self)
    }

    /// Commits the planned offsets.
    ///
    /// If cancelled, they may or may not be committed. It is safe to repeat.
    ///
    /// # Errors
    /// [`GroupNotEmpty`](ErrorKind::GroupNotEmpty) if a member has joined since the plan was made.
    pub async fn apply(&self) -> Result<()> {
        let partitions = self.changes.iter().map(|change| CommitPartition {
            partition_index: change.partition.partition(),
            committed_offset: change.to,
            ..Default::default()
        });
        let (name, partitions) = (self.topic.clone(), partitions.collect());
        let request = OffsetCommitRequest {
            group_id: Str::copy_of(&self.group),
            topics: vec![CommitTopic { name, partitions, ..Default::default() }],
            ..Default::default()
        };
        let retry = self.admin.retry(format!("commit offsets for group {}", quoted(&self.group)));
        retry.run(|| self.try_apply(&request)).await
    }

    async fn try_apply(&self, request: &OffsetCommitRequest) -> Result<()> {
        let coordinator = self.admin.try_coordinator(&self.group).await?;
        let version = coordinator.version::<OffsetCommitRequest>(0..=NAMED_TOPICS_VERSION)?;
        let reply = coordinator.send(version, request, Default::default()).await?;
        let results = reply.topics.iter().flat_map(|topic| &topic.partitions);
        let codes: Vec<_> = results.map(|result| result.error_code).collect();
        if codes.len() < self.changes.len() {
            return Err(Error::missing_from_reply(coordinator.endpoint()).context("a partition"));
        }
        let Some(&code) = codes.iter().find(|&&code| code != ErrorCode::NONE) else {
            return Ok(());
        };
        if matches!(code, ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::REBALANCE_IN_PROGRESS) {
            return Err(not_empty(&self.group, &coordinator));
        }
        // A coordinator that loses its leadership, or its ISR, may have appended the commit first.
        let error = Error::from_code(code, None).at(coordinator.endpoint());
        let maybe = codes.contains(&ErrorCode::NONE) || error.is_retriable();
        Err(about(&self.group, error.written(maybe)))
    }
}

pub(super) async fn committed(
    coordinator: &Connection,
    group: &str,
) -> Result<BTreeMap<TopicPartition, i64>> {
    let group_id = Str::copy_of(group);
    let wanted = RequestedGroup { group_id: group_id.clone(), topics: None, ..Default::default() };
    let request =
        OffsetFetchRequest { group_id, topics: None, groups: vec![wanted], require_stable: false };
    let found =
        coordinator.committed_offsets(&request).await.map_err(|error| about(group, error))?;
    Ok(found.into_iter().map(|(partition, position)| (partition, position.offset)).collect())
}

fn not_empty(group: &str, coordinator: &Connection) -> Error {
    let message = "it has members, which would overwrite the new offsets: stop them first";
    about(group, Error::new(ErrorKind::GroupNotEmpty, message).at(coordinator.endpoint()))
}
