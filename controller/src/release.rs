//! Releases and their format levels, on which rolling upgrades rest.
//!
//! A level stands for the records, files and rules that a release has added. The cluster has one
//! level, which rises only when an operator finalizes an upgrade and every node supports it. Until
//! then an upgraded node behaves as the release before it did, so it can be rolled back.

use std::fmt;
use std::ops::RangeInclusive;

/// What Kafka calls a feature level, for the one feature that covers all of Ottla's formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FormatLevel(u16);

/// What a node runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    /// As `ottla --version` gives it.
    pub version: String,
    /// The levels of the clusters that it can run in.
    pub levels: RangeInclusive<FormatLevel>,
}

impl FormatLevel {
    /// The newest that this release has.
    pub const CURRENT: Self = Self(2);
    /// That of Ottla 0.1.
    pub const FIRST: Self = Self(1);
    /// The level that data of [`Self::FIRST`] is migrated to as the nodes start.
    pub const FIRST_ROLLING: Self = Self(2);
    /// A level that no release has, with which tests rehearse the next upgrade.
    #[cfg(feature = "next-level")]
    pub const NEXT: Self = Self(Self::CURRENT.0 + 1);

    /// Wraps the number as it appears on disk and on the wire.
    pub const fn new(level: u16) -> Self {
        Self(level)
    }

    /// The number as it appears on disk and on the wire.
    pub const fn get(self) -> u16 {
        self.0
    }
}

impl fmt::Display for FormatLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Release {
    /// This one.
    pub fn current() -> Self {
        let levels = FormatLevel::FIRST_ROLLING..=FormatLevel::CURRENT;
        Self { version: env!("CARGO_PKG_VERSION").to_owned(), levels }
    }

    /// Ottla 0.1, whose nodes did not record what they ran.
    pub(crate) fn first() -> Self {
        Self { version: "0.1.0".to_owned(), levels: FormatLevel::FIRST..=FormatLevel::FIRST }
    }
}
