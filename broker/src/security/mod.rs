//! Security at run time: authentication, ACLs, quotas, and the revocation of deleted users.
//!
//! `controller` stores the users, ACLs and quotas, and `config::security` reads the settings. This
//! module applies both to each connection.

mod authenticator;
mod authorizer;
mod client;
mod quotas;
mod revocations;

pub(crate) use authenticator::{FrameRoute, SaslAuthenticator};
pub(crate) use authorizer::{Authorizer, Operation, Resource};
pub(crate) use client::ClientSecurity;
pub(crate) use quotas::{MILLION, Quota, QuotaManager, Throttle};
pub(crate) use revocations::Revocations;
