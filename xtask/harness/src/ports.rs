//! Gives the nodes of a cluster their ids and ports.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use anyhow::{Context, Result, ensure};

/// Below the ports that the system hands out, so that a stopped node's are not given away.
const PORTS: Range<u16> = 20_000..32_000;

/// A node's id and addresses, and those of its cluster's voters. Every node is a voter.
#[derive(Debug, Clone)]
pub(crate) struct NodePorts {
    pub(crate) id: i32,
    /// For clients.
    pub(crate) address: SocketAddr,
    /// For the other nodes.
    pub(crate) peer_address: SocketAddr,
    pub(crate) nodes: usize,
    /// All nodes, as `ID@HOST:PORT,...`.
    pub(crate) voters: String,
}

impl NodePorts {
    /// A cluster on any free ports.
    pub(crate) fn anywhere(nodes: usize) -> Result<Vec<Self>> {
        let tries = (0..1000).filter_map(|_| bind(rand::random_range(PORTS)).ok());
        // All stay bound until all are known, so that they differ.
        let bound: Vec<_> = tries.take(2 * nodes).collect();
        ensure!(bound.len() == 2 * nodes, "found too few free ports in {PORTS:?}");
        Self::on(&bound)
    }

    /// An address for a further listener.
    pub(crate) fn spare(taken: &[SocketAddr]) -> Result<SocketAddr> {
        let mut tries =
            (0..1000).filter_map(|_| bind(rand::random_range(PORTS)).ok()?.local_addr().ok());
        tries.find(|address| !taken.contains(address)).context("found no free port")
    }

    /// A cluster on consecutive ports: those for clients, then those for the nodes.
    pub(crate) fn from_port(nodes: usize, first: u16) -> Result<Vec<Self>> {
        let ports = (usize::from(first)..).take(2 * nodes);
        let bound = ports.map(|port| bind(port.try_into().context("ports end at 65535")?));
        Self::on(&bound.collect::<Result<Vec<_>>>()?)
    }

    fn on(bound: &[TcpListener]) -> Result<Vec<Self>> {
        let addresses = bound.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
        let nodes = addresses.len() / 2;
        let (clients, peers) = addresses.split_at(nodes);
        let voters = (1..).zip(peers).map(|(id, address)| format!("{id}@{address}"));
        let voters = Vec::from_iter(voters).join(",");
        let all = (1..).zip(clients.iter().zip(peers)).map(|(id, (&address, &peer_address))| {
            Self { id, address, peer_address, nodes, voters: voters.clone() }
        });
        Ok(all.collect())
    }
}

/// An address on loopback that nothing listens on.
pub fn free_address() -> Result<SocketAddr> {
    NodePorts::spare(&[])
}

fn bind(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot use port {port}"))
}
