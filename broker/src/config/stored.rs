//! Settings that come from the metadata log, where a newer release may have stored some that this
//! one cannot read: an unknown name, or a value that it does not accept.
//!
//! Reading them never fails, so no stored setting can take a topic offline.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use ottla_controller::Settings;
use ottla_controller::access::DECOY_SECRET;

use super::error::{Given, Shown};
use super::layer::Layer;
use super::spec::Spec;

/// How many unreadable settings one run of a node logs.
const MAX_LOGGED: usize = 1000;

/// A setting, and its name at some level.
pub(super) type Named = (&'static str, &'static Spec);

/// The stored settings of one topic, group or broker, or of the cluster.
#[derive(Clone, Default)]
pub(super) struct StoredLayer {
    pub(super) readable: Layer,
    /// The known settings whose values this release does not accept, by their names in the table.
    unreadable: BTreeMap<&'static str, Given>,
    unknown_names: Vec<String>,
}

impl StoredLayer {
    /// `names` are those that this release knows at this level.
    pub(super) fn read(
        settings: &Settings,
        names: impl IntoIterator<Item = Named> + Clone,
    ) -> Self {
        let mut layer = Self::default();
        for (name, text) in settings.iter().filter(|(name, _)| *name != DECOY_SECRET) {
            let Some((_, key)) = names.clone().into_iter().find(|(known, _)| known == name) else {
                layer.unknown_names.push(name.clone());
                continue;
            };
            if layer.readable.set(key, Given::direct(name, text)).is_err() {
                layer.unreadable.insert(key.name, Given::direct(name, text));
            }
        }
        layer
    }

    /// How `key` is stored, if this release cannot read its value.
    pub(super) fn unreadable(&self, key: &Spec) -> Option<&Given> {
        self.unreadable.get(key.name)
    }
}

/// Warns of each unreadable setting once, however often the metadata is read.
#[derive(Debug, Default)]
pub(super) struct UnreadableLog {
    logged: Mutex<BTreeSet<String>>,
}

impl UnreadableLog {
    /// An unknown name is logged for its first owner only, since a whole cluster's topics may have
    /// it. Its value is left out, since that may be a secret.
    pub(super) fn warn(&self, owner: impl Display, layer: &StoredLayer) {
        for name in &layer.unknown_names {
            let name = Shown(name);
            if self.is_new(name.to_string()) {
                tracing::warn!(
                    "ignoring the setting {name}, first found on {owner}, which this release does \
                     not know; upgrade this node, or delete the setting"
                );
            }
        }
        for given in layer.unreadable.values() {
            let problem = format!("this release cannot read {given} on {owner}");
            if self.is_new(problem.clone()) {
                tracing::warn!(
                    "{problem}, and deletes no record on a guess; upgrade this node, or set \
                     another value"
                );
            }
        }
    }

    fn is_new(&self, subject: String) -> bool {
        let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
        logged.len() < MAX_LOGGED && logged.insert(subject)
    }
}

/// A copy of a node's settings is for another run, which has logged nothing yet.
impl Clone for UnreadableLog {
    fn clone(&self) -> Self {
        Self::default()
    }
}
