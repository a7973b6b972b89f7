//! Reads what `consume --output envelope` writes. It is strict, since a misspelt
//! `value` would otherwise write a tombstone.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ottla_client::Record;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::Args;
use crate::failure::Failure;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    #[serde(rename = "topic")]
    _topic: Option<IgnoredAny>,
    partition: Option<i32>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    timestamp: Option<i64>,
    key: Option<String>,
    key_base64: Option<String>,
    /// `Some(None)` is a null, and `None` is no field at all.
    #[serde(default, deserialize_with = "present")]
    value: Option<Option<String>>,
    value_base64: Option<String>,
    headers: Option<Vec<Header>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a header with a key and a value")]
struct Header {
    key: String,
    value: Option<String>,
    value_base64: Option<String>,
}

pub(super) fn parse<'a>(line: &[u8], args: &'a Args) -> Result<Record<'a>, Failure> {
    let envelope = decode(line).map_err(|problem| {
        Failure::bad_input(problem)
            .advise(r#"An envelope is one object on one line, such as {"key":"k","value":"v"}."#)
            .advise("To send each line as it is, use --input lines.")
    })?;
    if let Some(timestamp) = envelope.timestamp.filter(|_| !args.any_timestamp) {
        check_unit(timestamp)?;
    }
    envelope.into_record(&args.topic, args.keep_partition).map_err(Failure::bad_input)
}

/// A record that is dated 1970 is deleted by the next check of retention, and one that is dated
/// thousands of years ahead never is.
fn check_unit(timestamp: i64) -> Result<(), Failure> {
    let (unit, date) = match timestamp.checked_ilog10() {
        Some(8..=9) => ("seconds", "in 1970"),
        Some(14..=16) => ("microseconds", "after the year 5000"),
        Some(17..) => ("nanoseconds", "after the year 5000"),
        _ => return Ok(()),
    };
    let message =
        format!("its timestamp {timestamp} seems to be in {unit}, and would date it {date}");
    Err(Failure::bad_input(message)
        .advise("Give milliseconds since 1970, or keep it as it is with --any-timestamp."))
}

fn decode(line: &[u8]) -> Result<Envelope, String> {
    // Serde would take an array for the fields in order.
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err("it is not a JSON object".to_owned());
    }
    serde_json::from_slice(line)
        .map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))
}

impl Envelope {
    fn into_record(self, topic: &str, keeps_partition: bool) -> Result<Record<'_>, String> {
        let mut record = Record::new(topic);
        if self.value.is_none() && self.value_base64.is_none() {
            return Err(r#"it has no value; a tombstone needs "value":null"#.to_owned());
        }
        if let Some(key) = bytes("key", self.key, self.key_base64)? {
            record = record.key(key);
        }
        if let Some(value) = bytes("value", self.value.flatten(), self.value_base64)? {
            record = record.value(value);
        }
        for Header { key, value, value_base64 } in self.headers.into_iter().flatten() {
            record = match bytes("value", value, value_base64)? {
                Some(value) => record.header(key, value),
                None => record.null_header(key),
            };
        }
        record = match self.timestamp {
            Some(..0) => return Err("its timestamp is negative".to_owned()),
            Some(ms) => record.timestamp_ms(ms),
            None => record,
        };
        if keeps_partition {
            record = record.partition(self.partition.ok_or("it has no partition to keep")?);
        }
        Ok(record)
    }
}

fn bytes(
    field: &str,
    text: Option<String>,
    base64: Option<String>,
) -> Result<Option<Vec<u8>>, String> {
    match (text, base64) {
        (Some(_), Some(_)) => Err(format!("it has both {field} and {field}_base64")),
        (None, Some(base64)) => {
            STANDARD.decode(base64).map(Some).map_err(|error| format!("{field}_base64: {error}"))
        }
        (text, None) => Ok(text.map(String::into_bytes)),
    }
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}
