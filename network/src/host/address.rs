//! A host and a port, as settings spell them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// The longest name that DNS allows.
const MAX_NAME_BYTES: usize = 253;

/// An address that is not resolved yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// A name or an IP address, with no brackets. If empty, all interfaces.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl HostPort {
    /// Reads `HOST:PORT` or `[IPV6]:PORT`.
    ///
    /// # Errors
    /// Advice on how to write it.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (host, port) = text.rsplit_once(':').ok_or("write an address as HOST:PORT")?;
        let port = port.parse().map_err(|_| "end an address with a port from 0 to 65535")?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(host) if host.parse::<Ipv6Addr>().is_ok() => host,
            None if host.is_empty() || Self::is_name(host) => host,
            _ => return Err("write HOST:PORT with a host name, an IPv4 address or [an IPv6 one]"),
        };
        Ok(Self { host: host.to_owned(), port })
    }

    /// Whether `text` has the length and the characters of a host name.
    pub fn is_name(text: &str) -> bool {
        (1..=MAX_NAME_BYTES).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    }

    /// Whether it is an address to connect to, and not only one to listen on.
    pub fn is_reachable(&self) -> bool {
        !self.is_wildcard() && self.port != 0
    }

    /// Whether it stands for all interfaces.
    pub fn is_wildcard(&self) -> bool {
        self.host.is_empty() || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }

    /// Whether only this machine can reach it.
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
