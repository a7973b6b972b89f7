//! Rare branches, which a node marks in its log with the field `milestone`. The simulator counts
//! them, and aims faults at some. Outside the API promise.

pub use ottla_quorum::milestone::*;
pub use ottla_storage::milestone::*;

/// A node found its wall clock too far from the voters' to expire anything by it.
pub const DISTRUSTED_CLOCKS: &str = "distrusted clocks";
/// A node told the controller that one of its logs is an older copy.
pub const STALE_LOGS: &str = "stale logs noticed";
/// A follower truncated its log.
pub const TRUNCATIONS: &str = "truncations";
/// A leader asked the controller for a larger ISR.
pub const ISR_GROWTH_REQUESTS: &str = "requests to grow the ISR";
/// A leader saw its ISR grow.
pub const ISR_RETURNS: &str = "returns to the ISR";
/// A follower refused to truncate committed records, and asked the controller for another leader.
pub const SHORT_LEADERS: &str = "short leaders reported";
/// A node asked the controller to raise a leader epoch past the one in its log.
pub const LEADER_EPOCHS_ADVANCED: &str = "leader epochs advanced";
/// A node set aside a log that the metadata does not know.
pub const LOGS_SET_ASIDE: &str = "logs set aside";
/// A partition forgot idle producers to make room for new ones.
pub const PRODUCER_EVICTIONS: &str = "evictions of producers";
/// A replica took the lead from the ISR.
pub const ISR_ELECTIONS: &str = "elections from the ISR";
/// A replica took the lead though it may lack committed records.
pub const UNCLEAN_ELECTIONS: &str = "unclean elections";
/// A replica took the lead from the ELR.
pub const ELIGIBLE_ELECTIONS: &str = "elections from eligible replicas";
/// A replica took the lead because no other had a longer log.
pub const LONGEST_LOG_ELECTIONS: &str = "elections by the longest log";
/// A coordinator sent the markers of a transaction that its predecessor had decided.
pub const INHERITED_TRANSACTIONS: &str = "transactions finished by a new coordinator";
/// A coordinator forgot a finished transactional id to make room for another.
pub const EVICTED_TRANSACTIONAL_IDS: &str = "evictions of transactional ids";
/// A node that was cut off or had been replaced closed its clients' connections.
pub const CLIENTS_SENT_AWAY: &str = "clients sent to other nodes";
/// A lone append, or a fetcher's copies, were synced by the same thread.
pub const LONE_SYNCS: &str = "syncs by the appending thread";
/// A round of syncs began while another was in flight.
pub const OVERLAPPING_SYNCS: &str = "overlapping syncs";
/// A log has opened with damage in it.
pub const DAMAGED_LOGS_OPENED: &str = "damaged logs opened";
/// Damage that recovery had passed over was healed, and the log was read again.
pub const LOGS_RESCANNED: &str = "logs rescanned";
/// A replica put damaged ranges of a segment back from other replicas.
pub const SEGMENTS_HEALED: &str = "segments healed";
/// It had to write the segment anew for that.
pub const SEGMENTS_REWRITTEN: &str = "damaged segments rewritten";
/// A replica learnt that no replica has some records whole, and not because retention took them.
pub const RECORDS_LOST: &str = "records without a whole copy";
/// A leader discarded such records, as an operator asked.
pub const RECORDS_DISCARDED: &str = "discards of damaged records";
