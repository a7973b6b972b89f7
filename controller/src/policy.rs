//! The settings on which leaders and the controller must agree, and so are read from the image.

use crate::{Broker, Image, Topic};

const MIN_ISR: &str = "min.insync.replicas";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";
/// The cluster setting that keeps retention and compaction from deleting. A recovery sets it.
pub const CLEANUP_PAUSED: &str = "log.cleanup.paused";

impl Image {
    /// The topic's `min.insync.replicas`: its own, else the cluster's, else the highest that any
    /// broker was started with. See also
    /// [`effective_min_isr`](crate::Partition::effective_min_isr).
    ///
    /// A leader that used a lower value would commit records that the eligible replicas lack.
    pub fn min_isr(&self, topic: &Topic) -> usize {
        // A value that only a newer release can read asks for all replicas, and never for too few.
        let set = self.setting(topic, MIN_ISR).map(|text| text.parse().unwrap_or(usize::MAX));
        set.unwrap_or_else(|| self.registered_defaults().0).max(1)
    }

    /// The topic's `unclean.leader.election.enable`: its own, else the cluster's, else whether
    /// every broker was started with it.
    pub fn allows_unclean_election(&self, topic: &Topic) -> bool {
        let set = self.setting(topic, UNCLEAN_ELECTION);
        set.map_or_else(|| self.registered_defaults().1, |text| text.eq_ignore_ascii_case("true"))
    }

    /// Whether [`CLEANUP_PAUSED`] is set for the cluster, to anything but `false`.
    pub fn is_cleanup_paused(&self) -> bool {
        let set = self.cluster_settings().get(CLEANUP_PAUSED);
        set.is_some_and(|text| !text.trim().eq_ignore_ascii_case("false"))
    }

    /// Where brokers differ, the more careful one decides.
    pub(crate) fn registered_defaults(&self) -> (usize, bool) {
        let all = || self.brokers().map(|broker: &Broker| &broker.registration);
        let min_isr = all().map(|it| it.min_isr).max().unwrap_or(1);
        (min_isr, all().all(|it| it.unclean_election))
    }

    fn setting<'a>(&'a self, topic: &'a Topic, name: &str) -> Option<&'a str> {
        let text = topic.settings.get(name).or_else(|| self.cluster_settings().get(name));
        // As Java trims, and so as the broker did when it checked the value.
        text.map(|text| text.trim_matches(|char| char <= ' '))
    }
}
