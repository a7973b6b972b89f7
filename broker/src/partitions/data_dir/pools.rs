//! The threads that wait for one data directory's disk.
//!
//! Each directory has its own, so that a slow or hung disk holds up no other. Each class of work
//! has its own, so that no write queues behind a reader of old records or behind compaction.

use std::io;

use ottla_network::{Host, Pool};

use crate::config::Config;

/// What a job that blocks is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IoClass {
    /// A write waits for it: rolling a segment, opening a file, truncating, measuring free space.
    Foreground,
    /// Reading what is not in the page cache, for a consumer or for a follower outside the ISR.
    ColdRead,
    /// Opening and deleting logs, checkpoints, write-back, retention and compaction.
    Background,
    /// Timing the disk, which no queue may add to.
    Probe,
}

pub(crate) struct IoPools {
    foreground: Pool,
    cold_reads: Pool,
    background: Pool,
    probe: Pool,
}

impl IoPools {
    /// For the directory with that `number` in `log.dirs`. No thread starts before it has a job.
    pub(crate) fn new(host: &Host, number: usize, config: &Config) -> io::Result<Self> {
        let pool = |class| {
            host.pool(
                &format!("dir{number}-{class}"),
                config.io_threads,
                config.queued_max_requests,
            )
        };
        Ok(Self {
            foreground: pool("write")?,
            cold_reads: pool("read")?,
            background: pool("bg")?,
            probe: pool("probe")?,
        })
    }

    pub(crate) fn all(&self) -> [Pool; 4] {
        [&self.foreground, &self.cold_reads, &self.background, &self.probe].map(Pool::clone)
    }

    pub(super) fn of(&self, class: IoClass) -> &Pool {
        match class {
            IoClass::Foreground => &self.foreground,
            IoClass::ColdRead => &self.cold_reads,
            IoClass::Background => &self.background,
            IoClass::Probe => &self.probe,
        }
    }
}
