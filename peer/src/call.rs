//! What a call is, and its bytes.
//!
//! | Frame | After its length |
//! |---|---|
//! | Request | Correlation id (u32, 0 if no reply is wanted), key (u16), the call in postcard |
//! | Reply | Correlation id (u32), a [`Status`] (u8), the reply in postcard, any payload |

use std::io;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The correlation id of a request that gets no reply.
pub(crate) const NO_REPLY: u32 = 0;

/// A message that one node sends to another, tied to the type of its reply.
pub trait Call: Serialize + DeserializeOwned + Send + 'static {
    /// Tells it from the other calls of its lane, for ever.
    const KEY: u16;
    /// The first protocol version that has it.
    const SINCE: u16 = 1;
    /// What it is answered with.
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// Why a call got no reply. Only after [`Self::NoReply`] may it have taken effect unseen.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// The call never left this node.
    #[error("cannot connect: {0}")]
    NotSent(Arc<io::Error>),
    /// The other node runs an older release, so the call was not sent.
    #[error("it speaks version {version} of the nodes' protocol, and the call needs {since}")]
    Unsupported {
        /// The connection's version.
        version: u16,
        /// The call's [`Call::SINCE`].
        since: u16,
    },
    /// The other node turned it down.
    #[error("it refused the call: {0}")]
    Refused(String),
    /// The connection broke or timed out after the call may have left.
    #[error("no reply: {0}")]
    NoReply(Arc<io::Error>),
}

impl CallError {
    pub(crate) fn not_sent(error: impl Into<io::Error>) -> Self {
        Self::NotSent(Arc::new(error.into()))
    }

    pub(crate) fn no_reply(error: impl Into<io::Error>) -> Self {
        Self::NoReply(Arc::new(error.into()))
    }
}

impl From<CallError> for io::Error {
    fn from(error: CallError) -> Self {
        Self::other(error)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Status {
    Replied = 0,
    /// The reason follows, as text.
    Refused = 1,
}

/// A whole request frame. The connection fills in the correlation id as it sends it.
pub(crate) struct RequestFrame(Vec<u8>);

impl RequestFrame {
    pub(crate) fn new<C: Call>(call: &C) -> Result<Self, CallError> {
        let mut head = Vec::with_capacity(128);
        head.extend([0; 8]);
        head.extend(C::KEY.to_be_bytes());
        let mut frame = encode_after(head, call);
        let len = i32::try_from(frame.len() - 4);
        let len = len.map_err(|_| CallError::not_sent(io::ErrorKind::FileTooLarge))?;
        frame[..4].copy_from_slice(&len.to_be_bytes());
        Ok(Self(frame))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn with_id(mut self, id: u32) -> Vec<u8> {
        self.0[4..8].copy_from_slice(&id.to_be_bytes());
        self.0
    }
}

/// The correlation id, the key and the call's bytes.
pub(crate) fn split_request(frame: &[u8]) -> Option<(u32, u16, &[u8])> {
    let (id, rest) = frame.split_first_chunk()?;
    let (key, call) = rest.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), u16::from_be_bytes(*key), call))
}

/// A reply frame without its length and its payload.
pub(crate) fn encode_reply(id: u32, status: Status, body: &impl Serialize) -> Vec<u8> {
    let mut head = Vec::with_capacity(128);
    head.extend(id.to_be_bytes());
    head.push(status as u8);
    encode_after(head, body)
}

pub(crate) fn encode_after(head: Vec<u8>, message: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(message, head).expect("plain values always encode")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Serialize, serde::Deserialize)]
    struct Ping(u8);

    impl Call for Ping {
        const KEY: u16 = 0x0102;
        type Reply = ();
    }

    /// A change that fails here stops nodes of two releases from talking to each other.
    #[test]
    fn frames_keep_their_bytes() {
        let request = RequestFrame::new(&Ping(9)).unwrap().with_id(7);
        assert_eq!(request, [0, 0, 0, 7, 0, 0, 0, 7, 1, 2, 9]);
        assert_eq!(encode_reply(7, Status::Replied, &9_u8), [0, 0, 0, 7, 0, 9]);
        assert_eq!(encode_reply(7, Status::Refused, &"no"), *b"\0\0\0\x07\x01\x02no");
    }
}
