//! `--baseline`: Ottla beside another build of itself.
//!
//! A machine's speed drifts by more than the differences that matter here. So the two builds take
//! turns, in rounds, and each round gives a ratio of its own. A round starts new processes and runs
//! each row once, and the build that goes first alternates from one round to the next.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use ottla_harness::{Program, console, target_dir};

use crate::report::{Report, Summary, number, spread};
use crate::results::{Results, Subject};
use crate::rows::{Figure, Row};
use crate::selection::Selection;
use crate::{cluster, neighbours, partitions, single_node};

/// A figure with a ratio below this is more than a tenth worse than the baseline's.
const TOLERATED: f64 = 1.0 / 1.1;

/// The subject `name`, which runs a copy of `binary` in `target/bench`.
///
/// No build can overwrite that copy. Both subjects get one, since a process's resident memory
/// depends on how its binary came into the page cache.
pub(crate) fn subject(name: &'static str, binary: &Path, settings: &[String]) -> Result<Subject> {
    let directory = target_dir().join("bench");
    fs::create_dir_all(&directory)?;
    // By way of another name, since `binary` may be the copy that an earlier run left.
    let (partial, copy) = (directory.join("partial"), directory.join(format!("{name}-ottla")));
    fs::copy(binary, &partial).with_context(|| format!("cannot copy {}", binary.display()))?;
    fs::rename(partial, &copy)?;
    Ok(Subject { name, program: Program::Ottla(copy), settings: settings.to_vec() })
}

/// The results of both `subjects`, in their order. Each row has one sample for each round.
pub(crate) fn measure(
    subjects: [Subject; 2],
    selection: &Selection,
    rounds: u8,
) -> Result<Vec<Results>> {
    let mut results = Vec::from_iter(subjects.iter().map(Results::of));
    for round in 0..rounds {
        eprintln!("Round {} of {rounds}", round + 1);
        let order = if round % 2 == 0 { [0, 1] } else { [1, 0] };
        // Table by table, so that the two runs of a row are close in time.
        let mut in_turns = |is_empty: bool, measure: &dyn Fn(&Subject) -> Result<Results>| {
            for index in order.into_iter().filter(|_| !is_empty) {
                for (row, samples) in measure(&subjects[index])?.rows {
                    results[index].rows.entry(row).or_default().extend(samples);
                }
            }
            anyhow::Ok(())
        };
        let Selection { single_node, partitions, neighbours, cluster, .. } = selection;
        in_turns(single_node.is_empty(), &|it| single_node::measure(it, single_node, 1))?;
        in_turns(partitions.is_empty(), &|it| partitions::measure(it, partitions, 1))?;
        in_turns(neighbours.is_empty(), &|it| neighbours::measure(it, neighbours, 1))?;
        in_turns(cluster.is_empty(), &|it| cluster::measure(it, cluster, 1))?;
    }
    Ok(results)
}

/// The table of a `report` whose results are those of [`measure`]: the baseline's, then Ottla's.
pub(crate) fn markdown(report: &Report, selection: &Selection) -> String {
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
    let figures = figures(&selection.single_node)
        .chain(figures(&selection.partitions))
        .chain(figures(&selection.neighbours))
        .chain(figures(&selection.cluster));
    for (row, figure) in figures {
        let [baseline, ottla] = [0, 1].map(|index| report.results[index].values(row, figure));
        if let Some(comparison) = Comparison::of(figure, baseline, ottla) {
            table.add_row(
                [format!("`{row}`"), figure.unit.to_owned()].into_iter().chain(comparison.cells()),
            );
        }
    }
    format!(
        "{table}\n\n- Times better is the median of the rounds' ratios, and above 1 favours Ottla.{}",
        report.footnotes()
    )
}

fn figures<'a, W>(rows: &'a [&Row<W>]) -> impl Iterator<Item = (&'static str, Figure)> + 'a {
    rows.iter().flat_map(|row| row.figures.iter().map(|&(figure, _)| (row.name, figure)))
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
    use crate::rows::{P99, THROUGHPUT};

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
