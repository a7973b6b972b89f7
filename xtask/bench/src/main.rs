//! `cargo xtask bench`: Ottla beside Apache Kafka, or beside another build of itself, under the
//! same load. `docs/benchmarks.md` gives the method.

mod bare;
mod baseline;
mod charts;
mod clients;
mod cluster;
mod delivery;
mod load;
mod machine;
mod neighbours;
mod partitions;
mod report;
mod results;
mod rows;
mod selection;
mod sick_disks;
mod single_node;
mod transactions;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ottla_harness::{BrokerKind, Kafka, Program, console, disk, ottla_binary, target_dir};

use crate::report::Report;
use crate::results::Subject;
use crate::selection::{CLUSTER_HEADLINE, HEADLINE, Selection};

const KAFKA_TUNED: &str = "kafka-1+1";

/// Without these Kafka keeps a deleted topic's files for a minute, and writes them back during
/// later runs.
const PROMPT_DELETION: [&str; 2] =
    ["log.segment.delete.delay.ms=200", "log.initial.task.delay.ms=200"];

/// Measure Ottla beside Apache Kafka, or beside another build of itself
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Run only the rows whose names start with one of these: small, ingest, large-log, zstd,
    /// catch-up, delivery, synced, memory, defaults, transactions, restart, partitions, beside,
    /// cluster, sick, client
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
    only: Option<BrokerKind>,
    /// Measure Ottla beside this other `ottla` binary, in turns, and not beside Kafka
    #[arg(long, value_name = "PATH", conflicts_with = "only")]
    baseline: Option<PathBuf>,
    /// A broker setting for Ottla, and for the baseline
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Use this `ottla` binary instead of building one
    #[arg(long, value_name = "PATH")]
    ottla: Option<PathBuf>,
    /// Keep the unoptimised load generator. This tests the benchmark; the figures mean nothing
    #[arg(long)]
    unoptimised: bool,
}

impl Options {
    fn prefixes(&self) -> Vec<&str> {
        if self.full {
            vec![""]
        } else if !self.filters.is_empty() {
            self.filters.iter().map(String::as_str).collect()
        } else if self.baseline.is_some() {
            [&HEADLINE[..], &CLUSTER_HEADLINE].concat()
        } else {
            HEADLINE.to_vec()
        }
    }
}

fn main() -> ExitCode {
    console::exit_code(run(&Options::parse()).map(|()| ExitCode::SUCCESS))
}

fn run(options: &Options) -> Result<()> {
    let mut selection = Selection::of(&options.prefixes())?;
    ensure!(
        options.unoptimised || !cfg!(debug_assertions),
        "this load generator is not optimised; start it with `cargo xtask bench`"
    );
    rlimit::increase_nofile_limit(1 << 20).context("cannot raise the limit on descriptors")?;

    let mut report = Report::new(options.runs);
    if options.baseline.is_none()
        && !selection.sick_disks.is_empty()
        && let Err(error) = disk::isolate_mounts()
    {
        report.note(format!("The rows of a sick node were left out: {error}."));
        selection.sick_disks.clear();
    }
    if cfg!(debug_assertions) {
        report.note("The load generator was not optimised: these figures mean nothing.");
    }
    if options.only != Some(BrokerKind::Kafka) {
        if !options.set.is_empty() {
            report.note(format!("Ottla ran with `{}`.", options.set.join("`, `")));
        }
        if !selection.partitions.is_empty() {
            report.note(format!(
                "With many partitions Ottla ran with `{}`, which leaves more descriptors to files.",
                partitions::FEW_CONNECTIONS
            ));
        }
    }
    match &options.baseline {
        Some(baseline) => beside_baseline(options, baseline, &selection, report),
        None => beside_kafka(options, &selection, report),
    }
}

fn beside_baseline(
    options: &Options,
    baseline: &Path,
    selection: &Selection,
    mut report: Report,
) -> Result<()> {
    ensure!(selection.has_baseline_rows(), "--baseline has no rows of clients or of a sick node");
    if selection.sick_disks.len() + selection.clients.len() > 0 {
        report.note("The rows of clients and of a sick node were left out.");
    }
    report.note(format!("The baseline was `{}`.", baseline.display()));
    // Before Ottla is built, since that would overwrite a baseline in `target/release`.
    let baseline = baseline::subject("baseline", baseline, &options.set)?;
    let binary = ottla_binary(options.ottla.as_deref())?;
    let current = baseline::subject("current", &binary, &options.set)?;
    report.results = baseline::measure([baseline, current], selection, options.runs)?;
    println!("{}", baseline::markdown(&report, selection));
    save(&report, "baseline.json")
}

fn beside_kafka(options: &Options, selection: &Selection, mut report: Report) -> Result<()> {
    // Everything is built and fetched before anything is measured.
    let subjects = subjects(options, &mut report)?;
    let with_others = options.only != Some(BrokerKind::Ottla);
    let programs = (!selection.clients.is_empty())
        .then(|| clients::programs(with_others, &mut report.notes))
        .transpose()?;

    let (results, runs) = (&mut report.results, options.runs);
    if options.only.is_none() {
        results.push(bare::measure(&selection.single_node, &[], runs)?);
    }
    for subject in subjects.iter().filter(|_| !selection.single_node.is_empty()) {
        results.push(single_node::measure(subject, &selection.single_node, runs)?);
    }
    if options.only.is_none() {
        results.push(bare::measure(&[], &selection.partitions, runs)?);
    }
    for subject in subjects.iter().filter(|_| !selection.partitions.is_empty()) {
        results.push(partitions::measure(subject, &selection.partitions, runs)?);
    }
    if options.only != Some(BrokerKind::Kafka) && !selection.neighbours.is_empty() {
        results.push(neighbours::measure(&subjects[0], &selection.neighbours, runs)?);
    }
    for subject in &subjects {
        let mut rows = selection.cluster.clone();
        // Kafka's failover is a matter of its timers, and takes minutes to measure.
        if subject.name == KAFKA_TUNED {
            rows.retain(|row| !matches!(row.workload, cluster::Workload::Failover));
        }
        if !rows.is_empty() {
            results.push(cluster::measure(subject, &rows, runs)?);
        }
    }
    // Threads make no difference to how a fault is noticed.
    for subject in subjects.iter().filter(|it| it.name != KAFKA_TUNED) {
        if !selection.sick_disks.is_empty() {
            results.push(sick_disks::measure(subject, &selection.sick_disks, runs)?);
        }
    }
    if let Some(programs) = programs {
        report.clients =
            clients::measure(&subjects[0], programs, &selection.clients, runs, &mut report.notes)?;
    }

    println!("{}", report.markdown(selection));
    save(&report, "results.json")?;
    for chart in charts::CHARTS {
        if let Some(svg) = chart.draw(&report)? {
            fs::write(target_dir().join("bench").join(chart.file), svg)?;
            eprintln!("A chart is beside it, in {}", chart.file);
        }
    }
    Ok(())
}

/// Ottla, and then Kafka with its stock threads and with one of each, as far as they are wanted.
fn subjects(options: &Options, report: &mut Report) -> Result<Vec<Subject>> {
    let mut subjects = Vec::new();
    if options.only != Some(BrokerKind::Kafka) {
        let program = Program::ottla(options.ottla.as_deref())?;
        subjects.push(Subject { name: "ottla", program, settings: options.set.clone() });
    }
    match (options.only, Kafka::check_tools()) {
        (Some(BrokerKind::Ottla), _) => report.note("Ottla was measured alone."),
        (None, Err(missing)) => report.note(format!("Ottla was measured alone: {missing}.")),
        _ => {
            let kafka = Kafka::fetch()?;
            report.note(format!(
                "{}, warmed up. Each figure is the better of its stock threads and, marked *, one \
                 network plus one I/O thread.",
                kafka.describe()
            ));
            let one_each = ["num.network.threads=1", "num.io.threads=1"];
            for (name, threads) in [(report::KAFKA_STOCK, &[][..]), (KAFKA_TUNED, &one_each)] {
                let settings = PROMPT_DELETION.iter().chain(threads).map(|&s| s.into()).collect();
                subjects.push(Subject { name, program: Program::Kafka(kafka.clone()), settings });
            }
        }
    }
    Ok(subjects)
}

fn save(report: &Report, file: &str) -> Result<()> {
    let path = target_dir().join("bench").join(file);
    fs::write(&path, serde_json::to_vec_pretty(report)?)?;
    eprintln!("Every run's raw figures are in {}", path.display());
    Ok(())
}
