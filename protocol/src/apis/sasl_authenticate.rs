//! SaslAuthenticate: one step of an authentication.

use bytes::Bytes;

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api SaslAuthenticate = 36, versions 0..=2, flexible 2..;
    SaslAuthenticateRequest => SaslAuthenticateResponse;

    /// The client's message. It may hold a password, so `Debug` hides it.
    struct SaslAuthenticateRequest {
        auth_bytes: Bytes,
    }

    /// The server's message.
    struct SaslAuthenticateResponse {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        auth_bytes: Bytes,
        /// How soon the client must re-authenticate. 0 is never.
        session_lifetime_ms: i64 [1..],
    }
}
