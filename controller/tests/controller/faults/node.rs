//! A model of one broker's replica, which keeps its side of the ISR protocol and no more.

use std::collections::BTreeMap;

use ottla_controller::{BrokerEpoch, Image, IsrChange, LogReport, Partition, Topic};
use ottla_ids::{LeaderEpoch, NodeId, Offset};

use crate::{Cluster, directory};

pub(super) type Entry = (LeaderEpoch, u64);

pub(super) struct Node {
    pub(super) id: NodeId,
    pub(super) epoch: BrokerEpoch,
    pub(super) is_up: bool,
    pub(super) clean_epoch: Option<BrokerEpoch>,
    pub(super) directory: u8,
    pub(super) log: Vec<Entry>,
    synced: usize,
    view: Image,
    term: Term,
}

/// What a leader knows within one leader epoch.
#[derive(Default)]
struct Term {
    start: usize,
    high_watermark: usize,
    followers: BTreeMap<NodeId, (BrokerEpoch, usize)>,
    proposal: Option<IsrChange>,
}

impl Node {
    pub(super) fn new((id, epoch): (NodeId, BrokerEpoch), cluster: &Cluster) -> Self {
        Self {
            id,
            epoch,
            is_up: true,
            clean_epoch: None,
            directory: 1,
            log: Vec::new(),
            synced: 0,
            view: cluster.image.clone(),
            term: Term::default(),
        }
    }

    pub(super) fn partition(&self) -> &Partition {
        &self.topic().partitions()[0]
    }

    pub(super) fn catch_up(&mut self, image: &Image) {
        if !self.is_up {
            return;
        }
        let before = self.partition().leader_epoch();
        self.view = image.clone();
        if self.partition().leader_epoch() != before {
            self.term = Term { start: self.log.len(), ..Term::default() };
        }
        let now = self.partition().partition_epoch();
        self.term.proposal.take_if(|proposal| proposal.partition_epoch < now);
        if !self.partition().replicas().contains(&self.id) {
            self.cut(0);
        }
    }

    pub(super) fn restart(&mut self, epoch: BrokerEpoch, image: &Image) {
        (self.epoch, self.is_up) = (epoch, true);
        self.term = Term { start: self.log.len(), ..Term::default() };
        self.sync();
        self.catch_up(image);
    }

    pub(super) fn sync(&mut self) {
        self.synced = self.log.len();
    }

    pub(super) fn lose_power(&mut self) {
        self.is_up = false;
        self.cut(self.synced);
    }

    pub(super) fn wipe(&mut self) {
        (self.is_up, self.clean_epoch, self.directory) = (false, None, self.directory + 1);
        self.cut(0);
    }

    pub(super) fn write(&mut self, value: u64) -> Option<LeaderEpoch> {
        let epoch = self.leads().then(|| self.partition().leader_epoch())?;
        self.log.push((epoch, value));
        Some(epoch)
    }

    pub(super) fn fetch(&mut self, leader: &mut Self, count: usize) {
        let same_epoch = self.partition().leader_epoch() == leader.partition().leader_epoch();
        if !self.has_log() || !leader.leads() || !same_epoch {
            return;
        }
        let shared = self.log.iter().zip(&leader.log).take_while(|(a, b)| a == b).count();
        self.cut(shared);
        self.log.extend(leader.log[shared..].iter().take(count));
        leader.term.followers.insert(self.id, (self.epoch, self.log.len()));
    }

    /// Moves the high watermark, and gives what lies below it.
    pub(super) fn commit(&mut self) -> &[Entry] {
        if !self.leads() {
            return &[];
        }
        let partition = self.partition();
        if partition.isr().len() >= partition.effective_min_isr(self.view.min_isr(self.topic())) {
            let proposed = self.term.proposal.iter().flat_map(|it| &it.isr).map(|(node, _)| node);
            let others = partition.isr().iter().chain(proposed).filter(|&&node| node != self.id);
            let held = others.map(|node| self.term.followers.get(node).map_or(0, |it| it.1));
            let by_all = held.min().unwrap_or(self.log.len());
            self.term.high_watermark = self.term.high_watermark.max(by_all);
        }
        &self.log[..self.term.high_watermark]
    }

    /// The proposal in flight again, or a new one that adds or drops `about`.
    pub(super) fn propose(&mut self, about: NodeId, grows: bool) -> Option<IsrChange> {
        if !self.leads() || about == self.id {
            return None;
        }
        if self.term.proposal.is_none() {
            let partition = self.partition();
            if partition.isr().contains(&about) == grows {
                return None;
            }
            let others = partition.isr().iter().filter(|&&node| node != about);
            let mut isr: Vec<_> = others.map(|&node| (node, BrokerEpoch::default())).collect();
            if grows {
                let needed = self.term.high_watermark.max(self.term.start);
                isr.push((about, self.term.followers.get(&about).filter(|it| it.1 >= needed)?.0));
            }
            self.term.proposal = Some(IsrChange {
                topic: self.topic().id(),
                index: 0,
                leader_epoch: partition.leader_epoch(),
                partition_epoch: partition.partition_epoch(),
                isr,
            });
        }
        self.term.proposal.clone()
    }

    pub(super) fn report(&self) -> Option<LogReport> {
        (self.has_log() && self.partition().awaits_log_from(self.id)).then(|| LogReport {
            is_stale: false,
            topic: self.topic().id(),
            index: 0,
            leader_epoch: self.partition().leader_epoch(),
            last_epoch: self.log.last().map(|&(epoch, _)| epoch),
            end: Offset::new(self.log.len() as i64),
        })
    }

    fn topic(&self) -> &Topic {
        self.view.topic("t").unwrap()
    }

    fn has_log(&self) -> bool {
        self.is_up && self.partition().directory(self.id) == Some(directory(self.directory))
    }

    fn leads(&self) -> bool {
        self.has_log() && self.partition().leader() == Some(self.id)
    }

    fn cut(&mut self, len: usize) {
        self.log.truncate(len);
        self.synced = self.synced.min(len);
    }
}
