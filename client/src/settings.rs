//! Reading the text of a setting, for each builder's `set`.

use std::any::type_name;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::error::quoted;
use crate::{Error, Result};

pub(crate) fn parse<T: FromStr>(key: &str, value: &str) -> Result<T> {
    let expected = match type_name::<T>() {
        "bool" => "true or false",
        _ => "a whole number within its range",
    };
    value.trim().parse().map_err(|_| invalid(key, value, expected))
}

pub(crate) fn millis(key: &str, value: &str) -> Result<Duration> {
    parse::<u32>(key, value).map(|ms| Duration::from_millis(ms.into()))
}

/// Ignores case, as Kafka does for most of its choices.
pub(crate) fn choice<T: Clone>(key: &str, value: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim()));
    chosen.map(|(_, chosen)| chosen.clone()).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        invalid(key, value, &format!("one of {}", names.join(", ")))
    })
}

/// Leaves the value out, since it may be a secret.
pub(crate) fn unknown(key: &str, known: &[&str]) -> Error {
    let start: String = key.chars().take(64).collect();
    let nearest = known.iter().map(|name| (strsim::levenshtein(&start, name), name)).min();
    Error::config(match nearest {
        Some((..=3, name)) => format!("unknown setting {}: did you mean {name}?", quoted(key)),
        _ => format!("unknown setting {}: expected one of {}", quoted(key), known.join(", ")),
    })
}

/// Refuses a time that the wire's 32 bits of milliseconds cannot carry, or that no call could meet.
pub(crate) fn check_timeout(key: &str, timeout: Duration) -> Result<()> {
    if (1..=i32::MAX as u128).contains(&timeout.as_millis()) {
        return Ok(());
    }
    Err(Error::config(format!("{key} is {timeout:?}: expected 1 ms to 24 days")))
}

pub(crate) fn check_range(key: &str, value: usize, allowed: RangeInclusive<usize>) -> Result<()> {
    if allowed.contains(&value) {
        return Ok(());
    }
    Err(Error::config(format!(
        "{key} is {value}: expected {} to {}",
        allowed.start(),
        allowed.end()
    )))
}

fn invalid(key: &str, value: &str, expected: &str) -> Error {
    Error::config(format!("{key} is {}: expected {expected}", quoted(value)))
}
