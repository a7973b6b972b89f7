//! A transactional producer that sends exactly the requests that it is told to.

use anyhow::Result;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeTransactionsRequest, EndTxnRequest,
    FindCoordinatorRequest, GroupId, InitProducerIdRequest, ProduceRequest, TransactionalId,
    TxnOffsetCommitRequest,
};

use super::batch::{self, Batch};
use super::{Connection, PATIENCE, Topic, request};
use crate::peers::wait_for;

#[derive(Clone, Debug)]
pub(crate) struct Transactor {
    pub(crate) name: TransactionalId,
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

pub(crate) fn init(name: &TransactionalId, timeout_ms: i32) -> InitProducerIdRequest {
    let request = request::init_producer_id().with_transactional_id(Some(name.clone()));
    request.with_transaction_timeout_ms(timeout_ms)
}

impl Connection {
    /// Takes `name` over, as soon as its coordinator is ready.
    pub(crate) fn transactor(&mut self, name: &str, timeout_ms: i32) -> Result<Transactor> {
        let name = TransactionalId(request::text(name));
        let find = FindCoordinatorRequest::default().with_key(name.0.clone()).with_key_type(1);
        wait_for("a transactional producer", 2 * PATIENCE, || {
            self.call(3, &find)?;
            let given = self.call(4, &init(&name, timeout_ms))?;
            let (id, epoch) = (given.producer_id.0, given.producer_epoch);
            Ok((given.error_code == 0).then(|| Transactor { name: name.clone(), id, epoch }))
        })
    }
}

impl Transactor {
    pub(crate) fn at(&self, epoch: i16) -> Self {
        Self { epoch, ..self.clone() }
    }

    /// Asks for a new epoch, as the holder of this one.
    pub(crate) fn renew(&self) -> InitProducerIdRequest {
        init(&self.name, 60_000).with_producer_id(self.id.into()).with_producer_epoch(self.epoch)
    }

    pub(crate) fn add(&self, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(request::topic_name(topic));
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.to_vec())])
    }

    pub(crate) fn add_group(&self, group: &GroupId) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone())
    }

    /// To partition 0.
    pub(crate) fn produce(&self, topic: &Topic, batch: Batch, sequence: i32) -> ProduceRequest {
        let batch = batch.by(self.id, self.epoch, sequence).set(batch::ATTRIBUTES, [0, 0x10]);
        request::produce(topic, batch).with_transactional_id(Some(self.name.clone()))
    }

    /// For partition 0, from outside the group.
    pub(crate) fn commit(
        &self,
        group: &GroupId,
        topic: &Topic,
        offset: i64,
    ) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic =
            TxnOffsetCommitRequestTopic::default().with_name(request::topic_name(&topic.name));
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.name.clone())
            .with_group_id(group.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    pub(crate) fn end(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }

    pub(crate) fn describe(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().with_transactional_ids(vec![self.name.clone()])
    }
}
