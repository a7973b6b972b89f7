//! One ACL, and the filters that find rules.

use std::net::IpAddr;

use super::{AccessError, check_length};

/// In a literal name, a host or after `User:`, stands for any.
pub(super) const WILDCARD: &str = "*";

/// An enum that is numbered as in Kafka's protocol, and in the metadata log.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $code:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[allow(missing_docs)]
        pub enum $name { $($variant = $code,)+ }

        impl $name {
            /// The one with this number in Kafka's protocol, which is also what `as i8` gives.
            pub fn from_code(code: i8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}

coded! {
    /// What a rule is about. Rules for tokens and users are kept, though nothing asks for them.
    ResourceType { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7, }
}

coded! {
    /// Whether a rule's name is a whole one, or the start of any number.
    Pattern { Literal = 3, Prefixed = 4, }
}

coded! {
    /// What is to be done with a resource.
    Operation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
        ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
        CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15,
    }
}

coded! {
    /// What a rule says.
    Permission { Deny = 2, Allow = 3, }
}

/// Allows or denies one operation on some resources to a principal that comes from some hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Acl {
    pub resource_type: ResourceType,
    pub pattern: Pattern,
    pub name: String,
    /// Such as `User:ann`.
    pub principal: String,
    /// An address, a block such as `10.0.0.0/8`, or `*`.
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

/// Finds the rules that have all of these values. `None` fits any.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct AclFilter {
    pub resource_type: Option<ResourceType>,
    pub pattern: PatternFilter,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

/// How a filter's name is compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PatternFilter {
    /// With the rule's name, whatever its pattern.
    #[default]
    Any,
    /// With the rule's, if it has this pattern.
    Only(Pattern),
    /// With the names that the rule applies to.
    Applying,
}

impl Acl {
    /// The name of the one resource of the type [`ResourceType::Cluster`].
    pub const CLUSTER: &str = "kafka-cluster";

    pub(super) fn check(&self) -> Result<(), AccessError> {
        [&self.name, &self.principal, &self.host]
            .into_iter()
            .try_for_each(|it| check_length(it))?;
        Err(AccessError::Invalid(if self.name.is_empty() {
            "The resource has no name."
        } else if self.resource_type == ResourceType::Cluster && self.name != Self::CLUSTER {
            "The cluster is named kafka-cluster."
        } else if !self.principal.contains(':') {
            "A principal is written as User:NAME."
        } else if self.host.contains('/') && block(&self.host).is_none() {
            "A block of addresses is written as 10.0.0.0/8."
        } else {
            return Ok(());
        }))
    }
}

impl Operation {
    /// Whether a rule for this operation has a say on `asked`. Whoever may use a thing may see it.
    pub(super) fn covers(self, asked: Self, permission: Permission) -> bool {
        let implies = match asked {
            Self::Describe => matches!(self, Self::Read | Self::Write | Self::Delete | Self::Alter),
            Self::DescribeConfigs => self == Self::AlterConfigs,
            _ => false,
        };
        self == Self::All || self == asked || (implies && permission == Permission::Allow)
    }
}

/// As in Kafka, a host's name is kept but fits no address.
pub(super) fn host_covers(host: &str, address: IpAddr) -> bool {
    host == WILDCARD
        || block(host).is_some_and(|(first, free_bits)| {
            let differs = bits(first) ^ bits(address);
            first.is_ipv4() == address.is_ipv4() && differs.unbounded_shr(free_bits) == 0
        })
}

/// An address, and how many of its last bits may differ.
fn block(host: &str) -> Option<(IpAddr, u32)> {
    let (address, fixed_bits) = host.split_once('/').unzip();
    let address: IpAddr = address.unwrap_or(host).parse().ok()?;
    let width: u32 = if address.is_ipv4() { 32 } else { 128 };
    Some((address, width.checked_sub(fixed_bits.map_or(Ok(width), str::parse).ok()?)?))
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
