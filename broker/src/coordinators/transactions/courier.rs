//! Brings a decided transaction's markers to the leaders of its partitions, however long that takes.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use ottla_controller::Image;
use ottla_coordinator::transaction::Ending;
use ottla_ids::NodeId;
use ottla_protocol::{ErrorCode, Str};
use ottla_record::Decision;
use tokio::time::timeout;

use super::wire::{self, Call, Markers, Target};
use super::{Links, Scribe};
use ottla_quorum::Quorum;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Courier {
    pub(super) node: NodeId,
    pub(super) quorum: Quorum,
    pub(super) links: Links,
    pub(super) scribe: Scribe,
}

impl Courier {
    /// Returns once each marker is committed, or can never be.
    pub(super) async fn deliver(&self, mut ending: Ending, coordinator_epoch: i32) {
        let (partitions, mut pause) = (&self.scribe.partitions, FIRST_PAUSE);
        loop {
            self.drop_deleted(&mut ending.partitions).await;
            let position = partitions.position();
            let (by_leader, leaderless) = sort(&partitions.image(), &ending.partitions);
            let calls = by_leader.iter().flat_map(|(&leader, targets)| {
                targets.chunks(wire::MAX_PARTITIONS).map(move |targets| (leader, targets))
            });
            let sending =
                calls.map(|(to, targets)| self.send(to, targets, &ending, coordinator_epoch));
            let failed = join_all(Vec::from_iter(sending)).await;
            ending.partitions = failed.into_iter().flatten().chain(leaderless).collect();
            if ending.partitions.is_empty() {
                return;
            }
            let _either_may_help = timeout(pause, partitions.reconciled(position + 1)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// A new coordinator may not yet have heard of a topic that the old one had, so a partition
    /// counts as deleted only by the newest metadata.
    async fn drop_deleted(&self, targets: &mut Vec<(Str, i32)>) {
        let partitions = &self.scribe.partitions;
        let image = partitions.image();
        if targets.iter().any(|it| find(&image, it).is_none())
            && let Ok(newest) = self.quorum.newest_position().await
            && partitions.reconciled(newest).await.is_ok()
        {
            let image = partitions.image();
            targets.retain(|it| find(&image, it).is_some());
        }
    }

    /// Gives the targets that have to be tried again.
    async fn send(
        &self,
        leader: NodeId,
        targets: &[Target],
        ending: &Ending,
        coordinator_epoch: i32,
    ) -> Vec<(Str, i32)> {
        let markers = Markers {
            producer: (ending.producer.id.get(), ending.producer.epoch),
            commits: ending.decision == Decision::Commit,
            coordinator_epoch,
            decided_at: ending.decided_at.get(),
            targets: targets.to_vec(),
        };
        let codes: Vec<i16> = match leader == self.node {
            true => self.scribe.write_all(&markers).await,
            false => self.links.call(leader, &Call::Mark(markers)).await.unwrap_or_default(),
        };
        // The last two mean that the producer, or a newer coordinator, has got past this marker.
        let done = [
            ErrorCode::NONE,
            ErrorCode::INVALID_PRODUCER_EPOCH,
            ErrorCode::TRANSACTION_COORDINATOR_FENCED,
        ];
        let is_done = |place| codes.get(place).is_some_and(|&it| done.contains(&ErrorCode(it)));
        let left = targets.iter().enumerate().filter(|&(place, _)| !is_done(place));
        left.map(|(_, target)| (Str::copy_of(&target.topic), target.index)).collect()
    }
}

type ByLeader = BTreeMap<NodeId, Vec<Target>>;

/// Also gives those that have no leader.
fn sort(image: &Image, partitions: &[(Str, i32)]) -> (ByLeader, Vec<(Str, i32)>) {
    let (mut by_leader, mut leaderless) = (ByLeader::new(), Vec::new());
    for named @ (topic, index) in partitions {
        match find(image, named).and_then(|it| Some((it.leader()?, it.leader_epoch().get()))) {
            Some((leader, leader_epoch)) => {
                let target = Target { topic: topic.to_string(), index: *index, leader_epoch };
                by_leader.entry(leader).or_default().push(target);
            }
            None => leaderless.push(named.clone()),
        }
    }
    (by_leader, leaderless)
}

fn find<'a>(
    image: &'a Image,
    (topic, index): &(Str, i32),
) -> Option<&'a ottla_controller::Partition> {
    image.topic(topic)?.partitions().get(usize::try_from(*index).ok()?)
}
