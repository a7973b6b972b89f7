//! The authorizer: decides by the ACLs whether a principal may do an operation on a resource.

use std::net::IpAddr;
use std::sync::Arc;

pub(crate) use ottla_controller::access::Operation;
use ottla_controller::access::{Acl, Asker, Permission, ResourceType};
use ottla_protocol::ErrorCode;

use crate::config::AuthorizerRules;
use ottla_quorum::Quorum;

/// Applies the ACLs of the newest metadata that this node has. It does not wait for the node's logs
/// to be reconciled with that metadata, so a slow disk cannot delay a denial. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Authorizer {
    rules: Arc<AuthorizerRules>,
    quorum: Arc<Quorum>,
}

/// Whom a request acts for. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Principal {
    /// The name, with its `User:` prefix.
    name: Arc<str>,
    address: IpAddr,
    /// `None` for a super user, and on a node without an authorizer.
    authorizer: Option<Authorizer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl Authorizer {
    pub(crate) fn new(rules: AuthorizerRules, quorum: Quorum) -> Self {
        Self { rules: Arc::new(rules), quorum: Arc::new(quorum) }
    }
}

impl Principal {
    const TYPE: &str = "User:";

    /// As in Kafka, a node with no `authorizer` lets every authenticated client do everything.
    pub(crate) fn new(user: &str, address: IpAddr, authorizer: Option<&Authorizer>) -> Self {
        let name: Arc<str> = [Self::TYPE, user].concat().into();
        let authorizer = authorizer.filter(|it| !it.rules.super_users.contains(&*name)).cloned();
        Self { name, address, authorizer }
    }

    pub(crate) fn user(&self) -> &str {
        &self.name[Self::TYPE.len()..]
    }

    pub(crate) fn is_unrestricted(&self) -> bool {
        self.authorizer.is_none()
    }

    pub(crate) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let Some(Authorizer { rules, quorum }) = &self.authorizer else { return true };
        let (kind, name) = resource.parts();
        match quorum.with_image(|it| it.acls().judge(self.asker(), operation, kind, name)) {
            Some(permission) => permission == Permission::Allow,
            None => rules.allows_by_default,
        }
    }

    /// Whether the principal may write to at least one topic, which need not exist.
    pub(crate) fn may_write_any_topic(&self) -> bool {
        // No ACL names this topic, so only a wildcard or the default can allow it.
        self.may(Operation::Write, Resource::Topic("\0"))
            || self.authorizer.as_ref().is_some_and(|it| {
                it.quorum.image().acls().allow_some(
                    self.asker(),
                    Operation::Write,
                    ResourceType::Topic,
                )
            })
    }

    /// Tells the operator of a request that is refused.
    pub(crate) fn log_denial(&self, operation: Operation, resource: Resource<'_>) {
        let (kind, name) = resource.parts();
        let name = &name[..name.floor_char_boundary(255)];
        tracing::info!(user = self.user(), peer = %self.address, "denied {operation:?} on {kind:?} {name:?}");
    }

    fn asker(&self) -> Asker<'_> {
        Asker { principal: &self.name, address: self.address }
    }
}

impl<'a> Resource<'a> {
    /// The operations that apply to this kind of resource.
    pub(crate) fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::Topic(_) => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::TransactionalId(_) => &[Write, Describe],
        }
    }

    pub(crate) fn denial(self) -> ErrorCode {
        match self {
            Self::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            Self::Topic(_) => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            Self::Group(_) => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            Self::TransactionalId(_) => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        }
    }

    fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Self::Cluster => (ResourceType::Cluster, Acl::CLUSTER),
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(name) => (ResourceType::Group, name),
            Self::TransactionalId(name) => (ResourceType::TransactionalId, name),
        }
    }
}
