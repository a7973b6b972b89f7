//! DescribeUserScramCredentials: who has a password, and for which mechanisms.

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api DescribeUserScramCredentials = 50, versions 0..=0, flexible 0..;
    DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse;

    /// Asks about some users. Null or empty asks about all.
    struct DescribeUserScramCredentialsRequest {
        users: Option<Vec<UserName>> = Some(Vec::new()),
    }

    /// One user.
    struct UserName {
        name: Str,
    }

    /// An outcome per user.
    struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        results: Vec<UserResult>,
    }

    /// What one user has.
    struct UserResult {
        user: Str,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
        credential_infos: Vec<CredentialInfo>,
    }

    /// A credential, less its secrets.
    struct CredentialInfo {
        /// 1 for SHA-256, 2 for SHA-512.
        mechanism: i8,
        iterations: i32,
    }
}
