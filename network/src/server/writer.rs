//! Puts replies on the wire in as few system calls as pays, and large ones with zero copy.
//!
//! Small pieces, from memory or from files, are gathered into one write. A large file region goes
//! by `sendfile`, which copies nothing but costs a call and a packet of its own.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::AsyncWrite;
use tokio::time::Instant;

use super::CloseReason;
use super::reply::{Part, Reply};
use crate::Stream;

/// From this size up, `sendfile` is cheaper than a read and a write.
const SEND_FILE_BYTES: usize = 64 << 10;
/// How much is gathered for one write. File regions are read only this far ahead of the socket.
const GATHER_BYTES: usize = 256 << 10;
/// Under TLS every region is copied, so each slow reader holds this much, and as much encrypted.
const ENCRYPTED_GATHER_BYTES: usize = 32 << 10;
/// A gathering buffer up to this size is kept between replies.
const KEPT_BYTES: usize = 1 << 10;

#[derive(Default)]
pub(super) struct Writer {
    gathered: BytesMut,
    /// Whether the allocation behind `gathered` has grown past [`KEPT_BYTES`].
    has_grown: bool,
    /// What follows `gathered`: the rest of one reply, and the memory that this reply holds.
    parts: VecDeque<Part>,
    parts_held_bytes: usize,
    /// What the stream has taken, but its socket has not.
    unflushed_bytes: usize,
    blocked_since: Option<Instant>,
}

impl Writer {
    pub(super) fn is_empty(&self) -> bool {
        self.gathered.is_empty() && self.parts.is_empty() && self.unflushed_bytes == 0
    }

    pub(super) fn has_room(&self) -> bool {
        self.parts.is_empty() && self.gathered.len() < GATHER_BYTES
    }

    pub(super) fn held_bytes(&self) -> usize {
        let parts = if self.parts.is_empty() { 0 } else { self.parts_held_bytes };
        self.gathered.len() + parts + self.unflushed_bytes
    }

    /// Takes the next reply. There must be room.
    pub(super) fn push(&mut self, reply: Reply) -> Result<(), CloseReason> {
        let len = i32::try_from(reply.len()).map_err(|_| CloseReason::ReplyTooLong(reply.len()))?;
        self.gathered.put_i32(len);
        if reply.rest.is_empty() && reply.head.len() <= GATHER_BYTES {
            self.gathered.put_slice(&reply.head);
        } else {
            self.parts_held_bytes = reply.held_bytes();
            self.parts = reply.rest.into();
            self.parts.push_front(Part::Bytes(reply.head));
        }
        Ok(())
    }

    /// Writes until nothing is left.
    pub(super) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Poll<Result<(), CloseReason>> {
        let written = self.poll_write(cx, stream);
        self.unflushed_bytes = stream.unflushed_bytes();
        written
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Poll<Result<(), CloseReason>> {
        loop {
            self.gather(stream).map_err(CloseReason::File)?;
            self.has_grown |= self.gathered.capacity() > KEPT_BYTES;
            if !self.gathered.is_empty() {
                match ready!(Pin::new(&mut *stream).poll_write(cx, &self.gathered))? {
                    0 => {
                        return Poll::Ready(Err(CloseReason::Socket(
                            io::ErrorKind::WriteZero.into(),
                        )));
                    }
                    written => self.gathered.advance(written),
                }
            } else if let Some(Part::Region { region, sent }) = self.parts.front_mut()
                && let Some((file, start)) = region.file()
            {
                region.before_send(*sent).map_err(CloseReason::File)?;
                let (position, len) = (start + *sent as u64, region.size() - *sent);
                match ready!(stream.poll_send_file(cx, file, position, len))? {
                    0 => {
                        return Poll::Ready(Err(CloseReason::File(
                            io::ErrorKind::UnexpectedEof.into(),
                        )));
                    }
                    written => *sent += written,
                }
            } else {
                ready!(Pin::new(stream).poll_flush(cx))?;
                self.blocked_since = None;
                return Poll::Ready(Ok(()));
            }
            self.blocked_since = None;
        }
    }

    /// Gives back the memory that a wait does not need. Returns since when the socket has been
    /// full, if it is.
    pub(super) fn rest(&mut self, now: Instant) -> Option<Instant> {
        if !self.is_empty() {
            return Some(*self.blocked_since.get_or_insert(now));
        }
        if self.has_grown || self.parts.capacity() > 0 {
            *self = Self::default();
        }
        None
    }

    /// Copies parts into `gathered` until it is full or the next one should go by `sendfile`.
    fn gather(&mut self, stream: &Stream) -> io::Result<()> {
        let most = if stream.is_encrypted() { ENCRYPTED_GATHER_BYTES } else { GATHER_BYTES };
        let can_send_file = stream.can_send_file();
        while let Some(part) = self.parts.front_mut() {
            let len = part.remaining().min(most.saturating_sub(self.gathered.len()));
            match part {
                _ if part.remaining() == 0 => drop(self.parts.pop_front()),
                _ if len == 0 => break,
                Part::Bytes(bytes) => self.gathered.put_slice(&bytes.split_to(len)),
                Part::Region { region, sent } => {
                    if can_send_file && region.size() >= SEND_FILE_BYTES && region.file().is_some()
                    {
                        break;
                    }
                    let start = self.gathered.len();
                    self.gathered.resize(start + len, 0);
                    region.read_exact_at(&mut self.gathered[start..], *sent)?;
                    *sent += len;
                }
            }
        }
        Ok(())
    }
}
