//! The health checks. Each gives its objections, one line each; none means that all is well.

use std::time::Duration;

use futures_util::future::join_all;
use ottla_controller::Image;
use ottla_network::Pulse;
use ottla_replication::NodeId;
use tokio::time::timeout;

use super::Vitals;
use crate::partitions::Partitions;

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
        return vec!["recovering: loading the metadata".to_owned()];
    };
    let mut objections = Vec::new();
    if vitals.serving.get().is_none() {
        let (done, total) = partitions.opening.get();
        objections.push(format!("recovering: {done} of {total} logs are open"));
    } else if !vitals.is_controller() {
        objections.push("the metadata quorum has stopped".to_owned());
    }
    for folder in partitions.folders() {
        let path = folder.storage.path();
        if folder.is_failed() {
            objections.push(format!("the disk of {path:?} has failed"));
        } else if folder.is_full() {
            objections.push(format!("the disk of {path:?} is full"));
        }
    }
    objections
}

/// Readiness, and what the cluster would lose if this node stopped now.
pub(super) fn restart_safety(vitals: &Vitals) -> Vec<String> {
    let mut objections = readiness(vitals);
    let Some(partitions) = vitals.partitions().filter(|_| vitals.serving.get().is_some()) else {
        return objections;
    };
    let image = partitions.image();
    // It takes three for the others to be a majority.
    if image.brokers().len() < 3 {
        objections.push("without this node the metadata has no quorum".to_owned());
    }
    let mut needy = depending_on(vitals.config.node_id, &image, partitions);
    if let Some((topic, index)) = needy.next() {
        objections.push(format!(
            "without this node {} partitions are below min.insync.replicas, such as {topic}-{index}",
            1 + needy.count()
        ));
    }
    objections
}

async fn stuck(loops: impl Iterator<Item = &Pulse>, patience: Duration) -> Vec<String> {
    let checks = loops.map(|pulse| async move {
        let turn = timeout(patience, pulse.turn()).await;
        turn.is_err().then(|| format!("thread {} has been stuck for {patience:?}", pulse.name()))
    });
    join_all(checks).await.into_iter().flatten().collect()
}

/// The partitions that have no in-sync replica to spare, if that is `node`.
fn depending_on<'a>(
    node: NodeId,
    image: &'a Image,
    partitions: &'a Partitions,
) -> impl Iterator<Item = (&'a str, usize)> {
    let topics = image.topics().filter_map(|topic| Some((topic, partitions.by_id(topic.id())?)));
    topics.flat_map(move |(topic, hosted)| {
        let min_isr = hosted.config().min_insync_replicas;
        let all = topic.partitions().iter().enumerate();
        all.filter(move |(_, it)| it.isr().contains(&node) && it.isr().len() <= min_isr)
            .map(|(index, _)| (&**topic.name(), index))
    })
}

#[cfg(test)]
mod tests {
    use ottla_network::Host;

    use super::*;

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
