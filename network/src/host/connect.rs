//! Reaching a name at whichever of its addresses answers.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Host, Kind, Socket, Stream, tune};

/// How long an address may stay silent before the next is tried beside it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

impl Host {
    /// Connects to a name or an address, with Nagle's algorithm off. The deadline is the caller's
    /// to set.
    ///
    /// The name is resolved anew on each call. A look-up goes on if the call is dropped, and while
    /// DNS is slow the addresses of the last one are used. They are tried in order, and one that
    /// is silent holds up the next for 250 ms.
    ///
    /// # Errors
    /// [`io::ErrorKind::NotFound`] if the name does not resolve, and otherwise the last address's.
    pub async fn connect(&self, name: &str, port: u16) -> io::Result<Stream> {
        if let Some(ip) = self.without_dns(name) {
            return self.clone().connect_to((ip, port).into()).await;
        }
        let (addresses, pending) = self.1.resolve(name).await?;
        let moved = async { pending?.answer().await.ok().filter(|fresh| *fresh != addresses) };
        tokio::select! {
            biased;
            outcome = self.connect_to_any(&addresses, port) => outcome,
            Some(fresh) = moved => self.connect_to_any(&fresh, port).await,
        }
    }

    /// Starts to look `name` up, so that a later [`Self::connect`] need not wait for a slow DNS.
    /// Call it inside a runtime.
    pub fn resolve_ahead(&self, name: &str) {
        if self.without_dns(name).is_none() {
            let _a_connection_reports_the_failure = self.1.begin(name);
        }
    }

    /// Whether a connection to `name` is waiting for DNS. That explains a deadline that has passed.
    pub fn is_resolving(&self, name: &str) -> bool {
        self.1.is_waiting(name)
    }

    /// Has this simulated host ask `dns` for names. It gives the time that the look-up takes, and
    /// the addresses.
    #[cfg(feature = "sim")]
    #[must_use]
    pub fn with_dns(
        mut self,
        dns: impl Fn(&str) -> (Duration, Vec<IpAddr>) + Send + Sync + 'static,
    ) -> Self {
        self.1.simulated = Some(std::sync::Arc::new(dns));
        self
    }

    fn without_dns(&self, name: &str) -> Option<IpAddr> {
        match self.0 {
            #[cfg(feature = "sim")]
            Kind::Simulated(_) if self.1.simulated.is_none() => Some(turmoil::lookup(name)),
            _ => name.parse().ok(),
        }
    }

    async fn connect_to_any(&self, addresses: &[SocketAddr], port: u16) -> io::Result<Stream> {
        let (mut attempts, mut untried) = (JoinSet::new(), addresses.iter().copied());
        let mut last_failure = None;
        loop {
            if let Some(mut address) = untried.next() {
                address.set_port(port);
                let (attempt, is_last) = (self.clone().connect_to(address), untried.len() == 0);
                attempts.spawn(async move { (attempt.await, is_last) });
            }
            tokio::select! {
                biased;
                ended = attempts.join_next() => match ended.transpose()? {
                    Some((Ok(stream), _)) => return Ok(stream),
                    Some((Err(error), true)) => last_failure = Some(error),
                    Some((Err(_), false)) => {}
                    None => return Err(last_failure.expect("a name has a last address")),
                },
                () = sleep(HEAD_START), if untried.len() > 0 => {}
            }
        }
    }

    async fn connect_to(self, address: SocketAddr) -> io::Result<Stream> {
        match &self.0 {
            Kind::Real => {
                let socket = TcpStream::connect(address).await?;
                tune((&socket).into())?;
                Ok(Socket::Real(socket).into())
            }
            #[cfg(feature = "sim")]
            Kind::Simulated(state) => {
                Ok(Socket::Simulated(state.losses.connect(address).await?).into())
            }
        }
    }
}
