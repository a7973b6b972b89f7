//! Describing a large topic, and creating many small ones.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::list_offsets_request::ListOffsetsTopic;
use kafka_protocol::messages::{ListOffsetsRequest, MetadataRequest};
use ottla_harness::wait_for;
use ottla_harness::wire::{self, Connection, TIMEOUT, check, request};

use super::Durability;
use super::partitions::MAX_PARTITIONS;
use crate::callers::Callers;
use crate::figure::Sample;
use crate::plan::Plan;
use crate::testbed::{Testbed, timed};

const CONNECTIONS: usize = 4;
const METADATA: i16 = 13;
/// In one run.
const NEW_TOPICS: usize = 200;

pub(super) fn describe(testbed: &mut Testbed, plan: Plan) -> Result<Vec<Sample>> {
    let led = testbed.kept_topic(MAX_PARTITIONS, Durability::Unsynced)?;
    let frame = wire::frame(METADATA, 0, &request::metadata(&[&led.topic.name]))?;
    let mut callers = Callers::connect(testbed.address(), CONNECTIONS)?;
    plan.repeat(|run| {
        timed(testbed.nodes(), || {
            let end = Instant::now() + run.time;
            let replies = callers.each(async |caller| {
                let (mut replies, mut checked) = (0, Vec::new());
                while Instant::now() < end {
                    let reply = caller.exchange(&frame).await?;
                    // Decoding costs more than the broker's work, so a repeat is only compared.
                    if reply != checked {
                        check_description(reply)?;
                        checked = reply.to_vec();
                    }
                    replies += 1;
                }
                Ok(replies)
            })?;
            Ok(Sample { count: replies.into_iter().sum(), ..Sample::default() })
        })
    })
}

fn check_description(reply: &[u8]) -> Result<()> {
    let topics = wire::decode::<MetadataRequest>(METADATA, 0, reply)?.topics;
    let partitions = topics.iter().flat_map(|topic| &topic.partitions);
    let led = partitions.filter(|it| it.error_code == 0 && it.leader_id.0 >= 0).count();
    ensure!(led == MAX_PARTITIONS as usize, "Metadata has {led} partitions with a leader");
    Ok(())
}

/// One topic of one partition in each request. A run ends once all are served. They stay.
pub(super) fn create_topics(testbed: &mut Testbed, plan: Plan) -> Result<Vec<Sample>> {
    let mut callers = Callers::connect(testbed.address(), CONNECTIONS)?;
    let mut connection = Connection::open(testbed.address())?;
    plan.repeat(|_| {
        let names = Vec::from_iter((0..NEW_TOPICS).map(|_| testbed.new_name()));
        timed(testbed.nodes(), || {
            callers.each(async |caller| {
                for name in names.iter().skip(caller.index).step_by(CONNECTIONS) {
                    let creation = request::create_topics([request::new_topic(name, 1, &[])]);
                    let topics = caller.call(7, &creation).await?.topics;
                    check(topics.first().context("CreateTopics named no topic")?.error_code)?;
                }
                Ok(())
            })?;
            await_served(&mut connection, &names)?;
            Ok(Sample { count: NEW_TOPICS as u64, ..Sample::default() })
        })
    })
}

fn await_served(connection: &mut Connection, names: &[String]) -> Result<()> {
    let lookups = names.iter().map(|name| {
        let end = request::lookup(0, request::LATEST);
        ListOffsetsTopic::default().with_name(request::topic_name(name)).with_partitions(vec![end])
    });
    let lookup =
        ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(lookups.collect());
    wait_for("the topics to be served", TIMEOUT, || {
        let topics = connection.call(7, &lookup)?.topics;
        let partitions = topics.iter().flat_map(|topic| &topic.partitions);
        Ok((partitions.filter(|it| it.error_code == 0).count() == names.len()).then_some(()))
    })
}
