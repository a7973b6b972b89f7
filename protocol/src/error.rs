//! What can go wrong, and where in a message it did.

use std::fmt;

use crate::Str;
use crate::codec::MAX_REQUEST_ELEMENTS;

/// A frame is malformed or passes a limit. The text names the message and the field, and quotes
/// nothing from the frame but numbers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot decode {0}")]
pub struct DecodeError(pub(crate) Fault);

/// A message holds a value that the chosen version cannot carry. The text names the message and the
/// field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot encode {0}")]
pub struct EncodeError(pub(crate) Fault);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Problem {
    #[error("the version is not supported")]
    Version,
    #[error("the frame is for API key {0}")]
    OtherApi(i16),
    #[error("the key is of record type {0}")]
    OtherRecord(i16),
    #[error("too few bytes: {needed} needed, {left} left")]
    Short { needed: usize, left: usize },
    #[error("it claims {count} elements and {left} bytes are left")]
    Count { count: usize, left: usize },
    #[error("it would take more memory than a frame of this size may use")]
    Budget,
    #[error("the request has more than {MAX_REQUEST_ELEMENTS} array elements in all")]
    Elements,
    #[error("a varint does not fit 32 bits")]
    Varint,
    #[error("it cannot be null in this version")]
    Null,
    #[error("a string of {0} bytes is over the limit of {max}", max = Str::MAX_LEN)]
    LongString(usize),
    #[error("a length of {0} is over the limit of {max}", max = i32::MAX)]
    Long(usize),
    #[error("the value is shorter than its tagged field")]
    TagSize,
    #[error("detached records cannot be sent here")]
    Detached,
}

/// A problem and its place, which is gathered as the error returns through the nested fields.
/// Boxed, so that the results on the fast path stay small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    problem: Problem,
    /// Innermost first.
    fields: Vec<&'static str>,
    message: &'static str,
    version: Option<i16>,
}

impl Fault {
    #[cold]
    pub(crate) fn in_field(mut self, name: &'static str) -> Self {
        self.0.fields.push(name);
        self
    }

    #[cold]
    pub(crate) fn in_message(mut self, name: &'static str, version: i16) -> Self {
        self.0.version = Some(version);
        self.in_data(name)
    }

    /// For what has no version, or whose version could not be read.
    #[cold]
    pub(crate) fn in_data(mut self, name: &'static str) -> Self {
        self.0.message = name;
        self
    }
}

impl From<Problem> for Fault {
    #[cold]
    fn from(problem: Problem) -> Self {
        Self(Box::new(Details { problem, fields: Vec::new(), message: "a request", version: None }))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.message)?;
        if let Some(version) = self.0.version {
            write!(f, " v{version}")?;
        }
        for (depth, field) in self.0.fields.iter().rev().enumerate() {
            write!(f, "{}{field}", if depth == 0 { " at " } else { "." })?;
        }
        write!(f, ": {}", self.0.problem)
    }
}
