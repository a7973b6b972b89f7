//! AlterClientQuotas: sets and removes quotas.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api AlterClientQuotas = 49, versions 0..=1, flexible 1..;
    AlterClientQuotasRequest => AlterClientQuotasResponse;

    /// Asks for changes.
    struct AlterClientQuotasRequest {
        entries: Vec<Entry>,
        validate_only: bool,
    }

    /// An entity and what is to change for it.
    struct Entry {
        entity: Vec<EntityPart>,
        ops: Vec<Change>,
    }

    /// A user, a client id or an address. A null name is the default one.
    struct EntityPart {
        entity_type: Str,
        entity_name: Option<Str> = Some(Str::EMPTY),
    }

    /// Sets or removes one quota.
    struct Change {
        key: Str,
        value: f64,
        remove: bool,
    }

    /// An outcome per entity.
    struct AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<EntryResult>,
    }

    /// The outcome for one entity.
    struct EntryResult {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        entity: Vec<EntityPart>,
    }
}
