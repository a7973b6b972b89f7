//! Kafka's rules for topic names. Names become paths, so nothing else may get through.

use std::fmt;

use crate::TopicError;

/// Leaves room for a dash and a partition number in a file name of 255 bytes.
const MAX_NAME_LEN: usize = 249;

/// Checks that `name` is 1 to 249 of `a-z`, `A-Z`, `0-9`, `.`, `_` and `-`, and not `.` or `..`.
///
/// # Errors
///
/// [`TopicError::InvalidTopic`], saying which rule is broken.
pub fn check_topic_name(name: &str) -> Result<(), TopicError> {
    let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let fault = if name.is_empty() {
        "it is empty"
    } else if name == "." || name == ".." {
        "'.' and '..' are reserved"
    } else if !name.chars().all(legal) {
        "only ASCII letters, digits, '.', '_' and '-' are allowed"
    } else if name.len() > MAX_NAME_LEN {
        "it is longer than 249 characters"
    } else {
        return Ok(());
    };
    Err(TopicError::InvalidTopic(format!("Topic name {} is invalid: {fault}.", Quoted(name))))
}

/// What two names share if they differ only in `.` against `_`, which metric names cannot tell
/// apart. A name with neither character collides with nothing, and has no key.
pub(crate) fn collision_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}

/// Shows a client's text in quotes, as printable ASCII no longer than a legal name.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut escaped = self.0.escape_default();
        let shown: String = escaped.by_ref().take(MAX_NAME_LEN).collect();
        let cut = if escaped.next().is_some() { "..." } else { "" };
        write!(f, "'{shown}'{cut}")
    }
}
