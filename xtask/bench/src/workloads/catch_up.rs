//! Reading a backlog that is in the page cache, again and again.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;
use ottla_harness::Broker;
use ottla_harness::wire::{Topic, batch, request};

use super::{BACKLOG, batch_for, write};
use crate::figure::{MIB, Sample};
use crate::load::{self, Limit, Pipeline};
use crate::long_link;
use crate::plan::{AMPLE_TIME, Plan};
use crate::testbed::{Testbed, timed};
use crate::topic::{FETCH, fetched};

/// A fetch takes 1 MiB from each of this many partitions.
pub(crate) const WIDTH: usize = 4;

/// What lies between the reader and the broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    Loopback,
    /// That of [`long_link`].
    Long,
}

impl Link {
    pub(crate) fn connections(self) -> usize {
        if self == Self::Long { 1 } else { BACKLOG.connections }
    }
}

pub(super) fn measure(testbed: &mut Testbed, link: Link, plan: Plan) -> Result<Vec<Sample>> {
    testbed.on_topic(&BACKLOG, |testbed, led| {
        write(testbed.nodes(), led, &BACKLOG, AMPLE_TIME)?;
        led.read_back()?;
        nix::unistd::sync();
        let end = led.end_offsets()?.into_iter().min().context("the topic has no partitions")?;
        plan.repeat(|run| read(testbed.nodes(), testbed.address(), &led.topic, end, link, run.time))
    })
}

/// Reads a [`BACKLOG`] up to the offset `end`, over and over, at the cost of `nodes`.
pub(crate) fn read(
    nodes: &[Broker],
    address: SocketAddr,
    topic: &Topic,
    end: i64,
    link: Link,
    time: Duration,
) -> Result<Sample> {
    let batch_bytes = batch_for(&BACKLOG).len();
    let batches_per_read = MIB / batch_bytes;
    // All batches are alike, so each read's offset is known without waiting for the one before.
    let stride = (batches_per_read * BACKLOG.records_per_batch) as i64;
    let open = |connection: usize| {
        let request = |step| {
            let partitions = ((connection * WIDTH) as i32..).take(WIDTH);
            request::fetch_from(topic, partitions.map(|n| request::position(n, step * stride)))
        };
        let cycle = Vec::from_iter((0..end / stride).map(request));
        match link {
            Link::Loopback => Pipeline::open(address, FETCH, &cycle, BACKLOG.in_flight),
            // Two keep the link busy, and more would take a capped sender long to finish.
            Link::Long => Pipeline::open(long_link::across(address), FETCH, &cycle, 2),
        }
    };
    let mut pipelines = (0..link.connections()).map(open).collect::<Result<Vec<_>>>()?;
    timed(nodes, || {
        let limit = Limit { requests: usize::MAX, time };
        let mut reads = 0;
        let count = load::drive::<FetchRequest>(&mut pipelines, limit, |step, response| {
            let wanted = (step as i64 * stride..).step_by(BACKLOG.records_per_batch);
            let wanted = wanted.take(batches_per_read);
            let whole = |records: &&Bytes| {
                batch::split(records).map(|b| b.base_offset()).eq(wanted.clone())
            };
            // A broker may answer without a partition that it has yet to read. That earns it nothing.
            let partitions = fetched(response)?;
            let complete = partitions.iter().filter(whole).count();
            let empty = partitions.iter().filter(|records| records.is_empty()).count();
            ensure!(complete + empty == WIDTH, "a fetch did not return the batches asked for");
            reads += complete;
            Ok(())
        })? as u64;
        let bytes = (reads * batches_per_read * batch_bytes) as u64;
        Ok(Sample { count, bytes, ..Sample::default() })
    })
}
