//! Tables of what is not a request or a response, but is encoded like one. Each starts with two
//! bytes that say how to read the rest.

pub mod consumer_offsets;
pub mod consumer_protocol;
pub mod transaction_state;

use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::codec::{Limits, Reader, Wire, Writer};
use crate::error::{Fault, Problem};
use crate::{DecodeError, EncodeError, Message};

/// Where the bytes of some [`Data`] come from, which decides how they are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// From inside a client's request, whose [limits](crate#limits) apply. New versions only add
    /// fields at the end, so one that is too new is read as the newest that is known.
    Client,
    /// From a log that the broker wrote. No budget applies, so whatever was encoded can be decoded.
    Log,
}

/// A value that is stored or passed on as bytes, with its version in front.
///
/// ```
/// use ottla_protocol::Data;
/// use ottla_protocol::consumer_protocol::ConsumerProtocolSubscription as Subscription;
///
/// let subscription = Subscription { topics: vec!["orders".into()], ..Default::default() };
/// assert_eq!(Subscription::decode(subscription.encode(3)?)?, (3, subscription));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Data: Message {
    /// The versions that the codec knows.
    const VERSIONS: RangeInclusive<i16>;
    /// The first version with varint lengths and tagged fields, or `i16::MAX` if none has them.
    const FLEXIBLE_FROM: i16;
    /// Who writes it.
    const ORIGIN: Origin;

    /// Encodes `version`, then the value.
    ///
    /// Fails on a version outside [`Self::VERSIONS`], a null that the version does not allow, or a
    /// value past a [limit](crate#limits).
    fn encode(&self, version: i16) -> Result<Bytes, EncodeError> {
        flexible::<Self>(version)
            .and_then(|flexible| write(version, self, version, flexible))
            .map_err(|fault| EncodeError(fault.in_message(Self::MESSAGE_NAME, version)))
    }

    /// Gives the version that `bytes` state, and the value. What follows the value is ignored.
    ///
    /// Fails if they are malformed, or on a version or a size that [`Self::ORIGIN`] rules out.
    fn decode(bytes: Bytes) -> Result<(i16, Self), DecodeError> {
        let stated =
            prefix(&bytes).map_err(|fault| DecodeError(fault.in_data(Self::MESSAGE_NAME)))?;
        let (version, limits) = match Self::ORIGIN {
            Origin::Client => (stated.min(*Self::VERSIONS.end()), Limits::request(bytes.len())),
            Origin::Log => (stated, Limits::NONE),
        };
        flexible::<Self>(version)
            .and_then(|flexible| read(&bytes, limits, version, flexible))
            .map(|value| (stated, value))
            .map_err(|fault| DecodeError(fault.in_message(Self::MESSAGE_NAME, stated)))
    }
}

/// The key of a record in an internal topic. It has no versions: compaction compares its bytes.
pub trait RecordKey: Message {
    /// The number with which the key starts.
    const TYPE: i16;
    /// What is stored under it.
    type Value: Data;

    /// Encodes [`Self::TYPE`], then the key. Fails only on a string past the [limit](crate#limits).
    fn encode(&self) -> Result<Bytes, EncodeError> {
        write(Self::TYPE, self, 0, false)
            .map_err(|fault| EncodeError(fault.in_data(Self::MESSAGE_NAME)))
    }

    /// Fails if `bytes` are malformed or of another [type](record_type).
    fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        let decode = || match prefix(&bytes)? {
            found if found == Self::TYPE => read(&bytes, Limits::NONE, 0, false),
            found => Err(Problem::OtherRecord(found).into()),
        };
        decode().map_err(|fault| DecodeError(fault.in_data(Self::MESSAGE_NAME)))
    }
}

/// The [`RecordKey::TYPE`] of an encoded key, which may be unknown. Fails only if `key` is shorter
/// than that.
pub fn record_type(key: &[u8]) -> Result<i16, DecodeError> {
    prefix(key).map_err(|fault| DecodeError(fault.in_data("a record's key")))
}

fn prefix(bytes: &[u8]) -> Result<i16, Fault> {
    let prefix = bytes.first_chunk().ok_or(Problem::Short { needed: 2, left: bytes.len() })?;
    Ok(i16::from_be_bytes(*prefix))
}

/// Fails for a version that the table does not cover.
fn flexible<D: Data>(version: i16) -> Result<bool, Fault> {
    if !D::VERSIONS.contains(&version) {
        return Err(Problem::Version.into());
    }
    Ok(version >= D::FLEXIBLE_FROM)
}

fn write(prefix: i16, value: &impl Wire, version: i16, flexible: bool) -> Result<Bytes, Fault> {
    let mut writer = Writer::new();
    writer.set_version(version, flexible);
    prefix.write(&mut writer)?;
    value.write(&mut writer)?;
    Ok(writer.finish()?.bytes)
}

fn read<T: Wire>(bytes: &Bytes, limits: Limits, version: i16, flexible: bool) -> Result<T, Fault> {
    let mut reader = Reader::new(bytes, limits);
    reader.set_version(version, flexible);
    let _prefix = i16::read(&mut reader)?;
    T::read(&mut reader)
}

#[cfg(feature = "schema")]
pub(crate) fn visit_all(visitor: &mut impl crate::schema::DataVisitor) {
    visitor.embedded::<consumer_protocol::ConsumerProtocolSubscription>();
    visitor.embedded::<consumer_protocol::ConsumerProtocolAssignment>();
    consumer_offsets::visit_all(visitor);
    visitor.record::<transaction_state::TransactionLogKey>();
}
