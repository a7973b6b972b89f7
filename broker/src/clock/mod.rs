//! The time that a node stamps on things, and the time by which it lets them expire.
//!
//! A wall clock can be wrong by days in either direction. One that is ahead would expire what is
//! still wanted. One that is behind would stamp times that a right clock later finds expired. So
//! nothing in the broker that stamps or expires reads the host's wall clock: it asks the [`Clock`].

mod monitor;
mod trust;

use std::sync::Arc;

use arc_swap::ArcSwap;
use ottla_network::Host;
use tokio::time::Instant;

pub(crate) use self::trust::Time;
use self::trust::{Evidence, Voters};

/// Cheap to clone, and takes no lock.
#[derive(Clone)]
pub(crate) struct Clock(Arc<Shared>);

struct Shared {
    host: Host,
    /// Monotonic time counts from here.
    origin: Instant,
    /// Only the [`monitor`] changes it.
    evidence: ArcSwap<Evidence>,
}

impl Clock {
    fn new(host: Host, voters: Voters) -> Self {
        let evidence = ArcSwap::from_pointee(Evidence::new(voters));
        Self(Arc::new(Shared { host, origin: Instant::now(), evidence }))
    }

    /// That of a lone node, with no monitor.
    #[cfg(test)]
    pub(crate) fn unmonitored(host: Host) -> Self {
        Self::new(host, Voters { count: 1, includes_self: true })
    }

    /// Judges the wall clock as it is at this call, so a jump is never acted on before it is
    /// noticed.
    pub(crate) fn read(&self) -> Time {
        self.0.evidence.load().judge(self.0.host.now_ms(), self.monotonic_ms())
    }

    fn monotonic_ms(&self) -> i64 {
        self.0.origin.elapsed().as_millis() as i64
    }
}
