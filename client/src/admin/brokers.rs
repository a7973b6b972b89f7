//! The cluster and its brokers.

use std::time::Duration;

use ottla_protocol::Str;
use ottla_protocol::describe_cluster::DescribeClusterRequest;
use tokio::time::Instant;

use super::Admin;
use super::route::check_code;
use crate::cluster::Broker;
use crate::{Endpoint, Result};

/// A cluster, as one of its brokers sees it.
#[derive(Clone, Debug)]
pub struct ClusterInfo {
    id: Option<String>,
    controller: Option<i32>,
    brokers: Vec<BrokerInfo>,
}

/// A broker.
#[derive(Clone, Debug)]
pub struct BrokerInfo(Broker);

impl Admin {
    /// The cluster's id and its live brokers. Only one broker is asked, so this works even if the
    /// advertised addresses do not: see [`ping`](Self::ping).
    ///
    /// Cancelling it changes nothing.
    pub async fn describe_cluster(&self) -> Result<ClusterInfo> {
        let what = "describe the cluster".to_owned();
        let metadata = self.read(what, || self.client.refresh(&[])).await?;
        Ok(ClusterInfo {
            id: metadata.cluster_id.as_deref().map(str::to_owned),
            controller: metadata.controller,
            brokers: metadata.brokers.values().cloned().map(BrokerInfo).collect(),
        })
    }

    /// Every broker that the cluster knows, by id, also those that are fenced because they are down
    /// or still starting.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) before Kafka 4.0.
    pub async fn registered_brokers(&self) -> Result<Vec<BrokerInfo>> {
        self.read("list the brokers".to_owned(), || self.try_registered_brokers()).await
    }

    async fn try_registered_brokers(&self) -> Result<Vec<BrokerInfo>> {
        let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
        let connection = self.client.any_connection().await?;
        let version = connection.version::<DescribeClusterRequest>(2..=i16::MAX)?;
        let reply = connection.send(version, &request, Duration::ZERO);
        let mut reply = self.client.with_short_timeout(&connection, reply).await?;
        check_code(reply.error_code, reply.error_message.as_deref(), connection.endpoint())?;
        reply.brokers.sort_by_key(|broker| broker.broker_id);
        let brokers = reply.brokers.iter().map(|broker| {
            let (id, rack) = (broker.broker_id, broker.rack.as_deref().map(Str::copy_of));
            let endpoint = Endpoint::advertised(id, &broker.host, broker.port)?;
            Ok(BrokerInfo(Broker { id, endpoint, rack }))
        });
        brokers.collect()
    }

    /// Connects anew to the address that a broker advertises, and gives the time until it has
    /// answered a request. Unlike other calls it makes one attempt only.
    ///
    /// Cancelling it changes nothing.
    pub async fn ping(&self, broker: i32) -> Result<Duration> {
        let started = Instant::now();
        let mut retry = self.retry(format!("reach broker {broker}"));
        let connected = retry.attempt(self.client.dedicated_connection(broker)).await;
        connected.map(|_| started.elapsed()).map_err(|error| error.written(false))
    }
}

impl ClusterInfo {
    /// The id that the cluster was given when it was founded.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// A broker that takes changes to topics. Ottla and Apache Kafka name any one, which passes
    /// them on: [`Admin::describe_quorum`] finds the active controller.
    pub fn controller(&self) -> Option<i32> {
        self.controller
    }

    /// The live brokers, by id.
    pub fn brokers(&self) -> &[BrokerInfo] {
        &self.brokers
    }

    /// Whether `broker` is among the live ones.
    pub fn is_live(&self, broker: i32) -> bool {
        self.brokers.iter().any(|live| live.id() == broker)
    }
}

impl BrokerInfo {
    /// Its `node.id`.
    pub fn id(&self) -> i32 {
        self.0.id
    }

    /// The address that it advertises.
    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    /// Its `broker.rack`.
    pub fn rack(&self) -> Option<&str> {
        self.0.rack.as_deref()
    }
}
