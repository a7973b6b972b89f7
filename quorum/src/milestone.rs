//! Rare branches, which a node marks in its log with the field `milestone` for the simulator.

/// A voter found that its metadata is an older copy.
pub const STALE_VOTERS: &str = "stale voters noticed";
/// A voter found that the others have committed other entries in the place of its own.
pub const METADATA_FORKS: &str = "metadata forks";
/// A node found damage in its metadata, and wrote it again or had it copied.
pub const METADATA_REPAIRS: &str = "metadata repairs";
/// The controller committed the partition updates of several nodes in one entry.
pub const SHARED_ENTRIES: &str = "entries with the ISR changes of several nodes";
/// A node of the next release kept its new call from a node that lacks it.
#[cfg(feature = "sim")]
pub const WITHHELD_CALLS: &str = "newer calls kept from an older node";
/// A node of the next release answered the new call before the upgrade was final.
#[cfg(feature = "sim")]
pub const WITHHELD_RECORDS: &str = "newer records kept back until the upgrade is final";
/// A record of the next release was committed.
#[cfg(feature = "sim")]
pub const NEWER_RECORDS: &str = "newer records committed";

/// The controller has committed a change of some node's faults.
pub const FAULT_RECORDS: &str = "fault records";
