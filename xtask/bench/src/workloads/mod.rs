//! The traffic of each row. Every reply is checked, and what was written is read back.

pub(crate) mod catch_up;
mod commits;
mod connects;
mod crashes;
pub(crate) mod delivery;
mod joins;
mod metadata;
mod neighbours;
mod partitions;
mod perf_tests;
mod transactions;
mod writes;

use std::time::Duration;

use anyhow::{Result, bail};
pub(crate) use catch_up::Link;
pub(crate) use connects::{Listener, SECURE_LISTENERS};
pub(crate) use joins::GroupProtocol;
pub(crate) use neighbours::Neighbour;
use ottla_harness::BrokerKind;
pub(crate) use partitions::many_partitions;
pub(crate) use perf_tests::PerfTest;
pub(crate) use writes::{
    BACKLOG, Durability, INGEST, PRODUCE, SMALL, Writes, batch_for, log_lines, write, write_one,
};

use crate::clients::{CommandLoad, LibraryLoad};
use crate::figure::Sample;
use crate::plan::{NATIVE_WARM_UP, Plan};
use crate::sick_disks::DiskFault;
use crate::testbed::Testbed;

#[derive(Debug)]
pub(crate) enum Workload {
    /// To a new topic for each run.
    Write(Writes),
    /// The same, for long enough to go past what the page cache lets a writer leave dirty.
    Sustained(Writes),
    /// To a topic that stays.
    WriteToKept(Writes),
    Delivery(Durability),
    CatchUp(Link),
    /// The process's size when it had just started, and its peak over the rows above.
    Memory,
    Restart,
    Failover(Writes),
    Idle,
    SessionDelivery,
    RestartWithMany,
    FewDescriptors,
    Metadata,
    PerfTest(PerfTest),
    Transactions,
    Commits,
    Joins(GroupProtocol),
    Connects(Listener),
    TopicCreation,
    Beside(Neighbour),
    Library(LibraryLoad),
    Command(CommandLoad),
    Sick(DiskFault),
}

impl Workload {
    /// How it is run unless the command line says otherwise.
    pub(crate) fn plan(&self) -> Plan {
        let (runs, seconds) = match self {
            Self::Sustained(_) => (1, 25),
            // With the byte limit, long enough for Ottla's journal to be emptied several times.
            Self::WriteToKept(_) | Self::FewDescriptors | Self::Idle => (3, 4),
            // TCP takes the first second to find the link's rate.
            Self::CatchUp(Link::Long) => (1, 6),
            // kcat takes long enough over a gigabyte.
            Self::Command(load) if load.lines > 1 => (1, 0),
            _ => (3, 2),
        };
        Plan {
            warm_up: NATIVE_WARM_UP,
            max_warm_up: None,
            runs,
            time: Duration::from_secs(seconds),
        }
    }

    /// Whether what it measures is a client.
    pub(crate) fn is_of_client(&self) -> bool {
        matches!(self, Self::Library(_) | Self::Command(_))
    }

    /// Whether Kafka may do better with fewer threads. It does not when it waits for a timer, a
    /// link or syncs, of which each I/O thread makes one at a time.
    pub(crate) fn depends_on_threads(&self) -> bool {
        match self {
            Self::Write(writes) | Self::WriteToKept(writes) => {
                writes.durability != Durability::Synced
            }
            Self::Memory | Self::CatchUp(Link::Long) | Self::Sick(_) => false,
            _ => !self.kills(),
        }
    }

    /// Whether it leaves a JVM cold, and so must come after every other row.
    pub(crate) fn kills(&self) -> bool {
        matches!(
            self,
            Self::Restart | Self::Failover(_) | Self::RestartWithMany | Self::FewDescriptors
        )
    }

    pub(crate) fn measure(&self, testbed: &mut Testbed, plan: Plan) -> Result<Vec<Sample>> {
        match self {
            Self::Write(load) | Self::Sustained(load) => writes::measure(testbed, load, plan),
            Self::WriteToKept(load) => partitions::write_to_kept(testbed, load, plan),
            Self::Delivery(durability) => delivery::measure(testbed, *durability, plan),
            Self::CatchUp(link) => catch_up::measure(testbed, *link, plan),
            Self::Memory => {
                let peak_bytes = testbed.node().process()?.peak_memory();
                Ok(vec![Sample { idle_bytes: testbed.idle_bytes, peak_bytes, ..Sample::default() }])
            }
            Self::Restart => crashes::restart_with_backlog(testbed, plan),
            Self::Failover(load) => crashes::fail_over(testbed, load, plan),
            Self::Idle => partitions::idle(testbed, plan),
            Self::SessionDelivery => partitions::deliver_in_session(testbed, plan),
            // Kafka takes minutes to restart, and keeps every segment open.
            Self::RestartWithMany | Self::FewDescriptors if testbed.kind == BrokerKind::Kafka => {
                Ok(Vec::new())
            }
            Self::RestartWithMany => partitions::restart(testbed),
            Self::FewDescriptors => partitions::write_with_few_descriptors(testbed, plan),
            Self::Transactions => transactions::measure(testbed, plan),
            Self::Metadata => metadata::describe(testbed, plan),
            Self::PerfTest(test) => perf_tests::measure(testbed, *test, plan),
            Self::Commits => commits::measure(testbed, plan),
            Self::Joins(protocol) => joins::measure(testbed, *protocol, plan),
            Self::Connects(listener) => connects::measure(testbed, *listener, plan),
            Self::TopicCreation => metadata::create_topics(testbed, plan),
            Self::Beside(neighbour) => neighbours::measure(testbed, *neighbour, plan),
            Self::Library(_) | Self::Command(_) | Self::Sick(_) => {
                bail!("{self:?} has processes of its own")
            }
        }
    }
}
