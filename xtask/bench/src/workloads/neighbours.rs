//! Delivery while something else makes the broker work. Ottla is set against itself.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::FetchRequest;
use ottla_harness::Broker;
use ottla_harness::wire::{self, Connection, Topic, request};

use super::delivery::Delivery;
use super::{BACKLOG, Durability, SMALL, Writes, write, write_one};
use crate::disk::segment_bytes;
use crate::figure::{MIB, Sample};
use crate::load;
use crate::plan::{AMPLE_TIME, Plan};
use crate::testbed::{Testbed, administer};
use crate::threads::join;
use crate::topic::{FETCH, LedTopic, fetched, read_partition};

const ONE_PARTITION: Writes = Writes { partitions: 1, durability: Durability::Shipped, ..SMALL };
/// Leaves time for a sync, which each record waits for before it is delivered.
const INTERVAL: Duration = Duration::from_millis(4);
const PARKED_FETCHES: usize = 5000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Neighbour {
    Nothing,
    ParkedFetches,
    ColdReader,
    SlowReader,
    Compaction,
    Deletion,
}

pub(super) fn measure(
    testbed: &mut Testbed,
    neighbour: Neighbour,
    plan: Plan,
) -> Result<Vec<Sample>> {
    plan.cold().repeat(|run| {
        testbed.on_topic(&ONE_PARTITION, |testbed, led| {
            beside(neighbour, testbed, |broker| {
                let delivery = Delivery::at(led, Durability::Shipped)?.every(INTERVAL);
                delivery.run(std::slice::from_ref(broker), run.time)
            })
        })
    })
}

fn beside(
    neighbour: Neighbour,
    testbed: &mut Testbed,
    deliver: impl Fn(&Broker) -> Result<Sample>,
) -> Result<Sample> {
    match neighbour {
        Neighbour::Nothing => deliver(testbed.node()),
        Neighbour::ParkedFetches => testbed.on_topic(&ONE_PARTITION, |testbed, quiet| {
            beside_parked_fetches(testbed.node(), quiet, || deliver(testbed.node()))
        }),
        Neighbour::ColdReader => with_backlog(testbed, &BACKLOG, |broker, backlog| {
            meanwhile(|| deliver(broker), |is_over| read_cold(broker, backlog, is_over))
        }),
        Neighbour::SlowReader => with_backlog(testbed, &BACKLOG, |broker, backlog| {
            meanwhile(|| deliver(broker), |is_over| read_slowly(broker, backlog, is_over))
        }),
        Neighbour::Compaction => {
            let keyed = Writes { has_keys: true, max_bytes: 512 * MIB, ..BACKLOG };
            with_backlog(testbed, &keyed, |broker, backlog| {
                let before = segment_bytes(&broker.data())?;
                let sample = meanwhile(|| deliver(broker), |_| start_compacting(broker, backlog))?;
                ensure!(segment_bytes(&broker.data())? < before, "nothing was compacted in time");
                Ok(sample)
            })
        }
        Neighbour::Deletion => {
            let large = Writes { max_bytes: 2048 * MIB, ..BACKLOG };
            with_backlog(testbed, &large, |broker, backlog| {
                meanwhile(|| deliver(broker), |_| delete_records(broker, backlog))
            })
        }
    }
}

/// Runs `work` beside a topic whose records have reached the disk.
fn with_backlog(
    testbed: &mut Testbed,
    writes: &Writes,
    work: impl FnOnce(&Broker, &Topic) -> Result<Sample>,
) -> Result<Sample> {
    testbed.on_topic(writes, |testbed, backlog| {
        write(testbed.nodes(), backlog, writes, AMPLE_TIME)?;
        nix::unistd::sync();
        work(testbed.node(), &backlog.topic)
    })
}

/// `disturb` begins once `measure` is under way, and is told when that is over.
fn meanwhile(
    measure: impl FnOnce() -> Result<Sample>,
    disturb: impl FnOnce(&AtomicBool) -> Result<()> + Send,
) -> Result<Sample> {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let disturbance = scope.spawn(|| {
            thread::sleep(Duration::from_millis(50));
            disturb(&is_over)
        });
        let sample = measure();
        is_over.store(true, Ordering::Relaxed);
        join(disturbance).and(sample)
    })
}

/// Afterwards, one record must reach every one of them.
fn beside_parked_fetches(
    broker: &Broker,
    quiet: &LedTopic,
    measure: impl FnOnce() -> Result<Sample>,
) -> Result<Sample> {
    let fetch = request::fetch(&quiet.topic, 0).with_max_wait_ms(60_000);
    let park = |_| {
        let mut connection = Connection::open(broker.address())?;
        connection.call(12, &request::metadata(&[&quiet.topic.name]))?;
        connection.send(FETCH, &fetch).map(|()| connection)
    };
    let parked = (0..PARKED_FETCHES).map(park).collect::<Result<Vec<_>>>()?;
    let sample = measure()?;
    write_one(&mut Connection::open(broker.address())?, quiet, 0, &SMALL)?;
    for mut connection in parked {
        let reply = connection.receive::<FetchRequest>(FETCH)?.context("one was closed")?;
        ensure!(fetched(reply)?.iter().any(|it| !it.is_empty()), "a parked fetch got no record");
    }
    Ok(Sample { peak_bytes: broker.process()?.peak_memory(), ..sample })
}

fn read_cold(broker: &Broker, backlog: &Topic, is_over: &AtomicBool) -> Result<()> {
    let mut connection = Connection::open(broker.address())?;
    let ends = (0..).zip(connection.end_offsets(backlog)?);
    for (partition, end) in Vec::from_iter(ends).into_iter().cycle() {
        if is_over.load(Ordering::Relaxed) {
            break;
        }
        let segment = format!("{}-{partition}/{:020}.log", backlog.name, 0);
        drop_from_page_cache(&File::open(broker.data().join(segment))?)?;
        read_partition(&mut connection, backlog, partition, end)?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn drop_from_page_cache(file: &File) -> Result<()> {
    use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
    Ok(posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
}

#[cfg(not(target_os = "linux"))]
fn drop_from_page_cache(_: &File) -> Result<()> {
    anyhow::bail!("only Linux can be told to forget a file's pages")
}

/// Asks for 128 MiB, and takes 4 KiB each millisecond.
fn read_slowly(broker: &Broker, backlog: &Topic, is_over: &AtomicBool) -> Result<()> {
    let all = (0..backlog.partitions).map(|partition| request::position(partition, 0));
    let mut stream = load::connect(broker.address())?;
    stream.set_read_timeout(Some(wire::TIMEOUT))?;
    stream.write_all(&wire::frame(FETCH, 0, &request::fetch_from(backlog, all))?.repeat(8))?;
    while !is_over.load(Ordering::Relaxed) {
        stream.read_exact(&mut [0; 4096])?;
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn start_compacting(broker: &Broker, backlog: &Topic) -> Result<()> {
    administer(broker.address(), async |admin| {
        let change = admin.alter_topic(&backlog.name).set("cleanup.policy", "compact");
        change.set("max.compaction.lag.ms", "1").await
    })
}

fn delete_records(broker: &Broker, backlog: &Topic) -> Result<()> {
    let all = Vec::from_iter((0..backlog.partitions).map(|index| (index, request::LATEST)));
    let reply =
        Connection::open(broker.address())?.call(2, &request::delete_records(backlog, &all))?;
    let mut partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.try_for_each(|partition| wire::check(partition.error_code))
}
