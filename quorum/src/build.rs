//! Which release a node is.

use ottla_controller::Release;
use ottla_peer::Versions;

/// The formats and the protocol that a node has. It is a value, not a constant, so that one
/// simulation can run nodes of two releases.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Build {
    /// Its version and format levels.
    pub release: Release,
    /// What it speaks to other nodes.
    pub peer_versions: Versions,
}

impl Build {
    /// This release.
    pub fn current() -> Self {
        Self { release: Release::current(), peer_versions: Versions::CURRENT }
    }
}
