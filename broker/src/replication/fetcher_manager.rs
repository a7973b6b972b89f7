//! Shares the partitions that this node follows out among threads, and on each among connections.
//!
//! For each data directory, a thread has up to two connections to each leader. One is for replicas
//! in the ISR, which writes with acks=all wait for. The other is for replicas that are catching up,
//! whose large and cold reads would delay those. A fetcher waits while its disk rolls a segment, so
//! directories share none: one that hangs would stop the copying to all.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::{io, panic};

use ottla_controller::{Image, TopicDelta};
use ottla_ids::{BrokerEpoch, NodeId, TopicId};
use ottla_network::{Host, Pulse, Thread};
use ottla_peer::Peers;
use ottla_quorum::MetadataChange;
use tokio::task::{AbortHandle, JoinSet};

use super::fetcher::{FetcherContext, FetcherControl, Followed, ReplicaFetcher};
use crate::config::{Config, is_internal};
use crate::partitions::{HostedTopic, Partition, PartitionId, Partitions, Space};

/// The threads that copy from leaders. Dropping it stops them without waiting.
pub(crate) struct ReplicaFetchers(Vec<Thread>);

/// Keeps the fetchers of one thread in step with the metadata, at the cost of what has changed.
#[doc(alias = "ReplicaFetcherManager")]
struct FetcherManager {
    context: Arc<FetcherContext>,
    thread: usize,
    threads: usize,
    /// The partitions that this thread follows.
    routes: BTreeMap<PartitionId, (Route, Arc<Partition>)>,
    fetchers: BTreeMap<Route, Running>,
    tasks: JoinSet<Infallible>,
}

/// Which of a thread's fetchers a partition belongs to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    leader: NodeId,
    /// Its place in `log.dirs`.
    directory: usize,
    is_catching_up: bool,
}

/// A fetcher at work. Dropping this stops it.
struct Running {
    control: Arc<FetcherControl>,
    partitions: usize,
    ends: Ends,
    task: AbortHandle,
}

/// When either end of a connection has been away, the connection may be dead with no sign of it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Ends {
    leader_broker_epoch: Option<BrokerEpoch>,
    is_follower_fenced: bool,
}

impl ReplicaFetchers {
    /// Starts `num.replica.fetchers` threads.
    pub(crate) fn start(
        host: &Host,
        config: &Arc<Config>,
        partitions: &Arc<Partitions>,
        peers: &Peers,
        broker_epoch: BrokerEpoch,
    ) -> io::Result<Self> {
        let threads = config.replica_fetchers(&partitions.image());
        let context =
            FetcherContext::new(partitions.clone(), config.clone(), peers.clone(), broker_epoch);
        let context = Arc::new(context);
        let start = |thread| {
            let manager = FetcherManager {
                context: context.clone(),
                thread,
                threads,
                routes: BTreeMap::new(),
                fetchers: BTreeMap::new(),
                tasks: JoinSet::new(),
            };
            host.spawn(&format!("fetcher-{thread}"), async { match manager.run().await {} })
        };
        (0..threads).map(start).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn pulses(&self) -> impl Iterator<Item = Pulse> {
        self.0.iter().map(Thread::pulse)
    }

    /// Jobs that are on the pools go on.
    pub(crate) async fn stop(self) {
        for thread in self.0 {
            thread.stop().await;
        }
    }
}

impl FetcherManager {
    async fn run(mut self) -> Infallible {
        let mut changes = self.context.partitions.subscribe();
        loop {
            tokio::select! {
                biased;
                Some(Err(ended)) = self.tasks.join_next() => {
                    if let Ok(panic) = ended.try_into_panic() {
                        panic::resume_unwind(panic);
                    }
                }
                change = changes.next() => self.apply(&change),
            }
        }
    }

    fn apply(&mut self, MetadataChange { image, delta, .. }: &MetadataChange) {
        for (id, change) in delta.topics() {
            let topic = self.context.partitions.by_id(id);
            let indexes: Vec<_> = match (change, &topic) {
                (TopicDelta::Partitions(indexes), _) => {
                    indexes.iter().map(|&it| it as i32).collect()
                }
                (TopicDelta::Whole, Some(topic)) => {
                    (0..topic.metadata().partitions().len() as i32).collect()
                }
                (TopicDelta::Whole, None) => self.followed_of(id).collect(),
            };
            for index in indexes {
                self.reroute(image, PartitionId { topic: id, index }, topic.as_deref());
            }
        }
        let node = self.context.config.node_id;
        self.fetchers.retain(|_, fetcher| fetcher.partitions > 0);
        for (route, fetcher) in &mut self.fetchers {
            let ends = Ends::of(image, route.leader, node);
            if std::mem::replace(&mut fetcher.ends, ends) != ends {
                fetcher.control.reconnect();
            }
        }
    }

    fn followed_of(&self, topic: TopicId) -> impl Iterator<Item = i32> {
        let [first, last] = [0, i32::MAX].map(|index| PartitionId { topic, index });
        self.routes.range(first..=last).map(|(id, _)| id.index)
    }

    /// Gives the partition to the fetcher that should have it, if one of this thread's should.
    fn reroute(&mut self, image: &Image, id: PartitionId, topic: Option<&HostedTopic>) {
        let wanted = topic.and_then(|topic| {
            let partition = topic.partition(id.index).ok()?;
            Some((self.route_of(topic, partition)?, partition, topic))
        });
        if let Some(((route, partition), (wanted_route, wanted, _))) =
            self.routes.get(&id).zip(wanted)
            && *route == wanted_route
            && Arc::ptr_eq(partition, wanted)
        {
            return;
        }
        if let Some((route, _)) = self.routes.remove(&id) {
            let fetcher = self.fetcher(image, route);
            fetcher.partitions -= 1;
            fetcher.control.set(id, None);
        }
        if let Some((route, partition, topic)) = wanted {
            let space = if is_internal(topic.name()) { Space::Reserve } else { Space::Ordinary };
            let fetcher = self.fetcher(image, route);
            fetcher.partitions += 1;
            fetcher.control.set(id, Some(Followed { partition: partition.clone(), space }));
            self.routes.insert(id, (route, partition.clone()));
        }
    }

    /// `None` if this node does not follow the partition, or does so on another thread.
    fn route_of(&self, topic: &HostedTopic, partition: &Partition) -> Option<Route> {
        let index = partition.id().index as usize;
        let (assigned, node) = (&topic.metadata().partitions()[index], self.context.config.node_id);
        let leader = assigned.leader().filter(|&leader| leader != node)?;
        let thread =
            thread_of(topic.id(), index, assigned.replication_factor(), leader, self.threads);
        (thread == self.thread).then(|| Route {
            leader,
            directory: self.context.directory_of(partition),
            is_catching_up: !assigned.isr().contains(&node),
        })
    }

    fn fetcher(&mut self, image: &Image, route: Route) -> &mut Running {
        self.fetchers.entry(route).or_insert_with(|| {
            let control = Arc::<FetcherControl>::default();
            let number = 2 * (route.directory * self.threads + self.thread) as u32
                + u32::from(route.is_catching_up);
            let fetcher =
                ReplicaFetcher::new(self.context.clone(), control.clone(), route.leader, number);
            let ends = Ends::of(image, route.leader, self.context.config.node_id);
            Running { control, partitions: 0, ends, task: self.tasks.spawn(fetcher.run()) }
        })
    }
}

/// Leaders take turns within a topic, so the index alone would give all of one leader's partitions
/// to one thread if there were as many threads as replicas. Each turn moves on by one thread
/// instead.
fn thread_of(
    topic: TopicId,
    index: usize,
    replicas: usize,
    leader: NodeId,
    threads: usize,
) -> usize {
    let [.., of_topic] = topic.to_bytes();
    (usize::from(of_topic) + index / replicas.max(1) + leader.get() as usize) % threads
}

impl Ends {
    fn of(image: &Image, leader: NodeId, follower: NodeId) -> Self {
        Self {
            leader_broker_epoch: image.broker(leader).map(|broker| broker.epoch()),
            is_follower_fenced: image.broker(follower).is_some_and(|broker| broker.is_fenced()),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_leaders_partitions_spread_evenly_over_any_number_of_threads() {
        for (threads, leader) in (1..=4).flat_map(|threads| [(threads, 0), (threads, 2)]) {
            let mut loads = vec![0; threads];
            for index in (leader..36).step_by(3) {
                let leader = NodeId::new(leader as i32);
                loads[thread_of(TopicId::from_bytes([7; 16]), index, 3, leader, threads)] += 1;
            }
            assert_eq!(loads, vec![12 / threads; threads]);
        }
    }
}
