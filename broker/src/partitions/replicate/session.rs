//! A leader's end of one follower's connection.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use ottla_network::{Handler, Outcome, Peer, Purgatory};
use tokio::sync::Notify;

use super::seats::{Seats, Ticket};
use super::subscription::Subscription;
use super::wire::{self, Fetch, MAX_PARTITIONS, Report, Request};
use crate::partitions::Partitions;

pub(crate) struct FollowerSession(Arc<Shared>);

struct Shared {
    purgatory: Purgatory,
    ticket: Ticket,
    /// Reports on their way to the fetch that waits, or to the next one.
    inbox: Mutex<Vec<Report>>,
    reported: Notify,
    /// Held by the fetch that waits.
    subscription: tokio::sync::Mutex<Subscription>,
}

impl FollowerSession {
    pub(crate) fn new(partitions: Arc<Partitions>, seats: &Arc<Seats>, peer: &Peer) -> Self {
        Self(Arc::new(Shared {
            purgatory: peer.purgatory().clone(),
            ticket: seats.issue(),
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
        let (node, run) = fetch.follower();
        loop {
            if !self.ticket.claim(node, run) {
                return Outcome::close("the follower has a newer connection");
            }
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

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use ottla_network::{Host, Listener, Server, ServerOptions};

    use super::*;

    fn is_served(stream: &mut TcpStream, node: i32) -> bool {
        let fetch =
            Fetch { node, broker_epoch: 5, max_wait_ms: 0, max_bytes: 1, partition_max_bytes: 1 };
        stream.write_all(&Request { fetch: Some(fetch), reports: Vec::new() }.to_frame()).unwrap();
        let mut empty_reply = [0; 5];
        stream.read_exact(&mut empty_reply).is_ok()
    }

    #[tokio::test]
    async fn a_follower_is_heard_only_on_its_newest_connection() {
        let (host, seats) = (Host::real(), Arc::<Seats>::default());
        let pool = host.pool("disk", 1, 1).unwrap();
        let partitions =
            Arc::new(Partitions::new(crate::clock::Clock::unkept(host.clone()), pool, Vec::new()));
        let listener = Listener::bind(&host, "127.0.0.1", 0).await.unwrap();
        let address = listener.local_addr();
        let new_session = move |peer| FollowerSession::new(partitions.clone(), &seats, &peer);
        let options = ServerOptions::default();
        let _server = Server::start(&host, vec![listener], options, new_session).await.unwrap();

        let [mut old, mut other, mut new] = [2, 3, 2].map(|node| {
            let mut stream = TcpStream::connect(address).unwrap();
            assert!(is_served(&mut stream, node));
            stream
        });
        assert!(!is_served(&mut old, 2));
        assert!(is_served(&mut other, 3) && is_served(&mut new, 2));
    }
}
