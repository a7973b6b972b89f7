//! Groups of real consumers. Every library runs with each protocol that it has, and all those
//! groups take each step together, so that their waits overlap.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::drivers::consumer_group::{ConsumerGroup, Protocol, see_each, see_settled};
use crate::drivers::{Driver, Library};
use crate::run::Run;

use Library::{FranzGo, Java, KafkaGo, KafkaJs, KafkaPython, Librdkafka, Rust, Sarama};
use Protocol::{Cooperative, Eager, Range, Uniform, Unset};

const EVERY_KIND: [(Library, Protocol); 12] = [
    (Java, Eager),
    (Java, Cooperative),
    (Java, Uniform),
    (Java, Range),
    (Librdkafka, Eager),
    (Librdkafka, Cooperative),
    (Librdkafka, Uniform),
    (KafkaPython, Eager),
    (KafkaPython, Cooperative),
    (Rust, Eager),
    (Rust, Cooperative),
    (Rust, Uniform),
];

/// A driver for each library of `kinds`, in which those of one library are neighbours.
fn start_drivers(run: &Run, kinds: &[(Library, Protocol)]) -> Result<Vec<Driver>> {
    kinds.chunk_by(|a, b| a.0 == b.0).map(|same| Driver::start(run, same[0].0)).collect()
}

/// Several groups, each of one library.
struct GroupSet {
    groups: Vec<ConsumerGroup>,
    libraries: Vec<Library>,
}

impl GroupSet {
    fn new(run: &mut Run, name: &str, kinds: &[(Library, Protocol)]) -> Result<Self> {
        let groups = kinds.iter().map(|&(library, protocol)| {
            ConsumerGroup::new(
                run,
                &format!("{name}{library}-{protocol:?}").to_lowercase(),
                protocol,
            )
        });
        let libraries = kinds.iter().map(|&(library, _)| library).collect();
        Ok(Self { groups: groups.collect::<Result<_>>()?, libraries })
    }

    /// Calls `act` with each group and the one of `drivers` that runs its library.
    fn each(
        &self,
        drivers: &[Driver],
        act: impl Fn(&ConsumerGroup, &Driver) -> Result<()>,
    ) -> Result<()> {
        for (group, &library) in self.groups.iter().zip(&self.libraries) {
            drivers.iter().filter(|d| d.library == library).try_for_each(|d| act(group, d))?;
        }
        Ok(())
    }

    fn join(&self, drivers: &[Driver], name: &str) -> Result<()> {
        self.each(drivers, |group, driver| group.join(driver, name))
    }

    fn leave(&self, drivers: &[Driver], name: &str) -> Result<()> {
        self.each(drivers, |group, driver| group.leave(driver, name))
    }

    /// Writes records while the groups may still be rebalancing, and waits until they have settled.
    fn see_settled(&mut self, run: &mut Run, step: &str, shares: &str) -> Result<()> {
        self.groups.iter_mut().try_for_each(|group| group.write(run))?;
        see_settled(run, step, &self.groups, shares)
    }
}

pub(crate) fn share_rebalance_and_lose_a_member(run: &mut Run) -> Result<()> {
    see_members_come_and_go(run, &EVERY_KIND)
}

pub(crate) fn see_members_come_and_go(run: &mut Run, kinds: &[(Library, Protocol)]) -> Result<()> {
    let (drivers, to_kill) = (start_drivers(run, kinds)?, start_drivers(run, kinds)?);
    let mut set = GroupSet::new(run, "", kinds)?;
    set.join(&drivers, "a")?;
    set.see_settled(run, "alone", "a:6")?;
    set.join(&to_kill, "b")?;
    set.see_settled(run, "a second joins", "a:3+b:3")?;
    see_each(run, "partitions that the first never paused", &set.groups, |group, state| {
        (state.kept("a"), if group.protocol == Eager { 0 } else { 3 })
    })?;
    set.join(&drivers, "c")?;
    set.see_settled(run, "a third joins", "a:2+b:2+c:2")?;
    set.leave(&drivers, "a")?;
    set.see_settled(run, "the first leaves", "b:3+c:3")?;
    // Dropping a driver is kill -9.
    drop(to_kill);
    set.groups.iter().try_for_each(|group| group.note_end("b"))?;
    set.see_settled(run, "the second is killed", "c:6")
}

pub(crate) fn static_members_return_without_a_rebalance(run: &mut Run) -> Result<()> {
    let drivers = start_drivers(run, &EVERY_KIND)?;
    let mut set = GroupSet::new(run, "", &EVERY_KIND)?;
    let join = |group: &ConsumerGroup, driver: &Driver, name: &str| {
        group.join_with(driver, name, &format!("group.instance.id={name}"))
    };
    set.each(&drivers, |group, driver| join(group, driver, "a"))?;
    set.see_settled(run, "alone", "a:6")?;
    set.each(&drivers, |group, driver| join(group, driver, "b"))?;
    set.see_settled(run, "a second joins", "a:3+b:3")?;

    set.groups.iter().try_for_each(ConsumerGroup::note_start)?;
    set.each(&drivers, |group, driver| {
        group.leave(driver, "b")?;
        join(group, driver, "b")
    })?;
    set.see_settled(run, "it restarts", "a:3+b:3")?;
    see_each(run, "times that the first was disturbed", &set.groups, |_, state| {
        (state.callbacks("a"), 0)
    })?;
    set.leave(&drivers, "b")?;
    set.see_settled(run, "it stays away for its session", "a:6")
}

pub(crate) fn libraries_share_a_group(run: &mut Run) -> Result<()> {
    let drivers = Driver::start_all(run)?;
    for (protocol, count, shares) in [
        (Eager, 3, "java:2+kafka-python:2+librdkafka:2"),
        (Cooperative, 3, "java:2+kafka-python:2+librdkafka:2"),
        (Uniform, 2, "java:3+librdkafka:3"),
    ] {
        let mut group = ConsumerGroup::new(run, &format!("{protocol:?}").to_lowercase(), protocol)?;
        group.write(run)?;
        drivers[..count].iter().try_for_each(|d| group.join(d, &d.library.to_string()))?;
        see_settled(run, "all join", &[group], shares)?;
    }
    Ok(())
}

pub(crate) fn a_running_group_changes_its_protocol(run: &mut Run) -> Result<()> {
    let classic = EVERY_KIND.into_iter().filter(|(_, it)| matches!(it, Eager | Cooperative));
    see_protocol_change(run, &Vec::from_iter(classic))
}

pub(crate) fn further_libraries_follow_a_change_of_protocol(run: &mut Run) -> Result<()> {
    let kinds = [(FranzGo, Eager), (FranzGo, Cooperative), (Sarama, Eager), (KafkaJs, Eager)];
    see_protocol_change(run, &kinds)
}

pub(crate) fn kafka_go_follows_a_change_of_protocol(run: &mut Run) -> Result<()> {
    see_protocol_change(run, &[(KafkaGo, Eager)])
}

/// The classic members `a` and `b` are of each kind. `new` is Java's, with the consumer protocol.
fn see_protocol_change(run: &mut Run, kinds: &[(Library, Protocol)]) -> Result<()> {
    let (drivers, java) = (start_drivers(run, kinds)?, Driver::start(run, Java)?);
    let mut set = GroupSet::new(run, "", kinds)?;
    set.join(&drivers, "a")?;
    set.see_settled(run, "classic", "a:6")?;
    set.groups.iter().try_for_each(|group| group.join_as(&java, "new", Uniform, ""))?;
    set.see_settled(run, "the other protocol joins", "a:3+new:3")?;
    set.join(&drivers, "b")?;
    set.see_settled(run, "a classic member joins", "a:2+b:2+new:2")?;
    set.leave(&drivers, "a")?;
    set.see_settled(run, "a classic member leaves", "b:3+new:3")?;
    set.groups.iter().try_for_each(|group| group.leave(&java, "new"))?;
    set.see_settled(run, "the other protocol leaves", "b:6")?;
    set.join(&drivers, "c")?;
    set.see_settled(run, "classic again", "b:3+c:3")
}

/// Kafka gathers such members for 3 s before it assigns, and Ottla for 100 ms.
pub(crate) fn members_start_a_second_apart(run: &mut Run) -> Result<()> {
    let kinds = Library::SIX.map(|library| (library, Unset));
    let drivers = start_drivers(run, &kinds)?;
    let mut set = GroupSet::new(run, "", &kinds)?;
    for name in ["a", "b", "c"] {
        set.groups.iter_mut().try_for_each(|group| group.write(run))?;
        set.join(&drivers, name)?;
        thread::sleep(Duration::from_secs(1));
    }
    set.see_settled(run, "all have joined", "a:2+b:2+c:2")
}

pub(crate) fn the_broker_matches_patterns(run: &mut Run) -> Result<()> {
    let drivers = [Driver::start(run, Java)?, Driver::start(run, Librdkafka)?];
    let mut set = GroupSet::new(run, "", &[(Java, Uniform), (Librdkafka, Uniform)])?;
    for (group, library) in set.groups.iter_mut().zip(&set.libraries) {
        group.subscription = format!("^{}(-[0-9]+)?", group.topic.name);
        // A pattern must match the whole name.
        run.topic(&format!("{library}-uniform-1x"), 1, &[])?;
    }
    // Java's commit before a rebalance retries UNKNOWN_TOPIC_ID for minutes, on either broker, if
    // it names a deleted topic before the client's metadata has dropped that.
    let settings = |library| if library == Java { "enable.auto.commit=false" } else { "" };
    let join = |set: &GroupSet, name| {
        set.each(&drivers, |group, driver| group.join_with(driver, name, settings(driver.library)))
    };
    join(&set, "a")?;
    set.see_settled(run, "alone", "a:6")?;
    let later = set.libraries.iter().map(|each| run.topic(&format!("{each}-uniform-1"), 2, &[]));
    let later = later.collect::<Result<Vec<_>>>()?;
    join(&set, "b")?;
    set.see_settled(run, "a new topic matches", "a:4+b:4")?;
    later.iter().try_for_each(|topic| run.connect()?.delete_topic(topic))?;
    set.see_settled(run, "it is deleted", "a:3+b:3")
}

pub(crate) fn resume_after_a_broker_crash(run: &mut Run) -> Result<()> {
    let drivers = start_drivers(run, &EVERY_KIND)?;
    // A running consumer commits again and again, so only a resting group can show a lost commit.
    let mut running = GroupSet::new(run, "", &EVERY_KIND)?;
    let mut resting = GroupSet::new(run, "resting-", &EVERY_KIND)?;
    resting.join(&drivers, "a")?;
    running.join(&drivers, "a")?;
    running.join(&drivers, "b")?;
    resting.see_settled(run, "before", "a:6")?;
    resting.leave(&drivers, "a")?;
    running.see_settled(run, "before", "a:3+b:3")?;

    running.groups.iter_mut().chain(&mut resting.groups).try_for_each(|group| group.write(run))?;
    run.crash_broker()?;
    for group in running.groups.iter().chain(&resting.groups) {
        run.connect()?.await_topic(&group.topic.name)?;
        run.connect()?.await_coordinator(&group.id)?;
    }
    resting.join(&drivers, "b")?;
    running.see_settled(run, "after", "a:3+b:3")?;
    resting.see_settled(run, "after", "b:6")?;
    running.leave(&drivers, "a")?;
    running.see_settled(run, "one leaves", "b:6")
}
