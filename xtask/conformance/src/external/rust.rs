//! Ottla's own client: beside the other libraries, and through its test suite.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use kafka_protocol::records::RecordBatchDecoder;
use ottla_harness::wire::{Topic, batch, request};
use ottla_harness::{Process, build_tests, cargo, tail, target_dir, workspace_dir};
use tempfile::NamedTempFile;

use crate::drivers::consumer_group::{ConsumerGroup, Protocol, see_each, see_settled};
use crate::drivers::{Driver, Library};
use crate::run::Run;

use Library::{Java, Librdkafka, Rust};
use Protocol::{Cooperative, Eager, Range, RoundRobin, Uniform};

/// The first member of a classic group assigns for all, so each library has a turn at being first.
pub(crate) fn shares_a_group_under_each_assignor(run: &mut Run) -> Result<()> {
    let drivers = [Rust, Java, Librdkafka].map(|library| Driver::start(run, library));
    let drivers = drivers.into_iter().collect::<Result<Vec<_>>>()?;
    let mut groups = Vec::new();
    for protocol in [Eager, RoundRobin, Cooperative, Uniform, Range] {
        for first in &drivers {
            let label = format!("{protocol:?}-{}-first", first.library).to_lowercase();
            groups.push(ConsumerGroup::new(run, &label, protocol)?);
        }
    }
    type Act = fn(&ConsumerGroup, &Driver, &str) -> Result<()>;
    let steps: [(&str, Act, usize, &str); 5] = [
        ("alone", ConsumerGroup::join, 0, "a:6"),
        ("a second joins", ConsumerGroup::join, 1, "a:3+b:3"),
        ("a third joins", ConsumerGroup::join, 2, "a:2+b:2+c:2"),
        ("the first leaves", ConsumerGroup::leave, 0, "b:3+c:3"),
        ("the second leaves", ConsumerGroup::leave, 1, "c:6"),
    ];
    for (step, act, place, shares) in steps {
        for (index, group) in groups.iter_mut().enumerate() {
            act(group, &drivers[(index + place) % drivers.len()], ["a", "b", "c"][place])?;
            group.write(run)?;
        }
        see_settled(run, step, &groups, shares)?;
        if step == "a second joins" {
            see_each(run, "partitions that the first never paused", &groups, |group, state| {
                (state.kept("a"), if matches!(group.protocol, Eager | RoundRobin) { 0 } else { 3 })
            })?;
        }
    }
    Ok(())
}

pub(crate) fn keys_land_where_the_others_put_them(run: &mut Run) -> Result<()> {
    // Every length of tail for a hash that takes words, with bytes on both sides of 127.
    let keys = (0..1000).map(|n| format!("{n}{}", ["k", "é", "€"][n % 3].repeat(n % 23)));
    let mut records = Vec::from_iter(keys.map(|key| format!("\t{key}\tv\t")));
    let rust = Driver::start(run, Rust)?;
    for (library, settings) in [(Librdkafka, "partitioner=crc32"), (Java, "")] {
        if library == Java {
            // Java hashes an empty key, and librdkafka puts it anywhere.
            records.push("\t\tv\t".to_owned());
        }
        let other = Driver::start(run, library)?;
        for partitions in [7, 12] {
            let label = format!("{library}-{partitions}");
            let mut write = |driver: &Driver, settings| {
                let topic = run.topic(&format!("{label}-{}", driver.library), partitions, &[])?;
                driver.write(&topic, settings, &records)?;
                places(run, &topic)
            };
            let (theirs, ours) = (write(&other, "")?, write(&rust, settings)?);
            let alike = theirs.iter().filter(|&(key, place)| ours.get(key) == Some(place)).count();
            let used = BTreeSet::from_iter(ours.values()).len();
            let expected = format!("alike={} partitions={partitions}", records.len());
            run.see(&label, format!("alike={alike} partitions={used}"), expected);
        }
    }
    Ok(())
}

/// The partition of each key in `topic`.
fn places(run: &Run, topic: &Topic) -> Result<BTreeMap<Option<Bytes>, i32>> {
    let positions = (0..topic.partitions).map(|index| request::position(index, 0));
    let response = run.call(12, &request::fetch_from(topic, positions))?;
    let mut places = BTreeMap::new();
    for partition in response.responses.into_iter().flat_map(|topic| topic.partitions) {
        for stored in batch::split(&partition.records.unwrap_or_default()) {
            let records =
                RecordBatchDecoder::decode(&mut Bytes::copy_from_slice(stored.0))?.records;
            places.extend(records.into_iter().map(|r| (r.key, partition.partition_index)));
        }
    }
    Ok(places)
}

/// Those of its tests that set a broker up or kill it still start an Ottla of their own.
pub(crate) fn its_test_suite_passes(run: &mut Run) -> Result<()> {
    // For the whole workspace, so that what `cargo test --workspace` has built is used.
    let mut build = cargo(workspace_dir());
    let programs = build_tests(build.args(["test", "--workspace", "--test", "client"]))?;
    let log = NamedTempFile::new_in(target_dir())?;
    let mut suite = Command::new(&programs.first().context("the client has no test program")?.path);
    suite.current_dir(workspace_dir().join("client")).arg("--test-threads=4");
    suite.env("OTTLA_TEST_BOOTSTRAP", run.address().to_string()).env("RUST_BACKTRACE", "0");
    suite.stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
    let status = Process::spawn(&mut suite)?.wait(Duration::from_secs(600))?;

    let output = fs::read_to_string(&log)?;
    let results = output.lines().filter_map(|line| line.strip_prefix("test ")?.split_once(" ... "));
    let results = BTreeMap::from_iter(results.filter(|(_, result)| !result.starts_with("ignored")));
    for (test, result) in &results {
        run.see(test, result, "ok");
    }
    if !status.success() || results.is_empty() {
        let (_, path) = log.keep()?;
        bail!("the suite failed; its output is in {}:\n{}", path.display(), tail(&output));
    }
    Ok(())
}
