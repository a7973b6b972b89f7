//! `cargo xtask bench`: Ottla beside Apache Kafka, under the same load.
//! `docs/benchmarks.md` gives the method.

mod bare;
mod charts;
mod clients;
mod cluster;
mod delivery;
mod load;
mod machine;
mod neighbours;
mod partitions;
mod report;
mod rows;
mod session;
mod transactions;
mod workloads;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::peers::{self, Kafka, Kind, Program};
use report::{Chosen, Report};
use rows::{ROWS, Writes};
use session::Contender;

const KAFKA_TUNED: &str = "kafka-1+1";

/// Without these Kafka keeps a deleted topic's files for a minute, and writes them back during
/// later runs.
const PROMPT_DELETION: [&str; 2] =
    ["log.segment.delete.delay.ms=200", "log.initial.task.delay.ms=200"];

/// What runs unless rows are named.
const HEADLINE: [&str; 7] = [
    "small",
    "ingest",
    "delivery",
    "memory",
    "partitions-64-synced",
    "partitions-1000-synced",
    "partitions-10000-synced",
];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Run only the rows whose names start with one of these: small, ingest, large-log, zstd,
    /// catch-up, delivery, synced, memory, defaults, transactions, restart, partitions, beside,
    /// cluster, client
    /// [default: the headline rows]
    filters: Vec<String>,
    /// Run every row
    #[arg(long, conflicts_with = "filters")]
    full: bool,
    /// Measured runs per row
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Measure one broker alone, and no bare loop. With `ottla`, its client is measured alone too
    #[arg(long, value_name = "BROKER")]
    only: Option<Kind>,
    /// A broker setting for Ottla
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Use this `ottla` binary instead of building one
    #[arg(long, value_name = "PATH")]
    ottla: Option<PathBuf>,
    /// Keep the unoptimised load generator. This tests the benchmark; the figures mean nothing
    #[arg(long)]
    unoptimised: bool,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let named = Vec::from_iter(options.filters.iter().map(String::as_str));
    let filters = if named.is_empty() { &HEADLINE[..] } else { &named };
    let selected = |name: &str| options.full || filters.iter().any(|f| name.starts_with(f));
    let rows: Vec<_> = ROWS.iter().filter(|row| selected(row.name)).collect();
    let client_rows = Vec::from_iter(clients::ROWS.into_iter().filter(|row| selected(row)));
    let partition_rows = Vec::from_iter(partitions::ROWS.iter().filter(|row| selected(row.name)));
    let cluster_rows = Vec::from_iter(cluster::ROWS.iter().filter(|row| selected(row.name)));
    let neighbour_rows = Vec::from_iter(neighbours::ROWS.iter().filter(|row| selected(row.name)));
    let on_one_node = rows.len() + partition_rows.len() + neighbour_rows.len();
    ensure!(
        on_one_node + cluster_rows.len() + client_rows.len() > 0,
        "no row's name starts with any of {filters:?}"
    );
    if cfg!(debug_assertions) && !options.unoptimised {
        return Err(become_optimised()).context("cannot run cargo");
    }

    rlimit::increase_nofile_limit(1 << 20).context("cannot raise the limit on descriptors")?;
    let mut report = Report::new(options.runs);
    // Everything is built and fetched before anything is measured.
    let contenders = contenders(options, &mut report.notes)?;
    if options.only != Some(Kind::Kafka) && !partition_rows.is_empty() {
        report.notes.push(format!(
            "With many partitions Ottla ran with `{}`, which leaves more descriptors to files.",
            partitions::FEW_CONNECTIONS
        ));
    }
    let with_peers = options.only != Some(Kind::Ottla);
    let racers = (!client_rows.is_empty())
        .then(|| clients::racers(with_peers, &mut report.notes))
        .transpose()?;
    if options.only.is_none() {
        report.results.push(bare::measure(&rows, &[], options.runs)?);
    }
    for contender in contenders.iter().filter(|_| !rows.is_empty()) {
        report.results.push(session::measure(contender, &rows, options.runs)?);
    }
    if options.only.is_none() {
        report.results.push(bare::measure(&[], &partition_rows, options.runs)?);
    }
    for contender in contenders.iter().filter(|_| !partition_rows.is_empty()) {
        report.results.push(partitions::measure(contender, &partition_rows, options.runs)?);
    }
    if options.only != Some(Kind::Kafka) && !neighbour_rows.is_empty() {
        report.results.push(neighbours::measure(&contenders[0], &neighbour_rows, options.runs)?);
    }
    for contender in &contenders {
        let mut rows = cluster_rows.clone();
        // Kafka's failover is a matter of its timers, and takes minutes to measure.
        if contender.name == KAFKA_TUNED {
            rows.retain(|row| !matches!(row.workload, cluster::Workload::Failover));
        }
        if !rows.is_empty() {
            report.results.push(cluster::measure(contender, &rows, options.runs)?);
        }
    }
    if let Some(racers) = racers {
        report.clients = clients::measure(
            &contenders[0],
            racers,
            &client_rows,
            options.runs,
            &mut report.notes,
        )?;
    }
    let path = peers::target().join("bench/results.json");
    fs::write(&path, serde_json::to_vec_pretty(&report)?)?;
    let chosen = Chosen { rows, partition_rows, neighbour_rows, cluster_rows };
    println!("{}", report.markdown(&chosen));
    eprintln!("Every run's raw figures are in {}", path.display());
    for chart in charts::CHARTS {
        if let Some(svg) = chart.draw(&report) {
            fs::write(path.with_file_name(chart.file), svg)?;
            eprintln!("A chart is beside it, in {}", chart.file);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn contenders(options: &Options, notes: &mut Vec<String>) -> Result<Vec<Contender>> {
    let mut contenders = Vec::new();
    if options.only != Some(Kind::Kafka) {
        let program = Program::ottla(options.ottla.as_deref())?;
        contenders.push(Contender { name: "ottla", program, settings: options.set.clone() });
        if !options.set.is_empty() {
            notes.push(format!("Ottla ran with `{}`.", options.set.join("`, `")));
        }
    }
    match (options.only, Kafka::check_tools()) {
        (Some(Kind::Ottla), _) => notes.push("Ottla was measured alone.".to_owned()),
        (None, Err(missing)) => notes.push(format!("Ottla was measured alone: {missing}.")),
        _ => {
            let kafka = Kafka::fetch()?;
            notes.push(format!(
                "{}, warmed up. Each figure is the better of its stock threads and, marked *, one \
                 network plus one I/O thread.",
                kafka.describe()
            ));
            let one_each = ["num.network.threads=1", "num.io.threads=1"];
            for (name, threads) in [(report::KAFKA_STOCK, &[][..]), (KAFKA_TUNED, &one_each)] {
                let settings = PROMPT_DELETION.iter().chain(threads).map(|&s| s.into()).collect();
                contenders.push(Contender {
                    name,
                    program: Program::Kafka(kafka.clone()),
                    settings,
                });
            }
        }
    }
    if cfg!(debug_assertions) {
        notes.push("The load generator was not optimised: these figures mean nothing.".to_owned());
    }
    Ok(contenders)
}

/// Replaces this process with an optimised build of itself, and returns only if that fails.
///
/// The release profile would do, but it takes minutes longer to build for no gain here.
fn become_optimised() -> std::io::Error {
    let profile = ["inherits='release'", "opt-level=2", "lto='off'", "codegen-units=16"];
    let mut cargo = peers::cargo(Path::new("."));
    cargo.args(["run", "--package", "xtask", "--profile", "load"]);
    for setting in profile {
        cargo.arg("--config").arg(format!("profile.load.{setting}"));
    }
    cargo.arg("--").args(env::args_os().skip(1)).exec()
}
