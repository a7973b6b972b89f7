//! The transaction coordinator, as handlers see it.
//!
//! Coordinators and the leaders of partitions have two things to say to each other. A leader has a
//! partition [enlisted](verify) before it takes a transaction's first batch, and a coordinator's
//! [courier] brings it the marker. Between nodes both go over a [link] to a [session].

mod courier;
mod eviction;
mod host;
mod link;
mod scribe;
mod session;
mod verify;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use courier::Courier;
pub(crate) use host::Listed;
use host::{Granted, Request, Shared, TransactionShard};
use link::Links;
use ottla_controller::Image;
use ottla_coordinator::transaction::{Command, Grant, Producer, Transaction};
use ottla_ids::NodeId;
use ottla_protocol::{ErrorCode, Str};
use ottla_record::Marker;
pub(super) use scribe::Marking;
use scribe::Scribe;
use tokio::time::timeout;
pub(crate) use verify::VerifyError;

use super::{GroupCoordinator, Shards, send};
use crate::config::Config;
use crate::partitions::Partitions;
use ottla_peer::Peers;
use ottla_quorum::Quorum;

/// How long a command or a marker may take. The asker is then told to try again.
const PATIENCE: Duration = Duration::from_secs(5);

/// A handle on the transactions that this node coordinates, for use from any runtime.
#[derive(Clone)]
pub(crate) struct TransactionCoordinator(Arc<Inner>);

struct Inner {
    shards: Shards<TransactionShard>,
    /// To other coordinators. They are not the courier's, since an enlistment may wait for markers.
    links: Links,
    scribe: Scribe,
}

impl TransactionCoordinator {
    pub(crate) fn new(
        partitions: Arc<Partitions>,
        quorum: Quorum,
        peers: Peers,
        groups: GroupCoordinator,
        config: &Config,
    ) -> Self {
        let scribe = Scribe { partitions: partitions.clone(), groups };
        let courier = Courier {
            node: config.node_id,
            quorum: quorum.clone(),
            links: Links::new(peers.clone()),
            scribe: scribe.clone(),
        };
        let shared = Shared::new(partitions.clone(), courier, config);
        let shards = Shards::new(config.node_id, partitions, quorum, shared);
        Self(Arc::new(Inner { shards, links: Links::new(peers), scribe }))
    }

    /// Does the coordinator's work, on the current runtime. Never returns.
    pub(crate) async fn run(self) {
        tokio::join!(self.0.shards.run(), eviction::run(&self.0.shards));
    }

    /// The share of `max.transactional.ids.per.node` that is in use.
    pub(crate) fn id_usage(&self) -> f64 {
        let shared = &self.0.shards.shared;
        shared.id_count() as f64 / shared.max_ids as f64
    }

    /// The same for the limit on the partitions of open transactions.
    pub(crate) fn partition_usage(&self) -> f64 {
        self.0.shards.shared.partition_usage()
    }

    /// The node that coordinates `id`, if the topic of transactions exists and that partition is led.
    pub(crate) fn coordinator(image: &Image, id: &str) -> Option<NodeId> {
        Shards::<TransactionShard>::home_of(image, id)?.1
    }

    /// When the time is up the command may still take effect, as the client's retry would.
    pub(crate) async fn ask(&self, id: &str, command: Command) -> Result<Grant, ErrorCode> {
        Ok(self.ask_current(id, command).await?.grant)
    }

    /// `None` if the id is not known.
    pub(crate) async fn describe(&self, id: &str) -> Result<Option<Transaction>, ErrorCode> {
        self.confirm_leaderships().await?;
        let mailbox = self.0.shards.mailbox_of(id).await;
        send(mailbox, |answer| Request::Describe(Str::copy_of(id), answer)).await.await
    }

    /// Fails unless every shard answers, since a partial list would pass for the whole.
    pub(crate) async fn list(&self) -> Result<Vec<Listed>, ErrorCode> {
        self.confirm_leaderships().await?;
        let lists = self.0.shards.ask_all(Request::List).await;
        Ok(lists.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    /// Writes an operator's marker to a partition that this node leads.
    pub(crate) async fn mark(
        &self,
        (topic, index): (&str, i32),
        producer: Producer,
        marker: Marker,
    ) -> Result<(), ErrorCode> {
        let marking = Marking { producer, marker, leader_epoch: None, decided_at: None };
        self.0.scribe.write(topic, index, marking).await
    }

    /// An operator who is told that no coordinator has a transaction may abort one part of it.
    async fn confirm_leaderships(&self) -> Result<(), ErrorCode> {
        let confirmed = timeout(PATIENCE, self.0.shards.confirm_leaderships()).await;
        confirmed.unwrap_or(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }

    /// A coordinator that has been replaced without knowing it cannot record anything, but it could
    /// fence a healthy producer, or take the end of a new transaction for a repeat. So it makes
    /// sure of its post before it says either.
    async fn ask_current(&self, id: &str, command: Command) -> Result<Granted, ErrorCode> {
        let asking = async {
            let answer = self.submit(id, command.clone()).await;
            let is_final = match &answer {
                Ok(Granted { grant, .. }) if matches!(command, Command::End { .. }) => {
                    !grant.is_recorded
                }
                Ok(Granted { grant, .. }) => grant.includes.contains(&false),
                Err(code) => matches!(
                    *code,
                    ErrorCode::PRODUCER_FENCED
                        | ErrorCode::INVALID_PRODUCER_ID_MAPPING
                        | ErrorCode::INVALID_TXN_STATE
                ),
            };
            if is_final {
                self.0.shards.confirm_leaderships().await?;
                return self.submit(id, command).await;
            }
            answer
        };
        timeout(PATIENCE, asking).await.unwrap_or(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }

    async fn submit(&self, id: &str, command: Command) -> Result<Granted, ErrorCode> {
        let mailbox = self.0.shards.mailbox_of(id).await;
        send(mailbox, |answer| Request::Command(Str::copy_of(id), command, answer)).await.await?
    }
}
