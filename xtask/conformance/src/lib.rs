//! Scenarios in which Ottla must answer as Apache Kafka does.
//!
//! A scenario is a function that talks to a broker and records observations. Each observation must
//! hold the words that the scenario expects, and must be the same on both brokers unless the
//! scenario gives a reason why not. There are two ways to run them:
//!
//! - `cargo xtask conformance` starts both brokers, and runs every scenario: see [`run()`].
//! - `cargo test` runs the [raw scenarios](RawScenario), which need nothing but a socket, against a
//!   node in its own process. Kafka's side comes from `transcripts/`, so no JVM is needed.

mod compare;
mod drivers;
mod embedded;
mod external;
mod raw;
mod run;
mod security;
mod show;
mod suite;
mod table;
mod transcript;

pub use embedded::{EmbeddedNode, RawScenario};
pub use suite::{Options, run};
