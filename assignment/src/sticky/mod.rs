//! The sticky assignors: settle who owns what, count what each member should get, then pick the
//! partitions.
//!
//! Partitions with the same subscribers are interchangeable but for their owners. So they form one
//! *pool*, and the hard part, in [`balance`], deals in counts per pool.

mod balance;
mod flow;

use std::collections::VecDeque;

use crate::layout::Layout;
use balance::{Pool, Subscriber};

/// What the members say about one partition.
#[derive(Clone, Copy)]
enum Claim {
    Free,
    Owned { member: usize, generation: i32 },
    Tied { generation: i32 },
}

pub(crate) fn eager<T: Ord>(layout: &Layout<'_, T>) -> Vec<Option<usize>> {
    target(layout, &claims(layout))
}

/// The second round takes nothing away because this round's target is still even then, and keeps
/// everything that is owned. The second target can only be as good.
pub(crate) fn cooperative<T: Ord>(layout: &Layout<'_, T>) -> Vec<Option<usize>> {
    let claims = claims(layout);
    let mut assignees = target(layout, &claims);
    for (assignee, claim) in assignees.iter_mut().zip(claims) {
        assignee.take_if(|assignee| match claim {
            Claim::Free => false,
            Claim::Owned { member, .. } => member != *assignee,
            Claim::Tied { .. } => true,
        });
    }
    assignees
}

/// A member that has left a topic still holds its partitions, so its claims count too.
fn claims<T: Ord>(layout: &Layout<'_, T>) -> Vec<Claim> {
    let mut claims = vec![Claim::Free; layout.partition_count()];
    for (member, says) in layout.members.iter().enumerate() {
        for partition in says.owned.iter().filter_map(|(key, index)| layout.find(key, *index)) {
            claims[partition].add(member, says.generation);
        }
    }
    claims
}

impl Claim {
    fn add(&mut self, member: usize, generation: i32) {
        *self = match *self {
            Self::Owned { member: owner, generation: best }
                if best == generation && owner != member =>
            {
                Self::Tied { generation }
            }
            Self::Owned { generation: best, .. } | Self::Tied { generation: best }
                if best >= generation =>
            {
                return;
            }
            _ => Self::Owned { member, generation },
        };
    }
}

fn target<T>(layout: &Layout<'_, T>, claims: &[Claim]) -> Vec<Option<usize>> {
    let mut pools: Vec<_> =
        layout.subscriber_sets.iter().map(|members| Pool::new(members)).collect();
    let mut contents = vec![Vec::new(); pools.len()];
    for topic in &layout.topics {
        let pool = &mut pools[topic.subscriber_set];
        pool.size += topic.partitions.len();
        contents[topic.subscriber_set].extend(topic.partitions.clone());
        for &claim in &claims[topic.partitions.clone()] {
            if let Some(owner) = owner_in(pool, claim) {
                owner.owned += 1;
            }
        }
    }
    balance::set_shares(&mut pools, layout.members.len());

    let mut assignees = vec![None; claims.len()];
    for (pool, partitions) in pools.into_iter().zip(contents) {
        hand_out(pool, partitions, claims, &mut assignees);
    }
    assignees
}

/// Owners keep what fits their share. The rest is dealt in turn, which spreads each topic out.
fn hand_out(
    mut pool: Pool,
    mut partitions: Vec<usize>,
    claims: &[Claim],
    assignees: &mut [Option<usize>],
) {
    let mut give = |partition: usize, subscriber: &mut Subscriber| {
        assignees[partition] = Some(subscriber.member);
        subscriber.share -= 1;
    };
    partitions.retain(|&partition| {
        let keeper = owner_in(&mut pool, claims[partition]).filter(|owner| owner.share > 0);
        keeper.map(|keeper| give(partition, keeper)).is_none()
    });
    let mut queue: VecDeque<_> =
        pool.subscribers.into_iter().filter(|subscriber| subscriber.share > 0).collect();
    for partition in partitions {
        let mut subscriber = queue.pop_front().expect("the shares of a pool add up to its size");
        give(partition, &mut subscriber);
        if subscriber.share > 0 {
            queue.push_back(subscriber);
        }
    }
}

/// The owner, if there is one and it still subscribes.
fn owner_in(pool: &mut Pool, claim: Claim) -> Option<&mut Subscriber> {
    let Claim::Owned { member, .. } = claim else { return None };
    let place =
        pool.subscribers.binary_search_by_key(&member, |subscriber| subscriber.member).ok()?;
    Some(&mut pool.subscribers[place])
}
