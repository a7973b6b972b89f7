//! What Apache Kafka answered in each raw scenario, kept in `transcripts/`.
//!
//! A transcript has two lines for each observation: `> ` and its label, then `< ` and what was
//! seen. Only `--record` writes one, and only from a real Kafka. Every run with Kafka checks that
//! it is still what Kafka answers.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ottla_harness::{BrokerKind, Kafka};

use crate::compare::{Observation, Outcome};

pub(crate) fn path(scenario: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("transcripts");
    directory.join(scenario.replace("::", "/")).with_extension("txt")
}

/// The end of a sentence that says how to refresh a transcript.
pub(crate) fn advice(scenario: &str) -> String {
    format!("run `cargo xtask conformance --record {scenario}`")
}

/// Writes the transcript of what `kafka` observed.
pub(crate) fn record(scenario: &str, kafka: &Outcome) -> Result<()> {
    let path = path(scenario);
    fs::create_dir_all(path.parent().context("a transcript has no directory")?)?;
    fs::write(&path, render(kafka)?).with_context(|| format!("cannot write {}", path.display()))
}

/// Fails unless the transcript is exactly what `kafka` has just observed.
pub(crate) fn check_fresh(scenario: &str, kafka: &Outcome) -> Result<()> {
    ensure_same(&read(scenario)?, &render(kafka)?)
        .with_context(|| format!("its transcript is stale; {}", advice(scenario)))
}

/// Kafka's side of a scenario. A transcript holds no expectations, so they are taken from `ottla`.
pub(crate) fn load(scenario: &str, ottla: &Outcome) -> Result<Outcome> {
    parse(&read(scenario)?, ottla)
        .with_context(|| format!("its transcript is damaged; {}", advice(scenario)))
}

fn read(scenario: &str) -> Result<String> {
    let path = path(scenario);
    fs::read_to_string(&path)
        .with_context(|| format!("cannot read {}; {}", path.display(), advice(scenario)))
}

fn render(kafka: &Outcome) -> Result<String> {
    let mut text = format!(
        "# What Apache Kafka {} answered. Written by `cargo xtask conformance --record`.\n",
        Kafka::VERSION
    );
    for Observation { label, seen, .. } in &kafka.observations {
        let is_one_line = |text: &str| !text.contains(['\n', '\r']);
        ensure!(is_one_line(label) && is_one_line(seen), "{label:?} takes more than one line");
        text += &format!("> {label}\n< {seen}\n");
    }
    Ok(text)
}

fn parse(text: &str, ottla: &Outcome) -> Result<Outcome> {
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    let mut observations = Vec::new();
    while let Some(line) = lines.next() {
        let label = line.strip_prefix("> ").with_context(|| format!("{line:?} is no label"))?;
        let seen = lines.next().and_then(|line| line.strip_prefix("< "));
        let seen = seen.with_context(|| format!("{label:?} has no answer"))?;
        let counterpart = ottla.observations.get(observations.len());
        let expected = counterpart.map_or_else(|| "".into(), |it| it.expected.clone());
        observations.push(Observation { label: label.into(), seen: seen.into(), expected });
    }
    Ok(Outcome { kind: BrokerKind::Kafka, observations, error: None, took: Duration::ZERO })
}

fn ensure_same(recorded: &str, fresh: &str) -> Result<()> {
    let (mut recorded, mut fresh) = (recorded.lines(), fresh.lines());
    for number in 1_usize.. {
        match (recorded.next(), fresh.next()) {
            (None, None) => break,
            (old, new) if old == new => {}
            (old, new) => bail!(
                "line {number} differs\n    recorded  {}\n    now       {}",
                old.unwrap_or("(the end)"),
                new.unwrap_or("(the end)")
            ),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::{Expected, judge};

    fn outcome(kind: BrokerKind, expected: &Expected, answers: &[&str]) -> Outcome {
        let observe = |seen: &&str| Observation {
            label: "a fetch".into(),
            seen: (*seen).into(),
            expected: expected.clone(),
        };
        let observations = answers.iter().map(observe).collect();
        Outcome { kind, observations, error: None, took: Duration::ZERO }
    }

    fn transcript(answers: &[&str]) -> String {
        render(&outcome(BrokerKind::Kafka, &"".into(), answers)).unwrap()
    }

    fn passes(expected: Expected, kafka: &[&str], ottla: &[&str]) -> bool {
        let ottla = outcome(BrokerKind::Ottla, &expected, ottla);
        let kafka = parse(&transcript(kafka), &ottla).unwrap();
        judge(&[ottla, kafka], false).0
    }

    #[test]
    fn an_answer_must_be_kafkas_even_outside_the_expected_words() {
        assert!(passes("ok".into(), &["ok hw=3"], &["ok hw=3"]));
        assert!(!passes("ok".into(), &["ok hw=3"], &["ok hw=4"]));
    }

    #[test]
    fn a_scenario_that_observes_more_or_less_than_its_transcript_fails() {
        assert!(!passes("ok".into(), &["ok"], &["ok", "ok"]));
        assert!(!passes("ok".into(), &["ok", "ok"], &["ok"]));
    }

    #[test]
    fn a_declared_difference_holds_the_transcript_to_kafkas_words() {
        let different = || Expected::different("closed", "ok", "it is better");
        assert!(passes(different(), &["closed"], &["ok"]));
        assert!(!passes(different(), &["ok"], &["ok"]));
    }

    #[test]
    fn a_transcript_is_stale_once_kafka_answers_anything_else() {
        let recorded = transcript(&["ok hw=3"]);
        assert!(ensure_same(&recorded, &transcript(&["ok hw=3"])).is_ok());
        assert!(ensure_same(&recorded, &transcript(&["ok hw=4"])).is_err());
        assert!(ensure_same(&recorded, &transcript(&["ok hw=3", "ok"])).is_err());
    }
}
