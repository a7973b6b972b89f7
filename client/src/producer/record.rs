//! A record on its way out.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use ottla_record::BatchBuilder;

use crate::Error;

/// The most that the format adds to a record, and to each of its headers.
const RECORD_OVERHEAD: usize = 36;
const HEADER_OVERHEAD: usize = 10;

/// A record to be written. It may borrow all that it holds, since a producer copies it straight
/// into a batch.
///
/// Without a [`value`](Self::value) it is a tombstone. An empty key or value is not the same as
/// none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Record<'a> {
    pub(super) topic: Cow<'a, str>,
    pub(super) partition: Option<i32>,
    pub(super) timestamp_ms: Option<i64>,
    pub(super) key: Option<Payload<'a>>,
    value: Option<Payload<'a>>,
    headers: Vec<(Cow<'a, str>, Option<Payload<'a>>)>,
}

/// A key or a value: text or bytes, owned or borrowed. Made by `into()`.
#[derive(Clone)]
pub struct Payload<'a>(Storage<'a>);

#[derive(Clone)]
enum Storage<'a> {
    Borrowed(&'a [u8]),
    Owned(Vec<u8>),
    Shared(Bytes),
}

impl<'a> Record<'a> {
    /// A record for `topic`, with no key and no value.
    #[inline]
    pub fn new(topic: impl Into<Cow<'a, str>>) -> Self {
        let topic = topic.into();
        let headers = Vec::new();
        Self { topic, partition: None, timestamp_ms: None, key: None, value: None, headers }
    }

    /// Sets the key, which decides the partition.
    #[inline]
    pub fn key(self, key: impl Into<Payload<'a>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets the value.
    #[inline]
    pub fn value(self, value: impl Into<Payload<'a>>) -> Self {
        Self { value: Some(value.into()), ..self }
    }

    /// Adds a header. Headers keep their order, and a key may repeat.
    pub fn header(mut self, key: impl Into<Cow<'a, str>>, value: impl Into<Payload<'a>>) -> Self {
        self.headers.push((key.into(), Some(value.into())));
        self
    }

    /// Adds a header whose value is null.
    pub fn null_header(mut self, key: impl Into<Cow<'a, str>>) -> Self {
        self.headers.push((key.into(), None));
        self
    }

    /// Sends it to this partition, whatever its key.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Dates it, in milliseconds since 1970. By default it gets the time at which it is queued.
    pub fn timestamp_ms(self, timestamp_ms: i64) -> Self {
        Self { timestamp_ms: Some(timestamp_ms), ..self }
    }

    /// The same record, borrowing nothing.
    pub fn into_owned(self) -> Record<'static> {
        let own = |payload: Option<Payload<'_>>| payload.map(Payload::into_owned);
        let headers = self.headers.into_iter();
        Record {
            topic: self.topic.into_owned().into(),
            partition: self.partition,
            timestamp_ms: self.timestamp_ms,
            key: own(self.key),
            value: own(self.value),
            headers: headers.map(|(key, value)| (key.into_owned().into(), own(value))).collect(),
        }
    }

    /// The most bytes that it takes in a batch.
    #[inline]
    pub(super) fn size(&self) -> usize {
        let len = |payload: &Option<Payload<'_>>| bytes(payload).map_or(0, <[u8]>::len);
        let headers =
            self.headers.iter().map(|(key, value)| HEADER_OVERHEAD + key.len() + len(value));
        RECORD_OVERHEAD + len(&self.key) + len(&self.value) + headers.sum::<usize>()
    }

    #[inline]
    pub(super) fn write(&self, batch: &mut BatchBuilder, timestamp_ms: i64) {
        let (key, value) = (bytes(&self.key), bytes(&self.value));
        if self.headers.is_empty() {
            return batch.push(timestamp_ms, key, value, &[]);
        }
        let headers =
            Vec::from_iter(self.headers.iter().map(|(key, value)| (&**key, bytes(value))));
        batch.push(timestamp_ms, key, value, &headers);
    }
}

#[inline]
pub(super) fn bytes<'a>(payload: &'a Option<Payload<'_>>) -> Option<&'a [u8]> {
    payload.as_ref().map(Payload::as_ref)
}

impl Payload<'_> {
    fn into_owned(self) -> Payload<'static> {
        Payload(match self.0 {
            Storage::Borrowed(bytes) => Storage::Owned(bytes.to_vec()),
            Storage::Owned(bytes) => Storage::Owned(bytes),
            Storage::Shared(bytes) => Storage::Shared(bytes),
        })
    }
}

impl AsRef<[u8]> for Payload<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match &self.0 {
            Storage::Borrowed(bytes) => bytes,
            Storage::Owned(bytes) => bytes,
            Storage::Shared(bytes) => bytes,
        }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self(Storage::Borrowed(bytes.as_ref()))
    }
}

impl From<Vec<u8>> for Payload<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Storage::Owned(bytes))
    }
}

impl From<String> for Payload<'_> {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<Bytes> for Payload<'_> {
    fn from(bytes: Bytes) -> Self {
        Self(Storage::Shared(bytes))
    }
}

impl PartialEq for Payload<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.as_ref() == other.as_ref()
    }
}

impl Eq for Payload<'_> {}

/// Shows the length alone: the bytes may be many, or secret.
impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.as_ref().len())
    }
}

/// A record that a producer did not take, and why. `?` turns it into its [`Error`].
pub struct Refused {
    error: Error,
    /// Boxed, so that the result of `enqueue` stays small.
    record: Box<Record<'static>>,
}

impl Refused {
    #[cold]
    pub(super) fn new(error: Error, record: Record<'_>) -> Self {
        Self { error, record: Box::new(record.into_owned()) }
    }

    /// Why the record was not taken.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The record, to be sent later or elsewhere.
    pub fn into_record(self) -> Record<'static> {
        *self.record
    }
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl fmt::Debug for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl std::error::Error for Refused {}
