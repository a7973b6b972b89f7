//! What the table can say of a setting, and how a value is checked against that.

use std::fmt;

use ottla_sasl::Secret;

use super::error::Shown;

/// The longest string that the protocol carries.
pub(super) const MAX_TEXT_BYTES: usize = i16::MAX as usize;
/// Ample for any number or word. A topic's values are stored as they were written.
pub(super) const MAX_WORD_BYTES: usize = 64;

/// One row of the table.
#[derive(Debug)]
pub(super) struct Spec {
    pub(super) name: &'static str,
    /// For a broker key, an older name. For a topic's or a group's, the broker key that gives its
    /// default.
    pub(super) synonym: Option<&'static str>,
    pub(super) kind: Kind,
    pub(super) default: Option<&'static str>,
    pub(super) status: Status,
    pub(super) doc: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Honoured,
    /// Checked and remembered, but it tunes something that Ottla does not have.
    NoEffect,
    /// Any other value turns on something that Ottla lacks.
    Only {
        values: &'static [&'static str],
        because: &'static str,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Bool,
    /// From the first number to the second.
    Int(i64, i64),
    /// The same, or -1, which has a meaning of its own.
    IntOrMinusOne(i64, i64),
    Ratio,
    /// Any number from 0, with or without a fraction.
    Number,
    OneOf(&'static [&'static str]),
    SomeOf(&'static [&'static str]),
    /// `*`, or a list of `partition:node`.
    Replicas,
    Text,
    /// Text that is never shown.
    Secret,
    List,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Bool(bool),
    Int(i64),
    Text(String),
    Secret(Secret),
    List(Vec<String>),
}

impl Spec {
    pub(super) const fn new(name: &'static str, kind: Kind, doc: &'static str) -> Self {
        Self { name, synonym: None, kind, default: None, status: Status::Honoured, doc }
    }

    pub(super) const fn synonym(self, name: &'static str) -> Self {
        Self { synonym: Some(name), ..self }
    }

    pub(super) const fn default(self, text: &'static str) -> Self {
        Self { default: Some(text), ..self }
    }

    pub(super) const fn no_effect(self) -> Self {
        Self { status: Status::NoEffect, ..self }
    }

    /// The first of `values` is the default.
    pub(super) const fn only(self, values: &'static [&'static str], because: &'static str) -> Self {
        Self { default: Some(values[0]), status: Status::Only { values, because }, ..self }
    }

    pub(super) fn default_value(&self) -> Option<Value> {
        self.default.map(|text| self.kind.parse(text).expect("the table's defaults are valid"))
    }

    /// The value of `text`, or else what to do about it.
    pub(super) fn parse(&self, text: &str) -> Result<Value, String> {
        let limit = match self.kind {
            Kind::Text | Kind::Secret | Kind::List | Kind::Replicas => MAX_TEXT_BYTES,
            _ => MAX_WORD_BYTES,
        };
        if text.len() > limit {
            return Err(format!("the value is over {limit} bytes long; use {}", self.kind));
        }
        let value = self.kind.parse(text).ok_or_else(|| format!("use {}", self.kind))?;
        match self.status {
            Status::Only { values, because }
                if !values.iter().any(|text| self.kind.parse(text).as_ref() == Some(&value)) =>
            {
                Err(match values {
                    [""] => format!("{because}; remove the setting if you can do without it"),
                    // Without the setting there would be no protection at all.
                    ["", usable, ..] => format!("{because}; use {usable}"),
                    _ => format!("{because}; remove the setting or use {}", values[0]),
                })
            }
            _ => Ok(value),
        }
    }
}

impl Kind {
    fn parse(self, text: &str) -> Option<Value> {
        let text = trim(text);
        let int = || text.parse::<i64>().ok();
        match self {
            Self::Bool => text.to_ascii_lowercase().parse().ok().map(Value::Bool),
            Self::Int(min, max) => int().filter(|n| (min..=max).contains(n)).map(Value::Int),
            Self::IntOrMinusOne(min, max) => {
                int().filter(|n| *n == -1 || (min..=max).contains(n)).map(Value::Int)
            }
            Self::Ratio => {
                let ratio = text.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio))?;
                Some(Value::Text(format!("{ratio:?}")))
            }
            Self::Number => {
                text.parse().is_ok_and(|it: f64| it >= 0.0).then(|| Value::Text(text.to_owned()))
            }
            Self::OneOf(words) => words.contains(&text).then(|| Value::Text(text.to_owned())),
            Self::SomeOf(words) => {
                let items = split(text)?;
                let chosen = words.iter().filter(|word| items.iter().any(|item| item == *word));
                (items.iter().all(|item| words.contains(&item.as_str())))
                    .then(|| Value::List(chosen.map(|&word| word.to_owned()).collect()))
            }
            Self::Replicas => split(text)
                .filter(|items| text == "*" || items.iter().all(|item| is_replica(item)))
                .map(Value::List),
            Self::Text => Some(Value::Text(text.to_owned())),
            Self::Secret => Some(Value::Secret(text.into())),
            Self::List => split(text).map(Value::List),
        }
    }
}

/// Completes the sentence "use ...".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => f.write_str("true or false"),
            Self::Int(i64::MIN, i64::MAX) => f.write_str("a whole number"),
            Self::Int(min, i64::MAX) => write!(f, "a whole number from {min} to 2^63-1"),
            Self::Int(min, max) => write!(f, "a whole number from {min} to {max}"),
            Self::IntOrMinusOne(min, max) => write!(f, "-1 or {}", Self::Int(min, max)),
            Self::Ratio => f.write_str("a number from 0 to 1"),
            Self::Number => f.write_str("a number from 0"),
            Self::OneOf(words) => write!(f, "one of {}", words.join(", ")),
            Self::SomeOf(words) => write!(f, "a list of {}", words.join(", ")),
            Self::Replicas => f.write_str("* or a list of PARTITION:NODE"),
            Self::Text => f.write_str("text"),
            Self::Secret => f.write_str("secret text"),
            Self::List => f.write_str("a list with commas between and no empty item"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
            Self::Secret(value) => write!(f, "{value:?}"),
            Self::List(items) => items.join(",").fmt(f),
        }
    }
}

/// As Java trims: spaces and control characters.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|char| char <= ' ')
}

pub(super) fn split(text: &str) -> Option<Vec<String>> {
    let items = text.split_terminator(',').map(trim);
    items.map(|item| (!item.is_empty()).then(|| item.to_owned())).collect()
}

fn is_replica(item: &str) -> bool {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    item.split_once(':').is_some_and(|(partition, node)| is_number(partition) && is_number(node))
}

/// Says that `name` is none of `known`, and which of them it most resembles.
pub(super) fn unknown(
    name: &str,
    scope: &str,
    known: impl Iterator<Item = &'static str>,
) -> String {
    let start = normalized(name);
    let nearest = known.min_by_key(|known| strsim::levenshtein(&start, known));
    let nearest = nearest.expect("the table has keys");
    format!("\"{}\" is not a {scope} setting; the nearest is {nearest}", Shown(name))
}

/// The start of `name`, spelled as keys are. A comparison costs the product of the lengths, and a
/// client chooses one of them.
pub(super) fn normalized(name: &str) -> String {
    let start: String = name.chars().take(MAX_WORD_BYTES).collect();
    start.to_ascii_lowercase().replace(['_', '-'], ".")
}
