//! The small values that messages are made of.

use std::fmt;

use bytes::Bytes;

/// The number by which a request names its API. See [`Request::KEY`](crate::Request::KEY).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiKey(pub i16);

impl ApiKey {
    /// The first key of the APIs that only Ottla has.
    pub const FIRST_OWN: Self = Self(20_000);

    /// Whether Apache Kafka has the API.
    pub const fn is_kafkas(self) -> bool {
        self.0 < Self::FIRST_OWN.0
    }
}

impl fmt::Display for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Record batches, end to end. The codec does not look inside them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Records {
    /// Batches in memory. Decoding always gives this, as a slice of the frame.
    Bytes(Bytes),
    /// This many bytes that the sender holds elsewhere, such as in a file. The encoder writes only
    /// the length and notes the place in [`Encoded::gaps`](crate::Encoded::gaps).
    Detached(usize),
}

impl Records {
    /// No batches.
    pub const EMPTY: Self = Self::Bytes(Bytes::new());
}

impl Default for Records {
    fn default() -> Self {
        Self::EMPTY
    }
}
