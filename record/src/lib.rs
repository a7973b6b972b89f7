//! Kafka's v2 record batch: reading, building, validation and compression.

mod ids;

pub use ids::{LeaderEpoch, Offset, ProducerId};
