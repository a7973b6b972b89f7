//! One member's way to its target. A partition is handed over only when nobody holds it.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::consumer_group_heartbeat::TopicPartitions;
use ottla_protocol::consumer_offsets::{
    ConsumerGroupCurrentMemberAssignmentValue, CurrentPartitions,
};

use super::{Partition, by_topic};

/// The epoch of a static member that has left and is expected back.
pub(super) const AWAY: i32 = -2;

/// Partitions, each with the member epoch in which it was assigned.
type Holdings = BTreeMap<Partition, i32>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) epoch: i32,
    previous_epoch: i32,
    pub(super) stage: Stage,
    assigned: Holdings,
    /// It has been told to give these up, and has not yet said that it has.
    revoking: Holdings,
}

/// Numbered as in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    /// It has all that was meant for it in its epoch.
    #[default]
    Stable = 0,
    /// It stays in its epoch until it has given up some partitions.
    Revoking = 1,
    /// Others still hold some of its partitions.
    Waiting = 2,
}

/// What a member says that it holds. With `None` it says nothing, and may hold anything.
#[derive(Clone, Copy)]
pub(super) struct Report<'a>(pub(super) Option<&'a [TopicPartitions]>);

impl Progress {
    /// For a member of a classic group that is converted in `generation`.
    pub(super) fn converted(generation: i32, held: impl Iterator<Item = Partition>) -> Self {
        let assigned = held.map(|partition| (partition, generation)).collect();
        Self { epoch: generation, previous_epoch: generation, assigned, ..Self::default() }
    }

    pub(super) fn assigned(&self) -> impl Iterator<Item = Partition> {
        self.assigned.keys().copied()
    }

    /// All that nobody else may be given.
    pub(super) fn held(&self) -> impl Iterator<Item = Partition> {
        self.assigned().chain(self.revoking.keys().copied())
    }

    pub(super) fn held_since(&self, partition: Partition) -> Option<i32> {
        self.assigned.get(&partition).or_else(|| self.revoking.get(&partition)).copied()
    }

    pub(super) fn is_at(&self, target_epoch: i32) -> bool {
        self.stage == Stage::Stable && self.epoch == target_epoch
    }

    /// The epoch before the present one means that an answer was lost, which is harmless as long as
    /// the member holds nothing but its own.
    pub(super) fn accepts(&self, epoch: i32, report: Report<'_>) -> bool {
        let holds_only_its_own = || {
            report.partitions().is_some_and(|mut held| held.all(|p| self.assigned.contains_key(&p)))
        };
        epoch == self.epoch
            || (epoch == self.previous_epoch && epoch < self.epoch && holds_only_its_own())
    }

    /// For a static member that has stopped. What is assigned to it is kept for its return.
    pub(super) fn away(&self) -> Self {
        let assigned = self.assigned().map(|partition| (partition, 0)).collect();
        Self { epoch: AWAY, assigned, ..Self::default() }
    }

    /// The next step towards `target`, if the member can take one.
    pub(super) fn advance(
        &self,
        target_epoch: i32,
        target: &BTreeSet<Partition>,
        report: Report<'_>,
        is_held: impl Fn(Partition) -> bool,
    ) -> Option<Self> {
        if self.is_at(target_epoch) || report.may_include_any(&self.revoking) {
            return None;
        }
        let (mut assigned, revoking): (Holdings, Holdings) =
            self.assigned.iter().partition(|(partition, _)| target.contains(partition));
        // A member that is away holds nothing, and so comes back to this with an empty report.
        let (previous_epoch, epoch) = (self.epoch.max(0), target_epoch);
        if report.may_include_any(&revoking) {
            let (epoch, stage) = (self.epoch, Stage::Revoking);
            return Some(Self { epoch, previous_epoch, stage, assigned, revoking });
        }

        let mut stage = Stage::Stable;
        for &partition in target.iter().filter(|partition| !self.assigned.contains_key(partition)) {
            if is_held(partition) && !self.revoking.contains_key(&partition) {
                stage = Stage::Waiting;
            } else {
                assigned.insert(partition, epoch);
            }
        }
        let is_same = (epoch, stage, &assigned) == (self.epoch, self.stage, &self.assigned);
        (!is_same).then_some(Self {
            epoch,
            previous_epoch,
            stage,
            assigned,
            revoking: Holdings::new(),
        })
    }

    pub(super) fn to_value(&self) -> ConsumerGroupCurrentMemberAssignmentValue {
        ConsumerGroupCurrentMemberAssignmentValue {
            member_epoch: self.epoch,
            previous_member_epoch: self.previous_epoch,
            state: self.stage as i8,
            assigned_partitions: write_holdings(&self.assigned),
            partitions_pending_revocation: write_holdings(&self.revoking),
        }
    }
}

impl From<ConsumerGroupCurrentMemberAssignmentValue> for Progress {
    fn from(value: ConsumerGroupCurrentMemberAssignmentValue) -> Self {
        let epoch = value.member_epoch;
        Self {
            epoch,
            previous_epoch: value.previous_member_epoch,
            stage: match value.state {
                0 => Stage::Stable,
                1 => Stage::Revoking,
                _ => Stage::Waiting,
            },
            assigned: read_holdings(&value.assigned_partitions, epoch),
            revoking: read_holdings(&value.partitions_pending_revocation, epoch),
        }
    }
}

impl<'a> Report<'a> {
    fn partitions(self) -> Option<impl Iterator<Item = Partition> + 'a> {
        let of_topic = |topic: &'a TopicPartitions| {
            topic.partitions.iter().map(|&index| (topic.topic_id, index))
        };
        self.0.map(|topics| topics.iter().flat_map(of_topic))
    }

    fn may_include_any(self, holdings: &Holdings) -> bool {
        !holdings.is_empty()
            && self.partitions().is_none_or(|mut held| held.any(|p| holdings.contains_key(&p)))
    }
}

fn write_holdings(holdings: &Holdings) -> Vec<CurrentPartitions> {
    let mut epochs = holdings.values().copied();
    let of_topic = |(topic_id, partitions): (_, Vec<i32>)| {
        let assignment_epochs = Some(epochs.by_ref().take(partitions.len()).collect());
        CurrentPartitions { topic_id, partitions, assignment_epochs }
    };
    by_topic(holdings.keys().copied()).map(of_topic).collect()
}

/// A record need not say when each partition was assigned. It was no later than `member_epoch`.
fn read_holdings(topics: &[CurrentPartitions], member_epoch: i32) -> Holdings {
    let mut holdings = Holdings::new();
    for topic in topics {
        let epochs = topic.assignment_epochs.iter().flatten().copied();
        let epochs = epochs.chain(std::iter::repeat(member_epoch.max(0)));
        holdings.extend(topic.partitions.iter().map(|&index| (topic.topic_id, index)).zip(epochs));
    }
    holdings
}
