//! Which transactional ids are evicted when a node holds as many as it may. Pure.
//!
//! Flink's sink takes a new id for each checkpoint, `<prefix>-<subtask>-<checkpoint>`. A job that
//! is restored commits the transactions in its checkpoint again, and fails if their ids are
//! forgotten.

use std::cmp::Reverse;

use ottla_protocol::Str;

/// An id with no transaction under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdleId {
    /// The transactional id.
    pub id: Str,
    /// When its last transaction began, if that was committed.
    pub(super) commit_began_ms: Option<i64>,
    pub(super) updated_ms: i64,
}

/// As long as Java retries an EndTxn. An id that only looks like a checkpoint's may be in use.
const SUPERSEDED_IDLE_MS: i64 = 60_000;

/// Up to `count` of `all`, which may come from several shards, the longest idle first.
///
/// An id may go once it has been idle for `idle_ms`, or for a minute if it is a checkpoint's that a
/// later one has superseded. A checkpoint that was committed and is not superseded stays.
pub fn choose_evictions(all: &[IdleId], now_ms: i64, idle_ms: i64, count: usize) -> Vec<&IdleId> {
    let mut sorted = Vec::from_iter(all.iter().map(|it| (checkpoint_of(&it.id), it)));
    sorted.sort_by_key(|&(checkpoint, _)| Reverse(checkpoint));
    let mut chosen = Vec::new();
    for series in sorted.chunk_by(|(a, _), (b, _)| a.map(|it| it.0) == b.map(|it| it.0)) {
        // A transaction that began after an id was finished, and was committed, belongs to a
        // completed checkpoint that no longer holds that id.
        let mut later_began_ms = None;
        for &(checkpoint, it) in series {
            let commit_began_ms = checkpoint.and(it.commit_began_ms);
            let (is_superseded, idle_for_ms) =
                (later_began_ms > Some(it.updated_ms), now_ms.saturating_sub(it.updated_ms));
            if (is_superseded && idle_for_ms > SUPERSEDED_IDLE_MS)
                || (commit_began_ms.is_none() && idle_for_ms > idle_ms)
            {
                chosen.push(it);
            }
            later_began_ms = later_began_ms.max(commit_began_ms);
        }
    }
    chosen.sort_by_key(|it| it.updated_ms);
    chosen.truncate(count);
    chosen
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
    fn chosen(all: &[(&'static str, Option<i64>, i64)], minutes_later: i64) -> Vec<String> {
        let all = Vec::from_iter(all.iter().map(|&(id, commit_began_ms, updated_ms)| IdleId {
            id: id.into(),
            commit_began_ms,
            updated_ms,
        }));
        choose_evictions(&all, minutes_later * 60_000, 15 * 60_000, 9)
            .iter()
            .map(|it| it.id.to_string())
            .collect()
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
        assert_eq!(chosen(&all, 1), [""; 0]);
        assert_eq!(chosen(&all, 2), ["job-0-9"]);
        assert_eq!(chosen(&all, 99), ["job-0-9", "job-0-12"]);
    }

    #[test]
    fn other_ids_go_only_when_long_idle_and_the_longest_idle_go_first() {
        let all = [
            ("app-2", Some(50), 20 * 60_000),
            ("app-1", Some(1), 2),
            ("job-0-1", Some(10), 11),
            ("job-0-2", Some(20), 21),
        ];
        assert_eq!(chosen(&all, 2), ["job-0-1"]);
        assert_eq!(chosen(&all, 30), ["app-1", "job-0-1"]);
    }
}
