//! Recovering the metadata quorum from the directories of a stopped node.

use ottla_controller::RecoveryPlan;
use ottla_ids::NodeId;
use ottla_network::Host;
use ottla_peer::{Peers, PeersOptions};
use ottla_quorum::{Build, RecoveryError, RecoveryOptions, holds_metadata};
use ottla_storage::{Disk, Folder};

use super::error::Cause;
use super::identity::{self, LockedDirs};
use crate::{Config, NodeError};

/// What `ottla cluster recover` does. It keeps the node's directories locked, and changes no
/// metadata before [`Self::carry_out`]. Outside the API promise.
#[derive(Debug)]
pub struct Recovery {
    quorum: ottla_quorum::Recovery,
    _data_dirs: Vec<Folder>,
}

impl Recovery {
    /// Works out how the node with these settings would become the only voter of its cluster.
    /// `lost` are the voters that are gone for good.
    ///
    /// # Errors
    /// If the node is running or has no metadata, the quorum is alive or can be again, or another
    /// node that answers has newer metadata.
    pub async fn plan(config: Config, lost: &[i32]) -> Result<Self, NodeError> {
        // Opening a directory would create it.
        if let Some(path) = config.log_dirs.iter().find(|path| !path.is_dir()) {
            return Err(NodeError::new(RecoveryError::NoMetadata(path.clone())));
        }
        Self::plan_on(config, lost, Host::real(), Disk::real()).await.map_err(NodeError::new)
    }

    /// Like [`Self::plan`], inside a turmoil host and on a simulated disk.
    #[cfg(feature = "sim")]
    pub async fn plan_simulated(
        config: Config,
        lost: &[i32],
        disk: &ottla_storage::SimDisk,
        seed: u64,
    ) -> Result<Self, NodeError> {
        Self::plan_on(config, lost, Host::simulated(seed), disk.disk())
            .await
            .map_err(NodeError::new)
    }

    /// What is kept, and what may be lost.
    pub fn outline(&self) -> &RecoveryPlan {
        self.quorum.outline()
    }

    /// Changes the metadata, all or none of it.
    ///
    /// # Errors
    /// If the disk refuses. It is safe to try again.
    pub async fn carry_out(self) -> Result<(), NodeError> {
        self.quorum.carry_out().await.map_err(NodeError::new)
    }

    async fn plan_on(config: Config, lost: &[i32], host: Host, disk: Disk) -> Result<Self, Cause> {
        let (pool, build, node) = (host.pool("node-io", 1, 8)?, Build::current(), config.node_id);
        let voters = config.peering.as_ref().map(|it| it.voters.clone()).unwrap_or_default();
        let (security, claimer) = (config.security.peers.to_security(), host.clone());
        let locked = pool.run(move || claim(&config, &claimer, &disk)).await?;
        let ((directory, data_dir), versions) = (locked.home(), build.peer_versions);
        let peers =
            Peers::new(host.clone(), PeersOptions { node, directory, voters, security, versions });
        let (release, lost) = (build.release, lost.iter().copied().map(NodeId::new).collect());
        let options =
            RecoveryOptions { data_dir, pool, node, directory, release, host, peers, lost };
        let quorum = ottla_quorum::Recovery::plan(options).await?;
        Ok(Self { quorum, _data_dirs: locked.data_dirs.into_iter().map(|(_, it)| it).collect() })
    }
}

/// Unlike a start, formats no directories that hold no node. Blocks.
fn claim(config: &Config, host: &Host, disk: &Disk) -> Result<LockedDirs, Cause> {
    let mut has_metadata = false;
    for data_dir in Folder::open_all(disk, &config.log_dirs)? {
        has_metadata |= holds_metadata(&data_dir)?;
    }
    if !has_metadata {
        return Err(RecoveryError::NoMetadata(config.log_dirs[0].clone()).into());
    }
    identity::claim(host, disk, &config.log_dirs, config.node_id, false)
}
