//! A histogram of durations that one thread fills while another reads it.
//!
//! Its counts only rise, so the durations of any span of time are the difference of two
//! readings.

use std::time::Duration;

use super::Counter;

/// Each doubling is cut into 2³ buckets, whose middles are within 1/16 of all that they hold.
const STEP_BITS: u32 = 3;
/// Just over 18 minutes. Anything longer counts as this.
const MAX_NANOS: u64 = (1 << 40) - 1;
const BUCKETS: usize = bucket_of(MAX_NANOS) + 1;

pub(super) struct Recorder([Counter; BUCKETS]);

impl Recorder {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| Counter::default()))
    }

    pub(super) fn record(&self, time: Duration) {
        self.0[bucket_of(time.as_nanos().min(MAX_NANOS.into()) as u64)].add(1);
    }

    pub(super) fn add_to(&self, sum: &mut Latencies) {
        sum.0.iter_mut().zip(&self.0).for_each(|(sum, bucket)| *sum += bucket.get());
    }
}

/// A reading of any number of recorders.
#[derive(Clone)]
pub(crate) struct Latencies(Box<[u64; BUCKETS]>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Box::new([0; BUCKETS]))
    }
}

impl Latencies {
    pub(crate) fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    /// What was recorded after `earlier` was read.
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        Self(Box::new(std::array::from_fn(|index| self.0[index] - earlier.0[index])))
    }

    /// The time that a `share` of the durations did not exceed. `None` if there are none.
    pub(crate) fn quantile(&self, share: f64) -> Option<Duration> {
        let rank = ((self.count() as f64 * share).ceil() as u64).max(1);
        let mut seen = 0;
        let bucket = self.0.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        Some(Duration::from_nanos(middle_of(bucket)))
    }
}

const fn bucket_of(nanos: u64) -> usize {
    let shift = (nanos | 1 << STEP_BITS).ilog2() - STEP_BITS;
    ((shift << STEP_BITS) as u64 + (nanos >> shift)) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket as u64 >> STEP_BITS).saturating_sub(1);
    let start = (bucket as u64 - (shift << STEP_BITS)) << shift;
    start + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(recorder: &Recorder) -> Latencies {
        let mut reading = Latencies::default();
        recorder.add_to(&mut reading);
        reading
    }

    #[test]
    fn a_bucket_stands_for_its_durations_to_within_a_sixteenth() {
        let edges = (4..40).flat_map(|bits| [(1 << bits) - 1, 1 << bits, 3 << (bits - 1)]);
        for nanos in (0..5000).chain(edges).chain([MAX_NANOS]) {
            assert!(middle_of(bucket_of(nanos)).abs_diff(nanos) <= nanos / 16, "{nanos}");
        }
    }

    #[test]
    fn quantiles_of_a_difference_forget_what_came_before() {
        let recorder = Recorder::new();
        (0..5000).for_each(|_| recorder.record(Duration::MAX));
        let earlier = read(&recorder);
        assert_eq!(read(&recorder).since(&earlier).quantile(0.5), None);

        (1..=1000).for_each(|ms| recorder.record(Duration::from_millis(ms)));
        let recent = read(&recorder).since(&earlier);
        for share in [0.001, 0.5, 0.99, 1.0] {
            let seconds = recent.quantile(share).unwrap().as_secs_f64();
            assert!((seconds - share).abs() <= share / 16.0, "{share}: {seconds}");
        }
    }
}
