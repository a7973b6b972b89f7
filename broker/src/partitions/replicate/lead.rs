//! A partition's side of answering a follower.

use std::sync::Arc;

use ottla_ids::{BrokerEpoch, NodeId};
use ottla_network::Watch;
use ottla_replication::{Answer, AnswerError, News, Position};
use ottla_storage::{Blocking, Error, Read};

use crate::partitions::read::ReplyFiles;
use crate::partitions::{Batches, Partition};

pub(super) struct Sighting {
    /// `None` if the follower's metadata or this node's is behind, or the log is out of use.
    pub(super) answer: Option<Answer<Read>>,
    /// Resolves when the answer may have changed in more than its high watermark.
    pub(super) more: Watch,
    /// Whether the in-sync set should change.
    pub(super) wants_change: bool,
}

impl Partition {
    /// Notes where a follower stands, and wakes the writes that were waiting for it.
    pub(super) fn answer(
        &self,
        follower: NodeId,
        run: BrokerEpoch,
        position: &Position,
        may_join: impl Fn(NodeId, BrokerEpoch) -> bool,
    ) -> Sighting {
        let mut state = self.lock();
        let answer = state.replica.answer(follower, run, position);
        let wants_change = state.replica.wants_change();
        if wants_change {
            // Under load, a follower that has caught up is behind again by the liaison's turn.
            state.replica.propose(may_join);
        }
        let more = self.next_news(&state);
        self.publish(state);
        if let Err(AnswerError::Log(error)) = &answer {
            self.data_dir.report(error);
        }
        Sighting { answer: answer.ok(), more, wants_change }
    }

    /// Ready at once, unless the batches are not in the page cache, or many have yet to be checked.
    /// `None` if they cannot be read.
    pub(super) async fn locate_batches(
        self: &Arc<Self>,
        answer: Answer<Read>,
        max_bytes: usize,
    ) -> Option<Answer<Batches>> {
        let mut batches = None;
        if let News::Batches(read) = &answer.news {
            let files = &self.data_dir.reply_files;
            let found = match locate(read, max_bytes, files, Blocking::Refused) {
                Err(error) if error.would_block() => {
                    let (read, files) = (read.clone(), files.clone());
                    let cold = move || locate(&read, max_bytes, &files, Blocking::Allowed);
                    self.data_dir.pool.run(cold).await
                }
                warm => warm,
            };
            batches = found.map_err(|error| self.data_dir.report(&error)).ok()?;
        }
        answer.try_map(|_| batches.ok_or(())).ok()
    }
}

fn locate(
    read: &Read,
    max_bytes: usize,
    files: &ReplyFiles,
    blocking: Blocking,
) -> Result<Option<Batches>, Error> {
    read.region(max_bytes, true, blocking)?.map(|region| files.hold(region)).transpose()
}
