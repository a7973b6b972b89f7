//! The partition assignors. Range and round-robin are here, and the sticky ones in `sticky`.

use crate::layout::Layout;
use crate::{Assignment, Group, sticky};

/// A partition assignor. None of them looks at racks.
///
/// Where the order of members matters, it is that of Kafka's Java client: static members by
/// instance id, then the others by member id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias("Assignor", "PartitionAssignor"))]
pub enum Strategy {
    /// Cuts each topic into one run of partitions per subscriber, with the longer runs first.
    /// Topics with the same size and subscribers are cut alike, so their records can be joined by
    /// key.
    ///
    /// The result is that of the Java client's `RangeAssignor`.
    #[doc(alias = "RangeAssignor")]
    Range,
    /// Deals all the partitions in order, each to the next member that subscribes to its topic.
    ///
    /// With topic names for keys, the result is that of the Java client's `RoundRobinAssignor`.
    #[doc(alias = "RoundRobinAssignor")]
    RoundRobin,
    /// Makes the shares as even as the subscriptions allow: no member could pass a partition to one
    /// that has at least two fewer, directly or through a chain of others. Of all such assignments
    /// it picks one that leaves the most partitions with their [owners](crate::Member::owning).
    #[doc(alias("StickyAssignor", "UniformAssignor"))]
    Sticky,
    /// As [`Sticky`](Self::Sticky), but a partition that must leave its owner, or whose ownership
    /// is a tie, is given to nobody. Once the members own just what they were given, a second round
    /// hands out all the rest and takes nothing away.
    #[doc(alias = "CooperativeStickyAssignor")]
    CooperativeSticky,
}

impl Strategy {
    /// Gives each partition of each subscribed topic to one member, except for those that
    /// [`CooperativeSticky`](Self::CooperativeSticky) holds back.
    ///
    /// Memory is in proportion to the partitions and the lengths of the subscriptions. So is time,
    /// but for sorting, unless a sticky strategy meets subscriptions that differ. It then solves a
    /// flow problem over members and topics, in which partitions are only counted.
    pub fn assign<T: Ord + Clone>(self, group: &Group<T>) -> Assignment<T> {
        let layout = Layout::of(group);
        let assignees = match self {
            Self::Range => range(&layout),
            Self::RoundRobin => round_robin(&layout),
            Self::Sticky => sticky::eager(&layout),
            Self::CooperativeSticky => sticky::cooperative(&layout),
        };
        layout.assignment(&assignees)
    }
}

fn range<T>(layout: &Layout<'_, T>) -> Vec<Option<usize>> {
    let mut assignees = Vec::new();
    for topic in &layout.topics {
        let (subscribers, count) =
            (&layout.subscriber_sets[topic.subscriber_set], topic.partitions.len());
        let (each, longer) = (count / subscribers.len(), count % subscribers.len());
        for (place, &member) in subscribers.iter().enumerate().take(count) {
            assignees.extend(std::iter::repeat_n(Some(member), each + usize::from(place < longer)));
        }
    }
    assignees
}

fn round_robin<T>(layout: &Layout<'_, T>) -> Vec<Option<usize>> {
    let mut assignees = Vec::new();
    let mut next = 0;
    for topic in &layout.topics {
        let subscribers = &layout.subscriber_sets[topic.subscriber_set];
        let first = subscribers.partition_point(|&member| member < next);
        for place in first..first + topic.partitions.len() {
            let member = subscribers[place % subscribers.len()];
            assignees.push(Some(member));
            next = member + 1;
        }
    }
    assignees
}
