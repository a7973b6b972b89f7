//! A reactor for protocols made of length-prefixed frames. It knows nothing of Kafka.
//!
//! A [`Server`] has one acceptor per listener and N processors: single-threaded runtimes that keep
//! their connections for life. A [`Handler`] answers most requests right there, since handing a
//! request to another thread costs several times what answering it does. What can block or burn
//! CPU goes to a [`Pool`] of M threads. What only has to wait watches a [`WaitList`] and parks in a
//! [`Purgatory`], whose deadlines lie on a hierarchical timing [`Wheel`].
//!
//! A listener or a [`Stream`] can speak [`tls`].
//!
//! Sockets, threads, the wall clock and randomness all come from a [`Host`]. With the `sim`
//! feature a host can live inside a turmoil simulation, and the same code then replays from a seed.

mod host;
mod keepalive;
mod lock;
mod purgatory;
#[cfg(feature = "server")]
mod server;
pub mod tls;
mod wait_list;
mod watch_set;
mod wheel;

pub use host::{Host, HostPort, Pool, Pulse, Stream, Thread};
#[cfg(feature = "sim")]
pub use host::{PacketLoss, SimClock};
pub use purgatory::Purgatory;
#[cfg(feature = "server")]
pub use server::{
    Acceptor, Connections, FileRegion, Handler, Listener, Outcome, Peer, Relay, Reply, Server,
    ServerOptions, Stalls,
};
pub use wait_list::{Closed, WaitList, Watch};
pub use watch_set::WatchSet;
pub use wheel::{TimerKey, Wheel};
