//! Pieces of error messages. Text from brokers and applications is made safe for a log line or a
//! terminal.

use std::fmt::{self, Write};

const MAX_CHARS: usize = 400;
/// How many items of a list a message names.
const MAX_NAMED: usize = 5;

/// `text` on one line, with what cannot be printed escaped, and cut if it is long.
pub(crate) fn escaped(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let mut chars = text.chars();
        for c in chars.by_ref().take(MAX_CHARS) {
            match c {
                '"' | '\'' | '\\' => f.write_char(c)?,
                _ => write!(f, "{}", c.escape_debug())?,
            }
        }
        chars.next().map_or(Ok(()), |_| f.write_str("..."))
    })
}

/// The same between quotes, for a name.
pub(crate) fn quoted(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "\"{}\"", escaped(text)))
}

/// `1 partition`, `2 partitions`.
pub(crate) fn counted(count: usize, noun: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{count} {noun}{}", if count == 1 { "" } else { "s" }))
}

/// The first few of `items`, with an ellipsis if there are more.
pub(crate) fn some_of(items: &[impl fmt::Display]) -> String {
    let named = Vec::from_iter(items.iter().take(MAX_NAMED).map(ToString::to_string));
    named.join(", ") + if items.len() > MAX_NAMED { ", ..." } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_length_is_bounded() {
        assert_eq!(quoted("é\n\x1b[2J").to_string(), r#""é\n\u{1b}[2J""#);
        assert_eq!(escaped(&"x".repeat(10_000)).to_string().len(), MAX_CHARS + 3);
    }
}
