//! A consumer's options.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_protocol::Str;

use super::{AtMostOnce, Consumer};
use crate::fetch::{self, fetch_options};
use crate::{Client, Error, Pipe, ProducerBuilder, Result, Start, settings};

/// How a group shares its partitions. All members must agree on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignor {
    /// Each member gets a contiguous range of each topic. A rebalance stops all members. Java's and
    /// librdkafka's members offer it by default.
    #[default]
    Range,
    /// Partitions are dealt out in turn. A rebalance stops all members.
    RoundRobin,
    /// Shares are even, and a rebalance stops only the partitions that move.
    CooperativeSticky,
    /// Likewise, but the broker assigns, by the protocol of Kafka 4 (KIP-848).
    BrokerUniform,
    /// As [`Range`](Self::Range), by that protocol.
    BrokerRange,
}

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) group: Str,
    pub(super) topics: Vec<Str>,
    pub(super) assignor: Assignor,
    pub(super) instance_id: Option<Str>,
    pub(super) session_timeout: Duration,
    pub(super) heartbeat_interval: Duration,
    pub(super) max_poll_interval: Duration,
    pub(super) revoke_timeout: Duration,
    pub(super) commit_interval: Duration,
    pub(super) max_unacked: usize,
    /// Whether only transactions commit its offsets.
    pub(super) is_transactional: bool,
}

/// Sets up a [`Consumer`]. Made by [`Client::consumer`]. Mistakes are reported on building.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    options: Options,
    fetch: fetch::Options,
    config_error: Option<Error>,
}

impl Client {
    /// Starts from the defaults for a member of `group`.
    pub fn consumer(&self, group: impl Into<String>) -> ConsumerBuilder {
        let options = Options {
            group: group.into().into(),
            topics: Vec::new(),
            assignor: Assignor::Range,
            instance_id: None,
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(1),
            max_poll_interval: Duration::from_secs(300),
            revoke_timeout: Duration::from_secs(30),
            commit_interval: Duration::from_secs(5),
            max_unacked: 100_000,
            is_transactional: false,
        };
        ConsumerBuilder {
            client: self.clone(),
            options,
            fetch: fetch::Options::default(),
            config_error: None,
        }
    }
}

impl ConsumerBuilder {
    fetch_options!(
        "auto.commit.interval.ms",
        "group.instance.id",
        "group.protocol",
        "group.remote.assignor",
        "heartbeat.interval.ms",
        "max.poll.interval.ms",
        "max.unacked.records",
        "partition.assignment.strategy",
        "revoke.timeout.ms",
        "session.timeout.ms"
    );

    /// The topics to read: at least one. A later call replaces the earlier.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names = BTreeSet::from_iter(topics.into_iter().map(|name| Str::from(name.into())));
        self.options.topics = names.into_iter().collect();
        self
    }

    /// Where to start in a partition for which the group has committed nothing. Default: the first
    /// record.
    pub fn start(mut self, start: Start) -> Self {
        self.fetch.start = start;
        self
    }

    /// `partition.assignment.strategy` (`range`, `roundrobin`, `cooperative-sticky`), or
    /// `group.protocol=consumer` with `group.remote.assignor` (`uniform`, `range`). Default: range.
    pub fn assignor(mut self, assignor: Assignor) -> Self {
        self.options.assignor = assignor;
        self
    }

    /// `group.instance.id`: makes it a static member. Closing it then leaves its partitions
    /// waiting, for one session, for the next consumer with this id.
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.options.instance_id = Some(id.into().into());
        self
    }

    /// `session.timeout.ms`: how long the member may be out of touch before its partitions are
    /// lost. Where the broker assigns, it has a timeout of its own, which this should match.
    /// Default: 45 s.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.options.session_timeout = timeout;
        self
    }

    /// `heartbeat.interval.ms`, which is also how soon a rebalance is noticed. Where the broker
    /// assigns, it chooses this too. Default: 1 s.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.options.heartbeat_interval = interval;
        self
    }

    /// `max.poll.interval.ms`: an application that does not ask for messages for this long is taken
    /// to be stuck. The member leaves, says so at the next call, and then joins again. Default: 5
    /// minutes.
    pub fn max_poll_interval(mut self, interval: Duration) -> Self {
        self.options.max_poll_interval = interval;
        self
    }

    /// `revoke.timeout.ms`: how long a partition that is being taken away waits for its messages to
    /// be acknowledged, though never more than half of
    /// [`max_poll_interval`](Self::max_poll_interval). Those that are not go to the next owner
    /// again. Default: 30 s.
    pub fn revoke_timeout(mut self, timeout: Duration) -> Self {
        self.options.revoke_timeout = timeout;
        self
    }

    /// `auto.commit.interval.ms`: how often what is acknowledged is committed. Default: 5 s.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.options.commit_interval = interval;
        self
    }

    /// `max.unacked.records`: how far a partition may be delivered past its oldest message that is
    /// not acknowledged. At that point the consumer waits. Default: 100,000.
    pub fn max_unacked(mut self, records: usize) -> Self {
        self.options.max_unacked = records;
        self
    }

    /// Sets an option by the key that its method names. A key that is not among [`Self::KEYS`] is
    /// a mistake, as is a value that does not fit it.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        if let Err(config_error) = self.try_set(key, value) {
            self.config_error.get_or_insert(config_error);
        }
        self
    }

    /// Checks that the topics exist, and starts to join the group. Each record is then delivered at
    /// least once: again and again, until it has been acknowledged and committed.
    ///
    /// Cancelling it leaves nothing behind.
    ///
    /// # Errors
    /// On a mistake in the options, or if a topic does not exist.
    pub async fn build(self) -> Result<Consumer> {
        self.check().await?;
        Ok(Consumer::start(self.client, self.options, self.fetch))
    }

    /// Like [`build`](Self::build), for a consumer that delivers each record at most once.
    pub async fn build_at_most_once(self) -> Result<AtMostOnce> {
        self.build().await.map(AtMostOnce::new)
    }

    /// Like [`build`](Self::build), for a consumer whose records take effect exactly once. See
    /// [`ProducerBuilder::build_transactional`] for `id`, and for what cancelling it does.
    pub async fn build_transactional(self, id: impl Into<String>) -> Result<Pipe> {
        let producer = self.client.producer();
        self.build_transactional_with(id, producer).await
    }

    /// Like [`build_transactional`](Self::build_transactional), with options for what it writes.
    /// `producer` must be for the same cluster.
    ///
    /// # Errors
    /// As [`build`](Self::build) and [`ProducerBuilder::build_transactional`], or if
    /// [`read_committed`](Self::read_committed) is off.
    pub async fn build_transactional_with(
        mut self,
        id: impl Into<String>,
        producer: ProducerBuilder,
    ) -> Result<Pipe> {
        if !self.fetch.read_committed {
            return Err(Error::config("transactions need isolation.level=read_committed"));
        }
        self.check().await?;
        self.options.is_transactional = true;
        // First, since the group's offsets cannot be fetched until a predecessor's transaction
        // ends.
        let producer = producer.build_transactional(id).await?;
        Ok(Pipe::new(Consumer::start(self.client, self.options, self.fetch), producer))
    }

    async fn check(&self) -> Result<()> {
        self.config_error.clone().map_or(Ok(()), Err)?;
        self.options.check()?;
        self.fetch.check()?;
        self.client.look_up(&self.options.topics, false).await.map(drop)
    }

    fn try_set(&mut self, key: &str, value: &str) -> Result<()> {
        use Assignor::*;
        let options = &mut self.options;
        let millis = || settings::millis(key, value);
        match key {
            "auto.commit.interval.ms" => options.commit_interval = millis()?,
            "group.instance.id" => options.instance_id = Some(Str::copy_of(value)),
            "group.protocol" => {
                let by_broker =
                    settings::choice(key, value, &[("classic", false), ("consumer", true)])?;
                if by_broker != options.assignor.is_by_broker() {
                    options.assignor = if by_broker { BrokerUniform } else { Range };
                }
            }
            "group.remote.assignor" => {
                options.assignor = settings::choice(
                    key,
                    value,
                    &[BrokerUniform, BrokerRange].map(|a| (a.name(), a)),
                )?;
            }
            "heartbeat.interval.ms" => options.heartbeat_interval = millis()?,
            "max.poll.interval.ms" => options.max_poll_interval = millis()?,
            "max.unacked.records" => options.max_unacked = settings::parse(key, value)?,
            "partition.assignment.strategy" => {
                let all = [Range, RoundRobin, CooperativeSticky].map(|a| (a.name(), a));
                options.assignor = settings::choice(key, value, &all)?;
            }
            "revoke.timeout.ms" => options.revoke_timeout = millis()?,
            "session.timeout.ms" => options.session_timeout = millis()?,
            _ => return self.fetch.set(key, value, Self::KEYS),
        }
        Ok(())
    }
}

impl Assignor {
    pub(super) fn is_by_broker(self) -> bool {
        matches!(self, Self::BrokerUniform | Self::BrokerRange)
    }

    /// As on the wire.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Range | Self::BrokerRange => "range",
            Self::RoundRobin => "roundrobin",
            Self::CooperativeSticky => "cooperative-sticky",
            Self::BrokerUniform => "uniform",
        }
    }
}

impl Options {
    fn check(&self) -> Result<()> {
        settings::check_timeout("auto.commit.interval.ms", self.commit_interval)?;
        settings::check_timeout("heartbeat.interval.ms", self.heartbeat_interval)?;
        settings::check_timeout("max.poll.interval.ms", self.max_poll_interval)?;
        settings::check_timeout("revoke.timeout.ms", self.revoke_timeout)?;
        settings::check_timeout("session.timeout.ms", self.session_timeout)?;
        settings::check_range("max.unacked.records", self.max_unacked, 1..=i32::MAX as usize)?;
        let config_error = if self.group.is_empty() {
            "the group's name is empty"
        } else if self.topics.is_empty() {
            "a consumer needs at least one topic: call topics()"
        } else if self.instance_id.as_ref().is_some_and(|id| id.is_empty()) {
            "group.instance.id is empty"
        } else if self.heartbeat_interval >= self.session_timeout {
            "heartbeat.interval.ms must be less than session.timeout.ms"
        } else {
            return Ok(());
        };
        Err(Error::config(config_error))
    }
}
