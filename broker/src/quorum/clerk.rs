//! Decides this node's commands, one at a time, and takes their records to the leader.
//!
//! Records travel with the position of the image that they were decided against, and are committed
//! at that position or not at all. So a command is never serialized, and can be decided again.

use std::sync::Arc;
use std::time::Duration;

use ottla_controller::{Decision, Image, Record};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::QuorumError;
use super::desk::{self, COMMIT_TIMEOUT};
use super::engine::Records;
use super::link::{CallError, Link};
use super::seat::Seat;
use super::wire::{Request, Verdict};

/// How long a command is tried again. It outlasts several elections.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(25);
/// How long to wait for a leader's entries before asking again who leads.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Command {
    work: Box<dyn Work>,
    deadline: Instant,
}

trait Work: Send {
    fn decide(&mut self, image: &Image) -> Vec<Record>;
    fn is_awaited(&self) -> bool;
    /// On success, gives the caller the reply of the last decision.
    fn finish(self: Box<Self>, outcome: Result<(), QuorumError>);
}

struct Typed<F, T> {
    decide: F,
    reply: Option<T>,
    caller: oneshot::Sender<Result<T, QuorumError>>,
}

impl Command {
    /// The receiver closes if the quorum stops.
    pub(super) fn new<T: Send + 'static>(
        decide: impl Fn(&Image) -> Decision<T> + Send + 'static,
    ) -> (Self, oneshot::Receiver<Result<T, QuorumError>>) {
        let (caller, answered) = oneshot::channel();
        let work = Box::new(Typed { decide, reply: None, caller });
        (Self { work, deadline: Instant::now() + PATIENCE }, answered)
    }
}

impl<F: Fn(&Image) -> Decision<T> + Send, T: Send> Work for Typed<F, T> {
    fn decide(&mut self, image: &Image) -> Vec<Record> {
        let Decision { records, reply } = (self.decide)(image);
        self.reply = Some(reply);
        records
    }

    fn is_awaited(&self) -> bool {
        !self.caller.is_closed()
    }

    fn finish(self: Box<Self>, outcome: Result<(), QuorumError>) {
        let Self { reply, caller, .. } = *self;
        let reply = outcome.map(|()| reply.expect("only a decision succeeds"));
        // The caller may have stopped waiting, and then nobody needs the answer.
        drop(caller.send(reply));
    }
}

pub(super) struct Clerk {
    seat: Arc<Seat>,
    max_entry_bytes: usize,
    to_leader: Option<Link>,
}

impl Clerk {
    pub(super) fn new(seat: Arc<Seat>, max_entry_bytes: usize) -> Self {
        Self { seat, max_entry_bytes, to_leader: None }
    }

    /// Returns when `stop` is notified or the last handle is dropped.
    pub(super) async fn run(&mut self, mut commands: mpsc::Receiver<Command>, stop: &Notify) {
        // With peers, finishing the command in hand could take as long as they are away.
        let may_abandon = !self.seat.is_alone();
        loop {
            let command = tokio::select! {
                biased;
                () = stop.notified() => None,
                command = commands.recv() => command,
            };
            let Some(mut command) = command else { return };
            tokio::select! {
                biased;
                () = stop.notified(), if may_abandon => return,
                outcome = self.carry_out(&mut command) => command.work.finish(outcome),
            }
        }
    }

    async fn carry_out(&mut self, command: &mut Command) -> Result<(), QuorumError> {
        let feed = self.seat.feed.clone();
        loop {
            let is_reached = self.seat.notes().has_heard_leader || self.seat.leads();
            if is_reached && self.seat.leader().is_some() {
                let (image, position) = feed.latest();
                let records = self.check(&image, &command.work.decide(&image))?;
                let writes = records.is_some();
                match self.propose(position, records).await {
                    Verdict::Committed => {
                        let replayed = feed.reached(position + u64::from(writes));
                        return timeout(PATIENCE, replayed).await.map_err(|_| QuorumError::Unknown);
                    }
                    Verdict::Behind { position } => {
                        let _late = timeout(CATCH_UP_TIMEOUT, feed.reached(position)).await;
                    }
                    Verdict::Unknown if writes => {
                        let settled = timeout_at(command.deadline, feed.is_void(position)).await;
                        if settled != Ok(true) {
                            return Err(QuorumError::Unknown);
                        }
                    }
                    Verdict::Unknown | Verdict::NotLeader => sleep(RETRY_AFTER).await,
                }
            } else {
                sleep(RETRY_AFTER).await;
            }
            if Instant::now() >= command.deadline || !command.work.is_awaited() {
                return Err(QuorumError::NoLeader);
            }
        }
    }

    /// `None` for no records.
    fn check(&self, image: &Image, records: &[Record]) -> Result<Option<Records>, QuorumError> {
        if records.is_empty() {
            return Ok(None);
        }
        let encoded = Records::encode(records);
        let (bytes, limit) = (encoded.0.len(), self.max_entry_bytes);
        if bytes > limit {
            return Err(QuorumError::TooLarge { bytes, limit });
        }
        desk::rehearse(image, records).map_err(QuorumError::Refused)?;
        Ok(Some(encoded))
    }

    async fn propose(&mut self, position: u64, records: Option<Records>) -> Verdict {
        let seat = &self.seat;
        let Some(leader) = seat.leader() else { return Verdict::NotLeader };
        if leader == seat.me.node {
            return desk::propose(seat, leader, position, records).await;
        }
        let link = Link::keep(&mut self.to_leader, &seat.peers, leader);
        let records = records.map(|records| records.0);
        let request = Request::Propose { from: seat.me.node.get(), position, records };
        let replaced = async {
            if !seat.feed.is_void(position).await {
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            answer = link.call(&request, COMMIT_TIMEOUT) => match answer {
                Ok(verdict) => verdict,
                Err(CallError::NotSent(_)) => Verdict::NotLeader,
                Err(CallError::NoAnswer(_)) => Verdict::Unknown,
            },
            // A leader that hangs is not waited for once another has taken over.
            () = replaced => Verdict::NotLeader,
        }
    }
}
