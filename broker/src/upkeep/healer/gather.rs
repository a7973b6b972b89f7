//! Filling a patch from the other replicas, each piece from whichever has it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ottla_ids::{LeaderEpoch, NodeId, Offset};
use ottla_storage::{DamagedSegment, ErrorKind, Patch, Wanted};

use super::{HealError, Healer, steps};
use crate::partitions::{IoClass, Partition, PartitionId};
use crate::replication::{ExcerptReply, read_excerpt};

pub(super) struct Gathered {
    pub(super) patch: Arc<Patch>,
    /// What the patch is missing, and every replica that counts has answered that it lacks.
    pub(super) lost: Vec<Range<Offset>>,
    /// The replicas that could not be asked for something that no other had.
    pub(super) unavailable: BTreeSet<NodeId>,
    /// Whether a replica could not yet tell about something that no other had.
    pub(super) is_in_doubt: bool,
}

/// The answers about one wanted place, none of which could simply be taken.
#[derive(Default)]
struct Answers {
    last_resort: Option<(Rank, Copy)>,
    /// The latest epoch in the logs of the others that lack the place.
    latest_epoch: Option<LeaderEpoch>,
    /// The first offset that one of those who lack the place may have.
    lacking_until: Option<Offset>,
    unavailable: Vec<NodeId>,
    is_in_doubt: bool,
}

/// Of two last resorts, the higher is taken.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// With the last epoch of its log. If two have diverged, the later has what was committed.
    Other(Option<LeaderEpoch>),
    Own,
}

struct Copy {
    batches: Vec<u8>,
    end: Offset,
    compacted: Offset,
}

impl Healer<'_> {
    /// With `ignores_unavailable`, a replica that cannot be asked counts as lacking everything.
    pub(super) async fn gather(
        &mut self,
        partition: &Partition,
        damaged: &DamagedSegment,
        ignores_unavailable: bool,
    ) -> Result<Gathered, HealError> {
        let patch = partition.inspect(|state| state.replica.log().begin_patch(damaged));
        let mut patch = patch.ok_or(HealError::Busy)?;
        let (mut lost, mut unavailable) = (Vec::<Range<Offset>>::new(), BTreeSet::new());
        let mut is_in_doubt = false;
        let commits_alone = self.commits_alone(partition.id());
        while let Some(wanted) = patch.wanted() {
            let answers;
            (patch, answers) = self.ask_around(partition, patch, &wanted).await?;
            let Some(mut answers) = answers else { continue };
            let is_final =
                !answers.is_in_doubt && (ignores_unavailable || answers.unavailable.is_empty());
            unavailable.extend(answers.unavailable.drain(..));
            let last_resort = answers.take_last_resort(&wanted, commits_alone);
            if let Some(copy) = last_resort.filter(|_| is_final) {
                let is_taken;
                (patch, is_taken) = take(partition, patch, copy).await?;
                if is_taken {
                    continue;
                }
                answers.is_in_doubt = true;
            }
            answers.is_in_doubt |= may_be_truncated(partition, wanted.offsets.start);
            is_in_doubt |= answers.is_in_doubt;
            patch.skip(answers.lacking_until.unwrap_or(wanted.offsets.end));
            if is_final && !answers.is_in_doubt {
                let end = patch.missing().last().expect("it has just skipped some").end;
                match lost.last_mut().filter(|last| last.end == wanted.offsets.start) {
                    Some(last) => last.end = end,
                    None => lost.push(wanted.offsets.start..end),
                }
            }
        }
        // After a truncation, the answers are about batches that the log no longer has.
        if !partition.inspect(|state| state.replica.log().holds(damaged)) {
            return Err(HealError::Busy);
        }
        // The patch may have begun anew, and found more.
        lost.retain(|it| covers(patch.missing(), it));
        lost.sort_by_key(|range| range.start);
        lost.dedup();
        Ok(Gathered { patch: Arc::new(patch), lost, unavailable, is_in_doubt })
    }

    /// Gives no answers if the patch has taken one.
    async fn ask_around(
        &mut self,
        partition: &Partition,
        mut patch: Patch,
        wanted: &Wanted,
    ) -> Result<(Patch, Option<Answers>), HealError> {
        let (own, mut answers) = (self.upkeep.config.node_id, Answers::default());
        let others = self.replicas(partition.id()).into_iter().filter(|&(node, _)| node != own);
        // Where its offsets are in question, this replica's own batches are the last resort.
        for (node, is_up) in others.chain([(own, true)]) {
            let reply = match is_up {
                true if node == own => read_excerpt(partition, wanted).await,
                true => self.client.ask(node, partition.id(), wanted).await,
                false => ExcerptReply::Unavailable,
            };
            match reply {
                ExcerptReply::Whole { batches, end, compacted, is_last_resort, last_epoch } => {
                    let copy = Copy { batches, end, compacted };
                    if is_last_resort || node == own {
                        let rank = if node == own { Rank::Own } else { Rank::Other(last_epoch) };
                        answers.offer(rank, copy);
                        continue;
                    }
                    let is_taken;
                    (patch, is_taken) = take(partition, patch, copy).await?;
                    if is_taken {
                        return Ok((patch, None));
                    }
                    answers.unavailable.push(node);
                }
                ExcerptReply::Lacking { until, last_epoch } => {
                    if node != own {
                        answers.latest_epoch = answers.latest_epoch.max(last_epoch);
                    }
                    answers.lack(until);
                }
                ExcerptReply::Deleted { until, leader_epoch } => {
                    // A follower is about to take its leader's start, and then needs them no more.
                    // So is a leader that has yet to hear that it was replaced.
                    let follows =
                        !partition.is_leading() || partition.leader_epoch() < leader_epoch;
                    answers.is_in_doubt |= node == own || follows;
                    answers.lack(until);
                }
                ExcerptReply::Busy => answers.is_in_doubt = true,
                ExcerptReply::Unavailable => answers.unavailable.push(node),
            }
        }
        Ok((patch, Some(answers)))
    }

    /// Whether a record can be committed that only one replica has.
    fn commits_alone(&self, id: PartitionId) -> bool {
        let image = self.upkeep.partitions.image();
        image.topic_by_id(id.topic).is_none_or(|topic| image.min_isr(topic) <= 1)
    }

    /// The partition's replicas, each with whether its node is up. Nodes with faults come last.
    pub(super) fn replicas(&self, id: PartitionId) -> Vec<(NodeId, bool)> {
        let image = self.upkeep.partitions.image();
        let topic = image.topic_by_id(id.topic);
        let partition = topic.and_then(|topic| topic.partitions().get(id.index as usize));
        let mut replicas = partition.map(|it| it.replicas().to_vec()).unwrap_or_default();
        replicas.sort_by_key(|&node| !image.faults(node).is_empty());
        let is_up = |node| image.broker(node).is_some_and(|broker| !broker.is_fenced());
        replicas.into_iter().map(|node| (node, is_up(node))).collect()
    }
}

impl Answers {
    fn lack(&mut self, until: Offset) {
        self.lacking_until = self.lacking_until.into_iter().chain([until]).min();
    }

    fn offer(&mut self, rank: Rank, copy: Copy) {
        if self.last_resort.as_ref().is_none_or(|(best, _)| rank > *best) {
            self.last_resort = Some((rank, copy));
        }
    }

    /// Where damage hides the epochs, a replica that has missed one in which records may have been
    /// committed can hold others at their offsets.
    fn take_last_resort(&mut self, wanted: &Wanted, commits_alone: bool) -> Option<Copy> {
        let (rank, copy) = self.last_resort.take()?;
        let needed = wanted.witness.and_then(|(_, highest)| {
            let is_bounded = highest.get() < i32::MAX;
            if commits_alone && is_bounded {
                Some(highest)
            } else {
                self.latest_epoch.min(Some(highest))
            }
        });
        (rank >= Rank::Other(needed)).then_some(copy)
    }
}

/// Past its high watermark a follower may have diverged, or have misread a damaged epoch. Then no
/// other replica has what it asks for, and it is about to fetch the leader's batches instead.
fn may_be_truncated(partition: &Partition, offset: Offset) -> bool {
    !partition.is_leading() && partition.inspect(|state| state.replica.high_watermark() <= offset)
}

/// Whether one of the `ranges`, which are in order, has all of the `offsets`.
pub(super) fn covers(ranges: &[Range<Offset>], offsets: &Range<Offset>) -> bool {
    let nearest = ranges.get(ranges.partition_point(|it| it.end <= offsets.start));
    nearest.is_some_and(|it| it.start <= offsets.start && offsets.end <= it.end)
}

/// Also returns whether the copy was fit to be taken.
async fn take(
    partition: &Partition,
    mut patch: Patch,
    Copy { batches, end, compacted }: Copy,
) -> Result<(Patch, bool), HealError> {
    let (data_dir, bytes) = (partition.data_dir(), batches.len() as u64);
    let take = move || (patch.take(&batches, end, compacted), patch);
    let (outcome, patch) = data_dir.run(IoClass::Background, take).await;
    steps::pace(bytes).await;
    match outcome {
        Ok(()) => Ok((patch, true)),
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            data_dir.report(&error);
            Ok((patch, false))
        }
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last epoch of the replica whose copy is taken, for damage that hides epochs up to 3.
    fn taken(offered: &[u8], lacking: Option<i32>, commits_alone: bool) -> Option<u8> {
        let mut answers =
            Answers { latest_epoch: lacking.map(LeaderEpoch::new), ..Answers::default() };
        for &epoch in offered {
            let copy = Copy { batches: vec![epoch], end: Offset::new(9), compacted: Offset::ZERO };
            answers.offer(Rank::Other(Some(LeaderEpoch::new(epoch.into()))), copy);
        }
        let (offsets, epoch) = (Offset::new(5)..Offset::new(9), LeaderEpoch::new(1));
        let wanted =
            Wanted { offsets, epoch, witness: Some((Offset::new(9), LeaderEpoch::new(3))) };
        answers.take_last_resort(&wanted, commits_alone).map(|copy| copy.batches[0])
    }

    #[test]
    fn of_two_copies_that_may_have_diverged_that_of_the_later_log_is_taken() {
        assert_eq!([taken(&[3, 1], None, false), taken(&[1, 3], None, false)], [Some(3); 2]);
    }

    #[test]
    fn a_copy_is_not_taken_from_a_replica_that_may_have_missed_committed_records() {
        assert_eq!([taken(&[1], Some(3), false), taken(&[1], None, true)], [None; 2]);
        assert_eq!([taken(&[1], Some(1), false), taken(&[3], Some(4), true)], [Some(1), Some(3)]);
    }
}
