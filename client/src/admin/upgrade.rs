//! Rolling upgrades of an Ottla cluster. Apache Kafka has no such format level.

use std::ops::RangeInclusive;

use ottla_protocol::describe_releases::{self, DescribeReleasesRequest, FORMAT_FEATURE};
use ottla_protocol::update_features::{FeatureUpdate, UpdateFeaturesRequest};

use super::Admin;
use super::route::check_code;
use crate::Result;

/// How far an upgrade has come. Made by [`Admin::upgrade_status`].
#[derive(Clone, Debug)]
pub struct UpgradeStatus {
    format_level: i16,
    nodes: Vec<NodeRelease>,
}

/// What one node ran when it last started.
#[derive(Clone, Debug)]
pub struct NodeRelease(describe_releases::NodeRelease);

impl Admin {
    /// The cluster's format level, and what each registered node runs.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) from Apache Kafka, and from Ottla 0.1.
    pub async fn upgrade_status(&self) -> Result<UpgradeStatus> {
        let attempt = || async {
            let connection = self.client.any_connection().await?;
            let reply = connection.call(&DescribeReleasesRequest {});
            let reply = self.client.with_short_timeout(&connection, reply).await?;
            check_code(reply.error_code, None, connection.endpoint())?;
            let nodes = reply.nodes.into_iter().map(NodeRelease).collect();
            Ok(UpgradeStatus { format_level: reply.format_level, nodes })
        };
        self.read("ask what the nodes run".to_owned(), attempt).await
    }

    /// Fails as [`Self::finalize_upgrade`] would now, and changes nothing.
    pub async fn check_upgrade(&self, level: i16) -> Result<()> {
        self.update_format_level(level, true).await.map_err(|error| error.written(false))
    }

    /// Raises the cluster's format level for good. No node can go back to a release without that
    /// level afterwards. It is refused unless every node is up, on a release that supports it.
    ///
    /// If cancelled, the level may or may not rise.
    pub async fn finalize_upgrade(&self, level: i16) -> Result<()> {
        self.update_format_level(level, false).await
    }

    async fn update_format_level(&self, level: i16, validate_only: bool) -> Result<()> {
        let feature = FORMAT_FEATURE.into();
        let update = FeatureUpdate { feature, max_version_level: level, ..Default::default() };
        let request = UpdateFeaturesRequest {
            timeout_ms: self.timeout_ms(),
            feature_updates: vec![update],
            validate_only,
        };
        let attempt = || async {
            // Version 0 would leave out `validate_only`, and make the change.
            let (reply, from) =
                self.try_dedicated(self.try_controller().await?, 2, &request).await?;
            check_code(reply.error_code, reply.error_message.as_deref(), &from)
        };
        self.retry("finalize the upgrade").run(attempt).await
    }
}

impl UpgradeStatus {
    /// The level that has been finalized.
    pub fn format_level(&self) -> i16 {
        self.format_level
    }

    /// The newest level that any node supports. It is above [`Self::format_level`] from the first
    /// node's upgrade until the finalization.
    pub fn newest_level(&self) -> i16 {
        self.nodes.iter().map(|node| node.0.max_format_level).fold(self.format_level, i16::max)
    }

    /// The registered nodes, by id.
    pub fn nodes(&self) -> &[NodeRelease] {
        &self.nodes
    }

    /// The nodes that do not support [`Self::newest_level`].
    pub fn nodes_to_upgrade(&self) -> impl Iterator<Item = &NodeRelease> {
        let newest = self.newest_level();
        self.nodes.iter().filter(move |node| !node.format_levels().contains(&newest))
    }
}

impl NodeRelease {
    /// Its `node.id`.
    pub fn id(&self) -> i32 {
        self.0.node_id
    }

    /// As `ottla --version` gives it.
    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// The format levels that its release supports.
    pub fn format_levels(&self) -> RangeInclusive<i16> {
        self.0.min_format_level..=self.0.max_format_level
    }

    /// Whether it is neither fenced nor stopping.
    pub fn is_up(&self) -> bool {
        self.0.is_up
    }
}
