//! Cutting the incoming stream into frames.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

/// One read of this size takes in many small replies, and little of a large one.
const STAGING_BYTES: usize = 4096;

#[derive(Debug)]
pub(super) enum ReadError {
    Io(io::Error),
    /// A frame claims a length over the limit.
    Length(u32),
}

/// Each frame gets a buffer of its own size, so that keeping one pins no other.
#[derive(Debug, Default)]
pub(super) struct FrameReader {
    staging: BytesMut,
    /// The frame being read, and its length.
    frame: Option<(Vec<u8>, usize)>,
}

impl FrameReader {
    /// Reads the next frame. Cancelling it loses nothing.
    pub(super) async fn read(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
        limit: usize,
    ) -> Result<Bytes, ReadError> {
        loop {
            if let Some((frame, _)) = self.frame.take_if(|(frame, len)| frame.len() == *len) {
                return Ok(frame.into());
            }
            let read = match &mut self.frame {
                Some((frame, len)) => {
                    let missing = *len - frame.len();
                    reader.read_buf(&mut frame.limit(missing)).await
                }
                None if self.staging.len() < 4 => {
                    self.staging.reserve(STAGING_BYTES);
                    reader.read_buf(&mut self.staging).await
                }
                None => {
                    self.begin_frame(limit)?;
                    continue;
                }
            };
            if read.map_err(ReadError::Io)? == 0 {
                let closed = io::Error::new(io::ErrorKind::UnexpectedEof, "closed by the broker");
                return Err(ReadError::Io(closed));
            }
        }
    }

    fn begin_frame(&mut self, limit: usize) -> Result<(), ReadError> {
        let claimed = self.staging.get_u32();
        let len = claimed as usize;
        if len > limit {
            return Err(ReadError::Length(claimed));
        }
        let mut frame = Vec::with_capacity(len);
        frame.put((&mut self.staging).take(len));
        self.frame = Some((frame, len));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn frames_are_whole_however_the_stream_is_cut() {
        let frames = [vec![], vec![1], vec![2; 3 * STAGING_BYTES], vec![3; 9]];
        for piece in [1, 3, 7, STAGING_BYTES, 1 << 20] {
            let (mut writer, mut reader) = tokio::io::duplex(piece);
            let stream = frames.iter().map(|f| [&(f.len() as u32).to_be_bytes()[..], f].concat());
            let stream = stream.collect::<Vec<_>>().concat();
            tokio::spawn(async move { writer.write_all(&stream).await });
            let mut frame_reader = FrameReader::default();
            for frame in &frames {
                assert_eq!(frame_reader.read(&mut reader, 1 << 20).await.unwrap(), frame);
            }
            assert!(matches!(frame_reader.read(&mut reader, 1 << 20).await, Err(ReadError::Io(_))));
        }
    }
}
