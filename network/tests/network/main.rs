//! The server, driven over loopback by a toy protocol.

mod limits;
mod order;
mod regions;
mod tls;
mod toy;
