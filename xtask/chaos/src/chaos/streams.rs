//! Kafka Streams counts a million words exactly once, while nodes and its instances are killed.
//!
//! `clients/Counter.java` is both the application and its observer. The observer takes a number of
//! words to write, and replies with the sum of the committed counts and the greatest of them. It
//! ends if a word's count ever does anything but rise by one.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use ottla_harness::console;
use ottla_harness::{Cluster, Kafka, Process, Repl, wait_for};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const RECORDS: u64 = 1_000_000;
const WORDS: u64 = 1000;
/// Each has one kill, in the middle of the work.
const ROUNDS: u64 = 10;
const PARTITIONS: i32 = 4;
const TIMEOUT: Duration = Duration::from_secs(180);
/// Longer than a transaction may stay open, so that any count too many has shown by then.
const SETTLE_TIME: Duration = Duration::from_secs(12);

pub(super) fn run(mut cluster: Cluster, seed: u64, directory: &Path) -> Result<()> {
    let (kafka, mut random, start) = (Kafka::fetch()?, StdRng::seed_from_u64(seed), Instant::now());
    for name in ["words", "counts"] {
        cluster.create_topic(name, PARTITIONS, &[])?;
    }
    let addresses = cluster.bootstrap();
    let launch = |instance: usize| {
        let state = directory.join(format!("counter-{instance}"));
        let log = File::options().create(true).append(true).open(state.with_extension("log"))?;
        Process::spawn(kafka.tool("Counter").args(["count", &addresses]).arg(state).stderr(log))
    };
    let mut instances = vec![launch(0)?, launch(1)?];
    let mut observer = kafka.tool("Counter");
    observer.args(["observe", &addresses, &PARTITIONS.to_string()]);
    let observer = Repl::start("the observer".to_owned(), &mut observer)?;

    let share = RECORDS / ROUNDS;
    for round in 0..ROUNDS {
        feed(&observer, share)?;
        await_sum(&observer, round * share + random.random_range(1..share / 4))?;
        if round % 2 == 0 {
            let instance = random.random_range(0..instances.len());
            instances.remove(instance).end(Signal::SIGKILL)?;
            instances.insert(instance, launch(instance)?);
        } else {
            cluster.wait_in_sync(TIMEOUT)?;
            let node = &mut cluster.nodes[random.random_range(0..3)];
            node.kill()?;
            std::thread::sleep(Duration::from_millis(random.random_range(0..3000)));
            node.launch()?;
        }
        let (sum, victim) = (feed(&observer, 0)?.0, ["an instance", "a node"][round as usize % 2]);
        eprintln!("{}: killed {victim}, with {sum} counted", console::duration(start.elapsed()));
    }
    await_sum(&observer, RECORDS)?;
    let done = Instant::now();
    while done.elapsed() < SETTLE_TIME {
        let (sum, greatest) = feed(&observer, 0)?;
        ensure!(
            (sum, greatest) == (RECORDS, RECORDS / WORDS),
            "{sum} are counted, {greatest} of one word"
        );
    }
    cluster.check_alive()?;
    println!(
        "Seed {seed} passed: {RECORDS} records counted exactly through {ROUNDS} kills, in {}.",
        console::duration(start.elapsed())
    );
    Ok(())
}

fn feed(observer: &Repl, words: u64) -> Result<(u64, u64)> {
    let reply = observer.call(words.to_string())?.concat();
    let (sum, greatest) = reply.split_once(' ').context("the observer gave no counts")?;
    Ok((sum.parse()?, greatest.parse()?))
}

fn await_sum(observer: &Repl, wanted: u64) -> Result<()> {
    let what = format!("{wanted} words to be counted");
    wait_for(&what, TIMEOUT, || Ok((feed(observer, 0)?.0 >= wanted).then_some(())))
}
