//! Which ids make way when a node holds as many as it may. Pure.
//!
//! Flink's sink takes a new id for each checkpoint, `<prefix>-<subtask>-<checkpoint>`. A job that is
//! restored commits the transactions in its checkpoint again, and fails if their ids are forgotten.

use std::cmp::Reverse;

use ottla_protocol::Str;

/// An id with no transaction under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finished {
    /// The transactional id.
    pub id: Str,
    /// When its last transaction began, if that was committed.
    pub(super) commit_began_ms: Option<i64>,
    pub(super) updated_ms: i64,
}

/// Up to `count` of `all`, which may come from several shards.
///
/// First go the ids of checkpoints that a later one has superseded, and then any that were last
/// used before `idle_since_ms`, each kind oldest first. A checkpoint that was committed and is not
/// superseded stays.
pub fn choose_evictions(all: &[Finished], idle_since_ms: i64, count: usize) -> Vec<&Finished> {
    let mut sorted = Vec::from_iter(all.iter().map(|it| (checkpoint_of(&it.id), it)));
    sorted.sort_by_key(|&(checkpoint, _)| Reverse(checkpoint));
    let (mut superseded, mut idle) = (Vec::new(), Vec::new());
    for series in sorted.chunk_by(|(a, _), (b, _)| a.map(|it| it.0) == b.map(|it| it.0)) {
        // A transaction that began after an id was finished, and was committed, belongs to a
        // completed checkpoint that no longer holds that id.
        let mut later_began_ms = None;
        for &(checkpoint, it) in series {
            let commit_began_ms = checkpoint.and(it.commit_began_ms);
            if later_began_ms > Some(it.updated_ms) {
                superseded.push(it);
            } else if commit_began_ms.is_none() && it.updated_ms < idle_since_ms {
                idle.push(it);
            }
            later_began_ms = later_began_ms.max(commit_began_ms);
        }
    }
    for kind in [&mut superseded, &mut idle] {
        kind.sort_by_key(|it| it.updated_ms);
    }
    superseded.into_iter().chain(idle).take(count).collect()
}

/// The prefix with the subtask, and the checkpoint's number, if the id has that form.
fn checkpoint_of(id: &str) -> Option<(&str, u64)> {
    let (series, checkpoint) = id.rsplit_once('-')?;
    let _subtask: u32 = series.rsplit_once('-')?.1.parse().ok()?;
    Some((series, checkpoint.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each id has the start of its committed transaction, if any, and its last use.
    fn chosen(all: &[(&'static str, Option<i64>, i64)], idle_since_ms: i64) -> Vec<String> {
        let all = Vec::from_iter(all.iter().map(|&(id, commit_began_ms, updated_ms)| Finished {
            id: id.into(),
            commit_began_ms,
            updated_ms,
        }));
        choose_evictions(&all, idle_since_ms, 9).iter().map(|it| it.id.to_string()).collect()
    }

    #[test]
    fn a_checkpoint_stays_until_one_that_began_after_it_ended_is_committed() {
        let all = [
            ("job-0-9", Some(0), 15),
            // These two overlap, so the last checkpoint may hold both.
            ("job-0-10", Some(10), 25),
            ("job-0-11", Some(20), 35),
            ("job-0-12", None, 40),
            ("job-1-1", Some(0), 5),
        ];
        assert_eq!(chosen(&all, 0), ["job-0-9"]);
        assert_eq!(chosen(&all, 99), ["job-0-9", "job-0-12"]);
    }

    #[test]
    fn other_ids_go_only_when_idle_and_after_the_superseded() {
        let all = [
            ("app-2", Some(50), 60),
            ("app-1", Some(1), 2),
            ("job-0-1", Some(10), 11),
            ("job-0-2", Some(20), 21),
        ];
        assert_eq!(chosen(&all, 0), ["job-0-1"]);
        assert_eq!(chosen(&all, 30), ["job-0-1", "app-1"]);
    }
}
