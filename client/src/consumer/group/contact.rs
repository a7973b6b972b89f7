//! Staying in touch with the coordinator, and knowing when that has failed for too long.

use std::time::Duration;

use ottla_protocol::Request;
use tokio::time::{Instant, sleep, timeout_at};

use super::Group;
use crate::connection::Connection;
use crate::consumer::event::Notice;
use crate::retry::{Backoff, unanswered};
use crate::{Error, Result};

pub(super) struct Contact<'a> {
    group: &'a Group,
    /// Its own, since a join is held for as long as a rebalance takes.
    connection: Option<Connection>,
    backoff: Backoff,
    /// The member's session has certainly not ended before this.
    lease_ends: Instant,
    failing_since: Option<Instant>,
}

impl<'a> Contact<'a> {
    pub(super) fn new(group: &'a Group) -> Self {
        Self {
            group,
            connection: None,
            backoff: group.client.backoff(),
            lease_ends: Instant::now(),
            failing_since: None,
        }
    }

    /// One attempt at a request that the coordinator may hold for up to `wait`.
    pub(super) async fn call<R: Request>(
        &mut self,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response> {
        let group = self.group;
        group.client.unless_fenced(self.try_call(request, wait)).await
    }

    async fn try_call<R: Request>(&mut self, request: &R, wait: Duration) -> Result<R::Response> {
        let connection = match self.connection.take().filter(|open| !open.is_closed()) {
            Some(open) => open,
            None => self.group.client.dedicated(self.group.coordinator_id().await?).await?,
        };
        let reply = connection.send(connection.version::<R>(R::VERSIONS)?, request, wait);
        // A coordinator that has fallen silent must leave time to find the next one.
        let deadline = Instant::now() + wait + self.group.options.session_timeout / 3;
        let reply =
            timeout_at(deadline, reply).await.map_err(|_| unanswered(connection.endpoint()))??;
        self.connection = Some(connection);
        Ok(reply)
    }

    /// The coordinator has answered as to a member whose session it renewed at `since` or later.
    pub(super) fn on_success(&mut self, since: Instant) {
        self.lease_ends = since + self.group.options.session_timeout;
        self.failing_since = None;
        self.backoff.reset();
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.lease_ends <= Instant::now()
    }

    /// Waits before the next attempt, or gives `error` back if none is worth making.
    pub(super) async fn on_failure(&mut self, error: Error) -> Result<()> {
        if !error.is_retriable() {
            return Err(error);
        }
        tracing::debug!(%error, "looking for the group's coordinator again");
        self.connection = None;
        self.group.forget_coordinator();
        let patience = self.group.client.options().call_timeout;
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() >= patience {
            self.failing_since = None;
            let error =
                Error::timeout(patience, "reach the coordinator", Some(error)).written(false);
            self.group.post(Notice::Error(self.group.about(error)));
        }
        sleep(self.backoff.next()).await;
        Ok(())
    }
}
