//! Kafka's wire protocol as Ottla speaks it.
