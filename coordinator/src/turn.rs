//! All that a group can do to the world while it handles one thing.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ottla_protocol::Str;

use crate::record::{Encoded, Record};
use crate::writes::Kind;
use crate::{Answer, Context, Effect, Refusal, Settings, Ticket, limits};

/// How soon a group tries again what the log has refused.
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Turn<'a> {
    pub(crate) group_id: &'a Str,
    pub(crate) context: Context<'a>,
    pub(crate) settings: &'a Settings,
    pub(crate) effects: &'a mut VecDeque<Effect>,
    /// When the group wants its next turn without being asked.
    pub(crate) alarm: &'a mut Option<Instant>,
    /// Of whoever sent the command, until it is parked.
    pub(crate) ticket: Option<Ticket>,
    pub(crate) draft: Draft,
}

/// How a turn ends, if not with a refusal. A refusal discards the turn's records.
pub(crate) enum Step {
    /// Give this answer once the records, if any, are committed.
    Answer(Answer),
    /// Commit the records, and then take the same turn again.
    Again,
    /// Commit the records, if any. Nobody asked, or whoever did has been parked.
    Done,
}

/// The records of a turn.
#[derive(Debug, Default)]
pub(crate) struct Draft {
    pub(crate) kind: Kind,
    pub(crate) records: Vec<Encoded>,
    pub(crate) bytes: usize,
    /// They cannot be written, and so are no longer being collected.
    pub(crate) is_too_large: bool,
}

impl Turn<'_> {
    pub(crate) fn now(&self) -> Instant {
        self.context.now
    }

    pub(crate) fn consumer_session_timeout(&self) -> Duration {
        let own = (self.context.timing)(self.group_id).session_timeout;
        own.unwrap_or(self.settings.consumer_session_timeout)
    }

    pub(crate) fn consumer_heartbeat_interval(&self) -> Duration {
        let own = (self.context.timing)(self.group_id).heartbeat_interval;
        own.unwrap_or(self.settings.consumer_heartbeat_interval)
    }

    /// Random bytes, spelled as a UUID.
    pub(crate) fn new_uuid(&self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes((self.context.random)()));
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    pub(crate) fn write(&mut self, record: impl Into<Record>) {
        if self.draft.is_too_large {
            return;
        }
        match record.into().encode(self.group_id) {
            Ok(encoded) if self.draft.bytes + encoded.size() <= limits::WRITE_BYTES => {
                self.draft.bytes += encoded.size();
                self.draft.records.push(encoded);
            }
            // Only a string that is too long fails to encode.
            Ok(_) | Err(_) => self.draft.is_too_large = true,
        }
    }

    /// Takes on the duty to [answer](Self::answer) the command in a later turn.
    pub(crate) fn park(&mut self) -> Ticket {
        self.ticket.take().expect("only a command is parked, and only once")
    }

    pub(crate) fn answer(&mut self, ticket: Ticket, outcome: Result<Answer, Refusal>) {
        self.effects.push_back(Effect::Answer(ticket, outcome));
    }

    /// Asks for a turn at `deadline`. It may come earlier, and every such turn has to ask again for
    /// the deadlines that remain. So putting a deadline off costs nothing.
    pub(crate) fn wake_by(&mut self, deadline: Instant) {
        *self.alarm = Some(self.alarm.map_or(deadline, |alarm| alarm.min(deadline)));
    }
}

/// A client's timeout, which counts as zero if it is negative.
pub(crate) fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.try_into().unwrap_or(0))
}
