//! AlterUserScramCredentials: sets and removes passwords.

use bytes::Bytes;

use crate::table::table;
use crate::{ErrorCode, Str};

table! {
    api AlterUserScramCredentials = 51, versions 0..=0, flexible 0..;
    AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse;

    /// Asks for changes, of which each user may have one.
    struct AlterUserScramCredentialsRequest {
        deletions: Vec<Deletion>,
        upsertions: Vec<Upsertion>,
    }

    /// Removes a credential.
    struct Deletion {
        name: Str,
        mechanism: i8,
    }

    /// Sets a credential. The salted password is enough to authenticate, so `Debug` hides it.
    struct Upsertion {
        name: Str,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: Bytes,
    }

    /// An outcome per user.
    struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32,
        results: Vec<UserResult>,
    }

    /// The outcome for one user.
    struct UserResult {
        user: Str,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::EMPTY),
    }
}
