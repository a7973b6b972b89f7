//! What the handlers of group requests have in common.

use std::collections::HashSet;

use ottla_coordinator::CoordinatorError;
use ottla_coordinator::group::command::{ClientInfo, MemberIdentity, TypedCommand};
use ottla_protocol::{ErrorCode, Request, Str};
use tokio::time::Instant;

use crate::api::Call;
use crate::coordinators::GroupCoordinator;
use crate::security::{Operation, Resource};

/// Roughly the memory of a parked join or sync, beyond what its group accounts for.
pub(in crate::api) const PARKED_BYTES: usize = 512;

impl<R: Request> Call<'_, R> {
    /// Has one group carry out a command, and waits no longer than a write may take.
    pub(in crate::api) async fn execute<C: TypedCommand>(
        &self,
        groups: &GroupCoordinator,
        group: &str,
        command: C,
    ) -> Result<C::Reply, CoordinatorError> {
        let deadline = Instant::now() + groups.write_timeout();
        self.reply_by(deadline, async { groups.submit(group, command).await.await }).await
    }

    /// Like [`Self::execute`] for several groups at once. Gives a result for each, in order.
    pub(in crate::api) async fn execute_each<C: TypedCommand>(
        &self,
        groups: &GroupCoordinator,
        commands: Vec<Result<(&str, C), ErrorCode>>,
    ) -> Vec<Result<C::Reply, CoordinatorError>> {
        let deadline = Instant::now() + groups.write_timeout();
        let mut pending = Vec::with_capacity(commands.len());
        for command in commands {
            let submit = async {
                let (group, command) = command?;
                Ok(groups.submit(group, command).await)
            };
            pending.push(self.reply_by(deadline, submit).await);
        }
        let mut replies = Vec::with_capacity(pending.len());
        for reply in pending {
            replies.push(self.reply_by(deadline, async { reply?.await }).await);
        }
        replies
    }

    /// See [`GroupCoordinator::confirm_leaderships`].
    pub(in crate::api) async fn confirm_leaderships(
        &self,
        groups: &GroupCoordinator,
    ) -> Result<(), ErrorCode> {
        let deadline = Instant::now() + groups.write_timeout();
        let confirmed = self.purgatory().park(deadline.into_std(), groups.confirm_leaderships());
        confirmed.await.unwrap_or(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }

    /// For the APIs that refuse an empty group id. Those for offsets and their tools take one.
    pub(in crate::api) fn authorize_named_group(
        &self,
        operation: Operation,
        group: &str,
    ) -> Result<(), ErrorCode> {
        self.authorize(operation, Resource::Group(group))?;
        if group.is_empty() { Err(ErrorCode::INVALID_GROUP_ID) } else { Ok(()) }
    }

    /// The sender, spelled as Kafka's tools show it.
    pub(in crate::api) fn group_client(&self) -> ClientInfo {
        ClientInfo {
            id: Str::copy_of(self.client_id()),
            host: format!("/{}", self.address()).into(),
        }
    }

    /// When the time is up the command may still take effect, as the client's retry would.
    async fn reply_by<T>(
        &self,
        deadline: Instant,
        reply: impl Future<Output = Result<T, CoordinatorError>>,
    ) -> Result<T, CoordinatorError> {
        let reply = self.purgatory().park(deadline.into_std(), reply).await;
        reply.unwrap_or_else(|| {
            let message = "The coordinator's log did not commit in time.";
            Err(CoordinatorError::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, message))
        })
    }
}

pub(in crate::api) fn identity(member_id: &str, instance_id: &Option<Str>) -> MemberIdentity {
    MemberIdentity { member_id: Str::copy_of(member_id), instance_id: copy(instance_id) }
}

/// A group keeps what it is sent, and a slice would keep the request's whole frame.
pub(in crate::api) fn copy(text: &Option<Str>) -> Option<Str> {
    text.as_deref().map(Str::copy_of)
}

/// Answers each group once, so that a short request cannot ask for a huge reply.
pub(in crate::api) fn without_repeats(mut groups: Vec<Str>) -> Vec<Str> {
    let mut seen = HashSet::new();
    groups.retain(|group| seen.insert(group.clone()));
    groups
}
