//! How much a node takes on: what its memory allows, and how many connections from where.

use std::net::{IpAddr, ToSocketAddrs};

use super::error::{Given, Shown};
use super::layer::Layer;
use super::spec::{Spec, Value, trim};
use super::{ConfigError, Security, table};

const DEFAULT_BUDGET_BYTES: u64 = 128 << 20;
/// Smaller shares than this limit gives would refuse ordinary work.
const MIN_MEMORY_LIMIT: u64 = 128 << 20;
const MEMORY_PER_CONNECTION: u64 = 64 << 10;
/// The peer can make a session hold 64 KiB of a message, which no budget sees.
const MEMORY_PER_TLS_CONNECTION: u64 = 512 << 10;

/// Each key's default is at most the memory limit over this. With every one of them used up, a node
/// holds about four fifths of the limit.
const SHARES: [(&Spec, u64); 9] = [
    (table::MEMORY_BUDGET.spec(), 8),
    (table::MAX_DECOMPRESSED.spec(), 8),
    (table::MAX_REQUEST.spec(), 16),
    (table::MAX_GROUP_BYTES.spec(), 16),
    (table::CLEANER_BUFFER.spec(), 32),
    (table::TAIL_BYTES.spec(), 32),
    (table::MAX_PRODUCERS.spec(), 4 << 10),
    (table::MAX_TRANSACTIONAL_IDS.spec(), 16 << 10),
    (table::MAX_PARTITIONS.spec(), 32 << 10),
];

#[derive(Clone, Debug)]
pub(crate) struct Connections {
    /// `None` leaves the number to the node, which derives it from the descriptor limit.
    pub(crate) max: Option<usize>,
    /// The most that it may derive.
    pub(crate) affordable: usize,
    pub(crate) max_per_address: usize,
    pub(crate) address_overrides: Vec<(IpAddr, usize)>,
    pub(crate) max_per_second: Option<u32>,
}

/// Lowers the limits that were left at their defaults, so that together they fit the memory.
pub(super) fn fit_memory(settings: &mut Layer) -> Result<(), ConfigError> {
    let Some(limit) = memory_limit(settings) else { return Ok(()) };
    for (key, divisor) in SHARES {
        let usual = match key.default_value() {
            Some(Value::Int(default @ 0..)) => default.unsigned_abs(),
            _ => DEFAULT_BUDGET_BYTES,
        };
        if !settings.is_set(key) && limit / divisor < usual {
            settings.set(key, Given::direct(key.name, (limit / divisor).to_string()))?;
        }
    }
    Ok(())
}

pub(super) fn memory_budget_bytes(settings: &Layer) -> usize {
    settings.get(table::MEMORY_BUDGET).unwrap_or(DEFAULT_BUDGET_BYTES as usize)
}

fn memory_limit(settings: &Layer) -> Option<u64> {
    settings.get(table::MEMORY_LIMIT).map(|limit| limit.max(MIN_MEMORY_LIMIT))
}

impl Connections {
    /// Resolves the names among the overrides.
    pub(super) fn read(settings: &Layer, security: &Security) -> Result<Self, ConfigError> {
        let mut address_overrides = Vec::new();
        for item in settings.get(table::ADDRESS_OVERRIDES) {
            let refuse = |advice| {
                settings
                    .refuse(table::ADDRESS_OVERRIDES, format_args!("{}: {advice}", Shown(&item)))
            };
            let parsed = item
                .rsplit_once(':')
                .and_then(|(host, count)| Some((host, trim(count).parse().ok()?)));
            let (host, count) = parsed.ok_or_else(|| refuse("write it as HOST:COUNT"))?;
            let found = (trim(host).trim_matches(['[', ']']), 0).to_socket_addrs();
            let found = found.map_err(|_| refuse("the name does not resolve"))?;
            address_overrides.extend(found.map(|address| (address.ip(), count)));
        }
        let has_tls = security.listeners.iter().any(|listener| listener.tls.is_some());
        let each = if has_tls { MEMORY_PER_TLS_CONNECTION } else { MEMORY_PER_CONNECTION };
        let affordable = memory_limit(settings).map(|limit| limit / each);
        let rate = settings.get(table::CONNECTION_RATE);
        Ok(Self {
            max: settings.get(table::MAX_CONNECTIONS),
            affordable: affordable.and_then(|most| most.try_into().ok()).unwrap_or(usize::MAX),
            max_per_address: settings.get(table::MAX_PER_ADDRESS),
            address_overrides,
            max_per_second: (rate < i32::MAX).then_some(rate.unsigned_abs()),
        })
    }
}
