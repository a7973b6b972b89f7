//! Replays committed entries into the image, publishes it, and takes its snapshots.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder};
use ottla_controller::{Delta, Image, Record, Release, ReplayError};

use crate::QuorumError;
use crate::contents::entry_bytes;
use crate::engine::{Entry, LogId, Records, Snapshot, SnapshotMeta, StoredMembership, Types};
use crate::publisher::ImagePublisher;
use crate::store::Store;

/// About what a snapshot spends on each partition.
const PARTITION_BYTES: usize = 32;

/// About what it spends on each deleted topic or moved replica that is remembered.
const REMOVAL_BYTES: usize = 20;

/// Lives in memory. At start-up openraft refills it from the snapshot and the log.
pub(crate) struct StateMachine {
    store: Store,
    publisher: Arc<ImagePublisher>,
    /// A record past its format levels stops the node.
    release: Release,
    image: Arc<Image>,
    applied: SnapshotMeta,
    bytes_since_snapshot: usize,
    min_bytes_between_snapshots: usize,
}

impl StateMachine {
    pub(crate) fn new(
        store: Store,
        publisher: Arc<ImagePublisher>,
        release: Release,
        min_bytes_between_snapshots: usize,
    ) -> Self {
        Self {
            store,
            publisher,
            release,
            image: Arc::default(),
            applied: SnapshotMeta::default(),
            bytes_since_snapshot: 0,
            min_bytes_between_snapshots,
        }
    }

    fn apply_entry(&mut self, entry: Entry) -> io::Result<()> {
        self.bytes_since_snapshot += entry_bytes(&entry);
        let Entry { log_id, payload } = entry;
        let mut delta = Delta::default();
        match payload {
            EntryPayload::Blank => self.publisher.on_blank(log_id.index),
            EntryPayload::Membership(members) => {
                self.applied.last_membership = StoredMembership::new(Some(log_id), members);
            }
            EntryPayload::Normal(records) => {
                let replayed = self.change_image(&records, Image::replay);
                delta =
                    replayed.map_err(|why| self.fail(format!("entry {}: {why}", log_id.index)))?;
            }
        }
        self.applied.last_log_id = Some(log_id);
        self.publish(delta);
        Ok(())
    }

    fn change_image(
        &mut self,
        records: &Records,
        change: fn(&mut Image, &[Record], &mut Delta) -> Result<(), ReplayError>,
    ) -> Result<Delta, String> {
        let records = records.decode(&self.release).map_err(|error| error.to_string())?;
        let mut delta = Delta::default();
        change(Arc::make_mut(&mut self.image), &records, &mut delta)
            .map_err(|error| error.to_string())?;
        Ok(delta)
    }

    fn publish(&self, delta: Delta) {
        self.publisher.publish(self.image.clone(), delta, self.applied.last_log_id.next_index());
    }

    /// Committed records cannot be skipped: the image would be one that the cluster never had.
    fn fail(&self, why: String) -> io::Error {
        self.store.fail(QuorumError::Unusable { path: self.store.path.clone(), why })
    }

    /// Waiting until the log is as large as the image keeps the cost of snapshots in proportion to
    /// what is written, and start-up in proportion to the image.
    fn snapshot_is_due(&self) -> bool {
        let image_bytes = self.image.partition_count() * PARTITION_BYTES
            + self.image.removal_count() * REMOVAL_BYTES;
        self.bytes_since_snapshot >= image_bytes.max(self.min_bytes_between_snapshots)
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Records;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.apply_entry(entry)?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        if force || self.snapshot_is_due() { Some(self.get_snapshot_builder().await) } else { None }
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        self.bytes_since_snapshot = 0;
        let (store, image) = (self.store.clone(), self.image.clone());
        SnapshotBuilder { store, image, meta: self.applied.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, records: Records) -> io::Result<()> {
        let restored = self.change_image(&records, Image::restore);
        let delta = restored.map_err(|why| self.fail(format!("the snapshot: {why}")))?;
        self.store.install_snapshot(Snapshot { meta: meta.clone(), snapshot: records }).await?;
        self.applied = meta.clone();
        self.bytes_since_snapshot = 0;
        self.publish(delta);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.store.read(|contents| contents.snapshot.clone()).map(Arc::unwrap_or_clone))
    }
}

/// Holds an image still while the state machine moves on.
pub(crate) struct SnapshotBuilder {
    store: Store,
    image: Arc<Image>,
    meta: SnapshotMeta,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Records;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (image, meta) = (self.image.clone(), self.meta.clone());
        let records = self.store.pool.run(move || Records::encode(&image.snapshot())).await;
        let snapshot = Snapshot { meta, snapshot: records };
        self.store.save_snapshot(snapshot.clone()).await.map(|()| snapshot)
    }
}
