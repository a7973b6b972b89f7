//! A group of real consumers on a topic of its own, and the story of what they did.
//!
//! The members append to one journal, so the order of its lines is the order of events, whatever
//! process a member is in and however that ends. A line is a member's name and one of:
//!
//! | Event | Noted |
//! |---|---|
//! | `gained TOPIC/PARTITION..` | Before the member reads them |
//! | `released TOPIC/PARTITION..` | Before the broker hears of it |
//! | `read TOPIC/PARTITION OFFSET VALUE` | Before the offset can be committed |
//! | `failed ERROR` | As the consumer gives up |
//! | `ended` | By xtask, once the member has left or been killed |
//! | `start` | By xtask, to count moves from here on |
//! | `committed OFFSET` | By xtask, once the broker has this offset for every partition |

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::messages::GroupId;
use tempfile::NamedTempFile;

use super::client::{Driver, Library};
use super::run::Run;
use super::verdict::contains_words;
use crate::peers;
use crate::wire::{PATIENCE, Topic};

pub(super) const PARTITIONS: i32 = 6;

/// How many records [`Team::write`] adds to each partition.
const WAVE: i64 = 5;

/// How a group divides its partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    /// Classic, with the library's own assignor and timers.
    Unset,
    /// Classic, with the `range` assignor.
    Eager,
    RoundRobin,
    Cooperative,
    /// KIP-848, with the broker's default assignor.
    Uniform,
    /// KIP-848, with the broker's `range` assignor.
    Range,
}

impl Protocol {
    fn settings(self, library: Library) -> String {
        let (java, other) = match self {
            Self::Unset => return String::new(),
            Self::Eager => ("RangeAssignor", "range"),
            Self::RoundRobin => ("RoundRobinAssignor", "roundrobin"),
            Self::Cooperative => ("CooperativeStickyAssignor", "cooperative-sticky"),
            Self::Uniform => return "group.protocol=consumer".into(),
            Self::Range => return "group.protocol=consumer group.remote.assignor=range".into(),
        };
        let strategy = match library {
            Library::Java => &format!("org.apache.kafka.clients.consumer.{java}"),
            _ => other,
        };
        format!(
            "partition.assignment.strategy={strategy} session.timeout.ms=6000 heartbeat.interval.ms=300"
        )
    }
}

#[derive(Debug)]
pub(super) struct Team {
    label: String,
    pub(super) protocol: Protocol,
    pub(super) group: GroupId,
    pub(super) topic: Topic,
    /// A topic's name, or a pattern for the broker to match if it starts with `^`.
    pub(super) subscription: String,
    /// The end offset of every partition.
    written: i64,
    journal: NamedTempFile,
}

impl Team {
    /// Creates a topic, and names a group, both after `label`.
    pub(super) fn new(run: &mut Run, label: &str, protocol: Protocol) -> Result<Self> {
        let topic = run.topic(label, PARTITIONS, &[])?;
        Ok(Self {
            label: label.to_owned(),
            protocol,
            group: run.group(label)?,
            subscription: topic.name.clone(),
            topic,
            written: 0,
            journal: tempfile::Builder::new().append(true).tempfile_in(peers::target())?,
        })
    }

    pub(super) fn join(&self, driver: &Driver, name: &str) -> Result<()> {
        self.join_with(driver, name, "")
    }

    /// Starts the member `name` in `driver`, with more `settings`.
    pub(super) fn join_with(&self, driver: &Driver, name: &str, settings: &str) -> Result<()> {
        self.join_as(driver, name, self.protocol, settings)
    }

    /// Likewise, for a member whose protocol is not the team's.
    pub(super) fn join_as(
        &self,
        driver: &Driver,
        name: &str,
        protocol: Protocol,
        settings: &str,
    ) -> Result<()> {
        let (group, journal) = (&self.group.0, Driver::path(self.journal.path())?);
        let command = format!(
            "join {group} {name} {journal} {} group.id={group} client.id={name} auto.offset.reset=earliest \
             auto.commit.interval.ms=300 {} {settings}",
            self.subscription,
            protocol.settings(driver.library),
        );
        driver.call(command).map(drop)
    }

    /// Closes the member's consumer.
    pub(super) fn leave(&self, driver: &Driver, name: &str) -> Result<()> {
        driver.call(format!("leave {} {name}", self.group.0))?;
        self.note_end(name)
    }

    pub(super) fn note_end(&self, name: &str) -> Result<()> {
        self.note(&format!("{name} ended\n"))
    }

    /// Makes [`Story::moves`] count from now.
    pub(super) fn note_start(&self) -> Result<()> {
        self.note("xtask start\n")
    }

    fn note(&self, line: &str) -> Result<()> {
        Ok(self.journal.as_file().write_all(line.as_bytes())?)
    }

    /// Adds records to each partition. A record's value is its offset.
    pub(super) fn write(&mut self, run: &Run) -> Result<()> {
        let values = Vec::from_iter((self.written..self.written + WAVE).map(|n| n.to_string()));
        let batch = run.batch(&Vec::from_iter(values.iter().map(String::as_str)));
        (0..PARTITIONS).try_for_each(|index| run.append(&self.topic, index, batch.clone()))?;
        self.written += WAVE;
        Ok(())
    }

    pub(super) fn story(&self) -> Result<Story> {
        Story::of(&fs::read_to_string(&self.journal)?)
    }

    fn last_moves(&self, run: &Run) -> Result<String> {
        let journal = fs::read_to_string(&self.journal)?.replace(&run.names.prefix, "");
        let moves = journal.split_inclusive('\n').filter(|line| !line.contains(" read "));
        Ok(peers::tail(&String::from_iter(moves)))
    }

    /// Who has how many partitions, and how many records are yet to be read and committed.
    fn state(&self, run: &Run) -> Result<String> {
        let committed = run.connect()?.committed_offsets(&self.group, &self.topic)?;
        let story = self.story()?;
        let read = |index| story.next.get(&format!("{}/{index}", self.topic.name)).unwrap_or(&0);
        let unread: i64 = (0..PARTITIONS).map(|index| self.written - read(index)).sum();
        let uncommitted: i64 = committed.iter().map(|&offset| self.written - offset.max(0)).sum();
        let fault = story.fault.as_deref().unwrap_or("none");
        Ok(format!(
            "shares={} unread={unread} uncommitted={uncommitted} fault={fault}",
            story.shares()
        ))
    }
}

/// Waits until every team has divided its partitions into `shares`, such as `a:3+b:3`, and has read
/// and committed every record. A team that does not get there ends the scenario.
pub(super) fn see_settled(run: &mut Run, step: &str, teams: &[Team], shares: &str) -> Result<()> {
    let expected = format!("shares={shares} unread=0 uncommitted=0 fault=none");
    let (start, mut unsettled) = (Instant::now(), String::new());
    for team in teams {
        let mut state = team.state(run)?;
        while !contains_words(&state, &expected)
            && state.ends_with("fault=none")
            && start.elapsed() < 2 * PATIENCE
        {
            thread::sleep(Duration::from_millis(50));
            state = team.state(run)?;
        }
        if !contains_words(&state, &expected) {
            unsettled += &format!("\nthe last moves of {}:\n{}", team.label, team.last_moves(run)?);
        }
        team.note(&format!("xtask committed {}\n", team.written))?;
        run.see(&format!("{step}: {}", team.label), state, &expected);
    }
    ensure!(unsettled.is_empty(), "a group did not settle after {step:?}{unsettled}");
    Ok(())
}

/// Observes a count in each team's story. `find` gives it, and then what it should be.
pub(super) fn see_each(
    run: &mut Run,
    what: &str,
    teams: &[Team],
    find: impl Fn(&Team, Story) -> (usize, usize),
) -> Result<()> {
    for team in teams {
        let (seen, expected) = find(team, team.story()?);
        run.see(&format!("{what}: {}", team.label), seen, expected.to_string());
    }
    Ok(())
}

/// What a journal amounts to.
#[derive(Debug, Default)]
pub(super) struct Story {
    owners: BTreeMap<String, String>,
    /// Each member, with each partition that it has released at some time.
    released: BTreeSet<(String, String)>,
    /// For each partition, the offset after the furthest read.
    next: BTreeMap<String, i64>,
    committed: i64,
    /// The member of each rebalance callback.
    moves: Vec<String>,
    /// The first thing that must never happen.
    fault: Option<String>,
}

impl Story {
    fn of(journal: &str) -> Result<Self> {
        let mut story = Self::default();
        // A line that is still being written has no end yet.
        for line in journal.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let words = Vec::from_iter(line.split_whitespace());
            let fault = story.apply(&words).with_context(|| format!("cannot read {line:?}"))?;
            story.fault = story.fault.or(fault.map(|fault| format!("{fault}: {}", line.trim())));
        }
        Ok(story)
    }

    fn apply(&mut self, words: &[&str]) -> Result<Option<&'static str>> {
        let mut fault = None;
        if let [member, "gained" | "released", ..] = *words {
            self.moves.push(member.into());
        }
        match *words {
            [member, "gained", ref partitions @ ..] => {
                for &partition in partitions {
                    let before = self.owners.insert(partition.into(), member.into());
                    fault = fault.or(before.filter(|owner| owner != member).map(|_| "owned twice"));
                }
            }
            [member, "released", ref partitions @ ..] => {
                self.owners.retain(|held, owner| owner != member || !partitions.contains(&&**held));
                self.released.extend(partitions.iter().map(|&each| (member.into(), each.into())));
            }
            [_, "read", partition, offset, value] => {
                let (next, at) =
                    (self.next.entry(partition.into()).or_default(), offset.parse::<i64>()?);
                let faults = [
                    (offset != value, "another record's value"),
                    (at > *next, "skipped a record"),
                    (at < self.committed, "went back before a commit"),
                ];
                fault = faults.into_iter().find_map(|(found, fault)| found.then_some(fault));
                *next = (at + 1).max(*next);
            }
            [member, "ended"] => self.owners.retain(|_, owner| owner != member),
            [_, "start"] => self.moves.clear(),
            [_, "committed", offset] => self.committed = offset.parse()?,
            [_, "failed", ..] => fault = Some("gave up"),
            _ => bail!("no such event"),
        }
        Ok(fault)
    }

    fn shares(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        self.owners.values().for_each(|owner| *counts.entry(owner).or_default() += 1);
        Vec::from_iter(counts.iter().map(|(owner, count)| format!("{owner}:{count}"))).join("+")
    }

    /// How many times a rebalance has called `member` back.
    pub(super) fn moves(&self, member: &str) -> usize {
        self.moves.iter().filter(|moved| *moved == member).count()
    }

    /// How many of its partitions `member` has never released.
    pub(super) fn kept(&self, member: &str) -> usize {
        let held = self.owners.iter().filter(|(_, owner)| *owner == member);
        held.filter(|&(held, owner)| !self.released.contains(&(owner.clone(), held.clone())))
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(journal: &str) -> Option<String> {
        Story::of(&journal.replace(';', "\n")).unwrap().fault
    }

    #[test]
    fn a_partition_may_move_only_once_it_is_free() {
        assert_eq!(fault("a gained t/0;a released t/0;b gained t/0;b ended;a gained t/0;"), None);
        assert_eq!(fault("a gained t/0;b gained t/0;").unwrap(), "owned twice: b gained t/0");
    }

    #[test]
    fn a_record_may_be_read_again_until_it_is_committed_and_never_skipped() {
        assert_eq!(fault("a read t/0 0 0;b read t/0 0 0;b read t/0 1 1;"), None);
        assert!(fault("a read t/0 0 0;x committed 1;b read t/0 0 0;").unwrap().contains("back"));
        assert!(fault("a read t/0 0 0;a read t/0 2 2;").unwrap().contains("skipped"));
    }
}
