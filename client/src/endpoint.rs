//! Where a broker listens, and how the client came to know.

use std::fmt;
use std::sync::Arc;

use crate::error::{escaped, quoted};
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 9092;

/// A broker's address: either one that the application gave, or one that the cluster advertised.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    host: Arc<str>,
    port: u16,
    broker_id: Option<i32>,
}

impl Endpoint {
    /// A name or an IP address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The broker that advertises this address, or `None` for a bootstrap address.
    pub fn broker_id(&self) -> Option<i32> {
        self.broker_id
    }

    pub(crate) fn advertised(broker_id: i32, host: &str, port: i32) -> Result<Self> {
        let port = u16::try_from(port)
            .map_err(|_| Error::protocol(format!("broker {broker_id} advertises port {port}")))?;
        Ok(Self { host: host.into(), port, broker_id: Some(broker_id) })
    }

    /// Reads a list such as `k1:9092, [::1]:9093, k3`. It is never empty.
    pub(crate) fn parse_list(list: &str) -> Result<Vec<Self>> {
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let endpoints: Vec<_> = entries.map(Self::parse).collect::<Result<_>>()?;
        if endpoints.is_empty() {
            return Err(Error::config("no bootstrap address was given: expected HOST:PORT"));
        }
        Ok(endpoints)
    }

    fn parse(entry: &str) -> Result<Self> {
        let invalid = |why| Error::config(format!("bootstrap address {} {why}", quoted(entry)));
        let address = match entry.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("plaintext") => rest,
            Some(_) => return Err(invalid("has a scheme: expected HOST:PORT")),
            None => entry,
        };
        let (host, port) = match address.strip_prefix('[') {
            Some(rest) => rest.split_once(']').ok_or_else(|| invalid("lacks its `]`"))?,
            None => address.split_at(address.find(':').unwrap_or(address.len())),
        };
        let port = match port.strip_prefix(':').map(str::parse) {
            None if port.is_empty() => DEFAULT_PORT,
            Some(Ok(port @ 1..)) => port,
            _ => return Err(invalid("has no valid port: expected HOST:PORT or [IPV6]:PORT")),
        };
        if host.is_empty() || host.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(invalid("has no valid host: expected HOST:PORT"));
        }
        Ok(Self { host: host.into(), port, broker_id: None })
    }

    /// The subject of a sentence about whoever listens here.
    pub(crate) fn described(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| match self.broker_id {
            Some(id) => write!(f, "broker {id} at {self}"),
            None => write!(f, "bootstrap address {self}"),
        })
    }
}

/// `host:port`, with an IPv6 address in brackets.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{}{close}:{}", escaped(&self.host), self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_take_names_ipv6_and_a_default_port() {
        let list = Endpoint::parse_list(" k1:1, [::1]:2,k3 ,PLAINTEXT://k4:4,").unwrap();
        let shown: Vec<_> = list.iter().map(Endpoint::to_string).collect();
        assert_eq!(shown, ["k1:1", "[::1]:2", "k3:9092", "k4:4"]);
    }

    #[test]
    fn malformed_addresses_are_refused() {
        let bad =
            ["", ",", ":1", "k:", "k:0", "k:65536", "::1", "[::1", "[::1]1", "a b:1", "ssl://k"];
        for list in bad {
            assert!(Endpoint::parse_list(list).is_err(), "{list:?}");
        }
    }
}
