//! The settings of consumer groups and their offsets.

use std::time::Duration;

use ottla_controller::Settings;
use ottla_coordinator::group::ConsumerTiming;

use super::key::{FOR_EVER, Key};
use super::layer::Layer;
use super::stored::StoredLayer;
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
        if settings.get(CONSUMER_HEARTBEAT) >= settings.get(CONSUMER_SESSION) {
            let advice = format!("use less than {}", settings.given(CONSUMER_SESSION));
            return Err(settings.refuse(CONSUMER_HEARTBEAT, advice));
        }
        Ok(Self {
            initial_rebalance_delay: settings.get(REBALANCE_DELAY),
            min_session_timeout: settings.get(MIN_SESSION),
            max_session_timeout: settings.get(MAX_SESSION),
            max_classic_members: settings.get(MAX_CLASSIC_MEMBERS),
            consumer_session_timeout: settings.get(CONSUMER_SESSION),
            consumer_heartbeat_interval: settings.get(CONSUMER_HEARTBEAT),
            max_consumer_members: settings.get(MAX_CONSUMER_MEMBERS),
            max_groups: settings.get(MAX_GROUPS),
            max_group_bytes: settings.get(MAX_GROUP_BYTES),
            offsets_retention: Duration::from_mins(settings.get(OFFSETS_RETENTION)).min(FOR_EVER),
            retention_check_interval: settings.get(OFFSETS_RETENTION_CHECK),
            max_offset_metadata_bytes: settings.get(OFFSET_METADATA),
            commit_timeout: settings.get(OFFSETS_COMMIT_TIMEOUT),
        })
    }
}

/// What a group's `own` settings say of its members' sessions.
pub(crate) fn consumer_timing(own: &Settings) -> ConsumerTiming {
    let own =
        StoredLayer::read(own, [GROUP_SESSION, GROUP_HEARTBEAT].map(|key| (key.name, key.spec())))
            .readable;
    ConsumerTiming {
        session_timeout: own.get(GROUP_SESSION),
        heartbeat_interval: own.get(GROUP_HEARTBEAT),
    }
}

/// Refuses a group's `own` settings where they leave the bounds of the `node`.
pub(super) fn check_own(own: &Layer, node: &Layer) -> Result<(), ConfigError> {
    use table::*;
    let in_effect =
        |key: &Key<Option<Duration>>, [min, usual, max]: [&Key<Duration>; 3]| match own.get(key) {
            Some(time) if !(node.get(min)..=node.get(max)).contains(&time) => Err(own.refuse(
                key,
                format_args!("keep it between {} and {}", node.given(min), node.given(max)),
            )),
            time => Ok(time.unwrap_or(node.get(usual))),
        };
    let session =
        in_effect(GROUP_SESSION, [MIN_CONSUMER_SESSION, CONSUMER_SESSION, MAX_CONSUMER_SESSION])?;
    let heartbeat = in_effect(
        GROUP_HEARTBEAT,
        [MIN_CONSUMER_HEARTBEAT, CONSUMER_HEARTBEAT, MAX_CONSUMER_HEARTBEAT],
    )?;
    if heartbeat >= session {
        let key = if own.is_set(GROUP_HEARTBEAT) { GROUP_HEARTBEAT } else { GROUP_SESSION };
        return Err(own.refuse(key, "the heartbeat interval must be below the session timeout"));
    }
    Ok(())
}

/// Refuses values of `keys` that do not ascend.
fn check_order(settings: &Layer, keys: &[&Key<Duration>]) -> Result<(), ConfigError> {
    match keys.windows(2).find(|pair| settings.get(pair[0]) > settings.get(pair[1])) {
        Some(pair) => {
            let advice = format!("it is below {}; change one of them", settings.given(pair[0]));
            Err(settings.refuse(pair[1], advice))
        }
        None => Ok(()),
    }
}
