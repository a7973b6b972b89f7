//! The reading half of a connection: bytes in, frames out.
//!
//! A buffer exists only while bytes do, and all of it is charged to a budget. It grows with what
//! has arrived, not with what a length prefix claims. Only a reserve grants a whole frame at once:
//! whoever holds a part of it then waits for nothing but its peer, and can be closed for that.

use std::mem;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::time::Instant;

use super::budget::{Account, Budget};
use super::memory::RESERVED_FRAME_BYTES;
use super::{CloseReason, PREFIX_BYTES, Shared};
use crate::Stream;

/// One read takes up to this much, so that pipelined requests share a system call.
const READ_BYTES: usize = 256 << 10;
/// While it waits for its peer, a buffer is at most this many times what it holds.
const GROWTH: usize = 4;
/// What a connection may always have, to learn a frame's length and for the smallest requests.
const MIN_BUFFER_BYTES: usize = 512;

pub(super) struct Inbox {
    buffer: BytesMut,
    /// The size of the allocation, part of which `buffer` has given away as frames.
    allocated: usize,
    /// The budget's and then the reserves'. One of them is charged for `allocated`.
    accounts: [Account; 3],
    /// Whether a reserve is charged, for the whole frame at the front.
    is_reserved: bool,
    /// Whether the last read had to wait for memory.
    is_starved: bool,
    max_frame_bytes: usize,
    /// Since when the frame at the front has been waiting for its rest.
    incomplete_since: Option<Instant>,
}

impl Inbox {
    pub(super) fn new(shared: &Shared) -> Self {
        let [small, medium] = &shared.memory.reserves;
        Self {
            buffer: BytesMut::new(),
            allocated: 0,
            accounts: [&shared.memory.budget, small, medium].map(Budget::account),
            is_reserved: false,
            is_starved: false,
            max_frame_bytes: shared.options.max_probation_frame_bytes,
            incomplete_since: None,
        }
    }

    /// The next frame without its length, if all of it has arrived.
    pub(super) fn peek(&self) -> Result<Option<&[u8]>, CloseReason> {
        Ok(self.buffer.get(PREFIX_BYTES..self.needed()?))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.allocated
    }

    pub(super) fn is_starved(&self) -> bool {
        self.is_starved
    }

    pub(super) fn allow_frames_of(&mut self, max_frame_bytes: usize) {
        self.max_frame_bytes = max_frame_bytes;
    }

    /// Removes the frame that [`Self::peek`] showed, which was `len` long.
    pub(super) fn take(&mut self, len: usize) -> Bytes {
        (self.incomplete_since, self.is_reserved) = (None, false);
        self.accounts.iter_mut().for_each(Account::prioritize);
        self.buffer.advance(PREFIX_BYTES);
        self.buffer.split_to(len).freeze()
    }

    /// Reads more of an incomplete frame, and whatever follows it.
    pub(super) fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Poll<Result<(), CloseReason>> {
        ready!(stream.poll_readable(cx))?;
        let room = self.poll_room(cx, self.needed()?);
        if mem::replace(&mut self.is_starved, room.is_pending()) && room.is_ready() {
            // The wait was not its sender's fault.
            self.incomplete_since = None;
        }
        ready!(room);
        match ready!(stream.poll_read_into(cx, &mut self.buffer))? {
            0 => Poll::Ready(Err(CloseReason::HungUp)),
            _ => Poll::Ready(Ok(())),
        }
    }

    /// Gives back the memory that a wait does not need. Returns since when a frame has been
    /// incomplete through its sender's fault, if one is.
    pub(super) fn rest(&mut self, now: Instant, is_held_back: bool) -> Option<Instant> {
        let len = self.buffer.len();
        if self.allocated > len * GROWTH && !(self.is_reserved && len > 0) {
            self.reallocate(len);
            self.accounts.iter_mut().for_each(|account| account.shrink_to(len));
        }
        let is_incomplete = len > 0 && !is_held_back && matches!(self.peek(), Ok(None));
        self.incomplete_since = is_incomplete.then(|| self.incomplete_since.unwrap_or(now));
        self.incomplete_since
    }

    /// How long the buffer must be to hold the frame at its front, as far as is known.
    fn needed(&self) -> Result<usize, CloseReason> {
        let Some(prefix) = self.buffer.first_chunk() else { return Ok(PREFIX_BYTES) };
        let claimed = i32::from_be_bytes(*prefix);
        match usize::try_from(claimed) {
            Ok(len) if len <= self.max_frame_bytes => Ok(PREFIX_BYTES + len),
            _ => Err(CloseReason::BadLength { claimed, max: self.max_frame_bytes }),
        }
    }

    fn poll_room(&mut self, cx: &Context<'_>, needed: usize) -> Poll<()> {
        let (len, capacity) = (self.buffer.len(), self.buffer.capacity());
        let is_large = needed > READ_BYTES;
        let has_room = match is_large || self.is_reserved {
            true => capacity > len,
            false => capacity >= needed.max(len + READ_BYTES / GROWTH),
        };
        if has_room {
            return Poll::Ready(());
        }
        // A large frame gets a buffer that ends with it, so that its memory is freed at once.
        let mut size = match is_large {
            true => needed.min(READ_BYTES.max(len * GROWTH)),
            false => READ_BYTES.min(self.max_frame_bytes.saturating_add(PREFIX_BYTES)),
        };
        let mut charged = 0;
        if !self.accounts[0].try_set(size) {
            let reserve = RESERVED_FRAME_BYTES.iter().position(|&most| needed <= most);
            if let Some(index) = reserve {
                (charged, size) = (index + 1, needed.max(MIN_BUFFER_BYTES));
            }
            match size {
                MIN_BUFFER_BYTES => self.accounts[charged].set(size),
                _ => ready!(self.accounts[charged].poll_set(cx, size)),
            }
        }
        self.is_reserved = charged > 0;
        for (_, account) in self.accounts.iter_mut().enumerate().filter(|(at, _)| *at != charged) {
            account.set(0);
        }
        if len >= READ_BYTES {
            // A frame that has filled its buffer is getting somewhere.
            self.incomplete_since = None;
        }
        self.reallocate(size);
        Poll::Ready(())
    }

    fn reallocate(&mut self, size: usize) {
        let mut buffer = BytesMut::with_capacity(size);
        buffer.extend_from_slice(&self.buffer);
        (self.buffer, self.allocated) = (buffer, size);
    }
}
