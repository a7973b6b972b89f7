//! The one gate through which handlers ask what a client may do.

use std::net::IpAddr;

use ottla_protocol::ErrorCode;

/// Whom a request acts for.
#[derive(Debug)]
pub(super) struct Principal {
    name: &'static str,
    pub(super) address: IpAddr,
}

/// Kafka's operations, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl Principal {
    /// A client of a plaintext listener, which cannot prove who it is.
    pub(super) fn anonymous(address: IpAddr) -> Self {
        Self { name: "User:ANONYMOUS", address }
    }

    /// Like Kafka with no authorizer, a node lets whoever can connect do everything. The settings
    /// refuse any that asks for more.
    pub(super) fn authorize(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), ErrorCode> {
        tracing::trace!(principal = self.name, address = %self.address, ?operation, ?resource, "allowed");
        Ok(())
    }
}

impl Resource<'_> {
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
}
