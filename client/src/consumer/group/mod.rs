//! A consumer's task, and what it shares with the application.
//!
//! Locks are taken in this order: a ledger, then the feed's. The group's own is taken alone.

mod classic;
mod commits;
mod contact;
mod holdings;
mod incremental;
mod notices;
mod staging;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use ottla_protocol::Str;
use tokio::sync::{Notify, SetOnce};

use self::notices::Notices;
pub(super) use self::staging::Offsets;
use super::builder::Options;
use super::event::Notice;
use super::message::Claim;
use crate::error::quoted;
use crate::fetch::Source;
use crate::{Client, Error, ErrorKind, Result, Start, TopicPartition};

pub(super) struct Group {
    client: Client,
    pub(super) options: Options,
    start: Start,
    source: Arc<Source<Arc<Claim>>>,
    state: Mutex<State>,
    notices: Notices,
    /// Held from reading the ledgers until the answer, so that commits cannot overtake each other.
    commit_turn: tokio::sync::Mutex<()>,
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
    /// A partition that went with acknowledgements not stored, of which nobody has been told.
    unstored: Option<TopicPartition>,
    /// With those that are being revoked.
    claims: BTreeMap<TopicPartition, Arc<Claim>>,
}

impl Group {
    pub(super) fn new(
        client: Client,
        options: Options,
        start: Start,
        source: Arc<Source<Arc<Claim>>>,
    ) -> Self {
        let (state, notices, commit_turn, has_settled, closing) = Default::default();
        Self { client, options, start, source, state, notices, commit_turn, has_settled, closing }
    }

    pub(super) fn claims(&self) -> Vec<Arc<Claim>> {
        self.lock().claims.values().cloned().collect()
    }

    pub(super) fn begin_closing(&self) {
        let _already_closing = self.closing.set(());
    }

    /// A message that somebody was waiting for has been acknowledged or dropped.
    pub(super) fn on_settled(&self) {
        self.has_settled.notify_waiters();
        self.source.has_parcel.notify_one();
    }

    /// Is a member for as long as the application wants. Gives the outcome of the last commit.
    pub(super) async fn run(self: Arc<Self>) -> Result<()> {
        loop {
            // The protocol goes on during the last commit, which may need a rebalance to end first.
            let retire = async {
                tokio::select! {
                    biased;
                    _ = self.closing.wait() => {}
                    () = self.stuck() => {}
                }
                self.commit_all().await
            };
            let (committed, failure) = tokio::select! {
                biased;
                committed = retire => (committed, None),
                failure = self.take_part() => (Ok(()), Some(failure)),
                never = self.commit_on_timer() => match never {},
            };
            self.lose_all();
            self.leave().await;
            if let Some(failure) = failure {
                let failure = self.about(failure).fatal();
                self.post(Notice::Error(failure.clone()));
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
            self.post(Notice::Error(self.about(Error::new(ErrorKind::Evicted, message))));
            tokio::select! {
                biased;
                _ = self.closing.wait() => return committed,
                () = self.notices.emptied() => {}
            }
        }
    }

    /// Ends only with an error that no retry can cure.
    async fn take_part(self: &Arc<Self>) -> Error {
        if self.options.assignor.is_by_broker() {
            incremental::run(self).await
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
                true => incremental::leave(self, &coordinator).await,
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
