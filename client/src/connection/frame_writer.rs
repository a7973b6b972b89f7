//! The frames that wait for the socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// The most pieces given to one system call.
const MAX_SLICES: usize = 256;

#[derive(Debug, Default)]
pub(super) struct FrameWriter {
    pieces: VecDeque<Bytes>,
    queued: u64,
    written: u64,
    flushed: u64,
}

impl FrameWriter {
    /// Queues a frame behind its length. Returns what [`written`](Self::written) will be once all
    /// of it has gone.
    pub(super) fn push(&mut self, frame: Vec<Bytes>) -> u64 {
        let len: usize = frame.iter().map(Bytes::len).sum();
        let prefix = i32::try_from(len).expect("the encoder bounds a frame").to_be_bytes();
        self.pieces.push_back(Bytes::copy_from_slice(&prefix));
        self.pieces.extend(frame.into_iter().filter(|piece| !piece.is_empty()));
        self.queued += (prefix.len() + len) as u64;
        self.queued
    }

    pub(super) fn is_empty(&self) -> bool {
        self.flushed == self.queued
    }

    /// How many bytes the stream has taken since it opened, which may have left.
    pub(super) fn written(&self) -> u64 {
        self.written
    }

    /// How many have certainly left. TLS may hold on to the rest.
    pub(super) fn flushed(&self) -> u64 {
        self.flushed
    }

    /// Writes as much as the socket takes at once. Cancelling it loses nothing.
    pub(super) async fn write(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        if self.flushed == self.written {
            self.write_once(writer).await?;
        }
        writer.flush().await?;
        self.flushed = self.written;
        Ok(())
    }

    async fn write_once(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let slices: Vec<_> = self.pieces.iter().take(MAX_SLICES).map(|p| IoSlice::new(p)).collect();
        let mut taken = writer.write_vectored(&slices).await?;
        if taken == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.written += taken as u64;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= taken) {
            taken -= piece.len();
        }
        if let Some(piece) = self.pieces.front_mut() {
            piece.advance(taken);
        }
        Ok(())
    }
}
