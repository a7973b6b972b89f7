//! The frames that open a connection: a magic number, a version, and postcard.
//!
//! Whatever follows a message in its frame is ignored. That is where a later release can say which
//! versions it also speaks, without being turned away by this one.

use std::io;

use ottla_ids::{ClusterId, DirectoryId, NodeId};
use ottla_network::Stream;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{read_frame, write_frame};
use crate::config::Protocol;

const MAGIC: &[u8] = b"OTPR";
/// Of all that nodes say to each other: the lanes' frames carry none of their own.
const VERSION: u8 = 2;
const MAX_BYTES: usize = 1024;

/// Each has a server and threads of its own, so that a slow disk delays no heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Lane {
    /// Raft, heartbeats and proposals.
    Control,
    /// The records of partitions.
    Data,
    /// What coordinators of transactions and leaders of partitions ask of each other.
    Transactions,
}

/// Comes first and in the clear, so that nodes whose settings differ can say how. It is believed
/// for nothing else.
#[derive(Serialize, Deserialize)]
pub(super) struct Knock {
    pub(super) from: i32,
    pub(super) protocol: Protocol,
}

/// Follows the [proof](super::proof).
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    to: i32,
    cluster: Option<[u8; 16]>,
    /// `None` asks only for the answer.
    pub(super) lane: Option<Lane>,
}

/// The answer to a [`Hello`]: what a node is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Standing {
    node: i32,
    directory: [u8; 16],
    cluster: Option<[u8; 16]>,
    /// Whether it has a metadata log.
    pub(crate) is_founded: bool,
    voters: Vec<i32>,
    /// What its wall clock showed, right or wrong.
    pub(super) wall_ms: i64,
    /// Tells the process from any other that was started on a copy of its files.
    pub(super) incarnation: u64,
}

impl Knock {
    pub(super) fn new(from: NodeId, protocol: Protocol) -> Self {
        Self { from: from.get(), protocol }
    }
}

impl Hello {
    pub(super) fn new(to: NodeId, cluster: Option<ClusterId>, lane: Option<Lane>) -> Self {
        Self { to: to.get(), cluster: cluster.map(ClusterId::to_bytes), lane }
    }

    pub(super) fn is_meant_for(&self, own: &Standing) -> bool {
        self.to == own.node && own.cluster.is_some() && self.cluster == own.cluster
    }
}

impl Standing {
    pub(super) fn new(
        node: NodeId,
        directory: DirectoryId,
        cluster: Option<ClusterId>,
        is_founded: bool,
        voters: impl Iterator<Item = NodeId>,
        wall_ms: i64,
        incarnation: u64,
    ) -> Self {
        Self {
            incarnation,
            node: node.get(),
            directory: directory.to_bytes(),
            cluster: cluster.map(ClusterId::to_bytes),
            is_founded,
            voters: voters.map(NodeId::get).collect(),
            wall_ms,
        }
    }

    pub(crate) fn node(&self) -> NodeId {
        NodeId::new(self.node)
    }

    /// The directory of its metadata log.
    pub(crate) fn directory(&self) -> DirectoryId {
        DirectoryId::from_bytes(self.directory)
    }

    pub(crate) fn cluster(&self) -> Option<ClusterId> {
        self.cluster.map(ClusterId::from_bytes)
    }

    /// Those that its settings list.
    pub(crate) fn voters(&self) -> impl Iterator<Item = NodeId> {
        self.voters.iter().copied().map(NodeId::new)
    }
}

pub(super) async fn send(stream: &mut Stream, message: &impl Serialize) -> io::Result<()> {
    write_frame(stream, &encode(message)).await
}

pub(super) async fn receive<T: DeserializeOwned>(stream: &mut Stream) -> io::Result<T> {
    decode(&read_frame(stream, MAX_BYTES).await?)
}

/// Reads a knock that is to be passed on, and says whose it is.
pub(crate) async fn overhear(stream: &mut Stream) -> io::Result<(NodeId, Vec<u8>)> {
    let bytes = read_frame(stream, MAX_BYTES).await?;
    Ok((NodeId::new(decode::<Knock>(&bytes)?.from), bytes))
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut head = MAGIC.to_vec();
    head.push(VERSION);
    postcard::to_extend(message, head).expect("plain values always encode")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let stranger = || {
        let why = "it does not greet as a node does; is a client using the wrong port?";
        io::Error::new(io::ErrorKind::InvalidData, why)
    };
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(stranger)?;
    let (&version, message) = rest.split_first().ok_or_else(stranger)?;
    if version != VERSION {
        let why = format!(
            "it speaks version {version} of the nodes' protocol, and this release only {VERSION}; \
             stop all nodes, and start them on the same release"
        );
        return Err(io::Error::new(io::ErrorKind::InvalidData, why));
    }
    postcard::from_bytes(message).map_err(|_| stranger())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_knock_keeps_its_bytes() {
        let knock = Knock::new(NodeId::new(2), Protocol { has_tls: true, has_sasl: false });
        assert_eq!(encode(&knock), b"OTPR\x02\x04\x01\0");
    }

    #[test]
    fn what_a_later_release_appends_is_ignored() {
        assert_eq!(decode::<Knock>(b"OTPR\x02\x04\x01\0more").unwrap().from, 2);
    }

    #[test]
    fn a_node_of_another_version_is_not_taken_for_a_client() {
        let Err(error) = decode::<Knock>(b"OTPR\x01\x04\x01\0") else { panic!("it was let in") };
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        assert!(error.to_string().contains("version 1"), "{error}");
    }
}
