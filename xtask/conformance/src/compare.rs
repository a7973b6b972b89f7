//! Judges observations, against what was expected and against the other broker's, and reports.

use std::fmt::Write;
use std::time::Duration;

use ottla_harness::{BrokerKind, console};

/// The words that an observation must contain, in this order. Others may come between them.
#[derive(Debug, Clone)]
pub(crate) enum Expected {
    /// Both brokers show these words, and the rest of what they show is the same too.
    Same(String),
    /// The brokers may differ, for the reason given.
    Different { kafka: String, ottla: String, why: &'static str },
}

impl<T: AsRef<str>> From<T> for Expected {
    fn from(words: T) -> Self {
        Self::Same(words.as_ref().to_owned())
    }
}

impl Expected {
    /// Holds each broker to its own words, and says `why` they may differ.
    pub(crate) fn different(kafka: &str, ottla: &str, why: &'static str) -> Self {
        Self::Different { kafka: kafka.to_owned(), ottla: ottla.to_owned(), why }
    }

    fn of(&self, kind: BrokerKind) -> &str {
        match (self, kind) {
            (Self::Same(words), _) => words,
            (Self::Different { kafka, .. }, BrokerKind::Kafka) => kafka,
            (Self::Different { ottla, .. }, BrokerKind::Ottla) => ottla,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Observation {
    pub(crate) label: String,
    pub(crate) seen: String,
    pub(crate) expected: Expected,
}

impl Observation {
    fn is_as_expected(&self, kind: BrokerKind) -> bool {
        contains_words(&self.seen, self.expected.of(kind))
    }
}

/// Whether `seen` has the words of `expected`, in their order.
pub(crate) fn contains_words(seen: &str, expected: &str) -> bool {
    let mut seen = words(seen);
    words(expected).all(|wanted| seen.any(|word| word == wanted))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([' ', ',', ';', '[', ']', '{', '}']).filter(|word| !word.is_empty())
}

/// What one scenario found on one broker.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) kind: BrokerKind,
    pub(crate) observations: Vec<Observation>,
    /// What kept the scenario from reaching its end, or is wrong with its transcript.
    pub(crate) error: Option<anyhow::Error>,
    pub(crate) took: Duration,
}

impl Outcome {
    pub(crate) fn is_as_expected(&self) -> bool {
        self.error.is_none()
            && !self.observations.is_empty()
            && self.observations.iter().all(|seen| seen.is_as_expected(self.kind))
    }

    pub(crate) fn summary(&self) -> String {
        let word = if self.is_as_expected() { "ok" } else { "wrong" };
        format!("{word} ({})", console::duration(self.took))
    }
}

/// Prints the details of each failure, then a table. Returns how many scenarios failed.
pub(crate) fn report(rows: &[(&str, Vec<Outcome>)], verbose: bool) -> usize {
    let mut table = console::Table::new(&["Scenario", "Checks", "Result", "Ottla", "Kafka"], 1..2);
    let mut failed = 0;
    for (name, outcomes) in rows {
        let (passed, details) = judge(outcomes, verbose);
        if !details.is_empty() {
            println!("== {name}\n{details}");
        }
        failed += usize::from(!passed);
        let checks = outcomes.iter().map(|outcome| outcome.observations.len()).max().unwrap_or(0);
        let summary = |kind| {
            outcomes.iter().find(|it| it.kind == kind).map_or("-".to_owned(), Outcome::summary)
        };
        table.add_row([
            (*name).to_owned(),
            checks.to_string(),
            if passed { "pass" } else { "FAIL" }.to_owned(),
            summary(BrokerKind::Ottla),
            summary(BrokerKind::Kafka),
        ]);
    }
    println!("{table}");
    failed
}

/// Whether a scenario passed, and the lines that show why not.
pub(crate) fn judge(outcomes: &[Outcome], verbose: bool) -> (bool, String) {
    let mut passed = outcomes.iter().all(Outcome::is_as_expected);
    let stopped_early = outcomes.iter().any(|outcome| outcome.error.is_some());
    let mut details = String::new();
    let longest = outcomes.iter().map(|outcome| outcome.observations.len()).max().unwrap_or(0);
    for index in 0..longest {
        let sides: Vec<_> = outcomes
            .iter()
            .filter_map(|outcome| Some((outcome.kind, outcome.observations.get(index)?)))
            .collect();
        let fault = fault(&sides, stopped_early || sides.len() == outcomes.len());
        passed &= fault.is_none();
        if fault.is_some() || verbose {
            describe(&mut details, &sides, fault).expect("a string takes any text");
        }
    }
    for outcome in outcomes {
        if let Some(error) = &outcome.error {
            details += &format!("  error on {}: {error:#}\n", outcome.kind);
        }
    }
    (passed, details)
}

fn fault(sides: &[(BrokerKind, &Observation)], complete: bool) -> Option<&'static str> {
    let first = sides[0].1;
    let must_agree = matches!(first.expected, Expected::Same(_));
    if !complete || sides.iter().any(|(_, side)| side.label != first.label) {
        Some("observed on one broker only")
    } else if sides.iter().any(|(kind, side)| !side.is_as_expected(*kind)) {
        Some("not as expected")
    } else if must_agree && sides.iter().any(|(_, side)| side.seen != first.seen) {
        Some("the brokers differ")
    } else {
        None
    }
}

fn describe(
    out: &mut String,
    sides: &[(BrokerKind, &Observation)],
    fault: Option<&str>,
) -> std::fmt::Result {
    let first = sides[0].1;
    if fault.is_none() && sides.iter().all(|(_, side)| side.seen == first.seen) {
        return writeln!(out, "  {}: {}", first.label, first.seen);
    }
    writeln!(out, "  {}: {}", first.label, fault.unwrap_or("allowed to differ").to_uppercase())?;
    match &first.expected {
        Expected::Same(words) => writeln!(out, "    expected  {words}")?,
        Expected::Different { kafka, ottla, why } => {
            writeln!(out, "    expected  {ottla:?} of Ottla and {kafka:?} of Kafka: {why}")?;
        }
    }
    for (kind, side) in sides {
        writeln!(out, "    {kind:8}  {}", side.seen)?;
    }
    if let [(_, a), (_, b)] = sides
        && a.seen != b.seen
    {
        let same = a.seen.chars().zip(b.seen.chars()).take_while(|(a, b)| a == b).count();
        writeln!(out, "              {:same$}^", "")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(expected: Expected, kafka: &str, ottla: &str) -> bool {
        let outcomes =
            [(BrokerKind::Kafka, kafka), (BrokerKind::Ottla, ottla)].map(|(kind, seen)| {
                let observation = Observation {
                    label: "x".into(),
                    seen: seen.into(),
                    expected: expected.clone(),
                };
                Outcome { kind, observations: vec![observation], error: None, took: Duration::ZERO }
            });
        judge(&outcomes, false).0
    }

    #[test]
    fn expected_words_match_whole_and_in_order() {
        let seen = "[ok base=10 start=0]";
        assert!(passes("ok start=0".into(), seen, seen));
        assert!(!passes("ok base=1".into(), seen, seen));
        assert!(!passes("start=0 ok".into(), seen, seen));
    }

    #[test]
    fn brokers_that_fail_alike_do_not_pass() {
        assert!(!passes("ok".into(), "closed", "closed"));
    }

    #[test]
    fn a_difference_outside_the_expected_words_fails() {
        assert!(!passes("ok".into(), "ok start=0", "ok start=-1"));
    }

    #[test]
    fn a_declared_difference_holds_each_broker_to_its_own_words() {
        let different = || Expected::different("closed", "ok", "it is better");
        assert!(passes(different(), "closed", "ok"));
        assert!(!passes(different(), "closed", "closed"));
    }
}
