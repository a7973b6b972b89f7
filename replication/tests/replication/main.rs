//! Replicas on simulated disks, in set scenes and in seeded histories.

mod cleaning;
mod commits;
mod fixtures;
mod in_sync;
mod model;
mod truncation;
