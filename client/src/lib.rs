//! An asynchronous client for any broker that speaks Kafka's protocol.
