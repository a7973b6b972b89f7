//! The options that readers and consumers share.

use std::time::Duration;

use crate::{Result, Start, settings};

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) start: Start,
    pub(crate) reset: Option<Start>,
    pub(crate) read_committed: bool,
    pub(crate) checks_crcs: bool,
    pub(crate) prefetch_bytes: usize,
    pub(crate) partition_bytes: usize,
    pub(crate) max_decompressed_bytes: usize,
    pub(crate) min_bytes: usize,
    pub(crate) max_wait: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            start: Start::Earliest,
            reset: None,
            read_committed: true,
            checks_crcs: true,
            prefetch_bytes: 8 << 20,
            partition_bytes: 1 << 20,
            max_decompressed_bytes: 256 << 20,
            min_bytes: 1,
            max_wait: Duration::from_millis(500),
        }
    }
}

impl Options {
    /// `known` has all the keys of the builder that asks.
    pub(crate) fn set(&mut self, key: &str, value: &str, known: &[&str]) -> Result<()> {
        match key {
            "auto.offset.reset" => {
                let all = [
                    ("earliest", Some(Start::Earliest)),
                    ("latest", Some(Start::Latest)),
                    ("none", None),
                ];
                self.reset = settings::choice(key, value, &all)?;
                self.start = self.reset.unwrap_or(self.start);
            }
            "check.crcs" => self.checks_crcs = settings::parse(key, value)?,
            "fetch.max.bytes" => self.prefetch_bytes = settings::parse(key, value)?,
            "fetch.max.wait.ms" => self.max_wait = settings::millis(key, value)?,
            "fetch.min.bytes" => self.min_bytes = settings::parse(key, value)?,
            "isolation.level" => {
                let all = [("read_committed", true), ("read_uncommitted", false)];
                self.read_committed = settings::choice(key, value, &all)?;
            }
            "max.decompressed.bytes" => self.max_decompressed_bytes = settings::parse(key, value)?,
            "max.partition.fetch.bytes" => self.partition_bytes = settings::parse(key, value)?,
            _ => return Err(settings::unknown(key, known)),
        }
        Ok(())
    }

    /// Half of the budget is for what has arrived, and half for what is on its way.
    pub(super) fn half_budget(&self) -> usize {
        self.prefetch_bytes.div_ceil(2)
    }

    pub(crate) fn check(&self) -> Result<()> {
        settings::check_timeout("fetch.max.wait.ms", self.max_wait)?;
        [
            ("fetch.max.bytes", self.prefetch_bytes),
            ("fetch.min.bytes", self.min_bytes),
            ("max.decompressed.bytes", self.max_decompressed_bytes),
            ("max.partition.fetch.bytes", self.partition_bytes),
        ]
        .into_iter()
        .try_for_each(|(key, bytes)| settings::check_range(key, bytes, 1..=i32::MAX as usize))
    }
}

/// Gives a builder with the field `fetch: Options` the methods that set it, and its `KEYS`.
macro_rules! fetch_options {
    ($($own_key:literal),*) => {
        /// The keys that [`set`](Self::set) takes.
        pub const KEYS: &[&str] = &[
            "auto.offset.reset",
            "check.crcs",
            "fetch.max.bytes",
            "fetch.max.wait.ms",
            "fetch.min.bytes",
            "isolation.level",
            "max.decompressed.bytes",
            "max.partition.fetch.bytes",
            $($own_key),*
        ];

        /// Where to go on from if a partition does not hold the next offset, as after retention has
        /// passed it. By default that is an error, since records were missed. The key
        /// `auto.offset.reset` (`earliest`, `latest` or `none`) sets both this and the start.
        pub fn reset_out_of_range(mut self, to: $crate::Start) -> Self {
            self.fetch.reset = Some(to);
            self
        }

        /// `isolation.level`: whether to leave out the records of transactions that are open or
        /// were aborted. Default: true, or `read_committed`.
        pub fn read_committed(mut self, is_on: bool) -> Self {
            self.fetch.read_committed = is_on;
            self
        }

        /// `check.crcs`: whether to check each batch against its checksum. Default: true.
        pub fn check_crcs(mut self, is_on: bool) -> Self {
            self.fetch.checks_crcs = is_on;
            self
        }

        /// `fetch.max.bytes`: the most that is fetched ahead of the application, from all
        /// partitions together. A larger batch still arrives, whole. Default: 8 MiB.
        pub fn prefetch_bytes(mut self, bytes: usize) -> Self {
            self.fetch.prefetch_bytes = bytes;
            self
        }

        /// `max.partition.fetch.bytes`: how much of one partition is read before the next has its
        /// turn. Default: 1 MiB.
        pub fn partition_fetch_bytes(mut self, bytes: usize) -> Self {
            self.fetch.partition_bytes = bytes;
            self
        }

        /// `max.decompressed.bytes`: a batch that expands to more is an error. Default: 256 MiB.
        pub fn max_decompressed_bytes(mut self, bytes: usize) -> Self {
            self.fetch.max_decompressed_bytes = bytes;
            self
        }

        /// `fetch.min.bytes`: how much a broker tries to gather before it answers. Default: 1.
        pub fn fetch_min_bytes(mut self, bytes: usize) -> Self {
            self.fetch.min_bytes = bytes;
            self
        }

        /// `fetch.max.wait.ms`: how long it tries. A seek or a resume can take this long to reach
        /// a broker that has nothing to send. Default: 500 ms.
        pub fn fetch_max_wait(mut self, wait: std::time::Duration) -> Self {
            self.fetch.max_wait = wait;
            self
        }
    };
}

pub(crate) use fetch_options;
