//! Every node of a cluster, also those that are down, and which of them is the controller.

use std::time::Duration;

use ottla_client::ErrorKind::{Authorization, Unsupported};
use ottla_client::admin::{Admin, BrokerInfo, ClusterInfo, QuorumInfo, VoterInfo};

/// Several times what a voter that is up lets pass between two messages to the controller.
const MAX_SILENCE: Duration = Duration::from_secs(5);
/// A setting that only Ottla has.
const OTTLA_SETTING: &str = "log.ack.fsync";

pub(super) struct Nodes {
    pub(super) cluster: ClusterInfo,
    /// Registered, but not live.
    pub(super) fenced: Vec<BrokerInfo>,
    pub(super) quorum: ottla_client::Result<QuorumInfo>,
}

impl Nodes {
    pub(super) async fn read(admin: &Admin) -> ottla_client::Result<Self> {
        let cluster = admin.describe_cluster().await?;
        let mut fenced = match admin.registered_brokers().await {
            Err(error) if error.kind() == Unsupported => Vec::new(),
            registered => registered?,
        };
        fenced.retain(|broker| cluster.brokers().iter().all(|live| live.id() != broker.id()));
        Ok(Self { cluster, fenced, quorum: admin.describe_quorum().await })
    }

    /// Metadata names any broker as the controller, except in a cluster that has no quorum to ask.
    pub(super) fn controller(&self) -> Option<i32> {
        match &self.quorum {
            Ok(quorum) => Some(quorum.leader()),
            Err(error) if error.kind() == Unsupported => self.cluster.controller(),
            Err(_) => None,
        }
    }

    pub(super) fn voters(&self) -> &[VoterInfo] {
        self.quorum.as_ref().map_or(&[], QuorumInfo::voters)
    }

    /// The voters that have not registered as brokers.
    pub(super) fn other_voters(&self) -> impl Iterator<Item = &VoterInfo> {
        let brokers = || self.cluster.brokers().iter().chain(&self.fenced);
        self.voters().iter().filter(move |voter| brokers().all(|it| it.id() != voter.id()))
    }

    /// What is wrong with the quorum, as far as this user may know.
    pub(super) async fn quorum_problems(&self, admin: &Admin) -> ottla_client::Result<Vec<String>> {
        let mut problems = Vec::new();
        if let Err(error) = &self.quorum
            && ![Authorization, Unsupported].contains(&error.kind())
        {
            problems.push(format!("the controller does not answer: {error}"));
        }
        for voter in self.other_voters() {
            if is_silent(voter) {
                problems.push(format!("voter {} is down", voter.id()));
            } else if self.has_only_brokers(admin).await? {
                problems.push(format!("node {} has not registered as a broker yet", voter.id()));
            }
        }
        Ok(problems)
    }

    /// Every node of Ottla's is a broker. A voter of Apache Kafka's may be a controller alone, and
    /// nothing on the wire tells that from a broker that is still starting.
    async fn has_only_brokers(&self, admin: &Admin) -> ottla_client::Result<bool> {
        let Some(broker) = self.cluster.brokers().first() else { return Ok(true) };
        match admin.broker_settings(broker.id()).await {
            Ok(settings) => Ok(settings.iter().any(|setting| setting.key() == OTTLA_SETTING)),
            Err(error) if error.kind() == Authorization => {
                Ok(self.other_voters().count() < self.voters().len())
            }
            Err(error) => Err(error),
        }
    }
}

pub(super) fn is_silent(voter: &VoterInfo) -> bool {
    voter.silence().is_none_or(|silence| silence > MAX_SILENCE)
}
