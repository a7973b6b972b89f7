//! The checked values that were set at one level: on the node, or on a topic.

use std::collections::BTreeMap;
use std::fmt;

use super::error::Given;
use super::key::{Key, SettingType};
use super::spec::{Spec, Value, split};
use super::{ConfigError, table};

/// By the setting's name in the table: its value, and how that was written.
#[derive(Clone, Debug, Default)]
pub(super) struct Layer(BTreeMap<&'static str, (Value, Given)>);

impl Layer {
    /// Checks `given` and makes it the value of `key`.
    pub(super) fn set(&mut self, key: &Spec, given: Given) -> Result<(), ConfigError> {
        let value = key.parse(&given.text).map_err(|advice| given.refuse(advice))?;
        self.0.insert(key.name, (value, given));
        Ok(())
    }

    /// Lets each setting in hours or minutes stand for the one in milliseconds that is not set.
    pub(super) fn convert_units(&mut self) {
        for &(coarse, fine, unit_ms) in table::COARSER {
            if let Some((Value::Int(count), given)) = self.0.get(coarse.name).cloned() {
                let ms = if count < 0 { count } else { count * unit_ms };
                self.0.entry(fine.name).or_insert((Value::Int(ms), given));
            }
        }
    }

    /// Takes from `defaults` each key that is not set, but for the advertised addresses: those fit
    /// only the listeners that they came with.
    pub(super) fn fill_from(&mut self, defaults: &Self) {
        for (&name, entry) in &defaults.0 {
            if name != table::ADVERTISED_LISTENERS.name {
                self.0.entry(name).or_insert_with(|| entry.clone());
            }
        }
    }

    /// The value of `key`, if it was set at this level.
    pub(super) fn own(&self, key: &Spec) -> Option<&Value> {
        self.0.get(key.name).map(|(value, _)| value)
    }

    /// How `key` was written, or would be if its default were.
    pub(super) fn given(&self, key: &Spec) -> Given {
        match self.0.get(key.name) {
            Some((_, given)) => given.clone(),
            None => Given::direct(key.name, key.default.unwrap_or_default()),
        }
    }

    /// The name that `key` was set under, and its value, with a list in the order that it was
    /// given.
    pub(super) fn shown(&self, key: &Spec) -> (String, String) {
        let Given { name, text, .. } = self.given(key);
        let items = split(&text).filter(|_| matches!(self.own(key), Some(Value::List(_))));
        (name, items.map_or_else(|| self.text(key), |items| items.join(",")))
    }

    pub(super) fn refuse(&self, key: &Spec, advice: impl fmt::Display) -> ConfigError {
        self.given(key).refuse(advice)
    }

    /// The value of `key` at this level, or else the table's default.
    pub(super) fn get<T: SettingType>(&self, key: &Key<T>) -> T {
        key.read(self.own(key))
    }

    pub(super) fn is_set(&self, key: &Spec) -> bool {
        self.0.contains_key(key.name)
    }

    /// Like [`Self::get`], untyped. `None` for a key that is not set and has no default.
    pub(super) fn value(&self, key: &Spec) -> Option<Value> {
        self.own(key).cloned().or_else(|| key.default_value())
    }

    /// [`Self::value`] as text, or empty.
    pub(super) fn text(&self, key: &Spec) -> String {
        self.value(key).map(|value| value.to_string()).unwrap_or_default()
    }
}
