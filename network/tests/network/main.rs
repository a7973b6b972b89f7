//! The server, driven over loopback by a toy protocol.

mod limits;
mod order;
mod regions;
mod stuck;
mod tls;
mod toy;
