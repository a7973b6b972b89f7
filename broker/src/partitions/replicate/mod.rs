//! Carries records from leaders to followers.
//!
//! A node has one connection to each leader, for all that it follows there, and one fetch waiting
//! on it. It reports a partition only when its position changes. The leader answers a report with
//! records once, and stays silent about a partition that it does not lead in that epoch, until it
//! does. So a round costs what has happened since the last, however many partitions there are.

mod fetcher;
mod fetchers;
mod follow;
mod lead;
mod seats;
mod session;
mod subscription;
mod wire;

pub(crate) use fetchers::Fetchers;
pub(crate) use seats::Seats;
pub(crate) use session::FollowerSession;
