//! What the two APIs for quotas share: Kafka's words for entities and rates.

use ottla_controller::access::QuotaKind;

use crate::security::MILLION;

pub(in crate::api) const USER: &str = "user";
pub(in crate::api) const CLIENT_ID: &str = "client-id";
pub(in crate::api) const ADDRESS: &str = "ip";

/// Each kind's name, and the units in 1 of Kafka's.
pub(in crate::api) const RATES: [(&str, QuotaKind, usize); 5] = [
    ("producer_byte_rate", QuotaKind::Produce, 1),
    ("consumer_byte_rate", QuotaKind::Consume, 1),
    ("request_percentage", QuotaKind::RequestTime, MILLION),
    ("controller_mutation_rate", QuotaKind::Mutations, MILLION),
    ("connection_creation_rate", QuotaKind::Connections, 1),
];
