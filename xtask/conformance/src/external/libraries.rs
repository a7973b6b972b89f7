//! A tour of what applications do, for each library that the other scenarios leave out.

use anyhow::Result;
use ottla_harness::wire::batch::CODECS;

use crate::drivers::consumer_group::{ConsumerGroup, Protocol, see_settled};
use crate::drivers::records::{compressible, see_read};
use crate::drivers::{Driver, Library};
use crate::external::clients::{
    see_administration, see_compression, see_exchange, see_round_trip, see_time_lookups,
};
use crate::external::exactly_once::{see_visible, transact};
use crate::external::groups::see_members_come_and_go;
use crate::run::Run;

pub(crate) fn sarama(run: &mut Run) -> Result<()> {
    tour(run, Library::Sarama)
}

pub(crate) fn franz_go(run: &mut Run) -> Result<()> {
    tour(run, Library::FranzGo)
}

pub(crate) fn kafka_go(run: &mut Run) -> Result<()> {
    tour(run, Library::KafkaGo)
}

pub(crate) fn kafkajs(run: &mut Run) -> Result<()> {
    tour(run, Library::KafkaJs)
}

pub(crate) fn aiokafka(run: &mut Run) -> Result<()> {
    tour(run, Library::Aiokafka)
}

fn tour(run: &mut Run, library: Library) -> Result<()> {
    let drivers = [Driver::start(run, library)?, Driver::start(run, Library::Java)?];
    let [driver, java] = &drivers;
    // Kafka makes its topic of offsets on first use, and KafkaJS does not wait that long.
    run.group("first")?;
    see_administration(run, driver)?;
    for acks in ["acks=0", "acks=1", "acks=all"] {
        see_round_trip(run, driver, acks)?;
    }
    // KafkaJS leaves the other codecs to plug-ins.
    for codec in if library == Library::KafkaJs { &CODECS[1..2] } else { &CODECS[1..] } {
        see_compression(run, driver, codec)?;
        let (label, records) = (format!("brokers-{codec}"), compressible());
        let topic = run.topic(&label, 1, &[&format!("compression.type={codec}")])?;
        driver.write(&topic, "", &records)?;
        see_read(run, &label, &records, &driver.read(&topic, records.len())?);
    }
    see_exchange(run, &drivers)?;
    see_time_lookups(run, &drivers)?;
    if library != Library::KafkaGo {
        see_round_trip(run, driver, "enable.idempotence=true")?;
        see_transactions(run, driver, java)?;
    }
    see_members_come_and_go(run, &[(library, Protocol::Eager)])?;
    // KafkaJS has only an assignor of its own. kafka-go and Java cannot read each other's
    // subscriptions, on either broker.
    if !matches!(library, Library::KafkaJs | Library::KafkaGo) {
        let mut groups = [ConsumerGroup::new(run, "with-java", Protocol::Eager)?];
        for (member, name, shares) in [(driver, "a", "a:6"), (java, "b", "a:3+b:3")] {
            groups[0].join(member, name)?;
            groups[0].write(run)?;
            see_settled(run, &format!("{} joins", member.library), &groups, shares)?;
        }
    }
    Ok(())
}

fn see_transactions(run: &mut Run, driver: &Driver, java: &Driver) -> Result<()> {
    let topic = run.topic("transactions", 2, &[])?;
    // Java goes first, so that Kafka has made its topic of transactions.
    transact(run, java, "java", &topic, "0 1 commit")?;
    let endings = transact(run, driver, "id", &topic, "2 3 commit 4 5 abort 6 7 commit")?;
    run.see("transactions", endings, "committed,aborted,committed");
    see_visible(run, "what it committed", java, &topic, &[0, 1, 2, 3, 6, 7])?;
    let read = driver.read(&topic, 3)?;
    let values = Vec::from_iter(read.iter().filter_map(|line| line.split('\t').nth(4)));
    run.see("it reads past what was aborted", values.join("+"), "0+2+6");
    Ok(())
}
