//! `ottla consume -g`. A group has no end of its own, so this stops each partition by hand.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla_client::admin::Admin;
use ottla_client::{Client, Consumer, ConsumerBuilder, Event, Message, TopicPartition};

use super::printer::Printer;
use super::{Args, if_ready};
use crate::connection::ConnectionArgs;
use crate::failure::{Exit, Failure};
use crate::interrupt::Interruption;

/// A position can reach its stop with no event, past a transaction's marker or a compacted tail.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

type Stops = BTreeMap<TopicPartition, i64>;

struct Member<'a> {
    admin: Admin,
    group: &'a str,
    consumer: Consumer,
    printer: Printer,
    /// `None` with `--follow`. A partition that was added after the launch has none, and is not
    /// read.
    stops: Option<Stops>,
    owned: BTreeSet<TopicPartition>,
    is_rebalancing: bool,
}

pub(super) async fn run(
    client: &Client,
    group: &str,
    args: &Args,
    settings: &[(&str, &str)],
    printer: Printer,
    connection: &ConnectionArgs,
) -> Result<(), Failure> {
    let admin = client.admin();
    let isolation = settings.iter().rfind(|(key, _)| *key == "isolation.level");
    let reads_all =
        isolation.is_some_and(|(_, level)| level.trim().eq_ignore_ascii_case("read_uncommitted"));
    let stops = if args.follow { None } else { Some(stops(&admin, args, reads_all).await?) };
    let builder = client.consumer(group).topics(&args.topics);
    let builder = settings.iter().fold(builder, |builder, (key, value)| builder.set(key, value));
    let consumer = args.from.into_iter().fold(builder, ConsumerBuilder::start).build().await?;

    let mut interruption = connection.interruption();
    let mut member = Member {
        admin,
        group,
        consumer,
        printer,
        stops,
        owned: BTreeSet::new(),
        is_rebalancing: true,
    };
    let outcome = member.read(&mut interruption).await;
    let outcome = member.printer.flush().and(outcome);
    match (outcome, member.consumer.close().await) {
        (outcome, Ok(())) => outcome,
        (Err(failure), Err(_)) if !matches!(failure.exit, Exit::ClosedPipe | Exit::Interrupted) => {
            Err(failure)
        }
        (_, Err(error)) => {
            Err(Failure::from(error).advise("The group may be given the last records again."))
        }
    }
}

async fn stops(admin: &Admin, args: &Args, reads_all: bool) -> ottla_client::Result<Stops> {
    let mut stops = Stops::new();
    for topic in &args.topics {
        stops.extend(admin.offsets_at(topic, args.to).await?);
        for range in admin.topic_offsets(topic).await?.iter().filter(|_| !reads_all) {
            stops
                .entry(range.topic_partition().clone())
                .and_modify(|stop| *stop = range.last_stable_offset().min(*stop));
        }
    }
    Ok(stops)
}

impl Member<'_> {
    async fn read(&mut self, interruption: &mut Interruption) -> Result<(), Failure> {
        while self.printer.wants_more() {
            interruption.check()?;
            let event = match if_ready(self.consumer.next_event()) {
                Some(event) => event?,
                None => {
                    self.printer.flush()?;
                    if self.is_finished().await? {
                        break;
                    }
                    tokio::select! {
                        biased;
                        failure = interruption.wait() => return Err(failure),
                        event = self.consumer.next_event() => event?,
                        () = tokio::time::sleep(POLL_INTERVAL), if self.stops.is_some() => continue,
                    }
                }
            };
            self.handle(event)?;
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<(), Failure> {
        match event {
            Event::Message(message) => return self.print(message),
            Event::Assigned(assigned) => {
                self.owned.extend(assigned.partitions().iter().cloned());
                self.is_rebalancing = false;
            }
            Event::Revoking(revoking) => {
                self.printer.flush()?;
                self.give_up(revoking.partitions());
            }
            Event::Lost(partitions) => self.give_up(&partitions),
            _ => {}
        }
        Ok(())
    }

    fn print(&mut self, message: Message) -> Result<(), Failure> {
        let (record, ack) = message.split();
        let partition = record.topic_partition();
        if self.stop(partition).is_none_or(|stop| record.offset() < stop) {
            return self.printer.print(&record, Some(ack));
        }
        // A seek commits its offset, so every earlier record must be flushed first. The seek also
        // voids this `ack`.
        self.printer.flush()?;
        let _maybe_revoked = self
            .consumer
            .seek(partition, record.offset())
            .and_then(|()| self.consumer.pause(partition));
        Ok(())
    }

    fn give_up(&mut self, partitions: &[TopicPartition]) {
        partitions.iter().for_each(|partition| _ = self.owned.remove(partition));
        self.is_rebalancing = true;
    }

    fn stop(&self, partition: &TopicPartition) -> Option<i64> {
        self.stops.as_ref().map(|stops| stops.get(partition).copied().unwrap_or(0))
    }

    async fn is_finished(&mut self) -> ottla_client::Result<bool> {
        let Some(stops) = self.stops.as_ref().filter(|_| !self.is_rebalancing) else {
            return Ok(false);
        };
        if !self.owned.iter().all(|owned| self.consumer.position(owned) >= self.stop(owned)) {
            return Ok(false);
        }
        if stops.keys().all(|partition| self.owned.contains(partition)) {
            return Ok(true);
        }
        // The other partitions may belong to other members, or still be on their way to this one.
        let group = self.admin.describe_group(self.group).await?;
        let is_ours =
            |member: &ottla_client::admin::MemberInfo| member.partitions().iter().eq(&self.owned);
        Ok(group.state() == "Stable" && group.members().iter().any(is_ours))
    }
}
