//! TCP keepalive on a connection that this end has opened.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

use crate::Stream;
use crate::host::Socket;

impl Stream {
    /// Has the system probe the peer whenever the connection has been quiet for `idle`. That keeps
    /// the connection in the tables of firewalls and load balancers, and ends it if the peer is
    /// gone.
    ///
    /// # Errors
    /// If the system refuses the option.
    pub fn keep_alive(&self, idle: Duration) -> io::Result<()> {
        let probes = TcpKeepalive::new().with_time(idle).with_interval(idle / 3);
        match &self.socket {
            Socket::Real(socket) => SockRef::from(socket).set_tcp_keepalive(&probes),
            #[cfg(feature = "sim")]
            Socket::Simulated(_) => Ok(()),
        }
    }
}
