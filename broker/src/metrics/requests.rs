//! Requests by API: how many, how long they took, and which errors they were answered with.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use ottla_protocol::{ApiKey, ErrorCode, Request};

use super::Counter;
use super::latency::{Latencies, Recorder};

/// Room for every API key, and for every error code from -1 up.
const API_KEYS: usize = 128;
const ERROR_CODES: usize = 192;

/// The meters of all processors.
#[derive(Clone)]
pub(crate) struct RequestMeters(Box<[Arc<ProcessorMeter>]>);

pub(crate) struct ProcessorMeter {
    /// Filled on first use, so that an API that nobody calls takes no memory.
    apis: [OnceLock<Arc<ApiMeter>>; API_KEYS],
}

/// Aligned so that neither it nor its reference count shares a cache line with another's.
#[repr(align(128))]
struct ApiMeter {
    name: &'static str,
    times: Recorder,
    errors: [Counter; ERROR_CODES],
}

/// One request under way. It is counted and timed when this is dropped, however it ended.
pub(crate) struct Timer {
    meter: Arc<ApiMeter>,
    started: Instant,
}

/// One API since the node started, over all processors.
#[derive(Default)]
pub(crate) struct ApiTotals {
    pub(crate) times: Latencies,
    /// By Kafka's name for the error.
    pub(crate) errors: BTreeMap<&'static str, u64>,
}

impl RequestMeters {
    pub(crate) fn new(processors: usize) -> Self {
        let meter = |_| ProcessorMeter { apis: [const { OnceLock::new() }; _] };
        Self((0..processors).map(meter).map(Arc::new).collect())
    }

    pub(crate) fn of(&self, processor: usize) -> Arc<ProcessorMeter> {
        self.0[processor].clone()
    }

    /// Every API that has been called, by Kafka's name for it.
    pub(crate) fn totals(&self) -> BTreeMap<&'static str, ApiTotals> {
        let mut all = BTreeMap::<_, ApiTotals>::new();
        for meter in self.0.iter().flat_map(|meter| &meter.apis).filter_map(OnceLock::get) {
            let totals = all.entry(meter.name).or_default();
            meter.times.add_to(&mut totals.times);
            for (code, count) in (-1..).zip(&meter.errors).filter(|(_, count)| count.get() > 0) {
                let name = ErrorCode(code).name().unwrap_or("UNKNOWN_SERVER_ERROR");
                *totals.errors.entry(name).or_default() += count.get();
            }
        }
        all
    }
}

/// Kafka's keys fill the slots from the front, and Ottla's own from the back.
const fn slot(key: ApiKey) -> usize {
    const OWN_KEYS: usize = 16;
    let number = if key.is_kafkas() { key.0 } else { key.0 - ApiKey::FIRST_OWN.0 } as usize;
    assert!(number < if key.is_kafkas() { API_KEYS - OWN_KEYS } else { OWN_KEYS });
    if key.is_kafkas() { number } else { API_KEYS - 1 - number }
}

impl ProcessorMeter {
    pub(crate) fn start<R: Request>(&self) -> Timer {
        let meter = self.apis[const { slot(R::KEY) }].get_or_init(|| Self::new_api(R::NAME));
        Timer { meter: meter.clone(), started: Instant::now() }
    }

    #[cold]
    fn new_api(name: &'static str) -> Arc<ApiMeter> {
        let errors = std::array::from_fn(|_| Counter::default());
        Arc::new(ApiMeter { name, times: Recorder::new(), errors })
    }
}

impl Timer {
    pub(crate) fn count_errors(&self, errors: &[(ErrorCode, u32)]) {
        let counters = &self.meter.errors;
        for &(code, times) in errors {
            let counter = counters.get(code.0.wrapping_add(1) as usize);
            counter.unwrap_or(&counters[0]).add(times.into());
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.meter.times.record(self.started.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use ottla_protocol::fetch::FetchRequest;

    use super::*;

    #[test]
    fn processors_add_up_and_every_named_error_has_its_own_count() {
        let named = (i16::MIN..=i16::MAX).map(ErrorCode).filter(|code| code.name().is_some());
        let errors: Vec<_> = named.map(|code| (code, 3)).collect();
        let meters = RequestMeters::new(2);
        for processor in 0..2 {
            meters.of(processor).start::<FetchRequest>().count_errors(&errors);
        }
        let totals = &meters.totals()["Fetch"];
        assert_eq!(totals.times.count(), 2);
        assert_eq!(totals.errors.values().copied().collect::<Vec<_>>(), vec![6; errors.len()]);
    }
}
