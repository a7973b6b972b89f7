//! The server, driven over loopback by a toy protocol.

mod handoff;
mod limits;
mod order;
mod regions;
mod stuck;
mod tls;
mod toy;
