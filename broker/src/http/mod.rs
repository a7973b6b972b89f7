//! `/livez`, `/readyz` and `/metrics`, on a port and a thread of their own.
//!
//! Nothing here takes a partition's lock, and every question to another thread has a deadline, so
//! the answers keep coming when the rest of the node is in trouble.

mod health;
mod page;
mod scrape;
mod server;
mod vitals;
mod window;

pub(crate) use server::serve;
pub(crate) use vitals::{Serving, Vitals};
