//! Taking partitions on and letting them go, whichever protocol has decided it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Group;
use crate::consumer::event::Notice;
use crate::consumer::ledger::Stage;
use crate::consumer::message::Claim;
use crate::fetch::Place;
use crate::{Assigned, Event, Revoking, TopicPartition};

pub(super) type Partitions = BTreeSet<TopicPartition>;

impl Group {
    pub(super) fn owned(&self) -> Partitions {
        self.lock().claims.keys().cloned().collect()
    }

    /// Starts to read those of `target` that are new, from where the group had got to.
    pub(super) async fn assign(self: &Arc<Self>, target: &Partitions) {
        let added = target - &self.owned();
        let mut committed = loop {
            match self.fetch_offsets(&added).await {
                Ok(committed) => break committed,
                Err(error) => self.post(Notice::Error(self.about(error))),
            }
            sleep(self.options.heartbeat_interval).await;
        };
        let claim = |partition: TopicPartition| {
            let position = committed.remove(&partition);
            let stored = position.map(|position| position.offset);
            let claim = Arc::new(Claim::new(partition.clone(), stored, Arc::downgrade(self)));
            self.lock().claims.insert(partition.clone(), claim.clone());
            self.source.add(
                partition,
                claim.clone(),
                position.map_or(self.start.into(), Place::At),
                None,
                true,
            );
            claim
        };
        let claims = added.into_iter().map(claim).collect();
        self.post(Notice::Event(Event::Assigned(Assigned::new(claims, self.source.clone()))));
    }

    /// Lets go of all but `kept`, once the application is done with them and that is committed.
    /// Tells whether there were any.
    pub(super) async fn revoke_all_but(&self, kept: &Partitions) -> bool {
        let mut claims = self.claims();
        claims.retain(|claim| !kept.contains(&claim.partition));
        if claims.is_empty() {
            return false;
        }
        let partitions = self.stop_delivering(&claims, Stage::Revoking);
        let (_released, release) = oneshot::channel();
        self.post(Notice::Event(Event::Revoking(Revoking { partitions, _released })));
        let application = async {
            if self.notices.wants_events.load(Ordering::Relaxed) {
                let _dropped = release.await;
            }
            for claim in &claims {
                self.settled(claim).await;
            }
        };
        let patience = self.options.revoke_timeout.min(self.options.max_poll_interval / 2);
        if timeout(patience, application).await.is_err() {
            tracing::warn!(
                "messages were still open after {patience:?}, and go to their partitions' next owners too"
            );
        }
        if let Err(error) = self.commit(&claims).await {
            tracing::warn!("{error}");
        }
        self.forget(&claims);
        true
    }

    /// The member is out of the group, or may be.
    pub(super) fn lose_all(&self) {
        let claims = self.claims();
        if !claims.is_empty() {
            let partitions = self.forget(&claims);
            self.post(Notice::Event(Event::Lost(partitions)));
        }
    }

    async fn settled(&self, claim: &Claim) {
        loop {
            let woken = self.has_settled.notified();
            let has_open = {
                let mut ledger = claim.lock();
                ledger.is_watched = true;
                ledger.has_open()
            };
            if !has_open {
                return;
            }
            woken.await;
        }
    }

    fn forget(&self, claims: &[Arc<Claim>]) -> Vec<TopicPartition> {
        let partitions = self.stop_delivering(claims, Stage::Gone);
        let unstored = claims.iter().find(|claim| claim.lock().uncommitted().is_some());
        if let Some(claim) = unstored.filter(|_| !self.options.is_transactional) {
            tracing::warn!(partition = %claim.partition, "went before its offset was stored, so records will come again");
            self.lock().unstored = Some(claim.partition.clone());
        }
        self.lock().claims.retain(|partition, _| partitions.binary_search(partition).is_err());
        partitions
    }

    fn stop_delivering(&self, claims: &[Arc<Claim>], stage: Stage) -> Vec<TopicPartition> {
        claims.iter().for_each(|claim| claim.lock().stage = stage);
        let partitions = Partitions::from_iter(claims.iter().map(|claim| claim.partition.clone()));
        self.source.remove(&partitions);
        partitions.into_iter().collect()
    }
}
