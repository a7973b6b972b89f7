//! Making topics and partitions.

use std::collections::BTreeMap;
use std::pin::Pin;

use ottla_protocol::create_partitions::{CreatePartitionsRequest, GrownTopic};
use ottla_protocol::create_topics::{Config, CreateTopicsRequest, NewTopic};
use ottla_protocol::{ErrorCode, Str};

use super::Admin;
use super::route::{check_code, partitions_of, retry_each, single};
use crate::error::quoted;
use crate::retry::Retry;
use crate::{Error, ErrorKind, Result};

/// The first version in which a count may be left to the broker.
const DEFAULTS_VERSION: i16 = 4;

/// A topic to make. Await it, or give several to [`Admin::create_topics`].
#[derive(Clone, Debug)]
#[must_use = "nothing is created until this is awaited"]
pub struct CreateTopic {
    admin: Admin,
    topic: NewTopic,
    if_missing: bool,
    config_error: Option<Error>,
}

/// What came of a [`CreateTopic`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Creation {
    /// The topic is new.
    Created,
    /// It was there already, and was left as it is. See [`CreateTopic::if_missing`].
    Existed,
}

impl Admin {
    /// Makes a topic, and returns once the leaders of all its partitions serve.
    ///
    /// If cancelled, the topic may or may not be made.
    ///
    /// # Errors
    /// [`TopicExists`](ErrorKind::TopicExists), or [`InvalidRequest`](ErrorKind::InvalidRequest)
    /// for a name, a count or a setting that the broker refuses.
    pub fn create_topic(&self, name: impl Into<String>) -> CreateTopic {
        let (name, num_partitions, replication_factor) = (name.into().into(), -1, -1);
        let topic = NewTopic { name, num_partitions, replication_factor, ..Default::default() };
        CreateTopic { admin: self.clone(), topic, if_missing: false, config_error: None }
    }

    /// Makes several topics with one request, and gives their outcomes in order. Each is as for
    /// [`create_topic`](Self::create_topic).
    ///
    /// If cancelled, any of them may have been made.
    pub async fn create_topics(
        &self,
        topics: impl IntoIterator<Item = CreateTopic>,
    ) -> Vec<Result<Creation>> {
        let topics: Vec<_> = topics.into_iter().collect();
        let mut retry = self.retry(match &topics[..] {
            [one] => format!("create topic {}", quoted(&one.topic.name)),
            many => format!("create {} topics", many.len()),
        });
        let mut outcomes = retry_each(&mut retry, &topics, |topics| self.try_create(topics)).await;

        let made = topics.iter().zip(&mut outcomes).filter(|(_, outcome)| outcome.is_ok());
        let (names, made): (Vec<_>, Vec<_>) = made.map(|(t, o)| (t.topic.name.clone(), o)).unzip();
        if let Err(error) = self.wait_until_served(retry, &names, 1).await {
            for outcome in made {
                *outcome = Err(error.clone().written(matches!(outcome, Ok(Creation::Created))));
            }
        }
        outcomes
    }

    /// Adds partitions until the topic has `total`, and returns once their leaders serve. Keys are
    /// hashed over the count, so most of them go to another partition from then on.
    ///
    /// If cancelled, the partitions may or may not be added.
    ///
    /// # Errors
    /// [`InvalidRequest`](ErrorKind::InvalidRequest) if it has that many already.
    pub async fn create_partitions(&self, name: &str, total: i32) -> Result<()> {
        let topic = GrownTopic { name: Str::copy_of(name), count: total, assignments: None };
        let request = &CreatePartitionsRequest {
            topics: vec![topic],
            timeout_ms: self.timeout_ms(),
            validate_only: false,
        };
        let mut retry = self.retry(format!("add partitions to topic {}", quoted(name)));
        let grow = |_| async move {
            let (reply, from) = self.try_at_controller(request).await?;
            let result = reply.results.first().ok_or_else(|| Error::missing_from_reply(&from))?;
            let outcome = check_code(result.error_code, result.error_message.as_deref(), &from);
            Ok(vec![outcome.map_err(|error| super::topics::about(name, error))])
        };
        single(retry_each(&mut retry, &[()], grow).await)?;
        let names = [Str::copy_of(name)];
        let served = self.wait_until_served(retry, &names, total.unsigned_abs() as usize).await;
        served.map_err(|error| error.written(true))
    }

    async fn try_create(&self, topics: Vec<CreateTopic>) -> Result<Vec<Result<Creation>>> {
        let valid = topics.iter().filter(|topic| topic.config_error.is_none());
        let request = CreateTopicsRequest {
            topics: valid.map(|topic| topic.topic.clone()).collect(),
            timeout_ms: self.timeout_ms(),
            validate_only: false,
        };
        if request.topics.is_empty() {
            return Ok(topics
                .into_iter()
                .filter_map(|topic| topic.config_error)
                .map(Err)
                .collect());
        }
        let controller = self.try_controller().await?;
        let (reply, from) = self.try_dedicated(controller, DEFAULTS_VERSION, &request).await?;
        let results: BTreeMap<_, _> = reply.topics.iter().map(|one| (&one.name, one)).collect();
        let outcome = |wanted: &CreateTopic| {
            wanted.config_error.clone().map_or(Ok(()), Err)?;
            let result =
                results.get(&wanted.topic.name).ok_or_else(|| Error::missing_from_reply(&from))?;
            match result.error_code {
                ErrorCode::TOPIC_ALREADY_EXISTS if wanted.if_missing => Ok(Creation::Existed),
                code => check_code(code, result.error_message.as_deref(), &from)
                    .map(|()| Creation::Created)
                    .map_err(|error| super::topics::about(&wanted.topic.name, error)),
            }
        };
        Ok(topics.iter().map(outcome).collect())
    }

    /// Waits until each leader answers ListOffsets. Metadata alone is not enough: a broker may
    /// learn that it leads after the client does.
    async fn wait_until_served(&self, retry: Retry, names: &[Str], at_least: usize) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let not_yet =
            || Error::from_code(ErrorCode::LEADER_NOT_AVAILABLE, Some("no leader serves it yet"));
        let ask_leaders = || async {
            let metadata = self.client.refresh(names).await?;
            let mut partitions = Vec::new();
            for name in names {
                let topic = metadata.topic(name)?;
                if topic.partitions.len() < at_least {
                    return Err(not_yet());
                }
                partitions.extend(partitions_of(topic));
            }
            self.client
                .try_locate(&metadata, &partitions, crate::Start::Latest, false)
                .await
                .map(drop)
        };
        let attempt = || async {
            match ask_leaders().await {
                Err(error) if error.kind() == ErrorKind::UnknownTopic => Err(not_yet()),
                // The right to create a topic does not bring the right to look at it.
                Err(error) if error.kind() == ErrorKind::Authorization => Ok(()),
                outcome => outcome,
            }
        };
        retry.run(attempt).await
    }
}

impl CreateTopic {
    /// How many partitions it has. Default: the broker's `num.partitions`.
    pub fn partitions(mut self, count: i32) -> Self {
        self.topic.num_partitions = count;
        self.at_least_one("partition", count)
    }

    /// How many brokers hold each partition. Default: the broker's `default.replication.factor`.
    pub fn replicas(mut self, count: i16) -> Self {
        self.topic.replication_factor = count;
        self.at_least_one("replica", count.into())
    }

    /// Gives it a setting, such as `retention.ms`. A later value for a key replaces the earlier.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let (name, value) = (Str::from(key.into()), Some(value.into().into()));
        self.topic.configs.retain(|config| config.name != name);
        self.topic.configs.push(Config { name, value });
        self
    }

    /// Accepts a topic of this name that exists already, whatever its partitions and settings.
    pub fn if_missing(self) -> Self {
        Self { if_missing: true, ..self }
    }

    /// Refuses a count below 1 here, since the broker would take -1 to mean its default.
    fn at_least_one(mut self, what: &str, count: i32) -> Self {
        if count < 1 {
            let message = format!("a topic needs at least one {what}, not {count}");
            self.config_error.get_or_insert(Error::config(message));
        }
        self
    }
}

impl IntoFuture for CreateTopic {
    type Output = Result<Creation>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { single(self.admin.clone().create_topics([self]).await) })
    }
}
