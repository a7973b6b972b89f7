//! A consumer's task, and what it shares with the application.
//!
//! Locks are taken in this order: an offset tracker's, then the fetch buffer's. The group's own is
//! taken alone.

mod assignment;
mod classic;
mod commits;
mod consumer_protocol;
mod coordinator_session;
mod notifications;
mod txn_commits;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use ottla_protocol::Str;
use tokio::sync::{Notify, SetOnce};

use self::notifications::Notifications;
pub(super) use self::txn_commits::Offsets;
use super::builder::Options;
use super::event::Notification;
use super::message::Ownership;
use crate::error::quoted;
use crate::fetch::FetchBuffer;
use crate::{Client, Error, ErrorKind, Result, Start, TopicPartition};

pub(super) struct Group {
    client: Client,
    pub(super) options: Options,
    start: Start,
    buffer: Arc<FetchBuffer<Arc<Ownership>>>,
    state: Mutex<State>,
    notifications: Notifications,
    /// Held from reading the offset trackers until the response, so that an older commit cannot
    /// overwrite a newer one.
    commit_lock: tokio::sync::Mutex<()>,
    has_settled: Notify,
    closing: SetOnce<()>,
}

#[derive(Default)]
struct State {
    /// Empty while the group does not know this member.
    member_id: Str,
    /// The generation, or the member epoch.
    epoch: i32,
    coordinator: Option<i32>,
    /// A partition that was lost with acknowledgements not committed, which the next commit
    /// reports.
    uncommitted_loss: Option<TopicPartition>,
    /// The partitions that the member owns, including those that are being revoked.
    ownerships: BTreeMap<TopicPartition, Arc<Ownership>>,
}

impl Group {
    pub(super) fn new(
        client: Client,
        options: Options,
        start: Start,
        buffer: Arc<FetchBuffer<Arc<Ownership>>>,
    ) -> Self {
        Self {
            client,
            options,
            start,
            buffer,
            state: Mutex::default(),
            notifications: Notifications::default(),
            commit_lock: tokio::sync::Mutex::new(()),
            has_settled: Notify::new(),
            closing: SetOnce::new(),
        }
    }

    pub(super) fn ownerships(&self) -> Vec<Arc<Ownership>> {
        self.lock().ownerships.values().cloned().collect()
    }

    pub(super) fn begin_closing(&self) {
        let _already_closing = self.closing.set(());
    }

    /// A message that somebody was waiting for has been acknowledged or dropped.
    pub(super) fn on_settled(&self) {
        self.has_settled.notify_waiters();
        self.buffer.has_data.notify_one();
    }

    /// Keeps the membership until the consumer closes. Gives the outcome of the last commit.
    pub(super) async fn run(self: Arc<Self>) -> Result<()> {
        loop {
            // The protocol goes on during the last commit, which may need a rebalance to end first.
            let final_commit = async {
                tokio::select! {
                    biased;
                    _ = self.closing.wait() => {}
                    () = self.poll_timer_expired() => {}
                }
                self.commit_all().await
            };
            let (committed, failure) = tokio::select! {
                biased;
                committed = final_commit => (committed, None),
                failure = self.run_protocol() => (Ok(()), Some(failure)),
                never = self.commit_on_timer() => match never {},
            };
            self.lose_all();
            self.leave().await;
            if let Some(failure) = failure {
                let failure = self.about(failure).fatal();
                self.notify(Notification::Error(failure.clone()));
                return Err(failure);
            }
            if self.closing.initialized() {
                return committed.inspect_err(|error| {
                    tracing::warn!("a consumer's last commit failed: {error}")
                });
            }
            let limit = self.options.max_poll_interval;
            let message = format!(
                "no message was asked for in {limit:?} (max.poll.interval.ms), so the member left"
            );
            self.notify(Notification::Error(self.about(Error::new(ErrorKind::Evicted, message))));
            tokio::select! {
                biased;
                _ = self.closing.wait() => return committed,
                () = self.notifications.emptied() => {}
            }
        }
    }

    /// Ends only with an error that no retry can cure.
    async fn run_protocol(self: &Arc<Self>) -> Error {
        if self.options.assignor.is_by_broker() {
            consumer_protocol::run(self).await
        } else {
            classic::run(self).await
        }
    }

    async fn leave(&self) {
        if self.lock().member_id.is_empty() {
            return;
        }
        let attempt = || async {
            let coordinator = self.coordinator().await?;
            let left = match self.options.assignor.is_by_broker() {
                true => consumer_protocol::leave(self, &coordinator).await,
                false => classic::leave(self, &coordinator).await,
            };
            left.inspect_err(|_| self.forget_coordinator())
        };
        // Its session would end anyway, so this is not worth much of the application's time.
        let limit = self.client.options().call_timeout.min(std::time::Duration::from_secs(2));
        if let Err(error) = self.client.retry("leave the group").within(limit).run(attempt).await {
            tracing::debug!("{error}");
        }
        self.set_identity(Str::EMPTY, 0);
    }

    fn identity(&self) -> (Str, i32) {
        let state = self.lock();
        (state.member_id.clone(), state.epoch)
    }

    fn set_identity(&self, member_id: Str, epoch: i32) {
        let mut state = self.lock();
        (state.member_id, state.epoch) = (member_id, epoch);
    }

    fn about(&self, error: Error) -> Error {
        error.context(format_args!("group {}", quoted(&self.options.group)))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a thread panicked while it held the group")
    }
}
