//! The ottla command: a streaming log that speaks Kafka's protocol.

fn main() {}
