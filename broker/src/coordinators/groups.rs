//! The group coordinator, as handlers see it.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use ottla_coordinator::CoordinatorError;
use ottla_coordinator::group::command::TypedCommand;
use ottla_coordinator::group::{Group, GroupOverrides, GroupSummary, Settings, Task};
use ottla_coordinator::runtime::{Environment, Shard, TxnMarker, Usage};
use ottla_ids::LeaderEpoch;
use ottla_network::{Host, Thread};
use ottla_protocol::list_groups::ListedGroup;
use ottla_protocol::{ErrorCode, Str};
use ottla_quorum::Quorum;

use super::host::Coordinator;
use super::metadata::DeletedTopics;
use super::runtime::CoordinatorRuntime;
use crate::config::{Config, CoordinatorKind, consumer_timing};
use crate::partitions::Partitions;

/// A handle on the groups that this node coordinates, for use from any thread.
#[derive(Clone)]
pub(crate) struct GroupCoordinator(Arc<CoordinatorRuntime<Groups>>);

struct Groups {
    settings: Settings,
    write_timeout: Duration,
}

impl GroupCoordinator {
    pub(crate) fn new(
        host: Host,
        partitions: Arc<Partitions>,
        quorum: Quorum,
        config: &Config,
    ) -> Self {
        let (groups, metadata) = (&config.groups, partitions.clone());
        let overrides = GroupOverrides(Arc::new(move |group| {
            metadata.with_image(|image| consumer_timing(image.group_settings(group)))
        }));
        let settings = Settings {
            initial_rebalance_delay: groups.initial_rebalance_delay,
            min_session_timeout: groups.min_session_timeout,
            max_session_timeout: groups.max_session_timeout,
            max_classic_members: groups.max_classic_members,
            consumer_session_timeout: groups.consumer_session_timeout,
            consumer_heartbeat_interval: groups.consumer_heartbeat_interval,
            max_consumer_members: groups.max_consumer_members,
            offsets_retention: groups.offsets_retention,
            retention_check_interval: groups.retention_check_interval,
            max_offset_metadata_bytes: groups.max_offset_metadata_bytes,
            overrides,
        };
        let coordinator = Groups { settings, write_timeout: groups.commit_timeout };
        let limits = Usage { keys: groups.max_groups, size: groups.max_group_bytes };
        Self(CoordinatorRuntime::new(coordinator, limits, host, partitions, quorum, config))
    }

    /// Adds the coordinator's threads to `threads`, in the order in which to stop them.
    pub(crate) async fn start(&self, threads: &mut Vec<Thread>) -> io::Result<()> {
        self.0.start(async {}, threads).await
    }

    /// How long a request that is not parked should wait for its records to commit.
    pub(crate) fn write_timeout(&self) -> Duration {
        self.0.coordinator.write_timeout
    }

    /// The share of `max.groups.per.node` that is used.
    pub(crate) fn group_usage(&self) -> f64 {
        self.0.usage.key_ratio()
    }

    /// The share of `max.group.bytes.per.node` that is used.
    pub(crate) fn memory_usage(&self) -> f64 {
        self.0.usage.size_ratio()
    }

    /// What is read after this includes every commit that any node had acknowledged before it.
    pub(crate) async fn confirm_leaderships(&self) -> Result<(), ErrorCode> {
        self.0.confirm_leaderships().await
    }

    /// Queues `command` for `group`, and gives the wait for its reply. The command is carried out
    /// whether or not anybody waits.
    pub(crate) async fn submit<C: TypedCommand>(
        &self,
        group: &str,
        command: C,
    ) -> impl Future<Output = Result<C::Reply, CoordinatorError>> + use<C> {
        let command = command.into();
        let pending = async { self.0.shard_of(group).await?.submit(group, command).await }.await;
        async { Ok(C::unwrap_reply(pending?.wait().await?)) }
    }

    /// Fails unless every shard answers, since a partial list would pass for the whole.
    pub(crate) async fn list(&self) -> Result<Vec<ListedGroup>, ErrorCode> {
        let lists = self
            .0
            .read_all(|shard, _| Vec::from_iter(shard.iter().map(|(id, group)| group.listed(id))));
        let lists = lists.await.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// Leaves out the groups of shards that do not serve.
    pub(crate) async fn summaries(&self) -> Vec<GroupSummary> {
        let lists = self.0.read_all(|shard, env| {
            Vec::from_iter(shard.iter().map(|(id, group)| group.summary(id, env.topics)))
        });
        lists.await.into_iter().flatten().flatten().collect()
    }

    /// Ends a transaction in partition `index` of the offsets topic, and waits for the commit.
    /// With a `leader_epoch`, the partition must be in that epoch.
    pub(super) async fn write_marker(
        &self,
        index: i32,
        marker: TxnMarker,
        leader_epoch: Option<LeaderEpoch>,
    ) -> Result<(), ErrorCode> {
        let shard = self.0.shard_at(|_| index as usize).await?;
        if leader_epoch.is_some_and(|epoch| epoch != shard.leader_epoch) {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        shard.write_marker(marker).await
    }
}

impl Coordinator for Groups {
    const KIND: &'static CoordinatorKind = CoordinatorKind::GROUP;

    type Machine = Group;

    fn settings(&self) -> Settings {
        self.settings.clone()
    }

    async fn perform(&self, _: &Str, action: Infallible, _: LeaderEpoch) -> Task {
        match action {}
    }

    fn on_topics_deleted(shard: &mut Shard<Group>, deleted: &DeletedTopics, env: Environment<'_>) {
        shard.on_topics_deleted(|name| deleted.may_include(name), env);
    }
}
