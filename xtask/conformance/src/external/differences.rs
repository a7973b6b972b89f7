//! Six libraries, run into the places where Ottla does not do just what Kafka does. Each has its
//! default settings, but for acks=all and, where a scenario is about it, idempotence.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::records::Compression;
use ottla_harness::wait_for;
use ottla_harness::wire::batch::{Batch, now_ms};
use ottla_harness::wire::{Connection, TIMEOUT, Topic, request};

use crate::compare::Expected;
use crate::drivers::records::{see_acknowledged, see_read};
use crate::drivers::{Driver, Library};
use crate::external::exactly_once::{see_visible, transact};
use crate::raw::lifecycle::contents;
use crate::run::Run;

const SMALL_SEGMENTS: &str = "segment.bytes=1048576";
/// kafka-go has no such setting, and its driver ignores this.
const IDEMPOTENT: &str = "enable.idempotence=true";
/// KafkaJS sends a wave as one batch, which has to stay below 1 MB.
const WAVE: usize = 250;
/// Enough for several segments.
const RECORDS: usize = 3000;
/// For a cluster to start, or a transaction to reach its default timeout.
const LONG_TIMEOUT: Duration = Duration::from_secs(180);

fn six(run: &Run) -> Result<Vec<Driver>> {
    // Kafka makes its topic of offsets on first use, and KafkaJS does not wait that long.
    run.call(3, &FindCoordinatorRequest::default().with_key(request::text("first")))?;
    Library::SIX.into_iter().map(|library| Driver::start(run, library)).collect()
}

/// All but kafka-go.
fn transactional(run: &Run) -> Result<Vec<Driver>> {
    let libraries = Library::SIX.into_iter().filter(|&library| library != Library::KafkaGo);
    libraries.map(|library| Driver::start(run, library)).collect()
}

/// Records of 1 KB that do not compress, with the keys that `key` gives for their places.
fn bulky(count: usize, key: impl Fn(usize) -> usize) -> Vec<String> {
    let value = || String::from_iter((0..32).map(|_| format!("{:032x}", rand::random::<u128>())));
    (0..count).map(|place| format!("\tk{}\t{}\t", key(place), value())).collect()
}

/// One of three replicas for each driver, named after its library.
fn topics_for(run: &mut Run, drivers: &[Driver], partitions: i32) -> Result<Vec<Topic>> {
    let create = |driver: &Driver| {
        let name = run.name(&driver.library.to_string());
        let topic = run.cluster()?.create_topic(&name, partitions, &[SMALL_SEGMENTS])?;
        await_end(run, &topic, 0)?;
        Ok(topic)
    };
    drivers.iter().map(create).collect()
}

/// Waits until partition 0 has reached `end`, on whichever node leads it.
fn await_end(run: &mut Run, topic: &Topic, end: usize) -> Result<()> {
    let nodes = Vec::from_iter(run.cluster()?.nodes.iter().map(|node| node.address()));
    let first = Topic { partitions: 1, ..topic.clone() };
    wait_for(&format!("offset {end} of {}", topic.name), LONG_TIMEOUT, || {
        // Only the leader answers.
        let mut ends = nodes.iter().flat_map(|&it| Connection::open(it)?.end_offsets(&first));
        Ok(ends.any(|ends| ends[0] >= end as i64).then_some(()))
    })
}

/// Has each live producer write `records`, which take its topic to `end`.
fn write_on(
    run: &mut Run,
    drivers: &[Driver],
    topics: &[Topic],
    records: &[String],
    end: usize,
) -> Result<()> {
    for driver in drivers {
        driver.feed_waves(records, WAVE)?;
    }
    for (driver, topic) in drivers.iter().zip(topics) {
        // A producer that has given up says why when it is told to end.
        await_end(run, topic, end).or_else(|late| driver.end_write().and(Err(late)))?;
    }
    Ok(())
}

/// What became of a producer that was given `count` records. A driver ends at its first error.
fn outcome(offsets: Result<Vec<String>>, count: usize) -> String {
    match offsets {
        Ok(offsets) if offsets.len() == count => "written".to_owned(),
        Ok(offsets) => format!("{} of {count} acknowledged", offsets.len()),
        Err(error) => format!("gave up {error}").replace('\n', " "),
    }
}

/// Kafka answers the first Metadata with an error, and Ottla with the topic.
pub(crate) fn a_topic_is_created_on_first_use(run: &mut Run) -> Result<()> {
    let records = bulky(WAVE, |place| place);
    for driver in six(run)? {
        let label = driver.library.to_string();
        let topic = Topic { name: run.name(&label), ..run.missing_topic() };
        // franz-go and kafka-go ask for that only when told to.
        let settings = match driver.library {
            Library::FranzGo | Library::KafkaGo => "allow.auto.create.topics=true",
            _ => "",
        };
        let expected = match driver.library {
            Library::KafkaGo | Library::KafkaJs => {
                Expected::different("", "written", "it may give up at Kafka's error")
            }
            _ => "written".into(),
        };
        run.see(&label, outcome(driver.write(&topic, settings, &records), WAVE), expected);
    }
    Ok(())
}

/// The producer goes on from its last sequence number, which the new topic has never seen.
pub(crate) fn a_topic_is_created_again_under_its_producer(run: &mut Run) -> Result<()> {
    let (drivers, records) = (six(run)?, bulky(2 * RECORDS, |place| place));
    let (early, late) = records.split_at(RECORDS);
    let topics = topics_for(run, &drivers, 1)?;
    drivers.iter().zip(&topics).try_for_each(|(it, topic)| it.begin_write(topic, IDEMPOTENT))?;
    write_on(run, &drivers, &topics, early, RECORDS)?;

    topics.iter().try_for_each(|topic| run.connect()?.delete_topic(topic))?;
    let topics = topics_for(run, &drivers, 1)?;
    for driver in &drivers {
        driver.feed_waves(late, WAVE)?;
    }
    for (driver, topic) in drivers.iter().zip(&topics) {
        let (label, seen) =
            (driver.library.to_string(), outcome(driver.end_write(), records.len()));
        if driver.library == Library::FranzGo {
            let why = "it keeps the old topic's id, and fails on both; its words may differ";
            run.see(&label, seen, Expected::different("gave up", "gave up", why));
        } else {
            run.see(&label, seen, "written");
            see_read(run, &label, late, &driver.read(topic, RECORDS)?);
        }
    }
    Ok(())
}

/// Ottla syncs before it answers, remembers five batches, and waits for every replica to return.
pub(crate) fn every_node_is_killed_under_live_producers(run: &mut Run) -> Result<()> {
    let (drivers, records) = (six(run)?, bulky(2 * RECORDS, |place| place));
    let (early, late) = records.split_at(RECORDS);
    let topics = topics_for(run, &drivers, 1)?;
    drivers.iter().zip(&topics).try_for_each(|(it, topic)| it.begin_write(topic, IDEMPOTENT))?;
    write_on(run, &drivers, &topics, early, RECORDS)?;

    let cluster = run.cluster()?;
    cluster.nodes.iter_mut().try_for_each(|node| node.kill())?;
    cluster.ensure_running()?;
    cluster.wait_in_sync(LONG_TIMEOUT)?;
    topics.iter().try_for_each(|topic| await_end(run, topic, RECORDS))?;
    // kafka-go keeps metadata for up to 6 s, and fails a write at once if that shows no leader.
    thread::sleep(Duration::from_secs(7));
    write_on(run, &drivers, &topics, late, records.len())?;
    for (driver, topic) in drivers.iter().zip(&topics) {
        let label = driver.library.to_string();
        see_acknowledged(run, &label, records.len(), &driver.end_write()?);
        see_read(run, &label, &records, &driver.read(topic, records.len())?);
    }
    Ok(())
}

/// Each begins while the markers of the last are being written. Kafka has it try again, and Ottla
/// has it wait.
pub(crate) fn transactions_follow_each_other_at_once(run: &mut Run) -> Result<()> {
    const COUNT: i32 = 40;
    let drivers = transactional(run)?;
    let steps = String::from_iter((0..COUNT).map(|n| format!("{} {} commit ", 2 * n, 2 * n + 1)));
    for (driver, topic) in drivers.iter().zip(topics_for(run, &drivers, 2)?) {
        let label = driver.library.to_string();
        let endings = transact(run, driver, &label, &topic, steps.trim())?;
        run.see(&label, endings.matches("committed").count(), COUNT.to_string());
        see_visible(run, &label, &drivers[0], &topic, &Vec::from_iter(0..2 * COUNT))?;
    }
    Ok(())
}

/// Ottla aborts it on time, and Kafka up to 10 s later.
pub(crate) fn a_transaction_outlasts_its_timeout(run: &mut Run) -> Result<()> {
    let drivers = transactional(run)?;
    let topics = topics_for(run, &drivers, 2)?;
    for (driver, topic) in drivers.iter().zip(&topics) {
        transact(run, driver, &driver.library.to_string(), topic, "0 pause commit")?;
    }
    // The record, and then the marker that aborts it.
    topics.iter().try_for_each(|topic| await_end(run, topic, 2))?;
    let successors = transactional(run)?;
    for ((driver, successor), topic) in drivers.iter().zip(&successors).zip(&topics) {
        let label = driver.library.to_string();
        // Most drivers end at such an error.
        let has_committed = driver.call("resume".to_owned()).is_ok_and(|it| it == ["committed"]);
        run.see(&format!("{label} commits too late"), has_committed, "false");
        let ending = transact(run, successor, &label, topic, "2 3 commit")?;
        run.see(&format!("{label} starts again"), ending, "committed");
        see_visible(run, &label, &successors[0], topic, &[2, 3])?;
    }
    Ok(())
}

/// Compaction leaves nothing of the segments in the middle.
pub(crate) fn a_compacted_topic_of_several_segments_is_read(run: &mut Run) -> Result<()> {
    const KEYS: usize = 500;
    let drivers = six(run)?;
    let settings = ["cleanup.policy=compact", "min.cleanable.dirty.ratio=0", SMALL_SEGMENTS];
    let topic = run.topic("t", 1, &settings)?;
    let records = bulky(1 + 12 * KEYS, |place| if place == 0 { KEYS } else { place % KEYS });
    drivers[0].write(&topic, "", &records)?;
    // No segment holds both of these, so the second closes all that came before.
    for key in ["x", "y"] {
        let filler = format!("{key}={}", "0".repeat(600_000));
        run.append(&topic, 0, Batch::keyed(Compression::None, now_ms(), &[&filler]))?;
    }
    let left = Vec::from_iter([0].into_iter().chain(records.len() - KEYS..records.len() + 2));
    wait_for("compaction", 2 * TIMEOUT, || {
        Ok((contents(run, &topic)?.len() == left.len()).then_some(()))
    })?;
    for driver in &drivers {
        let read = driver.read(&topic, left.len())?;
        let offsets = read.iter().map(|line| line.split('\t').next()?.parse().ok());
        let is_whole = offsets.eq(left.iter().copied().map(Some));
        let seen = format!("records={} offsets_match={is_whole}", read.len());
        let expected = format!("records={} offsets_match=true", left.len());
        run.see(&driver.library.to_string(), seen, expected);
    }
    Ok(())
}
