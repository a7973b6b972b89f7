//! Replicas on simulated disks, in set scenes and in seeded histories.

mod cleaning;
mod commits;
mod fixtures;
mod isr;
mod model;
mod sessions;
mod truncation;
