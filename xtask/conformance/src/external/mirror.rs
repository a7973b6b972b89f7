//! MirrorMaker 2, from an Apache Kafka into the broker under test, set up as the manual says.

use std::fs;

use anyhow::{Context, Result};
use kafka_protocol::messages::GroupId;
use ottla_harness::wire::{Topic, check, group};
use ottla_harness::{Broker, BrokerKind, Program, wait_for, workspace_dir};

use crate::drivers::records::{await_records, see_read};
use crate::drivers::{Driver, Library};
use crate::external::connect::{self, LIMIT};
use crate::external::exactly_once::transact;
use crate::external::tools::{CONFIGS, Shell};
use crate::run::{Run, Target};

/// For two lone nodes, and a test that does not wait minutes.
const SCALED_DOWN: &str = "
    replication.factor=1
    checkpoints.topic.replication.factor=1
    heartbeats.topic.replication.factor=1
    offset-syncs.topic.replication.factor=1
    config.storage.replication.factor=1
    offset.storage.replication.factor=1
    status.storage.replication.factor=1
    emit.checkpoints.interval.seconds=1
    sync.group.offsets.interval.seconds=1
    refresh.groups.interval.seconds=1
    new.offset.flush.interval.ms=1000
    plugin.discovery=service_load
";
const COUNT: usize = 5000;
/// The offsets of three aborted records and their marker, which the copy must not have.
const ABORTED: usize = 4;

pub(crate) fn copies_records_settings_and_offsets(run: &mut Run) -> Result<()> {
    let directory = connect::directory(run, "mirror")?;
    let program = Program::Kafka(run.kafka()?.clone());
    let mut kafka =
        Broker::start(&program, &directory.join("old"), &["offsets.topic.num.partitions=3"])?;
    let mut old = Run::new(BrokerKind::Kafka, Target::Started(&mut kafka), Some(run.kafka()?));
    old.names.prefix.clone_from(&run.names.prefix);

    let settings = ["max.message.bytes=2000000", "retention.ms=-1", "compression.type=zstd"];
    let original = old.topic("orders", 1, &settings)?;
    let record =
        |n| format!("{}\tk{n}\t{}\th={n}", run.time(n), if n % 7 == 0 { "NULL" } else { "v" });
    let records = Vec::from_iter((0..2 * COUNT as i64).map(record));
    let writer = Driver::start(&old, Library::Java)?;
    transact(&old, &writer, "aborts", &original, "0 2 4 abort")?;
    await_records(&old, &original, ABORTED)?;
    writer.write(&original, "", &records[..COUNT])?;
    let (done, behind) = (old.group("done")?, old.group("behind")?);
    let commit = |group: &GroupId, offset: usize| {
        let reply =
            old.call(8, &group::commit(group, &original, &[(0, (ABORTED + offset).try_into()?)]))?;
        reply
            .topics
            .iter()
            .flat_map(|topic| &topic.partitions)
            .try_for_each(|p| check(p.error_code))
    };
    commit(&done, COUNT)?;
    commit(&behind, COUNT / 2)?;

    let manual = fs::read_to_string(workspace_dir().join("docs/migration.md"))?;
    let (_, block) = manual.split_once("```properties\n").context("the manual has no settings")?;
    let (block, _) = block.split_once("```").context("the manual's settings have no end")?;
    let block = block.replace("kafka:9092", &old.address().to_string());
    let block = block.replace("ottla:9092", &run.address().to_string()) + SCALED_DOWN;
    let _mirror = connect::start(run, "mirror.MirrorMaker", &directory.join("mirror"), &block)?;

    let copy =
        wait_for("the topic to be copied", LIMIT, || run.connect()?.find_topic(&original.name))?;
    run.await_topic("orders")?;
    await_records(run, &copy, COUNT)?;
    run.group("done")?;
    run.see(
        "a group that has caught up",
        await_offset(run, &done, &copy, COUNT)?,
        COUNT.to_string(),
    );
    let offset = await_offset(run, &behind, &copy, 1)?;
    run.see("one that is behind skips nothing", offset <= COUNT / 2, "true");

    writer.write(&original, "", &records[COUNT..])?;
    commit(&done, records.len())?;
    let offset = await_offset(run, &done, &copy, records.len())?;
    run.see("the first follows", offset, records.len().to_string());
    let read = Driver::start(run, Library::Java)?.read(&copy, records.len())?;
    see_read(run, "the copy", &records, &read);
    run.see_ends("and no more", &copy, &[records.len().try_into()?])?;
    let described = Shell::start(run)?.output(run, CONFIGS, "--describe --topic $orders")?;
    settings.into_iter().for_each(|setting| run.see(setting, described.contains(setting), "true"));
    kafka.discard()
}

/// The offset that `group` has in the copy, once that is `least` or more.
fn await_offset(run: &Run, group: &GroupId, copy: &Topic, least: usize) -> Result<usize> {
    wait_for(&format!("offset {least} of {group:?}"), LIMIT, || {
        let offset = run.connect()?.committed_offsets(group, copy)?[0];
        Ok(usize::try_from(offset).ok().filter(|&offset| offset >= least))
    })
}
