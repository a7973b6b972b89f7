//! How far the wall clock can be trusted. Pure: the caller supplies both clocks.
//!
//! Every clock is kept as its *lead*: its reading less this node's monotonic time. A lead stays the
//! same for as long as that clock does not jump, so an old reading still tells the time.

use std::collections::BTreeMap;
use std::fmt;

use ottla_ids::NodeId;

/// Clocks that differ by more than this disagree. It allows for months of drift without NTP.
const MAX_SKEW_MS: i64 = 15 * 60_000;
/// The greatest step of a sole voter's clock that is taken for an adjustment, and not for a jump.
const MAX_STEP_MS: i64 = 60_000;
/// How long the time after a jump must hold before anything expires by it.
const HOLD_MS: i64 = 3_600_000;
/// Another node's clock is known no better than this. Within it, the node's own is used as it is.
const PRECISION_MS: i64 = 1000;
/// A reading of another node's clock counts for this long.
const READING_LIFE_MS: i64 = 60_000;

/// One moment, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Time {
    /// What to stamp on things. In doubt it errs late, which only makes them last longer.
    pub(crate) stamp_ms: i64,
    /// A time that has certainly come, if one is known. Nothing may expire by a later one.
    pub(crate) expiry_ms: Option<i64>,
    pub(crate) doubt: Option<Doubt>,
    /// How far the node's wall clock is ahead of the voters', or of the time before a jump.
    pub(crate) skew_ms: i64,
}

/// Why the wall clock is not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// Fewer than a majority of the voters have told their time lately.
    Uncompared,
    /// No majority of the voters is near this node's clock.
    Far,
    /// The time has jumped, and has yet to hold.
    Jumped,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Voters {
    /// A lone node is its own sole voter.
    pub(super) count: usize,
    pub(super) includes_self: bool,
}

/// All that is known of the time, apart from the wall clock itself.
#[derive(Clone, Debug)]
pub(super) struct Evidence {
    voters: Voters,
    /// Of the other voters' clocks.
    readings: BTreeMap<NodeId, Reading>,
    /// The leads of `readings`, in rising order.
    leads: Vec<i64>,
    /// The lead of the time that was last trusted.
    trusted: Option<i64>,
    /// The time after a jump, and when it was first seen.
    jump: Option<Reading>,
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    lead: i64,
    monotonic_ms: i64,
}

/// Leads that the right time lies between, if most voters' clocks are right.
#[derive(Clone, Copy)]
struct Bounds {
    /// A majority of the voters has reached it.
    earliest: i64,
    /// A majority has not passed it.
    latest: i64,
}

impl Time {
    /// For work that stamps and expires by one and the same time.
    pub(crate) fn undoubted_ms(self) -> Option<i64> {
        self.expiry_ms.filter(|_| self.doubt.is_none())
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uncompared => {
                "this node cannot compare its clock with a majority of the voters; nothing expires \
                 here and compaction waits until it can"
            }
            Self::Far => {
                "this node's clock is over 15 minutes from that of most voters; nothing expires \
                 here and compaction waits until they agree; check NTP on every node"
            }
            Self::Jumped => {
                "the clock has jumped, or the node was stopped for long; nothing expires by the \
                 new time and compaction waits until that time has held for an hour"
            }
        })
    }
}

impl Evidence {
    pub(super) fn new(voters: Voters) -> Self {
        Self { voters, readings: BTreeMap::new(), leads: Vec::new(), trusted: None, jump: None }
    }

    /// Takes in the last time that an earlier run trusted. No clock can tell a long stop from a
    /// wrong time at boot, so both count as a jump.
    pub(super) fn on_restart(&mut self, stored_ms: i64, wall_ms: i64, monotonic_ms: i64) {
        let is_short = is_near(stored_ms, wall_ms, MAX_SKEW_MS);
        self.trusted = Some(if is_short { wall_ms } else { stored_ms } - monotonic_ms);
    }

    /// Takes in what another voter's wall clock has just shown.
    pub(super) fn on_reading(&mut self, voter: NodeId, wall_ms: i64, monotonic_ms: i64) {
        self.readings.insert(voter, Reading { lead: wall_ms - monotonic_ms, monotonic_ms });
        self.sort_leads();
    }

    /// Call it every second or so. It drops old readings, and times how long a jump has held.
    pub(super) fn on_tick(&mut self, wall_ms: i64, monotonic_ms: i64) {
        self.readings.retain(|_, it| monotonic_ms - it.monotonic_ms <= READING_LIFE_MS);
        self.sort_leads();
        let agreed = self.bounds(wall_ms - monotonic_ms).filter(Bounds::is_narrow);
        let Some(Bounds { earliest: lead, .. }) = agreed else { return self.jump = None };
        let same = self.jump.filter(|jump| is_near(jump.lead, lead, self.max_step_ms()));
        let jump = same.unwrap_or(Reading { lead, monotonic_ms });
        if self.has_jumped_to(lead) && monotonic_ms - jump.monotonic_ms < HOLD_MS {
            self.jump = Some(jump);
        } else {
            (self.trusted, self.jump) = (Some(lead), None);
        }
    }

    /// What the last trusted time has become by the monotonic clock.
    pub(super) fn trusted_ms(&self, monotonic_ms: i64) -> Option<i64> {
        self.trusted.map(|lead| lead + monotonic_ms)
    }

    pub(super) fn judge(&self, wall_ms: i64, monotonic_ms: i64) -> Time {
        let own = wall_ms - monotonic_ms;
        let time = |stamp: i64, expiry: Option<i64>, doubt, reference: i64| Time {
            stamp_ms: stamp + monotonic_ms,
            expiry_ms: expiry.map(|lead| lead + monotonic_ms),
            doubt,
            skew_ms: own - reference,
        };
        let Some(bounds) = self.bounds(own) else {
            let known = self.trusted.unwrap_or(own);
            let stamp = if is_near(own, known, PRECISION_MS) { own } else { known };
            return time(stamp, None, Some(Doubt::Uncompared), known);
        };
        if !bounds.is_narrow() {
            // One of them is wrong, and only the past can tell which.
            let stamp = bounds.clamp(self.trusted.unwrap_or(bounds.latest));
            let furthest = if own == bounds.earliest { bounds.latest } else { bounds.earliest };
            return time(stamp, None, Some(Doubt::Far), furthest);
        }
        let agreed = bounds.clamp(own);
        let before_jump = self.trusted.filter(|_| self.has_jumped_to(bounds.earliest));
        let stamp = before_jump.map_or(agreed, |before| before.max(agreed));
        let reached = agreed.min(bounds.earliest + PRECISION_MS);
        match before_jump {
            _ if !is_near(own, agreed, MAX_SKEW_MS) => time(stamp, None, Some(Doubt::Far), agreed),
            Some(before) => time(stamp, Some(before.min(reached)), Some(Doubt::Jumped), before),
            None => time(stamp, Some(reached), None, agreed),
        }
    }

    /// `None` without the readings of a majority.
    fn bounds(&self, own: i64) -> Option<Bounds> {
        let majority = self.voters.count / 2 + 1;
        let known = self.leads.len() + usize::from(self.voters.includes_self);
        let nth = |n: usize| {
            if !self.voters.includes_self {
                return self.leads[n];
            }
            // What the nth would be with `own` sorted in.
            let below = n.checked_sub(1).map_or(i64::MIN, |n| self.leads[n]);
            own.clamp(below, self.leads.get(n).copied().unwrap_or(i64::MAX))
        };
        Some(Bounds { earliest: nth(known.checked_sub(majority)?), latest: nth(majority - 1) })
    }

    fn has_jumped_to(&self, lead: i64) -> bool {
        self.trusted.is_some_and(|trusted| !is_near(trusted, lead, self.max_step_ms()))
    }

    /// The time of several voters also moves, by up to their skew, as they come and go.
    fn max_step_ms(&self) -> i64 {
        if self.voters.count == 1 { MAX_STEP_MS } else { MAX_SKEW_MS }
    }

    fn sort_leads(&mut self) {
        self.leads = self.readings.values().map(|reading| reading.lead).collect();
        self.leads.sort_unstable();
    }
}

impl Bounds {
    fn is_narrow(&self) -> bool {
        is_near(self.earliest, self.latest, MAX_SKEW_MS)
    }

    fn clamp(&self, lead: i64) -> i64 {
        lead.clamp(self.earliest - PRECISION_MS, self.latest + PRECISION_MS)
    }
}

fn is_near(one: i64, other: i64, most: i64) -> bool {
    one.abs_diff(other) <= most.unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_700_000_000_000;
    const DAYS: i64 = 8 * 86_400_000;

    /// Of a node that has just read other voters' clocks, which are `ahead` of [`NOW`].
    fn after_reading(count: usize, includes_self: bool, ahead: &[i64]) -> Evidence {
        let mut evidence = Evidence::new(Voters { count, includes_self });
        for (voter, ahead) in (0..).zip(ahead) {
            evidence.on_reading(NodeId::new(voter), NOW + ahead, 0);
        }
        evidence
    }

    /// The stamp and the expiry in whole minutes ahead of the right time, and the doubt.
    fn judged(evidence: &Evidence, ahead: i64, at: i64) -> (i64, Option<i64>, Option<Doubt>) {
        let time = evidence.judge(NOW + at + ahead, at);
        let minutes = |ms: i64| (ms - NOW - at + 30_000).div_euclid(60_000);
        (minutes(time.stamp_ms), time.expiry_ms.map(minutes), time.doubt)
    }

    #[test]
    fn clocks_that_agree_leave_the_nodes_own_as_it_is() {
        let time = after_reading(3, true, &[-300, -200]).judge(NOW, 0);
        assert_eq!((time.stamp_ms, time.undoubted_ms()), (NOW, Some(NOW)));
    }

    #[test]
    fn a_node_that_is_far_from_most_voters_expires_nothing_and_stamps_their_time() {
        for (count, is_voter) in [(3, true), (3, false), (2, false)] {
            for ahead in [DAYS, -DAYS] {
                let evidence = after_reading(count, is_voter, &[0, 0]);
                assert_eq!(judged(&evidence, ahead, 0), (0, None, Some(Doubt::Far)));
            }
        }
    }

    #[test]
    fn a_minority_of_wrong_voters_misleads_nobody() {
        for wrong in [DAYS, -DAYS] {
            for evidence in [
                after_reading(3, true, &[0, wrong]),
                after_reading(3, false, &[0, wrong, 0]),
                after_reading(5, true, &[wrong, 0, wrong, 0]),
            ] {
                assert_eq!(judged(&evidence, 0, 0), (0, Some(0), None));
            }
        }
    }

    #[test]
    fn a_clock_that_is_a_little_ahead_expires_nothing_early() {
        assert_eq!(judged(&after_reading(3, true, &[0, 0]), 600_000, 0), (0, Some(0), None));
        assert_eq!(judged(&after_reading(2, true, &[0]), 600_000, 0), (10, Some(0), None));
    }

    #[test]
    fn nothing_expires_without_recent_readings_of_a_majority() {
        let uncompared = (0, None, Some(Doubt::Uncompared));
        assert_eq!(judged(&after_reading(3, true, &[]), 0, 0), uncompared);
        assert_eq!(judged(&after_reading(3, false, &[0]), 0, 0), uncompared);
        let mut evidence = after_reading(3, true, &[0, 0]);
        evidence.on_tick(NOW, 0);
        evidence.on_tick(NOW + 61_000, 61_000);
        assert_eq!(judged(&evidence, -DAYS, 61_000), uncompared);
    }

    #[test]
    fn two_voters_that_disagree_expire_nothing_and_never_stamp_early() {
        let mut evidence = after_reading(2, true, &[0]);
        assert_eq!(judged(&evidence, -DAYS, 0), (0, None, Some(Doubt::Far)));
        assert_eq!(judged(&evidence, DAYS, 0), (DAYS / 60_000, None, Some(Doubt::Far)));
        evidence.on_tick(NOW, 0);
        assert_eq!(judged(&evidence, DAYS, 0), (0, None, Some(Doubt::Far)));
    }

    #[test]
    fn a_jump_counts_once_it_has_held_for_an_hour() {
        for ahead in [DAYS, -DAYS] {
            let (mut evidence, minutes) = (after_reading(1, true, &[]), ahead / 60_000);
            evidence.on_tick(NOW, 0);
            let waiting = (minutes.max(0), Some(minutes.min(0)), Some(Doubt::Jumped));
            assert_eq!(judged(&evidence, ahead, 1), waiting);
            // It is right again for a moment, so the hour begins anew.
            for (at, ahead) in [(1, ahead), (2, 0), (3, ahead), (HOLD_MS + 2, ahead)] {
                evidence.on_tick(NOW + at + ahead, at);
            }
            assert_eq!(judged(&evidence, ahead, HOLD_MS + 2), waiting);
            evidence.on_tick(NOW + HOLD_MS + 3 + ahead, HOLD_MS + 3);
            assert_eq!(judged(&evidence, ahead, HOLD_MS + 3), (minutes, Some(minutes), None));
        }
    }

    #[test]
    fn voters_that_jump_together_wait_too() {
        let mut evidence = after_reading(3, true, &[0, 0]);
        evidence.on_tick(NOW, 0);
        evidence.on_reading(NodeId::new(0), NOW + DAYS, 0);
        assert_eq!(judged(&evidence, DAYS, 0), (DAYS / 60_000, Some(0), Some(Doubt::Jumped)));
    }

    #[test]
    fn only_a_long_stop_counts_as_a_jump() {
        for (ahead, expiry, doubt) in [(600_000, 10, None), (DAYS, 0, Some(Doubt::Jumped))] {
            let mut evidence = after_reading(1, true, &[]);
            evidence.on_restart(NOW, NOW + ahead, 0);
            assert_eq!(judged(&evidence, ahead, 0), (ahead / 60_000, Some(expiry), doubt));
        }
    }
}
