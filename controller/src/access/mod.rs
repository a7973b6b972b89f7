//! Who may log in, what they may do, and how fast: the part of an [`Image`](crate::Image) that
//! holds users, ACLs and quotas, and the commands that change it.

mod acl;
mod acls;
mod quotas;
mod users;

pub use acl::{Acl, AclFilter, Operation, Pattern, PatternFilter, Permission, ResourceType};
pub use acls::{Acls, Asker};
pub use quotas::{Entity, Name, QuotaChange, QuotaKind, Quotas, Rates};
pub use users::DECOY_SECRET;
pub use users::{UserChange, Users};

/// The most rules, the most users and the most entities with quotas.
const MAX_ENTRIES: usize = 100_000;
/// For any name, principal or salt.
const MAX_TEXT_BYTES: usize = 1024;

/// Why a change was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccessError {
    /// It makes no sense, for the reason given.
    #[error("{0}")]
    Invalid(&'static str),
    /// The credential is of no use, for the reason given.
    #[error("{0}")]
    Unacceptable(&'static str),
    /// There is nothing to remove.
    #[error("The user has no such credential.")]
    NoCredential,
    /// There is no room for another of these.
    #[error("The cluster has its maximum of {MAX_ENTRIES} {0}.")]
    Full(&'static str),
}

fn check_length(text: &str) -> Result<(), AccessError> {
    let too_long = AccessError::Invalid("A name may have at most 1,024 bytes.");
    if text.len() > MAX_TEXT_BYTES { Err(too_long) } else { Ok(()) }
}
