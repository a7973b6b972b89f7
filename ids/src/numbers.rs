//! The integers that must not be mistaken for one another.

use std::fmt;
use std::ops::{Add, Sub};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name($int);

        impl $name {
            /// The first value.
            pub const ZERO: Self = Self(0);

            /// Wraps the number as it appears on disk and on the wire.
            pub const fn new(value: $int) -> Self {
                Self(value)
            }

            /// The number as it appears on disk and on the wire.
            pub const fn get(self) -> $int {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// The place of a record in its log, counted in records from 0.
    Offset(i64)
}

id! {
    /// Counts the leaderships of a partition. Each batch carries the one that it was written in.
    LeaderEpoch(i32)
}

id! {
    /// Names an idempotent producer. A cluster never issues the same one twice.
    ProducerId(i64)
}

id! {
    /// Names one node of a cluster: Kafka's `node.id`.
    NodeId(i32)
}

id! {
    /// Counts a node's registrations, of which each start makes one. A process with a greater epoch
    /// started later, and may have lost what an earlier one had not synced.
    #[derive(Default)]
    BrokerEpoch(i64)
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}
