//! The member's connection to its coordinator, and whether its session may have expired.

use std::time::Duration;

use ottla_protocol::Request;
use tokio::time::{Instant, sleep, timeout_at};

use super::Group;
use crate::connection::Connection;
use crate::consumer::event::Notification;
use crate::retry::{Backoff, unanswered};
use crate::{Error, Result};

pub(super) struct CoordinatorSession<'a> {
    group: &'a Group,
    /// A dedicated connection, since the coordinator holds a JoinGroup for as long as a rebalance
    /// takes.
    connection: Option<Connection>,
    backoff: Backoff,
    /// The member's session has certainly not ended before this.
    expires_at: Instant,
    failing_since: Option<Instant>,
}

impl<'a> CoordinatorSession<'a> {
    pub(super) fn new(group: &'a Group) -> Self {
        Self {
            group,
            connection: None,
            backoff: group.client.backoff(),
            expires_at: Instant::now(),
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
            None => {
                self.group.client.dedicated_connection(self.group.coordinator_id().await?).await?
            }
        };
        let reply = connection.send(connection.version::<R>(R::VERSIONS)?, request, wait);
        // A coordinator that has fallen silent must leave time to find the next one.
        let deadline = Instant::now() + wait + self.group.options.session_timeout / 3;
        let reply =
            timeout_at(deadline, reply).await.map_err(|_| unanswered(connection.endpoint()))??;
        self.connection = Some(connection);
        Ok(reply)
    }

    /// The coordinator has renewed the session, at `since` or later.
    pub(super) fn on_success(&mut self, since: Instant) {
        self.expires_at = since + self.group.options.session_timeout;
        self.failing_since = None;
        self.backoff.reset();
    }

    pub(super) fn may_have_expired(&self) -> bool {
        self.expires_at <= Instant::now()
    }

    /// Waits before the next attempt, or gives `error` back if none is worth making.
    pub(super) async fn on_failure(&mut self, error: Error) -> Result<()> {
        if !error.is_retriable() {
            return Err(error);
        }
        tracing::debug!(%error, "looking for the group's coordinator again");
        self.connection = None;
        self.group.forget_coordinator();
        let limit = self.group.client.options().call_timeout;
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() >= limit {
            self.failing_since = None;
            let error = Error::timeout(limit, "reach the coordinator", Some(error)).written(false);
            self.group.notify(Notification::Error(self.group.about(error)));
        }
        sleep(self.backoff.next()).await;
        Ok(())
    }
}
