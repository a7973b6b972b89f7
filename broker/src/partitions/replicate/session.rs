//! A leader's end of one follower's connection.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use ottla_network::{Handler, Outcome, Peer, Purgatory};
use tokio::sync::Notify;

use super::subscription::Subscription;
use super::wire::{self, Fetch, MAX_PARTITIONS, Report, Request};
use crate::partitions::Partitions;

pub(crate) struct FollowerSession(Arc<Shared>);

struct Shared {
    purgatory: Purgatory,
    /// Reports on their way to the fetch that waits, or to the next one.
    inbox: Mutex<Vec<Report>>,
    reported: Notify,
    /// Held by the fetch that waits.
    subscription: tokio::sync::Mutex<Subscription>,
}

impl FollowerSession {
    pub(crate) fn new(partitions: Arc<Partitions>, peer: &Peer) -> Self {
        Self(Arc::new(Shared {
            purgatory: peer.purgatory().clone(),
            inbox: Mutex::default(),
            reported: Notify::new(),
            subscription: Subscription::new(partitions).into(),
        }))
    }
}

impl Handler for FollowerSession {
    /// A follower's sync must count as soon as it ends, not when the next records come.
    fn may_overlap(&self, _: &[u8]) -> bool {
        true
    }

    async fn handle(&mut self, request: Bytes) -> Outcome {
        let Ok(Request { fetch, mut reports }) = postcard::from_bytes(&request) else {
            return Outcome::close("a follower's request is malformed");
        };
        let mut inbox = self.0.inbox();
        inbox.append(&mut reports);
        if inbox.len() > 2 * MAX_PARTITIONS {
            return Outcome::close("a follower reports without fetching");
        }
        drop(inbox);
        let Some(fetch) = fetch else {
            self.0.reported.notify_one();
            return Outcome::silence();
        };
        Outcome::later(0, self.0.clone().serve(fetch))
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, fetch: Fetch) -> Outcome {
        let mut subscription = self.subscription.lock().await;
        loop {
            subscription.update(self.inbox().drain(..).map(Report::into_parts));
            if subscription.len() > MAX_PARTITIONS {
                return Outcome::close("a follower names too many partitions");
            }
            if let Some(answers) = subscription.look(&fetch).await {
                return Outcome::reply(wire::encode_reply(answers));
            }
            let deadline = subscription.next_sweep().into_std();
            let news = async {
                tokio::select! {
                    biased;
                    () = subscription.wait() => {}
                    () = self.reported.notified() => {}
                }
            };
            self.purgatory.park(deadline, news).await;
        }
    }

    fn inbox(&self) -> MutexGuard<'_, Vec<Report>> {
        self.inbox.lock().expect("no panic while the inbox is held")
    }
}
