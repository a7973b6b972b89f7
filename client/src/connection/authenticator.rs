//! SASL authentication and re-authentication (KIP-368), on a connection with no request in flight.

use std::sync::Arc;
use std::time::Duration;

use ottla_network::Host;
use ottla_protocol::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use ottla_protocol::sasl_handshake::SaslHandshakeRequest;
use ottla_protocol::{ErrorCode, Request, Str, decode_response, encode_request};
use ottla_sasl::scram::ScramClient;
use ottla_sasl::{Mechanism, plain};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;

use super::errors;
use super::frame_reader::FrameReader;
use super::frame_writer::FrameWriter;
use crate::error::quoted;
use crate::options::Options;
use crate::{Endpoint, Error, ErrorKind, Result, Sasl};

/// The version of SaslHandshake and SaslAuthenticate. Kafka has had both since 2.2.
const VERSION: i16 = 1;
/// Java's clients reserve this id for SASL too.
const CORRELATION_ID: i32 = i32::MAX;

/// All that it takes to authenticate one connection, now and later.
#[derive(Debug)]
pub(super) struct SaslClientAuthenticator {
    pub(super) sasl: Sasl,
    pub(super) host: Host,
    pub(super) endpoint: Endpoint,
    pub(super) options: Arc<Options>,
    /// From this time on, the next request waits for re-authentication.
    pub(super) reauthenticate_at: Option<Instant>,
}

impl SaslClientAuthenticator {
    pub(super) fn is_due(&self) -> bool {
        self.reauthenticate_at.is_some_and(|at| at <= Instant::now())
    }

    /// The deadline is the caller's to set.
    pub(super) async fn run(
        &mut self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> Result<()> {
        let (began, Sasl { mechanism, user, password }) = (Instant::now(), &self.sasl);
        let offer =
            self.call(stream, &SaslHandshakeRequest { mechanism: mechanism.name().into() }).await?;
        let offered = Vec::from_iter(offer.mechanisms.iter().map(Str::as_str)).join(", ");
        match offer.error_code {
            ErrorCode::NONE => {}
            code @ ErrorCode::ILLEGAL_SASL_STATE => {
                return Err(self.refused(code, Some("it wants no authentication")));
            }
            code => return Err(self.refused(code, Some(&format!("it offers only {offered}")))),
        }
        let last = match *mechanism {
            Mechanism::Plain => self.step(stream, plain::message(user, password)).await?,
            Mechanism::Scram(hash) => {
                let (opening, client_first) =
                    ScramClient::new(hash, user, password, self.host.random_bytes());
                let challenge = self.step(stream, client_first).await?.auth_bytes;
                let (answer, proof) = opening.answer(&challenge).map_err(|why| self.failed(why))?;
                let last = self.step(stream, proof).await?;
                answer.confirm(&last.auth_bytes).map_err(|why| self.failed(why))?;
                last
            }
        };
        // Re-authenticate at three quarters of the lifetime, so that the broker reads any earlier
        // request before the session expires.
        let lifetime = u64::try_from(last.session_lifetime_ms).ok().filter(|&ms| ms > 0);
        self.reauthenticate_at =
            lifetime.and_then(|ms| began.checked_add(Duration::from_millis(ms - ms / 4)));
        Ok(())
    }

    async fn step(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        message: Vec<u8>,
    ) -> Result<SaslAuthenticateResponse> {
        let reply =
            self.call(stream, &SaslAuthenticateRequest { auth_bytes: message.into() }).await?;
        match reply.error_code {
            ErrorCode::NONE => Ok(reply),
            code => Err(self.refused(code, reply.error_message.as_deref())),
        }
    }

    async fn call<R: Request>(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        request: &R,
    ) -> Result<R::Response> {
        let frame = encode_request(CORRELATION_ID, VERSION, Some(&self.options.client_id), request);
        let mut frame_writer = FrameWriter::default();
        frame_writer.push(vec![frame.map_err(|error| Error::config(error.to_string()))?]);
        while !frame_writer.is_empty() {
            frame_writer
                .write(stream)
                .await
                .map_err(|error| errors::broken(&self.endpoint, &error))?;
        }
        let reply = FrameReader::default().read(stream, errors::MAX_FIRST_REPLY_BYTES).await;
        let reply = reply.map_err(|error| errors::unreadable(&self.endpoint, error, false))?;
        let malformed = |error| {
            errors::protocol_error(&self.endpoint, &format!("sent a malformed reply: {error}"))
        };
        Ok(decode_response::<R>(VERSION, reply).map_err(malformed)?.1)
    }

    fn refused(&self, code: ErrorCode, message: Option<&str>) -> Error {
        self.in_context(Error::from_code(code, message))
    }

    fn failed(&self, why: ottla_sasl::Error) -> Error {
        self.in_context(Error::new(ErrorKind::Authentication, why.to_string()))
    }

    fn in_context(&self, error: Error) -> Error {
        let (who, user) = (self.endpoint.described(), quoted(&self.sasl.user));
        error.context(format_args!("cannot authenticate to {who} as {user}")).at(&self.endpoint)
    }
}
