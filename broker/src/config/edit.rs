//! Changing the settings of a topic, a group or a node while the node runs.

use std::collections::BTreeSet;

use ottla_controller::{Image, Scope, Settings};

use super::error::{Given, Origin, Shown};
use super::spec::{self, Kind, Spec, Status, split, trim};
use super::stored::{Named, StoredLayer};
use super::table::CLEANUP_POLICY;
use super::tuning::{CLEANUP_PAUSED, GROUP};
use super::{Config, ConfigError, ValueType, groups, is_internal, levels, table, topic};

/// Keys that must be the same on every node.
const CLUSTER_WIDE: [&Spec; 3] =
    [table::MIN_INSYNC_REPLICAS.spec(), table::UNCLEAN_ELECTION.spec(), CLEANUP_PAUSED.spec()];

/// By the name of the setting.
pub(crate) type Edits = Vec<(String, Edit)>;

/// What is to become of one setting.
#[derive(Clone, Debug)]
pub(crate) enum Edit {
    Set(String),
    Delete,
    /// Adds items to a list.
    Append(String),
    /// Takes items out of a list.
    Subtract(String),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum EditError {
    #[error(transparent)]
    Invalid(#[from] ConfigError),
    #[error("\"{}\" cannot be set on a running node; change it in its settings, and restart it", Shown(.0))]
    NotDynamic(String),
}

impl Config {
    /// Makes `edits` to the `settings` of `scope`, and checks the result. With `replaces`, as in
    /// AlterConfigs, the known settings that `edits` leave out are deleted.
    pub(crate) fn edit(
        &self,
        scope: &Scope,
        edits: &Edits,
        replaces: bool,
        settings: &mut Settings,
    ) -> Result<(), EditError> {
        if replaces {
            // DescribeConfigs does not list an unknown setting, so no client could restate it.
            let is_named = |name: &String| edits.iter().any(|(edited, _)| edited == name);
            let is_unknown = |name: &String| known(scope).all(|(it, _)| it != name);
            // A tool that writes its own list of settings does not mean to resume deletion.
            settings.retain(|name, _| {
                is_named(name) || is_unknown(name) || name == CLEANUP_PAUSED.name
            });
        }
        apply(scope, edits, settings)?;
        let stored = StoredLayer::read(settings, known(scope));
        let layer = &stored.readable;
        Ok(match scope {
            Scope::Topic(name)
                if is_internal(name)
                    && stored.unreadable(CLEANUP_POLICY).is_none()
                    && layer.get(CLEANUP_POLICY) != ["compact"] =>
            {
                let advice = "the cluster would lose its own state; use compact";
                Err(layer.refuse(CLEANUP_POLICY, advice))
            }
            Scope::Topic(_) => Ok(()),
            Scope::Group(_) => groups::check_own(layer, &self.settings),
            Scope::Broker(_)
                if let Some(key) = CLUSTER_WIDE.iter().find(|key| layer.is_set(key)) =>
            {
                let advice =
                    "all nodes must agree on it; set it on a topic or for the whole cluster";
                Err(layer.refuse(key, advice))
            }
            Scope::Broker(_) | Scope::Cluster => levels::check_defaults(layer),
        }?)
    }

    /// Drops each edit that gives a key which cannot change on this node the value that it has.
    /// Tools write back all that they were shown, and set a store's location again to reload it.
    pub(crate) fn drop_restatements(&self, image: &Image, scope: &Scope, edits: &mut Edits) {
        if *scope != Scope::Broker(self.node_id) {
            return;
        }
        let levels = self.levels(image);
        let no_topic = StoredLayer::default();
        let levels = levels.under(&no_topic);
        let is_restated = |name: &str, text: &str| {
            let fixed = table::node_keys().chain(CLUSTER_WIDE).find(|key| key.name == name);
            match fixed {
                // The answer would confirm a guess at the secret.
                Some(Spec { kind: Kind::Secret, .. }) => false,
                Some(key) => {
                    key.parse(text).is_ok_and(|it| levels.deciding(key).1.value(key) == Some(it))
                }
                None => {
                    let is_same = |(key, value): &(&str, Option<String>)| {
                        *key == name && value.as_deref() == Some(trim(text))
                    };
                    self.foreign.iter().any(is_same)
                        || self.security.all_tls().iter().any(|tls| tls.is_store(name, trim(text)))
                }
            }
        };
        edits.retain(|(name, edit)| !matches!(edit, Edit::Set(text) if is_restated(name, text)));
    }
}

impl Edit {
    /// Whether it sets `name`, in `scope`, to tune something that Ottla lacks.
    pub(crate) fn has_no_effect(&self, scope: &Scope, name: &str) -> bool {
        let is_inert = |key: &Spec| key.status == Status::NoEffect;
        let is_default = |key: &Spec| matches!(self, Self::Set(text) if key.default == Some(text));
        !matches!(self, Self::Delete)
            && find(scope, name).is_ok_and(|it| is_inert(it) && !is_default(it))
    }
}

/// The settings that this release knows in `scope`.
fn known(scope: &Scope) -> impl Iterator<Item = Named> + Clone + use<> {
    let names: Vec<_> = match scope {
        Scope::Topic(_) => levels::own_names(table::TOPIC).collect(),
        Scope::Group(_) => levels::own_names(GROUP).collect(),
        Scope::Broker(_) | Scope::Cluster => levels::dynamic_names().collect(),
    };
    names.into_iter()
}

fn find(scope: &Scope, name: &str) -> Result<&'static Spec, EditError> {
    match scope {
        Scope::Topic(_) => Ok(topic::key(name)?),
        Scope::Group(_) => GROUP.iter().find(|key| key.name == name).ok_or_else(|| {
            let problem = spec::unknown(name, "group", GROUP.iter().map(|key| key.name));
            ConfigError::new(&Origin::Direct, problem).into()
        }),
        Scope::Broker(_) | Scope::Cluster => levels::dynamic_names()
            .find_map(|(known, key)| (known == name).then_some(key))
            .ok_or_else(|| EditError::NotDynamic(name.to_owned())),
    }
}

/// Checks each value that changes. The others stay as they are, even if this release cannot read
/// them, so that they block no edit.
fn apply(scope: &Scope, edits: &Edits, settings: &mut Settings) -> Result<(), EditError> {
    let key = |name: &str| find(scope, name);
    for (name, edit) in edits {
        let text = match edit {
            Edit::Delete => {
                settings.remove(name);
                continue;
            }
            Edit::Set(text) => text.clone(),
            Edit::Append(more) => {
                let (mut items, more) = lists(key(name)?, name, settings, more)?;
                let mut present = BTreeSet::from_iter(items.clone());
                items.extend(more.into_iter().filter(|item| present.insert(item.clone())));
                items.join(",")
            }
            Edit::Subtract(fewer) => {
                let (mut items, fewer) = lists(key(name)?, name, settings, fewer)?;
                let fewer = BTreeSet::from_iter(fewer);
                items.retain(|item| !fewer.contains(item));
                items.join(",")
            }
        };
        if settings.get(name) != Some(&text) {
            key(name)?.parse(&text).map_err(|advice| Given::direct(name, &text).refuse(advice))?;
            settings.insert(name.clone(), text);
        }
    }
    Ok(())
}

/// The items that a list has now, and those of `text`. As in Kafka, a list that is not set at this
/// level starts from the table's default.
fn lists(
    key: &Spec,
    name: &str,
    settings: &Settings,
    text: &str,
) -> Result<(Vec<String>, Vec<String>), ConfigError> {
    if ValueType::from(key.kind) != ValueType::List {
        return Err(ConfigError::new(&Origin::Direct, format_args!("{name} is not a list")));
    }
    key.parse(text).map_err(|advice| Given::direct(name, text).refuse(advice))?;
    let now = settings.get(name).map(String::as_str).or(key.default).unwrap_or_default();
    Ok((split(now).unwrap_or_default(), split(text).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_its_order_and_takes_each_item_once() {
        let (name, mut settings) = ("leader.replication.throttled.replicas", Settings::new());
        for (edit, expected) in [
            (Edit::Append("2:1,0:1,2:1".into()), "2:1,0:1"),
            (Edit::Append("0:1,1:1".into()), "2:1,0:1,1:1"),
            (Edit::Subtract("9:1,0:1".into()), "2:1,1:1"),
        ] {
            apply(&Scope::Topic("t".into()), &vec![(name.into(), edit)], &mut settings).unwrap();
            assert_eq!(settings[name], expected);
        }
    }
}
