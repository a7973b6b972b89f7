//! Drives coordinators: state machines whose logs are the partitions of an internal topic.
//!
//! A coordinator has one thread, and on it a task for each partition that this node leads. That
//! task alone touches its [`Machine`], so there are no locks: requests reach it as messages. When a
//! leadership ends, the machine is dropped with all that waits on it, and the next leader builds
//! its own from the log.

mod alarms;
mod door;
mod driver;
mod groups;
mod load;
mod machine;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use door::Door;
use driver::Driver;
pub(crate) use groups::GroupCoordinator;
use machine::Machine;
use ottla_controller::Image;
use ottla_coordinator::partition_of;
use ottla_ids::{NodeId, TopicId};
use ottla_network::WaitList;
use ottla_protocol::ErrorCode;
use ottla_record::LeaderEpoch;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
pub(crate) use transactions::{Listed, TransactionCoordinator, VerifyError};

use crate::config::CoordinatorKind;
use crate::partitions::Partitions;
use ottla_quorum::Quorum;

/// How long a request waits for the coordinator to notice metadata that the node has already.
const FOLLOW_PATIENCE: Duration = Duration::from_millis(500);

type Mailbox<M> = mpsc::Sender<<M as Machine>::Request>;
/// One for each partition of the topic, or none while it does not exist. `None` if led elsewhere.
type Doors<M> = Vec<Option<Arc<Door<M>>>>;

/// The node that coordinates `key`, if the coordinator's topic exists and that partition is led.
pub(crate) fn coordinator_of(kind: &CoordinatorKind, image: &Image, key: &str) -> Option<NodeId> {
    let partitions = image.topic(kind.topic)?.partitions();
    partitions[partition_of(key, partitions.len())].leader()
}

/// The shards of one coordinator.
struct Shards<M: Machine> {
    node: NodeId,
    partitions: Arc<Partitions>,
    quorum: Quorum,
    shared: Arc<M::Shared>,
    doors: ArcSwap<Doors<M>>,
    /// The position in the metadata log that `doors` stands for.
    followed: WaitList,
}

/// One leadership of one partition.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Term {
    topic: TopicId,
    index: i32,
    epoch: LeaderEpoch,
}

/// A driver at work. Dropping this unloads its shard.
struct Post<M: Machine> {
    term: Term,
    door: Arc<Door<M>>,
    task: AbortHandle,
}

impl<M: Machine> Shards<M> {
    fn new(node: NodeId, partitions: Arc<Partitions>, quorum: Quorum, shared: M::Shared) -> Self {
        let (shared, doors, followed) = (Arc::new(shared), ArcSwap::default(), WaitList::new(-1));
        Self { node, partitions, quorum, shared, doors, followed }
    }

    /// Keeps a driver running for each partition that this node leads. Never returns.
    async fn run(&self) {
        let (mut tasks, mut posts) = (JoinSet::new(), Vec::new());
        let deletions = WaitList::new(-1);
        let mut last_image = Arc::<Image>::default();
        loop {
            let position = self.partitions.position();
            let image = self.partitions.image();
            if !posts.is_empty() && last_image.topics().any(|t| image.topic_by_id(t.id()).is_none())
            {
                // Read anew, since the image may be later than `position`.
                deletions.advance(self.partitions.position() as i64);
            }
            let mut before = std::mem::take(&mut posts).into_iter();
            posts.extend(self.terms(&image).map(|term| {
                let kept = before.next().flatten().filter(|post: &Post<M>| Some(post.term) == term);
                kept.or_else(|| Some(self.appoint(term?, deletions.clone(), &mut tasks)))
            }));
            drop(before);
            let doors = posts.iter().map(|post| post.as_ref().map(|post| post.door.clone()));
            self.doors.store(Arc::new(doors.collect()));
            self.followed.advance(position as i64);
            last_image = image;

            tokio::select! {
                biased;
                Some(Err(ended)) = tasks.join_next() => {
                    if let Ok(panic) = ended.try_into_panic() {
                        std::panic::resume_unwind(panic);
                    }
                }
                _ = self.partitions.reconciled(position + 1) => {}
            }
        }
    }

    /// Returns once this node has given up every shard that had another leader before the call. A
    /// write finds that out by itself, but a node that is cut off would go on answering reads.
    async fn confirm_leaderships(&self) -> Result<(), ErrorCode> {
        let position = self.quorum.newest_position().await;
        let position = position.map_err(|_no_controller| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        self.followed.watch(position as i64).await.map_err(|_closed| ErrorCode::NOT_COORDINATOR)
    }

    /// The way to the shard that holds `key`.
    async fn mailbox_of(&self, key: &str) -> Result<Mailbox<M>, ErrorCode> {
        self.mailbox_at(|count| partition_of(key, count)).await
    }

    /// The way to the shard that `choose` picks, given how many there are.
    async fn mailbox_at(&self, choose: impl Fn(usize) -> usize) -> Result<Mailbox<M>, ErrorCode> {
        let door = |doors: &Doors<M>| match doors.len() {
            0 => None,
            count => doors.get(choose(count))?.clone(),
        };
        let known = door(&self.doors.load());
        let door = match known {
            Some(door) => door,
            None => door(&*self.current_doors().await).ok_or(ErrorCode::NOT_COORDINATOR)?,
        };
        door.enter().await
    }

    /// Puts a request to every shard that this node leads.
    async fn ask_all<T>(
        &self,
        request: impl Fn(oneshot::Sender<T>) -> M::Request,
    ) -> Vec<Result<T, ErrorCode>> {
        let mut answers = Vec::new();
        for door in self.current_doors().await.iter().flatten() {
            answers.push(send(door.enter().await, &request).await);
        }
        futures_util::future::join_all(answers).await
    }

    /// The partition that holds `key` and the node that leads it, if the topic exists.
    fn home_of(image: &Image, key: &str) -> Option<(i32, Option<NodeId>)> {
        let partitions = image.topic(M::TOPIC)?.partitions();
        let index = partition_of(key, partitions.len());
        Some((index as i32, partitions[index].leader()))
    }

    /// A client that has just been told of its coordinator must not be turned away by it.
    async fn current_doors(&self) -> Arc<Doors<M>> {
        let followed = self.followed.watch(self.partitions.position() as i64);
        let _otherwise_the_client_retries = timeout(FOLLOW_PATIENCE, followed).await;
        self.doors.load_full()
    }

    fn terms(&self, image: &Image) -> impl Iterator<Item = Option<Term>> {
        image.topic(M::TOPIC).into_iter().flat_map(|topic| {
            topic.partitions().iter().zip(0..).map(|(partition, index)| {
                let term = Term { topic: topic.id(), index, epoch: partition.leader_epoch() };
                (partition.leader() == Some(self.node)).then_some(term)
            })
        })
    }

    fn appoint(&self, term: Term, deletions: WaitList, tasks: &mut JoinSet<()>) -> Post<M> {
        let door = Arc::new(Door::new());
        let (partitions, shared) = (self.partitions.clone(), self.shared.clone());
        let driver = Driver { term, partitions, shared, door: door.clone(), deletions };
        Post { term, door, task: tasks.spawn(driver.run()) }
    }
}

impl<M: Machine> Drop for Post<M> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Queues a request, and gives the wait for its answer.
async fn send<T, R, F: FnOnce(oneshot::Sender<T>) -> R>(
    mailbox: Result<mpsc::Sender<R>, ErrorCode>,
    request: F,
) -> impl Future<Output = Result<T, ErrorCode>> + use<T, R, F> {
    let (answer, answered) = oneshot::channel();
    let sent = match mailbox {
        Ok(mailbox) => mailbox.send(request(answer)).await.map_err(|_| ErrorCode::NOT_COORDINATOR),
        Err(code) => Err(code),
    };
    async move {
        sent?;
        answered.await.map_err(|_unloaded| ErrorCode::NOT_COORDINATOR)
    }
}
