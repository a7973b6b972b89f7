//! How many partitions each member takes from each pool: as evenly as can be, and then with the
//! fewest moves.
//!
//! Start with the whole group as one *block*, and try to give each member the average, rounded down
//! or up. That is a flow from the pools to the members, and the cheapest one moves the least. If
//! there is none, the failed flow shows why: some members are the only subscribers of more
//! partitions than their part. An even assignment gives those members nothing else, so they and
//! their pools become one block, the others a second, and each is solved in the same way.
//!
//! One half's loads are at least, and the other's at most, a value next to the average. So blocks
//! nest no deeper than there are different loads, which is about √(2 × partitions) at worst.

use super::flow::{EdgeId, Network};

pub(super) struct Pool {
    pub(super) size: usize,
    /// In the members' order.
    pub(super) subscribers: Vec<Subscriber>,
}

pub(super) struct Subscriber {
    pub(super) member: usize,
    /// How many of the pool's partitions it owns.
    pub(super) owned: usize,
    /// How many it is to get.
    pub(super) share: usize,
}

impl Pool {
    pub(super) fn new(subscribers: &[usize]) -> Self {
        let subscribers =
            subscribers.iter().map(|&member| Subscriber { member, owned: 0, share: 0 });
        Self { size: 0, subscribers: subscribers.collect() }
    }
}

/// Sets every subscriber's share. Each pool must have partitions and subscribers.
pub(super) fn set_shares(pools: &mut [Pool], member_count: usize) {
    let whole = Block { pools: (0..pools.len()).collect(), members: (0..member_count).collect() };
    let mut blocks = vec![whole];
    while let Some(block) = blocks.pop() {
        if block.pools.is_empty() {
            continue;
        }
        let attempt = Attempt::make(&block, pools);
        match attempt.overloaded() {
            Some(overloaded) => blocks.extend(block.split(&overloaded)),
            None => attempt.record(pools),
        }
    }
}

/// Pools, and the members that take all of them and nothing else. In a network its pools are the
/// first nodes, and its members the next.
#[derive(Default)]
struct Block {
    pools: Vec<usize>,
    /// Sorted.
    members: Vec<usize>,
}

impl Block {
    fn split(&self, marked: &[bool]) -> [Self; 2] {
        let (pool_marks, member_marks) = marked.split_at(self.pools.len());
        let mut halves = [Self::default(), Self::default()];
        for (&pool, &mark) in self.pools.iter().zip(pool_marks) {
            halves[usize::from(mark)].pools.push(pool);
        }
        for (&member, &mark) in self.members.iter().zip(member_marks) {
            halves[usize::from(mark)].members.push(member);
        }
        assert!(halves.iter().all(|half| !half.members.is_empty()), "a split makes progress");
        halves
    }
}

/// The cheapest flow that gives no member of a block more than one above the average.
struct Attempt {
    network: Network,
    /// Into each pool: its partitions.
    supplies: Vec<EdgeId>,
    /// From a pool to a subscriber, with their indexes.
    transfers: Vec<(usize, usize, EdgeId)>,
    /// Out of each member: the average rounded down, and one more.
    loads: Vec<(EdgeId, EdgeId)>,
}

impl Attempt {
    fn make(block: &Block, pools: &[Pool]) -> Self {
        let first_member = block.pools.len();
        let mut network = Network::new(first_member + block.members.len());
        let (mut supplies, mut transfers, mut total) = (Vec::new(), Vec::new(), 0);
        for (node, &pool) in block.pools.iter().enumerate() {
            let Pool { size, subscribers } = &pools[pool];
            total += size;
            supplies.push(network.add(network.source(), node, *size, 0));
            for (place, subscriber) in subscribers.iter().enumerate() {
                let Ok(member) = block.members.binary_search(&subscriber.member) else { continue };
                // Keeping a partition is free, and any other costs one.
                for (capacity, cost) in [(subscriber.owned, 0), (usize::MAX, 1)] {
                    if capacity > 0 {
                        let edge = network.add(node, first_member + member, capacity, cost);
                        transfers.push((pool, place, edge));
                    }
                }
            }
        }
        // Evenness comes first, so going above the average costs more than any chain of moves.
        let (average, penalty) = (total / block.members.len(), block.members.len() as i64 + 1);
        let sink = network.sink();
        let loads = (first_member..first_member + block.members.len())
            .map(|node| (network.add(node, sink, average, 0), network.add(node, sink, 1, penalty)))
            .collect();
        network.send_cheapest();
        Self { network, supplies, transfers, loads }
    }

    /// If the flow is not even, marks the pools and members that cannot shed their excess.
    fn overloaded(&self) -> Option<Vec<bool>> {
        let network = &self.network;
        let unplaced = (0..).zip(&self.supplies).filter(|(_, supply)| !network.is_full(**supply));
        let mut excess: Vec<_> = unplaced.map(|(node, _)| node).collect();
        if excess.is_empty() && self.loads.iter().any(|(average, _)| !network.is_full(*average)) {
            let members = (self.supplies.len()..).zip(&self.loads);
            let above = members.filter(|(_, (_, one_more))| network.is_full(*one_more));
            excess.extend(above.map(|(node, _)| node));
        }
        (!excess.is_empty()).then(|| network.reachable_from(excess))
    }

    fn record(&self, pools: &mut [Pool]) {
        for &(pool, place, edge) in &self.transfers {
            pools[pool].subscribers[place].share += self.network.flow(edge);
        }
    }
}
