//! A server's threads and limits.

use std::time::Duration;

/// How many threads a [`Server`](crate::Server) has, and what it lets peers use.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerOptions {
    pub(super) name: &'static str,
    pub(super) processors: usize,
    pub(super) max_connections: usize,
    pub(super) max_frame_bytes: usize,
    pub(super) memory_budget_bytes: usize,
    pub(super) idle_timeout: Duration,
    pub(super) stall_timeout: Duration,
    pub(super) send_buffer_bytes: Option<usize>,
    pub(super) receive_buffer_bytes: Option<usize>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            name: "network",
            processors: 1,
            max_connections: 10_000,
            max_frame_bytes: 100 << 20,
            memory_budget_bytes: 128 << 20,
            idle_timeout: Duration::from_secs(600),
            stall_timeout: Duration::from_secs(60),
            send_buffer_bytes: None,
            receive_buffer_bytes: None,
        }
    }
}

impl ServerOptions {
    /// What the threads that own connections are called, before their number. Default: `network`.
    pub fn name(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The number of threads that own connections. Default and least: 1.
    pub fn processors(self, processors: usize) -> Self {
        Self { processors: processors.max(1), ..self }
    }

    /// Further peers wait in the listener's backlog until a connection closes. Default: 10,000.
    pub fn max_connections(self, connections: usize) -> Self {
        Self { max_connections: connections.clamp(1, 1 << 24), ..self }
    }

    /// A frame that claims to be longer closes its connection. Default: 100 MiB.
    pub fn max_frame_bytes(self, max_frame_bytes: usize) -> Self {
        Self { max_frame_bytes, ..self }
    }

    /// Memory for the requests and replies of all connections. Default: 128 MiB.
    ///
    /// When it runs out, reading stops. An eighth is kept for frames of up to 64 KiB, so that
    /// stalled large ones starve nobody. One frame at a time may exceed the budget, so that some
    /// frame can always finish, and so may the latest reply of each connection.
    pub fn memory_budget_bytes(self, memory_budget_bytes: usize) -> Self {
        Self { memory_budget_bytes, ..self }
    }

    /// A connection with no request under way for this long is closed. Default: 10 minutes.
    pub fn idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout, ..self }
    }

    /// A connection is closed when it leaves a frame half sent, or takes none of its replies, for
    /// this long or for the idle timeout if that is shorter. A frame over 256 KiB gets the time
    /// anew whenever what has arrived has quadrupled. Default: 1 minute.
    pub fn stall_timeout(self, stall_timeout: Duration) -> Self {
        Self { stall_timeout, ..self }
    }

    /// `SO_SNDBUF` and `SO_RCVBUF`. `None`, the default, lets the system tune them.
    pub fn socket_buffer_bytes(self, send: Option<usize>, receive: Option<usize>) -> Self {
        Self { send_buffer_bytes: send, receive_buffer_bytes: receive, ..self }
    }
}
