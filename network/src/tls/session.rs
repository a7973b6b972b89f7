//! One connection's TLS state, apart from its socket.
//!
//! `tokio-rustls` cannot be used here: a relayed connection takes its session to another runtime,
//! and a server must learn that there is something to read before it pays for a buffer.

use std::future::poll_fn;
use std::io::{self, BufRead, IoSlice, Write};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use rustls::Connection;
use tokio::io::{AsyncReadExt, AsyncWrite, ReadBuf};

use super::subject;
use crate::host::Socket;

/// One read from the socket takes about what the reader has room for, within these bounds.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
/// One write encrypts up to this much, which a slow reader then holds.
pub(crate) const WRITE_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub(crate) struct Session {
    tls: Connection,
    /// Read from the socket, and from `fed` on not yet given to `tls`, which takes 4 KiB at a time.
    ciphertext: Vec<u8>,
    fed: usize,
    /// How much the last write took.
    last_write_bytes: usize,
    peer_subject: Option<String>,
}

impl Session {
    /// Whatever the peer got wrong is [`io::ErrorKind::InvalidData`].
    pub(super) async fn negotiate(
        mut tls: Connection,
        socket: &mut Socket,
    ) -> io::Result<Box<Self>> {
        tls.set_buffer_limit(Some(WRITE_BYTES));
        let mut session = Box::new(Self {
            tls,
            ciphertext: Vec::new(),
            fed: 0,
            last_write_bytes: 0,
            peer_subject: None,
        });
        poll_fn(|cx| session.poll_handshake(cx, socket)).await?;
        if let Some([certificate, ..]) = session.tls.peer_certificates() {
            let unreadable = || invalid("the subject of the peer's certificate cannot be read");
            session.peer_subject = Some(subject::of(certificate).ok_or_else(unreadable)?);
        }
        Ok(session)
    }

    pub(crate) fn peer_subject(&self) -> Option<&str> {
        self.peer_subject.as_deref()
    }

    /// Whether a read may get somewhere without the socket.
    #[cfg(feature = "server")]
    pub(crate) fn has_input(&self) -> bool {
        !self.ciphertext.is_empty() || !self.tls.wants_read()
    }

    /// Roughly how much has been written, but not yet taken by the socket.
    #[cfg(feature = "server")]
    pub(crate) fn unflushed_bytes(&self) -> usize {
        if self.tls.wants_write() { self.last_write_bytes.max(1) } else { 0 }
    }

    /// Frames carry their lengths, so a peer that leaves without saying so has simply left.
    pub(crate) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        while buffer.remaining() > 0 {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok([]) => break,
                Ok(plaintext) => {
                    let len = plaintext.len().min(buffer.remaining());
                    buffer.put_slice(&plaintext[..len]);
                    reader.consume(len);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let has_some = buffer.remaining() < room;
                    if (has_some && self.ciphertext.is_empty())
                        || !ready!(self.poll_feed(cx, socket, room))?
                    {
                        break;
                    }
                }
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Takes up to [`WRITE_BYTES`], once all that it took before has gone.
    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(cx, socket))?;
        self.last_write_bytes = self.tls.writer().write_vectored(slices)?;
        // Part of it may have left, so the caller must count it. The next call meets the error
        // again.
        let _perhaps_later = self.poll_flush(cx, socket);
        Poll::Ready(Ok(self.last_write_bytes))
    }

    pub(crate) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
    ) -> Poll<io::Result<()>> {
        while self.tls.wants_write() {
            match self.tls.write_tls(&mut NonBlockingWriter { socket, cx }) {
                Ok(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Poll::Pending,
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }

    pub(crate) fn poll_close(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
    ) -> Poll<io::Result<()>> {
        self.tls.send_close_notify();
        self.poll_flush(cx, socket)
    }

    fn poll_handshake(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(cx, socket))?;
            if !self.tls.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            if !ready!(self.poll_feed(cx, socket, 0))? {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    /// Gives `tls` some more bytes. False at the end of the stream.
    fn poll_feed(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut Socket,
        wanted_bytes: usize,
    ) -> Poll<io::Result<bool>> {
        if self.ciphertext.is_empty() {
            let mut fresh = Vec::with_capacity(wanted_bytes.clamp(MIN_READ_BYTES, MAX_READ_BYTES));
            ready!(pin!(socket.read_buf(&mut fresh)).poll(cx))?;
            self.ciphertext = fresh;
        }
        let taken = self.tls.read_tls(&mut &self.ciphertext[self.fed..])?;
        self.fed += taken;
        if self.fed == self.ciphertext.len() {
            (self.ciphertext, self.fed) = (Vec::new(), 0);
        }
        if let Err(error) = self.tls.process_new_packets() {
            // The alert tells the peer why, if the socket has room for it.
            let _failed_anyway = self.poll_flush(cx, socket);
            return Poll::Ready(Err(explain(&error)));
        }
        Poll::Ready(Ok(taken > 0))
    }
}

fn explain(error: &rustls::Error) -> io::Error {
    use rustls::AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, UnknownCA,
    };
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    match error {
        InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
            invalid("the peer does not speak TLS")
        }
        InvalidCertificate(rustls::CertificateError::UnknownIssuer) => {
            invalid("the peer's certificate is not signed by a trusted CA")
        }
        AlertReceived(CertificateRequired) => invalid("the peer requires a certificate"),
        AlertReceived(
            alert @ (BadCertificate | CertificateExpired | CertificateUnknown | UnknownCA),
        ) => invalid(&format!("the peer refused the certificate ({alert:?})")),
        _ => invalid(&error.to_string()),
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

/// A socket as rustls wants it: one that says when it would block.
struct NonBlockingWriter<'a, 'b> {
    socket: &'a mut Socket,
    cx: &'a mut Context<'b>,
}

impl Write for NonBlockingWriter<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match Pin::new(&mut *self.socket).poll_write_vectored(self.cx, slices) {
            Poll::Ready(written) => written,
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
