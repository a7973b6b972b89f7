//! Formats an event as exactly one line, whatever its values hold.

use std::fmt::{self, Write};

use ottla_cli::Escaped;
use serde_json::Value;
use tracing::Level;
use tracing::field::{Field, Visit};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

/// A message or a value is cut off after this much.
const MAX_VALUE_BYTES: usize = 2048;

#[derive(Clone, Copy)]
pub(super) enum Style {
    Text { coloured: bool },
    Json,
}

pub(super) struct Line {
    time: String,
    level: Level,
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Line {
    pub(super) fn new(level: Level) -> Self {
        let mut time = String::new();
        SystemTime.format_time(&mut Writer::new(&mut time)).expect("a string takes any text");
        Self { time, level, message: String::new(), fields: Vec::new() }
    }

    /// The warning that `lines` lines are missing from the log, and why.
    pub(super) fn about_loss(why: &str, lines: u64) -> Self {
        let fields = vec![("lines", lines.into())];
        Self { message: why.to_owned(), fields, ..Self::new(Level::WARN) }
    }

    pub(super) fn render(&self, style: Style) -> String {
        let mut out = String::new();
        let written = match style {
            Style::Text { coloured } => self.write_text(&mut out, coloured),
            Style::Json => self.write_json(&mut out),
        };
        written.expect("a string takes any text");
        out
    }

    fn write_text(&self, out: &mut String, coloured: bool) -> fmt::Result {
        let (colour, plain) = match self.level {
            Level::ERROR if coloured => ("\x1b[31m", "\x1b[0m"),
            Level::WARN if coloured => ("\x1b[33m", "\x1b[0m"),
            _ => ("", ""),
        };
        write!(out, "{} {colour}{:>5}{plain} {}", self.time, self.level, Escaped(&self.message))?;
        for (key, value) in &self.fields {
            match value {
                Value::String(text) if is_one_word(text) => write!(out, " {key}={text}")?,
                Value::String(text) => write!(out, " {key}={text:?}")?,
                number_or_flag => write!(out, " {key}={number_or_flag}")?,
            }
        }
        writeln!(out)
    }

    fn write_json(&self, out: &mut String) -> fmt::Result {
        let Self { time, level, .. } = self;
        let message = Value::from(&*self.message);
        write!(out, r#"{{"time":"{time}","level":"{level}","message":{message}"#)?;
        for (key, value) in &self.fields {
            write!(out, ",{}:{value}", Value::from(*key))?;
        }
        writeln!(out, "}}")
    }
}

impl Visit for Line {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = shortened(format!("{value:?}"));
        match field.name() {
            "message" => self.message = text,
            key => self.fields.push((key, text.into())),
        }
    }
}

/// Says why the command failed, and what to do about it.
pub(super) fn failure_text(failure: &str, advice: &[String], style: Style) -> String {
    let message = shortened(failure.to_owned());
    match style {
        Style::Text { .. } => {
            let advice: String =
                advice.iter().map(|line| format!("  {}\n", Escaped(line))).collect();
            format!("error: {}\n{advice}", Escaped(&message))
        }
        Style::Json => {
            let fields = Vec::from_iter((!advice.is_empty()).then(|| ("advice", advice.into())));
            Line { message, fields, ..Line::new(Level::ERROR) }.render(style)
        }
    }
}

fn shortened(mut text: String) -> String {
    if text.len() > MAX_VALUE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_VALUE_BYTES));
        text.push('…');
    }
    text
}

fn is_one_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic() && !b"\"=\\".contains(&b))
}

#[cfg(test)]
mod tests {
    use super::*;

    const AWKWARD: &str = "a \"b\"\r\n\x1b[2J\u{9b}\u{202e}é";

    fn awkward_line() -> Line {
        let fields = vec![("group", AWKWARD.into()), ("topic", "t-1".into()), ("n", 7.into())];
        Line { time: "T".to_owned(), level: Level::WARN, message: AWKWARD.to_owned(), fields }
    }

    #[test]
    fn text_stays_on_one_line_and_sends_a_terminal_no_command() {
        assert_eq!(
            awkward_line().render(Style::Text { coloured: false }),
            concat!(
                r#"T  WARN a "b"\r\n\u{1b}[2J\u{9b}\u{202e}é "#,
                r#"group="a \"b\"\r\n\u{1b}[2J\u{9b}\u{202e}é" topic=t-1 n=7"#,
                "\n"
            )
        );
    }

    #[test]
    fn json_gives_back_the_values() {
        let line = awkward_line().render(Style::Json);
        assert_eq!(line.lines().count(), 1);
        assert_eq!(
            serde_json::from_str::<Value>(&line).unwrap(),
            serde_json::json!({
                "time": "T", "level": "WARN", "message": AWKWARD,
                "group": AWKWARD, "topic": "t-1", "n": 7,
            })
        );
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        assert_eq!(shortened("€".repeat(5000)), "€".repeat(MAX_VALUE_BYTES / 3) + "…");
    }
}
