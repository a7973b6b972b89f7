//! The transaction coordinator, as handlers see it.
//!
//! Coordinators and the leaders of partitions have two things to say to each other. A leader
//! [verifies](verify) that a partition is in a transaction before it takes the first batch, and a
//! coordinator's [`MarkerSender`] has the leader's [`MarkerWriter`] end it. Between nodes both are
//! [calls].

mod calls;
mod eviction;
mod marker_sender;
mod marker_writer;
mod verify;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use marker_sender::MarkerSender;
use marker_writer::MarkerWriter;
use ottla_coordinator::runtime::{Shard, TxnMarker, Usage};
use ottla_coordinator::transaction::{
    Command, PreparedTransaction, Reply, Settings, Task, Transaction, TransactionMetadata,
    TransactionState,
};
use ottla_ids::{LeaderEpoch, ProducerId};
use ottla_network::{Host, Thread};
use ottla_peer::{Channels, Lane, Peers};
use ottla_protocol::{ErrorCode, Str};
use ottla_quorum::Quorum;
use tokio::sync::Notify;
use tokio::time::timeout;
pub(crate) use verify::VerifyError;

use super::GroupCoordinator;
use super::host::Coordinator;
use super::runtime::CoordinatorRuntime;
use crate::config::{Config, CoordinatorKind};
use crate::partitions::Partitions;

/// How long a command or a marker may take. Its sender is then told to try again.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// The open transactions of a node may have this many partitions for each id that it may hold.
const PARTITIONS_PER_ID: usize = 4;

/// A handle on the transactions that this node coordinates, for use from any thread.
#[derive(Clone)]
pub(crate) struct TransactionCoordinator(Arc<CoordinatorRuntime<Transactions>>);

struct Transactions {
    settings: Settings,
    marker_sender: MarkerSender,
    marker_writer: MarkerWriter,
    /// To other coordinators. A verification may wait for its producer's last markers, so on the
    /// markers' channel enough of them would leave no room for the very calls that they wait for.
    verification_channels: Channels,
    /// A producer has asked for an id while the node is nearly full.
    eviction_wanted: Notify,
}

/// As much of a transactional id as ListTransactions needs.
pub(crate) struct TransactionListing {
    pub(crate) id: Str,
    pub(crate) producer: ProducerId,
    pub(crate) state: TransactionState,
    pub(crate) started_ms: i64,
}

/// A reply, with the epoch of the coordinator that gave it.
struct EpochReply {
    reply: Reply,
    coordinator_epoch: LeaderEpoch,
}

impl TransactionCoordinator {
    pub(crate) fn new(
        host: Host,
        partitions: Arc<Partitions>,
        quorum: Quorum,
        peers: &Peers,
        groups: GroupCoordinator,
        config: &Config,
    ) -> Self {
        let marker_writer = MarkerWriter { partitions: partitions.clone(), groups };
        let coordinator = Transactions {
            settings: Settings {
                max_timeout: config.max_transaction_timeout,
                id_expiration: config.transactional_id_expiration,
            },
            marker_sender: MarkerSender {
                node: config.node_id,
                quorum: quorum.clone(),
                partitions: partitions.clone(),
                channels: Channels::new(peers, Lane::Transactions),
                local_writer: marker_writer.clone(),
            },
            marker_writer,
            verification_channels: Channels::new(peers, Lane::Transactions),
            eviction_wanted: Notify::new(),
        };
        let max_ids = config.max_transactional_ids;
        let limits = Usage { keys: max_ids, size: max_ids.saturating_mul(PARTITIONS_PER_ID) };
        Self(CoordinatorRuntime::new(coordinator, limits, host, partitions, quorum, config))
    }

    /// Adds the coordinator's threads to `threads`, in the order in which to stop them.
    pub(crate) async fn start(&self, threads: &mut Vec<Thread>) -> io::Result<()> {
        self.0.start(self.clone().run_eviction(), threads).await
    }

    /// The share of `max.transactional.ids.per.node` that is in use.
    pub(crate) fn id_usage(&self) -> f64 {
        self.0.usage.key_ratio()
    }

    /// The same for the limit on the partitions of open transactions.
    pub(crate) fn partition_usage(&self) -> f64 {
        self.0.usage.size_ratio()
    }

    /// When the time is up the command may still take effect, as the client's retry would.
    pub(crate) async fn execute(&self, id: &str, command: Command) -> Result<Reply, ErrorCode> {
        Ok(self.execute_as_leader(id, command).await?.reply)
    }

    /// `None` if the id is not known.
    pub(crate) async fn describe(
        &self,
        id: &str,
    ) -> Result<Option<TransactionMetadata>, ErrorCode> {
        self.confirm_leaderships().await?;
        let (shard, id) = (self.0.shard_of(id).await?, Str::copy_of(id));
        shard.read(move |shard, _| shard.get(&id)?.metadata().cloned()).await
    }

    /// Fails unless every shard answers, since a partial list would pass for the whole.
    pub(crate) async fn list(&self) -> Result<Vec<TransactionListing>, ErrorCode> {
        self.confirm_leaderships().await?;
        let lists = self.0.read_all(|shard, _| Vec::from_iter(listings(shard))).await;
        Ok(lists.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    /// Writes an operator's marker to a partition that this node leads.
    pub(crate) async fn write_marker(
        &self,
        topic: &str,
        index: i32,
        marker: TxnMarker,
    ) -> Result<(), ErrorCode> {
        self.0.coordinator.marker_writer.write(topic, index, marker, None).await
    }

    /// An operator who is told that no coordinator has a transaction may abort one part of it, so
    /// a coordinator that has been replaced must not say so.
    async fn confirm_leaderships(&self) -> Result<(), ErrorCode> {
        let confirmed = timeout(WRITE_TIMEOUT, self.0.confirm_leaderships()).await;
        confirmed.unwrap_or(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }

    /// A coordinator that has been replaced without knowing it cannot commit a record. But it could
    /// fence a healthy producer, or take the end of a new transaction for a retry. So before it
    /// gives such a reply, it confirms with the controller that it still leads, and decides again.
    async fn execute_as_leader(&self, id: &str, command: Command) -> Result<EpochReply, ErrorCode> {
        let executing = async {
            let result = self.submit(id, command.clone()).await;
            let is_harmful_if_stale = match &result {
                Ok(it) if matches!(command, Command::EndTxn { .. }) => !it.reply.is_recorded,
                Ok(it) => it.reply.includes.contains(&false),
                Err(code) => matches!(
                    *code,
                    ErrorCode::PRODUCER_FENCED
                        | ErrorCode::INVALID_PRODUCER_ID_MAPPING
                        | ErrorCode::INVALID_TXN_STATE
                ),
            };
            if is_harmful_if_stale {
                self.0.confirm_leaderships().await?;
                return self.submit(id, command).await;
            }
            result
        };
        timeout(WRITE_TIMEOUT, executing).await.unwrap_or(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }

    async fn submit(&self, id: &str, command: Command) -> Result<EpochReply, ErrorCode> {
        let shard = self.0.shard_of(id).await?;
        if matches!(command, Command::InitProducerId { .. }) && self.is_nearly_full() {
            self.0.coordinator.eviction_wanted.notify_one();
        }
        let reply = shard.submit(id, command).await?.wait().await.map_err(|error| error.code)?;
        Ok(EpochReply { reply, coordinator_epoch: shard.leader_epoch })
    }
}

impl Coordinator for Transactions {
    const KIND: &'static CoordinatorKind = CoordinatorKind::TRANSACTION;

    type Machine = Transaction;

    fn settings(&self) -> Settings {
        self.settings
    }

    async fn perform(&self, id: &Str, prepared: PreparedTransaction, epoch: LeaderEpoch) -> Task {
        self.marker_sender.send_all(id, prepared, epoch).await;
        Task::Complete
    }

    fn on_loaded(shard: &Shard<Transaction>) {
        for it in listings(shard).filter(|it| matches!(it.state, TransactionState::Prepare(_))) {
            let milestone = crate::milestone::INHERITED_TRANSACTIONS;
            tracing::debug!(milestone, id = ?it.id, "sending a transaction's markers again");
        }
    }
}

fn listings(shard: &Shard<Transaction>) -> impl Iterator<Item = TransactionListing> {
    shard.iter().filter_map(|(id, transaction)| {
        let &TransactionMetadata { producer, state, started_ms, .. } = transaction.metadata()?;
        Some(TransactionListing { id: id.clone(), producer: producer.id, state, started_ms })
    })
}
