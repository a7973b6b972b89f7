//! Which protocol a group speaks, and how it changes from one to the other.

use std::time::Instant;

use ottla_protocol::ErrorCode;
use ottla_protocol::consumer_group_heartbeat::ConsumerGroupHeartbeatResponse;
use ottla_protocol::consumer_offsets::GroupMetadataValue;

use super::classic::{self, ClassicGroup};
use super::command::{ConsumerHeartbeat, Heartbeat, JoinGroup, LeaveGroup, Reply, SyncGroup};
use super::consumer::{self, ConsumerGroup};
use super::context::GroupContext;
use super::record::{ConsumerRecord, Record};
use crate::CoordinatorError;
use crate::runtime::AfterCommit;

/// A group's members, under the protocol that it speaks.
///
/// In replay, a value of one protocol replaces all state of the other, and a tombstone touches only
/// its own protocol. That holds for a compacted log too: the batch that converts a group deletes
/// every key of the old protocol, so whatever a value replaces is dead by the end of its batch.
#[derive(Debug, Default)]
pub(super) enum Membership {
    /// What Kafka calls a simple group: it has only offsets.
    #[default]
    Simple,
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
}

impl Membership {
    pub(super) fn replay_classic(&mut self, value: Option<GroupMetadataValue>) {
        match (&mut *self, value) {
            (Self::Classic(classic), Some(value)) => classic.replay(value),
            (Self::Classic(_), None) => *self = Self::Simple,
            (_, Some(value)) => {
                let mut classic = Box::<ClassicGroup>::default();
                classic.replay(value);
                *self = Self::Classic(classic);
            }
            (_, None) => {}
        }
    }

    pub(super) fn replay_consumer(&mut self, record: ConsumerRecord) {
        if let Self::Consumer(consumer) = self {
            consumer.replay(record);
            if consumer.is_vacant() {
                *self = Self::Simple;
            }
        } else {
            let mut consumer = Box::<ConsumerGroup>::default();
            consumer.replay(record);
            if !consumer.is_vacant() {
                *self = Self::Consumer(consumer);
            }
        }
    }

    pub(super) fn member_count(&self) -> usize {
        match self {
            Self::Simple => 0,
            Self::Classic(classic) => classic.member_count(),
            Self::Consumer(consumer) => consumer.member_count(),
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        match self {
            Self::Simple => 0,
            Self::Classic(classic) => classic.held_bytes(),
            Self::Consumer(consumer) => consumer.held_bytes(),
        }
    }

    pub(super) fn join(
        &mut self,
        join: &JoinGroup,
        cx: &mut GroupContext<'_>,
    ) -> Result<AfterCommit<Reply>, CoordinatorError> {
        classic::check_join(join, cx.settings)?;
        match self {
            Self::Classic(classic) => classic.join(join, cx),
            Self::Consumer(consumer) if consumer.member_count() > 0 => {
                Ok(AfterCommit::Reply(Reply::JoinGroup(consumer.classic_join(join, cx)?)))
            }
            _ if !join.identity.member_id.is_empty() => Err(ErrorCode::UNKNOWN_MEMBER_ID.into()),
            Self::Consumer(consumer) => {
                consumer.write_tombstones(cx);
                // The join may come to nothing, and retention must then go on from the same time.
                classic::write_empty(consumer.emptied_at_ms().unwrap_or(cx.env.wall_ms), cx);
                Ok(AfterCommit::Repeat)
            }
            Self::Simple => {
                let mut classic = Box::<ClassicGroup>::default();
                let result = classic.join(join, cx);
                *self = Self::Classic(classic);
                result
            }
        }
    }

    pub(super) fn sync(
        &mut self,
        sync: &SyncGroup,
        cx: &mut GroupContext<'_>,
    ) -> Result<AfterCommit<Reply>, CoordinatorError> {
        match self {
            Self::Simple => Err(ErrorCode::UNKNOWN_MEMBER_ID.into()),
            Self::Classic(classic) => classic.sync(sync, cx),
            Self::Consumer(consumer) => {
                Ok(AfterCommit::Reply(Reply::SyncGroup(consumer.classic_sync(sync, cx)?)))
            }
        }
    }

    pub(super) fn heartbeat(
        &mut self,
        beat: &Heartbeat,
        cx: &mut GroupContext<'_>,
    ) -> Result<(), ErrorCode> {
        match self {
            Self::Simple => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Self::Classic(classic) => classic.heartbeat(beat, cx),
            Self::Consumer(consumer) => consumer.classic_heartbeat(beat, cx),
        }
    }

    pub(super) fn leave(
        &mut self,
        leave: &LeaveGroup,
        cx: &mut GroupContext<'_>,
    ) -> Vec<ErrorCode> {
        match self {
            Self::Simple => vec![ErrorCode::UNKNOWN_MEMBER_ID; leave.members.len()],
            Self::Classic(classic) => classic.leave(&leave.members, cx),
            Self::Consumer(consumer) => consumer.remove(&leave.members, cx),
        }
    }

    /// `None` if this is not a consumer group, and the heartbeat does not make it one.
    pub(super) fn consumer_heartbeat(
        &mut self,
        beat: &ConsumerHeartbeat,
        cx: &mut GroupContext<'_>,
    ) -> Result<Option<ConsumerGroupHeartbeatResponse>, CoordinatorError> {
        consumer::check_heartbeat(beat)?;
        let is_joining = beat.epoch == consumer::JOIN_EPOCH;
        match self {
            Self::Consumer(consumer) => consumer.heartbeat(beat, cx).map(Some),
            // A first heartbeat is decided on a temporary group, so that an error converts nothing.
            // Replay makes the real one.
            Self::Simple if is_joining => ConsumerGroup::default().heartbeat(beat, cx).map(Some),
            Self::Classic(classic) if is_joining => {
                let mut consumer = match classic.member_count() {
                    0 => ConsumerGroup::default(),
                    _ => ConsumerGroup::upgrade(classic, cx)?,
                };
                let response = consumer.heartbeat(beat, cx)?;
                classic.release_parked(cx);
                cx.write(Record::Classic(None));
                Ok(Some(response))
            }
            // The member may have stalled past its session, and its removal made the group classic
            // again. Kafka says that there is no such group, which is fatal to Java's consumer.
            // This error has it join again.
            Self::Classic(it) if it.member_count() > 0 && *it.protocol_type() == "consumer" => {
                Err(ErrorCode::UNKNOWN_MEMBER_ID.into())
            }
            Self::Simple | Self::Classic(_) => Ok(None),
        }
    }

    pub(super) fn on_loaded(&mut self, cx: &mut GroupContext<'_>) {
        match self {
            Self::Simple => {}
            Self::Classic(classic) => classic.on_loaded(cx),
            Self::Consumer(consumer) => {
                consumer.on_loaded(cx);
                consumer.downgrade(cx);
            }
        }
    }

    pub(super) fn on_timer(&mut self, fired_at: Instant, cx: &mut GroupContext<'_>) -> AfterCommit {
        match self {
            Self::Simple => {}
            Self::Classic(classic) => classic.on_timer(fired_at, cx),
            Self::Consumer(consumer) => {
                let next = consumer.on_timer(fired_at, cx);
                // Tries again a downgrade that the log has refused. It must not share a write with
                // the fencing of members, or it would store them in the classic group.
                if !cx.has_records() {
                    consumer.downgrade(cx);
                }
                return next;
            }
        }
        AfterCommit::Nothing
    }

    pub(super) fn on_written(
        &mut self,
        result: &Result<(), CoordinatorError>,
        cx: &mut GroupContext<'_>,
    ) {
        match self {
            Self::Simple => {}
            Self::Classic(classic) => classic.on_written(result, cx),
            Self::Consumer(consumer) => {
                consumer.on_written(cx);
                // The write may have removed the last member of the consumer protocol.
                if result.is_ok() {
                    consumer.downgrade(cx);
                }
            }
        }
    }

    /// A classic group begins in memory, so a first join that is refused leaves an empty one.
    pub(super) fn drop_vacant_classic(&mut self) {
        if matches!(self, Self::Classic(classic) if classic.is_vacant()) {
            *self = Self::Simple;
        }
    }
}
