//! Storing the group's offsets as part of a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::txn_offset_commit::{CommitPartition, CommitTopic, TxnOffsetCommitRequest};

use super::Group;
use super::commits::{refused, taken_away};
use crate::consumer::ledger::Stage;
use crate::consumer::message::Claim;
use crate::fetch::Position;
use crate::producer::{Coordinator, Incarnation};
use crate::topic_partition::by_topic;
use crate::{Error, Result, TopicPartition};

pub(in crate::consumer) type Offsets = BTreeMap<TopicPartition, (Position, Arc<Claim>)>;

impl Group {
    /// Follows the member through rebalances. Once this has succeeded, a later owner of one of the
    /// partitions waits for the transaction to end.
    pub(in crate::consumer) async fn stage(
        &self,
        coordinator: &Coordinator,
        by: Incarnation,
        offsets: &Offsets,
    ) -> Result<()> {
        coordinator.add_group(by, &self.options.group).await?;
        let attempt = || async {
            self.try_stage(coordinator, by, offsets)
                .await
                .inspect_err(|_| self.forget_coordinator())
        };
        self.client.retry("commit offsets").run(attempt).await.map_err(|error| self.about(error))
    }

    async fn try_stage(
        &self,
        coordinator: &Coordinator,
        by: Incarnation,
        offsets: &Offsets,
    ) -> Result<()> {
        // Read first: a claim that still stands after this was the member's under this identity.
        let (member_id, epoch) = self.identity();
        check_held(offsets)?;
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
            producer_id: by.id,
            producer_epoch: by.epoch,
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
            return Err(Error::left_out(connection.endpoint()));
        }
        let checked = results.into_iter().try_for_each(|it| Error::check(it.error_code, None));
        checked.map_err(|error| refused(error).at(connection.endpoint()))?;
        // The member may have lost a partition and got it back meanwhile, with the offset from before.
        check_held(offsets)
    }
}

fn check_held(offsets: &Offsets) -> Result<()> {
    let lost = offsets.values().find(|(_, claim)| claim.lock().stage == Stage::Gone);
    lost.map_or(Ok(()), |(_, claim)| Err(taken_away(&claim.partition)))
}
