//! Brokers coming and going, and what that does to their partitions.

use ottla_ids::{LeaderEpoch, NodeId};

use super::change_set::ChangeSet;
use super::partition_change::PartitionChangeBuilder;
use crate::broker::BrokerState;
use crate::record::Kind;
use crate::{Broker, BrokerEpoch, Decision, Image, Record, Registration, TopicError};

impl Image {
    /// Registers a broker whose process has just started, fenced and under a new broker epoch.
    ///
    /// Unless its last run ended cleanly, it may have lost the end of any log, and is no longer
    /// eligible to lead. A replica whose directory it lacks starts afresh in another, if the
    /// partition's records are held elsewhere.
    pub fn register_broker(&self, registration: Registration) -> Decision<BrokerEpoch> {
        let node = registration.node;
        let is_intact =
            registration.clean_epoch.is_some_and(|it| self.broker_at_epoch(node, it).is_some());
        let epoch = BrokerEpoch::new(self.last_broker_epoch.get().saturating_add(1));
        let broker = Broker { registration, epoch, state: BrokerState::STARTING };
        self.change_broker(node, Kind::Broker((&broker).into()), epoch, |builder| {
            builder.partition.offline.retain(|&offline| offline != node);
            builder.forget_report(node);
            if !is_intact {
                builder.move_to_last_known_elr(node);
            }
            if builder.is_lost(node) {
                builder.take_offline(node);
            }
        })
    }

    /// Pauses retention and compaction if `node` last ran under a later epoch than this metadata
    /// knows. The metadata is then an older copy, whose settings may delete newer records.
    pub fn check_last_run(&self, node: NodeId, last_run: Option<BrokerEpoch>) -> Decision<()> {
        match self.broker(node).is_some_and(|known| Some(known.epoch) < last_run) {
            true => self.pause_cleanup(),
            false => Decision { records: Vec::new(), reply: () },
        }
    }

    /// Raises the leader epochs of `node`'s partitions by some thousands, as a stopped quorum
    /// starts.
    ///
    /// Its metadata may be an older copy, and a broker that has yet to start may hold records of
    /// the next epochs. Were those used again, its log would pass for a prefix of the new leader's.
    pub fn skip_leader_epochs(&self, node: NodeId, random: u16) -> Decision<()> {
        let (skipped, mut change_set) = (4096 + i32::from(random % 4096), ChangeSet::new(self));
        change_set.revise_replicas_on(node, |PartitionChangeBuilder { partition, .. }| {
            // The upper half is left to elections, however often the cluster restarts.
            let epoch = partition.leader_epoch.get();
            if epoch < i32::MAX / 2 {
                partition.leader_epoch = LeaderEpoch::new(epoch + skipped);
            }
        });
        change_set.decide(())
    }

    /// Lets a broker that has caught up with the metadata lead and join ISRs, unless it is
    /// stopping.
    ///
    /// The reply is whether `epoch` is the broker's latest. If not, nothing changes.
    pub fn unfence_broker(&self, node: NodeId, epoch: BrokerEpoch) -> Decision<bool> {
        self.change_state(node, epoch, |it| it.is_fenced &= it.is_stopping)
    }

    /// Takes a broker that has gone silent out of every ISR, and elects others where it led.
    ///
    /// The reply is as for [`Image::unfence_broker`].
    pub fn fence_broker(&self, node: NodeId, epoch: BrokerEpoch) -> Decision<bool> {
        self.change_state(node, epoch, |it| it.is_fenced = true)
    }

    /// Takes a broker that is about to stop out of every ISR. Where no other replica is in sync,
    /// it goes on leading until one is, or until it is fenced.
    ///
    /// The reply is as for [`Image::unfence_broker`].
    pub fn stop_broker(&self, node: NodeId, epoch: BrokerEpoch) -> Decision<bool> {
        self.change_state(node, epoch, |it| it.is_stopping = true)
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
                return self.change_broker(
                    node,
                    Kind::RemoveBroker { node: node.get() },
                    Ok(()),
                    |_| (),
                );
            }
        };
        Decision { records: Vec::new(), reply: Err(error) }
    }

    fn change_state(
        &self,
        node: NodeId,
        epoch: BrokerEpoch,
        change: impl FnOnce(&mut BrokerState),
    ) -> Decision<bool> {
        let Some(broker) = self.broker_at_epoch(node, epoch) else {
            return Decision { records: Vec::new(), reply: false };
        };
        let mut state = broker.state;
        change(&mut state);
        if state == broker.state {
            return Decision { records: Vec::new(), reply: true };
        }
        let BrokerState { is_fenced, is_stopping } = state;
        let kind =
            Kind::BrokerState { node: node.get(), epoch: epoch.get(), is_fenced, is_stopping };
        self.change_broker(node, kind, true, |_| ())
    }

    /// Records `kind`, which is about `node`, and revises the partitions that it bears on.
    fn change_broker<T>(
        &self,
        node: NodeId,
        kind: Kind,
        reply: T,
        change: impl FnMut(&mut PartitionChangeBuilder),
    ) -> Decision<T> {
        Decision { records: vec![Record(kind)], reply }.then(self, |next| {
            let mut change_set = ChangeSet::new(next);
            if next.registered_defaults() == self.registered_defaults() {
                change_set.revise_replicas_on(node, change);
            } else {
                change_set.revise_all(change);
            }
            change_set.decide(())
        })
    }
}
