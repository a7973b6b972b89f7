//! What the two APIs for quotas share: Kafka's words for entities and rates.

use ottla_controller::access::Direction;

pub(super) const USER: &str = "user";
pub(super) const CLIENT_ID: &str = "client-id";
/// Kafka's quotas on addresses, of which there are never any.
pub(super) const ADDRESS: &str = "ip";

pub(super) const RATES: [(&str, Direction); 2] =
    [("producer_byte_rate", Direction::Produce), ("consumer_byte_rate", Direction::Consume)];
