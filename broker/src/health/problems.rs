//! The health model in words: the node, the cause, and what helps. `/readyz`, the metrics and
//! `ottla cluster health` all show these.

use std::collections::BTreeSet;
use std::fmt;

use ottla_controller::{DirectoryFault, Fault, Image, Partition, ReplicaFault, Topic};
use ottla_ids::{NodeId, Offset};
use ottla_quorum::Quorum;

use super::{own_faults, report};
use crate::config::CoordinatorKind;
use crate::partitions::Partitions;

/// One thing that is wrong with the cluster. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Problem {
    pub(crate) cause: Cause,
    /// `None` if no one node is at fault.
    pub(crate) node: Option<NodeId>,
    /// The topic and the partition, if it is about one replica.
    pub(crate) replica: Option<(String, usize)>,
    pub(crate) message: String,
    pub(crate) advice: String,
}

macro_rules! causes {
    ($($variant:ident = $name:literal,)+) => {
        /// What kind of problem it is. The likelier causes of others come first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Cause {
            $($variant,)+
        }

        impl Cause {
            /// As in the metrics and in `--json`.
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

causes! {
    DiskFailed = "disk_failed",
    DiskHung = "disk_hung",
    DiskFull = "disk_full",
    DiskErrors = "disk_errors",
    DiskSlow = "disk_slow",
    StuckThread = "stuck_thread",
    Unreachable = "unreachable",
    StaleMetadata = "stale_metadata",
    BrokenLink = "broken_link",
    NoController = "no_controller",
    MissingVote = "missing_vote",
    RecordsLost = "records_lost",
    RecordsDamaged = "records_damaged",
    CoordinatorFailed = "coordinator_failed",
    CoordinatorDown = "coordinator_down",
    CleanupPaused = "cleanup_paused",
    NodeDown = "node_down",
    StrayLogs = "stray_logs",
    NoLeader = "no_leader",
    UnderReplicated = "under_replicated",
}

/// Finds the problems as one node sees them.
pub(crate) struct Checker<'a> {
    pub(crate) node: NodeId,
    pub(crate) partitions: &'a Partitions,
    pub(crate) quorum: &'a Quorum,
}

impl Checker<'_> {
    /// Why clients should not be sent to this node.
    pub(crate) fn readiness(&self) -> Vec<Problem> {
        let image = self.partitions.image();
        let is_disabling = |fault: &Fault| match *fault {
            Fault::Replica { topic, index, cause: ReplicaFault::Coordinator } => {
                let partition = image.topic_by_id(topic).and_then(|it| it.partitions().get(index));
                partition.is_some_and(|it| it.leader() == Some(self.node))
            }
            _ => fault.demotes_node(),
        };
        let mut faults = report(self.partitions).evident_faults();
        faults.extend(image.faults(self.node).iter().cloned());
        faults.retain(is_disabling);
        faults.iter().filter_map(|fault| Problem::of(&image, self.node, fault)).collect()
    }

    /// All that Kafka's own APIs cannot show: the nodes' faults, and the state of the coordinators
    /// and the votes.
    pub(crate) fn faults(&self) -> Vec<Problem> {
        let (image, health) = (self.partitions.image(), &self.partitions.health);
        let own = own_faults(self.partitions, &image, self.node);
        let mut problems =
            Vec::from_iter(own.iter().filter_map(|it| Problem::of(&image, self.node, it)));
        problems.extend(self.slow_coordinators(&image));
        if health.is_cut_off() {
            let message = format!("node {} has no answer from a controller", self.node);
            let advice = "check its network, and start the voters that are down; if most have lost \
                their disks, see `ottla cluster recover --help`";
            problems.push(Problem::new(Cause::NoController, self.node, message, advice));
        } else if health.is_withdrawn() {
            problems.extend(Problem::of(&image, self.node, &Fault::StaleMetadata));
        } else {
            // Otherwise this node's metadata may tell of what is long over.
            for node in image.brokers().map(|broker| broker.id()) {
                problems.extend(
                    image.faults(node).iter().filter_map(|it| Problem::of(&image, node, it)),
                );
            }
            problems.extend(self.missing_votes(&image));
            problems.extend(leaderless_coordinators(&image));
            problems.extend(paused_cleanup(&image));
        }
        problems.sort();
        problems.dedup();
        problems
    }

    /// [`Self::faults`], and what a client works out for itself from Metadata. It looks at every
    /// partition.
    pub(crate) fn cluster(&self) -> Vec<Problem> {
        let (image, mut problems) = (self.partitions.image(), self.faults());
        let voters =
            self.quorum.listed_voters().into_iter().filter(|&it| image.broker(it).is_none());
        let fenced = image.brokers().filter(|it| it.is_fenced()).map(|it| it.id());
        for node in voters.chain(fenced) {
            let advice = format!(
                "start it, or run `ottla cluster decommission {node}` if it is gone for good"
            );
            problems.push(Problem::new(
                Cause::NodeDown,
                node,
                format!("node {node} is down or still starting"),
                advice,
            ));
        }
        // The metadata knows only of whole logs that could be adopted.
        let own = (!self.partitions.strays().is_empty()).then_some(self.node);
        for node in BTreeSet::from_iter(image.nodes_with_strays().chain(own)) {
            let message = format!("node {node} has set logs aside");
            problems.push(Problem::new(
                Cause::StrayLogs,
                node,
                message,
                "see `ottla cluster strays`",
            ));
        }
        let is_offline = |topic: &Topic, index: usize, it: &Partition| {
            // The controller is not told of a sole replica.
            let is_lost_here =
                || self.partitions.by_id(topic.id()).is_some_and(|it| it.is_offline(index as i32));
            it.leader().is_none() || (it.replicas() == [self.node] && is_lost_here())
        };
        let is_short = |_: &Topic, _, it: &Partition| {
            it.replicas()
                .iter()
                .any(|node| !it.isr().contains(node) && it.adding().all(|new| new != *node))
        };
        let advice = "run `ottla cluster health` to see which replicas are missing";
        if let Some(some) = some_partitions(image.topics().map(|it| &**it), is_offline) {
            problems.push(Problem::new(
                Cause::NoLeader,
                None,
                format!("there is no leader for {some}"),
                advice,
            ));
        }
        if let Some(some) = some_partitions(image.topics().map(|it| &**it), is_short) {
            let message = format!("a replica is out of the ISR of {some}");
            problems.push(Problem::new(Cause::UnderReplicated, None, message, advice));
        }
        problems
    }

    fn slow_coordinators(&self, image: &Image) -> Vec<Problem> {
        let slow = self.partitions.health.shards.slow_to_load();
        let problem = |kind: &CoordinatorKind| {
            let topic = image.topic(kind.topic)?;
            let is_slow = |_: &Topic, index, _: &Partition| {
                slow.iter().any(|it| (it.topic, it.index as usize) == (topic.id(), index))
            };
            let some = some_partitions([&**topic], is_slow)?;
            let message = format!("node {} has yet to load the coordinator of {some}", self.node);
            let advice = format!(
                "a load waits until the ISR is at its minimum: see `ottla topic describe {}`",
                kind.topic
            );
            Some(Problem::new(Cause::CoordinatorDown, self.node, message, advice))
        };
        CoordinatorKind::ALL.iter().copied().filter_map(problem).collect()
    }

    /// A node that has lost its disk is up, but is not the voter that it was until it has caught up.
    fn missing_votes(&self, image: &Image) -> Vec<Problem> {
        let voters = self.quorum.voters();
        let lacks_vote = |&node: &NodeId| {
            image.broker(node).filter(|it| it.is_active()).is_some_and(|broker| {
                !voters.iter().any(|it| it.0 == node && broker.directories().contains(&it.1))
            })
        };
        let problem = |node| {
            let message = format!("node {node} is listed as a voter, but has no vote");
            let advice = "it gains one once it has the metadata, if the controller's \
                controller.quorum.voters lists it too: see `ottla cluster describe`";
            Problem::new(Cause::MissingVote, node, message, advice)
        };
        self.quorum.listed_voters().into_iter().filter(lacks_vote).map(problem).collect()
    }
}

impl Problem {
    fn new(
        cause: Cause,
        node: impl Into<Option<NodeId>>,
        message: String,
        advice: impl Into<String>,
    ) -> Self {
        Self { cause, node: node.into(), replica: None, message, advice: advice.into() }
    }

    /// `None` if the fault is about a replica that is gone, or follows from another.
    pub(super) fn of(image: &Image, node: NodeId, fault: &Fault) -> Option<Self> {
        // With the usual three replicas, only a fourth node can take this one's.
        let or_retire = match image.brokers().count() {
            ..=1 => String::new(),
            2..=3 => ", or replace the disk or the machine and run `ottla serve` there".to_owned(),
            4.. => format!(", or run `ottla cluster decommission {node}`"),
        };
        let mut replica = None;
        // A hung disk can hold up the thread that answers the other nodes' probes.
        let is_hung = |node| image.has_directory_fault(node, DirectoryFault::Hung);
        let (cause, what, advice) = match fault {
            Fault::Unreachable | Fault::BrokenLink { .. } if is_hung(node) => return None,
            Fault::BrokenLink { to } if is_hung(*to) => return None,
            Fault::Directory { cause, path, .. } => {
                let (cause, state, advice) = match cause {
                    DirectoryFault::Slow => (
                        Cause::DiskSlow,
                        "is far slower than those of the other nodes",
                        format!("find what else uses the disk{or_retire}"),
                    ),
                    DirectoryFault::Full => (
                        Cause::DiskFull,
                        "is full",
                        "free space on it, or delete whole segments with `ottla topic trim`".to_owned(),
                    ),
                    DirectoryFault::WriteErrors => (
                        Cause::DiskErrors,
                        "keeps refusing writes",
                        "the node's log has the error: check the device, its mount, the permissions and `ulimit -n`".to_owned(),
                    ),
                    DirectoryFault::Hung => (
                        Cause::DiskHung,
                        "does not answer",
                        format!("check the device and its mount{or_retire}"),
                    ),
                    DirectoryFault::Failed => (
                        Cause::DiskFailed,
                        "has failed",
                        format!("repair it and restart the node{or_retire}"),
                    ),
                };
                (cause, format!("the disk of {path:?} {state}"), advice)
            }
            Fault::StuckThread => (
                Cause::StuckThread,
                "a thread is stuck".to_owned(),
                "check its disks, and restart it if they are well; its /livez names the thread".to_owned(),
            ),
            Fault::StaleMetadata => (
                Cause::StaleMetadata,
                "its metadata is out of date".to_owned(),
                "check its first data directory, and that the controller can connect to the address \
                 in `ottla cluster describe`".to_owned(),
            ),
            Fault::Unreachable => (
                Cause::Unreachable,
                "its links to the other nodes fail".to_owned(),
                "check its firewall, its MTU and its --cluster-advertise".to_owned(),
            ),
            Fault::BrokenLink { to } => (
                Cause::BrokenLink,
                format!("it cannot exchange data with node {to}"),
                "check the firewalls and the MTU between the two".to_owned(),
            ),
            Fault::Replica { topic, index, cause } => {
                let topic = image.topic_by_id(*topic)?;
                topic.partitions().get(*index).filter(|it| it.replicas().contains(&node))?;
                replica = Some((topic.name().to_string(), *index));
                describe_replica(topic.name(), *index, cause)
            }
        };
        Some(Self { replica, ..Self::new(cause, node, format!("node {node}: {what}"), advice) })
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.advice)
    }
}

fn describe_replica(topic: &str, index: usize, fault: &ReplicaFault) -> (Cause, String, String) {
    let ReplicaFault::Damaged { offsets, has_no_whole_copy } = fault else {
        let advice =
            "its log says why; discard any lost records, or else repair the cause and restart it";
        let what = format!("it cannot load the coordinator of {topic}-{index}");
        return (Cause::CoordinatorFailed, what, advice.to_owned());
    };
    let range = |&(first, end): &(Offset, Offset)| match end.get() - 1 {
        last if last > first.get() => format!("{first} to {last}"),
        _ => first.to_string(),
    };
    let is_one = matches!(offsets[..], [(first, end)] if end.get() - first.get() <= 1);
    let (noun, offsets) = (if is_one { "offset" } else { "offsets" }, offsets.iter().map(range));
    let offsets = Vec::from_iter(offsets).join(", ");
    let what = format!("its copy of {topic}-{index} is damaged at {noun} {offsets}");
    if *has_no_whole_copy {
        let advice = format!(
            "restore the partition from a backup, or discard those records with \
             `ottla topic discard-damaged {topic} --partition {index}`"
        );
        (Cause::RecordsLost, format!("{what}, and no replica has them whole"), advice)
    } else {
        let advice =
            format!("it heals once another replica answers: see `ottla topic describe {topic}`");
        (Cause::RecordsDamaged, what, advice)
    }
}

fn leaderless_coordinators(image: &Image) -> impl Iterator<Item = Problem> {
    CoordinatorKind::ALL.iter().filter_map(|kind| {
        let some =
            some_partitions([&**image.topic(kind.topic)?], |_, _, it| it.leader().is_none())?;
        let message = format!("there is no leader, and so no coordinator, for {some}");
        let advice = format!("start the replicas that `ottla topic describe {}` names", kind.topic);
        Some(Problem::new(Cause::CoordinatorDown, None, message, advice))
    })
}

fn paused_cleanup(image: &Image) -> Option<Problem> {
    let message = "retention and compaction are paused, as they are after a recovery or a restore of the metadata";
    let advice =
        "check each topic's retention and cleanup.policy, and run `ottla cluster resume-cleanup`";
    image
        .is_cleanup_paused()
        .then(|| Problem::new(Cause::CleanupPaused, None, message.to_owned(), advice))
}

/// Names the first partition that is wanted, and counts the others.
fn some_partitions<'a>(
    topics: impl IntoIterator<Item = &'a Topic>,
    is_wanted: impl Fn(&Topic, usize, &Partition) -> bool,
) -> Option<String> {
    let all = topics.into_iter().flat_map(|topic| {
        topic.partitions().iter().enumerate().map(move |(index, it)| (topic, index, it))
    });
    let mut wanted = all.filter(|&(topic, index, it)| is_wanted(topic, index, it));
    let (topic, index, _) = wanted.next()?;
    Some(match wanted.count() {
        0 => format!("{}-{index}", topic.name()),
        others => format!("{}-{index} and {others} more", topic.name()),
    })
}
