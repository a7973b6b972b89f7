//! A record as one JSON object, from which it can be made again exactly.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};

pub(crate) struct Envelope<'a> {
    /// The topic and the partition. A file of a log does not know them.
    pub(crate) source: Option<(&'a str, i32)>,
    pub(crate) offset: i64,
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: Vec<Header<'a>>,
}

pub(crate) struct Header<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: Option<&'a [u8]>,
}

impl<'a> From<&ottla_record::Record<'a>> for Envelope<'a> {
    fn from(record: &ottla_record::Record<'a>) -> Self {
        Self {
            source: None,
            offset: record.offset().get(),
            timestamp: Some(record.timestamp()).filter(|&ms| ms >= 0),
            key: record.key(),
            value: record.value(),
            headers: record.headers().map(|(key, value)| Header { key, value }).collect(),
        }
    }
}

impl Serialize for Envelope<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some((topic, partition)) = self.source {
            map.serialize_entry("topic", topic)?;
            map.serialize_entry("partition", &partition)?;
        }
        map.serialize_entry("offset", &self.offset)?;
        map.serialize_entry("timestamp", &self.timestamp)?;
        key_and_value(&mut map, self.key, self.value)?;
        map.serialize_entry("headers", &self.headers)?;
        map.end()
    }
}

impl Serialize for Header<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        key_and_value(&mut map, Some(self.key), self.value)?;
        map.end()
    }
}

/// The plain field is absent beside its base64 form, so that null always means null.
fn key_and_value<M: SerializeMap>(
    map: &mut M,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
) -> Result<(), M::Error> {
    for (plain, encoded, bytes) in [("key", "key_base64", key), ("value", "value_base64", value)] {
        match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
            Ok(text) => map.serialize_entry(plain, &text)?,
            Err(bytes) => map.serialize_entry(encoded, &STANDARD.encode(bytes))?,
        }
    }
    Ok(())
}
