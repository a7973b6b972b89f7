//! The names that outlast a name: a topic created again, or a disk replaced, gets a new one.

use std::fmt;

use base64::display::Base64Display;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

macro_rules! uuid {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// It is displayed as Kafka does it: 22 characters of URL-safe base64.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name([u8; 16]);

        impl $name {
            /// Makes a new id out of random bytes. It is none of the values that Kafka reserves,
            /// and its text does not start with a dash, which a tool would take for a flag.
            pub const fn from_random(random: [u8; 16]) -> Self {
                Self(usable(random))
            }

            /// Wraps the bytes as they appear on disk and on the wire.
            pub const fn from_bytes(bytes: [u8; 16]) -> Self {
                Self(bytes)
            }

            /// The bytes as they appear on disk and on the wire.
            pub const fn to_bytes(self) -> [u8; 16] {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Base64Display::new(&self.0, &URL_SAFE_NO_PAD).fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }
    };
}

uuid! {
    /// Names one topic, from its creation to its deletion.
    TopicId
}

uuid! {
    /// Names one log directory, wherever it is mounted.
    DirectoryId
}

uuid! {
    /// Names one cluster.
    ClusterId
}

const fn usable(mut bytes: [u8; 16]) -> [u8; 16] {
    const BASE64_DASH: u8 = 62;
    // The marks of a version 4 UUID. Every reserved value has zeros in its first eight bytes.
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    if bytes[0] >> 2 == BASE64_DASH {
        bytes[0] &= 0x7f;
    }
    bytes
}

/// Tells one run of a broker's process from the others. A later run has a greater one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BrokerEpoch(i64);

impl BrokerEpoch {
    /// Wraps the number as it appears on disk and on the wire.
    pub const fn new(epoch: i64) -> Self {
        Self(epoch)
    }

    /// The number as it appears on disk and on the wire.
    pub const fn get(self) -> i64 {
        self.0
    }
}

impl fmt::Display for BrokerEpoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
