//! ACLs.

use std::fmt;

use ottla_protocol::create_acls::{CreateAclsRequest, Creation};
use ottla_protocol::delete_acls::{DeleteAclsRequest, Filter};
use ottla_protocol::describe_acls::DescribeAclsRequest;
use ottla_protocol::{ErrorCode, Str};

use super::Admin;
use super::route::{check_code, retry_each};
use crate::{Endpoint, Error, Result};

/// Kafka's numbers.
const ANY: i8 = 1;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;
const RESOURCE_TYPES: [&str; 6] =
    ["topic", "group", "cluster", "transactional-id", "delegation-token", "user"];
const FIRST_RESOURCE_TYPE: i8 = 2;

/// Allows or denies a principal one operation on a resource. A deny ACL wins over any allow ACL.
///
/// ```no_run
/// use ottla_client::admin::{Acl, Operation, Resource};
///
/// # async fn example(admin: ottla_client::admin::Admin) -> ottla_client::Result<()> {
/// let acl = Acl::allow("User:billing", Operation::READ, Resource::topic("orders.").prefixed());
/// admin.create_acls([acl]).await.into_iter().collect()
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub struct Acl {
    resource: Resource,
    principal: String,
    host: String,
    operation: Operation,
    is_allowed: bool,
}

/// What an ACL is about. The name `*` stands for all of a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub struct Resource {
    kind: i8,
    name: String,
    is_prefix: bool,
}

/// What may be done with a resource. It displays as `describe-configs` and the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Operation(i8);

/// Finds ACLs. The default finds all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AclFilter {
    resource: Option<Resource>,
    principal: Option<String>,
}

macro_rules! operations {
    ($($(#[$doc:meta])+ $constant:ident = $code:literal, $name:literal;)+) => {
        impl Operation {
            $($(#[$doc])+ pub const $constant: Self = Self($code);)+

            /// Each operation that has a constant here, with the name that it displays as.
            pub const NAMED: &[(&str, Self)] = &[$(($name, Self::$constant)),+];
        }
    };
}

operations! {
    /// Every operation.
    ALL = 2, "all";
    /// Consuming a topic, or joining a group. Allowing it allows `DESCRIBE`, as allowing `WRITE`,
    /// `DELETE` or `ALTER` does.
    READ = 3, "read";
    /// Producing to a topic, or using a transactional id.
    WRITE = 4, "write";
    /// Creating a topic. On the cluster, any topic.
    CREATE = 5, "create";
    /// Deleting a topic, its records or a group.
    DELETE = 6, "delete";
    /// Growing a topic. On the cluster: changing users, ACLs, leaders and replicas.
    ALTER = 7, "alter";
    /// Seeing that a resource exists, and its offsets.
    DESCRIBE = 8, "describe";
    /// What Kafka's brokers do to each other.
    CLUSTER_ACTION = 9, "cluster-action";
    /// Reading settings and quotas.
    DESCRIBE_CONFIGS = 10, "describe-configs";
    /// Changing settings and quotas. Allowing it allows reading them.
    ALTER_CONFIGS = 11, "alter-configs";
    /// On the cluster: getting a producer id without being allowed to write to any topic.
    IDEMPOTENT_WRITE = 12, "idempotent-write";
}

impl Admin {
    /// The ACLs that `filter` finds, by resource.
    ///
    /// Cancelling it changes nothing.
    pub async fn list_acls(&self, filter: &AclFilter) -> Result<Vec<Acl>> {
        let resource = filter.resource.as_ref();
        let request = DescribeAclsRequest {
            resource_type_filter: resource.map_or(ANY, |it| it.kind),
            resource_name_filter: resource.map(|it| Str::copy_of(&it.name)),
            pattern_type_filter: resource.map_or(ANY, Resource::pattern),
            principal_filter: filter.principal.as_deref().map(Str::copy_of),
            host_filter: None,
            operation: ANY,
            permission_type: ANY,
        };
        let attempt = || async {
            let (reply, from) = self.try_at_controller(&request).await?;
            check_code(reply.error_code, reply.error_message.as_deref(), &from)
                .map(|()| reply.resources)
        };
        let mut found = Vec::new();
        for it in self.read("list ACLs".to_owned(), attempt).await? {
            let (name, is_prefix) = (it.resource_name.to_string(), it.pattern_type == PREFIXED);
            let resource = Resource { kind: it.resource_type, name, is_prefix };
            found.extend(it.acls.iter().map(|acl| Acl {
                resource: resource.clone(),
                principal: acl.principal.to_string(),
                host: acl.host.to_string(),
                operation: Operation(acl.operation),
                is_allowed: acl.permission_type == ALLOW,
            }));
        }
        found.sort();
        Ok(found)
    }

    /// Adds ACLs, and gives the outcomes in order. One that exists already is no error.
    ///
    /// If cancelled, any of them may have been added.
    pub async fn create_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Vec<Result<()>> {
        let attempt = async |acls: Vec<Acl>| {
            let creations = acls.iter().map(Acl::creation).collect();
            let (reply, from) = self.try_at_controller(&CreateAclsRequest { creations }).await?;
            let results = reply.results.iter().map(|it| (it.error_code, &it.error_message));
            outcomes(acls.len(), results, &from)
        };
        retry_each(&mut self.retry("add ACLs"), &Vec::from_iter(acls), attempt).await
    }

    /// Removes exactly these ACLs, and gives the outcomes in order. One that does not exist is no
    /// error.
    ///
    /// If cancelled, any of them may have been removed.
    pub async fn delete_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Vec<Result<()>> {
        let attempt = async |acls: Vec<Acl>| {
            let filters = acls.iter().map(Acl::filter).collect();
            let (reply, from) = self.try_at_controller(&DeleteAclsRequest { filters }).await?;
            let results = reply.filter_results.iter().map(|it| (it.error_code, &it.error_message));
            outcomes(acls.len(), results, &from)
        };
        retry_each(&mut self.retry("remove ACLs"), &Vec::from_iter(acls), attempt).await
    }
}

fn outcomes<'a>(
    asked: usize,
    results: impl ExactSizeIterator<Item = (ErrorCode, &'a Option<Str>)>,
    from: &Endpoint,
) -> Result<Vec<Result<()>>> {
    if results.len() != asked {
        return Err(Error::missing_from_reply(from));
    }
    Ok(results.map(|(code, message)| check_code(code, message.as_deref(), from)).collect())
}

impl Acl {
    /// From any host. `principal` is `User:NAME`, or `User:*` for everyone.
    pub fn allow(principal: impl Into<String>, operation: Operation, resource: Resource) -> Self {
        Self {
            resource,
            principal: principal.into(),
            host: "*".into(),
            operation,
            is_allowed: true,
        }
    }

    /// Like [`allow`](Self::allow), for an ACL that forbids the operation.
    pub fn deny(principal: impl Into<String>, operation: Operation, resource: Resource) -> Self {
        Self { is_allowed: false, ..Self::allow(principal, operation, resource) }
    }

    /// Narrows it to clients with this IP address. Ottla also takes a block, as in `10.0.0.0/8`.
    pub fn from_host(self, host: impl Into<String>) -> Self {
        Self { host: host.into(), ..self }
    }

    /// What it is about.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// Whom it is for.
    pub fn principal(&self) -> &str {
        &self.principal
    }

    /// From where. `*` is anywhere.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// What it allows or denies.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// Whether it allows the operation. If not, it denies it.
    pub fn is_allowed(&self) -> bool {
        self.is_allowed
    }

    fn creation(&self) -> Creation {
        Creation {
            resource_type: self.resource.kind,
            resource_name: Str::copy_of(&self.resource.name),
            resource_pattern_type: self.resource.pattern(),
            principal: Str::copy_of(&self.principal),
            host: Str::copy_of(&self.host),
            operation: self.operation.0,
            permission_type: if self.is_allowed { ALLOW } else { DENY },
        }
    }

    fn filter(&self) -> Filter {
        let it = self.creation();
        Filter {
            resource_type_filter: it.resource_type,
            resource_name_filter: Some(it.resource_name),
            pattern_type_filter: it.resource_pattern_type,
            principal_filter: Some(it.principal),
            host_filter: Some(it.host),
            operation: it.operation,
            permission_type: it.permission_type,
        }
    }
}

impl Resource {
    /// A topic.
    pub fn topic(name: impl Into<String>) -> Self {
        Self { kind: 2, name: name.into(), is_prefix: false }
    }

    /// A consumer group.
    pub fn group(name: impl Into<String>) -> Self {
        Self { kind: 3, ..Self::topic(name) }
    }

    /// The cluster itself.
    pub fn cluster() -> Self {
        Self { kind: 4, ..Self::topic("kafka-cluster") }
    }

    /// A transactional id.
    pub fn transactional_id(name: impl Into<String>) -> Self {
        Self { kind: 5, ..Self::topic(name) }
    }

    /// All of its kind whose names start with its name.
    pub fn prefixed(self) -> Self {
        Self { is_prefix: true, ..self }
    }

    /// `topic`, `group`, `cluster`, `transactional-id`, `delegation-token`, `user`, or `unknown`.
    pub fn kind(&self) -> &'static str {
        let index = usize::try_from(self.kind.saturating_sub(FIRST_RESOURCE_TYPE)).ok();
        index.and_then(|index| RESOURCE_TYPES.get(index)).unwrap_or(&"unknown")
    }

    /// Its name, or the start of their names.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is [`prefixed`](Self::prefixed).
    pub fn is_prefix(&self) -> bool {
        self.is_prefix
    }

    fn pattern(&self) -> i8 {
        if self.is_prefix { PREFIXED } else { LITERAL }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMED.iter().find(|(_, known)| known == self) {
            Some((name, _)) => f.write_str(name),
            None => write!(f, "operation-{}", self.0),
        }
    }
}

impl AclFilter {
    /// Only the ACLs that were made for exactly this resource.
    pub fn resource(self, resource: Resource) -> Self {
        Self { resource: Some(resource), ..self }
    }

    /// Only those that name this principal.
    pub fn principal(self, principal: impl Into<String>) -> Self {
        Self { principal: Some(principal.into()), ..self }
    }
}
