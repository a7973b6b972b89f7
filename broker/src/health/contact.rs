//! Whether this node may take its roles to be current. Pure: the caller supplies the time.
//!
//! A node whose disk or network is at fault may never hear from the metadata that it was replaced.
//! Left to itself it would go on telling clients that it leads, and hold their writes until they
//! time out.

use std::time::Duration;

use ottla_quorum::Standing;

/// How long a node may take to act on its own demotion.
const DEMOTION_GRACE: Duration = Duration::from_millis(200);

/// How far behind a node may fall that knows of its demotion.
const MAX_LAG_WHILE_DEMOTED: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contact {
    Current,
    /// No controller answers. Either this node has been fenced, or there is no controller and
    /// nobody has taken its place. It cannot tell which, so it serves what it can.
    CutOff,
    /// The controller has demoted it, and its metadata does not show who took over. It serves only
    /// the partitions in which nobody can have.
    Withdrawn,
}

pub(super) struct ContactTracker {
    cut_off_after: Duration,
    contact: Contact,
    /// The controller's last answer, and the time since.
    standing: Standing,
    silent_for: Duration,
    /// A committed position that this node has yet to reach, and for how long it has known of it.
    awaited: Option<(u64, Duration)>,
}

/// The metadata that this node has acted on.
#[derive(Clone, Copy)]
pub(super) struct OwnView {
    pub(super) position: u64,
    pub(super) is_demoted: bool,
}

impl ContactTracker {
    pub(super) fn new(cut_off_after: Duration) -> Self {
        Self {
            cut_off_after,
            contact: Contact::Current,
            standing: Standing { position: 0, is_demoted: false },
            silent_for: Duration::ZERO,
            awaited: None,
        }
    }

    /// `answer` is the controller's, if one has come during the `elapsed` time.
    pub(super) fn on_tick(
        &mut self,
        elapsed: Duration,
        answer: Option<Standing>,
        own: OwnView,
    ) -> Contact {
        self.silent_for = answer.map_or(self.silent_for + elapsed, |_| Duration::ZERO);
        self.standing = answer.unwrap_or(self.standing);
        let newest = Some((self.standing.position, Duration::ZERO));
        let waiting = self.awaited.map(|(position, waited)| (position, waited + elapsed));
        self.awaited = waiting.into_iter().chain(newest).find(|it| it.0 > own.position);

        let max_lag = match self.contact {
            Contact::Withdrawn => Duration::ZERO,
            _ if own.is_demoted => MAX_LAG_WHILE_DEMOTED,
            _ => DEMOTION_GRACE,
        };
        self.contact = if self.is_demoted() && self.awaited.is_some_and(|it| it.1 >= max_lag) {
            Contact::Withdrawn
        } else if self.silent_for >= self.cut_off_after {
            Contact::CutOff
        } else {
            Contact::Current
        };
        self.contact
    }

    /// As the controller last said.
    pub(super) fn is_demoted(&self) -> bool {
        self.standing.is_demoted
    }

    pub(super) fn behind_for(&self) -> Duration {
        self.awaited.map_or(Duration::ZERO, |(_, waited)| waited)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn tick(tracker: &mut ContactTracker, committed: u64, is_demoted: bool, own: u64) -> Contact {
        let answer = Standing { position: committed, is_demoted };
        tracker.on_tick(SECOND, Some(answer), OwnView { position: own, is_demoted: false })
    }

    #[test]
    fn a_node_that_is_behind_serves_until_it_is_demoted_and_again_once_it_has_caught_up() {
        let tracker = &mut ContactTracker::new(4 * SECOND);
        (0..10).for_each(|_| assert_eq!(tick(tracker, 7, false, 5), Contact::Current));
        assert_eq!(tracker.behind_for(), 9 * SECOND);
        assert_eq!(tick(tracker, 8, true, 5), Contact::Withdrawn);
        assert_eq!(tick(tracker, 8, true, 7), Contact::Withdrawn);
        assert_eq!(tick(tracker, 8, true, 8), Contact::Current);
    }

    #[test]
    fn a_node_that_is_always_one_change_behind_is_not_stuck() {
        let tracker = &mut ContactTracker::new(4 * SECOND);
        (0..10).for_each(|own| assert_eq!(tick(tracker, own + 1, true, own), Contact::Current));
        assert_eq!(tracker.behind_for(), Duration::ZERO);
    }

    #[test]
    fn silence_cuts_a_node_off_until_the_next_answer() {
        let tracker = &mut ContactTracker::new(2 * SECOND);
        let own = OwnView { position: 0, is_demoted: false };
        assert_eq!(tracker.on_tick(SECOND, None, own), Contact::Current);
        assert_eq!(tracker.on_tick(SECOND, None, own), Contact::CutOff);
        assert_eq!(tick(tracker, 0, false, 0), Contact::Current);
    }
}
