//! One partition, `t-0`, and short ways to put faults and proposals to it.

use ottla_controller::{
    BrokerEpoch, Election, IsrChange, LogReport, Move, MoveLimits, Partition, Registration, Scope,
    Settings, TopicError, TopicId,
};
use ottla_ids::{LeaderEpoch, NodeId, Offset};

use crate::{Cluster, assigned, broker, nodes};

pub(crate) const MIN_ISR: &str = "min.insync.replicas";
pub(crate) const UNCLEAN: &str = "unclean.leader.election.enable";

impl Cluster {
    /// Five brokers, and a minimum ISR of 2.
    pub(crate) fn with_partition(replicas: &[i32]) -> Self {
        let mut cluster = Self::with_brokers(5);
        cluster.set(Scope::Cluster, MIN_ISR, "2");
        cluster.create(assigned("t", &[(0, replicas)])).unwrap();
        cluster
    }

    pub(crate) fn id(&self) -> TopicId {
        self.image.topic("t").unwrap().id()
    }

    pub(crate) fn partition(&self) -> &Partition {
        &self.image.topic("t").unwrap().partitions()[0]
    }

    /// The leader, and then the ISR, the eligible replicas and the survivors, as `1 / 1 / 23 / -`.
    pub(crate) fn state(&self) -> String {
        let it = self.partition();
        let digits = |nodes: &[NodeId]| {
            let mut digits: Vec<_> = nodes.iter().map(ToString::to_string).collect();
            digits.sort();
            if digits.is_empty() { "-".to_owned() } else { digits.concat() }
        };
        let (leader, last_known_elr) = (it.leader(), Vec::from_iter(it.last_known_elr()));
        [leader.as_slice(), it.isr(), it.elr(), &last_known_elr].map(digits).join(" / ")
    }

    pub(crate) fn broker_at_epoch(&self, node: i32) -> (NodeId, BrokerEpoch) {
        let node = NodeId::new(node);
        (node, self.image.broker(node).unwrap().epoch())
    }

    pub(crate) fn set(&mut self, scope: Scope, name: &str, value: &str) {
        let edit = |_: &Scope, (): &(), settings: &mut Settings| {
            settings.insert(name.to_owned(), value.to_owned());
            Ok::<_, TopicError>(())
        };
        self.run(|image| image.alter_settings(&[(scope, ())], edit)).remove(0).unwrap();
    }

    pub(crate) fn fence(&mut self, all: &[i32]) {
        for &node in all {
            let (node, epoch) = self.broker_at_epoch(node);
            assert!(self.run(|image| image.fence_broker(node, epoch)));
        }
    }

    pub(crate) fn unfence(&mut self, node: i32) {
        let (node, epoch) = self.broker_at_epoch(node);
        assert!(self.run(|image| image.unfence_broker(node, epoch)));
    }

    pub(crate) fn stop(&mut self, node: i32) {
        let (node, epoch) = self.broker_at_epoch(node);
        assert!(self.run(|image| image.stop_broker(node, epoch)));
    }

    pub(crate) fn restart_after_crash(&mut self, node: i32) {
        self.start(broker(node, &[1]));
    }

    pub(crate) fn restart_cleanly(&mut self, node: i32) {
        self.start(Registration {
            clean_epoch: Some(self.broker_at_epoch(node).1),
            ..broker(node, &[1])
        });
    }

    pub(crate) fn proposal(&self, isr: &[i32]) -> IsrChange {
        IsrChange {
            topic: self.id(),
            index: 0,
            leader_epoch: self.partition().leader_epoch(),
            partition_epoch: self.partition().partition_epoch(),
            isr: isr.iter().map(|&node| self.broker_at_epoch(node)).collect(),
        }
    }

    /// As the present leader.
    pub(crate) fn deliver(&mut self, change: IsrChange) {
        let (node, epoch) = self.broker_at_epoch(self.partition().leader().unwrap().get());
        self.run(|image| image.alter_isr(node, epoch, &[change]));
    }

    pub(crate) fn propose(&mut self, isr: &[i32]) {
        self.deliver(self.proposal(isr));
    }

    pub(crate) fn log_report(&self, last_epoch: i32, end: i64) -> LogReport {
        LogReport {
            is_stale: false,
            topic: self.id(),
            index: 0,
            leader_epoch: self.partition().leader_epoch(),
            last_epoch: Some(LeaderEpoch::new(last_epoch)),
            end: Offset::new(end),
        }
    }

    pub(crate) fn report(&mut self, node: i32, last_epoch: i32, end: i64) {
        let ((node, epoch), report) =
            (self.broker_at_epoch(node), self.log_report(last_epoch, end));
        assert!(self.partition().awaits_log_from(node));
        self.run(|image| image.report_logs(node, epoch, &[report]));
    }

    pub(crate) fn abandon(&mut self, node: i32) {
        let ((node, epoch), topic) = (self.broker_at_epoch(node), self.id());
        self.run(|image| image.abandon_replicas(node, epoch, &[(topic, 0)]));
    }

    pub(crate) fn elect(&mut self, election: Election) -> Result<(), TopicError> {
        self.run(|image| image.elect_leaders(election, &[("t", 0)])).remove(0)
    }

    pub(crate) fn reassign(&mut self, target: Option<&[i32]>) -> Result<(), TopicError> {
        let limits = MoveLimits { max_partitions: self.max_partitions, may_change_factor: true };
        let moves = [Move { topic: "t".to_owned(), index: 0, target: target.map(nodes) }];
        self.run(|image| image.reassign(&moves, limits)).remove(0)
    }
}
