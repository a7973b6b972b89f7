//! A page in Prometheus's text format, written one family of series after the other.

use prometheus::core::Metric as _;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Histogram, TextEncoder};
use twox_hash::XxHash64;

/// A series takes several times more memory before it is encoded, so no more than this many wait.
const MAX_WAITING_SERIES: usize = 256;
/// Fits any topic's name. A group's may be 32 KiB, and is repeated for each of its partitions.
const MAX_LABEL_BYTES: usize = 256;

type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub(super) struct Page(String);

/// The series of one name. They are on the page once this is dropped; with none, nor is the name.
pub(super) struct Family<'a> {
    page: &'a mut String,
    waiting: MetricFamily,
    has_heading: bool,
}

impl Page {
    pub(super) fn gauge(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(MetricType::GAUGE, name, help)
    }

    pub(super) fn counter(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(MetricType::COUNTER, name, help)
    }

    pub(super) fn histogram(&mut self, name: &str, help: &str) -> Family<'_> {
        self.family(MetricType::HISTOGRAM, name, help)
    }

    pub(super) fn into_text(self) -> String {
        self.0
    }

    fn family(&mut self, kind: MetricType, name: &str, help: &str) -> Family<'_> {
        let mut waiting = MetricFamily::default();
        waiting.set_field_type(kind);
        waiting.set_name(name.to_owned());
        waiting.set_help(help.to_owned());
        Family { page: &mut self.0, waiting, has_heading: false }
    }
}

impl Family<'_> {
    /// For a gauge or a counter.
    pub(super) fn add(&mut self, labels: Labels<'_>, value: f64) {
        let mut series = Metric::default();
        if self.waiting.get_field_type() == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            series.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            series.set_gauge(gauge);
        }
        self.push(labels, series);
    }

    pub(super) fn add_histogram(&mut self, labels: Labels<'_>, histogram: &Histogram) {
        self.push(labels, histogram.metric());
    }

    fn push(&mut self, labels: Labels<'_>, mut series: Metric) {
        series.set_label(labels.iter().map(|&(name, value)| label(name, value)).collect());
        self.waiting.mut_metric().push(series);
        if self.waiting.get_metric().len() == MAX_WAITING_SERIES {
            self.encode();
        }
    }

    fn encode(&mut self) {
        if self.waiting.get_metric().is_empty() {
            return;
        }
        let text = TextEncoder.encode_to_string(std::slice::from_ref(&self.waiting));
        let text = text.expect("the family has a name and a series");
        let is_repeat = |line: &&str| self.has_heading && line.starts_with('#');
        self.page.extend(text.split_inclusive('\n').skip_while(is_repeat));
        self.waiting.mut_metric().clear();
        self.has_heading = true;
    }
}

impl Drop for Family<'_> {
    fn drop(&mut self) {
        self.encode();
    }
}

/// A value that is too long ends in a hash of the whole, since two series must never look alike.
fn label(name: &str, value: &str) -> LabelPair {
    let mut label = LabelPair::default();
    label.set_name(name.to_owned());
    label.set_value(if value.len() <= MAX_LABEL_BYTES {
        value.to_owned()
    } else {
        // The same in every release, so that a series outlasts an upgrade.
        let hash = XxHash64::oneshot(0, value.as_bytes());
        format!("{}…{hash:016x}", &value[..value.floor_char_boundary(MAX_LABEL_BYTES)])
    });
    label
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_has_one_heading_however_many_series_and_none_without_any() {
        let mut page = Page::default();
        drop(page.gauge("empty", "Nothing."));
        let mut family = page.counter("many_total", "Many.");
        (0..1000).for_each(|n| family.add(&[("n", &n.to_string())], n.into()));
        drop(family);
        let series = (0..1000).map(|n| format!("many_total{{n=\"{n}\"}} {n}\n"));
        let heading = "# HELP many_total Many.\n# TYPE many_total counter\n";
        assert_eq!(page.into_text(), heading.to_owned() + &series.collect::<String>());
    }

    #[test]
    fn long_values_are_cut_and_stay_apart() {
        let [a, b] = ["a", "b"].map(|end| label("group", &("€".repeat(10_000) + end)));
        assert!(a.value().len() < MAX_LABEL_BYTES + 20 && a.value() != b.value());
    }
}
