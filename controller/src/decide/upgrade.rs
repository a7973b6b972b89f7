//! Rolling upgrades: what each node runs, and when the cluster's format level may rise.

use ottla_ids::NodeId;

use crate::record::{Kind, ReleaseRecord};
use crate::{Decision, FormatLevel, Image, Record, Release};

/// Why the format level stays as it is. The messages are meant for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UpgradeError {
    /// Records of the present level may have been written, and cannot be taken back.
    #[error("The format level is {0}, and cannot be lowered.")]
    Downgrade(FormatLevel),
    /// A node's release lacks the level.
    #[error(
        "Node {node} runs Ottla {}, which supports format levels {} to {}. Every node \
         must first run a release that has the level.",
        release.version, release.levels.start(), release.levels.end()
    )]
    Unsupported {
        /// The first such node.
        node: NodeId,
        /// What it runs.
        release: Release,
    },
    /// A node that is down may be in the middle of a rollback, and could then not start again.
    #[error(
        "Node {0} is down, and may come back on another release. Start or unregister it first."
    )]
    NodeIsDown(NodeId),
}

impl Image {
    /// What a registered broker ran when it last started.
    pub fn release_of(&self, node: NodeId) -> Release {
        self.releases.get(&node).cloned().unwrap_or_else(Release::first)
    }

    /// Records what a broker runs. It belongs in the same entry as that broker's registration.
    pub fn report_release(&self, node: NodeId, release: &Release) -> Decision<()> {
        let is_news = self.releases.get(&node) != Some(release);
        let record = is_news.then(|| Record(Kind::Release(ReleaseRecord::new(node, release))));
        Decision { records: record.into_iter().collect(), reply: () }
    }

    /// Migrates a cluster of Ottla 0.1, all of whose nodes have been stopped, and says whether this
    /// was one. It is one record, so a crash leaves all of it or none, and 0.1 refuses what
    /// follows.
    pub fn migrate_first_level(&self) -> Decision<bool> {
        let is_first = self.format_level() == FormatLevel::FIRST;
        let record = is_first.then(|| raise_to(FormatLevel::FIRST_ROLLING));
        Decision { records: record.into_iter().collect(), reply: is_first }
    }

    /// Raises the format level, for good, if every registered broker is up and supports `level`.
    pub fn finalize_upgrade(&self, level: FormatLevel) -> Decision<Result<(), UpgradeError>> {
        let rises = level > self.format_level();
        let reply = match rises {
            true => self.check_all_support(level),
            false if level == self.format_level() => Ok(()),
            false => Err(UpgradeError::Downgrade(self.format_level())),
        };
        let record = (rises && reply.is_ok()).then(|| raise_to(level));
        Decision { records: record.into_iter().collect(), reply }
    }

    fn check_all_support(&self, level: FormatLevel) -> Result<(), UpgradeError> {
        for node in self.brokers().map(|broker| broker.id()) {
            let release = self.release_of(node);
            if !release.levels.contains(&level) {
                return Err(UpgradeError::Unsupported { node, release });
            }
        }
        let down = self.brokers().find(|broker| !broker.is_active());
        down.map_or(Ok(()), |broker| Err(UpgradeError::NodeIsDown(broker.id())))
    }

    /// The command of the level that only tests have: counts a ping, once that level is final.
    #[cfg(feature = "next-level")]
    pub fn count_ping(&self) -> Decision<bool> {
        let is_final = self.format_level() >= FormatLevel::NEXT;
        let record = is_final.then(|| Record(Kind::Pings { count: self.pings + 1 }));
        Decision { records: record.into_iter().collect(), reply: is_final }
    }
}

fn raise_to(level: FormatLevel) -> Record {
    Record(Kind::FormatLevel { level: level.get() })
}
