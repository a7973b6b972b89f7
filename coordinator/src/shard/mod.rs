//! The groups of one partition: whose work runs when, and what becomes of its records.

mod involved;
mod line;
mod loader;
mod runner;

use std::collections::BTreeMap;
use std::time::Instant;

use involved::Involved;
use line::{Job, Line};
pub use loader::Loader;
use ottla_protocol::list_groups::ListedGroup;
use ottla_protocol::{ErrorCode, Str};
use ottla_record::{Marker, Offset, ValidBatch};
use runner::{Purpose, Runner};

use crate::group::{Group, Work};
use crate::transaction::Producer;
use crate::writes::{Kind, Write};
use crate::{Answer, Command, Context, GroupSummary, Refusal, Ticket, Topics, WriteError};

/// The groups of one partition of `__consumer_offsets`, for one leadership of it.
///
/// Each [`Ticket`] comes back in exactly one [`Effect`], unless the shard is dropped first.
/// Drop it and load it afresh whenever the fate of a batch is unknown.
#[derive(Debug)]
pub struct Shard {
    seats: BTreeMap<Str, Seat>,
    runner: Runner,
    /// Of all seats.
    held_bytes: usize,
}

/// Something that a shard's driver has to do.
#[derive(Debug)]
pub enum Effect {
    /// Answer a command.
    Answer(Ticket, Result<Answer, Refusal>),
    /// Answer a call of [`Shard::mark`].
    Marked(Ticket, Result<(), Refusal>),
    /// Call [`Shard::wake`] for this group at this time or soon after, or with `None` not at all.
    /// Replaces the group's last alarm.
    Alarm(Str, Option<Instant>),
}

/// A group, and what the shard keeps about it.
#[derive(Debug)]
struct Seat {
    id: Str,
    group: Group,
    line: Line,
    /// When the group wants to be woken.
    alarm: Option<Instant>,
    /// The alarm that the driver has.
    armed: Option<Instant>,
    retention_check: Instant,
    /// Its part of the shard's count.
    held_bytes: usize,
}

/// The partition that holds `group`, or a transactional id, out of `partitions`. As in Kafka, it is
/// decided by Java's hash of the name. Stored records are found by it, so it never changes.
///
/// # Panics
/// If `partitions` is 0.
pub fn partition_of(group: &str, partitions: usize) -> usize {
    let hash = group
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partitions
}

impl Shard {
    /// Carries out `command`, or queues it behind the group's uncommitted records.
    pub fn handle(&mut self, group: &Str, command: Command, ticket: Ticket, context: Context<'_>) {
        if !self.seats.contains_key(group) {
            if command.may_found_group() && !context.has_room_for_group {
                let message = "This broker coordinates as many groups as its settings allow.";
                return self
                    .runner
                    .refuse(ticket, Refusal::new(ErrorCode::POLICY_VIOLATION, message));
            }
            if command.may_found_group() && !context.has_room_to_grow {
                return self.runner.refuse(ticket, Refusal::no_room_to_grow());
            }
            self.seat(group.clone(), Group::default(), context);
        }
        self.with_seat(group, context, |runner, seat| {
            runner.submit(seat, Job::new(Work::Command(command), Some(ticket)), context);
        });
    }

    /// Ends the transaction of `producer` in every group. Markers are written in the order given.
    ///
    /// # Errors
    /// If too much is waiting for the log. The ticket then comes back in no [`Effect`].
    pub fn mark(
        &mut self,
        producer: Producer,
        marker: Marker,
        ticket: Ticket,
    ) -> Result<(), Refusal> {
        self.runner.submit_marker(producer, marker, ticket)
    }

    /// Lets `group` act on the deadlines that have passed. Its alarm is spent.
    pub fn wake(&mut self, group: &str, context: Context<'_>) {
        self.with_seat(group, context, |runner, seat| {
            (seat.alarm, seat.armed) = (None, None);
            runner.submit(seat, Job::new(Work::Wake(context.now), None), context);
            if seat.retention_check <= context.now {
                seat.retention_check = context.now + runner.settings.retention_check_interval;
                runner.submit(seat, Job::new(Work::Expire, None), context);
            }
        });
    }

    /// Removes the offsets of topics that no longer exist. Call it when one has been deleted.
    pub fn forget_deleted_topics(&mut self, context: Context<'_>) {
        for group in self.seats.keys().cloned().collect::<Vec<_>>() {
            self.with_seat(&group, context, |runner, seat| {
                runner.submit(seat, Job::new(Work::Prune, None), context);
            });
        }
    }

    /// The next thing to do, in order.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.runner.effects.pop_front()
    }

    /// The next batch for the log. There is none until the last has been [appended](Self::appended),
    /// but it need not be committed.
    pub fn poll_batch(&mut self, wall_ms: i64) -> Option<ValidBatch> {
        self.runner.writes.next_batch(wall_ms)
    }

    /// Takes the offset at which the last batch ends, or why it is certainly not in the log.
    pub fn appended(&mut self, outcome: Result<Offset, WriteError>, context: Context<'_>) {
        match outcome {
            Ok(end) => self.runner.writes.place_batch(end),
            Err(error) => {
                for write in self.runner.writes.withdraw_batch() {
                    self.settle(write, Err(error), context);
                }
            }
        }
    }

    /// Replays the batches that end at or before `end`, and answers those who wait for them.
    pub fn committed(&mut self, end: Offset, context: Context<'_>) {
        while let Some((_, write)) = self.runner.writes.pop_committed(end) {
            self.settle(write, Ok(()), context);
        }
    }

    /// How many groups it holds, counting those whose first records are not yet committed.
    pub fn group_count(&self) -> usize {
        self.seats.len()
    }

    /// Roughly the memory that its groups take, without the changes that are on their way.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Every group, as ListGroups shows it.
    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups().map(|(id, group)| group.listed(id))
    }

    /// Every group, as metrics show it.
    pub fn summaries(&self, topics: &dyn Topics) -> impl Iterator<Item = GroupSummary> {
        self.groups().map(move |(id, group)| group.summary(id, topics))
    }

    /// Whether replay has left it with the same groups, members and offsets as `other`.
    /// Only for this crate's tests.
    #[doc(hidden)]
    pub fn has_same_records_as(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other]
            .map(|shard| shard.groups().filter_map(|(id, group)| Some((id, group.durable()?))));
        ours.eq(theirs)
    }

    fn groups(&self) -> impl Iterator<Item = (&Str, &Group)> {
        self.seats.iter().map(|(id, seat)| (id, &seat.group)).filter(|(_, group)| group.exists())
    }

    fn seat(&mut self, id: Str, group: Group, context: Context<'_>) {
        let retention_check = context.now + self.runner.settings.retention_check_interval;
        let line = Line::default();
        let seat = Seat {
            id: id.clone(),
            group,
            line,
            alarm: None,
            armed: None,
            retention_check,
            held_bytes: 0,
        };
        self.seats.insert(id, seat);
    }

    fn settle(
        &mut self,
        write: Write<Purpose>,
        outcome: Result<(), WriteError>,
        context: Context<'_>,
    ) {
        self.runner.release(&write);
        let Write { kind, records, purpose, .. } = write;
        match purpose {
            Purpose::Turn(group, sequel) => self.with_seat(&group, context, |runner, seat| {
                runner.settle(seat, sequel, outcome.map(|()| (kind, records)), context);
            }),
            Purpose::Marker(ticket) => {
                if let (Ok(()), Kind::Marker(producer, marker)) = (outcome, kind) {
                    for group in self.runner.involved.take(producer.id) {
                        self.with_seat(&group, context, |_, seat| {
                            seat.group.end_transaction(producer.id, marker.decision());
                        });
                    }
                }
                self.runner.effects.push_back(Effect::Marked(ticket, outcome.map_err(Into::into)));
            }
        }
    }

    /// After `action`, runs whatever may run now, and then sets the group's alarm or lets it go.
    fn with_seat(
        &mut self,
        group: &str,
        context: Context<'_>,
        action: impl FnOnce(&mut Runner, &mut Seat),
    ) {
        let Some(seat) = self.seats.get_mut(group) else { return };
        action(&mut self.runner, seat);
        self.runner.run_queued(seat, context);

        let is_needed = seat.group.exists() || !seat.line.is_idle();
        let alarm =
            seat.alarm.map_or(seat.retention_check, |alarm| alarm.min(seat.retention_check));
        let alarm = is_needed.then_some(alarm);
        if alarm != seat.armed {
            seat.armed = alarm;
            self.runner.effects.push_back(Effect::Alarm(seat.id.clone(), alarm));
        }
        let held_bytes = size_of::<Seat>() + seat.id.len() + seat.group.held_bytes();
        self.held_bytes -= seat.held_bytes;
        seat.held_bytes = if is_needed { held_bytes } else { 0 };
        self.held_bytes += seat.held_bytes;
        if !is_needed {
            self.seats.remove(group);
        }
    }
}
