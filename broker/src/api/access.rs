//! The one gate through which handlers ask what a client may do.

use std::net::IpAddr;
use std::sync::Arc;

pub(super) use ottla_controller::access::Operation;
use ottla_controller::access::{Acl, Asker, Permission, ResourceType};
use ottla_protocol::ErrorCode;

use crate::config::AuthorizerRules;
use crate::quorum::Quorum;

/// Judges by the cluster's access rules, as far as this node has copied them, and even if its logs
/// have yet to catch up with earlier changes. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Authorizer {
    rules: Arc<AuthorizerRules>,
    quorum: Arc<Quorum>,
}

/// Whom a request acts for. Cheap to clone.
#[derive(Clone)]
pub(super) struct Principal {
    /// With its `User:`.
    name: Arc<str>,
    address: IpAddr,
    /// `None` for one who may do everything.
    authorizer: Option<Authorizer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resource<'a> {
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

    /// As in Kafka, a node with no `authorizer` lets whoever gets in do everything.
    pub(super) fn new(user: &str, address: IpAddr, authorizer: Option<&Authorizer>) -> Self {
        let name: Arc<str> = [Self::TYPE, user].concat().into();
        let authorizer = authorizer.filter(|it| !it.rules.super_users.contains(&*name)).cloned();
        Self { name, address, authorizer }
    }

    pub(super) fn user(&self) -> &str {
        &self.name[Self::TYPE.len()..]
    }

    pub(super) fn may_do_everything(&self) -> bool {
        self.authorizer.is_none()
    }

    pub(super) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let Some(Authorizer { rules, quorum }) = &self.authorizer else { return true };
        let (kind, name) = resource.parts();
        match quorum.with_image(|it| it.acls().judge(self.asker(), operation, kind, name)) {
            Some(permission) => permission == Permission::Allow,
            None => rules.allows_by_default,
        }
    }

    /// Whether it may write to any topic at all, be that one that does not exist.
    pub(super) fn may_write_somewhere(&self) -> bool {
        // No rule is about this name in particular.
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
    pub(super) fn log_denial(&self, operation: Operation, resource: Resource<'_>) {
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
    pub(super) fn operations(self) -> &'static [Operation] {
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

    pub(super) fn denial(self) -> ErrorCode {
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
