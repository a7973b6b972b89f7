//! TxnOffsetCommit: committing the group's offsets as part of a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::txn_offset_commit::{CommitPartition, CommitTopic, TxnOffsetCommitRequest};

use super::Group;
use super::commits::{commit_error, taken_away};
use crate::consumer::message::Ownership;
use crate::consumer::offset_tracker::OwnershipState;
use crate::fetch::Position;
use crate::producer::{Coordinator, ProducerIdAndEpoch};
use crate::topic_partition::by_topic;
use crate::{Error, Result, TopicPartition};

pub(in crate::consumer) type Offsets = BTreeMap<TopicPartition, (Position, Arc<Ownership>)>;

impl Group {
    /// Retries through rebalances. Once this has succeeded, a later owner of one of the partitions
    /// waits for the transaction to end.
    pub(in crate::consumer) async fn commit_in_transaction(
        &self,
        coordinator: &Coordinator,
        id_and_epoch: ProducerIdAndEpoch,
        offsets: &Offsets,
    ) -> Result<()> {
        coordinator.add_group(id_and_epoch, &self.options.group).await?;
        let attempt = || async {
            self.try_commit_in_transaction(coordinator, id_and_epoch, offsets)
                .await
                .inspect_err(|_| self.forget_coordinator())
        };
        self.client.retry("commit offsets").run(attempt).await.map_err(|error| self.about(error))
    }

    async fn try_commit_in_transaction(
        &self,
        coordinator: &Coordinator,
        id_and_epoch: ProducerIdAndEpoch,
        offsets: &Offsets,
    ) -> Result<()> {
        // Read the member id and epoch first. A partition that is still owned afterwards was owned
        // under them, so the coordinator fences a stale commit.
        let (member_id, epoch) = self.identity();
        check_owned(offsets)?;
        let topics = by_topic(offsets.iter().map(|(partition, (position, _))| {
            let offset = CommitPartition {
                partition_index: partition.partition(),
                committed_offset: position.offset,
                committed_leader_epoch: position.epoch,
                ..Default::default()
            };
            (partition, offset)
        }));
        let topic = |(name, partitions)| CommitTopic { name, partitions, ..Default::default() };
        let request = TxnOffsetCommitRequest {
            transactional_id: coordinator.id.clone(),
            group_id: self.options.group.clone(),
            producer_id: id_and_epoch.id,
            producer_epoch: id_and_epoch.epoch,
            generation_id_or_member_epoch: epoch,
            member_id,
            group_instance_id: self.options.instance_id.clone(),
            topics: topics.map(topic).collect(),
        };
        let connection = self.coordinator().await?;
        // Before version 3 it does not name the member, and so cannot fence one.
        let versions = if coordinator.bumps_epochs { 5..=5 } else { 3..=4 };
        let version = connection.version::<TxnOffsetCommitRequest>(versions)?;
        let reply = connection.send(version, &request, Duration::ZERO).await?;
        let results = reply.topics.iter().flat_map(|topic| &topic.partitions);
        if results.clone().count() != offsets.len() {
            return Err(Error::missing_from_reply(connection.endpoint()));
        }
        let checked = results.into_iter().try_for_each(|it| Error::check(it.error_code, None));
        checked.map_err(|error| commit_error(error).at(connection.endpoint()))?;
        // The member may have lost a partition and got it back meanwhile, and would then read again
        // from the old offset.
        check_owned(offsets)
    }
}

fn check_owned(offsets: &Offsets) -> Result<()> {
    let lost =
        offsets.values().find(|(_, ownership)| ownership.lock().state == OwnershipState::Released);
    lost.map_or(Ok(()), |(_, ownership)| Err(taken_away(&ownership.partition)))
}
