//! A crash-safe commit log in Kafka's segment format.

pub use ottla_record::{LeaderEpoch, Offset, ProducerId};
