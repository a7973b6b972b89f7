//! What one seed does. Each takes some of the workloads and faults, which keeps it short, and lets
//! no kind always mask another.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;

/// How the topics are kept, which decides the faults that they have to survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Durability {
    /// Nothing is set: all nodes may lose power at once.
    Default,
    /// `ack.fsync=auto`: only one node at a time may be without what it had written.
    Replicated,
    /// `ack.fsync=auto` and `min.insync.replicas=1`: that syncs, but a disk may hold the only copy.
    Lone,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) durability: Durability,
    /// The only fault is one sick node at a time, and the nodes have their default timers. So the
    /// run can hold them to the times that the manual promises.
    pub(super) is_timed: bool,
    pub(super) transactions: bool,
    pub(super) compaction: bool,
    pub(super) retention: bool,
    pub(super) recreation: bool,
    pub(super) reassignment: bool,
    pub(super) clock_jumps: bool,
    pub(super) restores: bool,
    pub(super) bit_flips: bool,
    pub(super) upgrade: bool,
    pub(super) sickness: bool,
}

impl Plan {
    pub(super) fn draw(random: &mut StdRng) -> Self {
        let durability = match random.random_range(0..20) {
            0..9 => Durability::Default,
            9..17 => Durability::Replicated,
            _ => Durability::Lone,
        };
        let is_timed = random.random_bool(0.15);
        Self {
            durability,
            is_timed,
            transactions: random.random_bool(0.5),
            compaction: random.random_bool(0.35),
            retention: random.random_bool(0.3),
            recreation: random.random_bool(0.3),
            reassignment: random.random_bool(0.3),
            clock_jumps: !is_timed && random.random_bool(0.4),
            restores: !is_timed && random.random_bool(0.5) && durability != Durability::Lone,
            bit_flips: !is_timed && random.random_bool(0.35),
            upgrade: !is_timed && random.random_bool(0.3),
            sickness: !is_timed && random.random_bool(0.35),
        }
    }

    /// For anything that must happen once no fault stands in its way. A connection that has lost a
    /// packet stays silent, and by default a follower waits 30 s for it.
    pub(super) fn deadline(&self) -> Duration {
        Duration::from_secs(if self.is_timed { 60 } else { 30 })
    }

    /// The promised times are for a network within one region.
    pub(super) fn latency_limit_ms(&self) -> u64 {
        if self.is_timed { 10 } else { 40 }
    }

    /// How far a clock that counts as right may be from the true time. Records and tombstones that
    /// last for seconds can be judged only by clocks that are closer than that.
    pub(super) fn max_skew_ms(&self) -> i64 {
        if self.retention || self.compaction { 50 } else { 420_000 }
    }
}
