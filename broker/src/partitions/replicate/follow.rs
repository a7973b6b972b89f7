//! A partition's side of following its leader.

use std::sync::Arc;

use ottla_network::Watch;
use ottla_replication::{Answer, Conflict, CopyError, Cut, Delivery, News, Position};
use ottla_storage::{AppendError, Error, ErrorKind};

use crate::partitions::{Key, Partition, Partitions, Space};

/// What is left to do about an answer.
pub(super) enum Sequel {
    Nothing,
    Cut(Cut),
    /// The start has moved, and the disk has yet to follow.
    Removal,
    /// It was not taken in, for a reason that has been logged. Ask again after a pause.
    Retry,
}

impl Partition {
    /// What to tell the leader, and the wait for that to change.
    pub(super) fn position(&self) -> (Option<Position>, Watch) {
        let state = self.lock();
        (state.replica.position(), self.next_news(&state))
    }

    /// Ready at once, unless the log must first open a file or the free space is due a check.
    pub(super) async fn copy(
        self: &Arc<Self>,
        answer: Answer<&[u8]>,
        space: Space,
        now_ms: i64,
    ) -> Sequel {
        if let News::Batches(bytes) = answer.news
            && self.data_dir.claim_space(bytes.len(), space).await.is_err()
        {
            return Sequel::Retry;
        }
        let mut delivery = match Delivery::check(answer) {
            Ok(delivery) => delivery,
            Err(error) => {
                let path = self.lock().replica.log().path().to_owned();
                self.data_dir
                    .complain(format_args!("refused the leader's copy of {path:?}: {error}"));
                return Sequel::Retry;
            }
        };
        loop {
            let error = match self.try_copy(&mut delivery, now_ms) {
                Ok(sequel) => return sequel,
                Err(CopyError::Stale) => return Sequel::Nothing,
                Err(CopyError::MustCut(cut)) => return Sequel::Cut(cut),
                Err(CopyError::Log(AppendError::NotReady(job))) => match self.run(job).await {
                    Ok(()) => continue,
                    Err(error) => error,
                },
                Err(CopyError::Log(AppendError::Storage(error))) => error,
                Err(CopyError::Log(refusal)) => unreachable!("a copy is not judged: {refusal}"),
            };
            self.data_dir.report(&error);
            return Sequel::Retry;
        }
    }

    /// The cut to make, or `None` if the log must stay as it is for now. Committed records go only
    /// by a declared unclean election. Otherwise the leader is replaced, or they are saved first.
    pub(super) fn review(&self, cut: Cut, key: Key, partitions: &Partitions) -> Option<Cut> {
        let Some(conflict) = cut.conflict() else { return Some(cut) };
        let (image, tip, (topic, index)) = (partitions.image(), cut.tip(), (key.0, key.1 as usize));
        // Roles are taken before the image that gave them is published.
        if image.topic_by_id(topic)?.partitions().get(index)?.leader_epoch() < tip.leader_epoch {
            return None;
        }
        if image.last_unclean_epoch(topic, index) > tip.last_epoch {
            return Some(cut);
        }
        if conflict == Conflict::BothCommitted {
            return Some(cut.saving_tail());
        }
        let mut state = self.lock();
        state.short_leader = Some(tip.leader_epoch);
        let (path, committed) =
            (state.replica.log().path().to_owned(), state.replica.high_watermark());
        drop(state);
        self.data_dir.complain(format_args!(
            "refused to truncate {path:?} below the committed offset {committed}: its leader has an \
             older copy, and the controller is asked for another"
        ));
        tracing::debug!(milestone = "short leaders reported");
        partitions.agenda.add([key]);
        None
    }

    /// Blocks. The log is away only within this call, so no cancelled task can keep it.
    pub(super) fn repair(self: &Arc<Self>, cut: Cut) -> Result<(), Error> {
        let (before, repair) =
            self.change_role(|replica| (replica.log().end_offset(), replica.begin_repair(cut)));
        let Some(repair) = repair else { return Ok(()) };
        let repaired = repair.run();
        if let Some(stray) = repaired.saved() {
            tracing::error!(
                path = ?stray.path,
                "the leader has committed other records from offset {} on, so this replica's are set \
                 aside; see `ottla cluster strays`",
                stray.offsets.start
            );
            self.data_dir.note_stray(stray.clone());
        }
        let (path, start, end) = self.change_role(|replica| {
            replica.end_repair(repaired).inspect_err(|error| {
                if error.kind() == ErrorKind::Failed {
                    self.give_up();
                }
            })?;
            let log = replica.log();
            Ok::<_, Error>((
                log.path().to_owned(),
                log.start_offset().get(),
                log.end_offset().get(),
            ))
        })?;
        tracing::info!(
            ?path,
            old_end = before.get(),
            start,
            end,
            "cut a log to match its leader's"
        );
        tracing::debug!(milestone = crate::milestone::TRUNCATIONS);
        Ok(())
    }

    fn try_copy(
        self: &Arc<Self>,
        delivery: &mut Delivery<'_>,
        now_ms: i64,
    ) -> Result<Sequel, CopyError> {
        let mut state = self.lock();
        let outcome = state.replica.copy(delivery, now_ms);
        let log = state.replica.log();
        let has_trimmed = log.durable_start_offset() < log.start_offset();
        self.carry_on(state);
        outcome.map(|()| if has_trimmed { Sequel::Removal } else { Sequel::Nothing })
    }
}
