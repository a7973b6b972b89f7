//! Keys outside the table that stop start-up, since a node that passed over one would be alone,
//! unprotected or at another address than its operator thinks.

use std::collections::BTreeMap;

use super::error::Given;
use super::layer::Layer;
use super::listeners::Flags;
use super::peering::HOW_TO_JOIN;
use super::spec::{self, Spec, trim};
use super::{ConfigError, environment, table};

const ZOOKEEPER: &str = "zookeeper.connect";

/// Each key of an older Kafka or of an image, the values that need no setting in Ottla, and the key
/// that does its job.
const REPLACED: &[(&str, &[&str], &Spec)] = &[
    ("port", &["9092"], table::LISTENERS.spec()),
    ("host.name", &[], table::LISTENERS.spec()),
    ("advertised.port", &["9092"], table::ADVERTISED_LISTENERS.spec()),
    ("advertised.host.name", &[], table::ADVERTISED_LISTENERS.spec()),
    ("tls.client.auth", &["none"], table::CLIENT_AUTH.spec()),
];

/// The keys that must not be lost to a typing mistake, and how many letters such a mistake changes.
const VITAL: &[(&Spec, usize)] = &[
    (table::VOTERS.spec(), 2),
    (table::BOOTSTRAP_SERVERS.spec(), 2),
    (table::AUTHORIZER.spec(), 2),
    (table::CLIENT_AUTH.spec(), 2),
    (table::PROTOCOL_MAP.spec(), 2),
    (table::LISTENERS.spec(), 1),
];

/// Whether `name` is one that [`check`] knows, and so is no mistake once that has passed.
pub(super) fn is_known(name: &str) -> bool {
    name.starts_with("zookeeper.") || REPLACED.iter().any(|(old, ..)| *old == name)
}

/// `rest` holds the keys that are not in the table.
pub(super) fn check(
    rest: &BTreeMap<String, Given>,
    settings: &Layer,
    flags: &Flags,
) -> Result<(), ConfigError> {
    let is_set = |key: &Spec| {
        let has_flag = (key.name == table::LISTENERS.name && flags.listen.is_some())
            || (key.name == table::ADVERTISED_LISTENERS.name && flags.advertise.is_some());
        has_flag || settings.is_set(key)
    };
    let written = |name: &str| rest.get(name).filter(|given| !trim(&given.text).is_empty());
    if !is_set(table::VOTERS) {
        if let Some(given) = written(ZOOKEEPER) {
            return Err(given.refuse(format_args!(
                "Ottla has no ZooKeeper, so this would be a single node; {HOW_TO_JOIN}, or remove \
                 the setting if there is only one broker"
            )));
        }
        let controllers = written(environment::INITIAL_CONTROLLERS);
        if let Some(given) = controllers.filter(|given| given.text.contains(',')) {
            return Err(given.refuse(format_args!("this would be a single node; {HOW_TO_JOIN}")));
        }
    }
    for &(old, harmless, new) in REPLACED {
        if let Some(given) = written(old).filter(|it| !harmless.contains(&trim(&it.text)))
            && !is_set(new)
        {
            return Err(given.refuse(format_args!("this is not read; set {} instead", new.name)));
        }
    }
    for given in rest.values().filter(|given| !is_known(&given.name)) {
        let typed = spec::normalized(&given.name);
        let typed = typed.trim_start_matches("kafka.").trim_start_matches("cfg.");
        let is_meant = |(key, mistakes): &&(&Spec, usize)| {
            !is_set(key) && strsim::damerau_levenshtein(typed, key.name) <= *mistakes
        };
        if let Some((key, _)) = VITAL.iter().find(is_meant) {
            let problem = spec::unknown(&given.name, "broker", [key.name].into_iter());
            let message = format_args!("{problem}, which is too important to guess; correct it");
            return Err(ConfigError::new(&given.origin, message));
        }
    }
    Ok(())
}
