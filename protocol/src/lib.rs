//! Kafka's wire protocol as Ottla speaks it: one small codec and a table per API. No I/O.
//!
//! **Internal.** This crate serves Ottla's broker and client. It is outside the API promise, and
//! any release may change it.
//!
//! A *frame* here is a header and a body, without the four-byte length that precedes it on a
//! connection. A server calls [`RequestPrefix::peek`], [`decode_request`] and [`encode_response`];
//! a client calls [`encode_request`] and [`decode_response`].
//!
//! ```
//! use ottla_protocol::metadata::MetadataRequest;
//! use ottla_protocol::{Request, RequestPrefix, decode_request, encode_request};
//!
//! let every_topic = MetadataRequest { topics: None, ..Default::default() };
//! let frame = encode_request(7, 12, Some("shop"), &every_topic)?;
//!
//! assert_eq!(RequestPrefix::peek(&frame)?.key, MetadataRequest::KEY);
//! let (header, request) = decode_request::<MetadataRequest>(frame)?;
//! assert_eq!((header.correlation_id, header.version), (7, 12));
//! assert_eq!(request, every_topic);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The same codec serves what travels inside requests ([`consumer_protocol`]) and the records of
//! internal topics ([`consumer_offsets`], [`transaction_state`]), through [`Data`] and
//! [`RecordKey`].
//!
//! # Versions
//!
//! One struct serves every version of a message. A field that a version lacks is left out when
//! encoding, whatever its value, and has its default after decoding. Defaults are those of Kafka's
//! schemas, so a nullable field may default to an empty value, and an offset to 0.
//!
//! Like Kafka, the decoder skips tagged fields that it does not know, ignores bytes after the end
//! of a message, and reads broken UTF-8 as U+FFFD.
//!
//! # Limits
//!
//! | What | At most |
//! |---|---|
//! | A string | 32,767 bytes |
//! | Any length or count that is read | The bytes left in the frame |
//! | Memory allocated to decode a frame | 256 KiB plus 8 times its length, and 64 MiB |
//! | The elements of all the arrays in a request | 262,144 |
//! | An encoded frame, with its detached records | 2,147,483,647 bytes |
//!
//! Decoded strings and record sets are slices of the frame and keep all of it alive. Copy what must
//! outlive the request, with [`Str::copy_of`].

mod apis;
mod codec;
mod data;
mod error;
mod error_code;
mod frame;
#[cfg(feature = "schema")]
#[doc(hidden)]
pub mod schema;
mod string;
mod table;
mod types;

pub use apis::*;
pub use data::{
    Data, Origin, RecordKey, consumer_offsets, consumer_protocol, record_type, transaction_state,
};
pub use error::{DecodeError, EncodeError};
pub use error_code::ErrorCode;
pub use frame::{
    Encoded, RequestHeader, RequestPrefix, decode_request, decode_response, encode_request,
    encode_request_around, encode_response,
};
pub use ottla_ids::{DirectoryId, TopicId};
pub use string::Str;
pub use table::{Message, Request};
pub use types::{ApiKey, Records};
