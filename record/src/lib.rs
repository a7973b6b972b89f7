//! Kafka's v2 record batch: reading, building, validation and compression.
//!
//! A batch is a 61-byte [`BatchHeader`] followed by its records, which may be compressed as a
//! whole. The same bytes travel on the wire and lie on disk.
//!
//! - [`BatchBuilder`] makes a batch, and [`Rules::validate`] checks one that somebody else made.
//!   Both give a [`ValidBatch`], the only thing that a log accepts.
//! - [`Batch`] reads a batch in place.
//!
//! ```
//! use ottla_record::{Batch, BatchBuilder, Compression, Rules};
//!
//! let now_ms = 1_700_000_000_000;
//! let mut builder = BatchBuilder::new(Compression::Lz4);
//! builder.push(now_ms, Some(b"key"), Some(b"value"), &[]);
//! let sent = builder.finish()?.to_bytes();
//!
//! let stored = Rules::default().validate(sent, now_ms)?.to_bytes();
//!
//! let records = Batch::parse(&stored)?.records(1 << 20)?;
//! for record in records.iter() {
//!     assert_eq!(record?.value(), Some(&b"value"[..]));
//! }
//! # Ok::<(), ottla_record::BatchError>(())
//! ```
//!
//! Each thread keeps the codec contexts that it has used, and frees those that a large batch
//! has swollen.

mod batch;
mod builder;
mod compression;
mod error;
mod header;
mod marker;
mod record;
mod rules;
mod scan;
mod thin;
mod varint;

pub use batch::{Batch, Records, ValidBatch};
pub use builder::BatchBuilder;
pub use compression::Compression;
pub use error::{BatchError, BatchErrorKind};
pub use header::{BatchHeader, ProducerStamp, TimestampType};
pub use marker::{Decision, Marker};
pub use ottla_ids::{LeaderEpoch, Offset, ProducerId};
pub use record::Record;
pub use rules::Rules;
