//! The frames that open a connection, and the negotiation of its protocol version.
//!
//! Each is a magic number, [`LAYOUT`] and postcard. Every release must read them, so they never
//! change, except that a later release may append fields: what follows a message is ignored.

use std::{fmt, io};

use ottla_ids::{ClusterId, DirectoryId, NodeId};
use ottla_network::Stream;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::SecurityProtocol;
use crate::call::encode_after;
use crate::frame::{read_frame, write_frame};

const MAGIC: &[u8] = b"OTPR";
/// Ottla 0.1, which negotiated nothing, had a 1 in this place.
const LAYOUT: u8 = 2;
const MAX_BYTES: usize = 1024;

/// A class of service. Each has a server and threads of its own, so that a slow disk delays no
/// heartbeat. The numbers are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Raft, heartbeats, and calls to the controller.
    Control = 0,
    /// Followers' fetches.
    Data = 1,
    /// What transaction coordinators and partition leaders ask of each other.
    Transactions = 2,
}

impl Lane {
    /// In the order of their numbers.
    pub(crate) const ALL: [Self; 3] = [Self::Control, Self::Data, Self::Transactions];
}

/// The versions of the nodes' protocol that a release speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    /// The first.
    pub oldest: u16,
    /// The last.
    pub newest: u16,
}

impl Versions {
    /// Those of this release.
    pub const CURRENT: Self = Self { oldest: 1, newest: 1 };

    /// The newest that both speak.
    pub(crate) fn negotiate(self, other: Self) -> Option<u16> {
        Some(self.newest.min(other.newest)).filter(|&it| it >= self.oldest.max(other.oldest))
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.oldest, self.newest)
    }
}

/// Comes first and in the clear, so that nodes whose security settings differ can say how. It is
/// trusted for nothing else.
#[derive(Serialize, Deserialize)]
pub(crate) struct Preface {
    pub(crate) from: NodeId,
    pub(crate) security: SecurityProtocol,
}

/// Follows authentication.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) to: NodeId,
    pub(crate) cluster: Option<ClusterId>,
    /// The number of a [`Lane`]. `None` asks only for the answer.
    pub(crate) lane: Option<u8>,
    pub(crate) versions: Versions,
}

/// What a node says about itself, in answer to a greeting.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeInfo {
    /// Its `node.id`.
    pub node: NodeId,
    /// The directory of its metadata log.
    pub directory: DirectoryId,
    /// `None` until it has joined one.
    pub cluster: Option<ClusterId>,
    /// Whether it has a metadata log.
    pub is_founded: bool,
    /// The voters that its settings list, in order.
    pub voters: Vec<NodeId>,
    /// What its wall clock showed, right or wrong, in milliseconds since 1970.
    pub wall_ms: i64,
    /// Tells the process from any other that was started on a copy of its files.
    pub(crate) incarnation: u64,
    pub(crate) versions: Versions,
}

/// The cause of an [`io::Error`] about a greeting from Ottla 0.1.
#[derive(Debug, thiserror::Error)]
#[error(
    "it runs Ottla 0.1, which cannot be in a cluster with a later release; stop every node, and \
     then start them all on this release"
)]
pub(crate) struct FirstRelease;

pub(crate) async fn send(stream: &mut Stream, message: &impl Serialize) -> io::Result<()> {
    write_frame(stream, &encode(message)).await
}

pub(crate) async fn receive<T: DeserializeOwned>(stream: &mut Stream) -> io::Result<T> {
    decode(&read_frame(stream, MAX_BYTES).await?)
}

/// For a proxy between nodes: reads the first frame of a connection, and returns who sent it and
/// the bytes to pass on.
///
/// # Errors
/// If the connection ends, or is not from a node.
pub async fn peek_caller(stream: &mut Stream) -> io::Result<(NodeId, Vec<u8>)> {
    let bytes = read_frame(stream, MAX_BYTES).await?;
    let len = (bytes.len() as u32).to_be_bytes();
    Ok((decode::<Preface>(&bytes)?.from, [&len, &bytes[..]].concat()))
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    encode_after([MAGIC, &[LAYOUT]].concat(), message)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    let not_a_node = || {
        let why = "it does not greet as a node does; is a client using the wrong port?";
        io::Error::new(io::ErrorKind::InvalidData, why)
    };
    match bytes.strip_prefix(MAGIC) {
        Some([LAYOUT, message @ ..]) => postcard::from_bytes(message).map_err(|_| not_a_node()),
        Some([1, ..]) => Err(io::Error::new(io::ErrorKind::InvalidData, FirstRelease)),
        _ => Err(not_a_node()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change that fails here stops nodes of two releases from talking to each other.
    #[test]
    fn a_greeting_keeps_its_bytes() {
        let (node, versions) = (NodeId::new(2), Versions { oldest: 1, newest: 3 });
        let security = SecurityProtocol { has_tls: true, has_sasl: false };
        assert_eq!(encode(&Preface { from: node, security }), b"OTPR\x02\x04\x01\0");

        let hello = Hello { to: node, cluster: None, lane: Some(Lane::Data as u8), versions };
        assert_eq!(encode(&hello), b"OTPR\x02\x04\0\x01\x01\x01\x03");

        let info = NodeInfo {
            node,
            directory: DirectoryId::from_bytes([7; 16]),
            cluster: None,
            is_founded: true,
            voters: vec![node],
            wall_ms: 5,
            incarnation: 6,
            versions,
        };
        let bytes = [&b"OTPR\x02\x04"[..], &[7; 16], &[0, 1, 1, 4, 10, 6, 1, 3]].concat();
        assert_eq!(encode(&info), bytes);
    }

    #[test]
    fn what_a_later_release_appends_is_ignored() {
        assert_eq!(decode::<Preface>(b"OTPR\x02\x04\x01\0more").unwrap().from, NodeId::new(2));
    }

    #[test]
    fn a_node_of_0_1_is_not_taken_for_a_client() {
        let Err(error) = decode::<Preface>(b"OTPR\x01\x04\x01\0") else { panic!("it was let in") };
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        assert!(error.to_string().contains("Ottla 0.1"), "{error}");
    }

    #[test]
    fn the_newest_version_that_both_speak_is_chosen() {
        let range = |oldest, newest| Versions { oldest, newest };
        assert_eq!(range(1, 3).negotiate(range(2, 5)), Some(3));
        assert_eq!(range(3, 5).negotiate(range(1, 3)), Some(3));
        assert_eq!(range(1, 2).negotiate(range(3, 4)), None);
    }
}
