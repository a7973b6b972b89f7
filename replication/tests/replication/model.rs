//! Three replicas and a small controller, with every message late, doubled or lost, and power cuts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ottla_replication::storage::SimDisk;
use ottla_replication::{
    AckFsync, Answer, Assignment, BrokerEpoch, CopyError, LeaderEpoch, NodeId, Offset, Position,
    Proposal, Replica, TruncationJob,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::fixtures::*;

const MAX_LAG: Duration = Duration::from_secs(10);

struct Node {
    disk: SimDisk,
    replica: Replica,
    broker_epoch: BrokerEpoch,
    truncation: Option<TruncationJob>,
    /// The writes that wait for the high watermark: their epoch, last offset and value.
    waiting: Vec<(LeaderEpoch, Offset, String)>,
}

#[derive(Clone)]
enum Message {
    Assignment(NodeId, Assignment),
    Position { to: NodeId, from: (NodeId, BrokerEpoch), position: Position },
    Answer(NodeId, BrokerEpoch, Answer<Vec<u8>>),
    Proposal(Proposal),
}

struct World {
    random: Xoshiro256PlusPlus,
    nodes: [Node; 3],
    messages: Vec<Message>,
    now: Instant,
    /// The controller's.
    truth: Assignment,
    /// Those that left the ISR while the high watermark could not move.
    eligible: Vec<NodeId>,
    acknowledged: BTreeMap<Offset, (LeaderEpoch, String)>,
    seen: BTreeMap<&'static str, usize>,
}

impl World {
    fn new(seed: u64) -> Self {
        let fsync = if seed.is_multiple_of(3) { AckFsync::Always } else { AckFsync::Auto };
        let truth = Assignment { fsync, ..assignment(0, &[A, B, C]) };
        let nodes = [A, B, C].map(|node| {
            let disk = SimDisk::new(seed + node.get() as u64);
            let mut replica = open(node, &disk);
            replica.assign(truth.clone());
            Node {
                disk,
                replica,
                broker_epoch: BROKER_EPOCH,
                truncation: None,
                waiting: Vec::new(),
            }
        });
        let (messages, eligible, acknowledged, seen) = Default::default();
        let (random, now) = (Xoshiro256PlusPlus::seed_from_u64(seed), Instant::now());
        Self { random, nodes, messages, now, truth, eligible, acknowledged, seen }
    }

    fn step(&mut self, with_faults: bool) {
        let id = NodeId::new(self.random.random_range(0..3));
        match self.random.random_range(0..if with_faults { 200 } else { 160 }) {
            0..80 => self.deliver(with_faults),
            80..120 => self.report(id),
            120..135 => sync(&mut self.node(id).replica),
            135..145 => self.end_truncation(id),
            145..155 => self.propose(id),
            155..160 => self.messages.push(Message::Assignment(id, self.truth.clone())),
            160..180 => self.write(id),
            180..193 => self.check_lag(id),
            193..195 => self.delete(id),
            195..198 => self.fence(id),
            _ => self.cut_power(id),
        }
        self.acknowledge();
        self.check_holders();
    }

    fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.get() as usize]
    }

    fn count(&mut self, event: &'static str) {
        *self.seen.entry(event).or_default() += 1;
    }

    fn write(&mut self, id: NodeId) {
        let (value, records) =
            (self.random.random::<u32>().to_string(), self.random.random_range(1..3));
        let node = self.node(id);
        let Ok(epoch) = node.replica.check_leading(None) else { return };
        write(&mut node.replica, &vec![&*value; records]);
        node.waiting.push((epoch, node.replica.log().end_offset() + -1, value));
    }

    fn delete(&mut self, id: NodeId) {
        let offset = self.node(id).replica.high_watermark() + -self.random.random_range(0..4);
        let _only_a_leader_does = self.node(id).replica.delete_records(Some(offset));
        finish_removal(&mut self.node(id).replica);
    }

    fn report(&mut self, id: NodeId) {
        let Node { replica, broker_epoch, .. } = self.node(id);
        let Some(position) = replica.position() else { return };
        let (to, from) = (replica.assignment().unwrap().leader.unwrap(), (id, *broker_epoch));
        self.messages.push(Message::Position { to, from, position });
    }

    fn check_lag(&mut self, id: NodeId) {
        self.now += MAX_LAG;
        let now = self.now;
        self.node(id).replica.check_lag(now, MAX_LAG);
    }

    fn propose(&mut self, id: NodeId) {
        let proposal = self.node(id).replica.propose(|_, _| true);
        self.messages.extend(proposal.map(Message::Proposal));
    }

    fn end_truncation(&mut self, id: NodeId) {
        let node = self.node(id);
        let Some(truncation) = node.truncation.take() else { return };
        node.replica.end_truncation(truncation.run()).unwrap();
        self.count("truncations");
    }

    fn deliver(&mut self, with_faults: bool) {
        if self.messages.is_empty() {
            return;
        }
        // Mostly a recent one, so that the replicas get somewhere and a few are very late.
        let reach = if self.random.random_ratio(1, 8) { usize::MAX } else { 2 };
        let len = self.messages.len();
        let message =
            self.messages.remove(self.random.random_range(len.saturating_sub(reach)..len));
        match self.random.random_range(0..20) {
            0 if with_faults => return,
            1 if with_faults => self.messages.insert(0, message.clone()),
            _ => {}
        }
        match message {
            Message::Assignment(to, new) => {
                let replica = &mut self.node(to).replica;
                if replica.assignment().is_none_or(|old| old.partition_epoch <= new.partition_epoch)
                {
                    replica.assign(new);
                }
            }
            Message::Position { to, from, position } => {
                let max_bytes = self.random.random_range(1..600);
                let answer = answer(&mut self.node(to).replica, from, &position, max_bytes);
                self.messages.extend(answer.ok().map(|it| Message::Answer(from.0, from.1, it)));
            }
            Message::Answer(to, broker_epoch, answer)
                if self.node(to).broker_epoch == broker_epoch =>
            {
                let node = self.node(to);
                match take(&mut node.replica, answer) {
                    Err(CopyError::MustTruncate(truncation)) => {
                        node.truncation = node.replica.begin_truncation(truncation)
                    }
                    Err(CopyError::Stale) => self.count("stale answers"),
                    outcome => outcome.unwrap(),
                }
            }
            Message::Answer(..) => {}
            Message::Proposal(proposal) => self.decide(proposal),
        }
    }

    fn decide(&mut self, proposal: Proposal) {
        if proposal.partition_epoch != self.truth.partition_epoch {
            return;
        }
        let mut in_sync = self.truth.in_sync.clone();
        if proposal
            .joining
            .iter()
            .all(|&(id, broker_epoch)| self.node(id).broker_epoch == broker_epoch)
        {
            self.count(if proposal.joining.is_empty() { "departures" } else { "joins" });
            in_sync = proposal.staying;
            in_sync.extend(proposal.joining.iter().map(|&(id, _)| id));
        }
        self.commit(in_sync, None);
    }

    fn fence(&mut self, id: NodeId) {
        self.commit(self.truth.in_sync.iter().copied().filter(|&it| it != id).collect(), None);
    }

    /// Unless the topic syncs, the replica is no longer trusted, so another one must be.
    fn cut_power(&mut self, id: NodeId) {
        let is_distrusted = self.truth.fsync != AckFsync::Always;
        if is_distrusted && self.holders().all(|holder| holder == id) {
            return;
        }
        let node = self.node(id);
        node.disk.power_cut();
        (node.truncation, node.broker_epoch) =
            (None, BrokerEpoch::new(node.broker_epoch.get() + 1));
        node.replica = open(id, &node.disk);
        node.waiting.clear();
        let others = self.truth.in_sync.iter().copied().filter(|&it| it != id).collect();
        self.truth.leader.take_if(|leader| *leader == id);
        self.commit(others, is_distrusted.then_some(id));
        let truth = self.truth.clone();
        self.node(id).replica.assign(truth);
    }

    fn commit(&mut self, in_sync: Vec<NodeId>, distrusted: Option<NodeId>) {
        self.eligible.extend(std::mem::replace(&mut self.truth.in_sync, in_sync));
        self.eligible.retain(|&id| !self.truth.in_sync.contains(&id) && Some(id) != distrusted);
        if !self.truth.leader.is_some_and(|leader| self.truth.in_sync.contains(&leader)) {
            if self.truth.in_sync.is_empty() {
                self.truth.in_sync.push(self.eligible.remove(0));
                self.count("elections of an eligible replica");
            }
            self.truth.leader = Some(self.truth.in_sync[0]);
            self.truth.leader_epoch = LeaderEpoch::new(self.truth.leader_epoch.get() + 1);
        }
        if self.truth.in_sync.len() >= self.truth.min_in_sync {
            self.eligible.clear();
        }
        self.truth.partition_epoch += 1;
        self.messages.extend([A, B, C].map(|id| Message::Assignment(id, self.truth.clone())));
    }

    fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.truth.in_sync.iter().chain(&self.eligible).copied()
    }

    fn acknowledge(&mut self) {
        for Node { replica, waiting, .. } in &mut self.nodes {
            waiting.retain(|(epoch, ..)| replica.check_leading(Some(*epoch)).is_ok());
            for (epoch, offset, value) in
                waiting.extract_if(.., |it| it.1 < replica.high_watermark())
            {
                assert_eq!(self.acknowledged.insert(offset, (epoch, value)), None, "at {offset}");
            }
        }
    }

    /// Whoever could be elected has the last acknowledged batch, and so all before it.
    fn check_holders(&self) {
        let Some((&offset, &(epoch, _))) = self.acknowledged.last_key_value() else { return };
        for id in self.holders() {
            let log = self.nodes[id.get() as usize].replica.log();
            let holds =
                log.end_offset() > offset && log.epoch_at(offset).is_none_or(|it| it == epoch);
            assert!(holds || log.is_lent(), "node {id} lacks offset {offset}");
        }
    }

    fn is_at_rest(&self) -> bool {
        let end = self.nodes[self.truth.leader.unwrap().get() as usize].replica.log().end_offset();
        self.truth.in_sync.len() == 3
            && self.nodes.iter().all(|Node { replica, .. }| {
                replica.assignment() == Some(&self.truth)
                    && (replica.high_watermark(), replica.log().end_offset()) == (end, end)
                    && !replica.log().is_lent()
            })
    }

    fn check_logs(&self) {
        let mut agreed: BTreeMap<_, _> =
            self.acknowledged.iter().map(|(&offset, (_, value))| (offset, value.clone())).collect();
        for Node { replica, .. } in &self.nodes {
            let (start, values) = (replica.log().start_offset(), values(replica));
            assert_eq!(start + values.len() as i64, replica.log().end_offset());
            for (value, index) in values.into_iter().zip(0..) {
                assert_eq!(*agreed.entry(start + index).or_insert(value.clone()), value);
            }
        }
    }
}

#[test]
fn no_history_loses_an_acknowledged_record_and_every_one_comes_to_rest() {
    let mut seen = BTreeMap::<_, usize>::new();
    for seed in 0..150 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        (0..3000).for_each(|_| world.step(true));
        let comes_to_rest = (0..20_000).any(|_| {
            world.step(false);
            world.is_at_rest()
        });
        assert!(comes_to_rest);
        world.check_logs();
        world.seen.insert("acknowledgements", world.acknowledged.len());
        world.seen.into_iter().for_each(|(event, count)| *seen.entry(event).or_default() += count);
    }
    assert!(seen.len() == 6 && seen.values().all(|&count| count >= 20), "{seen:?}");
}
