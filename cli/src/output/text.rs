//! Small pieces of text, and escaping for text that comes from users.

use std::fmt::{self, Display, Write};
use std::io;

/// Prints text with escapes for all that could end a line, or command a terminal.
#[derive(Debug)]
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '"' | '\'' | '\\' => f.write_char(c),
            _ => c.escape_debug().fmt(f),
        })
    }
}

/// Prints compact JSON with escapes for the controls that the format lets through.
pub(crate) struct SafeJson<'a>(pub(crate) &'a str);

impl Display for SafeJson<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if c.is_control() { write!(f, "\\u{:04x}", u32::from(c)) } else { f.write_char(c) }
        })
    }
}

/// Writes a payload with escapes for bytes that are not text, and for controls but tab and LF.
pub(crate) fn write_for_terminal(out: &mut impl io::Write, bytes: &[u8]) -> io::Result<()> {
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c.is_control() && !matches!(c, '\t' | '\n') {
                true => write!(out, "{}", c.escape_debug())?,
                false => write!(out, "{c}")?,
            }
        }
        write!(out, "{}", chunk.invalid().escape_ascii())?;
    }
    Ok(())
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// `1,2,3`, or a dash for none.
pub(crate) fn listed(brokers: &[i32]) -> String {
    let ids: Vec<_> = brokers.iter().map(i32::to_string).collect();
    or_dash((!ids.is_empty()).then(|| ids.join(",")))
}

/// `1 record`, `2 records`.
pub(crate) fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}
