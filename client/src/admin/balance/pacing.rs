//! How many of a plan's moves are under way at once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use futures_util::future::join_all;
use ottla_protocol::describe_log_dirs::DescribeLogDirsRequest;

use super::PlannedMove;
use crate::TopicPartition;
use crate::admin::Admin;
use crate::admin::route::check_code;

/// The copy of a partition of up to this size is over in less time than it takes to arrange.
const SMALL_BYTES: i64 = 1 << 20;
/// This many small moves count as one.
const SMALL_PER_TURN: usize = 128;

/// The moves that have yet to start.
#[derive(Debug, Default)]
pub(super) struct MoveQueue<'a> {
    queued: VecDeque<&'a PlannedMove>,
    small: BTreeSet<&'a TopicPartition>,
    /// In small moves.
    capacity: usize,
}

impl<'a> MoveQueue<'a> {
    /// A partition that `sizes` lacks is taken to be large.
    pub(super) fn new(
        moves: &'a [PlannedMove],
        sizes: &BTreeMap<TopicPartition, i64>,
        parallel: usize,
    ) -> Self {
        let is_small = |it: &&PlannedMove| {
            it.replicas_to_copy() == 0
                || sizes.get(&it.partition).is_some_and(|&bytes| bytes <= SMALL_BYTES)
        };
        // The small ones go first, before they have time to grow.
        let (mut queued, large): (VecDeque<_>, _) = moves.iter().partition(is_small);
        let small = queued.iter().map(|it| &it.partition).collect();
        queued.extend(large);
        Self { queued, small, capacity: parallel.saturating_mul(SMALL_PER_TURN) }
    }

    pub(super) fn len(&self) -> usize {
        self.queued.len()
    }

    /// Takes out the moves that may start beside those that are `running`.
    pub(super) fn take_next<'b>(
        &mut self,
        running: impl Iterator<Item = &'b TopicPartition>,
    ) -> Vec<&'a PlannedMove> {
        let weight = |it: &TopicPartition| if self.small.contains(it) { 1 } else { SMALL_PER_TURN };
        let mut load: usize = running.map(weight).sum();
        let fits = |it: &&&PlannedMove| {
            load += weight(&it.partition);
            load <= self.capacity
        };
        let count = self.queued.iter().take_while(fits).count();
        self.queued.drain(..count).collect()
    }
}

impl Admin {
    /// The size of each partition's largest replica on these brokers. Empty if any of them does not
    /// tell at once, since it may hold the largest.
    pub(super) async fn partition_sizes(
        &self,
        brokers: &BTreeSet<i32>,
    ) -> BTreeMap<TopicPartition, i64> {
        let ask = async |broker: i32| {
            let request = DescribeLogDirsRequest { topics: None };
            let (reply, from) = self.try_dedicated(broker, 0, &request).await?;
            check_code(reply.error_code, None, &from).map(|()| reply.results)
        };
        let mut sizes = BTreeMap::new();
        for directories in join_all(brokers.iter().copied().map(ask)).await {
            let Ok(directories) = directories else { return BTreeMap::new() };
            for topic in directories.into_iter().flat_map(|directory| directory.topics) {
                for replica in topic.partitions {
                    let partition = TopicPartition::of(topic.name.clone(), replica.partition_index);
                    let size = sizes.entry(partition).or_insert(0);
                    *size = replica.partition_size.max(*size);
                }
            }
        }
        sizes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moves(count: i32) -> Vec<PlannedMove> {
        let one = |index| PlannedMove {
            partition: TopicPartition::new("t", index),
            from: vec![1],
            to: vec![2],
            has_leader: true,
        };
        (0..count).map(one).collect()
    }

    fn indexes(moves: &[&PlannedMove]) -> Vec<i32> {
        moves.iter().map(|it| it.partition.partition()).collect()
    }

    #[test]
    fn small_moves_go_first_and_share_a_turn() {
        let moves = moves(303);
        let size = |index| if index < 2 { SMALL_BYTES + 1 } else { SMALL_BYTES };
        let sizes = (0..302).map(|index| (TopicPartition::new("t", index), size(index))).collect();
        let mut queue = MoveQueue::new(&moves, &sizes, 2);

        assert_eq!(indexes(&queue.take_next([].into_iter())), Vec::from_iter(2..258));
        let running = moves[2..256].iter().map(|it| &it.partition);
        assert_eq!(indexes(&queue.take_next(running)), [258, 259]);
        assert_eq!(
            indexes(&queue.take_next([].into_iter())),
            [(260..302).collect(), vec![0]].concat()
        );
        // Somebody else's move takes a whole turn, as does one of unknown size.
        let foreign = TopicPartition::new("other", 0);
        assert_eq!(indexes(&queue.take_next([&foreign, &moves[0].partition].into_iter())), [0; 0]);
        assert_eq!(indexes(&queue.take_next([&foreign].into_iter())), [1]);
        assert_eq!(indexes(&queue.take_next([&foreign].into_iter())), [302]);
    }
}
