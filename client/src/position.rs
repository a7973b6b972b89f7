//! Places in a partition, as an application names them.

use std::time::SystemTime;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// The first record.
    Earliest,
    /// The end.
    Latest,
    /// This offset. If the partition does not hold it, reading from there is
    /// [out of range](crate::ErrorKind::OffsetOutOfRange).
    Offset(i64),
    /// This many offsets before the end, or the first record.
    BeforeEnd(u64),
    /// The first record at or after this time, or the end.
    Time(SystemTime),
}

impl From<i64> for Start {
    fn from(offset: i64) -> Self {
        Self::Offset(offset)
    }
}

/// Where a [`Reader`](crate::Reader) stops in each partition. It goes by offsets, so an end that is
/// compacted away or holds only a transaction's marker is still reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// It waits for more records.
    #[default]
    Never,
    /// At the end, as of when the reader was built.
    End,
    /// Just before this place, or at that end if it comes first.
    Before(Start),
}
