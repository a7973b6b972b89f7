//! `--baseline`: Ottla beside another build of itself.
//!
//! A machine's speed drifts by more than the differences that matter here. So the two builds take
//! turns, in rounds, and each round gives a ratio of its own. A round starts new processes and runs
//! each row once, and the build that goes first alternates from one round to the next.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ottla_harness::{Program, console, ottla_binary};

use crate::Options;
use crate::figure::Figure;
use crate::report::{footnotes, number, spread};
use crate::results::{BASELINE, OTTLA, Results, Summary};
use crate::row::Table;
use crate::session::Session;
use crate::testbed::{Subject, bench_dir};
use crate::workloads::Workload;

const ROUNDS: u8 = 3;
/// A figure with a ratio below this is more than a tenth worse than the baseline's.
const TOLERATED: f64 = 1.0 / 1.1;

pub(crate) fn run(
    options: &Options,
    baseline: &Path,
    mut tables: Vec<Table>,
    session: &mut Session,
) -> Result<()> {
    let selected = tables.len();
    tables.retain(|table| {
        let workload = &table.rows[0].workload;
        !(table.has_long_link() || workload.is_of_client() || matches!(workload, Workload::Sick(_)))
    });
    ensure!(
        !tables.is_empty(),
        "--baseline has no rows of clients, of a long link or of a sick node"
    );
    if tables.len() < selected {
        session.note("The rows of clients, of a long link and of a sick node were left out.");
    }
    session.note(format!("The baseline was `{}`.", baseline.display()));
    // Before Ottla is built, since that would overwrite a baseline in `target/release`.
    let baseline = subject(BASELINE, baseline, &options.set)?;
    let current = subject(OTTLA, &ottla_binary(options.ottla.as_deref())?, &options.set)?;
    let (mut subjects, rounds) = ([baseline, current], session.runs.replace(1).unwrap_or(ROUNDS));
    for round in 1..=rounds {
        eprintln!("Round {round} of {rounds}");
        // Table by table, so that the two runs of a row are close in time.
        for table in &tables {
            subjects.iter().try_for_each(|subject| session.measure_broker(table, subject))?;
        }
        subjects.reverse();
    }
    println!("{}", markdown(&session.results, &tables));
    Ok(())
}

/// The subject `name`, which runs a copy of `binary` in `target/bench`.
///
/// No build can overwrite that copy. Both subjects get one, since a process's resident memory
/// depends on how its binary came into the page cache.
fn subject(name: &'static str, binary: &Path, settings: &[String]) -> Result<Subject> {
    let (directory, file) = (bench_dir(), format!("{}-ottla", name.to_lowercase()));
    // By way of another name, since `binary` may be the copy that an earlier run left.
    let (partial, copy) = (directory.join("partial"), directory.join(file));
    fs::copy(binary, &partial).with_context(|| format!("cannot copy {}", binary.display()))?;
    fs::rename(partial, &copy)?;
    Ok(Subject { name, program: Program::Ottla(copy), settings: settings.to_vec() })
}

fn markdown(results: &Results, tables: &[Table]) -> String {
    let header = [
        "Row",
        "Figure",
        "Baseline",
        "Ottla",
        "Spreads",
        "Times better",
        "Worst and best round",
        "",
    ];
    let mut table = console::Table::new(&header, 2..7);
    let rows = tables.iter().flat_map(|table| &table.rows);
    for (row, figure) in rows.flat_map(|row| row.figures.iter().map(|&it| (row.name, it))) {
        let [baseline, ottla] = [BASELINE, OTTLA].map(|it| results.values(row, it, figure));
        if let Some(comparison) = Comparison::of(figure, baseline, ottla) {
            table.add_row(
                [format!("`{row}`"), figure.unit.to_owned()].into_iter().chain(comparison.cells()),
            );
        }
    }
    format!(
        "{table}\n\n- Times better is the median of the rounds' ratios, and above 1 favours Ottla.\n- {}",
        footnotes(results).join("\n- ")
    )
}

/// One figure of one row, over all rounds.
struct Comparison {
    baseline: Summary,
    ottla: Summary,
    /// How many times better Ottla was, round by round.
    ratios: Summary,
}

impl Comparison {
    /// `None` for a figure that cannot be had on this system.
    fn of(figure: Figure, baseline: Vec<f64>, ottla: Vec<f64>) -> Option<Self> {
        let ratios =
            ottla.iter().zip(&baseline).map(|(&ours, &other)| figure.times_better(ours, other));
        Some(Self {
            ratios: Summary::of(ratios.collect())?,
            baseline: Summary::of(baseline)?,
            ottla: Summary::of(ottla)?,
        })
    }

    fn cells(&self) -> [String; 6] {
        let Self { baseline, ottla, ratios } = self;
        [
            number(baseline.median),
            number(ottla.median),
            format!("{}, {}", spread(Some(*baseline)), spread(Some(*ottla))),
            number(ratios.median),
            format!("{} to {}", number(ratios.lowest), number(ratios.highest)),
            self.warning().to_owned(),
        ]
    }

    fn warning(&self) -> &'static str {
        if self.ratios.highest < TOLERATED {
            "**over a tenth worse in every round**"
        } else if self.ratios.median < TOLERATED {
            "**over a tenth worse**, but not in every round"
        } else {
            ""
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figure::{P99, THROUGHPUT};

    fn cells(figure: Figure, baseline: &[f64], ottla: &[f64]) -> [String; 6] {
        Comparison::of(figure, baseline.to_vec(), ottla.to_vec()).unwrap().cells()
    }

    #[test]
    fn ratios_are_taken_within_a_round_so_that_drift_cancels() {
        let cells = cells(THROUGHPUT, &[100.0, 400.0, 200.0], &[120.0, 400.0, 190.0]);
        assert_eq!(cells, ["200", "190", "150%, 147%", "1.00", "0.95 to 1.20", ""]);
    }

    #[test]
    fn a_rate_that_falls_and_a_latency_that_rises_are_both_worse() {
        let always = "**over a tenth worse in every round**";
        assert_eq!(cells(THROUGHPUT, &[100.0; 2], &[85.0, 89.0])[5], always);
        assert_eq!(cells(P99, &[100.0; 2], &[111.0, 130.0])[5], always);
        assert_eq!(cells(P99, &[100.0; 2], &[85.0, 109.0])[5], "");
    }

    #[test]
    fn a_loss_that_one_round_contradicts_says_so() {
        let cells = cells(THROUGHPUT, &[100.0; 3], &[80.0, 100.0, 85.0]);
        assert_eq!(cells[5], "**over a tenth worse**, but not in every round");
    }
}
