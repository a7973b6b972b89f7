//! Connection quotas: how many connections are open in all and from one address, and how many are
//! accepted in a second.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::ServerOptions;
use crate::lock::Lock;

/// This much of the allowance of new connections may be used at once.
const BURST: Duration = Duration::from_secs(1);
/// The server counts as full for this long after a peer has had to wait for a slot. A slot that is
/// given up is free for a moment, which must not spare the other connections that hold one unused.
const FULL_AFTER_WAIT: Duration = Duration::from_secs(1);

type CountsByAddress = Arc<Lock<BTreeMap<IpAddr, usize>>>;

pub(super) struct ConnectionQuotas {
    free_slots: Arc<Semaphore>,
    open: CountsByAddress,
    /// Up to when the allowance of new connections has been spent.
    spent_until: Lock<Option<Instant>>,
    last_wait: Lock<Option<Instant>>,
}

/// One connection's slot. Dropping it makes room for another.
pub(super) struct ConnectionSlot {
    open: CountsByAddress,
    address: IpAddr,
    permit: Option<OwnedSemaphorePermit>,
}

impl ConnectionQuotas {
    pub(super) fn new(options: &ServerOptions) -> Self {
        let free_slots = Arc::new(Semaphore::new(options.max_connections));
        let open = Arc::new(Lock::new(BTreeMap::new()));
        Self { free_slots, open, spent_until: Lock::new(None), last_wait: Lock::new(None) }
    }

    /// Waits for a slot. `None`, at once, if the address has as many as it may.
    pub(super) async fn admit(
        &self,
        address: IpAddr,
        options: &ServerOptions,
    ) -> Option<ConnectionSlot> {
        let mut slot = ConnectionSlot { open: self.open.clone(), address, permit: None };
        let count = *self.open.lock().entry(address).and_modify(|count| *count += 1).or_insert(1);
        if count > *options.address_overrides.get(&address).unwrap_or(&options.max_per_address) {
            return None;
        }
        if let Some(spacing) = options.connection_spacing {
            tokio::time::sleep_until(self.take_turn(spacing)).await;
        }
        let must_wait = self.free_slots.available_permits() == 0;
        slot.permit = self.free_slots.clone().acquire_owned().await.ok();
        if must_wait {
            *self.last_wait.lock() = Some(Instant::now());
        }
        Some(slot)
    }

    pub(super) fn is_full(&self) -> bool {
        self.free_slots.available_permits() == 0
            || self.last_wait.lock().is_some_and(|ended| ended.elapsed() < FULL_AFTER_WAIT)
    }

    fn take_turn(&self, spacing: Duration) -> Instant {
        let (mut spent_until, now) = (self.spent_until.lock(), Instant::now());
        let until = spent_until.map_or(now, |until| until.max(now)) + spacing;
        *spent_until = Some(until);
        now + (until - now).saturating_sub(BURST)
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut open = self.open.lock();
        match open.get_mut(&self.address) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(open.remove(&self.address)),
        }
    }
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use super::*;

    const ONE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 1));
    const OTHER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 2));

    #[tokio::test]
    async fn each_address_has_its_own_limit() {
        let options = ServerOptions::default().max_connections_per_address(1, [(OTHER, 2)]);
        let quotas = ConnectionQuotas::new(&options);
        let mut slots = Vec::new();
        for (address, is_admitted) in
            [(ONE, true), (ONE, false), (OTHER, true), (OTHER, true), (OTHER, false)]
        {
            let slot = quotas.admit(address, &options).await;
            assert_eq!(slot.is_some(), is_admitted);
            slots.push(slot);
        }
        slots.clear();
        assert!(quotas.open.lock().is_empty() && quotas.admit(ONE, &options).await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn new_connections_keep_to_their_rate_after_a_burst() {
        let options = ServerOptions::default().max_connections_per_second(10);
        let (quotas, start) = (ConnectionQuotas::new(&options), Instant::now());
        for _ in 0..30 {
            quotas.admit(ONE, &options).await.unwrap();
        }
        assert_eq!(start.elapsed(), Duration::from_secs(2));
    }
}
