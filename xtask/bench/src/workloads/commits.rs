//! Offset commits from many groups at once.

use std::time::Instant;

use anyhow::{Result, ensure};
use kafka_protocol::messages::GroupId;
use ottla_harness::wire::request::text;
use ottla_harness::wire::{Connection, check, group};

use super::Durability;
use crate::callers::Callers;
use crate::figure::Sample;
use crate::plan::Plan;
use crate::testbed::{Testbed, timed};

const GROUPS: usize = 32;
/// Each commit has them all.
const PARTITIONS: i32 = 4;
const OFFSET_COMMIT: i16 = 9;

pub(super) fn measure(testbed: &mut Testbed, plan: Plan) -> Result<Vec<Sample>> {
    let led = testbed.kept_topic(PARTITIONS, Durability::Unsynced)?;
    prepare_coordinator(testbed)?;
    plan.repeat(|run| {
        let groups = (0..GROUPS).map(|_| new_group(testbed)).collect::<Result<Vec<_>>>()?;
        let mut callers = Callers::connect(testbed.address(), GROUPS)?;
        let mut last_offsets = Vec::new();
        let sample = timed(testbed.nodes(), || {
            let end = Instant::now() + run.time;
            last_offsets = callers.each(async |caller| {
                let mut offset = 0;
                while Instant::now() < end {
                    offset += 1;
                    let offsets = Vec::from_iter((0..PARTITIONS).map(|index| (index, offset)));
                    let commit = group::commit(&groups[caller.index], &led.topic, &offsets);
                    let topics = caller.call(OFFSET_COMMIT, &commit).await?.topics;
                    let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
                    partitions.try_for_each(|partition| check(partition.error_code))?;
                }
                Ok(offset)
            })?;
            Ok(Sample { count: last_offsets.iter().sum::<i64>() as u64, ..Sample::default() })
        })?;
        let mut connection = Connection::open(testbed.address())?;
        for (group, last) in groups.iter().zip(last_offsets) {
            let read = connection.committed_offsets(group, &led.topic)?;
            ensure!(read == [last; PARTITIONS as usize], "{last} was committed but {read:?} read");
        }
        Ok(sample)
    })
}

/// Has the coordinator's log created. Ottla then does not sync it, since Kafka does not.
pub(super) fn prepare_coordinator(testbed: &mut Testbed) -> Result<()> {
    new_group(testbed)?;
    testbed.change_durability("__consumer_offsets", Durability::Shipped, Durability::Unsynced)
}

/// An unused group whose coordinator is ready.
pub(super) fn new_group(testbed: &mut Testbed) -> Result<GroupId> {
    let group = GroupId(text(&testbed.new_name()));
    Connection::open(testbed.address())?.await_coordinator(&group).map(|()| group)
}
