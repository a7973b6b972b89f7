//! Compares our range and round-robin assignments with the Java client's, on generated groups.
//!
//! `Assignors.java` reads the lines `group`, `topic NAME COUNT` and `member ID INSTANCE TOPIC...`,
//! with `-` for no instance id. To a strategy's name it answers one line: the members' shares in
//! the order given, with `;` between them, each a sorted list of `TOPIC-PARTITION`.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Result, ensure};
use ottla_assignment::{Group, Member, Strategy};
use ottla_harness::Kafka;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::run::Run;

const GROUPS: u64 = 2000;
const STRATEGIES: [Strategy; 2] = [Strategy::Range, Strategy::RoundRobin];

const TOPIC_LETTERS: &[char] = &['a', 'b', 'Z', '1', '9', '.', '_', '-'];
/// The last two are in one order in UTF-8, and in the other in UTF-16.
const ID_LETTERS: &[char] = &['a', 'B', '1', '2', 'é', '\u{ff5e}', '\u{1f600}'];

pub(crate) fn range_and_round_robin_are_javas(run: &mut Run) -> Result<()> {
    run.see("assignments", check(run.kafka()?)?, "match");
    Ok(())
}

/// Gives a one-line summary, or fails with the first group that is assigned differently.
fn check(kafka: &Kafka) -> Result<String> {
    let mut cases = Vec::new();
    for seed in 0..GROUPS {
        let (group, ids, text) = generate(&mut StdRng::seed_from_u64(seed))?;
        for strategy in STRATEGIES {
            cases.push((format!("{text}{strategy:?}\n"), answer(strategy, &group, &ids)));
        }
    }
    let input: String = cases.iter().map(|(question, _)| question.as_str()).collect();
    let mut java = kafka.tool("Assignors");
    let (answers, _) = ottla_harness::output(&mut java, input.as_bytes())?;

    let count = answers.lines().count();
    ensure!(count == cases.len(), "Java gave {count} answers to {} questions", cases.len());
    for ((question, ours), theirs) in cases.iter().zip(answers.lines()) {
        ensure!(
            ours == theirs,
            "assignments differ for\n{question}ours:   {ours}\nJava's: {theirs}"
        );
    }
    Ok(format!("range and round-robin match the Java client on {GROUPS} groups"))
}

/// A group, its members' ids, and the lines that describe it.
fn generate(rng: &mut StdRng) -> Result<(Group<String>, Vec<String>, String)> {
    let (mut group, mut text) = (Group::new(), "group\n".to_owned());
    let topics = names(rng, TOPIC_LETTERS, 8);
    for topic in &topics {
        // Some topics that are subscribed to do not exist.
        if rng.random_ratio(7, 8) {
            let count = rng.random_range(1..25);
            writeln!(text, "topic {topic} {count}")?;
            group.topic(topic.clone(), count);
        }
    }
    let (ids, mut instance_ids) = (names(rng, ID_LETTERS, 12), names(rng, ID_LETTERS, 12));
    let [choosy, statics] = [0; 2].map(|_| [0.0, 0.3, 0.7, 1.0][rng.random_range(0..4)]);
    for id in &ids {
        let wanted: Vec<_> =
            topics.iter().filter(|_| !rng.random_bool(choosy * 0.7)).cloned().collect();
        let instance_id = instance_ids.pop().filter(|_| rng.random_bool(statics));
        let shown = instance_id.as_deref().unwrap_or("-");
        writeln!(text, "member {id} {shown} {}", wanted.join(" "))?;
        let member = Member::new(id).subscribe(wanted);
        group.member(instance_id.into_iter().fold(member, Member::instance_id));
    }
    Ok((group, ids, text))
}

/// From one to `most` different short names, in no order.
fn names(rng: &mut StdRng, letters: &[char], most: usize) -> Vec<String> {
    let mut names = BTreeSet::new();
    for _ in 0..rng.random_range(1..=most) {
        let len = rng.random_range(1..4);
        names.insert((0..len).filter_map(|_| letters.choose(rng)).collect());
    }
    let mut names = Vec::from_iter(names);
    names.shuffle(rng);
    names
}

fn answer(strategy: Strategy, group: &Group<String>, ids: &[String]) -> String {
    let assignment = strategy.assign(group);
    let shares = ids.iter().map(|id| {
        let mut share: Vec<_> =
            assignment.of(id).iter().map(|(topic, index)| format!("{topic}-{index}")).collect();
        share.sort();
        share.join(" ")
    });
    Vec::from_iter(shares).join(";")
}
