//! DescribeClientQuotas: the quotas that match a filter.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DescribeClientQuotas = 48, versions 0..=1, flexible 1..;
    DescribeClientQuotasRequest => DescribeClientQuotasResponse;

    /// A filter.
    struct DescribeClientQuotasRequest {
        components: Vec<Component>,
        /// Leaves out the entities that have a part which the filter does not name.
        strict: bool,
    }

    /// What one part of an entity must be.
    struct Component {
        entity_type: Str,
        /// 0 for this name, 1 for the default, 2 for either.
        match_type: i8,
        r#match: Option<Str> = Some(Str::EMPTY),
    }

    /// The quotas found.
    struct DescribeClientQuotasResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        entries: Option<Vec<Entry>> = Some(Vec::new()),
    }

    /// An entity and its quotas.
    struct Entry {
        entity: Vec<EntityPart>,
        values: Vec<Value>,
    }

    /// A user, a client id or an address. A null name is the default one.
    struct EntityPart {
        entity_type: Str,
        entity_name: Option<Str> = Some(Str::EMPTY),
    }

    /// One quota.
    struct Value {
        key: Str,
        value: f64,
    }
}
