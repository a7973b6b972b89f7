//! The series about requests and the threads that serve them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ottla_network::Pulse;

use crate::http::Vitals;
use crate::http::page::Page;
use crate::http::window::Window;
use crate::metrics::Latencies;

/// Spelled as dashboards select them, which is why they are gauges and not a summary.
const QUANTILES: [(&str, f64); 6] = [
    ("0.50", 0.5),
    ("0.75", 0.75),
    ("0.95", 0.95),
    ("0.98", 0.98),
    ("0.99", 0.99),
    ("0.999", 0.999),
];

/// The errors that mean trouble with the node. They are there from the start, since an alert on
/// an increase misses a series that appears.
const ALERTED_ERRORS: [(&str, &str); 4] = [
    ("Fetch", "KAFKA_STORAGE_ERROR"),
    ("Produce", "KAFKA_STORAGE_ERROR"),
    ("Produce", "NOT_ENOUGH_REPLICAS"),
    ("Produce", "REQUEST_TIMED_OUT"),
];

pub(super) struct Recent(Window<Reading>);

#[derive(Clone, Default)]
struct Reading {
    times: BTreeMap<&'static str, Latencies>,
    /// Of the average processor.
    busy: Duration,
}

impl Recent {
    pub(super) fn new() -> Self {
        Self(Window::new(Instant::now(), Reading::default()))
    }

    pub(super) fn write(&mut self, page: &mut Page, vitals: &Vitals) {
        let mut errors = BTreeMap::from(ALERTED_ERRORS.map(|error| (error, 0)));
        let mut now = Reading::default();
        for (request, totals) in vitals.requests.totals() {
            errors.extend(totals.errors.iter().map(|(&error, &count)| ((request, error), count)));
            now.times.insert(request, totals.times);
        }
        write_errors(page, &errors);

        let Some(serving) = vitals.serving.get() else { return };
        let busy: Duration = serving.processors.iter().map(Pulse::busy_time).sum();
        now.busy = busy / serving.processors.len() as u32;
        let (then, length) = self.0.slide(Instant::now(), &now);
        write_times(page, then, &now);
        page.gauge(
            "kafka_network_socketserver_networkprocessoravgidle_percent",
            "The share of recent time, from 0 to 1, that the processors spent on no request.",
        )
        .add(&[], (1.0 - now.busy.saturating_sub(then.busy).div_duration_f64(length)).max(0.0));
        page.counter(
            "ottla_processor_stall_seconds_total",
            "The time in turns of over 10 ms, in which one connection held up a processor's others.",
        )
        .add(&[], serving.stalls.total().as_secs_f64());
    }
}

fn write_errors(page: &mut Page, errors: &BTreeMap<(&str, &str), u64>) {
    let mut family =
        page.counter("kafka_network_requestmetrics_errors_total", "Error codes in replies.");
    for (&(request, error), &count) in errors {
        family.add(&[("request", request), ("error", error)], count as f64);
    }
}

fn write_times(page: &mut Page, then: &Reading, now: &Reading) {
    let mut family = page.gauge(
        "kafka_network_requestmetrics_totaltimems",
        "Milliseconds from the start of a recent request until its reply was ready.",
    );
    for (request, times) in &now.times {
        let recent = then.times.get(request).map_or_else(|| times.clone(), |old| times.since(old));
        for (quantile, share) in QUANTILES {
            if let Some(time) = recent.quantile(share) {
                let labels = [("request", *request), ("quantile", quantile)];
                family.add(&labels, time.as_nanos() as f64 / 1e6);
            }
        }
    }
}
