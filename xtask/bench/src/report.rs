//! Turns runs into Markdown: tables of medians, spreads and ratios, and lists of where Ottla falls
//! short.

use ottla_harness::console;

use crate::figure::{Figure, Target};
use crate::results::{BARE, KAFKA_TUNED, OTTLA, Results, Summary};
use crate::row::{Row, Table};

/// A figure at least this share as good as the bare loop's leaves little to gain.
const NEAR_BARE: f64 = 0.85;

pub(crate) fn markdown(results: &Results, tables: &[Table]) -> String {
    let mut parts = Vec::from_iter(tables.iter().map(|table| table_of(results, table)));
    let lines = Vec::from_iter(tables.iter().flat_map(|table| lines(results, table)));
    let mut list = |heading: &str, items: Vec<String>| {
        if !items.is_empty() {
            parts.push(format!("**{heading}**\n\n- {}", items.join("\n- ")));
        }
    };
    let verdicts = Vec::from_iter(lines.iter().filter_map(Line::meets_must));
    let met = verdicts.iter().filter(|&&is_met| is_met).count();
    let musts = lines.iter().filter(|line| line.figure.must.is_some()).count();
    list("Musts that are missed.", lines.iter().filter_map(Line::missed_must).collect());
    list("Where a rival wins.", lines.iter().filter_map(Line::loss).collect());
    let mut notes = vec![format!(
        "Of {musts} musts, {met} are met, {} are missed and {} are not measured.",
        verdicts.len() - met,
        musts - verdicts.len()
    )];
    notes.extend(footnotes(results));
    list("This run.", notes);
    parts.join("\n\n")
}

/// The machine, the method and the notes.
pub(crate) fn footnotes(results: &Results) -> Vec<String> {
    let method = "Figures are medians. Spread is the highest run less the lowest, over the median, \
                  and a single run has none.";
    let fixed = [format!("Machine: {}.", results.machine), method.to_owned()];
    fixed.into_iter().chain(results.notes.iter().cloned()).collect()
}

fn table_of(results: &Results, table: &Table) -> String {
    let lines = lines(results, table);
    let has_bare = lines.iter().any(|line| line.bare.is_some());
    let mut header = vec![table.heading, "Figure"];
    header.extend(has_bare.then_some(BARE));
    header.extend(table.rivals.iter().chain(&[OTTLA, "Spreads", "Times better", "Must", "Goal"]));
    let mut shown = console::Table::new(&header, 2..header.len() - 2);
    for line in lines {
        let Line { row, figure, bare, ref rivals, ottla } = line;
        let is_first = row.figures[0].unit == figure.unit;
        let title = if is_first { format!("`{}`: {}", row.name, row.title) } else { String::new() };
        let sides = has_bare.then_some(bare).into_iter().chain(rivals.clone()).chain([ottla]);
        let spreads = Vec::from_iter(sides.clone().map(|side| spread(side.map(|it| it.summary))));
        let mut cells = vec![title, figure.unit.to_owned()];
        cells.extend(sides.map(|side| or_dash(side.map(Side::show))));
        let ratio = line.ratio().map(|(rival, ratio)| rival.qualify(ratio));
        cells.extend([spreads.join(", "), or_dash(ratio), line.must(), line.goal()]);
        shown.add_row(cells);
    }
    shown.to_string()
}

fn lines<'a>(results: &Results, table: &'a Table) -> Vec<Line<'a>> {
    let line = |row: &'a Row, figure| {
        let side = |subject| Side::of(results, row, subject, figure);
        let rivals = table.rivals.iter().map(|&rival| side(rival)).collect();
        Line { row, figure, bare: side(BARE), rivals, ottla: side(OTTLA) }
    };
    let rows = table.rows.iter();
    rows.flat_map(|row| row.figures.iter().map(move |&figure| line(row, figure))).collect()
}

/// One figure of one row.
struct Line<'a> {
    row: &'a Row,
    figure: Figure,
    bare: Option<Side>,
    rivals: Vec<Option<Side>>,
    ottla: Option<Side>,
}

/// One subject's part in a [`Line`].
#[derive(Clone, Copy)]
struct Side {
    name: &'static str,
    summary: Summary,
    is_tuned: bool,
    /// So many runs gave up waiting that their median is only a lower bound.
    is_cut_short: bool,
}

impl Side {
    fn of(results: &Results, row: &Row, name: &'static str, figure: Figure) -> Option<Self> {
        let (subject, summary) = results.best(row.name, name, figure)?;
        let runs = results.samples(row.name, subject)?;
        let is_cut_short = 2 * runs.iter().filter(|run| run.is_cut_short).count() >= runs.len();
        Some(Self { name, summary, is_tuned: subject == KAFKA_TUNED, is_cut_short })
    }

    fn show(self) -> String {
        self.qualify(self.summary.median) + if self.is_tuned { "*" } else { "" }
    }

    fn qualify(self, value: f64) -> String {
        format!("{}{}", if self.is_cut_short { "over " } else { "" }, number(value))
    }
}

impl Line<'_> {
    fn times_better(&self, other: Side) -> Option<f64> {
        let ottla = self.ottla.filter(|it| !it.is_cut_short)?;
        Some(self.figure.times_better(ottla.summary.median, other.summary.median))
    }

    /// The best rival, and how many times better Ottla is. With one missing, the best is not known.
    fn ratio(&self) -> Option<(Side, f64)> {
        let ratios = self.rivals.iter().map(|&rival| Some((rival?, self.times_better(rival?)?)));
        ratios.collect::<Option<Vec<_>>>()?.into_iter().min_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn meets_must(&self) -> Option<bool> {
        Some(match self.figure.must? {
            Target::TimesBetter(least) => self.ratio()?.1 >= least,
            Target::AtMost(most) => self.ottla?.summary.median <= most,
        })
    }

    fn must(&self) -> String {
        let target = match self.figure.must {
            None => return String::new(),
            Some(Target::TimesBetter(least)) => least.to_string(),
            Some(Target::AtMost(most)) => format!("at most {most}"),
        };
        target + self.meets_must().map_or("", |it| if it { ": met" } else { ": **missed**" })
    }

    fn goal(&self) -> String {
        let Some(goal) = self.figure.goal else { return String::new() };
        let share_of_bare = self.bare.and_then(|bare| self.times_better(bare));
        let verdict = match self.ratio() {
            None => "",
            Some((_, ratio)) if ratio >= goal => ": met",
            _ if share_of_bare >= Some(NEAR_BARE) => ": missed, within 15% of the bare loop",
            _ => ": missed",
        };
        format!("{goal}{verdict}")
    }

    fn missed_must(&self) -> Option<String> {
        if self.meets_must()? {
            return None;
        }
        let gap = match self.figure.must? {
            Target::TimesBetter(least) => {
                let (rival, ratio) = self.ratio()?;
                format!("is {} times as good as {}, and must be {least}", number(ratio), rival.name)
            }
            Target::AtMost(most) => format!("has {}, and may have {most}", self.ottla?.show()),
        };
        Some(format!("`{}` ({}): Ottla {gap}.", self.row.name, self.figure.unit))
    }

    fn loss(&self) -> Option<String> {
        let (rival, _) = self.ratio().filter(|&(_, ratio)| ratio < 1.0)?;
        let [theirs, ours] = [rival, self.ottla?].map(|side| side.qualify(side.summary.median));
        let (row, unit) = (self.row.name, self.figure.unit);
        Some(format!("`{row}` ({unit}): {} has {theirs}, and Ottla {ours}.", rival.name))
    }
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".to_owned())
}

/// Highest less lowest, as a share of the median. A single run has none.
pub(crate) fn spread(side: Option<Summary>) -> String {
    let share = side.filter(|it| it.runs > 1).map(|it| (it.highest - it.lowest) / it.median);
    or_dash(share.map(|share| format!("{:.0}%", share * 100.0)))
}

/// About three significant digits, and no exponent.
pub(crate) fn number(value: f64) -> String {
    match value {
        ..0.1 => format!("{value:.3}"),
        0.1..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        100.0..10_000.0 => format!("{value:.0}"),
        10_000.0..1e6 => format!("{:.1}k", value / 1e3),
        _ => format!("{:.2}M", value / 1e6),
    }
}

/// `markdown` without the spaces that align its tables in a terminal.
pub(crate) fn unpadded(markdown: &str) -> String {
    let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ") + "\n";
    markdown.lines().map(squeeze).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figure::Sample;
    use crate::results::{JAVA, KAFKA, LIBRDKAFKA};
    use crate::row;

    /// A run of 1 GiB in a million records, for which the disk wrote 2 GiB.
    fn run(seconds: f64, cpu_seconds: f64) -> Sample {
        Sample {
            seconds,
            count: 1_000_000,
            bytes: 1 << 30,
            disk_bytes: Some(2 << 30),
            cpu_seconds: Some(cpu_seconds),
            ..Sample::default()
        }
    }

    fn report(row: &str, runs: impl IntoIterator<Item = (&'static str, Sample)>) -> String {
        let mut results = Results::new();
        runs.into_iter().for_each(|(subject, run)| results.add(row, subject, vec![run]));
        unpadded(&markdown(&results, &row::named(&[row]).unwrap()))
    }

    #[track_caller]
    fn assert_has(report: &str, part: &str) {
        assert!(report.contains(part), "{part} is not in\n{report}");
    }

    #[test]
    fn each_figure_is_set_against_the_better_kafka() {
        let kafka = [(KAFKA, run(2.0, 4.0)), (KAFKA_TUNED, run(4.0, 2.0))];
        let ottla = [run(0.5, 2.0), run(2.0, 1.6), run(0.8, 1.2)].map(|run| (OTTLA, run));
        let report = report("sustained", kafka.into_iter().chain(ottla));
        assert_has(&report, "| MiB/s | 512 | 1280 | -, 120% | 2.50 | 1.3: met | 2: met |");
        assert_has(&report, "| 2.00* | 1.60 | -, 50% | 1.25 | 2: **missed** | 3: missed |");
    }

    #[test]
    fn every_missed_must_and_every_loss_is_listed() {
        let report = report("sustained", [(KAFKA, run(1.0, 4.0)), (OTTLA, run(2.0, 1.0))]);
        assert_has(&report, "(MiB/s): Ottla is 0.50 times as good as Kafka, and must be 1.3.");
        assert_has(&report, "- `sustained` (MiB/s): Kafka has 1024, and Ottla 512.");
        assert_has(&report, "Of 2 musts, 1 are met, 1 are missed and 0 are not measured.");
    }

    #[test]
    fn a_bound_in_the_figures_own_unit_needs_no_rival() {
        let report = report("sustained-large", [(OTTLA, run(1.0, 1.0))]);
        assert_has(&report, "| at most 1.25: **missed** |");
        assert_has(&report, "(disk bytes/byte): Ottla has 2.00, and may have 1.25.");
    }

    #[test]
    fn a_missed_goal_says_whether_the_bare_loop_is_near() {
        let runs = [(BARE, run(0.9, 0.8)), (KAFKA, run(1.5, 2.0)), (OTTLA, run(1.0, 1.0))];
        let report = report("sustained", runs);
        assert_has(&report, "| 2: missed, within 15% of the bare loop |");
        assert_has(&report, "| 3: missed |");
    }

    #[test]
    fn a_wait_that_was_given_up_is_shown_as_a_lower_bound() {
        let given_up = Sample { is_cut_short: true, ..run(60.0, 0.0) };
        let report = report("sick-hung", [(KAFKA, given_up), (OTTLA, run(6.0, 0.0))]);
        assert_has(&report, "| over 60.0 | 6.00 | -, - | over 10.0 |");
    }

    #[test]
    fn the_client_is_set_against_the_better_of_the_others() {
        let runs = [(JAVA, run(1.0, 2.0)), (LIBRDKAFKA, run(1.0, 1.0)), (OTTLA, run(1.0, 0.5))];
        let report = report("client-producer", runs);
        assert_has(&report, "| 2.00 | 1.00 | 0.50 | -, -, - | 2.00 | 3: **missed** |");
    }

    #[test]
    fn no_must_is_met_with_a_rival_missing() {
        let report = report("client-producer", [(JAVA, run(1.0, 9.0)), (OTTLA, run(1.0, 0.5))]);
        assert_has(&report, "| - | 3 | 5 |");
        assert_has(&report, "0 are met, 0 are missed and 1 are not measured");
    }
}
