//! Who the client of one connection is, and what the ACLs let it do.

use std::net::IpAddr;
use std::sync::OnceLock;

use ottla_network::Peer;
use ottla_protocol::ErrorCode;

use super::authenticator::SaslSession;
use super::authorizer::{Authorizer, Operation, Principal, Resource};
use crate::config::{ANONYMOUS, Security};

pub(crate) struct ClientSecurity {
    address: IpAddr,
    /// Set once, by authentication. Until then every operation is denied.
    principal: OnceLock<Principal>,
    sasl: Option<SaslSession>,
    authorizer: Option<Authorizer>,
}

/// Authentication.
impl ClientSecurity {
    /// On a listener without SASL, the principal comes from the TLS certificate, or is anonymous.
    pub(crate) fn new(peer: &Peer, security: &Security, authorizer: Option<Authorizer>) -> Self {
        let listener = &security.listeners[peer.listener()];
        let client = Self {
            address: peer.address().ip(),
            principal: OnceLock::new(),
            sasl: listener.sasl.clone().map(SaslSession::new),
            authorizer,
        };
        let user = match listener.tls.as_ref().zip(peer.subject()) {
            _ if client.sasl.is_some() => None,
            Some((tls, subject)) => tls.names.user(subject),
            None => Some(ANONYMOUS.to_owned()),
        };
        if let Some(user) = user {
            client.authenticate_as(&user);
        }
        client
    }

    pub(crate) fn address(&self) -> IpAddr {
        self.address
    }

    /// `None` on a listener without SASL.
    pub(crate) fn sasl(&self) -> Option<&SaslSession> {
        self.sasl.as_ref()
    }

    /// `None` until the client has authenticated.
    pub(crate) fn principal(&self) -> Option<&Principal> {
        self.principal.get()
    }

    /// Fixes the connection's user. Returns false if it already has a different one.
    pub(super) fn authenticate_as(&self, user: &str) -> bool {
        let new = || Principal::new(user, self.address, self.authorizer.as_ref());
        self.principal.get_or_init(new).user() == user
    }

    /// Whether the client is a super user who could still authenticate if every SCRAM user were
    /// deleted: one with a certificate, or with an account in a JAAS line.
    pub(crate) fn is_external_super_user(&self) -> bool {
        self.principal().is_some_and(Principal::is_unrestricted)
            && !self.sasl().is_some_and(SaslSession::is_of_cluster_user)
    }
}

/// Authorization.
impl ClientSecurity {
    pub(crate) fn has_authorizer(&self) -> bool {
        self.authorizer.is_some()
    }

    /// Checks an operation that the client has asked for, and logs a denial.
    pub(crate) fn authorize(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), ErrorCode> {
        if self.may(operation, resource) {
            return Ok(());
        }
        if let Some(principal) = self.principal() {
            principal.log_denial(operation, resource);
        }
        Err(resource.denial())
    }

    /// Like [`Self::authorize`], where the same right to the whole cluster will do as well.
    pub(crate) fn authorize_topic(
        &self,
        operation: Operation,
        name: &str,
    ) -> Result<(), ErrorCode> {
        match self.may(operation, Resource::Cluster) {
            true => Ok(()),
            false => self.authorize(operation, Resource::Topic(name)),
        }
    }

    /// Like [`Self::authorize`], but logs nothing. For filtering what a response lists.
    pub(crate) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.principal().is_some_and(|principal| principal.may(operation, resource))
    }

    pub(crate) fn may_write_any_topic(&self) -> bool {
        self.principal().is_some_and(Principal::may_write_any_topic)
    }

    /// Kafka's bit field of what the client may do with `resource`.
    pub(crate) fn authorized_operations(&self, resource: Resource<'_>) -> i32 {
        if resource == Resource::Cluster && !self.may(Operation::Describe, resource) {
            return 0;
        }
        let allowed = |operation: &&Operation| self.may(**operation, resource);
        resource.operations().iter().filter(allowed).map(|&operation| 1 << operation as u8).sum()
    }
}
