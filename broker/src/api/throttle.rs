//! Holds clients to their quotas. What a request overdraws is waited off before its connection gets
//! another. Meanwhile other connections' writes are still taken, and their fetches come back empty.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ottla_controller::access::{Entity, QuotaKind};
use tokio::time::Instant;

use crate::partitions::Partitions;

/// Clients choose their ids, so there could be any number of accounts.
const MAX_ACCOUNTS: usize = 100_000;
/// A debt beyond this is waited off in parts, so that a raised quota is noticed.
const MAX_PAUSE: Duration = Duration::from_secs(600);
const MAX_DEBT: Duration = Duration::from_secs(24 * 3600);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Throttles {
    partitions: Arc<Partitions>,
    burst: Duration,
    hasher: RandomState,
    ledger: Mutex<Ledger>,
}

/// The quota that applies to a request.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    units_per_second: NonZero<u64>,
    account: u64,
    /// Shared by all the user's clients that find no room for an account.
    overflow_account: u64,
}

#[derive(Default)]
struct Ledger {
    /// Up to when each account has spent its quota. One that has not is as good as absent.
    spent_until: HashMap<u64, Instant>,
    swept_at: Option<Instant>,
}

impl Throttles {
    pub(crate) fn new(partitions: Arc<Partitions>, burst: Duration) -> Self {
        Self { partitions, burst, hasher: RandomState::new(), ledger: Mutex::default() }
    }

    pub(super) fn allowance(
        &self,
        user: &str,
        client_id: &str,
        kind: QuotaKind,
    ) -> Option<Allowance> {
        let quota = self.partitions.with_image(|image| image.quotas().of(user, client_id, kind))?;
        Some(self.open(quota, kind))
    }

    pub(super) fn allowance_of_address(&self, address: IpAddr) -> Option<Allowance> {
        let quota = self.partitions.with_image(|image| image.quotas().of_address(address))?;
        Some(self.open(quota, QuotaKind::Connections))
    }

    fn open(
        &self,
        (units_per_second, sharers): (NonZero<u64>, Entity),
        kind: QuotaKind,
    ) -> Allowance {
        // With the rate in it, a changed quota starts without the old one's debt.
        let account = |sharers: &Entity| self.hasher.hash_one((sharers, kind, units_per_second));
        let overflow_account = account(&Entity { user: sharers.user.clone(), ..Entity::default() });
        Allowance { units_per_second, account: account(&sharers), overflow_account }
    }

    /// What may be used at once, and at least a second's worth.
    pub(super) fn burst_bytes(&self, allowance: Allowance) -> usize {
        let bytes = allowance.units_per_second.get().saturating_mul(self.burst.as_secs().max(1));
        bytes.try_into().unwrap_or(usize::MAX)
    }

    /// Returns how long the client must now wait.
    pub(super) fn charge(&self, allowance: Allowance, units: usize) -> Duration {
        let mut ledger = self.ledger.lock().unwrap_or_else(PoisonError::into_inner);
        ledger.charge(allowance, units, Instant::now()).saturating_sub(self.burst).min(MAX_PAUSE)
    }
}

impl Ledger {
    /// Returns how far ahead the quota is spent.
    fn charge(&mut self, allowance: Allowance, units: usize, now: Instant) -> Duration {
        let is_full = |this: &Self| this.spent_until.len() >= MAX_ACCOUNTS;
        if is_full(self) && self.swept_at.is_none_or(|at| at + SWEEP_EVERY <= now) {
            self.spent_until.retain(|_, until| *until > now);
            self.swept_at = Some(now);
        }
        let has_room = !is_full(self) || self.spent_until.contains_key(&allowance.account);
        let account = if has_room { allowance.account } else { allowance.overflow_account };
        let cost = Duration::from_secs_f64(units as f64 / allowance.units_per_second.get() as f64);
        let until = self.spent_until.entry(account).or_insert(now);
        *until = ((*until).max(now) + cost).min(now + MAX_DEBT);
        *until - now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowance(account: u64) -> Allowance {
        Allowance {
            units_per_second: NonZero::new(10).unwrap(),
            account,
            overflow_account: u64::MAX,
        }
    }

    #[test]
    fn debt_adds_up_and_idle_time_earns_no_credit() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        let mut charge = |bytes, at| {
            ledger.charge(allowance(1), bytes, start + Duration::from_secs(at)).as_secs()
        };
        assert_eq!([charge(50, 0), charge(20, 1), charge(10, 100)], [5, 6, 1]);
    }

    #[test]
    fn a_flood_of_client_ids_comes_to_share_one_account() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        let last =
            (0..MAX_ACCOUNTS as u64 + 3).map(|id| ledger.charge(allowance(id), 10, now)).last();
        assert_eq!(
            (last, ledger.spent_until.len()),
            (Some(Duration::from_secs(3)), MAX_ACCOUNTS + 1)
        );
        ledger.charge(allowance(0), 10, now + Duration::from_secs(9));
        assert_eq!(ledger.spent_until.len(), 1);
    }
}
