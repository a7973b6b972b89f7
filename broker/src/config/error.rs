//! How a refused setting is reported.

use std::fmt::{self, Write};
use std::path::Path;
use std::sync::Arc;

use ottla_sasl::is_secret_setting;

/// A setting that cannot be used. Displays as one line: where, which, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn new(origin: &Origin, problem: impl fmt::Display) -> Self {
        Self(format!("{origin}{problem}"))
    }
}

/// Where a setting was written. Displays as the start of a message.
#[derive(Clone, Debug)]
pub(super) enum Origin {
    File(Arc<Path>),
    Line(Arc<Path>, usize),
    Variable(Arc<str>),
    /// A flag, a call or a request, which the reader of the message has just made.
    Direct,
}

impl Origin {
    /// What the user wrote here for the key `name`, to be shown in a list.
    pub(super) fn spelling(&self, name: &str) -> String {
        Shown(if let Self::Variable(variable) = self { variable } else { name }).to_string()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}: ", Shown(&path.to_string_lossy())),
            Self::Line(path, line) => write!(f, "{}:{line}: ", Shown(&path.to_string_lossy())),
            Self::Variable(variable) => write!(f, "{}: ", Shown(variable)),
            Self::Direct => Ok(()),
        }
    }
}

/// A user's text, escaped and shortened so that it is safe in a line of a log or a terminal.
pub(super) struct Shown<'a>(pub(super) &'a str);

impl Shown<'_> {
    const MAX_CHARS: usize = 200;
}

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chars = self.0.chars();
        for char in chars.by_ref().take(Self::MAX_CHARS) {
            match char {
                '\'' => f.write_char(char)?,
                _ => write!(f, "{}", char.escape_debug())?,
            }
        }
        chars.next().map_or(Ok(()), |_| f.write_str("..."))
    }
}

/// A setting as it was written.
#[derive(Clone)]
pub(super) struct Given {
    pub(super) name: String,
    pub(super) text: String,
    pub(super) origin: Origin,
}

impl Given {
    pub(super) fn direct(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into(), origin: Origin::Direct }
    }

    pub(super) fn refuse(&self, advice: impl fmt::Display) -> ConfigError {
        ConfigError::new(&self.origin, format_args!("{self}: {advice}"))
    }
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A certificate is no secret, but the same text may hold its key.
        if is_secret_setting(&self.name) || self.text.contains("-----BEGIN") {
            return Shown(&self.name).fmt(f);
        }
        write!(f, "{}=\"{}\"", Shown(&self.name), Shown(&self.text))
    }
}

/// Leaves out the value, which may be a password.
impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin, Shown(&self.name))
    }
}
