//! The errors of a connection, worded so that they name the broker and the likely cause.

use std::io;

use super::frame_reader::ReadError;
use crate::{Endpoint, Error, ErrorKind};

/// A reply to ApiVersions is a few hundred bytes. The first bytes of another protocol, read as a
/// length, give far more.
pub(super) const MAX_FIRST_REPLY_BYTES: usize = 1 << 20;

pub(super) fn unreadable(endpoint: &Endpoint, error: ReadError, has_answered: bool) -> Error {
    match error {
        ReadError::Io(error) if error.kind() == io::ErrorKind::InvalidData && !has_answered => {
            tls_refused(endpoint, &error)
        }
        ReadError::Io(error) => broken(endpoint, &error),
        ReadError::Length(len) if has_answered => protocol_error(
            endpoint,
            &format!("sent a reply of {len} bytes, over receive.message.max.bytes"),
        ),
        ReadError::Length(len) => protocol_error(
            endpoint,
            match &len.to_be_bytes() {
                b"HTTP" => "speaks HTTP, not Kafka's protocol",
                [0x15 | 0x16, 0x03, ..] => "speaks TLS, and the client is not set up for it",
                _ => "does not speak Kafka's protocol",
            },
        ),
    }
}

pub(super) fn broken(endpoint: &Endpoint, error: &io::Error) -> Error {
    let (who, why) = (endpoint.described(), describe(error));
    let message = format!("the connection to {who} was lost ({why})");
    Error::new(ErrorKind::Disconnected, message).at(endpoint)
}

pub(super) fn idle(endpoint: &Endpoint) -> Error {
    let who = endpoint.described();
    let message = format!("the connection to {who} was idle for connections.max.idle.ms");
    Error::new(ErrorKind::Disconnected, message).at(endpoint)
}

pub(super) fn protocol_error(endpoint: &Endpoint, what: &str) -> Error {
    Error::protocol(format!("{} {what}", endpoint.described())).at(endpoint)
}

/// One end of a TLS handshake has refused the other.
pub(super) fn tls_refused(endpoint: &Endpoint, error: &io::Error) -> Error {
    let why = error.to_string();
    let message =
        format!("TLS with {} failed: {}", endpoint.described(), crate::error::escaped(&why));
    Error::new(ErrorKind::Authentication, message).at(endpoint)
}

/// An I/O error without the number that the system appends.
pub(super) fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_lowercase()
}
