//! Topics, settings, groups, transactions, users, ACLs, quotas and the cluster itself.
//! Start from [`Client::admin`].
//!
//! Beside Kafka's own calls it has the views that tools build from them, such as
//! [`Admin::health`] and [`Admin::group_lag`]. A change that can lose data or takes long comes in
//! two steps: a `plan_*` call changes nothing and says what would happen, and the plan's `apply`
//! does it.
//!
//! ```no_run
//! # async fn example(client: ottla_client::Client) -> ottla_client::Result<()> {
//! let admin = client.admin();
//! admin.create_topic("orders").partitions(12).config("retention.ms", "86400000").await?;
//! for partition in admin.group_lag("billing").await? {
//!     println!("{} is {:?} behind", partition.topic_partition(), partition.lag());
//! }
//! # Ok(())
//! # }
//! ```

mod acls;
mod balance;
mod brokers;
mod create;
mod discard;
mod faults;
mod groups;
mod health;
mod lag;
mod nodes;
mod offsets;
mod plan_error;
mod producers;
mod quorum;
mod quotas;
mod reassignments;
mod reset;
mod route;
mod settings;
mod strays;
mod topics;
mod transactions;
mod trim;
mod upgrade;
mod users;

use std::time::Duration;

pub use acls::{Acl, AclFilter, Operation, Resource};
pub use balance::{BrokerLoad, LoadChange, PlannedMove, ReassignmentPlan, ReassignmentProgress};
pub use brokers::{BrokerInfo, ClusterInfo};
pub use create::{CreateTopic, Creation};
pub use discard::Discard;
pub use faults::Fault;
pub use groups::{GroupInfo, GroupListing, MemberInfo};
pub use health::{Health, HealthProblem, ReplicaFault};
pub use lag::PartitionLag;
pub use nodes::Nodes;
pub use offsets::{OffsetChange, PartitionOffsets};
pub use plan_error::PlanError;
pub use producers::OpenTransaction;
pub use quorum::{QuorumInfo, VoterInfo};
pub use quotas::{Quota, QuotaEntity, QuotaType};
pub use reassignments::{ElectionType, Reassignment};
pub use reset::OffsetReset;
pub use settings::{AlterTopic, Setting, SettingSource};
pub use strays::{Adoption, StrayListing, StrayLog};
pub use topics::{PartitionInfo, TopicInfo};
pub use transactions::{TransactionInfo, TransactionListing};
pub use trim::Trim;
pub use upgrade::{NodeRelease, UpgradeStatus};
pub use users::UserInfo;

use crate::Client;

/// Looks at a cluster and changes it. Cheap to clone.
///
/// Each call follows leaders and coordinators as they move, and tries again until its
/// [deadline](Self::timeout). After a failed change,
/// [`Error::maybe_written`](crate::Error::maybe_written) says whether it may have been made all the
/// same. No call creates a topic by asking about it.
///
/// # Errors
/// Besides those that it names, any call can fail with [`Timeout`](crate::ErrorKind::Timeout) at
/// the deadline, [`Authentication`](crate::ErrorKind::Authentication) or
/// [`Authorization`](crate::ErrorKind::Authorization) if the cluster refuses the client, and
/// [`Unsupported`](crate::ErrorKind::Unsupported) if the broker is too old for it.
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
    timeout: Duration,
}

impl Client {
    /// The cluster's administration.
    pub fn admin(&self) -> Admin {
        Admin { client: self.clone(), timeout: self.options().call_timeout }
    }
}

impl Admin {
    /// The deadline of each call, however many requests and retries it takes. Default: the client's
    /// [`call_timeout`](crate::ClientBuilder::call_timeout).
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}
