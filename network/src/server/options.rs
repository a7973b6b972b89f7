//! A server's threads and limits.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

/// How many threads a [`Server`](crate::Server) has, and what it lets peers use.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerOptions {
    pub(super) name: &'static str,
    pub(super) processors: usize,
    pub(super) max_connections: usize,
    pub(super) max_per_address: usize,
    pub(super) address_overrides: BTreeMap<IpAddr, usize>,
    pub(super) connection_spacing: Option<Duration>,
    pub(super) max_frame_bytes: usize,
    pub(super) max_probation_frame_bytes: usize,
    pub(super) probation_timeout: Duration,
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
            max_per_address: usize::MAX,
            address_overrides: BTreeMap::new(),
            connection_spacing: None,
            max_frame_bytes: 100 << 20,
            max_probation_frame_bytes: 16 << 10,
            probation_timeout: Duration::from_secs(10),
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

    /// Further peers wait in the listener's backlog until a connection closes. While all slots are
    /// taken, one that has sent no request in its first 2 s is closed. Default: 10,000.
    pub fn max_connections(self, connections: usize) -> Self {
        Self { max_connections: connections.clamp(1, 1 << 24), ..self }
    }

    /// A further connection from the same address is closed at once. Default: no limit.
    pub fn max_connections_per_address(
        self,
        connections: usize,
        overrides: impl IntoIterator<Item = (IpAddr, usize)>,
    ) -> Self {
        let address_overrides = overrides.into_iter().collect();
        Self { max_per_address: connections, address_overrides, ..self }
    }

    /// Further peers wait in the listener's backlog. A second's worth may come at once. Least: 1.
    /// Default: no limit.
    pub fn max_connections_per_second(self, connections: u32) -> Self {
        Self { connection_spacing: Some(Duration::from_secs(1) / connections.max(1)), ..self }
    }

    /// Until a connection has got through TLS and is [admitted](crate::Handler::is_admitted), its
    /// frames may be this long, whatever [`Self::max_frame_bytes`] says, and it is closed once it
    /// is this old. Default: 16 KiB and 10 s.
    pub fn probation(self, max_frame_bytes: usize, timeout: Duration) -> Self {
        let probation_timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        Self { max_probation_frame_bytes: max_frame_bytes, probation_timeout, ..self }
    }

    /// A frame that claims to be longer closes its connection. Default: 100 MiB.
    pub fn max_frame_bytes(self, max_frame_bytes: usize) -> Self {
        Self { max_frame_bytes, ..self }
    }

    /// Memory for the requests and replies of all connections. Default: 128 MiB.
    ///
    /// When it runs out, reading stops. An eighth is kept for frames of up to 64 KiB and another
    /// for those of up to 2 MiB, so that stalled large ones starve nobody. In each share one frame
    /// at a time may overdraw, so that some frame can always finish.
    ///
    /// While memory is short, a connection that holds some and gets nowhere for 2 s is closed.
    /// Replies are made whether or not they fit. Once those of other connections fill the budget,
    /// one that must keep over 16 KiB of replies is closed at once.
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
