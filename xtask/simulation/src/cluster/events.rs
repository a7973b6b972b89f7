//! What a run counts, and how often many runs must reach each thing to have tested it.

use ottla_broker::milestone;

/// Something that is counted.
#[derive(Clone, Copy)]
pub(super) struct Event {
    pub(super) name: &'static str,
    /// What a hundred seeds must reach at least.
    pub(super) wanted: u64,
}

macro_rules! events {
    ($($constant:ident = $name:expr, $wanted:literal;)*) => {
        $(pub(super) const $constant: Event = Event { name: $name, wanted: $wanted };)*
        pub(super) const ALL: &[Event] = &[$($constant),*];
    };
}

events! {
    // Branches of the nodes, which mark them with the field `milestone`.
    TRUNCATIONS = milestone::TRUNCATIONS, 50;
    ISR_GROWTH_REQUESTS = milestone::ISR_GROWTH_REQUESTS, 300;
    ISR_RETURNS = milestone::ISR_RETURNS, 300;
    ELIGIBLE_ELECTIONS = milestone::ELIGIBLE_ELECTIONS, 20;
    LONGEST_LOG_ELECTIONS = milestone::LONGEST_LOG_ELECTIONS, 10;
    INHERITED_TRANSACTIONS = milestone::INHERITED_TRANSACTIONS, 15;
    DISTRUSTED_CLOCKS = milestone::DISTRUSTED_CLOCKS, 10;
    STALE_LOGS = milestone::STALE_LOGS, 3;
    STALE_VOTERS = milestone::STALE_VOTERS, 3;
    SHARED_ENTRIES = milestone::SHARED_ENTRIES, 10;
    WITHHELD_CALLS = milestone::WITHHELD_CALLS, 20;
    WITHHELD_RECORDS = milestone::WITHHELD_RECORDS, 20;
    NEWER_RECORDS = milestone::NEWER_RECORDS, 20;
    FAULT_RECORDS = milestone::FAULT_RECORDS, 30;
    LONE_SYNCS = milestone::LONE_SYNCS, 100;
    OVERLAPPING_SYNCS = milestone::OVERLAPPING_SYNCS, 100;
    RING_RESTORES = milestone::RING_RESTORES, 100;
    CLIENTS_SENT_AWAY = milestone::CLIENTS_SENT_AWAY, 5;
    SEGMENTS_HEALED = milestone::SEGMENTS_HEALED, 25;
    SEGMENTS_REWRITTEN = milestone::SEGMENTS_REWRITTEN, 1;
    DAMAGED_LOGS_OPENED = milestone::DAMAGED_LOGS_OPENED, 2;
    METADATA_REPAIRS = milestone::METADATA_REPAIRS, 1;
    LOGS_RESCANNED = milestone::LOGS_RESCANNED, 1;
    // Every batch keeps a whole copy until retention takes it, so one of these fails its seed.
    RECORDS_LOST = milestone::RECORDS_LOST, 0;

    // Faults.
    UPGRADES = "nodes upgraded", 40;
    ROLLBACKS = "nodes rolled back", 10;
    KILLS = "kills", 100;
    ORDERLY_STOPS = "orderly stops", 30;
    POWER_CUTS = "power cuts", 100;
    TOTAL_POWER_CUTS = "power cuts of all nodes at once, with default settings", 5;
    TOTAL_OUTAGES = "all nodes down at once", 10;
    WIPES = "wiped disks", 5;
    NETWORK_FAULTS = "network faults", 200;
    FULL_DISKS = "full disks", 5;
    FULL_DISK_STOPS = "orderly stops that a full disk made unclean", 0;
    HUNG_DISKS = "hung disks", 3;
    SLOW_DISKS = "slow disks", 1;
    ONE_WAY_CUTS = "links cut one way", 8;
    LARGE_PACKET_LOSSES = "links that drop large packets", 1;
    TRUNCATION_AMBUSHES = "ambushes at a truncation", 3;
    GROWTH_AMBUSHES = "ambushes at a request to grow the ISR", 30;
    JUMPS_AHEAD = "clocks that jumped ahead", 10;
    JUMPS_BACK = "clocks that jumped back", 5;
    JUMPS_WHILE_RUNNING = "clock jumps on a running node", 10;
    JUMPS_AT_START = "starts with a wrong clock", 5;
    PARTITION_RESTORES = "restores of a partition", 5;
    METADATA_RESTORES = "restores of the metadata", 3;
    NODE_RESTORES = "restores of a whole node", 3;
    BACKUP_RESTORES = "restores from a stopped node's backup", 5;
    SNAPSHOT_RESTORES = "restores from a running node's snapshot", 5;
    ONLINE_RESTORES = "restores while the other nodes ran", 5;
    OFFLINE_RESTORES = "restores while all nodes were stopped", 5;
    SEGMENT_FLIPS = "bit flips in a segment", 25;
    VALUE_FLIPS = "bit flips in a batch's records", 3;
    HEADER_FLIPS = "bit flips in a batch's checksummed header", 3;
    OFFSET_FLIPS = "bit flips in a base offset", 3;
    LENGTH_FLIPS = "bit flips in a batch's length", 3;
    EPOCH_FLIPS = "bit flips in a leader epoch", 3;
    INDEX_FLIPS = "bit flips in an index", 10;
    JOURNAL_FLIPS = "bit flips in a journal", 2;
    METADATA_LOG_FLIPS = "bit flips in the metadata log", 1;
    METADATA_STATE_FLIPS = "bit flips in the metadata's other files", 2;
    SMALL_FILE_FLIPS = "bit flips in other small files", 5;
    SPREAD_FLIPS = "partitions damaged on several replicas at once", 5;
    FLIPS_GONE = "flipped bits that left the disk with no operator", 25;

    // What the clients did and saw.
    ACKNOWLEDGEMENTS = "acknowledgements", 30_000;
    TIMED_SICKNESSES = "sick nodes replaced in the promised time", 6;
    TIMED_MOVES = "changes of leader for those", 8;
    COMMITS = "commits", 1000;
    ABORTS = "aborts", 100;
    UNKNOWN_COMMITS = "commits of unknown outcome", 5;
    ABANDONED_TRANSACTIONS = "abandoned transactions", 50;
    REREADS = "reads from the start beside bit flips", 50;
    // Only a node that cannot ask the voters for the time goes by its own.
    REFUSED_TIMESTAMPS = "records refused for their timestamps", 0;
    COMPACTED_READS = "reads of a compacted topic to its end", 50;
    COMPACTED_RECORDS = "records compacted away", 1000;
    DROPPED_TOMBSTONES = "deleted keys whose tombstones went too", 50;
    EXPIRED_BY_TIME = "records that retention took by time", 300;
    EXPIRED_BY_SIZE = "records that retention took by size", 300;
    RECREATIONS = "topics deleted and created again", 20;
    FINALIZATIONS = "upgrades finalized", 10;
    REFUSED_FINALIZATIONS = "finalizations refused", 20;
    REASSIGNMENTS = "completed reassignments", 30;
    CANCELLED_REASSIGNMENTS = "requests to cancel a reassignment", 5;
}

impl Event {
    pub(super) fn count(self) {
        tracing::debug!(milestone = self.name);
    }

    pub(super) fn count_many(self, times: usize) {
        (0..times).for_each(|_| self.count());
    }
}
