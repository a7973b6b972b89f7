//! A reply: bytes in memory, with regions of files between them.

use std::os::fd::BorrowedFd;
use std::{fmt, io};

use bytes::{Buf, Bytes};

/// A region of a file that a [`Reply`] carries without reading it into memory.
///
/// Its bytes must never change, even after it is dropped: `sendfile` hands the socket the file's
/// own pages. They should be in the page cache, since a processor waits while they are read.
pub trait FileRegion: Send + 'static {
    /// How many bytes to send. The same at every call.
    fn size(&self) -> usize;

    /// The memory that it holds on the heap, which counts against the server's budget.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// The open file and where in it the region starts, or `None` if it can only be copied.
    fn file(&self) -> Option<(BorrowedFd<'_>, u64)>;

    /// If the region is held in memory: what lies in one piece from `offset` bytes into it, which
    /// is at least one byte. Large pieces go to the socket without a copy.
    fn in_memory(&self, _offset: usize) -> Option<&[u8]> {
        None
    }

    /// Called before each `sendfile` of what lies `offset` bytes into the region and beyond.
    ///
    /// # Errors
    /// Any error closes the connection, and nothing more is sent.
    fn before_send(&self, _offset: usize) -> io::Result<()> {
        Ok(())
    }

    /// Fills `buffer` from `offset` bytes into the region.
    ///
    /// # Errors
    /// Any error, a short file included, closes the connection.
    fn read_exact_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()>;
}

/// The payload of one frame. The server puts the length in front, and closes the connection if the
/// payload has 2 GiB or more. Start one from [`Bytes`].
pub struct Reply {
    /// Apart from the rest, so that a plain reply needs no list.
    pub(super) head: Bytes,
    pub(super) rest: Vec<Part>,
}

pub(super) enum Part {
    Bytes(Bytes),
    Region { region: Box<dyn FileRegion>, sent: usize },
}

impl Reply {
    /// Appends a region of a file, and the bytes that follow it.
    pub fn push_region(&mut self, region: impl FileRegion, then: Bytes) {
        self.rest.push(Part::Region { region: Box::new(region), sent: 0 });
        self.rest.push(Part::Bytes(then));
    }

    /// The same reply, with `head` in front.
    #[must_use]
    pub fn after(mut self, head: Bytes) -> Self {
        let old_head = std::mem::replace(&mut self.head, head);
        if !old_head.is_empty() {
            self.rest.insert(0, Part::Bytes(old_head));
        }
        self
    }

    pub(super) fn len(&self) -> usize {
        self.head.len() + self.rest.iter().map(Part::remaining).sum::<usize>()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.head.len() + self.rest.iter().map(Part::held_bytes).sum::<usize>()
    }
}

impl Part {
    pub(super) fn remaining(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Region { region, sent } => region.size() - sent,
        }
    }

    /// What is in memory, in one piece, from `skip` bytes into what remains.
    pub(super) fn piece(&self, skip: usize) -> Option<&[u8]> {
        let piece = match self {
            _ if skip == self.remaining() => return None,
            Self::Bytes(bytes) => &bytes[skip..],
            Self::Region { region, sent } => region.in_memory(sent + skip)?,
        };
        Some(&piece[..piece.len().min(self.remaining() - skip)])
    }

    pub(super) fn advance(&mut self, len: usize) {
        match self {
            Self::Bytes(bytes) => bytes.advance(len),
            Self::Region { sent, .. } => *sent += len,
        }
    }

    fn held_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Bytes(bytes) => bytes.len(),
                Self::Region { region, .. } => size_of_val(&**region) + region.heap_bytes(),
            }
    }
}

impl From<Bytes> for Reply {
    fn from(head: Bytes) -> Self {
        Self { head, rest: Vec::new() }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("len", &self.len()).finish_non_exhaustive()
    }
}
