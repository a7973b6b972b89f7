//! Plans where replicas should be, with few moves. It counts replicas, not bytes or traffic.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// The replicas of one partition, the preferred leader first.
pub(super) type Replicas = Vec<i32>;

/// The partitions of each topic, and the brokers that may be given replicas, with their racks.
pub(super) struct Layout {
    pub(super) topics: Vec<Vec<Replicas>>,
    pub(super) racks: BTreeMap<i32, Option<String>>,
}

/// How many replicas, or preferred leaders, each broker has.
#[derive(Default)]
struct Counts(BTreeMap<i32, usize>);

/// The counts for one topic and for all. The topic's rank first, since its partitions have like
/// traffic.
struct Loads<'a> {
    topic: Counts,
    all: &'a mut Counts,
}

impl Layout {
    /// Moves every replica off `leaving`, and nothing else. Fails with the topic and the index of a
    /// partition that every other broker keeps already.
    pub(super) fn evacuate(&mut self, leaving: i32) -> Result<(), (usize, usize)> {
        self.racks.remove(&leaving);
        let mut all = Counts::of(self.topics.iter().flatten().flatten());
        for (topic, partitions) in self.topics.iter_mut().enumerate() {
            let mut loads = Loads { topic: Counts::of(partitions.iter().flatten()), all: &mut all };
            for (index, replicas) in partitions.iter_mut().enumerate() {
                let Some(at) = replicas.iter().position(|&it| it == leaving) else { continue };
                let free = self.racks.keys().copied().filter(|it| !replicas.contains(it));
                let cost = |&to: &i32| (rack_sharers(&self.racks, replicas, at, to), loads.of(to));
                replicas[at] = free.min_by_key(cost).ok_or((topic, index))?;
                loads.shift(leaving, replicas[at]);
            }
        }
        Ok(())
    }

    /// Spreads each partition over the racks, and then replicas and leaderships over the brokers.
    pub(super) fn rebalance(&mut self) {
        let mut all = Counts::of(self.topics.iter().flatten().flatten());
        let mean = all.0.values().sum::<usize>().div_ceil(self.racks.len().max(1));
        // At first only brokers above the mean give replicas away. Otherwise a broker could give
        // one now and get one later, which copies twice.
        for floor in [mean, 0] {
            while self.spread_replicas(&mut all, floor) {}
        }
        let mut all = Counts::of(self.topics.iter().flatten().filter_map(|it| it.first()));
        while self.spread_leaders(&mut all) {}
    }

    /// Returns whether anything moved. Each move makes the racks, or else the topic, or else the
    /// cluster more even, so the loop ends.
    fn spread_replicas(&mut self, all: &mut Counts, floor: usize) -> bool {
        let racks = &self.racks;
        let mut moved = false;
        for partitions in &mut self.topics {
            let mut loads = Loads { topic: Counts::of(partitions.iter().flatten()), all };
            for replicas in partitions.iter_mut() {
                while let Some((at, to)) = best_move(racks, replicas, &loads, floor) {
                    loads.shift(replicas[at], to);
                    (replicas[at], moved) = (to, true);
                }
            }
        }
        moved
    }

    /// Only reorders replicas, which copies nothing.
    fn spread_leaders(&mut self, all: &mut Counts) -> bool {
        let mut moved = false;
        for partitions in &mut self.topics {
            let topic = Counts::of(partitions.iter().filter_map(|it| it.first()));
            let mut loads = Loads { topic, all };
            for replicas in partitions.iter_mut() {
                let idlest = (1..replicas.len()).min_by_key(|&at| loads.of(replicas[at]));
                if let Some(at) = idlest.filter(|&at| loads.improves(replicas[0], replicas[at])) {
                    loads.shift(replicas[0], replicas[at]);
                    replicas.swap(0, at);
                    moved = true;
                }
            }
        }
        moved
    }
}

/// Which replica should go to which broker, if any should.
fn best_move(
    racks: &BTreeMap<i32, Option<String>>,
    replicas: &[i32],
    loads: &Loads<'_>,
    floor: usize,
) -> Option<(usize, i32)> {
    let kept: BTreeSet<_> = replicas.iter().collect();
    let free = || racks.keys().copied().filter(|it| !kept.contains(it));
    let moves = (0..replicas.len()).flat_map(|at| free().map(move |to| (at, to)));
    let crowding = |(at, to): (usize, i32)| {
        rack_sharers(racks, replicas, at, to).cmp(&rack_sharers(racks, replicas, at, replicas[at]))
    };
    let evens = |(at, to): (usize, i32)| {
        loads.all.get(replicas[at]) > floor && loads.improves(replicas[at], to)
    };
    moves
        .filter(|&it| crowding(it).is_lt() || (crowding(it).is_eq() && evens(it)))
        .min_by_key(|&(at, to)| (crowding((at, to)), loads.of(to), Reverse(loads.of(replicas[at]))))
}

/// How many of the other replicas would share a rack with the one `at`, were it on `broker`.
fn rack_sharers(
    racks: &BTreeMap<i32, Option<String>>,
    replicas: &[i32],
    at: usize,
    broker: i32,
) -> usize {
    let rack = |broker| racks.get(&broker).and_then(Option::as_ref);
    let others = replicas.iter().enumerate().filter(|&(other, _)| other != at);
    others.filter(|&(_, &other)| rack(other) == rack(broker)).count()
}

impl Counts {
    fn of<'a>(brokers: impl Iterator<Item = &'a i32>) -> Self {
        let mut counts = Self::default();
        brokers.for_each(|&broker| *counts.0.entry(broker).or_default() += 1);
        counts
    }

    fn get(&self, broker: i32) -> usize {
        self.0.get(&broker).copied().unwrap_or(0)
    }
}

impl Loads<'_> {
    fn of(&self, broker: i32) -> (usize, usize) {
        (self.topic.get(broker), self.all.get(broker))
    }

    /// Whether the topic gets more even, or stays as it is while the cluster does.
    fn improves(&self, from: i32, to: i32) -> bool {
        let ((topic_from, all_from), (topic_to, all_to)) = (self.of(from), self.of(to));
        topic_from > topic_to + 1 || (topic_from > topic_to && all_from > all_to + 1)
    }

    fn shift(&mut self, from: i32, to: i32) {
        for counts in [&mut self.topic, &mut *self.all] {
            *counts.0.entry(from).or_default() -= 1;
            *counts.0.entry(to).or_default() += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Topics of the given sizes, dealt round-robin to brokers `0..old`.
    fn layout(sizes: &[usize], factor: usize, old: usize, racks: &[Option<&str>]) -> Layout {
        let mut turns = 0..;
        let replicas = |turn: usize| (turn..turn + factor).map(|it| (it % old) as i32).collect();
        Layout {
            topics: sizes.iter().map(|&n| turns.by_ref().take(n).map(replicas).collect()).collect(),
            racks: (0..).zip(racks.iter().map(|rack| rack.map(str::to_owned))).collect(),
        }
    }

    fn gap<'a>(layout: &Layout, brokers: impl Iterator<Item = &'a i32>) -> usize {
        let counts = Counts::of(brokers);
        let counts = || layout.racks.keys().map(|&broker| counts.get(broker));
        counts().max().unwrap() - counts().min().unwrap()
    }

    fn copies(before: &[Vec<Replicas>], after: &Layout) -> usize {
        let pairs = before.iter().flatten().zip(after.topics.iter().flatten());
        pairs.map(|(old, new)| new.iter().filter(|it| !old.contains(it)).count()).sum()
    }

    #[test]
    fn a_grown_cluster_gets_even_and_little_is_copied_but_to_the_new_brokers() {
        for (old, new, factor) in [(3, 4, 3), (3, 6, 3), (1, 3, 1), (4, 5, 2), (5, 9, 3)] {
            for sizes in [&[50, 12, 1, 3, 7][..], &[1; 40], &[600]] {
                let mut layout = layout(sizes, factor, old, &vec![None; new]);
                let before = layout.topics.clone();
                layout.rebalance();

                let (all, case) = (|| layout.topics.iter().flatten(), (old, new, factor, sizes));
                assert!(layout.topics.iter().all(|it| gap(&layout, it.iter().flatten()) <= 1));
                assert!(gap(&layout, all().flatten()) <= 1, "{case:?}");
                assert!(gap(&layout, all().map(|it| &it[0])) <= 2, "{case:?}");
                assert!(all().all(|it| BTreeSet::from_iter(it).len() == factor));
                let needed = all().flatten().filter(|&&it| it >= old as i32).count();
                assert!(copies(&before, &layout) <= needed + needed / 10, "{case:?}");

                let settled = layout.topics.clone();
                layout.rebalance();
                assert_eq!(layout.topics, settled);
            }
        }
    }

    #[test]
    fn racks_come_before_balance() {
        let mut layout = layout(&[12], 2, 3, &["a", "a", "a", "b"].map(Some));
        layout.rebalance();
        assert!(layout.topics[0].iter().all(|replicas| replicas.contains(&3)));
    }

    #[test]
    fn evacuating_moves_one_brokers_replicas_within_their_rack_and_no_others() {
        let mut layout = layout(&[9], 3, 3, &["a", "b", "c", "a", "c"].map(Some));
        let before = layout.topics.clone();
        layout.evacuate(2).unwrap();
        assert_eq!(copies(&before, &layout), 9);
        assert!(layout.topics[0].iter().all(|it| it.contains(&4) && !it.contains(&2)));
    }

    #[test]
    fn evacuating_never_lowers_the_replication_factor() {
        assert_eq!(layout(&[2], 3, 3, &[None; 3]).evacuate(1), Err((0, 0)));
    }
}
