//! SaslHandshake: chooses how to authenticate.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api SaslHandshake = 17, versions 0..=1;
    SaslHandshakeRequest => SaslHandshakeResponse;

    /// After version 0 the mechanism's messages are bare frames, and after 1 they are requests.
    struct SaslHandshakeRequest {
        mechanism: Str,
    }

    /// Lists what the listener offers.
    struct SaslHandshakeResponse {
        error_code: ErrorCode,
        mechanisms: Vec<Str>,
    }
}
