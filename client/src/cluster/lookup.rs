//! Asking the cluster where things are.

use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::find_coordinator::FindCoordinatorRequest;
use ottla_protocol::metadata::{MetadataRequest, RequestedTopic};
use ottla_protocol::{ErrorCode, Str};

use super::metadata::Freshness;
use super::{Broker, Metadata};
use crate::error::quoted;
use crate::{Client, Endpoint, Error, Result};

/// What a coordinator looks after. The numbers are the wire's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CoordinatorKind {
    Group = 0,
    Transaction = 1,
}

impl Client {
    /// What is known, without asking.
    pub(crate) fn metadata(&self) -> Arc<Metadata> {
        self.cluster().metadata().clone()
    }

    /// Asks about the brokers and `topics`.
    pub(crate) async fn refresh(&self, topics: &[Str]) -> Result<Arc<Metadata>> {
        self.ask_metadata(Some(topics), false).await
    }

    /// Asks about the brokers and every topic.
    pub(crate) async fn refresh_all(&self) -> Result<Arc<Metadata>> {
        self.ask_metadata(None, false).await
    }

    /// Asks about some topics until they are described, or one plainly does not exist.
    pub(crate) async fn look_up(&self, names: &[Str], may_create: bool) -> Result<Arc<Metadata>> {
        let attempt = || async {
            let metadata = self.ask_metadata(Some(names), may_create).await?;
            names.iter().try_for_each(|name| metadata.topic(name).map(drop))?;
            Ok(metadata)
        };
        let retry = self.retry(format!("look up topic {}", quoted(&names[0])));
        retry.run(attempt).await.map_err(|error| error.written(false))
    }

    /// With `may_create`, a broker that is set to do so creates the topics that are missing.
    pub(crate) async fn ask_metadata(
        &self,
        topics: Option<&[Str]>,
        may_create: bool,
    ) -> Result<Arc<Metadata>> {
        let named = |name: &Str| RequestedTopic { name: Some(name.clone()), ..Default::default() };
        let request = MetadataRequest {
            topics: topics.map(|topics| topics.iter().map(named).collect()),
            allow_auto_topic_creation: may_create,
            ..Default::default()
        };
        let connection = self.any_connection().await?;
        // Before version 4, merely asking about a topic may create it.
        let version = connection.version::<MetadataRequest>(4..=i16::MAX)?;
        let reply = self
            .with_short_timeout(&connection, connection.send(version, &request, Duration::ZERO))
            .await;
        let reply = reply.map_err(|error| error.written(false))?;

        // A broker that is starting, or is cut off from the others, is a poor one to keep asking.
        let code = match reply.error_code {
            ErrorCode::NONE if reply.brokers.is_empty() => ErrorCode::BROKER_NOT_AVAILABLE,
            code => code,
        };
        if let Err(error) = Error::check(code, None) {
            self.cluster().pool.rotate_any_broker();
            return Err(error.at(connection.endpoint()));
        }
        let mut metadata = self.cluster().metadata();
        if Arc::make_mut(&mut metadata).update(reply, topics.is_none())? == Freshness::Stale {
            self.cluster().pool.rotate_any_broker();
        }
        Ok(metadata.clone())
    }

    /// The broker that coordinates `key`, whose address is known from then on.
    pub(crate) async fn find_coordinator(&self, kind: CoordinatorKind, key: &str) -> Result<i32> {
        let request = FindCoordinatorRequest {
            key: Str::copy_of(key),
            key_type: kind as i8,
            coordinator_keys: vec![Str::copy_of(key)],
        };
        let reply = self.call_any(&request).await.map_err(|error| error.written(false))?;
        let (code, message, id, host, port) = match reply.coordinators.into_iter().next() {
            Some(one) => (one.error_code, one.error_message, one.node_id, one.host, one.port),
            None => (reply.error_code, reply.error_message, reply.node_id, reply.host, reply.port),
        };
        Error::check(code, message.as_deref())
            .map_err(|error| error.context(format_args!("the coordinator of {}", quoted(key))))?;

        let endpoint = Endpoint::advertised(id, &host, port)?;
        let mut metadata = self.cluster().metadata();
        if metadata.brokers.get(&id).is_none_or(|known| known.endpoint != endpoint) {
            Arc::make_mut(&mut metadata).brokers.insert(id, Broker { id, endpoint, rack: None });
        }
        Ok(id)
    }
}
