//! Changing the settings of a topic, or a node's defaults for topics, while the node runs.

use std::collections::BTreeSet;

use ottla_controller::{Scope, Settings};

use super::error::{Given, Origin, Shown};
use super::key::{Key, split};
use super::layer::Layer;
use super::table::CLEANUP_POLICY;
use super::{ConfigError, ValueType, is_internal, levels, table, topic};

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
    #[error("\"{}\" cannot be set on a running node; only its defaults for topics can", Shown(.0))]
    NotDynamic(String),
}

/// Makes `edits` to the `settings` of `scope`, and checks the result.
pub(crate) fn apply(
    scope: &Scope,
    edits: &Edits,
    settings: &mut Settings,
) -> Result<(), EditError> {
    let key = |name: &str| match scope {
        Scope::Topic(_) => Ok(topic::key(name)?),
        Scope::Broker(_) | Scope::Cluster => (table::TOPIC.iter())
            .find(|key| key.synonym == Some(name))
            .ok_or_else(|| EditError::NotDynamic(name.to_owned())),
    };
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
        settings.insert(name.clone(), text);
    }

    let mut layer = Layer::default();
    for (name, text) in &*settings {
        layer.set(key(name)?, Given::direct(name, text))?;
    }
    for key in [table::MIN_INSYNC_REPLICAS, table::UNCLEAN_ELECTION] {
        if matches!(scope, Scope::Broker(_)) && layer.get(key).is_some() {
            let advice = "all nodes must agree on it; set it on a topic or for the whole cluster";
            return Err(layer.refuse(key, advice).into());
        }
    }
    Ok(match scope {
        Scope::Topic(name) if is_internal(name) && layer.list(CLEANUP_POLICY) != ["compact"] => {
            Err(layer.refuse(CLEANUP_POLICY, "the cluster would lose its own state; use compact"))
        }
        Scope::Topic(_) => Ok(()),
        Scope::Broker(_) | Scope::Cluster => levels::check_defaults(&layer),
    }?)
}

/// The items that a list has now, and those of `text`. As in Kafka, a list that is not set at this
/// level starts from the table's default.
fn lists(
    key: &Key,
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
