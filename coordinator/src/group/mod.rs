//! One group: its offsets, and beside them the state machine of the protocol that it speaks.

mod commits;
mod removal;
mod views;

use std::time::Instant;

use ottla_protocol::ErrorCode;
use ottla_record::{Decision, ProducerId};
pub use views::GroupSummary;

use crate::classic::Classic;
use crate::command::{ConsumerHeartbeat, Join, Leave};
use crate::consumer::{self, Consumer};
use crate::offsets::Offsets;
use crate::record::Record;
use crate::turn::{RETRY_AFTER, Step, Turn};
use crate::{Answer, Command, Refusal, classic};

/// With neither state machine, it is what Kafka calls a simple group. It has both only while a
/// loader is part of the way through a compacted log.
#[derive(Debug, Default)]
pub(crate) struct Group {
    offsets: Offsets,
    classic: Option<Box<Classic>>,
    consumer: Option<Box<Consumer>>,
}

/// What a group can be given a turn for.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all work is a command")]
pub(crate) enum Work {
    Command(Command),
    /// It has been loaded.
    Resume,
    /// Its alarm rang at this time. Heartbeats that came later may still be queued, so later
    /// deadlines have not been missed.
    Wake(Instant),
    /// Its last write other than a commit has been replayed, or refused.
    Settled(Result<(), Refusal>),
    /// Remove what has outlived the retention.
    Expire,
    /// Remove the offsets of deleted topics, and give a topic id to those that lack one.
    Prune,
}

/// What work depends on and what it changes, which decides what it must wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Writes nothing, and may be answered from what is committed.
    Read,
    /// Depends on the members and changes offsets, so commits do not wait for each other.
    Commit,
    /// Depends on the members and changes them. It need not wait for commits: whoever is handed a
    /// partition hears so from a later record, and by then they have been replayed.
    Change,
    /// Depends on everything.
    Removal,
}

impl Work {
    pub(crate) fn access(&self) -> Access {
        use Command::*;
        match self {
            Self::Command(Heartbeat(_) | FetchOffsets(_)) => Access::Read,
            Self::Command(DescribeClassic(_) | DescribeConsumer(_)) => Access::Read,
            Self::Command(CommitOffsets(_)) => Access::Commit,
            Self::Command(Join(_) | Synchronize(_) | Leave(_) | ConsumerHeartbeat(_)) => {
                Access::Change
            }
            Self::Resume | Self::Wake(_) | Self::Settled(_) => Access::Change,
            Self::Command(DeleteOffsets(_) | DeleteGroup(_)) => Access::Removal,
            Self::Expire | Self::Prune => Access::Removal,
        }
    }
}

impl Group {
    pub(crate) fn exists(&self) -> bool {
        self.classic.is_some() || self.consumer.is_some() || !self.offsets.is_empty()
    }

    /// Roughly the memory that it takes. Costs the same in a group of any size.
    pub(crate) fn held_bytes(&self) -> usize {
        let classic = self.classic.as_ref().map_or(0, |classic| classic.held_bytes());
        let consumer = self.consumer.as_ref().map_or(0, |consumer| consumer.held_bytes());
        self.offsets.held_bytes() + classic + consumer
    }

    /// `producer` is that of the record's transaction, if it has one.
    pub(crate) fn replay(&mut self, record: Record, producer: Option<ProducerId>) {
        match record {
            Record::Offset { topic, partition, value } => {
                self.offsets.replay(&topic, partition, value, producer)
            }
            Record::Classic(Some(value)) => self.classic.get_or_insert_default().replay(value),
            Record::Classic(None) => self.classic = None,
            Record::Consumer(record) => {
                self.consumer.get_or_insert_default().replay(record);
                self.consumer.take_if(|consumer| consumer.is_vacant());
            }
        }
    }

    pub(crate) fn end_transaction(&mut self, producer: ProducerId, decision: Decision) {
        self.offsets.end_transaction(producer, decision);
    }

    /// All that replay has built, if anything.
    pub(crate) fn durable(&self) -> Option<impl PartialEq> {
        let classic = self.classic.as_ref().and_then(|classic| classic.durable());
        let consumer = self.consumer.as_ref().map(|consumer| consumer.durable());
        let is_any = classic.is_some() || consumer.is_some() || !self.offsets.is_empty();
        is_any.then_some((&self.offsets, classic, consumer))
    }

    pub(crate) fn run(&mut self, work: &Work, turn: &mut Turn<'_>) -> Result<Step, Refusal> {
        let step = match work {
            Work::Command(command) => self.obey(command, turn),
            Work::Expire => Ok(self.expire(turn)),
            Work::Prune => Ok(self.prune(turn)),
            Work::Resume => {
                self.classic.iter_mut().for_each(|classic| classic.resume(turn));
                self.consumer.iter_mut().for_each(|consumer| consumer.resume(turn));
                Ok(Step::Done)
            }
            Work::Wake(rang_at) => {
                self.classic.iter_mut().for_each(|classic| classic.wake(*rang_at, turn));
                Ok(self
                    .consumer
                    .as_mut()
                    .map_or(Step::Done, |consumer| consumer.wake(*rang_at, turn)))
            }
            Work::Settled(outcome) => {
                self.classic.iter_mut().for_each(|classic| classic.settled(outcome, turn));
                self.consumer.iter_mut().for_each(|consumer| consumer.settled(turn));
                if outcome.is_err() {
                    turn.wake_by(turn.now() + RETRY_AFTER);
                }
                Ok(Step::Done)
            }
        };
        // Whatever removed the last member of the consumer protocol has been replayed by now. The
        // alarm tries again if the log refuses.
        if matches!(work, Work::Resume | Work::Wake(_) | Work::Settled(Ok(())))
            && turn.draft.records.is_empty()
            && let Some(consumer) = &self.consumer
        {
            consumer.downgrade(turn);
        }
        self.classic.take_if(|classic| classic.is_vacant());
        step
    }

    fn obey(&mut self, command: &Command, turn: &mut Turn<'_>) -> Result<Step, Refusal> {
        let answer = match command {
            Command::Join(join) => return self.join(join, turn),
            Command::Synchronize(sync) => match &mut self.consumer {
                Some(consumer) => Answer::Synchronize(consumer.classic_sync(sync, turn)?),
                None => return self.classic_mut()?.synchronize(sync, turn),
            },
            Command::DeleteOffsets(delete) => return self.delete_offsets(delete, turn),
            Command::DeleteGroup(_) => return self.delete(turn),
            Command::Heartbeat(beat) => match &mut self.consumer {
                Some(consumer) => consumer.classic_heartbeat(beat, turn),
                None => self.classic_mut()?.heartbeat(beat, turn),
            }
            .map(Answer::Heartbeat)?,
            Command::Leave(leave) => Answer::Leave(self.leave(leave, turn)),
            Command::ConsumerHeartbeat(beat) => self.consumer_heartbeat(beat, turn)?,
            Command::CommitOffsets(commit) => Answer::CommitOffsets(self.commit(commit, turn)?),
            Command::FetchOffsets(fetch) => Answer::FetchOffsets(self.fetch(fetch, turn)?),
            Command::DescribeClassic(_) => Answer::DescribeClassic(self.describe_classic(turn)?),
            Command::DescribeConsumer(_) => Answer::DescribeConsumer(self.describe_consumer(turn)?),
        };
        Ok(Step::Answer(answer))
    }

    fn join(&mut self, join: &Join, turn: &mut Turn<'_>) -> Result<Step, Refusal> {
        classic::check_join(join, turn.settings)?;
        let is_newcomer = join.identity.member_id.is_empty();
        match &mut self.consumer {
            Some(consumer) if consumer.member_count() > 0 => {
                Ok(Step::Answer(Answer::Join(consumer.classic_join(join, turn)?)))
            }
            Some(consumer) if is_newcomer => {
                consumer.write_tombstones(turn);
                // The join may come to nothing, and retention must then go on from the same time.
                classic::write_empty(
                    consumer.emptied_at_ms().unwrap_or(turn.context.wall_ms),
                    turn,
                );
                Ok(Step::Again)
            }
            None if is_newcomer => self.classic.get_or_insert_default().join(join, turn),
            _ => self.classic_mut()?.join(join, turn),
        }
    }

    fn consumer_heartbeat(
        &mut self,
        beat: &ConsumerHeartbeat,
        turn: &mut Turn<'_>,
    ) -> Result<Answer, Refusal> {
        consumer::check_heartbeat(beat)?;
        let has_classic_consumers = (self.classic.as_ref()).is_some_and(|classic| {
            classic.member_count() > 0 && *classic.protocol_type() == "consumer"
        });
        let response = match &mut self.consumer {
            Some(consumer) => consumer.heartbeat(beat, turn)?,
            // It may have stalled past its session, and its removal made the group classic again.
            // Kafka says that there is no such group, which ends Java's consumer. This has it rejoin.
            None if beat.epoch != 0 && has_classic_consumers => {
                return Err(ErrorCode::UNKNOWN_MEMBER_ID.into());
            }
            None if beat.epoch != 0 => return Err(self.not_found("consumer")),
            None => {
                let mut consumer = match &self.classic {
                    Some(classic) if classic.member_count() > 0 => {
                        Consumer::upgrade(classic, turn)?
                    }
                    _ => Consumer::default(),
                };
                // Decided on a stand-in, so that a refusal converts nothing. Replay makes the real one.
                let response = consumer.heartbeat(beat, turn)?;
                if let Some(classic) = &mut self.classic {
                    classic.release_parked(turn);
                    turn.write(Record::Classic(None));
                }
                response
            }
        };
        Ok(Answer::ConsumerHeartbeat(response))
    }

    fn leave(&mut self, leave: &Leave, turn: &mut Turn<'_>) -> Vec<ErrorCode> {
        match (&mut self.classic, &mut self.consumer) {
            (Some(classic), _) => classic.leave(&leave.members, turn),
            (_, Some(consumer)) => consumer.remove(&leave.members, turn),
            (None, None) => vec![ErrorCode::UNKNOWN_MEMBER_ID; leave.members.len()],
        }
    }

    fn classic_mut(&mut self) -> Result<&mut Classic, ErrorCode> {
        self.classic.as_deref_mut().ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    fn member_count(&self) -> usize {
        let classic = self.classic.as_ref().map_or(0, |classic| classic.member_count());
        classic + self.consumer.as_ref().map_or(0, |consumer| consumer.member_count())
    }

    /// For a request that needs a group of this `kind`.
    fn not_found(&self, kind: &str) -> Refusal {
        let code = ErrorCode::GROUP_ID_NOT_FOUND;
        match self.exists() {
            true => Refusal::new(code, format_args!("The group is not a {kind} group.")),
            false => Refusal::new(code, "The group does not exist."),
        }
    }
}
