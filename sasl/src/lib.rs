//! Authentication with a password: SASL PLAIN and SCRAM, for both ends. No sockets, and no
//! randomness.
//!
//! **Internal.** This crate serves Ottla's broker and client. It is outside the API promise, and
//! any release may change it.
//!
//! Like Kafka, it takes names and passwords as the UTF-8 that they are, without SASLprep. No error
//! and no `Debug` output holds a password, or anything made from one.

mod credential;
mod decoy;
mod jaas;
pub mod plain;
pub mod scram;
mod secret;

pub use credential::{Credential, Hash};
pub use decoy::Profile;
pub use jaas::Jaas;
pub use secret::{Secret, is_secret_setting, read_password};

/// A way to authenticate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mechanism {
    /// Sends the password as it is (RFC 4616).
    Plain,
    /// Each end proves to the other that it knows the password (RFC 5802).
    Scram(Hash),
}

impl Mechanism {
    /// Every mechanism.
    pub const ALL: [Self; 3] = [Self::Plain, Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512)];

    /// Its name on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
        }
    }

    /// The one with exactly this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }
}

/// Why an authentication failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Which of the two is not told.
    #[error("the user name or the password is wrong")]
    Credentials,
    /// The server accepted the authentication, but could not prove that it had the means to check
    /// it.
    #[error("the server does not know the password, so it may be an impostor")]
    Impostor,
    /// The peer broke the mechanism's rules in the way given.
    #[error("{0}")]
    Malformed(&'static str),
}
