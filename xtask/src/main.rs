//! Ottla's long-running checks and benchmarks.

fn main() {}
