//! The rows of many partitions. Those of one size share a topic, which stays.

use std::thread;

use anyhow::Result;

use super::delivery::Delivery;
use super::{Durability, INGEST, Writes, crashes, write};
use crate::disk;
use crate::figure::Sample;
use crate::plan::Plan;
use crate::testbed::{Testbed, timed};

pub(super) const MAX_PARTITIONS: i32 = 10_000;
const FEW_DESCRIPTORS: u32 = 1024;

/// 64 batches in each request. Nine records make a batch just over 1 KiB.
pub(crate) fn many_partitions(partitions: i32, durability: Durability) -> Writes {
    Writes { records_per_batch: 9, partitions, partitions_per_request: 64, durability, ..INGEST }
}

pub(super) fn write_to_kept(
    testbed: &mut Testbed,
    writes: &Writes,
    plan: Plan,
) -> Result<Vec<Sample>> {
    let led = testbed.kept_topic(writes.partitions, writes.durability)?;
    let samples = plan.repeat(|run| {
        if run.is_measured {
            nix::unistd::sync();
            disk::prepare_for(&testbed.directory, writes.max_bytes)?;
        }
        write(testbed.nodes(), &led, writes, run.time)
    })?;
    led.read_back().map(|()| samples)
}

pub(super) fn idle(testbed: &mut Testbed, plan: Plan) -> Result<Vec<Sample>> {
    testbed.kept_topic(MAX_PARTITIONS, Durability::Unsynced)?;
    let rest = || {
        thread::sleep(plan.time);
        Ok(Sample::default())
    };
    Ok(vec![timed(testbed.nodes(), rest)?])
}

pub(super) fn deliver_in_session(testbed: &mut Testbed, plan: Plan) -> Result<Vec<Sample>> {
    let led = testbed.kept_topic(MAX_PARTITIONS, Durability::Unsynced)?;
    plan.repeat(|run| {
        Delivery::at(&led, Durability::Unsynced)?.following_all()?.run(testbed.nodes(), run.time)
    })
}

pub(super) fn restart(testbed: &mut Testbed) -> Result<Vec<Sample>> {
    let led = testbed.kept_topic(MAX_PARTITIONS, Durability::Synced)?;
    Ok(vec![crashes::restart(&mut testbed.cluster.nodes[0], &led)?])
}

pub(super) fn write_with_few_descriptors(testbed: &mut Testbed, plan: Plan) -> Result<Vec<Sample>> {
    testbed.kept_topic(MAX_PARTITIONS, Durability::Synced)?;
    let broker = &mut testbed.cluster.nodes[0];
    broker.kill()?;
    broker.limit_descriptors(FEW_DESCRIPTORS);
    broker.ensure_running()?;
    write_to_kept(testbed, &many_partitions(MAX_PARTITIONS, Durability::Synced), plan)
}
