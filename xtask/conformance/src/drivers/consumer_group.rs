//! A group of real consumers on a topic of its own, and the history of what they did.
//!
//! The members append to one file, the history, so its lines are in the order of events, whatever
//! process a member is in and however that ends. A line is a member's name and one of:
//!
//! | Event | Noted |
//! |---|---|
//! | `gained TOPIC/PARTITION..` | Before the member reads them |
//! | `released TOPIC/PARTITION..` | Before the broker hears of it |
//! | `read TOPIC/PARTITION OFFSET VALUE` | Before the offset can be committed |
//! | `failed ERROR` | As the consumer gives up |
//! | `ended` | By xtask, once the member has left or been killed |
//! | `start` | By xtask, to count rebalance callbacks from here on |
//! | `committed OFFSET` | By xtask, once the broker has this offset for every partition |

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::messages::GroupId;
use ottla_harness::wire::{TIMEOUT, Topic};
use ottla_harness::{tail, target_dir};
use tempfile::NamedTempFile;

use crate::compare::contains_words;
use crate::drivers::{Driver, Library};
use crate::run::Run;

pub(crate) const PARTITIONS: i32 = 6;

/// How many records [`ConsumerGroup::write`] adds to each partition.
const WAVE: i64 = 5;

/// How a group divides its partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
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
pub(crate) struct ConsumerGroup {
    label: String,
    pub(crate) protocol: Protocol,
    pub(crate) id: GroupId,
    pub(crate) topic: Topic,
    /// A topic's name, or a pattern for the broker to match if it starts with `^`.
    pub(crate) subscription: String,
    /// The end offset of every partition.
    written: i64,
    history: NamedTempFile,
}

impl ConsumerGroup {
    /// Creates a topic, and names a group, both after `label`.
    pub(crate) fn new(run: &mut Run, label: &str, protocol: Protocol) -> Result<Self> {
        let topic = run.topic(label, PARTITIONS, &[])?;
        Ok(Self {
            label: label.to_owned(),
            protocol,
            id: run.group(label)?,
            subscription: topic.name.clone(),
            topic,
            written: 0,
            history: tempfile::Builder::new().append(true).tempfile_in(target_dir())?,
        })
    }

    pub(crate) fn join(&self, driver: &Driver, name: &str) -> Result<()> {
        self.join_with(driver, name, "")
    }

    /// Starts the member `name` in `driver`, with more `settings`.
    pub(crate) fn join_with(&self, driver: &Driver, name: &str, settings: &str) -> Result<()> {
        self.join_as(driver, name, self.protocol, settings)
    }

    /// Likewise, for a member whose protocol is not the group's.
    pub(crate) fn join_as(
        &self,
        driver: &Driver,
        name: &str,
        protocol: Protocol,
        settings: &str,
    ) -> Result<()> {
        let (group, history) = (&self.id.0, Driver::path(self.history.path())?);
        let command = format!(
            "join {group} {name} {history} {} group.id={group} client.id={name} auto.offset.reset=earliest \
             auto.commit.interval.ms=300 {} {settings}",
            self.subscription,
            protocol.settings(driver.library),
        );
        driver.call(command).map(drop)
    }

    /// Closes the member's consumer.
    pub(crate) fn leave(&self, driver: &Driver, name: &str) -> Result<()> {
        driver.call(format!("leave {} {name}", self.id.0))?;
        self.note_end(name)
    }

    pub(crate) fn note_end(&self, name: &str) -> Result<()> {
        self.note(&format!("{name} ended\n"))
    }

    /// Makes [`GroupState::callbacks`] count from now.
    pub(crate) fn note_start(&self) -> Result<()> {
        self.note("xtask start\n")
    }

    fn note(&self, line: &str) -> Result<()> {
        Ok(self.history.as_file().write_all(line.as_bytes())?)
    }

    /// Adds records to each partition. A record's value is its offset.
    pub(crate) fn write(&mut self, run: &Run) -> Result<()> {
        let values = Vec::from_iter((self.written..self.written + WAVE).map(|n| n.to_string()));
        let batch = run.batch(&Vec::from_iter(values.iter().map(String::as_str)));
        (0..PARTITIONS).try_for_each(|index| run.append(&self.topic, index, batch.clone()))?;
        self.written += WAVE;
        Ok(())
    }

    /// Replays the history so far.
    pub(crate) fn replay(&self) -> Result<GroupState> {
        GroupState::of(&fs::read_to_string(&self.history)?)
    }

    fn last_rebalances(&self, run: &Run) -> Result<String> {
        let history = fs::read_to_string(&self.history)?.replace(&run.names.prefix, "");
        let moves = history.split_inclusive('\n').filter(|line| !line.contains(" read "));
        Ok(tail(&String::from_iter(moves)))
    }

    /// Who has how many partitions, and how many records are yet to be read and committed.
    fn summary(&self, run: &Run) -> Result<String> {
        let committed = run.connect()?.committed_offsets(&self.id, &self.topic)?;
        let state = self.replay()?;
        let read = |index| state.next.get(&format!("{}/{index}", self.topic.name)).unwrap_or(&0);
        let unread: i64 = (0..PARTITIONS).map(|index| self.written - read(index)).sum();
        let uncommitted: i64 = committed.iter().map(|&offset| self.written - offset.max(0)).sum();
        let fault = state.fault.as_deref().unwrap_or("none");
        Ok(format!(
            "shares={} unread={unread} uncommitted={uncommitted} fault={fault}",
            state.shares()
        ))
    }
}

/// Waits until every group has divided its partitions into `shares`, such as `a:3+b:3`, and has
/// read and committed every record. A group that does not get there ends the scenario.
pub(crate) fn see_settled(
    run: &mut Run,
    step: &str,
    groups: &[ConsumerGroup],
    shares: &str,
) -> Result<()> {
    let expected = format!("shares={shares} unread=0 uncommitted=0 fault=none");
    let (start, mut unsettled) = (Instant::now(), String::new());
    for group in groups {
        let mut state = group.summary(run)?;
        while !contains_words(&state, &expected)
            && state.ends_with("fault=none")
            && start.elapsed() < 2 * TIMEOUT
        {
            thread::sleep(Duration::from_millis(50));
            state = group.summary(run)?;
        }
        if !contains_words(&state, &expected) {
            unsettled += &format!(
                "\nthe last rebalances of {}:\n{}",
                group.label,
                group.last_rebalances(run)?
            );
        }
        group.note(&format!("xtask committed {}\n", group.written))?;
        run.see(&format!("{step}: {}", group.label), state, &expected);
    }
    ensure!(unsettled.is_empty(), "a group did not settle after {step:?}{unsettled}");
    Ok(())
}

/// Observes a count in each group's state. `find` returns the count, and then what it should be.
pub(crate) fn see_each(
    run: &mut Run,
    what: &str,
    groups: &[ConsumerGroup],
    find: impl Fn(&ConsumerGroup, GroupState) -> (usize, usize),
) -> Result<()> {
    for group in groups {
        let (seen, expected) = find(group, group.replay()?);
        run.see(&format!("{what}: {}", group.label), seen, expected.to_string());
    }
    Ok(())
}

/// What a group's history amounts to.
#[derive(Debug, Default)]
pub(crate) struct GroupState {
    owners: BTreeMap<String, String>,
    /// Each member, with each partition that it has released at some time.
    released: BTreeSet<(String, String)>,
    /// For each partition, the offset after the furthest read.
    next: BTreeMap<String, i64>,
    committed: i64,
    /// The member of each rebalance callback.
    callbacks: Vec<String>,
    /// The first thing that must never happen.
    fault: Option<String>,
}

impl GroupState {
    fn of(history: &str) -> Result<Self> {
        let mut state = Self::default();
        // A line that is still being written has no end yet.
        for line in history.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let words = Vec::from_iter(line.split_whitespace());
            let fault = state.apply(&words).with_context(|| format!("cannot read {line:?}"))?;
            state.fault = state.fault.or(fault.map(|fault| format!("{fault}: {}", line.trim())));
        }
        Ok(state)
    }

    fn apply(&mut self, words: &[&str]) -> Result<Option<&'static str>> {
        let mut fault = None;
        if let [member, "gained" | "released", ..] = *words {
            self.callbacks.push(member.into());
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
            [_, "start"] => self.callbacks.clear(),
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
    pub(crate) fn callbacks(&self, member: &str) -> usize {
        self.callbacks.iter().filter(|moved| *moved == member).count()
    }

    /// How many of its partitions `member` has never released.
    pub(crate) fn kept(&self, member: &str) -> usize {
        let held = self.owners.iter().filter(|(_, owner)| *owner == member);
        held.filter(|&(held, owner)| !self.released.contains(&(owner.clone(), held.clone())))
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(history: &str) -> Option<String> {
        GroupState::of(&history.replace(';', "\n")).unwrap().fault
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
