//! The checked values that were set at one level: on the node, or on a topic.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ottla_sasl::Secret;

use super::error::Given;
use super::key::{Key, Value, split};
use super::{ConfigError, table};

/// Ten years: no node runs for so long, and it can be added to an instant.
pub(super) const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The getters fall back on the table's default. They panic if the table gives the key another
/// kind or range than the caller expects, which no input can cause.
#[derive(Clone, Debug, Default)]
pub(super) struct Layer(BTreeMap<&'static str, (Value, Given)>);

impl Layer {
    /// Checks `given` and makes it the value of `key`.
    pub(super) fn set(&mut self, key: &Key, given: Given) -> Result<(), ConfigError> {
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
    pub(super) fn get(&self, key: &Key) -> Option<&Value> {
        self.0.get(key.name).map(|(value, _)| value)
    }

    /// How `key` was written, or would be if its default were.
    pub(super) fn given(&self, key: &Key) -> Given {
        match self.0.get(key.name) {
            Some((_, given)) => given.clone(),
            None => Given::direct(key.name, key.default.unwrap_or_default()),
        }
    }

    /// The name that `key` was set under, and its value, with a list in the order that it was given.
    pub(super) fn shown(&self, key: &Key) -> (String, String) {
        let Given { name, text, .. } = self.given(key);
        let items = split(&text).filter(|_| matches!(self.get(key), Some(Value::List(_))));
        (name, items.map_or_else(|| self.text(key), |items| items.join(",")))
    }

    pub(super) fn refuse(&self, key: &Key, advice: impl fmt::Display) -> ConfigError {
        self.given(key).refuse(advice)
    }

    pub(super) fn bool(&self, key: &Key) -> bool {
        self.value(key) == Some(Value::Bool(true))
    }

    pub(super) fn int<T: TryFrom<i64>>(&self, key: &Key) -> T {
        self.optional_int(key).unwrap_or_else(|| panic!("{} has no default", key.name))
    }

    /// `None` for -1, and for a key that is not set and has no default.
    pub(super) fn optional_int<T: TryFrom<i64>>(&self, key: &Key) -> Option<T> {
        match self.value(key)? {
            Value::Int(-1) => None,
            Value::Int(int) if let Ok(int) = T::try_from(int) => Some(int),
            other => panic!("{} cannot be {other}", key.name),
        }
    }

    /// At most [`FOR_EVER`].
    pub(super) fn millis(&self, key: &Key) -> Duration {
        Duration::from_millis(self.int(key)).min(FOR_EVER)
    }

    /// Empty for a key that is not set and has no default.
    pub(super) fn text(&self, key: &Key) -> String {
        self.value(key).map(|value| value.to_string()).unwrap_or_default()
    }

    /// Empty for a key that is not set and has no default.
    pub(super) fn list(&self, key: &Key) -> Vec<String> {
        match self.value(key) {
            None => Vec::new(),
            Some(Value::List(items)) => items,
            Some(other) => panic!("{} cannot be {other}", key.name),
        }
    }

    /// `None` for one that is not set or is empty.
    pub(super) fn secret(&self, key: &Key) -> Option<&Secret> {
        match self.get(key)? {
            Value::Secret(secret) => Some(secret).filter(|secret| !secret.expose().is_empty()),
            other => panic!("{} cannot be {other}", key.name),
        }
    }

    /// `None` for a key that is not set and has no default.
    pub(super) fn value(&self, key: &Key) -> Option<Value> {
        self.get(key).cloned().or_else(|| key.default_value())
    }
}
