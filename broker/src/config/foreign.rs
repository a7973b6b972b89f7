//! Broker keys that are not in the table: Kafka's others, which do nothing here, and mistakes.
//!
//! Warnings show only their names, since a value may be a password.

use std::collections::BTreeMap;

use ottla_sasl::is_secret_setting;

use super::error::Given;
use super::{environment, obsolete, spec, table};

/// The other broker keys of Kafka 4.4, one to a line.
const KAFKA_KEYS: &str = include_str!("kafka-keys.txt");
/// Kafka hands these to a listener or a plug-in without defining them.
const KAFKA_PREFIXES: &[&str] =
    &["config.providers.", "listener.name.", "rlmm.config.", "rsm.config."];

/// A file that is not a settings file at all should not fill the log.
const MAX_UNKNOWN_SHOWN: usize = 20;
const MAX_WITHOUT_EFFECT_SHOWN: usize = 100;

pub(super) fn kafka_keys() -> impl Iterator<Item = &'static str> {
    KAFKA_KEYS.lines()
}

/// Those of Kafka's keys that `settings` have, with their values unless those are secret.
pub(super) fn listed(settings: &BTreeMap<String, Given>) -> Vec<(&'static str, Option<String>)> {
    let list = |name: &'static str| {
        let text = spec::trim(&settings.get(name)?.text);
        let is_shown = !is_secret_setting(name) && text.len() <= spec::MAX_TEXT_BYTES;
        Some((name, is_shown.then(|| text.to_owned())))
    };
    kafka_keys().filter_map(list).collect()
}

/// The warnings for `settings`. The line for those without effect also lists `without_effect`.
pub(super) fn warnings(
    settings: impl Iterator<Item = Given>,
    mut without_effect: Vec<String>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut unknown = 0;
    for Given { name, origin, .. } in settings {
        if environment::HINTS.contains(&&*name) {
            continue;
        }
        if kafka_keys().any(|known| known == name)
            || obsolete::is_known(&name)
            || KAFKA_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        {
            without_effect.push(origin.spelling(&name));
        } else {
            unknown += 1;
            if unknown <= MAX_UNKNOWN_SHOWN {
                warnings.push(format!("{origin}{}", unknown_key(&name)));
            }
        }
    }

    if unknown > MAX_UNKNOWN_SHOWN {
        warnings.push(format!("{} more settings are unknown", unknown - MAX_UNKNOWN_SHOWN));
    }
    if !without_effect.is_empty() {
        without_effect.sort_unstable();
        if without_effect.len() > MAX_WITHOUT_EFFECT_SHOWN {
            let more = without_effect.drain(MAX_WITHOUT_EFFECT_SHOWN..).len();
            without_effect.push(format!("and {more} more"));
        }
        let names = without_effect.join(", ");
        warnings.push(format!("these settings of Kafka's have no effect in Ottla: {names}"));
    }
    warnings
}

fn unknown_key(name: &str) -> String {
    match table::TOPIC.iter().find(|key| key.name == name).and_then(|key| key.synonym) {
        Some(meant) => spec::unknown(name, "broker", [meant].into_iter()),
        None => {
            let ours = table::broker_names().map(|(name, _)| name);
            let known = ours.chain(kafka_keys());
            spec::unknown(name, "broker", known)
        }
    }
}
