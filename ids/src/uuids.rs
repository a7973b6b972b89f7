//! The random ids. A topic that is created again under its name, or a disk that is replaced, gets a
//! new one.

use std::fmt;

use base64::display::Base64Display;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

macro_rules! uuid {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// It is displayed as Kafka does it: 22 characters of URL-safe base64.
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name([u8; 16]);

        impl $name {
            /// Stands for "no id" on the wire.
            pub const ZERO: Self = Self([0; 16]);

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_read_as_they_do_in_kafka() {
        // The id that Kafka's tools print for its metadata topic.
        assert_eq!(TopicId::from_bytes(1u128.to_be_bytes()).to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!(ClusterId::from_bytes([0xfb; 16]).to_string(), "-_v7-_v7-_v7-_v7-_v7-w");
    }

    #[test]
    fn a_new_id_is_never_reserved() {
        // Kafka reserves the first two topic ids, and the first hundred directory ids.
        for reserved in 0..100u128 {
            let id = DirectoryId::from_random(reserved.to_be_bytes());
            assert!(u128::from_be_bytes(id.to_bytes()) >= 100, "{id}");
        }
    }

    #[test]
    fn a_new_id_never_starts_with_a_dash() {
        for byte in 0..=u8::MAX {
            let id = TopicId::from_random([byte; 16]);
            assert!(!id.to_string().starts_with('-'), "{id}");
        }
    }
}
