//! Frames as [`ottla_network::Server`] has them: a big-endian length, then that many bytes.

use std::io;

use futures_util::FutureExt;
use ottla_network::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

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

/// For a connection between two calls. Nothing comes unasked, so one that can be read has been
/// closed.
pub(crate) fn is_still_open(stream: &mut Stream) -> bool {
    stream.read_u8().now_or_never().is_none()
}
