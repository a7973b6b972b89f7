//! What `cargo xtask sim` runs.

use std::num::NonZero;
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, bail};
use clap::Parser;
use ottla_simulation::{Counts, Exit, simulate};

/// Runs a cluster and its clients through the faults of many seeds
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim")]
struct Options {
    /// How many seeds to run
    #[arg(long, default_value_t = 2000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Stop once this many have failed
    #[arg(long, default_value_t = 10)]
    max_failures: usize,
    /// Run this seed alone, and print its faults and the nodes' logs
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    replay: Option<u64>,
    /// Run this seed for a batch
    #[arg(long, hide = true)]
    worker: Option<u64>,
}

/// Fewer seeds than this may miss a rare event by chance.
const SEEDS_FOR_COUNTS: u64 = 100;

/// In real time, of which a seed needs seconds. Tasks that never rest stop the simulated clock, so
/// no limit on that clock would end them.
const SEED_LIMIT: Duration = Duration::from_secs(300);

/// What a Rust program ends with after a panic.
const PANIC_CODE: i32 = 101;

fn main() -> ExitCode {
    let options = Options::parse();
    ExitCode::from(match options.replay.or(options.worker) {
        Some(seed) => run_here(seed, options.replay.is_some()),
        None => run_batch(&options),
    })
}

fn run_here(seed: u64, is_verbose: bool) -> Exit {
    match simulate(seed, is_verbose) {
        Ok(report) => {
            print!("digest {:016x}\n{}", report.digest, report.counts);
            Exit::Passed
        }
        Err(error) => {
            eprintln!("seed {seed} fails: {error:#}");
            Exit::Failed
        }
    }
}

/// A seed needs a process of its own to go as its replay will: see [`simulate`]. `None` if it
/// fails, which it has then said itself.
fn run_apart(seed: u64) -> Result<Option<Counts>> {
    let mut worker = Command::new(env::current_exe()?);
    worker.args(["--worker", &seed.to_string()]).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut worker = worker.spawn()?;
    let (output, (sender, receiver)) =
        (worker.stdout.take().expect("it is piped"), mpsc::channel());
    thread::spawn(move || sender.send(io::read_to_string(output)));
    let Ok(report) = receiver.recv_timeout(SEED_LIMIT) else {
        worker.kill()?;
        worker.wait()?;
        bail!("it was still running after {SEED_LIMIT:?}; a task may be spinning");
    };
    let status = worker.wait()?;
    match status.code().map(|code| (code, Exit::from_code(code))) {
        Some((_, Some(Exit::Passed))) => {
            report?.split_once('\n').context("it gave no report")?.1.parse().map(Some)
        }
        Some((_, Some(Exit::Failed))) => Ok(None),
        Some((PANIC_CODE, _)) => {
            eprintln!("seed {seed} fails: it panicked");
            Ok(None)
        }
        _ => bail!("it ended with {status}"),
    }
}

fn run_batch(options: &Options) -> Exit {
    let seeds = options.from..options.from + options.seeds;
    let (next, results) = (AtomicU64::new(seeds.start), Mutex::new((Counts::default(), 0, 0)));
    let worst = Mutex::new(Exit::Passed);
    let work = || {
        while let Some(seed) =
            Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed))
        {
            let (outcome, exit) = match run_apart(seed) {
                Ok(Some(counts)) => (Some(counts), Exit::Passed),
                Ok(None) => (None, Exit::Failed),
                Err(error) => {
                    eprintln!("seed {seed} fails: {error:#}");
                    (None, Exit::Unfinished)
                }
            };
            let worst = &mut *worst.lock().expect("no worker panics");
            *worst = exit.max(*worst);
            let (counts, passed, failed) = &mut *results.lock().expect("no worker panics");
            match outcome {
                Some(more) => {
                    counts.add(&more);
                    *passed += 1;
                    if *passed % 100 == 0 {
                        eprintln!("{passed} seeds have passed");
                    }
                }
                None => *failed += 1,
            }
            if *failed >= options.max_failures {
                return;
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let (counts, passed, failed) = results.into_inner().expect("no worker panics");
    println!("{passed} seeds passed, {failed} failed\n{counts}");
    match counts.check(passed) {
        _ if failed > 0 => {
            eprintln!("To see one: cargo xtask sim --replay SEED");
            worst.into_inner().expect("no worker panics")
        }
        Err(error) if passed >= SEEDS_FOR_COUNTS => {
            eprintln!("error: {error}");
            Exit::TooFewEvents
        }
        _ => Exit::Passed,
    }
}
