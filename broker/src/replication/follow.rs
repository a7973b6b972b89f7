//! What a follower does with its leader's answer for one partition: append, or truncate.

use ottla_controller::spans_recovery;
use ottla_replication::{
    Answer, CheckedAnswer, Conflict, CopyError, FetchOutcome, Replica, Truncation,
};
use ottla_storage::{AppendError, Error, ErrorKind};

use crate::milestone;
use crate::partitions::{CopySyncs, IoClass, Partition, Partitions, Space};

/// What is left to do about an answer.
pub(super) enum NextStep {
    Nothing,
    /// The answer was for an earlier position, and the leader waits to hear the present one.
    Report,
    /// It was not taken in, for a reason that has been logged. Ask again after a pause.
    Retry,
    Truncate(Truncation),
    /// The log start offset has moved, and the disk has yet to follow.
    RemoveSegments,
    /// There was no room for the batches, and removing segments may make some.
    RemoveSegmentsAndRetry,
}

/// Ready at once, unless the log must first roll or open a file, or the disk is nearly full.
pub(super) async fn copy(
    partition: &Partition,
    answer: Answer<&[u8]>,
    space: Space,
    now_ms: i64,
    syncs: &mut CopySyncs,
) -> NextStep {
    let data_dir = partition.data_dir();
    if let FetchOutcome::Batches(bytes) = answer.outcome
        && data_dir.claim_space(bytes.len(), space).await.is_err()
    {
        return partition.mutate(|state| {
            state.replica.skip_batches(&answer);
            match has_start_moved(&state.replica) {
                true => NextStep::RemoveSegmentsAndRetry,
                false => NextStep::Retry,
            }
        });
    }
    let refuse = |why: &dyn std::fmt::Display| {
        let path = partition.path();
        data_dir.log_error(format_args!("refused the leader's copy of {path:?}: {why}"));
        NextStep::Retry
    };
    let mut answer = match CheckedAnswer::check(answer) {
        Ok(answer) => answer,
        Err(error) => return refuse(&error),
    };
    loop {
        let copied = partition.mutate_copying(syncs, |state| {
            state.replica.copy(&mut answer, now_ms)?;
            Ok(if has_start_moved(&state.replica) {
                NextStep::RemoveSegments
            } else {
                NextStep::Nothing
            })
        });
        let job = match copied {
            Ok(next) => return next,
            Err(CopyError::Stale) => return NextStep::Report,
            Err(CopyError::MustTruncate(truncation)) => return NextStep::Truncate(truncation),
            Err(CopyError::Log(AppendError::NotReady(job))) => job,
            Err(CopyError::Log(AppendError::Storage(error))) => {
                data_dir.report_write(&error);
                return NextStep::Retry;
            }
            Err(CopyError::Log(refusal)) => return refuse(&refusal),
        };
        if let Err(error) = partition.run(IoClass::Foreground, job).await {
            data_dir.report_write(&error);
            return NextStep::Retry;
        }
    }
}

fn has_start_moved(replica: &Replica) -> bool {
    replica.log().durable_start_offset() < replica.log().start_offset()
}

/// The truncation to carry out, or `None` if the log must stay as it is for now. Committed records
/// go only after a declared unclean election. Otherwise the leader is replaced, or they are saved.
pub(super) fn approve(
    partition: &Partition,
    truncation: Truncation,
    partitions: &Partitions,
) -> Option<Truncation> {
    // This node may not know what the voters committed before they were lost. Nobody else does.
    let end = truncation.log_end();
    let is_old = end.last_epoch.is_some_and(|last| spans_recovery(last, end.leader_epoch));
    let truncation = if is_old { truncation.saving_tail() } else { truncation };
    let Some(conflict) = truncation.conflict() else { return Some(truncation) };
    let (image, log_end) = (partitions.image(), truncation.log_end());
    let (topic, index) = (partition.id().topic, partition.id().index as usize);
    // Roles are taken before their image is published, and only that tells if the election was
    // clean.
    if image.topic_by_id(topic)?.partitions().get(index)?.leader_epoch() < log_end.leader_epoch {
        return None;
    }
    if image.last_unclean_epoch(topic, index) > log_end.last_epoch {
        return Some(truncation);
    }
    if conflict == Conflict::BothCommitted {
        return Some(truncation.saving_tail());
    }
    let committed = partition.mutate(|state| {
        state.short_leader = Some(log_end.leader_epoch);
        state.replica.high_watermark()
    });
    partition.data_dir().log_error(format_args!(
        "refused to truncate {:?} below the committed offset {committed}: its leader has an older \
         copy, and the controller is asked for another",
        partition.path()
    ));
    tracing::debug!(milestone = milestone::SHORT_LEADERS);
    partitions.to_report.add(partition.id());
    None
}

/// Blocks. The log is out of its replica only within this call, so no cancelled task can keep it.
pub(super) fn truncate(partition: &Partition, truncation: Truncation) -> Result<(), Error> {
    let old_end = truncation.log_end().offset.get();
    let Some(job) = partition.mutate(|state| state.replica.begin_truncation(truncation)) else {
        return Ok(());
    };
    let truncated = job.run();
    if let Some(stray) = truncated.saved() {
        tracing::error!(
            path = ?stray.path,
            "the leader has committed other records from offset {} on, so this replica's are set \
             aside; see `ottla cluster strays`",
            stray.offsets.start
        );
        partition.data_dir().note_stray(stray.clone());
    }
    let (start, end) = partition.mutate(|state| {
        let outcome = state.replica.end_truncation(truncated);
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Failed) {
            partition.mark_broken();
        }
        let log = state.replica.log();
        outcome.map(|()| (log.start_offset().get(), log.end_offset().get()))
    })?;
    let path = partition.path();
    tracing::info!(?path, old_end, start, end, "truncated a log to match its leader's");
    tracing::debug!(milestone = milestone::TRUNCATIONS);
    Ok(())
}
