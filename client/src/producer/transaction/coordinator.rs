//! The requests about a transactional id. A method whose name starts with `try_` makes one attempt.

use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use ottla_protocol::add_offsets_to_txn::AddOffsetsToTxnRequest;
use ottla_protocol::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddedTopic};
use ottla_protocol::end_txn::EndTxnRequest;
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use ottla_protocol::{ErrorCode, Request, Str};

use crate::cluster::CoordinatorKind;
use crate::connection::Connection;
use crate::error::quoted;
use crate::topic_partition::by_topic;
use crate::{Client, Error, Result, TopicPartition};

/// A producer as its coordinator knows it. A greater epoch fences it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProducerIdAndEpoch {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

pub(crate) struct Coordinator {
    client: Client,
    pub(crate) id: Str,
    /// Whether this is version 2 of the protocol, in which each transaction has an epoch of its own
    /// and takes in whatever is written to.
    pub(crate) bumps_epochs: bool,
    node: Mutex<Option<i32>>,
}

impl Coordinator {
    pub(crate) async fn find(client: &Client, id: &str) -> Result<Self> {
        if id.is_empty() {
            return Err(Error::config("the transactional id is empty"));
        }
        let (client, id) = (client.clone(), Str::copy_of(id));
        let this = Self { client, id, bumps_epochs: false, node: Mutex::default() };
        let retry = this.client.retry("find the coordinator");
        let connection = retry.run(|| this.try_connect()).await.map_err(|it| this.about(it))?;
        Ok(Self { bumps_epochs: connection.bumps_epochs(), ..this })
    }

    /// InitProducerId: aborts what is open, and gives a new epoch. With `current`, it fails instead
    /// of fencing a newer producer.
    pub(crate) async fn init(
        &self,
        timeout: Duration,
        current: Option<ProducerIdAndEpoch>,
    ) -> Result<ProducerIdAndEpoch> {
        let request = InitProducerIdRequest {
            transactional_id: Some(self.id.clone()),
            transaction_timeout_ms: timeout.as_millis() as i32,
            producer_id: current.map_or(-1, |it| it.id),
            producer_epoch: current.map_or(-1, |it| it.epoch),
            ..Default::default()
        };
        // Before version 3 the current id and epoch are not sent, and the request would fence the
        // transactional id's new holder.
        let lowest = if current.is_some() { 3 } else { 0 };
        let attempt = || self.try_call(lowest..=5, &request, |reply| reply.error_code);
        let reply = self.client.retry("get a producer id").run(attempt).await?;
        Ok(ProducerIdAndEpoch { id: reply.producer_id, epoch: reply.producer_epoch })
    }

    /// EndTxn. Gives the id and epoch for the next transaction.
    pub(super) async fn end(
        &self,
        id_and_epoch: ProducerIdAndEpoch,
        commits: bool,
    ) -> Result<ProducerIdAndEpoch> {
        let request = EndTxnRequest {
            transactional_id: self.id.clone(),
            producer_id: id_and_epoch.id,
            producer_epoch: id_and_epoch.epoch,
            committed: commits,
        };
        let versions = if self.bumps_epochs { 5..=5 } else { 0..=4 };
        let attempt = || self.try_call(versions.clone(), &request, |reply| reply.error_code);
        let reply =
            self.client.retry(if commits { "commit" } else { "abort" }).run(attempt).await?;
        let next = ProducerIdAndEpoch { id: reply.producer_id, epoch: reply.producer_epoch };
        Ok(if self.bumps_epochs { next } else { id_and_epoch })
    }

    /// Lets the transaction commit offsets for `group`.
    pub(crate) async fn add_group(
        &self,
        id_and_epoch: ProducerIdAndEpoch,
        group: &Str,
    ) -> Result<()> {
        if self.bumps_epochs {
            return Ok(());
        }
        let request = AddOffsetsToTxnRequest {
            transactional_id: self.id.clone(),
            producer_id: id_and_epoch.id,
            producer_epoch: id_and_epoch.epoch,
            group_id: group.clone(),
        };
        let attempt = || self.try_call(0..=4, &request, |reply| reply.error_code);
        self.client.retry("add the group to the transaction").run(attempt).await.map(drop)
    }

    pub(in crate::producer) async fn try_add_partitions(
        &self,
        id_and_epoch: ProducerIdAndEpoch,
        partitions: &[TopicPartition],
    ) -> Result<()> {
        let topics = by_topic(partitions.iter().map(|it| (it, it.partition())));
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.id.clone(),
            v3_and_below_producer_id: id_and_epoch.id,
            v3_and_below_producer_epoch: id_and_epoch.epoch,
            v3_and_below_topics: topics
                .map(|(name, partitions)| AddedTopic { name, partitions })
                .collect(),
            ..Default::default()
        };
        let added = self.try_call(0..=3, &request, |reply| {
            let results = reply.results_by_topic_v3_and_below.iter();
            let mut codes =
                results.flat_map(|it| &it.results_by_partition).map(|it| it.partition_error_code);
            let blameless = [ErrorCode::NONE, ErrorCode::OPERATION_NOT_ATTEMPTED];
            codes.find(|code| !blameless.contains(code)).unwrap_or_default()
        });
        added.await.map(drop).map_err(|error| error.written(false))
    }

    pub(crate) fn about(&self, error: Error) -> Error {
        error.context(format_args!("transactional id {}", quoted(&self.id)))
    }

    async fn try_call<R: Request>(
        &self,
        versions: RangeInclusive<i16>,
        request: &R,
        code_of: impl FnOnce(&R::Response) -> ErrorCode,
    ) -> Result<R::Response> {
        let connection = self.try_connect().await?;
        // Forget the coordinator until it has answered, so that any failure looks it up again.
        let node = self.node().take();
        let version = connection.version::<R>(versions)?;
        let reply = connection.send(version, request, Duration::ZERO).await?;
        // The early versions have no code of their own for a fenced producer.
        let is_early = version < if R::KEY == InitProducerIdRequest::KEY { 4 } else { 2 };
        let code = match code_of(&reply) {
            ErrorCode::INVALID_PRODUCER_EPOCH if is_early => ErrorCode::PRODUCER_FENCED,
            code => code,
        };
        // A coordinator says these also of a record that it has appended, and that may yet commit.
        let is_in_doubt = matches!(
            code,
            ErrorCode::NOT_COORDINATOR
                | ErrorCode::COORDINATOR_NOT_AVAILABLE
                | ErrorCode::REQUEST_TIMED_OUT
                | ErrorCode::UNKNOWN_SERVER_ERROR
        );
        *self.node() = node.filter(|_| !is_in_doubt);
        Error::check(code, None).map_err(|it| it.at(connection.endpoint()).written(is_in_doubt))?;
        Ok(reply)
    }

    async fn try_connect(&self) -> Result<Connection> {
        let known = self.node().take();
        let node = match known {
            Some(node) => node,
            None => self.client.find_coordinator(CoordinatorKind::Transaction, &self.id).await?,
        };
        let connection = self.client.connection(node).await?;
        *self.node() = Some(node);
        Ok(connection)
    }

    fn node(&self) -> MutexGuard<'_, Option<i32>> {
        self.node.lock().expect("nothing panics under it")
    }
}
