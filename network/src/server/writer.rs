//! Puts replies on the wire in as few system calls as pays, and large ones with zero copy.
//!
//! Small pieces, from memory or from files, are gathered into one write. A large file region goes
//! by `sendfile`, which copies nothing but costs a call and a packet of its own. Large pieces
//! of memory go by `writev`, from where they are.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::AsyncWrite;
use tokio::time::Instant;

use super::CloseReason;
use super::reply::{Part, Reply};
use crate::{Stream, tls};

/// From this size up, `sendfile` is cheaper than a read and a write.
const SEND_FILE_BYTES: usize = 64 << 10;
/// How much is gathered for one write. File regions are read only this far ahead of the socket.
const GATHER_BYTES: usize = 256 << 10;
/// From this size up, a piece of memory is not worth copying to join it to its neighbours.
const IN_PLACE_BYTES: usize = 8 << 10;
/// The most pieces in one write.
const MAX_PIECES: usize = 64;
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
        if reply.rest.is_empty() && reply.head.len() < IN_PLACE_BYTES {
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
            if stream.unflushed_bytes() > 0 {
                // A slow reader holds what has been encrypted for it, and nothing is read ahead.
                ready!(Pin::new(&mut *stream).poll_flush(cx))?;
            }
            self.gather(stream).map_err(CloseReason::File)?;
            self.has_grown |= self.gathered.capacity() > KEPT_BYTES;
            if let Some(written) = self.poll_write_memory(cx, stream) {
                match ready!(written)? {
                    0 => {
                        return Poll::Ready(Err(CloseReason::Socket(
                            io::ErrorKind::WriteZero.into(),
                        )));
                    }
                    written => self.advance(written),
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

    /// Writes `gathered` and the pieces of memory that follow it. `None` if there are none.
    fn poll_write_memory(
        &self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Option<Poll<io::Result<usize>>> {
        let stream = Pin::new(stream);
        if self.parts.front().and_then(|part| part.piece(0)).is_none() {
            return (!self.gathered.is_empty()).then(|| stream.poll_write(cx, &self.gathered));
        }
        let mut pieces = Vec::with_capacity(MAX_PIECES);
        pieces.push(IoSlice::new(&self.gathered));
        for part in &self.parts {
            let mut listed = 0;
            while let Some(piece) = part.piece(listed).filter(|_| pieces.len() < MAX_PIECES) {
                pieces.push(IoSlice::new(piece));
                listed += piece.len();
            }
            if listed < part.remaining() {
                break;
            }
        }
        Some(stream.poll_write_vectored(cx, &pieces))
    }

    fn advance(&mut self, written: usize) {
        let mut rest = written.saturating_sub(self.gathered.len());
        self.gathered.advance(written - rest);
        for part in &mut self.parts {
            if rest == 0 {
                break;
            }
            let len = part.remaining().min(rest);
            part.advance(len);
            rest -= len;
        }
    }

    /// Gives back the memory that a wait does not need. Returns since when the socket has been
    /// full, if it is.
    pub(super) fn rest(&mut self, now: Instant) -> Option<Instant> {
        if !self.is_empty() {
            if self.has_grown && self.gathered.is_empty() {
                (self.gathered, self.has_grown) = (BytesMut::new(), false);
            }
            return Some(*self.blocked_since.get_or_insert(now));
        }
        if self.has_grown || self.parts.capacity() > 0 {
            *self = Self::default();
        }
        None
    }

    /// Copies parts into `gathered` until it is full or the next one should go without a copy.
    fn gather(&mut self, stream: &Stream) -> io::Result<()> {
        let most = if stream.is_encrypted() { tls::WRITE_BYTES } else { GATHER_BYTES };
        let can_send_file = stream.can_send_file();
        while let Some(part) = self.parts.front_mut() {
            let len = part.remaining().min(most.saturating_sub(self.gathered.len()));
            match part {
                _ if part.remaining() == 0 => drop(self.parts.pop_front()),
                _ if len == 0 => break,
                _ if part.piece(0).is_some_and(|piece| piece.len() >= IN_PLACE_BYTES) => break,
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
