//! Runs a whole Ottla cluster and its clients through seeded faults, and checks the history.
//!
//! This crate is internal to Ottla, and outside the API promise. Its [`History`] also judges runs
//! of real processes. That and [`Exit`] are all that there is without the feature `cluster`.

#[cfg(feature = "cluster")]
mod cluster;
mod exit;
mod history;

#[cfg(feature = "cluster")]
pub use cluster::{Counts, Report, simulate};
pub use exit::Exit;
pub use history::{History, Log, Outcome, Value, check_copy};
