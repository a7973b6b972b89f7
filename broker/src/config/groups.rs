//! The settings of consumer groups and their offsets.

use std::time::Duration;

use ottla_controller::Settings;
use ottla_coordinator::ConsumerTiming;

use super::key::{self, Key};
use super::layer::{FOR_EVER, Layer};
use super::tuning::{GROUP_HEARTBEAT, GROUP_SESSION};
use super::{ConfigError, table};

/// What the group coordinator needs to know. Every duration can be added to an instant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Groups {
    pub(crate) initial_rebalance_delay: Duration,
    pub(crate) min_session_timeout: Duration,
    pub(crate) max_session_timeout: Duration,
    pub(crate) max_classic_members: usize,
    pub(crate) consumer_session_timeout: Duration,
    pub(crate) consumer_heartbeat_interval: Duration,
    pub(crate) max_consumer_members: usize,
    pub(crate) max_groups: usize,
    pub(crate) max_group_bytes: usize,
    pub(crate) offsets_retention: Duration,
    pub(crate) retention_check_interval: Duration,
    pub(crate) max_offset_metadata_bytes: usize,
    pub(crate) commit_timeout: Duration,
}

impl Groups {
    pub(super) fn read(settings: &Layer) -> Result<Self, ConfigError> {
        use table::*;
        check_order(settings, &[MIN_SESSION, MAX_SESSION])?;
        check_order(settings, &[MIN_CONSUMER_SESSION, CONSUMER_SESSION, MAX_CONSUMER_SESSION])?;
        check_order(
            settings,
            &[MIN_CONSUMER_HEARTBEAT, CONSUMER_HEARTBEAT, MAX_CONSUMER_HEARTBEAT],
        )?;
        if settings.millis(CONSUMER_HEARTBEAT) >= settings.millis(CONSUMER_SESSION) {
            let advice = format!("use less than {}", settings.given(CONSUMER_SESSION));
            return Err(settings.refuse(CONSUMER_HEARTBEAT, advice));
        }
        Ok(Self {
            initial_rebalance_delay: settings.millis(REBALANCE_DELAY),
            min_session_timeout: settings.millis(MIN_SESSION),
            max_session_timeout: settings.millis(MAX_SESSION),
            max_classic_members: settings.int(MAX_CLASSIC_MEMBERS),
            consumer_session_timeout: settings.millis(CONSUMER_SESSION),
            consumer_heartbeat_interval: settings.millis(CONSUMER_HEARTBEAT),
            max_consumer_members: settings.int(MAX_CONSUMER_MEMBERS),
            max_groups: settings.int(MAX_GROUPS),
            max_group_bytes: settings.int(MAX_GROUP_BYTES),
            offsets_retention: Duration::from_mins(settings.int(OFFSETS_RETENTION)).min(FOR_EVER),
            retention_check_interval: settings.millis(OFFSETS_RETENTION_CHECK),
            max_offset_metadata_bytes: settings.int(OFFSET_METADATA),
            commit_timeout: settings.millis(OFFSETS_COMMIT_TIMEOUT),
        })
    }
}

/// What a group's `own` settings say of its members' sessions.
pub(crate) fn consumer_timing(own: &Settings) -> ConsumerTiming {
    let millis = |key: &Key| key::trim(own.get(key.name)?).parse().ok().map(Duration::from_millis);
    ConsumerTiming {
        session_timeout: millis(GROUP_SESSION),
        heartbeat_interval: millis(GROUP_HEARTBEAT),
    }
}

/// Refuses a group's `own` settings where they leave the bounds of the `node`.
pub(super) fn check_own(own: &Layer, node: &Layer) -> Result<(), ConfigError> {
    use table::*;
    let in_effect = |key, [min, usual, max]: [&Key; 3]| match own.get(key).map(|_| own.millis(key))
    {
        Some(time) if !(node.millis(min)..=node.millis(max)).contains(&time) => Err(own.refuse(
            key,
            format_args!("keep it between {} and {}", node.given(min), node.given(max)),
        )),
        time => Ok(time.unwrap_or(node.millis(usual))),
    };
    let session =
        in_effect(GROUP_SESSION, [MIN_CONSUMER_SESSION, CONSUMER_SESSION, MAX_CONSUMER_SESSION])?;
    let heartbeat = in_effect(
        GROUP_HEARTBEAT,
        [MIN_CONSUMER_HEARTBEAT, CONSUMER_HEARTBEAT, MAX_CONSUMER_HEARTBEAT],
    )?;
    if heartbeat >= session {
        let key = if own.get(GROUP_HEARTBEAT).is_some() { GROUP_HEARTBEAT } else { GROUP_SESSION };
        return Err(own.refuse(key, "the heartbeat interval must be below the session timeout"));
    }
    Ok(())
}

/// Refuses values of `keys` that do not ascend.
fn check_order(settings: &Layer, keys: &[&Key]) -> Result<(), ConfigError> {
    match keys.windows(2).find(|pair| settings.millis(pair[0]) > settings.millis(pair[1])) {
        Some(pair) => {
            let advice = format!("it is below {}; change one of them", settings.given(pair[0]));
            Err(settings.refuse(pair[1], advice))
        }
        None => Ok(()),
    }
}
