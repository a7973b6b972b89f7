//! Serves a growing file. A request is a position, and waits until the file has bytes beyond it.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};
use std::{fs::File, net::TcpStream, ops::Range, os::unix::fs::FileExt, sync::Arc};

use bytes::{Buf, Bytes};
use ottla_network::*;

struct Tail(Arc<File>, WaitList, Purgatory);
struct Excerpt(Arc<File>, Range<u64>);

impl Handler for Tail {
    async fn handle(&mut self, mut request: Bytes) -> Outcome {
        let Ok(from) = request.try_get_u32() else { return Outcome::close("no position") };
        let (file, purgatory) = (self.0.clone(), self.2.clone());
        let grown = self.1.watch(i64::from(from) + 1);
        Outcome::later(0, async move {
            purgatory.park(Instant::now() + Duration::from_secs(30), grown).await;
            let Ok(end) = file.metadata().map(|it| it.len()) else { return Outcome::close("EIO") };
            let mut reply = Reply::from(Bytes::new());
            reply.push_region(Excerpt(file, end.min(from.into())..end), Bytes::new());
            Outcome::reply(reply)
        })
    }
}

impl FileRegion for Excerpt {
    fn size(&self) -> usize {
        (self.1.end - self.1.start) as usize
    }
    fn file(&self) -> Option<(BorrowedFd<'_>, u64)> {
        Some((self.0.as_fd(), self.1.start))
    }
    fn read_exact_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        self.0.read_exact_at(buffer, self.1.start + offset as u64)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let (host, file, length) = (Host::real(), Arc::new(tempfile::tempfile()?), WaitList::new(0));
    let listener = Listener::bind(&host, "127.0.0.1", 0).await?;
    let mut client = TcpStream::connect(listener.local_addr())?;
    let (served, watched) = (file.clone(), length.clone());
    let tail = move |peer: Peer| Tail(served.clone(), watched.clone(), peer.purgatory().clone());
    let server = Server::start(&host, vec![listener], ServerOptions::default(), tail).await?;

    client.write_all(&[0, 0, 0, 4, 0, 0, 0, 7])?; // A frame of 4 bytes: position 7.
    file.write_all_at(b"hello, world", 0)?;
    length.advance(12);
    let mut reply = [0; 9];
    client.read_exact(&mut reply)?;
    assert_eq!(&reply, b"\0\0\0\x05world");
    server.stop().await;
    Ok(())
}
