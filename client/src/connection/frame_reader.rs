//! Cutting the incoming stream into frames.

use std::collections::VecDeque;
use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

/// One read of this size takes in many small replies, and little of a large one.
const STAGING_BYTES: usize = 4096;
/// The system's allocator gives blocks of this size back when they are freed, and fresh pages cost
/// more than reading into them does.
const REUSED_FROM_BYTES: usize = 128 << 10;
/// One that is being read, one that waits, and one that is free.
const MAX_REUSED: usize = 3;

#[derive(Debug)]
pub(super) enum ReadError {
    Io(io::Error),
    /// A frame claims a length over the limit.
    Length(u32),
}

/// Each frame gets a buffer of its own, of about its size, so that keeping one pins no other.
#[derive(Debug, Default)]
pub(super) struct FrameReader {
    staging: BytesMut,
    /// The frame being read, and its length.
    frame: Option<(Vec<u8>, usize)>,
    /// The last frames, while all are large. Their buffers are used again once nobody else has them.
    recent: VecDeque<Bytes>,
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
                return Ok(self.end_frame(frame.into()));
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
        let mut frame = self.buffer_for(len);
        frame.put((&mut self.staging).take(len));
        self.frame = Some((frame, len));
        Ok(())
    }

    fn buffer_for(&mut self, len: usize) -> Vec<u8> {
        if len < REUSED_FROM_BYTES {
            return Vec::with_capacity(len);
        }
        let free = self.recent.iter().position(Bytes::is_unique);
        let free = free.and_then(|index| self.recent.remove(index)).map(Vec::from);
        // With room for the next frame to be a little longer.
        let fresh = || Vec::with_capacity(len + len / 16);
        let fits = |buffer: &Vec<u8>| (len..=2 * len).contains(&buffer.capacity());
        let mut buffer = free.filter(fits).unwrap_or_else(fresh);
        buffer.clear();
        buffer
    }

    fn end_frame(&mut self, frame: Bytes) -> Bytes {
        if frame.len() < REUSED_FROM_BYTES {
            self.recent.clear();
        } else {
            if self.recent.len() == MAX_REUSED {
                self.recent.pop_front();
            }
            self.recent.push_back(frame.clone());
        }
        frame
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_buffer_is_used_again_only_once_its_frame_has_been_dropped() {
        let frame = |byte| {
            [&(REUSED_FROM_BYTES as u32).to_be_bytes()[..], &vec![byte; REUSED_FROM_BYTES]].concat()
        };
        let stream = [frame(1), frame(2), frame(3), vec![0; 4]].concat();
        let (mut stream, mut reader) = (&stream[..], FrameReader::default());
        let kept = reader.read(&mut stream, 1 << 20).await.unwrap().slice(..1);
        let dropped = reader.read(&mut stream, 1 << 20).await.unwrap().as_ptr();
        let third = reader.read(&mut stream, 1 << 20).await.unwrap();
        assert_eq!((kept[0], third.as_ptr(), &third[..]), (1, dropped, &frame(3)[4..]));
        reader.read(&mut stream, 1 << 20).await.unwrap();
        assert!(kept.is_unique() && third.is_unique(), "an idle connection keeps no buffer");
    }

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
