//! Brokers coming and going, and what that does to their partitions.

use ottla_ids::{LeaderEpoch, NodeId};

use super::draft::Draft;
use super::revision::Revision;
use crate::broker::Standing;
use crate::record::Kind;
use crate::{Broker, BrokerEpoch, Decision, Delta, Image, Record, Registration, TopicError};

impl Image {
    /// Registers a broker whose process has just started, fenced and under a new broker epoch.
    ///
    /// Unless its last run ended cleanly, it may have lost the end of any log, and is no longer
    /// eligible to lead. A replica whose directory it lacks starts afresh in another, if the
    /// partition's records are held elsewhere.
    pub fn register_broker(&self, registration: Registration) -> Decision<BrokerEpoch> {
        let node = registration.node;
        let is_intact = registration.clean_epoch.is_some_and(|it| self.run_of(node, it).is_some());
        let epoch = BrokerEpoch::new(self.last_broker_epoch.get().saturating_add(1));
        let broker = Broker { registration, epoch, standing: Standing::STARTING };
        self.change_brokers(Kind::Broker((&broker).into()), epoch, |draft| {
            draft.partition.offline.retain(|&offline| offline != node);
            draft.forget_report(node);
            if !is_intact {
                draft.distrust(node);
            }
            if draft.is_lost(node) {
                draft.take_offline(node);
            }
        })
    }

    /// Raises the leader epochs of `node`'s partitions by some thousands, as a stopped quorum starts.
    ///
    /// Its metadata may be an older copy, and a broker that has yet to start may hold records of the
    /// next epochs. Were those used again, its log would pass for a prefix of the new leader's.
    pub fn skip_leader_epochs(&self, node: NodeId, random: u16) -> Decision<()> {
        let (skipped, mut revision) = (4096 + i32::from(random % 4096), Revision::new(self));
        revision.revise_all(|Draft { partition, .. }| {
            // The upper half is left to elections, however often the cluster restarts.
            let epoch = partition.leader_epoch.get();
            if partition.replicas.contains(&node) && epoch < i32::MAX / 2 {
                partition.leader_epoch = LeaderEpoch::new(epoch + skipped);
            }
        });
        revision.decide(())
    }

    /// Lets a broker that has caught up with the metadata lead and join ISRs, unless it is stopping.
    ///
    /// The reply is whether `epoch` is the broker's latest. If not, nothing changes.
    pub fn unfence_broker(&self, node: NodeId, epoch: BrokerEpoch) -> Decision<bool> {
        self.change_standing(node, epoch, |it| it.is_fenced &= it.is_stopping)
    }

    /// Takes a broker that has gone silent out of every ISR, and elects others where it led.
    ///
    /// The reply is as for [`Image::unfence_broker`].
    pub fn fence_broker(&self, node: NodeId, epoch: BrokerEpoch) -> Decision<bool> {
        self.change_standing(node, epoch, |it| it.is_fenced = true)
    }

    /// Takes a broker that is about to stop out of every ISR. Where no other replica is in sync,
    /// it goes on leading until one is, or until it is fenced.
    ///
    /// The reply is as for [`Image::unfence_broker`].
    pub fn stop_broker(&self, node: NodeId, epoch: BrokerEpoch) -> Decision<bool> {
        self.change_standing(node, epoch, |it| it.is_stopping = true)
    }

    /// Forgets a broker that is fenced and keeps no replica, and its settings.
    pub fn unregister_broker(&self, node: NodeId) -> Decision<Result<(), TopicError>> {
        let error = match (self.broker(node), self.topics.load().replicas(node)) {
            (None, _) => TopicError::UnknownBroker(format!("The cluster has no broker {node}.")),
            (Some(_), kept @ 1..) => TopicError::InvalidRequest(format!(
                "Broker {node} still keeps {kept} replicas. Move them to other brokers first."
            )),
            (Some(broker), 0) if !broker.is_fenced() => {
                TopicError::InvalidRequest(format!("Broker {node} is running. Stop it first."))
            }
            (Some(_), 0) => {
                return self.change_brokers(
                    Kind::RemoveBroker { node: node.get() },
                    Ok(()),
                    |_| (),
                );
            }
        };
        Decision { records: Vec::new(), reply: Err(error) }
    }

    fn change_standing(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        change: impl FnOnce(&mut Standing),
    ) -> Decision<bool> {
        let Some(broker) = self.run_of(node, epoch) else {
            return Decision { records: Vec::new(), reply: false };
        };
        let mut standing = broker.standing;
        change(&mut standing);
        if standing == broker.standing {
            return Decision { records: Vec::new(), reply: true };
        }
        let Standing { is_fenced, is_stopping } = standing;
        let kind = Kind::Standing { node: node.get(), epoch: epoch.get(), is_fenced, is_stopping };
        self.change_brokers(kind, true, |_| ())
    }

    /// Records `kind`, and revises every partition in the light of it.
    fn change_brokers<T>(
        &self,
        kind: Kind,
        reply: T,
        change: impl FnMut(&mut Draft),
    ) -> Decision<T> {
        let (records, mut next) = (vec![Record(kind)], self.clone());
        if next.replay(&records, &mut Delta::default()).is_err() {
            // As before the founding. The caller's own replay will say why.
            return Decision { records, reply };
        }
        let mut revision = Revision::new(&next);
        revision.revise_all(change);
        revision.decide_after(records, reply)
    }
}
