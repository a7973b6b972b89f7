//! A broker's lifecycle: registration, unfencing, controlled shutdown, and the mark of a clean one.

use std::sync::Arc;

use ottla_controller::{Decision, Image, Registration};
use ottla_ids::{BrokerEpoch, NodeId};
use ottla_network::Pool;
use ottla_storage::{ErrorKind, Folder};

use super::error::Cause;
use crate::partitions::{LastRun, Partitions, StoredLogEnd};
use ottla_quorum::{Quorum, QuorumError};

/// Holds the epoch of the last run that ended with every log synced. It is never deleted: the next
/// registration outdates it.
const CLEAN_FILE: &str = "clean-shutdown";
const MAGIC: [u8; 4] = *b"OTCS";
const VERSION: u16 = 1;
/// Holds that epoch again, and where each log ended.
const ENDS_FILE: &str = "clean-shutdown.logs";
const ENDS_MAGIC: [u8; 4] = *b"OTCL";
/// Holds the epoch of the latest run. It lies outside the metadata, and so shows up an older copy
/// of that.
const RUN_FILE: &str = "broker-epoch";
const RUN_MAGIC: [u8; 4] = *b"OTBE";

#[derive(Clone)]
pub(super) struct Lifecycle {
    quorum: Quorum,
    node: NodeId,
    pub(super) epoch: BrokerEpoch,
    /// The directory of the metadata log.
    home: Folder,
    pool: Pool,
}

impl Lifecycle {
    /// Waits for as long as the cluster has no controller. The node is then fenced.
    pub(super) async fn register(
        quorum: &Quorum,
        mut registration: Registration,
        home: Folder,
        pool: Pool,
    ) -> Result<(Self, LastRun), Cause> {
        let read = |name, magic| {
            let data_dir = home.clone();
            pool.run(move || data_dir.read_state(name, magic, VERSION))
        };
        let (mark, ends) = match (read(CLEAN_FILE, MAGIC).await, read(ENDS_FILE, ENDS_MAGIC).await)
        {
            (Err(error), _) | (_, Err(error)) if error.kind() == ErrorKind::Damaged => {
                tracing::warn!("{error}; the last run counts as a crash");
                (None, None)
            }
            (mark, ends) => (mark?, ends?),
        };
        let epoch = mark.and_then(decode_epoch);
        registration.clean_epoch = epoch.map(BrokerEpoch::new);
        let node = registration.node;
        let last_epoch = quorum.image().broker(node).map(|own| own.epoch().get());
        let ends = ends.map(|bytes| postcard::from_bytes::<(i64, Vec<StoredLogEnd>)>(&bytes));
        let last_run = match ends {
            _ if quorum.is_from_older_copy() => LastRun::Restored,
            _ if epoch != last_epoch => LastRun::Unclean,
            None => LastRun::Clean(None),
            Some(Ok((listed, ends))) if Some(listed) == epoch => LastRun::Clean(Some(ends)),
            Some(_) => LastRun::Restored,
        };
        let stored_epoch = read(RUN_FILE, RUN_MAGIC).await.unwrap_or_else(|error| {
            tracing::warn!("{error}; an older copy of the metadata may go unnoticed");
            None
        });
        let stored_epoch = stored_epoch.and_then(decode_epoch).map(BrokerEpoch::new);
        let epoch = quorum.register(registration, stored_epoch).await?;
        let (data_dir, bytes) = (home.clone(), epoch.get().to_be_bytes());
        let store = move || data_dir.write_state(RUN_FILE, RUN_MAGIC, VERSION, &bytes);
        // A full disk must not keep the node from starting.
        if let Err(error) = pool.run(store).await {
            tracing::warn!("the broker epoch was not stored: {error}");
        }
        Ok((Self { quorum: quorum.clone(), node, epoch, home, pool }, last_run))
    }

    /// Lets the node lead and join ISRs. It must have acted on the metadata that fenced it.
    pub(super) async fn unfence(&self) -> Result<(), Cause> {
        let (node, epoch) = (self.node, self.epoch);
        let is_latest = self
            .quorum
            .submit_until_answered(move |image| image.unfence_broker(node, epoch))
            .await?;
        if is_latest { Ok(()) } else { Err(Cause::Replaced(node)) }
    }

    /// Unfences the node whenever the controller has given it up for gone.
    pub(super) async fn stay_unfenced(self, partitions: Arc<Partitions>) -> Cause {
        loop {
            let (position, image) = (partitions.position(), partitions.image());
            let own = image.broker(self.node).filter(|broker| broker.epoch() == self.epoch);
            if own.is_none_or(|broker| broker.is_fenced()) {
                tracing::warn!("the controller took this node to be gone; it rejoins");
                if let Err(cause) = self.unfence().await {
                    return cause;
                }
            }
            let next = self.quorum.position().max(position + 1);
            if partitions.reconciled(next).await.is_err() {
                return QuorumError::Stopped.into();
            }
        }
    }

    /// Gives the node's leaderships to others, and waits until it has acted on that itself.
    pub(super) async fn controlled_shutdown(&self, partitions: &Partitions) -> bool {
        let handed_over = self.quorum.while_leaving(async {
            self.tell(Image::stop_broker).await.ok()?;
            partitions.reconciled(self.quorum.position()).await.ok()
        });
        let is_done = handed_over.await.flatten().is_some();
        if !is_done {
            tracing::warn!(
                "stopping without a controlled shutdown, as the cluster has no controller"
            );
        }
        is_done
    }

    /// Says that the node no longer serves. Failing that, the controller finds out by itself.
    pub(super) async fn leave(&self) {
        let _left = self.quorum.while_leaving(self.tell(Image::fence_broker)).await;
        self.quorum.resign().await;
    }

    /// Only once every log is synced, and nothing can write to one again.
    pub(super) async fn mark_clean(
        &self,
        ends: Vec<StoredLogEnd>,
    ) -> Result<(), ottla_storage::Error> {
        let (home, epoch) = (self.home.clone(), self.epoch.get());
        let write = move || {
            let ends = postcard::to_stdvec(&(epoch, ends)).expect("plain values always encode");
            home.write_state(ENDS_FILE, ENDS_MAGIC, VERSION, &ends)?;
            home.write_state(CLEAN_FILE, MAGIC, VERSION, &epoch.to_be_bytes())
        };
        self.pool.run(write).await
    }

    async fn tell(
        &self,
        command: fn(&Image, NodeId, BrokerEpoch) -> Decision<bool>,
    ) -> Result<bool, QuorumError> {
        let (node, epoch) = (self.node, self.epoch);
        self.quorum.submit_until_answered(move |image| command(image, node, epoch)).await
    }
}

fn decode_epoch(bytes: Vec<u8>) -> Option<i64> {
    bytes.try_into().ok().map(i64::from_be_bytes)
}
