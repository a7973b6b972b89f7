//! The `ottla` binary, run as a user would run it.

mod serve;
