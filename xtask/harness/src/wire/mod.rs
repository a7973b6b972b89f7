//! A small blocking Kafka client on the `kafka-protocol` crate. It shares no code with Ottla, so
//! the two cannot agree on a mistake.

pub mod batch;
pub mod group;
pub mod request;
mod topic;
pub mod transaction;

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::ByteBuf;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request};

pub use topic::Topic;

/// How long a broker may keep a reader or writer waiting.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Above Kafka's largest fetch reply.
const MAX_REPLY_BYTES: usize = 128 << 20;

/// A connection whose every read and write has a deadline.
#[derive(Debug)]
pub struct Connection<S = TcpStream> {
    stream: S,
    last_correlation: i32,
}

impl Connection {
    /// Connects to a broker.
    pub fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&address, TIMEOUT)
            .with_context(|| format!("cannot connect to {address}"))?;
        Self::over(stream)
    }

    /// Takes over a blocking socket.
    pub fn over(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self::through(stream))
    }
}

impl<S: Read + Write> Connection<S> {
    /// Takes over any stream, such as one with TLS. Its deadlines are the caller's to set.
    pub fn through(stream: S) -> Self {
        Self { stream, last_correlation: 0 }
    }

    /// Sends `request` and returns its response.
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.send(version, request)?;
        self.receive::<R>(version)?.context("the broker closed the connection")
    }

    /// Sends `request`, and does not wait for its response.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Result<()> {
        self.last_correlation += 1;
        self.write(&frame(version, self.last_correlation, request)?)
    }

    /// The response to the last request sent, or `None` if the broker closed the connection.
    pub fn receive<R: Request>(&mut self, version: i16) -> Result<Option<R::Response>> {
        let expected = self.last_correlation;
        self.read()?.map(|reply| decode::<R>(version, expected, reply)).transpose()
    }

    /// Sends `bytes` as they are, whether or not they are a request.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(bytes).context("cannot write to the broker")
    }

    /// The next frame less its size, or `None` if the broker closed the connection.
    pub fn read(&mut self) -> Result<Option<Bytes>> {
        let mut size = [0; 4];
        if let Err(error) = self.stream.read_exact(&mut size) {
            return match error.kind() {
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Ok(None),
                ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                    bail!("the broker neither answered nor closed within {TIMEOUT:?}")
                }
                _ => Err(error.into()),
            };
        }
        let mut reply = vec![0; reply_size(size)?];
        self.stream.read_exact(&mut reply).context("a reply was cut short")?;
        Ok(Some(reply.into()))
    }
}

/// A request as it goes on the wire, size first.
///
/// A version newer than `kafka-protocol` knows gets the layout of the newest that it does.
pub fn frame<R: Request>(version: i16, correlation: i32, request: &R) -> Result<Vec<u8>> {
    let body = body(version.min(R::VERSIONS.max), request)?;
    raw_frame(R::KEY, version, R::header_version(version), correlation, &body)
}

/// A request without size and header.
pub fn body<R: Request>(version: i16, request: &R) -> Result<BytesMut> {
    let mut body = BytesMut::new();
    request.encode(&mut body, version)?;
    Ok(body)
}

/// A frame around any bytes at all.
pub fn raw_frame(
    key: i16,
    version: i16,
    header_version: i16,
    correlation: i32,
    body: &[u8],
) -> Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    RequestHeader::default()
        .with_request_api_key(key)
        .with_request_api_version(version)
        .with_correlation_id(correlation)
        .with_client_id(Some(request::text("xtask")))
        .encode(&mut frame, header_version)?;
    frame.extend_from_slice(body);
    let size = i32::try_from(frame.len() - 4)?;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    Ok(frame)
}

/// The length of the reply that starts with `prefix`.
pub fn reply_size(prefix: [u8; 4]) -> Result<usize> {
    let size = u32::from_be_bytes(prefix) as usize;
    ensure!(size <= MAX_REPLY_BYTES, "a reply claims to be {size} bytes long");
    Ok(size)
}

/// Decodes the whole of `reply`, which must answer the request numbered `correlation`.
pub fn decode<R: Request>(
    version: i16,
    correlation: i32,
    mut reply: impl ByteBuf,
) -> Result<R::Response> {
    let version = version.min(R::Response::VERSIONS.max);
    let header = ResponseHeader::decode(&mut reply, R::Response::header_version(version))?;
    let answered = header.correlation_id;
    ensure!(answered == correlation, "expected the reply to request {correlation}, got {answered}");
    let response = R::Response::decode(&mut reply, version)
        .with_context(|| format!("cannot decode the reply to API {} v{version}", R::KEY))?;
    ensure!(
        !reply.has_remaining(),
        "{} stray bytes end the reply to API {} v{version}",
        reply.remaining(),
        R::KEY
    );
    Ok(response)
}

/// An error code as Kafka spells it, such as `OFFSET_OUT_OF_RANGE`; 0 is `ok`.
pub fn error_name(code: i16) -> String {
    match ResponseError::try_from_code(code) {
        None => "ok".to_owned(),
        Some(ResponseError::Unknown(code)) => format!("ERROR_{code}"),
        Some(error) => {
            let mut name = String::new();
            for letter in format!("{error:?}").chars() {
                if letter.is_uppercase() && !name.is_empty() {
                    name.push('_');
                }
                name.push(letter.to_ascii_uppercase());
            }
            name
        }
    }
}

/// Fails unless `code` is 0.
pub fn check(code: i16) -> Result<()> {
    ensure!(code == 0, "the broker answered {}", error_name(code));
    Ok(())
}
