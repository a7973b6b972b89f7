//! The scrubber of one data directory: reads all its logs from the disk, slowly, and hands the
//! damage that it finds to the healer.
//!
//! A pass takes half of `log.scrub.interval.ms`. A byte that comes first in one pass and last in
//! the next is then still read again within the interval.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ottla_ids::{Offset, TopicId};
use ottla_storage::{ErrorKind, ScrubPosition};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::DirectoryUpkeep;
use super::state_file::StateFile;
use crate::node::scrub_identity;
use crate::partitions::{IoClass, Partition, PartitionId};

const FILE: StateFile<StoredProgress> = StateFile::new("scrub-progress", *b"OTSP");

/// A log counts as this many bytes more than it has, for the opening of its files.
const BYTES_PER_LOG: u64 = 64 << 10;
/// A pass that has fallen behind, as after a long stop, goes at most this much faster than usual.
const MAX_SPEEDUP: f64 = 4.0;
/// The interval has this many ticks. Each sees a step, a new estimate, and the progress stored.
const TICKS: u32 = 1000;
/// Storing the progress costs two syncs.
const MIN_STORE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Scrubber<'a> {
    upkeep: &'a DirectoryUpkeep,
    pace: Pace,
    /// The first partition that this pass has yet to finish. `None` between passes.
    partition: Option<PartitionId>,
    position: ScrubPosition,
    /// How much of that partition this run of the node has scrubbed.
    partition_bytes: u64,
    /// The wall clock serves only across restarts.
    began_ms: i64,
    /// How old the pass was at that instant.
    age: (Duration, Instant),
    stored_at: Instant,
}

/// What [`FILE`] holds, in postcard, so the order of the fields is the format.
#[derive(Serialize, Deserialize)]
struct StoredProgress {
    began_ms: i64,
    last_pass_ended_ms: i64,
    /// The topic, the partition and the offset to go on from.
    next: Option<([u8; 16], i32, i64)>,
}

/// Spreads what is left of a pass over the time that is left. Pure.
struct Pace {
    interval: Duration,
    total_bytes: u64,
    bytes_left: u64,
}

impl<'a> Scrubber<'a> {
    pub(super) async fn run(upkeep: &'a DirectoryUpkeep) -> Infallible {
        let interval = upkeep.config.scrub_interval;
        if interval.is_zero() {
            return std::future::pending().await;
        }
        let mut scrubber = Self {
            upkeep,
            pace: Pace { interval, total_bytes: 0, bytes_left: 0 },
            partition: None,
            position: ScrubPosition::default(),
            partition_bytes: 0,
            began_ms: 0,
            age: (Duration::ZERO, Instant::now()),
            stored_at: Instant::now(),
        };
        scrubber.begin_pass();
        scrubber.resume().await;
        // A node that has just started has its disk busy with catching up.
        sleep(scrubber.pace.tick()).await;
        loop {
            scrubber.finish_pass().await;
            sleep(scrubber.time_left().max(scrubber.pace.tick())).await;
            scrubber.begin_pass();
        }
    }

    fn begin_pass(&mut self) {
        self.began_ms = self.upkeep.partitions.now_ms();
        self.age = (Duration::ZERO, Instant::now());
        self.go_to(Some(PartitionId { topic: TopicId::from_bytes([0; 16]), index: 0 }));
    }

    async fn finish_pass(&mut self) {
        if self.partition.is_none() {
            return;
        }
        let data_dir = &self.upkeep.data_dir;
        let mut estimated_at = None::<Instant>;
        while let Some(partition) = self.partition.and_then(|id| data_dir.partition_from(id)) {
            if estimated_at.is_none_or(|at| at.elapsed() >= self.pace.tick()) {
                self.estimate();
                estimated_at = Some(Instant::now());
            }
            let bytes = self.step(partition).await;
            if self.stored_at.elapsed() >= self.pace.tick().max(MIN_STORE_PAUSE) {
                self.store().await;
            }
            let time_left = self.time_left();
            sleep(self.pace.pause_after(bytes, time_left)).await;
        }
        let storage = data_dir.storage.clone();
        let identity = data_dir.run(IoClass::Background, move || scrub_identity(&storage));
        self.upkeep.report(identity.await);
        self.go_to(None);
        let ended_ms = self.upkeep.partitions.now_ms();
        data_dir.scrubbing.last_pass_ended_ms.store(ended_ms, Ordering::Relaxed);
        self.store().await;
    }

    /// Returns how many bytes the step counts as.
    async fn step(&mut self, partition: Arc<Partition>) -> u64 {
        let (data_dir, id) = (&self.upkeep.data_dir, partition.id());
        if self.partition != Some(id) {
            self.go_to(Some(id));
        }
        let following = PartitionId { index: id.index + 1, ..id };
        let Some(step) = partition.inspect(|it| it.replica.log().begin_scrub(&self.position))
        else {
            if partition.is_lost() {
                self.go_to(Some(following));
            }
            return BYTES_PER_LOG;
        };
        let scrubbed = data_dir.run(IoClass::Background, move || step.run()).await;
        data_dir.scrubbing.bytes.fetch_add(scrubbed.bytes, Ordering::Relaxed);
        if let Some(error) = scrubbed.error.filter(|it| it.kind() != ErrorKind::Deleted) {
            partition.report(&error);
        }
        if scrubbed.wants_checkpoint {
            data_dir.signals.checkpoints.add(id);
        }
        self.partition_bytes += scrubbed.bytes;
        match scrubbed.next {
            Some(next) => self.position = next,
            None => self.go_to(Some(following)),
        }
        scrubbed.bytes + if self.partition == Some(id) { 0 } else { BYTES_PER_LOG }
    }

    fn go_to(&mut self, partition: Option<PartitionId>) {
        (self.partition, self.partition_bytes) = (partition, 0);
        self.position = ScrubPosition::default();
    }

    fn estimate(&mut self) {
        let (mut total, mut left) = (0, 0_u64);
        for partition in self.upkeep.data_dir.partitions() {
            let bytes = partition.status().size_bytes + BYTES_PER_LOG;
            total += bytes;
            left += if Some(partition.id()) >= self.partition { bytes } else { 0 };
        }
        self.pace.total_bytes = total;
        self.pace.bytes_left = left.saturating_sub(self.partition_bytes);
    }

    fn time_left(&self) -> Duration {
        let (age, at) = self.age;
        self.pace.pass().saturating_sub(age).saturating_sub(at.elapsed())
    }

    /// Goes on where the last run stopped. Without a sound file, it stays at the start of a pass.
    async fn resume(&mut self) {
        let (data_dir, stored) = (&self.upkeep.data_dir, self.upkeep.load(FILE).await);
        let Some(StoredProgress { began_ms, last_pass_ended_ms, next }) = stored else { return };
        data_dir.scrubbing.last_pass_ended_ms.store(last_pass_ended_ms, Ordering::Relaxed);
        let age_ms = self.began_ms.saturating_sub(began_ms).max(0);
        (self.began_ms, self.age.0) =
            (self.began_ms - age_ms, Duration::from_millis(age_ms as u64));
        self.partition =
            next.map(|(topic, index, _)| PartitionId { topic: TopicId::from_bytes(topic), index });
        self.position = ScrubPosition::at(Offset::new(next.map_or(0, |(.., offset)| offset)));
    }

    async fn store(&mut self) {
        let (data_dir, offset) = (&self.upkeep.data_dir, self.position.offset().get());
        let progress = StoredProgress {
            began_ms: self.began_ms,
            last_pass_ended_ms: data_dir.scrubbing.last_pass_ended_ms.load(Ordering::Relaxed),
            next: self.partition.map(|id| (id.topic.to_bytes(), id.index, offset)),
        };
        self.upkeep.store(FILE, &progress).await;
        self.stored_at = Instant::now();
    }
}

impl Pace {
    fn pass(&self) -> Duration {
        self.interval / 2
    }

    fn tick(&self) -> Duration {
        (self.interval / TICKS).max(Duration::from_millis(1))
    }

    /// Takes in a step of `bytes`. A pause is at most a tick, so that a node with little data,
    /// which would otherwise wait for days between steps, gets on however often it restarts.
    fn pause_after(&mut self, bytes: u64, time_left: Duration) -> Duration {
        let share_of = |whole: u64| bytes as f64 / whole.max(bytes).max(1) as f64;
        let even = time_left.mul_f64(share_of(self.bytes_left));
        let least = self.pass().mul_f64(share_of(self.total_bytes) / MAX_SPEEDUP);
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        even.max(least).min(self.tick())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEEK: Duration = Duration::from_secs(7 * 86_400);
    const STEP: u64 = 1 << 20;

    /// How long a pass over `bytes` takes, if each step takes 10 ms.
    fn pass_time(bytes: u64, time_left: Duration) -> Duration {
        let mut pace = Pace { interval: WEEK, total_bytes: bytes, bytes_left: bytes };
        let mut spent = Duration::ZERO;
        while pace.bytes_left > 0 {
            spent += Duration::from_millis(10);
            spent += pace.pause_after(STEP, time_left.saturating_sub(spent));
        }
        spent
    }

    #[test]
    fn a_pass_over_much_data_is_spread_over_half_of_the_interval() {
        let spent = pass_time(100 << 30, WEEK / 2);
        assert!(spent.abs_diff(WEEK / 2) < Duration::from_secs(60), "{spent:?}");
    }

    #[test]
    fn a_pass_that_is_overdue_goes_only_four_times_as_fast() {
        let spent = pass_time(100 << 30, Duration::ZERO);
        assert!((WEEK / 8..WEEK / 7).contains(&spent), "{spent:?}");
    }

    #[test]
    fn a_pass_over_little_data_ends_early() {
        assert!(pass_time(3 * STEP, WEEK / 2) < Duration::from_secs(3600));
    }
}
