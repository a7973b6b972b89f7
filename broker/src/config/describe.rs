//! Listing the settings that are in effect, as DescribeConfigs does.

use ottla_controller::Settings;
use ottla_replication::AckFsync;

use super::error::Shown;
use super::levels::{Resolver, dynamic_names, own_names};
use super::spec::{Kind, Spec};
use super::stored::StoredLayer;
use super::table::{self, ACK_FSYNC, FLUSH_INTERVALS};
use super::tuning::GROUP;
use super::{Config, Levels, Source};

/// One setting, as it is in effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Described {
    pub(crate) name: &'static str,
    pub(crate) value: Option<String>,
    pub(crate) source: Source,
    /// The value at each level that has one, under its name there. The deciding one is first.
    pub(crate) synonyms: Vec<(String, String, Source)>,
    /// Whether only a restart changes it.
    pub(crate) is_static: bool,
    pub(crate) value_type: ValueType,
    pub(crate) doc: &'static str,
}

/// Kafka's types of setting, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
    /// Its value is never told.
    Password = 9,
}

impl Levels<'_> {
    /// Every setting of a topic with these `overrides`, by name.
    pub(crate) fn describe_topic(&self, overrides: &Settings) -> Vec<Described> {
        let own = StoredLayer::read(overrides, own_names(table::TOPIC));
        let levels = self.under(&own);
        by_name(table::TOPIC.iter().map(|key| levels.describe(key.name, key)))
    }

    /// Every setting of the node that Ottla checks, and Kafka's others that `config` has, by name.
    pub(crate) fn describe_broker(&self, config: &Config) -> Vec<Described> {
        let fixed = table::node_keys();
        let fixed = fixed.map(|key| Described { is_static: true, ..self.describe(key.name, key) });
        let foreign = config.foreign.iter().map(|(name, value)| {
            let source = Source::StaticBroker;
            Described {
                name,
                value: value.clone(),
                source,
                synonyms: vec![((*name).to_owned(), value.clone().unwrap_or_default(), source)],
                is_static: true,
                value_type: if value.is_some() { ValueType::String } else { ValueType::Password },
                doc: "No effect in Ottla",
            }
        });
        by_name(fixed.chain(self.dynamic()).chain(foreign))
    }

    fn dynamic(&self) -> impl Iterator<Item = Described> {
        dynamic_names().map(|(name, key)| self.describe(name, key))
    }

    /// The settings that were changed for all nodes, whether or not this one overrules them.
    pub(crate) fn describe_cluster(&self) -> Vec<Described> {
        let of_cluster = |mut setting: Described| {
            setting.synonyms.retain(|&(_, _, source)| source >= Source::DynamicCluster);
            let (_, value, source) = setting.synonyms.first().cloned()?;
            let setting = Described { value: Some(value), source, ..setting };
            (source == Source::DynamicCluster).then_some(setting)
        };
        by_name(self.dynamic().filter_map(of_cluster))
    }

    /// Every setting of a group with these `overrides`, by name.
    pub(crate) fn describe_group(&self, group: &str, overrides: &Settings) -> Vec<Described> {
        let own = StoredLayer::read(overrides, own_names(GROUP));
        self.config.unreadable_log.warn(format_args!("group {}", Shown(group)), &own);
        let own = own.readable;
        by_name(GROUP.iter().map(|key| {
            let on_node = table::BROKER.iter().find(|other| key.synonym == Some(other.name));
            let mut setting = self.describe(key.name, on_node.unwrap_or(key));
            if own.is_set(key) {
                let (name, text) = own.shown(key);
                setting.synonyms.insert(0, (name, text.clone(), Source::Group));
                (setting.value, setting.source) = (Some(text), Source::Group);
            }
            setting
        }))
    }

    fn describe(&self, name: &'static str, key: &'static Spec) -> Described {
        self.under(&StoredLayer::default()).describe(name, key)
    }
}

impl Resolver<'_> {
    /// An unreadable value is shown as it is stored, so that a tool which writes back what it read
    /// does not replace it.
    fn describe(&self, name: &'static str, key: &'static Spec) -> Described {
        let mut synonyms = self.synonyms(key);
        let (mut value, mut source) = match synonyms.first() {
            Some((_, text, source)) => (Some(text.clone()), *source),
            None => (key.default.map(str::to_owned), Source::Default),
        };
        // `ack.fsync` and the flush intervals can overrule each other. The result is not called the
        // topic's own, or tools that copy a topic would set a key that its owner never did.
        let is_interval = FLUSH_INTERVALS.iter().any(|interval| interval.name == key.name);
        let implied = match self.ack_fsync() {
            _ if self.unreadable(key).is_some() => None,
            AckFsync::Always if key.name == ACK_FSYNC.name => Some("always"),
            AckFsync::Auto | AckFsync::Never if is_interval => key.default,
            _ => None,
        };
        if let Some(implied) = implied.filter(|&implied| value.as_deref() != Some(implied)) {
            (value, source) = (Some(implied.to_owned()), Source::Default);
        }
        synonyms.extend(default_on_node(key));
        let value_type = key.kind.into();
        Described { name, value, source, synonyms, is_static: false, value_type, doc: key.doc }
    }
}

/// A key in milliseconds has no default of its own there, if one in hours stands for it.
fn default_on_node(key: &Spec) -> Option<(String, String, Source)> {
    let is_for_topics = table::TOPIC.iter().any(|other| other.name == key.name);
    let name = if is_for_topics { key.synonym? } else { key.name };
    let has_coarser = table::COARSER.iter().any(|(_, fine, _)| fine.name == key.name);
    let default = key.default.filter(|_| !has_coarser)?;
    Some((name.to_owned(), default.to_owned(), Source::Default))
}

fn by_name(settings: impl Iterator<Item = Described>) -> Vec<Described> {
    let mut settings: Vec<_> = settings.collect();
    settings.sort_unstable_by_key(|setting| setting.name);
    settings
}

impl From<Kind> for ValueType {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Bool => Self::Boolean,
            Kind::Int(_, max) | Kind::IntOrMinusOne(_, max) if max > i32::MAX.into() => Self::Long,
            Kind::Int(..) | Kind::IntOrMinusOne(..) => Self::Int,
            Kind::Ratio | Kind::Number => Self::Double,
            Kind::OneOf(_) | Kind::Text => Self::String,
            Kind::Secret => Self::Password,
            Kind::SomeOf(_) | Kind::Replicas | Kind::List => Self::List,
        }
    }
}
