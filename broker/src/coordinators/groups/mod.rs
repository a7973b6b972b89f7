//! The group coordinator, as handlers see it.

mod host;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use host::{GroupShard, Request, Shared};
use ottla_controller::Image;
use ottla_coordinator::command::Ask;
use ottla_coordinator::{GroupSummary, Refusal};
use ottla_network::Host;
use ottla_protocol::list_groups::ListedGroup;
use ottla_protocol::{ErrorCode, Str};

use super::transactions::Marking;
use super::{Shards, send};
use crate::config::Config;
use crate::partitions::Partitions;
use ottla_quorum::Quorum;

/// A handle on the groups that this node coordinates, for use from any runtime.
#[derive(Clone)]
pub(crate) struct GroupCoordinator(Arc<Shards<GroupShard>>);

impl GroupCoordinator {
    pub(crate) fn new(
        host: Host,
        partitions: Arc<Partitions>,
        quorum: Quorum,
        config: &Config,
    ) -> Self {
        let shared = Shared::new(host, partitions.clone(), config);
        Self(Arc::new(Shards::new(config.node_id, partitions, quorum, shared)))
    }

    /// Does the coordinator's work, on the current runtime. Never returns. Until the offsets topic
    /// exists it has no timer, and only looks at each new image.
    pub(crate) async fn run(self) {
        self.0.run().await;
    }

    /// The partition of the offsets topic that holds `group`, if that topic exists.
    pub(crate) fn partition(image: &Image, group: &str) -> Option<i32> {
        Some(Shards::<GroupShard>::home_of(image, group)?.0)
    }

    /// How long a request that is not parked should wait for its records to commit.
    pub(crate) fn write_timeout(&self) -> Duration {
        self.0.shared.write_timeout
    }

    /// The share of `max.groups.per.node` that is used.
    pub(crate) fn group_usage(&self) -> f64 {
        self.0.shared.group_usage()
    }

    /// The share of `max.group.bytes.per.node` that is used.
    pub(crate) fn memory_usage(&self) -> f64 {
        self.0.shared.memory_usage()
    }

    /// What is read after this includes every commit that any node had acknowledged before it.
    pub(crate) async fn confirm_leaderships(&self) -> Result<(), ErrorCode> {
        self.0.confirm_leaderships().await
    }

    /// Queues `command` for `group`, and gives the wait for its answer. The command is carried out
    /// whether or not anybody waits.
    pub(crate) async fn submit<C: Ask>(
        &self,
        group: &str,
        command: C,
    ) -> impl Future<Output = Result<C::Answer, Refusal>> + use<C> {
        let (id, command) = (Str::copy_of(group), command.into());
        let mailbox = self.0.mailbox_of(group).await;
        let answer = send(mailbox, |answer| Request::Command(id, command, answer)).await;
        async { Ok(C::unwrap(answer.await??)) }
    }

    /// Fails unless every shard answers, since a partial list would pass for the whole.
    pub(crate) async fn list(&self) -> Result<Vec<ListedGroup>, ErrorCode> {
        let lists =
            self.0.ask_all(Request::List).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// Leaves out the groups of shards that do not serve.
    pub(crate) async fn summaries(&self) -> Vec<GroupSummary> {
        self.0.ask_all(Request::Summarize).await.into_iter().flatten().flatten().collect()
    }

    /// Ends a transaction in partition `index` of the offsets topic, and waits for the commit.
    pub(super) async fn mark(&self, index: i32, marking: Marking) -> Result<(), ErrorCode> {
        let mailbox = self.0.mailbox_at(|_| index as usize).await;
        send(mailbox, |answer| Request::Mark(marking, answer)).await.await?
    }
}
