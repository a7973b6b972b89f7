//! A partition's side of answering a follower.

use std::sync::Arc;

use ottla_network::Watch;
use ottla_replication::{Answer, AnswerError, News, NodeId, Position, Run};
use ottla_storage::{Blocking, Error, Read, Region};

use crate::partitions::Partition;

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
        run: Run,
        position: &Position,
        may_join: impl Fn(NodeId, Run) -> bool,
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
            self.folder.report(error);
        }
        Sighting { answer: answer.ok(), more, wants_change }
    }

    /// Ready at once, unless the batches are not in the page cache. `None` if they cannot be read.
    pub(super) async fn locate_batches(
        self: &Arc<Self>,
        answer: Answer<Read>,
        max_bytes: usize,
    ) -> Option<Answer<Region>> {
        let mut region = None;
        if let News::Batches(read) = &answer.news {
            let found: Result<_, Error> = match read.region(max_bytes, true, Blocking::Refused) {
                Err(error) if error.would_block() => {
                    let read = read.clone();
                    let cold = move || read.region(max_bytes, true, Blocking::Allowed);
                    self.folder.pool.run(cold).await
                }
                warm => warm,
            };
            region = found.map_err(|error| self.folder.report(&error)).ok()?;
        }
        answer.try_map(|_| region.ok_or(())).ok()
    }
}
