//! Assigning, revoking and losing partitions, under either group protocol.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Group;
use crate::consumer::event::Notification;
use crate::consumer::message::Ownership;
use crate::consumer::offset_tracker::OwnershipState;
use crate::fetch::FetchPosition;
use crate::{Assigned, Event, Revoking, TopicPartition};

pub(super) type Partitions = BTreeSet<TopicPartition>;

impl Group {
    pub(super) fn owned(&self) -> Partitions {
        self.lock().ownerships.keys().cloned().collect()
    }

    /// Starts to read those of `target` that are new, from where the group had got to.
    pub(super) async fn assign(self: &Arc<Self>, target: &Partitions) {
        let added = target - &self.owned();
        let mut committed = loop {
            match self.fetch_offsets(&added).await {
                Ok(committed) => break committed,
                Err(error) => self.notify(Notification::Error(self.about(error))),
            }
            sleep(self.options.heartbeat_interval).await;
        };
        let ownership = |partition: TopicPartition| {
            let position = committed.remove(&partition);
            let offset = position.map(|position| position.offset);
            let ownership =
                Arc::new(Ownership::new(partition.clone(), offset, Arc::downgrade(self)));
            self.lock().ownerships.insert(partition.clone(), ownership.clone());
            self.buffer.add(
                partition,
                ownership.clone(),
                position.map_or(self.start.into(), FetchPosition::At),
                None,
                true,
            );
            ownership
        };
        let ownerships = added.into_iter().map(ownership).collect();
        self.notify(Notification::Event(Event::Assigned(Assigned::new(
            ownerships,
            self.buffer.clone(),
        ))));
    }

    /// Revokes all but `kept`, once the application is done with them and their offsets are
    /// committed. Returns whether there were any.
    pub(super) async fn revoke_all_but(&self, kept: &Partitions) -> bool {
        let mut ownerships = self.ownerships();
        ownerships.retain(|ownership| !kept.contains(&ownership.partition));
        if ownerships.is_empty() {
            return false;
        }
        let partitions = self.stop_delivering(&ownerships, OwnershipState::Revoking);
        let (_released, release) = oneshot::channel();
        self.notify(Notification::Event(Event::Revoking(Revoking { partitions, _released })));
        let application = async {
            if self.notifications.wants_events.load(Ordering::Relaxed) {
                let _dropped = release.await;
            }
            for ownership in &ownerships {
                self.settled(ownership).await;
            }
        };
        let limit = self.options.revoke_timeout.min(self.options.max_poll_interval / 2);
        if timeout(limit, application).await.is_err() {
            tracing::warn!(
                "messages were still open after {limit:?}, and go to their partitions' \
                 next owners too"
            );
        }
        if let Err(error) = self.commit(&ownerships).await {
            tracing::warn!("{error}");
        }
        self.forget(&ownerships);
        true
    }

    /// Drops every partition without a commit, since the member is out of the group, or may be.
    pub(super) fn lose_all(&self) {
        let ownerships = self.ownerships();
        if !ownerships.is_empty() {
            let partitions = self.forget(&ownerships);
            self.notify(Notification::Event(Event::Lost(partitions)));
        }
    }

    async fn settled(&self, ownership: &Ownership) {
        loop {
            let woken = self.has_settled.notified();
            let has_open = {
                let mut tracker = ownership.lock();
                tracker.is_watched = true;
                tracker.has_open()
            };
            if !has_open {
                return;
            }
            woken.await;
        }
    }

    fn forget(&self, ownerships: &[Arc<Ownership>]) -> Vec<TopicPartition> {
        let partitions = self.stop_delivering(ownerships, OwnershipState::Released);
        let uncommitted_loss =
            ownerships.iter().find(|ownership| ownership.lock().uncommitted().is_some());
        if let Some(ownership) = uncommitted_loss.filter(|_| !self.options.is_transactional) {
            tracing::warn!(
                partition = %ownership.partition,
                "lost before its offset was committed, so records will be delivered again"
            );
            self.lock().uncommitted_loss = Some(ownership.partition.clone());
        }
        self.lock().ownerships.retain(|partition, _| partitions.binary_search(partition).is_err());
        partitions
    }

    fn stop_delivering(
        &self,
        ownerships: &[Arc<Ownership>],
        state: OwnershipState,
    ) -> Vec<TopicPartition> {
        ownerships.iter().for_each(|ownership| ownership.lock().state = state);
        let partitions =
            Partitions::from_iter(ownerships.iter().map(|ownership| ownership.partition.clone()));
        self.buffer.remove(&partitions);
        partitions.into_iter().collect()
    }
}
