//! Seeded groups, in a form that a test can look into.

use std::collections::BTreeMap;

use ottla_assignment::{Assignment, Group, Member, Strategy};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub(crate) type Partition = (usize, i32);
pub(crate) type Holders = BTreeMap<Partition, usize>;

#[derive(Clone, Debug)]
pub(crate) struct Case {
    /// The partition count of each topic.
    pub(crate) topics: Vec<i32>,
    /// Each one's id is its place here.
    pub(crate) members: Vec<Consumer>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Consumer {
    pub(crate) wants: Vec<usize>,
    pub(crate) claims: Vec<Partition>,
    pub(crate) generation: i32,
}

impl Case {
    /// The arguments are upper bounds. Claims conflict and repeat, and some of them and of the
    /// subscriptions are for what does not exist.
    pub(crate) fn generate(seed: u64, members: usize, topics: usize, partitions: i32) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let topics: Vec<_> =
            (0..rng.random_range(1..=topics)).map(|_| rng.random_range(0..=partitions)).collect();
        let interest = [0.2, 0.4, 0.7, 1.0][rng.random_range(0..4)];
        let mut members: Vec<_> = (0..rng.random_range(1..=members))
            .map(|_| Consumer {
                wants: (0..=topics.len()).filter(|_| rng.random_bool(interest)).collect(),
                claims: Vec::new(),
                generation: rng.random_range(-1..2),
            })
            .collect();
        for (topic, &count) in topics.iter().chain(&[1]).enumerate() {
            for partition in -1..=count {
                for _ in 0..[0, 1, 1, 1, 2, 3][rng.random_range(0..6)] {
                    let claimant = rng.random_range(0..members.len());
                    members[claimant].claims.push((topic, partition));
                }
            }
        }
        Self { topics, members }
    }

    pub(crate) fn member(&self, id: usize) -> Member<usize> {
        let Consumer { wants, claims, generation } = self.members[id].clone();
        Member::new(id.to_string()).subscribe(wants).owning(claims, generation)
    }

    pub(crate) fn group(&self) -> Group<usize> {
        let mut group = Group::new();
        for (topic, &count) in self.topics.iter().enumerate() {
            group.topic(topic, count);
        }
        for id in 0..self.members.len() {
            group.member(self.member(id));
        }
        group
    }

    /// Checks on the way that no partition is given twice, or to a member that does not want it.
    pub(crate) fn assign(&self, strategy: Strategy) -> Holders {
        self.holders(&strategy.assign(&self.group()))
    }

    fn holders(&self, assignment: &Assignment<usize>) -> Holders {
        assert_eq!(assignment.iter().count(), self.members.len());
        let mut holders = Holders::new();
        for (id, share) in assignment.iter() {
            let member: usize = id.parse().unwrap();
            assert!(share.is_sorted() && share == assignment.of(id));
            for &partition in share {
                assert!(self.members[member].wants.contains(&partition.0), "{self:?}");
                assert_eq!(holders.insert(partition, member), None, "{self:?}");
            }
        }
        holders
    }

    pub(crate) fn audience(&self, topic: usize) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(move |&id| self.members[id].wants.contains(&topic))
    }

    /// Every partition that has to be assigned, in order.
    pub(crate) fn wanted(&self) -> Vec<Partition> {
        let topics = (0..self.topics.len()).filter(|&topic| self.audience(topic).next().is_some());
        topics.flat_map(|topic| (0..self.topics[topic]).map(move |index| (topic, index))).collect()
    }

    /// Those that claim `partition` in the latest generation in which any does.
    pub(crate) fn best_claimants(&self, partition: Partition) -> Vec<usize> {
        let all =
            (0..self.members.len()).filter(|&id| self.members[id].claims.contains(&partition));
        let latest = all.clone().map(|id| self.members[id].generation).max();
        all.filter(|&id| Some(self.members[id].generation) == latest).collect()
    }

    pub(crate) fn owners(&self) -> Holders {
        let owner = |partition| match self.best_claimants(partition)[..] {
            [owner] => Some((partition, owner)),
            _ => None,
        };
        self.wanted().into_iter().filter_map(owner).collect()
    }

    pub(crate) fn loads(&self, holders: &Holders) -> Vec<usize> {
        let mut loads = vec![0; self.members.len()];
        holders.values().for_each(|&member| loads[member] += 1);
        loads
    }

    /// Makes each member own just what it was given.
    pub(crate) fn adopt(&mut self, holders: &Holders) {
        for member in &mut self.members {
            (member.claims, member.generation) = (Vec::new(), 7);
        }
        for (&partition, &member) in holders {
            self.members[member].claims.push(partition);
        }
    }
}

/// How many partitions have the same holder in both.
pub(crate) fn kept(before: &Holders, after: &Holders) -> usize {
    before.iter().filter(|(partition, member)| after.get(partition) == Some(member)).count()
}
