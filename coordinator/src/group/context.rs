//! The runtime's context, with what only groups need of it.

use std::time::Duration;

use super::record::Record;
use super::{ConsumerTiming, Group, GroupOverrides};
use crate::runtime::EventContext;

pub(super) type GroupContext<'a> = EventContext<'a, Group>;

impl GroupContext<'_> {
    pub(super) fn write(&mut self, record: impl Into<Record>) {
        self.append(|group_id| record.into().encode(group_id));
    }

    pub(super) fn consumer_session_timeout(&self) -> Duration {
        self.own_timing().session_timeout.unwrap_or(self.settings.consumer_session_timeout)
    }

    pub(super) fn consumer_heartbeat_interval(&self) -> Duration {
        self.own_timing().heartbeat_interval.unwrap_or(self.settings.consumer_heartbeat_interval)
    }

    /// Random bytes, spelled as a UUID.
    pub(super) fn new_uuid(&self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes((self.env.random)()));
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    fn own_timing(&self) -> ConsumerTiming {
        let GroupOverrides(timing_of) = &self.settings.overrides;
        timing_of(self.key)
    }
}
