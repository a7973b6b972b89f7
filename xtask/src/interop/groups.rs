//! Groups of real consumers. Every library plays in each protocol that it has, and all those
//! groups take each step together, so that their waits overlap.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::client::{Driver, Library};
use super::run::Run;
use super::team::{Protocol, Team, see_each, see_settled};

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

/// Several teams, each of one library.
struct League {
    teams: Vec<Team>,
    libraries: Vec<Library>,
}

impl League {
    fn new(run: &mut Run, name: &str, kinds: &[(Library, Protocol)]) -> Result<Self> {
        let teams = kinds.iter().map(|&(library, protocol)| {
            Team::new(run, &format!("{name}{library}-{protocol:?}").to_lowercase(), protocol)
        });
        let libraries = kinds.iter().map(|&(library, _)| library).collect();
        Ok(Self { teams: teams.collect::<Result<_>>()?, libraries })
    }

    /// Calls `act` with each team and the one of `drivers` that runs its library.
    fn each(&self, drivers: &[Driver], act: impl Fn(&Team, &Driver) -> Result<()>) -> Result<()> {
        for (team, &library) in self.teams.iter().zip(&self.libraries) {
            drivers.iter().filter(|d| d.library == library).try_for_each(|d| act(team, d))?;
        }
        Ok(())
    }

    fn join(&self, drivers: &[Driver], name: &str) -> Result<()> {
        self.each(drivers, |team, driver| team.join(driver, name))
    }

    fn leave(&self, drivers: &[Driver], name: &str) -> Result<()> {
        self.each(drivers, |team, driver| team.leave(driver, name))
    }

    /// Writes records while the members are still on the move, and sees them come to rest.
    fn see_settled(&mut self, run: &mut Run, step: &str, shares: &str) -> Result<()> {
        self.teams.iter_mut().try_for_each(|team| team.write(run))?;
        see_settled(run, step, &self.teams, shares)
    }
}

pub(super) fn share_rebalance_and_lose_a_member(run: &mut Run) -> Result<()> {
    see_members_come_and_go(run, &EVERY_KIND)
}

pub(super) fn see_members_come_and_go(run: &mut Run, kinds: &[(Library, Protocol)]) -> Result<()> {
    let (drivers, doomed) = (start_drivers(run, kinds)?, start_drivers(run, kinds)?);
    let mut league = League::new(run, "", kinds)?;
    league.join(&drivers, "a")?;
    league.see_settled(run, "alone", "a:6")?;
    league.join(&doomed, "b")?;
    league.see_settled(run, "a second joins", "a:3+b:3")?;
    see_each(run, "partitions that the first never paused", &league.teams, |team, story| {
        (story.kept("a"), if team.protocol == Eager { 0 } else { 3 })
    })?;
    league.join(&drivers, "c")?;
    league.see_settled(run, "a third joins", "a:2+b:2+c:2")?;
    league.leave(&drivers, "a")?;
    league.see_settled(run, "the first leaves", "b:3+c:3")?;
    // Dropping a driver is kill -9.
    drop(doomed);
    league.teams.iter().try_for_each(|team| team.note_end("b"))?;
    league.see_settled(run, "the second is killed", "c:6")
}

pub(super) fn static_members_return_without_a_rebalance(run: &mut Run) -> Result<()> {
    let drivers = start_drivers(run, &EVERY_KIND)?;
    let mut league = League::new(run, "", &EVERY_KIND)?;
    let join = |team: &Team, driver: &Driver, name: &str| {
        team.join_with(driver, name, &format!("group.instance.id={name}"))
    };
    league.each(&drivers, |team, driver| join(team, driver, "a"))?;
    league.see_settled(run, "alone", "a:6")?;
    league.each(&drivers, |team, driver| join(team, driver, "b"))?;
    league.see_settled(run, "a second joins", "a:3+b:3")?;

    league.teams.iter().try_for_each(Team::note_start)?;
    league.each(&drivers, |team, driver| {
        team.leave(driver, "b")?;
        join(team, driver, "b")
    })?;
    league.see_settled(run, "it restarts", "a:3+b:3")?;
    see_each(run, "times that the first was disturbed", &league.teams, |_, story| {
        (story.moves("a"), 0)
    })?;
    league.leave(&drivers, "b")?;
    league.see_settled(run, "it stays away for its session", "a:6")
}

pub(super) fn libraries_share_a_group(run: &mut Run) -> Result<()> {
    let drivers = Driver::start_all(run)?;
    for (protocol, count, shares) in [
        (Eager, 3, "java:2+kafka-python:2+librdkafka:2"),
        (Cooperative, 3, "java:2+kafka-python:2+librdkafka:2"),
        (Uniform, 2, "java:3+librdkafka:3"),
    ] {
        let mut team = Team::new(run, &format!("{protocol:?}").to_lowercase(), protocol)?;
        team.write(run)?;
        drivers[..count].iter().try_for_each(|d| team.join(d, &d.library.to_string()))?;
        see_settled(run, "all join", &[team], shares)?;
    }
    Ok(())
}

pub(super) fn a_running_group_changes_its_protocol(run: &mut Run) -> Result<()> {
    let classic = EVERY_KIND.into_iter().filter(|(_, it)| matches!(it, Eager | Cooperative));
    see_protocol_change(run, &Vec::from_iter(classic))
}

pub(super) fn further_libraries_follow_a_change_of_protocol(run: &mut Run) -> Result<()> {
    let kinds = [(FranzGo, Eager), (FranzGo, Cooperative), (Sarama, Eager), (KafkaJs, Eager)];
    see_protocol_change(run, &kinds)
}

pub(super) fn kafka_go_follows_a_change_of_protocol(run: &mut Run) -> Result<()> {
    see_protocol_change(run, &[(KafkaGo, Eager)])
}

/// The classic members `a` and `b` are of each kind. `new` is Java's, with the consumer protocol.
fn see_protocol_change(run: &mut Run, kinds: &[(Library, Protocol)]) -> Result<()> {
    let (drivers, java) = (start_drivers(run, kinds)?, Driver::start(run, Java)?);
    let mut league = League::new(run, "", kinds)?;
    league.join(&drivers, "a")?;
    league.see_settled(run, "classic", "a:6")?;
    league.teams.iter().try_for_each(|team| team.join_as(&java, "new", Uniform, ""))?;
    league.see_settled(run, "the other protocol joins", "a:3+new:3")?;
    league.join(&drivers, "b")?;
    league.see_settled(run, "a classic member joins", "a:2+b:2+new:2")?;
    league.leave(&drivers, "a")?;
    league.see_settled(run, "a classic member leaves", "b:3+new:3")?;
    league.teams.iter().try_for_each(|team| team.leave(&java, "new"))?;
    league.see_settled(run, "the other protocol leaves", "b:6")?;
    league.join(&drivers, "c")?;
    league.see_settled(run, "classic again", "b:3+c:3")
}

/// Kafka gathers such members for 3 s before it assigns, and Ottla for 100 ms.
pub(super) fn members_start_a_second_apart(run: &mut Run) -> Result<()> {
    let kinds = Library::SIX.map(|library| (library, Unset));
    let drivers = start_drivers(run, &kinds)?;
    let mut league = League::new(run, "", &kinds)?;
    for name in ["a", "b", "c"] {
        league.teams.iter_mut().try_for_each(|team| team.write(run))?;
        league.join(&drivers, name)?;
        thread::sleep(Duration::from_secs(1));
    }
    league.see_settled(run, "all have joined", "a:2+b:2+c:2")
}

pub(super) fn the_broker_matches_patterns(run: &mut Run) -> Result<()> {
    let drivers = [Driver::start(run, Java)?, Driver::start(run, Librdkafka)?];
    let mut league = League::new(run, "", &[(Java, Uniform), (Librdkafka, Uniform)])?;
    for (team, library) in league.teams.iter_mut().zip(&league.libraries) {
        team.subscription = format!("^{}(-[0-9]+)?", team.topic.name);
        // A pattern must match the whole name.
        run.topic(&format!("{library}-uniform-1x"), 1, &[])?;
    }
    // Java's commit before a rebalance retries UNKNOWN_TOPIC_ID for minutes, on either broker, if it
    // names a deleted topic before the client's metadata has dropped that.
    let settings = |library| if library == Java { "enable.auto.commit=false" } else { "" };
    let join = |league: &League, name| {
        league.each(&drivers, |team, driver| team.join_with(driver, name, settings(driver.library)))
    };
    join(&league, "a")?;
    league.see_settled(run, "alone", "a:6")?;
    let later = league.libraries.iter().map(|each| run.topic(&format!("{each}-uniform-1"), 2, &[]));
    let later = later.collect::<Result<Vec<_>>>()?;
    join(&league, "b")?;
    league.see_settled(run, "a new topic matches", "a:4+b:4")?;
    later.iter().try_for_each(|topic| run.connect()?.delete_topic(topic))?;
    league.see_settled(run, "it is deleted", "a:3+b:3")
}

pub(super) fn resume_after_a_broker_crash(run: &mut Run) -> Result<()> {
    let drivers = start_drivers(run, &EVERY_KIND)?;
    // A running consumer commits again and again, so only a resting group can show a lost commit.
    let mut running = League::new(run, "", &EVERY_KIND)?;
    let mut resting = League::new(run, "resting-", &EVERY_KIND)?;
    resting.join(&drivers, "a")?;
    running.join(&drivers, "a")?;
    running.join(&drivers, "b")?;
    resting.see_settled(run, "before", "a:6")?;
    resting.leave(&drivers, "a")?;
    running.see_settled(run, "before", "a:3+b:3")?;

    running.teams.iter_mut().chain(&mut resting.teams).try_for_each(|team| team.write(run))?;
    run.crash_broker()?;
    for team in running.teams.iter().chain(&resting.teams) {
        run.connect()?.await_topic(&team.topic.name)?;
        run.connect()?.await_coordinator(&team.group)?;
    }
    resting.join(&drivers, "b")?;
    running.see_settled(run, "after", "a:3+b:3")?;
    resting.see_settled(run, "after", "b:6")?;
    running.leave(&drivers, "a")?;
    running.see_settled(run, "one leaves", "b:6")
}
