//! Client quotas, as token buckets. A connection whose request overdraws its quota is muted for the
//! throttle time (KIP-219). Meanwhile the produces of other connections that share the quota are
//! still taken, and their fetches come back empty.

use std::collections::HashMap;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZero;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ottla_controller::access::{Entity, QuotaKind};
use tokio::time::Instant;

use crate::partitions::Partitions;

/// Clients choose their ids, so there could be any number of buckets.
const MAX_BUCKETS: usize = 100_000;
/// A debt beyond this is waited off in parts, so that a raised quota is noticed.
const MAX_THROTTLE: Duration = Duration::from_secs(600);
const MAX_DEBT: Duration = Duration::from_secs(24 * 3600);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// As in Kafka, the longest that a quota on request time or on connections holds a request back.
const MAX_DELAY: Duration = Duration::from_secs(1);
/// A rate that may have a fraction is stored in millionths.
pub(crate) const MILLION: usize = 1_000_000;

pub(crate) struct QuotaManager {
    partitions: Arc<Partitions>,
    burst: Duration,
    hasher: RandomState,
    buckets: Mutex<Buckets>,
}

/// The quota that applies to a request.
#[derive(Clone, Copy)]
pub(crate) struct Quota {
    units_per_second: NonZero<u64>,
    bucket: u64,
    /// Shared by all the user's clients that find no room for a bucket of their own.
    overflow_bucket: u64,
}

#[derive(Default)]
struct Buckets {
    /// Up to when each bucket has been spent. A bucket whose time has passed is full, as an absent
    /// one is.
    spent_until: HashMap<u64, Instant>,
    swept_at: Option<Instant>,
}

/// Charges one connection's use to its quotas, and keeps the time until which it is muted.
pub(crate) struct Throttle {
    quotas: Arc<QuotaManager>,
    connected_at: Instant,
    /// Counted from `connected_at`. 0 if the connection never was muted.
    muted_until_ms: AtomicU64,
    exceeds_connection_rate: bool,
}

impl Throttle {
    /// Charges the new connection to its address. One that is refused costs nothing, or a flood
    /// would lock its address out for long after it has ended.
    pub(crate) fn new(quotas: Arc<QuotaManager>, address: IpAddr) -> Self {
        let quota = quotas.quota_of_address(address);
        let throttle = Self {
            exceeds_connection_rate: quota.is_some_and(|it| quotas.charge(it, 0) >= MAX_DELAY),
            quotas,
            connected_at: Instant::now(),
            muted_until_ms: AtomicU64::new(0),
        };
        if let Some(quota) = quota.filter(|_| !throttle.exceeds_connection_rate) {
            throttle.mute(throttle.quotas.charge(quota, 1).min(MAX_DELAY));
        }
        throttle
    }

    /// Whether the connection came while its address was far past `connection_creation_rate`.
    pub(crate) fn exceeds_connection_rate(&self) -> bool {
        self.exceeds_connection_rate
    }

    pub(crate) fn quota(&self, user: &str, client_id: &str, kind: QuotaKind) -> Option<Quota> {
        self.quotas.quota(user, client_id, kind)
    }

    pub(crate) fn burst_bytes(&self, quota: Option<Quota>) -> usize {
        quota.map_or(usize::MAX, |quota| self.quotas.burst_bytes(quota))
    }

    /// Mutes the connection for as long as `units` overdraw the quota. Returns that throttle time,
    /// in milliseconds.
    pub(crate) fn charge(&self, quota: Option<Quota>, units: usize) -> i32 {
        let pause = quota.map_or(Duration::ZERO, |quota| self.quotas.charge(quota, units));
        self.mute(pause);
        pause.as_millis() as i32
    }

    /// Runs `handler`, and charges the time that it keeps the processor busy.
    pub(crate) async fn charge_time<T>(
        &self,
        quota: Option<Quota>,
        mut handler: Pin<&mut impl Future<Output = T>>,
    ) -> T {
        let Some(quota) = quota else { return handler.await };
        let mut busy = Duration::ZERO;
        let timed = poll_fn(|cx| {
            let began = Instant::now();
            let poll = handler.as_mut().poll(cx);
            busy += began.elapsed();
            poll
        });
        let outcome = timed.await;
        let units = busy.as_secs_f64() * (100 * MILLION) as f64;
        self.mute(self.quotas.charge(quota, units as usize).min(MAX_DELAY));
        outcome
    }

    pub(crate) fn muted_until(&self) -> Option<Instant> {
        let until_ms = self.muted_until_ms.load(Ordering::Relaxed);
        (until_ms > 0).then(|| self.connected_at + Duration::from_millis(until_ms))
    }

    fn mute(&self, pause: Duration) {
        if !pause.is_zero() {
            let until = self.connected_at.elapsed() + pause;
            self.muted_until_ms.fetch_max(until.as_millis() as u64, Ordering::Relaxed);
        }
    }
}

impl QuotaManager {
    pub(crate) fn new(partitions: Arc<Partitions>, burst: Duration) -> Self {
        Self { partitions, burst, hasher: RandomState::new(), buckets: Mutex::default() }
    }

    fn quota(&self, user: &str, client_id: &str, kind: QuotaKind) -> Option<Quota> {
        let quota = self.partitions.with_image(|image| image.quotas().of(user, client_id, kind))?;
        Some(self.resolve(quota, kind))
    }

    fn quota_of_address(&self, address: IpAddr) -> Option<Quota> {
        let quota = self.partitions.with_image(|image| image.quotas().of_address(address))?;
        Some(self.resolve(quota, QuotaKind::Connections))
    }

    fn resolve(
        &self,
        (units_per_second, sharers): (NonZero<u64>, Entity),
        kind: QuotaKind,
    ) -> Quota {
        // The key includes the rate, so that a changed quota starts without the old one's debt.
        let bucket = |sharers: &Entity| self.hasher.hash_one((sharers, kind, units_per_second));
        let overflow_bucket = bucket(&Entity { user: sharers.user.clone(), ..Entity::default() });
        Quota { units_per_second, bucket: bucket(&sharers), overflow_bucket }
    }

    /// What may be used at once, and at least a second's worth.
    fn burst_bytes(&self, quota: Quota) -> usize {
        let bytes = quota.units_per_second.get().saturating_mul(self.burst.as_secs().max(1));
        bytes.try_into().unwrap_or(usize::MAX)
    }

    /// Returns how long the client must now wait.
    fn charge(&self, quota: Quota, units: usize) -> Duration {
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        buckets.charge(quota, units, Instant::now()).saturating_sub(self.burst).min(MAX_THROTTLE)
    }
}

impl Buckets {
    /// Returns how far ahead the quota is spent.
    fn charge(&mut self, quota: Quota, units: usize, now: Instant) -> Duration {
        let is_full = |this: &Self| this.spent_until.len() >= MAX_BUCKETS;
        if is_full(self) && self.swept_at.is_none_or(|at| at + SWEEP_EVERY <= now) {
            self.spent_until.retain(|_, until| *until > now);
            self.swept_at = Some(now);
        }
        let has_room = !is_full(self) || self.spent_until.contains_key(&quota.bucket);
        let bucket = if has_room { quota.bucket } else { quota.overflow_bucket };
        let cost = Duration::from_secs_f64(units as f64 / quota.units_per_second.get() as f64);
        let until = self.spent_until.entry(bucket).or_insert(now);
        *until = ((*until).max(now) + cost).min(now + MAX_DEBT);
        *until - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(bucket: u64) -> Quota {
        Quota { units_per_second: NonZero::new(10).unwrap(), bucket, overflow_bucket: u64::MAX }
    }

    #[test]
    fn debt_adds_up_and_idle_time_earns_no_credit() {
        let (mut buckets, start) = (Buckets::default(), Instant::now());
        let mut charge =
            |bytes, at| buckets.charge(quota(1), bytes, start + Duration::from_secs(at)).as_secs();
        assert_eq!([charge(50, 0), charge(20, 1), charge(10, 100)], [5, 6, 1]);
    }

    #[test]
    fn a_flood_of_client_ids_comes_to_share_one_bucket() {
        let (mut buckets, now) = (Buckets::default(), Instant::now());
        let last = (0..MAX_BUCKETS as u64 + 3).map(|id| buckets.charge(quota(id), 10, now)).last();
        assert_eq!(
            (last, buckets.spent_until.len()),
            (Some(Duration::from_secs(3)), MAX_BUCKETS + 1)
        );
        buckets.charge(quota(0), 10, now + Duration::from_secs(9));
        assert_eq!(buckets.spent_until.len(), 1);
    }
}
