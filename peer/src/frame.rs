//! Frames as [`ottla_network::Server`] has them: a big-endian length, then that many bytes.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use ottla_network::Stream;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::Instant;

/// A frame up to this size comes with its length in one read, and gets memory of its own.
const SMALL_FRAME_BYTES: usize = 16 << 10;
/// The buffer for larger ones is freed when only small ones have come for this long.
const KEEP_BUFFER_FOR: Duration = Duration::from_secs(1);

/// If cancelled, the stream is of no further use.
pub(crate) async fn write_frame(stream: &mut Stream, payload: &[u8]) -> io::Result<()> {
    let len = i32::try_from(payload.len()).map_err(io::Error::other)?;
    stream.write_all(&[&len.to_be_bytes(), payload].concat()).await?;
    stream.flush().await
}

/// Reads nothing past the frame. If cancelled, the stream is of no further use.
pub(crate) async fn read_frame(stream: &mut Stream, max_bytes: usize) -> io::Result<Vec<u8>> {
    let len = stream.read_u32().await? as usize;
    if len > max_bytes {
        let why = format!("a frame claims {len} bytes, and at most {max_bytes} are allowed");
        return Err(io::Error::new(io::ErrorKind::InvalidData, why));
    }
    let mut payload = vec![0; len];
    stream.read_exact(&mut payload).await?;
    Ok(payload)
}

/// Reads the replies of a connection. A frame has less than 4 GiB, and its memory grows only as its
/// bytes arrive.
pub(crate) struct FrameReader<R> {
    reader: BufReader<R>,
    /// Used again for each large frame, or a follower would fault in fresh pages for every fetch.
    buffer: BytesMut,
    buffer_used_at: Instant,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub(crate) fn new(reader: R) -> Self {
        let reader = BufReader::with_capacity(SMALL_FRAME_BYTES, reader);
        Self { reader, buffer: BytesMut::new(), buffer_used_at: Instant::now() }
    }

    /// Calls `on_progress` for each part of a large frame. If cancelled, the reader is of no
    /// further use.
    pub(crate) async fn next(&mut self, on_progress: impl Fn()) -> io::Result<Bytes> {
        let len = self.reader.read_u32().await.map_err(name_the_end)? as usize;
        if len <= SMALL_FRAME_BYTES {
            if self.buffer_used_at.elapsed() > KEEP_BUFFER_FOR {
                self.buffer = BytesMut::new();
            }
            let mut frame = vec![0; len];
            self.reader.read_exact(&mut frame).await.map_err(name_the_end)?;
            return Ok(frame.into());
        }
        let is_reclaimed = self.buffer.try_reclaim(len);
        while let missing @ 1.. = len - self.buffer.len() {
            if !is_reclaimed {
                self.buffer.reserve(missing.min(self.buffer.len().max(SMALL_FRAME_BYTES)));
            }
            if self.reader.read_buf(&mut (&mut self.buffer).limit(missing)).await? == 0 {
                return Err(name_the_end(io::ErrorKind::UnexpectedEof.into()));
            }
            on_progress();
        }
        self.buffer_used_at = Instant::now();
        Ok(self.buffer.split().freeze())
    }
}

fn name_the_end(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "it closed the connection"),
        _ => error,
    }
}
