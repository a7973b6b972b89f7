//! The RPC between the nodes of a cluster: typed, multiplexed, and with negotiated versions.
//!
//! This crate is internal to Ottla and outside its API promise. The bytes that it sends are stable,
//! since nodes of neighbouring releases talk to each other during a rolling upgrade.
//!
//! A node has one listener for its peers. A connection starts with authentication and a greeting,
//! which names the cluster, settles on a protocol version and chooses a [`Lane`]. It then carries
//! [`Call`]s. Each has a correlation id, so many can be in flight and replies come in any order.
//!
//! | To | Use |
//! |---|---|
//! | Define a message and its reply | [`Call`] |
//! | Call a node, reconnecting as needed | [`Channel`], or [`Channels`] for many nodes |
//! | Keep state that ends with the connection, as a fetch session does | [`Connection`] |
//! | Answer calls | [`Router`] |
//!
//! # Changing the protocol
//!
//! Messages are postcard, in which a reader can skip nothing. So a released call never gains, loses
//! or reorders a field, and neither does its reply. To say something new:
//!
//! 1. Define a call with a new [key](Call::KEY), whose [`Call::SINCE`] is the next version.
//! 2. Raise the end of [`Versions::CURRENT`].
//! 3. Handle [`CallError::Unsupported`], which a caller gets from a node of an older release.
//!
//! An old call may go once the start of [`Versions::CURRENT`] has reached its successor's version.

mod auth;
mod call;
mod channel;
mod connection;
mod frame;
mod greeting;
mod listener;
mod peers;
mod router;

pub use auth::{Certificates, Credentials, Security, SecurityProtocol};
pub use call::{Call, CallError};
pub use channel::{Channel, Channels};
pub use connection::Connection;
pub use greeting::{Lane, NodeInfo, Versions, peek_caller};
pub use listener::Lanes;
pub use peers::{Peers, PeersOptions};
pub use router::{Response, Router};
