//! Reconciling one member's current assignment with its target. A partition is handed over only
//! after its last owner has revoked it or been fenced.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::consumer_group_heartbeat::TopicPartitions;
use ottla_protocol::consumer_offsets::{
    ConsumerGroupCurrentMemberAssignmentValue, CurrentPartitions,
};

use super::{Partition, by_topic};

/// The epoch of a static member that has left and is expected back.
pub(super) const STATIC_LEAVE_EPOCH: i32 = -2;

/// Partitions, each with the member epoch in which it was assigned.
type AssignmentEpochs = BTreeMap<Partition, i32>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct CurrentAssignment {
    pub(super) epoch: i32,
    previous_epoch: i32,
    pub(super) state: MemberState,
    assigned: AssignmentEpochs,
    /// The member has been told to revoke these, and has not yet confirmed it.
    revoking: AssignmentEpochs,
}

/// Numbered as in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum MemberState {
    /// The member has its whole target for its epoch.
    #[default]
    Stable = 0,
    /// The member stays in its epoch until it has revoked some partitions.
    UnrevokedPartitions = 1,
    /// Other members still own some of its target.
    UnreleasedPartitions = 2,
}

/// What a member says that it holds. With `None` it says nothing, and may hold anything.
#[derive(Clone, Copy)]
pub(super) struct OwnedPartitions<'a>(pub(super) Option<&'a [TopicPartitions]>);

impl CurrentAssignment {
    /// For a member of a classic group that is converted in `generation`.
    pub(super) fn converted(generation: i32, held: impl Iterator<Item = Partition>) -> Self {
        let assigned = held.map(|partition| (partition, generation)).collect();
        Self { epoch: generation, previous_epoch: generation, assigned, ..Self::default() }
    }

    pub(super) fn assigned(&self) -> impl Iterator<Item = Partition> {
        self.assigned.keys().copied()
    }

    /// The partitions that no other member may be given: those assigned, and those being revoked.
    pub(super) fn held(&self) -> impl Iterator<Item = Partition> {
        self.assigned().chain(self.revoking.keys().copied())
    }

    pub(super) fn held_since(&self, partition: Partition) -> Option<i32> {
        self.assigned.get(&partition).or_else(|| self.revoking.get(&partition)).copied()
    }

    pub(super) fn is_at(&self, target_epoch: i32) -> bool {
        self.state == MemberState::Stable && self.epoch == target_epoch
    }

    /// The epoch before the present one means that a reply was lost, which is harmless as long as
    /// the member holds nothing but its own.
    pub(super) fn accepts(&self, epoch: i32, owned: OwnedPartitions<'_>) -> bool {
        let holds_only_its_own = || {
            owned.partitions().is_some_and(|mut held| held.all(|p| self.assigned.contains_key(&p)))
        };
        epoch == self.epoch
            || (epoch == self.previous_epoch && epoch < self.epoch && holds_only_its_own())
    }

    /// For a static member that has stopped. What is assigned to it is kept for its return.
    pub(super) fn after_static_leave(&self) -> Self {
        let assigned = self.assigned().map(|partition| (partition, 0)).collect();
        Self { epoch: STATIC_LEAVE_EPOCH, assigned, ..Self::default() }
    }

    /// The next step towards `target`, if the member can take one.
    pub(super) fn advance(
        &self,
        target_epoch: i32,
        target: &BTreeSet<Partition>,
        owned: OwnedPartitions<'_>,
        is_held: impl Fn(Partition) -> bool,
    ) -> Option<Self> {
        if self.is_at(target_epoch) || owned.may_include_any(&self.revoking) {
            return None;
        }
        let (mut assigned, revoking): (AssignmentEpochs, AssignmentEpochs) =
            self.assigned.iter().partition(|(partition, _)| target.contains(partition));
        // A static member that has left owns nothing, so it returns without revoking anything.
        let (previous_epoch, epoch) = (self.epoch.max(0), target_epoch);
        if owned.may_include_any(&revoking) {
            let (epoch, state) = (self.epoch, MemberState::UnrevokedPartitions);
            return Some(Self { epoch, previous_epoch, state, assigned, revoking });
        }

        let mut state = MemberState::Stable;
        for &partition in target.iter().filter(|partition| !self.assigned.contains_key(partition)) {
            if is_held(partition) && !self.revoking.contains_key(&partition) {
                state = MemberState::UnreleasedPartitions;
            } else {
                assigned.insert(partition, epoch);
            }
        }
        let is_same = (epoch, state, &assigned) == (self.epoch, self.state, &self.assigned);
        (!is_same).then_some(Self {
            epoch,
            previous_epoch,
            state,
            assigned,
            revoking: AssignmentEpochs::new(),
        })
    }

    pub(super) fn to_value(&self) -> ConsumerGroupCurrentMemberAssignmentValue {
        ConsumerGroupCurrentMemberAssignmentValue {
            member_epoch: self.epoch,
            previous_member_epoch: self.previous_epoch,
            state: self.state as i8,
            assigned_partitions: encode_partitions(&self.assigned),
            partitions_pending_revocation: encode_partitions(&self.revoking),
        }
    }
}

impl From<ConsumerGroupCurrentMemberAssignmentValue> for CurrentAssignment {
    fn from(value: ConsumerGroupCurrentMemberAssignmentValue) -> Self {
        let epoch = value.member_epoch;
        Self {
            epoch,
            previous_epoch: value.previous_member_epoch,
            state: match value.state {
                0 => MemberState::Stable,
                1 => MemberState::UnrevokedPartitions,
                _ => MemberState::UnreleasedPartitions,
            },
            assigned: decode_partitions(&value.assigned_partitions, epoch),
            revoking: decode_partitions(&value.partitions_pending_revocation, epoch),
        }
    }
}

impl<'a> OwnedPartitions<'a> {
    fn partitions(self) -> Option<impl Iterator<Item = Partition> + 'a> {
        let of_topic = |topic: &'a TopicPartitions| {
            topic.partitions.iter().map(|&index| (topic.topic_id, index))
        };
        self.0.map(|topics| topics.iter().flat_map(of_topic))
    }

    fn may_include_any(self, assigned_in: &AssignmentEpochs) -> bool {
        !assigned_in.is_empty()
            && self.partitions().is_none_or(|mut held| held.any(|p| assigned_in.contains_key(&p)))
    }
}

fn encode_partitions(assigned_in: &AssignmentEpochs) -> Vec<CurrentPartitions> {
    let mut epochs = assigned_in.values().copied();
    let of_topic = |(topic_id, partitions): (_, Vec<i32>)| {
        let assignment_epochs = Some(epochs.by_ref().take(partitions.len()).collect());
        CurrentPartitions { topic_id, partitions, assignment_epochs }
    };
    by_topic(assigned_in.keys().copied()).map(of_topic).collect()
}

/// A record need not say when each partition was assigned. It was no later than `member_epoch`.
fn decode_partitions(topics: &[CurrentPartitions], member_epoch: i32) -> AssignmentEpochs {
    let mut assigned_in = AssignmentEpochs::new();
    for topic in topics {
        let epochs = topic.assignment_epochs.iter().flatten().copied();
        let epochs = epochs.chain(std::iter::repeat(member_epoch.max(0)));
        assigned_in
            .extend(topic.partitions.iter().map(|&index| (topic.topic_id, index)).zip(epochs));
    }
    assigned_in
}
