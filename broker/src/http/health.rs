//! The health checks. Each gives its objections, one line each; none means that all is well.

use std::time::Duration;

use futures_util::future::join_all;
use ottla_controller::{Broker, Image};
use ottla_ids::{DirectoryId, NodeId};
use ottla_network::Pulse;
use tokio::time::timeout;

use super::Vitals;
use crate::health::{Checker, Problem};

/// A loop that takes this long over one turn is stuck, not busy.
const TURN_TIMEOUT: Duration = Duration::from_secs(5);

/// While the node starts, long turns are honest work, and only this thread's answer counts.
pub(super) async fn liveness(vitals: &Vitals) -> Vec<String> {
    let Some(serving) = vitals.serving.get() else { return Vec::new() };
    stuck(serving.processors.iter().chain(&serving.event_loops), TURN_TIMEOUT).await
}

pub(super) fn readiness(vitals: &Vitals) -> Vec<String> {
    if vitals.is_stopping() {
        return vec!["stopping".to_owned()];
    }
    let Some(partitions) = vitals.partitions() else {
        return vec![
            "recovering: loading the metadata; if that lasts, the node's log says what it waits for"
                .to_owned(),
        ];
    };
    let mut objections = Vec::new();
    if vitals.serving.get().is_none() {
        let (done, total) = partitions.opening.get();
        objections.push(format!("recovering: {done} of {total} logs are open"));
    } else if vitals.has_quorum_stopped() {
        objections.push("the metadata quorum has stopped".to_owned());
    } else if partitions.image().broker(vitals.config.node_id).is_none_or(Broker::is_fenced) {
        objections.push("fenced: the controller has not heard from this node".to_owned());
    }
    objections
        .extend(vitals.checker().iter().flat_map(Checker::readiness).map(|it| it.to_string()));
    objections
}

/// Readiness, and all else that this node knows to be wrong anywhere in the cluster.
pub(super) fn cluster(vitals: &Vitals) -> Vec<String> {
    let own = readiness(vitals);
    let problems = vitals.checker().map(|it| it.cluster()).unwrap_or_default();
    let others = problems.iter().map(Problem::to_string).filter(|it| !own.contains(it));
    own.iter().cloned().chain(others).collect()
}

/// Readiness, and what the cluster would lose if this node stopped now.
pub(super) fn restart_safety(vitals: &Vitals) -> Vec<String> {
    let mut objections = readiness(vitals);
    let Some((quorum, partitions)) =
        vitals.recovering.get().filter(|_| vitals.serving.get().is_some())
    else {
        return objections;
    };
    let image = partitions.image();
    if vitals.controller().is_none() {
        objections.push("the cluster has no controller".to_owned());
    }
    if !has_quorum_without(vitals.config.node_id, &quorum.voters(), &image) {
        objections.push("without this node the metadata has no quorum".to_owned());
    }
    let mut at_min_isr = depending_on(vitals.config.node_id, &image);
    if let Some((topic, index)) = at_min_isr.next() {
        objections.push(format!(
            "without this node {} partitions are below min.insync.replicas, such as {topic}-{index}",
            1 + at_min_isr.count()
        ));
    }
    objections
}

async fn stuck(loops: impl Iterator<Item = &Pulse>, limit: Duration) -> Vec<String> {
    let checks = loops.map(|pulse| async move {
        let turn = timeout(limit, pulse.turn()).await;
        let limit = humantime::format_duration(limit);
        turn.is_err().then(|| format!("thread {} has been stuck for {limit}", pulse.name()))
    });
    join_all(checks).await.into_iter().flatten().collect()
}

/// Whether the other voters that are up are a majority.
fn has_quorum_without(node: NodeId, voters: &[(NodeId, DirectoryId)], image: &Image) -> bool {
    // A node that has lost its disk is up, but is no longer the voter that it was.
    let is_up = |&&(voter, directory): &&(NodeId, DirectoryId)| {
        image
            .broker(voter)
            .is_some_and(|it| it.is_active() && it.directories().contains(&directory))
    };
    voters.iter().filter(|(voter, _)| *voter != node).filter(is_up).count() > voters.len() / 2
}

/// The partitions whose ISR would fall below `min.insync.replicas` without `node`.
fn depending_on(node: NodeId, image: &Image) -> impl Iterator<Item = (&str, usize)> {
    image.topics().flat_map(move |topic| {
        let (min, all) = (image.min_isr(topic), topic.partitions().iter().enumerate());
        all.filter(move |(_, it)| {
            it.isr().contains(&node) && it.isr().len() <= it.effective_min_isr(min)
        })
        .map(|(index, _)| (&**topic.name(), index))
    })
}

#[cfg(test)]
mod tests {
    use ottla_controller::{ClusterId, Decision, Delta, FormatLevel, Registration};
    use ottla_network::Host;

    use super::*;

    #[test]
    fn a_node_that_has_lost_its_disk_does_not_count_as_a_voter_that_is_up() {
        fn commit<T>(image: &mut Image, command: impl FnOnce(&Image) -> Decision<T>) -> T {
            let Decision { records, reply } = command(image);
            image.replay(&records, &mut Delta::default()).unwrap();
            reply
        }
        let start = |image: &mut Image, node, directory| {
            let registration = Registration {
                node,
                rack: None,
                endpoints: Vec::new(),
                directories: vec![directory],
                cluster_endpoint: None,
                clean_epoch: None,
                min_isr: 1,
                unclean_election: false,
            };
            let epoch = commit(image, |it| it.register_broker(registration));
            commit(image, |it| it.unfence_broker(node, epoch));
        };
        let voters = [1, 2, 3].map(|it| (NodeId::new(it), DirectoryId::from_bytes([it as u8; 16])));
        let mut image = Image::default();
        commit(&mut image, |it| it.found_cluster(ClusterId::ZERO, FormatLevel::CURRENT));
        voters.iter().for_each(|&(node, directory)| start(&mut image, node, directory));
        assert!(has_quorum_without(voters[0].0, &voters, &image));

        start(&mut image, voters[2].0, DirectoryId::from_bytes([9; 16]));

        assert!(!has_quorum_without(voters[0].0, &voters, &image));
    }

    #[tokio::test]
    async fn a_stuck_thread_is_named_until_it_turns_again() {
        let (blocked, is_blocked) = tokio::sync::oneshot::channel();
        let (release, released) = std::sync::mpsc::channel();
        let main = async move {
            blocked.send(()).unwrap();
            released.recv().unwrap();
            std::future::pending().await
        };
        let thread = Host::real().spawn("slow", main).unwrap();
        let loops = [thread.pulse()];
        is_blocked.await.unwrap();
        let objections = stuck(loops.iter(), Duration::from_millis(10)).await;
        assert_eq!(objections, ["thread slow has been stuck for 10ms"]);

        release.send(()).unwrap();
        assert_eq!(stuck(loops.iter(), Duration::from_secs(60)).await, [""; 0]);
    }
}
