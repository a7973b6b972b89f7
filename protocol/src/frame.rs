//! Whole frames: a header, then a message.

use std::any::Any;

use bytes::Bytes;

use crate::api_versions::{ApiVersionsRequest, ApiVersionsResponse};
use crate::codec::{Limits, Reader, Width, Wire, Writer};
use crate::error::{Fault, Problem};
use crate::{ApiKey, DecodeError, EncodeError, ErrorCode, Message, Request, Str};

/// The first eight bytes of a request, which are the same in every API and version. They are enough
/// to pick a handler, or to refuse the request without parsing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestPrefix {
    /// The API asked for, which may be unknown.
    pub key: ApiKey,
    /// The version asked for, which may be unsupported.
    pub version: i16,
    /// The number that the reply must repeat.
    pub correlation_id: i32,
}

impl RequestPrefix {
    /// Reads the prefix. Fails only if `frame` is shorter than it.
    #[inline]
    pub fn peek(frame: &[u8]) -> Result<Self, DecodeError> {
        let Some(&[k0, k1, v0, v1, correlation_id @ ..]) = frame.first_chunk::<8>() else {
            let short = Problem::Short { needed: 8, left: frame.len() };
            return Err(DecodeError(in_header(short.into())));
        };
        Ok(Self {
            key: ApiKey(i16::from_be_bytes([k0, k1])),
            version: i16::from_be_bytes([v0, v1]),
            correlation_id: i32::from_be_bytes(correlation_id),
        })
    }
}

/// What comes before the body of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    /// The version of the request, and so of its reply.
    pub version: i16,
    /// The number that the reply must repeat.
    pub correlation_id: i32,
    /// What the client calls itself: any text.
    pub client_id: Option<Str>,
}

/// A frame, less its [detached](crate::Records::Detached) record sets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    /// Everything but the detached record sets.
    pub bytes: Bytes,
    /// For each detached record set that is not empty, in the order of the message, the position in
    /// `bytes` at which it is to be inserted.
    pub gaps: Vec<usize>,
    /// Each error code in the frame but [`ErrorCode::NONE`], and how often it occurs.
    pub errors: Vec<(ErrorCode, u32)>,
}

/// Decodes a request frame.
///
/// Fails if the frame is for another API or a version outside [`Request::VERSIONS`], is malformed,
/// or passes a [limit](crate#limits). Bytes after the message are ignored: some librdkafka releases
/// send a few with Metadata.
pub fn decode_request<R: Request>(frame: Bytes) -> Result<(RequestHeader, R), DecodeError> {
    let RequestPrefix { key, version, correlation_id } = RequestPrefix::peek(&frame)?;
    let decode = || {
        if key != R::KEY {
            return Err(Problem::OtherApi(key.0).into());
        }
        let flexible = is_flexible::<R>(version)?;
        let mut reader = Reader::new(&frame, Limits::request(frame.len()));
        let _prefix = i64::read(&mut reader)?;
        // The client id has its old form even in a flexible header.
        let client_id = Wire::read(&mut reader).map_err(in_client_id)?;
        reader.set_version(version, flexible);
        skip_header_tags(&mut reader)?;
        Ok((RequestHeader { version, correlation_id, client_id }, R::read(&mut reader)?))
    };
    decode().map_err(|fault: Fault| DecodeError(fault.in_message(R::MESSAGE_NAME, version)))
}

/// Encodes a request frame.
///
/// Fails on a version outside [`Request::VERSIONS`], a null that the version does not allow,
/// detached records, or a value past a [limit](crate#limits).
pub fn encode_request<R: Request>(
    correlation_id: i32,
    version: i16,
    client_id: Option<&str>,
    request: &R,
) -> Result<Bytes, EncodeError> {
    Ok(write_request(correlation_id, version, client_id, request, false)?.bytes)
}

/// Like [`encode_request`], but leaves gaps for detached records.
pub fn encode_request_around<R: Request>(
    correlation_id: i32,
    version: i16,
    client_id: Option<&str>,
    request: &R,
) -> Result<Encoded, EncodeError> {
    write_request(correlation_id, version, client_id, request, true)
}

fn write_request<R: Request>(
    correlation_id: i32,
    version: i16,
    client_id: Option<&str>,
    request: &R,
    allows_gaps: bool,
) -> Result<Encoded, EncodeError> {
    let encode = || {
        let flexible = is_flexible::<R>(version)?;
        let mut writer = Writer::new();
        R::KEY.0.write(&mut writer)?;
        version.write(&mut writer)?;
        correlation_id.write(&mut writer)?;
        match client_id {
            Some(client_id) => writer.string(client_id).map_err(in_client_id)?,
            None => writer.null(Width::Int16),
        }
        writer.set_version(version, flexible);
        writer.tagged_section(0);
        if allows_gaps {
            writer.allow_gaps();
        }
        request.write(&mut writer)?;
        writer.finish()
    };
    encode().map_err(|fault: Fault| EncodeError(fault.in_message(R::MESSAGE_NAME, version)))
}

/// Encodes the reply to a request of `version`.
///
/// An ApiVersions reply with [`ErrorCode::UNSUPPORTED_VERSION`] is written as version 0, whatever
/// `version` is. Otherwise this fails on a version outside [`Request::VERSIONS`], a null that the
/// version does not allow, or a value past a [limit](crate#limits).
pub fn encode_response<R: Request>(
    correlation_id: i32,
    version: i16,
    response: &R::Response,
) -> Result<Encoded, EncodeError> {
    let refuses_version = (response as &dyn Any)
        .downcast_ref::<ApiVersionsResponse>()
        .is_some_and(|response| response.error_code == ErrorCode::UNSUPPORTED_VERSION);
    let version = if refuses_version { 0 } else { version };
    let encode = || {
        let mut writer = Writer::new();
        writer.allow_gaps();
        writer.set_version(version, is_flexible::<R>(version)?);
        correlation_id.write(&mut writer)?;
        if !is_handshake::<R>() {
            writer.tagged_section(0);
        }
        response.write(&mut writer)?;
        writer.finish()
    };
    encode().map_err(|fault| EncodeError(fault.in_message(R::Response::MESSAGE_NAME, version)))
}

/// Decodes the reply to a request of `version`, and gives its correlation id too.
///
/// An ApiVersions reply with [`ErrorCode::UNSUPPORTED_VERSION`] is read as version 0, whatever
/// `version` is. Otherwise this fails as [`decode_request`] does.
pub fn decode_response<R: Request>(
    version: i16,
    frame: Bytes,
) -> Result<(i32, R::Response), DecodeError> {
    let refusal = ErrorCode::UNSUPPORTED_VERSION.0.to_be_bytes();
    let refuses_version = is_handshake::<R>() && frame.get(4..6) == Some(&refusal);
    let version = if refuses_version { 0 } else { version };
    let decode = || {
        let mut reader = Reader::new(&frame, Limits::response(frame.len()));
        reader.set_version(version, is_flexible::<R>(version)?);
        let correlation_id = i32::read(&mut reader).map_err(in_header)?;
        if !is_handshake::<R>() {
            skip_header_tags(&mut reader)?;
        }
        Ok((correlation_id, R::Response::read(&mut reader)?))
    };
    decode()
        .map_err(|fault: Fault| DecodeError(fault.in_message(R::Response::MESSAGE_NAME, version)))
}

/// Fails for a version that the table does not cover.
fn is_flexible<R: Request>(version: i16) -> Result<bool, Fault> {
    if !R::VERSIONS.contains(&version) {
        return Err(Problem::Version.into());
    }
    Ok(version >= R::FLEXIBLE_FROM)
}

/// A client must find the error code of an ApiVersions reply before it knows what the broker
/// speaks. So that reply's header never has tagged fields.
fn is_handshake<R: Request>() -> bool {
    R::KEY == ApiVersionsRequest::KEY
}

fn skip_header_tags(reader: &mut Reader<'_>) -> Result<(), Fault> {
    reader.tagged_section(|_, _| Ok(())).map_err(in_header)
}

fn in_header(fault: Fault) -> Fault {
    fault.in_field("header")
}

fn in_client_id(fault: Fault) -> Fault {
    in_header(fault.in_field("client_id"))
}
