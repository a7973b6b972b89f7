//! Discarding the records of a partition that no replica has whole. Only Ottla's brokers can.

use std::ops::Range;

use ottla_protocol::discard_damaged_records::{
    DiscardDamagedRecordsRequest, DiscardDamagedRecordsResponse, OffsetRange,
};

use super::Admin;
use super::route::{absence_is_final, check_code};
use crate::error::escaped;
use crate::{Result, TopicPartition};

/// A plan to discard damaged records. Made by [`Admin::plan_discard`].
#[derive(Clone, Debug)]
#[must_use = "nothing is discarded until the plan is applied"]
pub struct Discard {
    admin: Admin,
    partition: TopicPartition,
    offsets: Vec<Range<i64>>,
    unavailable_replicas: Vec<i32>,
    may_abort_transactions: bool,
    ignores_unavailable_replicas: bool,
}

impl Admin {
    /// Asks which records of a partition are known to be damaged on its leader, and are whole on no
    /// replica that can be asked.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`UnknownTopic`](crate::ErrorKind::UnknownTopic), at once.
    pub async fn plan_discard(&self, topic: &str, partition: i32) -> Result<Discard> {
        let mut plan = Discard {
            admin: self.clone(),
            partition: TopicPartition::new(topic, partition),
            offsets: Vec::new(),
            unavailable_replicas: Vec::new(),
            may_abort_transactions: false,
            ignores_unavailable_replicas: false,
        };
        let what = format!("find the damaged records of {}-{partition}", escaped(topic));
        let reply = self.read(what, || plan.try_send()).await?;
        plan.may_abort_transactions = reply.may_abort_transactions;
        (plan.offsets, plan.unavailable_replicas) = (ranges(&reply), reply.unavailable_replicas);
        Ok(plan)
    }
}

impl Discard {
    /// The offsets whose records would go, in order. With none, there is nothing to do.
    pub fn offsets(&self) -> &[Range<i64>] {
        &self.offsets
    }

    /// The brokers that may have those records whole, and could not be asked.
    pub fn unavailable_replicas(&self) -> &[i32] {
        &self.unavailable_replicas
    }

    /// Whether the offsets may have held markers that nothing else knows of. The transactions that
    /// are open there are then aborted, though they may have been committed.
    pub fn may_abort_transactions(&self) -> bool {
        self.may_abort_transactions
    }

    /// Lets the records go even while there are such brokers.
    pub fn ignoring_unavailable_replicas(self) -> Self {
        Self { ignores_unavailable_replicas: true, ..self }
    }

    /// Discards the records, for good, and no others. Any that a replica turns out to have whole by
    /// now are healed instead.
    ///
    /// If it fails or is cancelled, some may have gone. It is safe to repeat.
    ///
    /// # Errors
    /// While a replica is unavailable, unless that is [ignored](Self::ignoring_unavailable_replicas),
    /// and if the damage has grown beyond the plan.
    pub async fn apply(&self) -> Result<()> {
        if self.offsets.is_empty() {
            return Ok(());
        }
        let (topic, index) = (escaped(self.partition.topic()), self.partition.partition());
        let retry = self.admin.retry(format!("discard the damaged records of {topic}-{index}"));
        retry.run(|| self.try_send()).await.map(drop)
    }

    async fn try_send(&self) -> Result<DiscardDamagedRecordsResponse> {
        let (metadata, _) = self.admin.try_topic(self.partition.topic()).await?;
        let (leader, _epoch) = metadata.leader(&self.partition).map_err(absence_is_final)?;
        let on_wire = |range: &Range<i64>| OffsetRange { start: range.start, end: range.end };
        let request = DiscardDamagedRecordsRequest {
            topic: self.partition.name().clone(),
            partition_index: self.partition.partition(),
            timeout_ms: self.admin.timeout_ms(),
            offsets: self.offsets.iter().map(on_wire).collect(),
            ignore_unavailable_replicas: self.ignores_unavailable_replicas,
        };
        let (reply, from) = self.admin.try_dedicated(leader, 0, &request).await?;
        check_code(reply.error_code, reply.error_message.as_deref(), &from).map(|()| reply)
    }
}

fn ranges(reply: &DiscardDamagedRecordsResponse) -> Vec<Range<i64>> {
    reply.offsets.iter().map(|range| range.start..range.end).collect()
}
