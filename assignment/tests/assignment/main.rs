//! The strategies, judged by worked examples, by an exhaustive search and by their contracts.
//! `cargo xtask conformance` also compares range and round-robin with the Java client's.

mod case;
mod cooperative;
mod every_strategy;
mod examples;
mod sticky;
