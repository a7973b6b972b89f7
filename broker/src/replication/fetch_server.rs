//! The leader's side: serves followers' fetches, on threads that no client uses.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use ottla_controller::Image;
use ottla_network::{Host, Listener, Peer, Purgatory, Server, ServerOptions, WatchSet};
use ottla_peer::{Response, Router};
use ottla_replication::fetch::{
    FetchLimits, FetchRequest, FetchResponse, FetcherId, LeaderSession, MAX_PARTITIONS,
    PositionReport, Round,
};
use ottla_replication::{AnswerError, FetchOutcome, Position};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::calls::{Fetch, UpdatePositions};
use super::connections::{FollowerConnection, FollowerConnections};
use super::excerpts::ReadExcerpt;
use super::may_join_isr;
use crate::health::Echo;
use crate::partitions::{Batches, IoClass, PartitionId, Partitions};

/// The leader's end of one connection.
struct FetchSession {
    partitions: Arc<Partitions>,
    purgatory: Purgatory,
    connection: FollowerConnection,
    /// Reports on their way to the fetch that waits, or to the next one.
    reports: Mutex<Vec<PositionReport>>,
    reported: Notify,
    /// Held by the fetch that waits.
    followed: tokio::sync::Mutex<Followed>,
}

struct Followed {
    session: LeaderSession,
    /// For each partition that had nothing to tell, the wait for that to change.
    idle: WatchSet<PartitionId>,
}

/// Serves the data lane on `threads` threads.
pub(crate) async fn serve_followers(
    host: &Host,
    listener: Listener,
    threads: usize,
    partitions: Arc<Partitions>,
) -> io::Result<Server> {
    let router = Router::<Arc<FetchSession>>::new()
        .on(|session, Fetch(FetchRequest { fetcher, limits, reports })| {
            // Here and not in the future, so that a later update cannot overtake these reports.
            let queued = session.queue(reports);
            async move {
                let served = match queued {
                    Ok(()) => session.serve(fetcher, limits).await,
                    Err(why) => Err(why),
                };
                served.unwrap_or_else(|why| {
                    tracing::debug!(follower = fetcher.node.get(), "refused a fetch: {why}");
                    Response::refuse(why)
                })
            }
        })
        .on(|session, call: ReadExcerpt| async move { call.serve(&session.partitions).await })
        .on(|_, Echo(text)| async move { text })
        .on_notification(|session, UpdatePositions(update)| {
            session.queue(update.reports)?;
            // A follower's sync must count as soon as it ends, not when the next records come.
            session.reported.notify_one();
            Ok(())
        });
    let connections = Arc::<FollowerConnections>::default();
    let new_session =
        move |peer: &Peer| Arc::new(FetchSession::new(partitions.clone(), &connections, peer));
    let options = ServerOptions::default().name("replication").processors(threads);
    router.serve(host, listener, options, new_session).await
}

impl FetchSession {
    fn new(
        partitions: Arc<Partitions>,
        connections: &Arc<FollowerConnections>,
        peer: &Peer,
    ) -> Self {
        let session = LeaderSession::new(Instant::now().into_std());
        Self {
            partitions,
            purgatory: peer.purgatory().clone(),
            connection: connections.accept(),
            reports: Mutex::default(),
            reported: Notify::new(),
            followed: Followed { session, idle: WatchSet::default() }.into(),
        }
    }

    fn queue(&self, mut reports: Vec<PositionReport>) -> Result<(), String> {
        let mut queued = self.reports();
        if queued.len() + reports.len() > 2 * MAX_PARTITIONS {
            return Err("a follower reports without fetching".to_owned());
        }
        queued.append(&mut reports);
        Ok(())
    }

    /// Holds the fetch in the purgatory until there is something to tell, or its wait is over.
    async fn serve(
        &self,
        fetcher: FetcherId,
        limits: FetchLimits,
    ) -> Result<Response<FetchResponse>, String> {
        let Followed { session, idle } = &mut *self.followed.lock().await;
        loop {
            if !self.connection.claim(fetcher) {
                return Err("the follower has a newer connection".to_owned());
            }
            let forget_if_unfollowed = |report: &PositionReport| {
                if report.position.is_none() {
                    idle.remove(&report.partition);
                }
            };
            let taken = session.on_reports(self.reports().drain(..).inspect(forget_if_unfollowed));
            taken.map_err(|error| error.to_string())?;
            idle.take_fired().into_iter().for_each(|id| session.on_changed(id));

            let mut round = session.begin_round(&limits, Instant::now().into_std());
            while let Some((id, position)) = round.next_due() {
                self.answer(id, &position, fetcher, &limits, &mut round, idle).await;
            }
            if let Some((response, payload)) = round.finish() {
                let mut response = Response::from(response);
                payload.into_iter().for_each(|batches| response.push_region(batches));
                return Ok(response);
            }
            let changed = async {
                tokio::select! {
                    biased;
                    () = idle.wait() => {}
                    () = self.reported.notified() => {}
                }
            };
            self.purgatory.park(session.deadline(), changed).await;
        }
    }

    /// Notes the follower's position, which wakes the writes that were waiting for it, and adds
    /// what it lacks to `round`.
    async fn answer(
        &self,
        id: PartitionId,
        position: &Position,
        fetcher: FetcherId,
        limits: &FetchLimits,
        round: &mut Round<'_, Batches>,
        idle: &mut WatchSet<PartitionId>,
    ) {
        // Taken first, so that a log which opens just after the look-up is not missed.
        let opened = self.partitions.next_change();
        let Some(partition) = self.partitions.get(id) else { return idle.insert(id, opened) };
        let (answer, changed, wants_isr_change, is_in_isr) = partition.mutate(|state| {
            let replica = &mut state.replica;
            let answer = replica.answer(fetcher.node, fetcher.broker_epoch, position);
            let may_join = |node, epoch| may_join_isr(&self.partitions, id, node, epoch);
            // A fault may keep a follower out for days, and its partitions are left to the check
            // for lag. Otherwise each fetch would have the IsrUpdater look at them all.
            let is_any_sick = || self.partitions.with_image(Image::has_node_faults);
            // It proposes at once: under load, a follower that has caught up is behind again by
            // the time that the IsrUpdater looks.
            let wants_isr_change = replica.wants_isr_change()
                && (replica.propose(may_join).is_some() || !is_any_sick());
            let is_in_isr =
                replica.assignment().is_some_and(|it| it.in_sync.contains(&fetcher.node));
            (answer, partition.next_change(state), wants_isr_change, is_in_isr)
        });
        if wants_isr_change {
            self.partitions.to_report.add(id);
        }
        let answer = match answer {
            Ok(answer) => answer,
            // The follower's metadata or this node's is behind, or the log is out of use.
            Err(refusal) => {
                if let AnswerError::Log(error) = &refusal {
                    partition.data_dir().report(error);
                }
                return idle.insert(id, changed);
            }
        };
        if answer.is_up_to_date() {
            idle.insert(id, changed);
            if !is_in_isr {
                // A late report on the follower's other connection may replace this position, and
                // would keep it out of the ISR until the next write.
                round.defer(id);
            }
        }
        if !round.wants(id, &answer) {
            return;
        }
        let mut batches = None;
        if let FetchOutcome::Batches(read) = &answer.outcome {
            // Writes with acks=all wait for a follower in the ISR.
            let class = if is_in_isr { IoClass::Foreground } else { IoClass::ColdRead };
            let read =
                partition.read_for_follower(read, limits.partition_max_bytes as usize, class);
            let Ok(found) = read.await else { return round.defer(id) };
            batches = found;
        }
        match answer.try_map(|_| batches.ok_or(())) {
            Ok(answer) => round.push(id, answer, Batches::len),
            Err(()) => round.defer(id),
        }
    }

    fn reports(&self) -> MutexGuard<'_, Vec<PositionReport>> {
        self.reports.lock().expect("no panic while the reports are held")
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use ottla_ids::{BrokerEpoch, NodeId};
    use ottla_peer::Call;

    use super::*;
    use crate::clock::Clock;

    fn is_served(stream: &mut TcpStream, node: i32, number: u32) -> bool {
        let fetcher =
            FetcherId { node: NodeId::new(node), broker_epoch: BrokerEpoch::new(5), number };
        let limits = FetchLimits { max_wait_ms: 0, max_bytes: 1, partition_max_bytes: 1 };
        let call = postcard::to_stdvec(&FetchRequest { fetcher, limits, reports: Vec::new() });
        let frame = [&1_u32.to_be_bytes()[..], &Fetch::KEY.to_be_bytes(), &call.unwrap()].concat();
        stream.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).unwrap();
        let mut reply = [0; 10];
        stream.read_exact(&mut reply).unwrap();
        // Its length, its correlation id, success, and no answers.
        reply == [0, 0, 0, 6, 0, 0, 0, 1, 0, 0]
    }

    #[tokio::test]
    async fn each_fetcher_of_a_follower_is_heard_only_on_its_newest_connection() {
        let host = Host::real();
        let pool = host.pool("cpu", 1, 1).unwrap();
        let partitions =
            Arc::new(Partitions::new(Clock::unmonitored(host.clone()), pool, Vec::new()));
        let listener = Listener::bind(&host, "127.0.0.1", 0).await.unwrap();
        let address = listener.local_addr();
        let _server = serve_followers(&host, listener, 1, partitions).await.unwrap();

        let fetchers = [(2, 0), (2, 1), (3, 0), (2, 0)];
        let mut streams = fetchers.map(|(node, number)| {
            let mut stream = TcpStream::connect(address).unwrap();
            assert!(is_served(&mut stream, node, number));
            stream
        });
        let again = streams.iter_mut().zip(fetchers);
        let served = again.map(|(stream, (node, number))| is_served(stream, node, number));
        assert_eq!(Vec::from_iter(served), [false, true, true, true]);
    }
}
