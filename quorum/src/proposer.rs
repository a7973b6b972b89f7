//! Decides this node's commands in order, and takes their records to the leader. Those that came
//! while the last entry was being committed share the next.
//!
//! Records travel with the position of the image that they were decided against, and are committed
//! at that position or not at all. So a command is never serialized, and can be decided again.

use std::sync::Arc;
use std::time::Duration;

use ottla_controller::{Decision, Delta, Image, Record};
use ottla_ids::NodeId;
use ottla_peer::{CallError, Channels, Lane};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::calls::{ProposalOutcome, Propose};
use crate::committer::{self, CALL_TIMEOUT};
use crate::engine::Records;
use crate::raft_node::RaftNode;
use crate::read_index::CATCH_UP_TIMEOUT;
use crate::{QuorumError, read_index};

/// How long a command is tried again. It outlasts several elections.
pub(crate) const RETRY_FOR: Duration = Duration::from_secs(10);
pub(crate) const RETRY_AFTER: Duration = Duration::from_millis(25);

/// The most that share an entry.
const MAX_COMMANDS: usize = 16;

pub(crate) struct Command {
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
    pub(crate) fn new<T: Send + 'static>(
        decide: impl Fn(&Image) -> Decision<T> + Send + 'static,
    ) -> (Self, oneshot::Receiver<Result<T, QuorumError>>) {
        let (caller, answered) = oneshot::channel();
        let work = Box::new(Typed { decide, reply: None, caller });
        (Self { work, deadline: Instant::now() + RETRY_FOR }, answered)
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

pub(crate) struct Proposer {
    local: Arc<RaftNode>,
    max_entry_bytes: usize,
    /// Its own, since another call's timeout would leave the fate of a proposal unknown.
    channels: Channels,
}

impl Proposer {
    pub(crate) fn new(local: Arc<RaftNode>, max_entry_bytes: usize) -> Self {
        Self { channels: Channels::new(&local.peers, Lane::Control), local, max_entry_bytes }
    }

    /// Returns when `stop` is notified or the last handle is dropped.
    pub(crate) async fn run(&self, mut commands: mpsc::Receiver<Command>, stop: &Notify) {
        // With peers, finishing the command in hand could take as long as they are away.
        let may_abandon = !self.local.is_alone();
        let mut waiting = Vec::new();
        loop {
            let room = MAX_COMMANDS - waiting.len();
            let has_work = !waiting.is_empty();
            tokio::select! {
                biased;
                () = stop.notified() => return,
                _ = commands.recv_many(&mut waiting, room) => {}
                () = async {}, if has_work => {}
            }
            if waiting.is_empty() {
                return;
            }
            let mut decided = 1;
            let outcome = tokio::select! {
                biased;
                () = stop.notified(), if may_abandon => return,
                outcome = self.carry_out(&mut waiting, &mut decided) => outcome,
            };
            waiting.drain(..decided).for_each(|command| command.work.finish(outcome.clone()));
        }
    }

    /// The outcome is that of the first command and of some that follow it, `decided` in all.
    async fn carry_out(
        &self,
        commands: &mut [Command],
        decided: &mut usize,
    ) -> Result<(), QuorumError> {
        let (local, publisher) = (&*self.local, &self.local.publisher);
        // Whether the image covers all that was committed before the commands came.
        let (mut is_fresh, mut has_proposed) = (false, false);
        loop {
            let is_reached = local.state().has_heard_leader || local.leads();
            if let Some(leader) = local.leader().filter(|_| is_reached) {
                let (image, position) = publisher.latest();
                let records = self.decide(&image, commands, decided);
                let proposes = matches!(records, Ok(Some(_)));
                if std::mem::replace(&mut has_proposed, proposes) && !proposes {
                    // Another node has made the same change. The leader must not wait for this one.
                    self.propose(leader, position, None).await;
                }
                match records? {
                    Some(records) => {
                        let deadline = commands[*decided - 1].deadline;
                        if self.commit(leader, position, records, deadline).await? {
                            return Ok(());
                        }
                    }
                    None if is_fresh => return Ok(()),
                    None => {
                        is_fresh = read_index::try_catch_up(local).await;
                        if !is_fresh {
                            sleep(RETRY_AFTER).await;
                        } else if publisher.position() == position {
                            return Ok(());
                        }
                    }
                }
            } else {
                sleep(RETRY_AFTER).await;
            }
            if Instant::now() >= commands[0].deadline || !commands[0].work.is_awaited() {
                *decided = 1;
                return Err(QuorumError::NoLeader);
            }
        }
    }

    /// Returns whether the records are committed and replayed here. If not, they never will be.
    async fn commit(
        &self,
        leader: NodeId,
        position: u64,
        records: Records,
        deadline: Instant,
    ) -> Result<bool, QuorumError> {
        let publisher = &self.local.publisher;
        match self.propose(leader, position, Some(records)).await {
            ProposalOutcome::Committed => {
                let replayed = timeout(RETRY_FOR, publisher.reached(position + 1)).await;
                return replayed.map(|()| true).map_err(|_| QuorumError::Unknown);
            }
            ProposalOutcome::Behind { position } => {
                let _late = timeout(CATCH_UP_TIMEOUT, publisher.reached(position)).await;
            }
            ProposalOutcome::Unknown => {
                if timeout_at(deadline, publisher.is_superseded(position)).await != Ok(true) {
                    return Err(QuorumError::Unknown);
                }
            }
            ProposalOutcome::NotLeader => sleep(RETRY_AFTER).await,
        }
        Ok(false)
    }

    /// Decides each command against the image that those before it leave. It stops before one that
    /// does not fit or replay, unless that is the first. `None` for no records.
    fn decide(
        &self,
        image: &Image,
        commands: &mut [Command],
        decided: &mut usize,
    ) -> Result<Option<Records>, QuorumError> {
        let (mut image, mut all, mut bytes) = (image.clone(), Vec::new(), 0);
        for (place, command) in commands.iter_mut().enumerate() {
            let (records, limit) = (command.work.decide(&image), self.max_entry_bytes);
            bytes += Records::encode(&records).0.len();
            let checked = match bytes > limit {
                true => Err(QuorumError::TooLarge { bytes, limit }),
                false => {
                    image.replay(&records, &mut Delta::default()).map_err(QuorumError::Refused)
                }
            };
            if checked.is_err() && place > 0 {
                break;
            }
            *decided = place + 1;
            checked?;
            all.extend(records);
        }
        Ok((!all.is_empty()).then(|| Records::encode(&all)))
    }

    async fn propose(
        &self,
        leader: NodeId,
        position: u64,
        records: Option<Records>,
    ) -> ProposalOutcome {
        let local = &self.local;
        let proposal = Propose { from: local.me.node, position, records: records.map(|it| it.0) };
        if leader == local.me.node {
            return committer::propose(local, proposal).await;
        }
        let replaced = async {
            if !local.publisher.is_superseded(position).await {
                std::future::pending().await
            }
        };
        let channel = self.channels.only_to(leader);
        tokio::select! {
            biased;
            answer = channel.call(&proposal, CALL_TIMEOUT) => match answer {
                Ok(outcome) => outcome,
                Err(CallError::NoReply(_)) => ProposalOutcome::Unknown,
                Err(_) => ProposalOutcome::NotLeader,
            },
            // A leader that hangs is not waited for once another has taken over.
            () = replaced => ProposalOutcome::NotLeader,
        }
    }
}
