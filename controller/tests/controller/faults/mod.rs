//! Seeded histories of one partition, whose brokers are a model: they act on stale metadata, their
//! messages come late, twice or never, and they crash, lose power and lose disks.
//!
//! The model knows which records were committed. No replica that the controller trusts may lack
//! one.

mod node;

use std::collections::BTreeMap;

use ottla_controller::{
    BrokerEpoch, Election, ElectionKind, Fault, Image, IsrChange, LogReport, Registration, Scope,
};
use ottla_ids::NodeId;

use self::node::{Entry, Node};
use crate::partition::MIN_ISR;
use crate::{Cluster, broker};

const SEEDS: u64 = 400;
const STEPS: usize = 1500;
const NODES: usize = 4;

#[derive(Clone)]
enum Message {
    Propose(IsrChange),
    Report(LogReport),
    Abandon,
}

struct World {
    seed: u64,
    random: u64,
    cluster: Cluster,
    nodes: Vec<Node>,
    in_flight: Vec<(NodeId, BrokerEpoch, Message)>,
    committed: Vec<Entry>,
    /// As with `ack.fsync=always`. Then any node may lose power, and the minimum ISR may change.
    syncs: bool,
    /// Otherwise one node at a time may lose records: this one, until the partition is over it.
    victim: Option<usize>,
    /// Which run wrote in each leader epoch.
    writers: BTreeMap<i32, BrokerEpoch>,
    elections: BTreeMap<ElectionKind, usize>,
    losses: usize,
}

#[test]
fn no_elected_replica_lacks_a_committed_record() {
    let (mut elections, mut committed, mut losses) = (BTreeMap::<_, usize>::new(), 0, 0);
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        for _ in 0..STEPS {
            world.checked(World::step);
        }
        world.heal();
        world.elections.iter().for_each(|(&why, n)| *elections.entry(why).or_default() += n);
        (committed, losses) = (committed + world.committed.len(), losses + world.losses);
    }
    assert!(committed > 5000 && losses > 100, "{committed} records, {losses} losses");
    let kinds: Vec<_> = elections.iter().filter(|&(_, &n)| n > 100).map(|(&why, _)| why).collect();
    assert_eq!(
        kinds,
        [ElectionKind::InSync, ElectionKind::Eligible, ElectionKind::LongestLog],
        "{elections:?}"
    );
}

impl World {
    fn new(seed: u64) -> Self {
        let cluster = Cluster::with_partition(&[1, 2, 3]);
        Self {
            seed,
            random: seed,
            nodes: (1..=NODES as i32)
                .map(|id| Node::new(cluster.broker_at_epoch(id), &cluster))
                .collect(),
            cluster,
            in_flight: Vec::new(),
            committed: Vec::new(),
            syncs: seed.is_multiple_of(3),
            victim: None,
            writers: BTreeMap::new(),
            elections: BTreeMap::new(),
            losses: 0,
        }
    }

    /// SplitMix64.
    fn below(&mut self, bound: usize) -> usize {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ (self.random >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    fn step(&mut self) {
        let (at, other) = (self.below(NODES), self.below(NODES));
        let (id, epoch) = (self.nodes[at].id, self.nodes[at].epoch);
        match self.below(400) {
            0..80 => self.nodes[at].catch_up(&self.cluster.image),
            80..130 => self.write(at),
            130..220 => {
                let count = 1 + self.below(8);
                self.fetch(at, count);
            }
            220..280 => self.speak(at, other, true),
            280..286 => self.speak(at, other, false),
            286..336 => self.deliver_any(),
            336..340 => self.impair(at, other),
            340..380 => self.start(at),
            380..384 => drop(self.cluster.run(|image| image.fence_broker(id, epoch))),
            384..386 => self.nodes[at].is_up = false,
            386..390 => self.lose_power(at),
            390 => self.wipe(at),
            391 => self.stop(at),
            392 => {
                self.lose_power(at);
                self.nodes.iter_mut().for_each(|node| node.is_up = false);
            }
            393 => self.in_flight.push((id, epoch, Message::Abandon)),
            394 => self.nodes[at].sync(),
            395 => drop(self.cluster.elect(Election::Preferred)),
            396 if self.syncs => {
                let min = 1 + self.below(3);
                self.cluster.set(Scope::Topic("t".to_owned()), MIN_ISR, &min.to_string());
            }
            397 => drop(self.cluster.reassign(None)),
            _ => {
                let target = (at..at + 2 + other % 2).map(|at| (at % NODES) as i32 + 1);
                self.cluster.reassign(Some(&target.collect::<Vec<_>>())).unwrap();
            }
        }
    }

    fn checked(&mut self, act: impl FnOnce(&mut Self)) {
        let before = self.cluster.partition().leader();
        act(self);
        for node in &mut self.nodes {
            let (known, now) = (&self.committed, node.commit());
            let agree = known.iter().zip(now).all(|(known, now)| known == now);
            assert!(agree, "seed {}: a committed record was replaced", self.seed);
            self.committed.extend_from_slice(now.get(known.len()..).unwrap_or_default());
        }

        let partition = self.cluster.partition();
        if partition.leader().is_some_and(|leader| Some(leader) != before) {
            *self.elections.entry(partition.election_kind()).or_default() += 1;
        }
        for (at, node) in self.nodes.iter().enumerate() {
            let is_trusted = partition.isr().iter().chain(partition.elr()).any(|&id| id == node.id);
            // The controller cannot know of a loss before the node is back.
            let is_excused = self.victim == Some(at) && !node.is_up;
            assert!(
                !is_trusted || is_excused || node.log.starts_with(&self.committed),
                "seed {}: broker {} lacks committed records in {}",
                self.seed,
                node.id,
                self.cluster.state(),
            );
        }
        if partition.isr().len() >= 2 {
            self.victim.take_if(|&mut at| self.nodes[at].is_up);
        }
    }

    /// Faults move leaders and shrink ISRs, whatever the nodes hold or believe at that moment.
    fn impair(&mut self, at: usize, other: usize) {
        let link = Fault::BrokenLink { to: self.nodes[other].id };
        let all = [Fault::Unreachable, link, self.cluster.damage(false)];
        let fault = all.into_iter().nth(self.below(8));
        self.cluster.impair(self.nodes[at].id.get(), fault.as_slice());
    }

    fn write(&mut self, at: usize) {
        let (value, node) = (self.random, &mut self.nodes[at]);
        let Some(epoch) = node.write(value) else { return };
        let writer = *self.writers.entry(epoch.get()).or_insert(node.epoch);
        assert_eq!(writer, node.epoch, "seed {}: two runs wrote in epoch {epoch}", self.seed);
        if self.syncs {
            node.sync();
        }
    }

    fn fetch(&mut self, at: usize, count: usize) {
        let Some(leader) = self.nodes[at].partition().leader() else { return };
        if let Ok([follower, leader]) = self.nodes.get_disjoint_mut([at, leader.get() as usize - 1])
        {
            follower.fetch(leader, count);
            if self.syncs {
                follower.sync();
            }
        }
    }

    fn speak(&mut self, at: usize, about: usize, grows: bool) {
        let (about, node) = (self.nodes[about].id, &mut self.nodes[at]);
        let proposal = node.propose(about, grows).map(Message::Propose);
        let messages = proposal.into_iter().chain(node.report().map(Message::Report));
        self.in_flight.extend(messages.map(|message| (node.id, node.epoch, message)));
    }

    fn deliver_any(&mut self) {
        if self.in_flight.is_empty() {
            return;
        }
        let at = self.below(self.in_flight.len());
        match self.below(10) {
            0 => drop(self.in_flight.swap_remove(at)),
            1 => self.deliver(self.in_flight[at].clone()),
            _ => {
                let message = self.in_flight.swap_remove(at);
                self.deliver(message);
            }
        }
    }

    fn deliver(&mut self, (node, epoch, message): (NodeId, BrokerEpoch, Message)) {
        let topic = self.cluster.id();
        self.cluster.run(|image| match message {
            Message::Propose(change) => image.alter_isr(node, epoch, &[change]),
            Message::Report(report) => image.report_logs(node, epoch, &[report]),
            Message::Abandon => image.abandon_replicas(node, epoch, &[(topic, 0)]),
        });
    }

    /// Registers a node that is down, and unfences one that is up.
    fn start(&mut self, at: usize) {
        let node = &mut self.nodes[at];
        if node.is_up {
            self.cluster.run(|image| image.unfence_broker(node.id, node.epoch));
            return;
        }
        let clean_epoch = node.clean_epoch.take();
        let registration = Registration { clean_epoch, ..broker(node.id.get(), &[node.directory]) };
        let epoch = self.cluster.run(|image| image.register_broker(registration));
        node.restart(epoch, &self.cluster.image);
    }

    fn stop(&mut self, at: usize) {
        let node = &mut self.nodes[at];
        if node.is_up {
            self.cluster.run(|image| image.stop_broker(node.id, node.epoch));
            node.sync();
            (node.is_up, node.clean_epoch) = (false, Some(node.epoch));
        }
    }

    fn lose_power(&mut self, at: usize) {
        if self.syncs || *self.victim.get_or_insert(at) == at {
            let had_all = self.nodes[at].log.starts_with(&self.committed);
            self.nodes[at].lose_power();
            self.losses += usize::from(had_all && !self.nodes[at].log.starts_with(&self.committed));
        }
    }

    fn wipe(&mut self, at: usize) {
        if !self.syncs && *self.victim.get_or_insert(at) == at {
            self.nodes[at].wipe();
        }
    }

    /// With the faults over, the partition must recover with no operator, and commit again.
    fn heal(&mut self) {
        let known = self.committed.len();
        (1..=NODES as i32).for_each(|node| self.cluster.impair(node, &[]));
        for (at, other) in (0..12 * NODES * NODES).map(|turn| (turn % NODES, turn / NODES % NODES))
        {
            self.checked(|world| world.start(at));
            self.checked(|world| world.nodes[at].catch_up(&world.cluster.image));
            self.checked(|world| world.fetch(at, usize::MAX));
            self.checked(|world| world.speak(at, other, true));
            while let Some(message) = self.in_flight.pop() {
                self.checked(|world| world.deliver(message));
            }
        }
        (0..NODES).for_each(|at| self.checked(|world| world.write(at)));
        (0..NODES).for_each(|at| self.checked(|world| world.fetch(at, usize::MAX)));

        let (partition, state) = (self.cluster.partition(), self.cluster.state());
        let is_whole = partition.isr() == partition.replicas() && !partition.is_reassigning();
        assert!(is_whole && self.committed.len() > known, "seed {}: stuck in {state}", self.seed);

        let mut restored = Image::default();
        restored.restore(&self.cluster.image.snapshot(), &mut self.cluster.delta).unwrap();
        assert_eq!(restored, self.cluster.image);
    }
}
