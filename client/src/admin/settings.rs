//! Reading and changing settings.

use std::collections::BTreeMap;
use std::pin::Pin;

use ottla_protocol::Str;
use ottla_protocol::describe_configs::{self, DescribeConfigsRequest};
use ottla_protocol::incremental_alter_configs::{Change, IncrementalAlterConfigsRequest, Resource};

use super::Admin;
use super::route::check_code;
use super::topics::about;
use crate::connection::Connection;
use crate::error::quoted;
use crate::{Error, Result};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;

/// A setting in force on a topic or a broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    key: String,
    value: Option<String>,
    source: SettingSource,
    read_only: bool,
    sensitive: bool,
}

/// Where the value of a [`Setting`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingSource {
    /// It was set on the topic.
    Topic,
    /// It was set on the broker while that ran.
    Broker,
    /// It was set for all brokers while they ran.
    Cluster,
    /// The broker was started with it.
    StartUp,
    /// Nobody has set it.
    Default,
    /// The broker gave a source that this client does not know.
    Unknown,
}

/// Changes to a topic's settings, which are made together or not at all. Await it.
#[derive(Clone, Debug)]
#[must_use = "nothing changes until this is awaited"]
pub struct AlterTopic {
    admin: Admin,
    name: Str,
    /// `None` takes the topic's own value away.
    changes: BTreeMap<Str, Option<Str>>,
}

impl Admin {
    /// Every setting of a topic, by key.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`UnknownTopic`](crate::ErrorKind::UnknownTopic), at once.
    #[doc(alias = "describe_configs")]
    pub async fn topic_settings(&self, name: &str) -> Result<Vec<Setting>> {
        let attempt = || async {
            let connection = self.client.any_connection().await?;
            describe(&connection, TOPIC, name).await?.map_err(|error| about(name, error))
        };
        self.read(format!("read the settings of topic {}", quoted(name)), attempt).await
    }

    /// Every setting of a broker, by key.
    ///
    /// Cancelling it changes nothing.
    pub async fn broker_settings(&self, id: i32) -> Result<Vec<Setting>> {
        let attempt = || async {
            self.client.refresh(&[]).await?;
            describe(&self.client.connection(id).await?, BROKER, &id.to_string()).await?
        };
        self.read(format!("read the settings of broker {id}"), attempt).await
    }

    /// Changes some settings of a topic, and keeps the rest. It returns once the change is stored,
    /// which may be a moment before every broker has heard of it.
    ///
    /// If cancelled, the change may or may not be made.
    ///
    /// # Errors
    /// [`InvalidRequest`](crate::ErrorKind::InvalidRequest) for a key or a value that the broker
    /// refuses.
    #[doc(alias = "incremental_alter_configs")]
    pub fn alter_topic(&self, name: impl Into<String>) -> AlterTopic {
        AlterTopic { admin: self.clone(), name: name.into().into(), changes: BTreeMap::new() }
    }

    /// Lets retention and compaction delete records again after a recovery of the quorum, by taking
    /// `log.cleanup.paused` from the cluster's settings. Only Ottla has that setting.
    ///
    /// If cancelled, the change may or may not be made.
    pub async fn resume_cleanup(&self) -> Result<()> {
        let changes = BTreeMap::from([("log.cleanup.paused".into(), None)]);
        let attempt = || async { alter(self, BROKER, "", &changes).await? };
        self.retry("resume retention and compaction".to_owned()).run(attempt).await
    }
}

/// The inner error is the broker's answer.
async fn alter(
    admin: &Admin,
    kind: i8,
    name: &str,
    changes: &BTreeMap<Str, Option<Str>>,
) -> Result<Result<()>> {
    let changes = changes.iter().map(|(name, value)| Change {
        name: name.clone(),
        config_operation: if value.is_some() { SET } else { DELETE },
        value: value.clone(),
    });
    let resource = Resource {
        resource_type: kind,
        resource_name: Str::copy_of(name),
        configs: changes.collect(),
    };
    let request =
        IncrementalAlterConfigsRequest { resources: vec![resource], validate_only: false };
    let (reply, from) = admin.try_at_controller(&request).await?;
    let result = reply.responses.first().ok_or_else(|| Error::missing_from_reply(&from))?;
    Ok(check_code(result.error_code, result.error_message.as_deref(), &from))
}

/// The inner error is the broker's answer.
async fn describe(connection: &Connection, kind: i8, name: &str) -> Result<Result<Vec<Setting>>> {
    let resource = describe_configs::Resource {
        resource_type: kind,
        resource_name: Str::copy_of(name),
        configuration_keys: None,
    };
    let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
    let (reply, from) = (connection.call(&request).await?, connection.endpoint());
    let result = reply.results.first().ok_or_else(|| Error::missing_from_reply(from))?;
    let mut settings: Vec<_> = result.configs.iter().map(Setting::read).collect();
    settings.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(check_code(result.error_code, result.error_message.as_deref(), from).map(|()| settings))
}

impl AlterTopic {
    /// Gives the topic its own value for `key`.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.changes.insert(key.into().into(), Some(value.into().into()));
        self
    }

    /// Returns `key` to the broker's value.
    pub fn unset(mut self, key: impl Into<String>) -> Self {
        self.changes.insert(key.into().into(), None);
        self
    }

    async fn run(self) -> Result<()> {
        let Self { admin, name, changes } = self;
        let attempt = || async {
            alter(&admin, TOPIC, &name, &changes).await?.map_err(|error| about(&name, error))
        };
        admin.retry(format!("change the settings of topic {}", quoted(&name))).run(attempt).await
    }
}

impl IntoFuture for AlterTopic {
    type Output = Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl Setting {
    /// Kafka's name for it.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// `None` if it has no value, or is [sensitive](Self::is_sensitive).
    pub fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }

    /// Where the value comes from.
    pub fn source(&self) -> SettingSource {
        self.source
    }

    /// Whether it cannot be changed while the broker runs.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Whether the broker withholds the value, as it does a password.
    pub fn is_sensitive(&self) -> bool {
        self.sensitive
    }

    fn read(config: &describe_configs::ConfigResult) -> Self {
        let source = match config.config_source {
            1 => SettingSource::Topic,
            2 => SettingSource::Broker,
            3 => SettingSource::Cluster,
            4 => SettingSource::StartUp,
            5 => SettingSource::Default,
            _ => SettingSource::Unknown,
        };
        Self {
            key: config.name.to_string(),
            value: config.value.as_deref().map(str::to_owned),
            source,
            read_only: config.read_only,
            sensitive: config.is_sensitive,
        }
    }
}
