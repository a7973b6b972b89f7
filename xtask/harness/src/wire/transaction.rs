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
use super::{Connection, TIMEOUT, Topic, request};
use crate::wait_for;

/// What a transactional producer is known by. Its methods build requests, and send none.
#[derive(Clone, Debug)]
pub struct TxnProducer {
    /// The transactional id.
    pub name: TransactionalId,
    /// The producer id.
    pub id: i64,
    /// The producer epoch.
    pub epoch: i16,
}

/// InitProducerId, for the transactional id `name`.
pub fn init(name: &TransactionalId, timeout_ms: i32) -> InitProducerIdRequest {
    let request = request::init_producer_id().with_transactional_id(Some(name.clone()));
    request.with_transaction_timeout_ms(timeout_ms)
}

impl Connection {
    /// Initializes the transactional id `name`, which fences its last producer, as soon as
    /// its coordinator is ready.
    pub fn txn_producer(&mut self, name: &str, timeout_ms: i32) -> Result<TxnProducer> {
        let name = TransactionalId(request::text(name));
        let find = FindCoordinatorRequest::default().with_key(name.0.clone()).with_key_type(1);
        wait_for("a transactional producer", 2 * TIMEOUT, || {
            self.call(3, &find)?;
            let given = self.call(4, &init(&name, timeout_ms))?;
            let (id, epoch) = (given.producer_id.0, given.producer_epoch);
            Ok((given.error_code == 0).then(|| TxnProducer { name: name.clone(), id, epoch }))
        })
    }
}

impl TxnProducer {
    /// The same producer in another epoch.
    pub fn at(&self, epoch: i16) -> Self {
        Self { epoch, ..self.clone() }
    }

    /// InitProducerId that asks for an epoch bump (KIP-360).
    pub fn renew(&self) -> InitProducerIdRequest {
        init(&self.name, 60_000).with_producer_id(self.id.into()).with_producer_epoch(self.epoch)
    }

    /// AddPartitionsToTxn, in the form of versions 0 to 3.
    pub fn add(&self, topic: &str, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(request::topic_name(topic));
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone())
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.to_vec())])
    }

    /// AddOffsetsToTxn.
    pub fn add_group(&self, group: &GroupId) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone())
    }

    /// Produce, of a transactional batch to partition 0.
    pub fn produce(&self, topic: &Topic, batch: Batch, sequence: i32) -> ProduceRequest {
        let batch = batch.by(self.id, self.epoch, sequence).set(batch::ATTRIBUTES, [0, 0x10]);
        request::produce(topic, batch).with_transactional_id(Some(self.name.clone()))
    }

    /// TxnOffsetCommit, for partition 0 and from outside the group.
    pub fn commit(&self, group: &GroupId, topic: &Topic, offset: i64) -> TxnOffsetCommitRequest {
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

    /// EndTxn: a commit or an abort.
    pub fn end(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }

    /// DescribeTransactions.
    pub fn describe(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().with_transactional_ids(vec![self.name.clone()])
    }
}
