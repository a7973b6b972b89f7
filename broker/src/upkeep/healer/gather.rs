//! Filling a patch from the other replicas, each piece from whichever has it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ottla_ids::{NodeId, Offset};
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
    last_resort: Option<Copy>,
    /// The first offset that one of those who lack the place may have.
    lacking_until: Option<Offset>,
    unavailable: Vec<NodeId>,
    is_in_doubt: bool,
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
        while let Some(wanted) = patch.wanted() {
            let answers;
            (patch, answers) = self.ask_around(partition, patch, &wanted).await?;
            let Some(mut answers) = answers else { continue };
            let is_final =
                !answers.is_in_doubt && (ignores_unavailable || answers.unavailable.is_empty());
            unavailable.extend(answers.unavailable.drain(..));
            if let Some(copy) = answers.last_resort.take().filter(|_| is_final) {
                let is_taken;
                (patch, is_taken) = take(partition, patch, copy).await?;
                if is_taken {
                    continue;
                }
                answers.is_in_doubt = true;
            }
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
        // The patch may have begun anew, and found more.
        lost.retain(|it| {
            patch.missing().iter().any(|all| all.start <= it.start && it.end <= all.end)
        });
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
                ExcerptReply::Whole { batches, end, compacted, is_last_resort } => {
                    let copy = Copy { batches, end, compacted };
                    if is_last_resort || node == own {
                        answers.last_resort = Some(copy);
                        continue;
                    }
                    let is_taken;
                    (patch, is_taken) = take(partition, patch, copy).await?;
                    if is_taken {
                        return Ok((patch, None));
                    }
                    answers.unavailable.push(node);
                }
                ExcerptReply::Lacking { until } | ExcerptReply::Deleted { until } => {
                    // A follower is about to take its leader's start, and then needs them no more.
                    answers.is_in_doubt |= matches!(reply, ExcerptReply::Deleted { .. })
                        && (node == own || !partition.is_leading());
                    answers.lacking_until = answers.lacking_until.into_iter().chain([until]).min();
                }
                ExcerptReply::Busy => answers.is_in_doubt = true,
                ExcerptReply::Unavailable => answers.unavailable.push(node),
            }
        }
        Ok((patch, Some(answers)))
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
