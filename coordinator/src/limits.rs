//! The bounds that are not settings.

/// The records of one command. They go in one batch, so that they are kept or lost together.
pub(crate) const WRITE_BYTES: usize = 32 << 20;
/// The tombstones of one write. A removal that needs more takes several.
pub(crate) const REMOVAL_BYTES: usize = 512 << 10;
/// Small writes share a batch up to this size, which is well below the smallest segment.
pub(crate) const SHARED_BATCH_BYTES: usize = 256 << 10;
/// The commands and uncommitted records that one shard holds before it refuses more.
pub(crate) const BACKLOG_BYTES: usize = 16 << 20;
/// A group's id may be this long without counting towards [`REPEATED_ID_BYTES`], and a
/// transactional id without counting for several.
pub(crate) const SHORT_ID_BYTES: usize = 255;
/// The rest of a longer id, over all the records of one commit. Each of them repeats it.
pub(crate) const REPEATED_ID_BYTES: usize = 1 << 20;

/// What a member counts for beside its text. On a full node a classic member's metadata and
/// assignment may still grow to this size, so that ordinary groups go on rebalancing.
pub(crate) const MEMBER_BYTES: usize = 1 << 10;

/// What the members of one classic group joined with. It is stored in one record.
pub(crate) const CLASSIC_METADATA_BYTES: usize = 16 << 20;
/// The protocols that one member of a classic group offers.
pub(crate) const PROTOCOLS: usize = 64;
/// Member ids that a classic group has handed out and not yet seen again.
pub(crate) const PENDING_MEMBERS: usize = 10_000;

/// The topic names that one member of a consumer group subscribes to.
pub(crate) const SUBSCRIPTION_BYTES: usize = 1 << 20;
/// The topics of a consumer group's members, each counted once for every member that reads it.
pub(crate) const SUBSCRIBED_TOPICS: usize = 10_000_000;
/// The different patterns in one consumer group. All are matched again when the topics change.
pub(crate) const PATTERNS: usize = 32;
/// A subscription's pattern, as sent.
pub(crate) const PATTERN_BYTES: usize = 16 << 10;
/// A subscription's pattern, compiled.
pub(crate) const COMPILED_PATTERN_BYTES: usize = 2 << 20;

/// The partitions that a transaction may have, however many the others of its node do.
pub(crate) const ASSURED_PARTITIONS: usize = 8;
/// The commands that may wait for one transactional id.
pub(crate) const WAITING_PER_ID: usize = 64;
