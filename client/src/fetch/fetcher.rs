//! The fetcher: a task that finds where each partition starts, and keeps one Fetch in flight to
//! each leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use ottla_protocol::fetch::{FetchPartition, FetchRequest, FetchResponse};
use ottla_protocol::{ErrorCode, TopicId};

use super::session::{FetchSession, SessionPartition};
use super::subscriptions::Subscriptions;
use super::{FetchBuffer, FetchPosition, Position};
use crate::background::{BrokerConnection, MetadataRefresher, Wakeup};
use crate::cluster::Metadata;
use crate::connection::Connection;
use crate::{Endpoint, Error, ErrorKind, Result, Start, TopicPartition};

/// A partition that has been failing for longer than this no longer shortens the fetches of the
/// others.
const BRIEF_FAILURE: Duration = Duration::from_secs(1);

pub(super) struct Fetcher<T> {
    buffer: Arc<FetchBuffer<T>>,
    brokers: BTreeMap<i32, (BrokerConnection, FetchSession)>,
    refresher: MetadataRefresher,
    work: FuturesUnordered<BoxFuture<'static, Completion>>,
}

/// Partitions, each with the version of its state when the request was sent.
type Requested = Vec<(TopicPartition, u64)>;

enum Completion {
    Fetched(i32, Endpoint, Result<FetchResponse>),
    Located(Requested, Result<Vec<i64>>),
    Connected(i32, Result<Connection>),
    Refreshed(Result<Arc<Metadata>>),
}

/// The partitions of one leader whose offset at `start` has to be looked up.
struct OffsetSearch {
    node: i32,
    start: Start,
    asked: Requested,
}

/// What one pass over all partitions finds to do, by leader.
#[derive(Default)]
struct Plan {
    fetches: BTreeMap<i32, BTreeMap<TopicPartition, SessionPartition>>,
    searches: Vec<OffsetSearch>,
    /// Whether some partition is about to join the fetches, which should then not be parked.
    is_unsettled: bool,
}

impl<T: Clone + Send + 'static> Fetcher<T> {
    pub(super) fn new(buffer: Arc<FetchBuffer<T>>) -> Self {
        let refresher = MetadataRefresher::new(&buffer.client);
        Self { buffer, brokers: BTreeMap::new(), refresher, work: FuturesUnordered::new() }
    }

    /// Runs until it is aborted.
    pub(super) async fn run(mut self) {
        let buffer = self.buffer.clone();
        loop {
            let mut wakeup = Wakeup::new();
            self.act(&mut buffer.lock(), &mut wakeup);
            tokio::select! {
                biased;
                Some(done) = self.work.next() => self.on_completion(&mut buffer.lock(), done),
                () = buffer.has_changed.notified() => {}
                () = wakeup.sleep() => {}
            }
        }
    }

    fn act(&mut self, subscriptions: &mut Subscriptions<T>, wakeup: &mut Wakeup) {
        let FetchBuffer { client, options, .. } = &*self.buffer.clone();
        let metadata = client.metadata();
        let Plan { fetches, searches, is_unsettled } = self.plan(subscriptions, &metadata, wakeup);
        for OffsetSearch { start, asked, .. } in searches {
            let client = client.clone();
            let metadata = metadata.clone();
            let read_committed = options.read_committed;
            self.work.push(Box::pin(async move {
                let partitions =
                    Vec::from_iter(asked.iter().map(|(partition, _)| partition.clone()));
                let found = client.try_locate(&metadata, &partitions, start, read_committed).await;
                Completion::Located(asked, found)
            }));
        }

        let half = options.half_budget();
        let max_bytes =
            (half / fetches.len().max(1)).clamp(1, client.options().max_reply_bytes / 2);
        let wait = if is_unsettled {
            options.max_wait.min(Duration::from_millis(10))
        } else {
            options.max_wait
        };
        for (node, wanted) in fetches {
            let (broker, session) = self
                .brokers
                .entry(node)
                .or_insert_with(|| (BrokerConnection::new(client), FetchSession::default()));
            if let Some(opening) = broker.open(client, node, wakeup) {
                self.work.push(Box::pin(async move { Completion::Connected(node, opening.await) }));
            }
            if !broker.is_ready() || broker.in_flight() > 0 || subscriptions.fetched_bytes > half {
                continue;
            }
            for (partition, one) in &wanted {
                subscriptions
                    .current(partition, one.version)
                    .expect("it was just planned")
                    .is_in_flight = true;
            }
            let mut request = FetchRequest {
                max_wait_ms: wait.as_millis() as i32,
                min_bytes: options.min_bytes.min(max_bytes) as i32,
                max_bytes: max_bytes as i32,
                isolation_level: options.read_committed.into(),
                ..Default::default()
            };
            let (highest, connection) = (session.ask(wanted, &mut request), broker.begin_request());
            let version = connection.version::<FetchRequest>(4..=highest);
            let reply = version.map(|version| connection.send(version, &request, wait));
            let (client, from) = (client.clone(), connection.endpoint().clone());
            self.work.push(Box::pin(async move {
                Completion::Fetched(node, from, client.unless_fenced(async { reply?.await }).await)
            }));
        }

        if !subscriptions.by_partition.is_empty() && self.refresher.begin(wakeup) {
            let names =
                BTreeSet::from_iter(subscriptions.by_partition.keys().map(TopicPartition::name));
            let (client, names) = (client.clone(), Vec::from_iter(names.into_iter().cloned()));
            self.work
                .push(Box::pin(async move { Completion::Refreshed(client.refresh(&names).await) }));
        }
        if !subscriptions.ready.is_empty() {
            self.buffer.has_data.notify_one();
        }
    }

    fn plan(
        &mut self,
        subscriptions: &mut Subscriptions<T>,
        metadata: &Metadata,
        wakeup: &mut Wakeup,
    ) -> Plan {
        let (options, limit) = (&self.buffer.options, self.buffer.client.options().call_timeout);
        let mut plan = Plan::default();
        let mut errors = Vec::new();
        let mut recreated = Vec::new();
        let is_full = subscriptions.fetched_bytes > options.half_budget();
        for (partition, state) in &mut subscriptions.by_partition {
            plan.is_unsettled |= state.last_error.since().is_none()
                && matches!(state.cursor, FetchPosition::Unresolved(_))
                && state.wants_records();
            if !state.wants_records() {
                continue;
            }
            // Nothing is fetched while the buffer is full, so that time must not count towards the
            // timeout.
            if is_full && state.last_error.cause().is_some_and(|cause| cause.is_retriable()) {
                state.last_error.clear();
            }
            let is_stalled =
                state.last_error.since().is_some_and(|since| wakeup.is_due(since + limit));
            let stall = || {
                Error::timeout(limit, format_args!("read {partition}"), state.last_error.cause())
            };
            if let Some(error) =
                state.last_error.permanent(wakeup).or_else(|| is_stalled.then(stall))
            {
                errors.push((partition.clone(), error.written(false)));
                continue;
            }
            let (node, leader_epoch) = match metadata.leader(partition) {
                Ok(leader) => leader,
                Err(error) => {
                    state.last_error.note(error);
                    self.refresher.want();
                    continue;
                }
            };
            let is_in_flight_elsewhere = state.is_in_flight
                && self.brokers.get(&node).is_none_or(|(broker, _)| broker.in_flight() == 0);
            if is_in_flight_elsewhere || !state.backoff.is_over(wakeup) {
                plan.is_unsettled |= state
                    .last_error
                    .since()
                    .is_some_and(|since| !wakeup.is_due(since + BRIEF_FAILURE));
                continue;
            }
            let topic_id =
                metadata.topic(partition.topic()).map_or(TopicId::ZERO, |topic| topic.id);
            if state.topic_id != topic_id && state.topic_id != TopicId::ZERO {
                recreated.push(partition.clone());
                continue;
            }
            state.topic_id = topic_id;
            match state.cursor {
                FetchPosition::At(at) => {
                    let asked = FetchPartition {
                        partition: partition.partition(),
                        current_leader_epoch: leader_epoch,
                        fetch_offset: at.offset,
                        last_fetched_epoch: at.epoch,
                        partition_max_bytes: options.partition_bytes as i32,
                        ..Default::default()
                    };
                    let wanted = SessionPartition { topic_id, version: state.version, asked };
                    plan.fetches.entry(node).or_default().insert(partition.clone(), wanted);
                }
                FetchPosition::Unresolved(_) if state.is_in_flight => {}
                FetchPosition::Unresolved(start) => {
                    state.is_in_flight = true;
                    let asked = (partition.clone(), state.version);
                    match plan
                        .searches
                        .iter_mut()
                        .find(|search| search.node == node && search.start == start)
                    {
                        Some(search) => search.asked.push(asked),
                        None => {
                            plan.searches.push(OffsetSearch { node, start, asked: vec![asked] })
                        }
                    }
                }
            }
        }
        errors.into_iter().for_each(|(partition, error)| subscriptions.report(&partition, error));
        for partition in recreated {
            let message = format!("the topic of {partition} was deleted and created again");
            subscriptions.out_of_range(
                &partition,
                Error::new(ErrorKind::OffsetOutOfRange, message),
                options,
            );
            self.buffer.has_changed.notify_one();
        }
        plan
    }

    fn on_completion(&mut self, subscriptions: &mut Subscriptions<T>, done: Completion) {
        match done {
            Completion::Fetched(node, from, reply) => {
                self.on_fetched(subscriptions, node, &from, reply)
            }
            Completion::Located(asked, found) => {
                for (place, (partition, version)) in asked.iter().enumerate() {
                    let Some(state) = subscriptions.current(partition, *version) else { continue };
                    state.is_in_flight = false;
                    state.backoff.end(found.is_ok());
                    match &found {
                        Ok(offsets) => {
                            state.last_error.clear();
                            subscriptions.jump(
                                partition,
                                Position::new(offsets[place]),
                                &self.buffer.options,
                            );
                        }
                        Err(error) => {
                            state.last_error.note(error.clone());
                            self.refresher.want();
                        }
                    }
                }
            }
            Completion::Connected(node, outcome) => {
                let (broker, _) =
                    self.brokers.get_mut(&node).expect("a connection outlasts its opening");
                let Err(error) = broker.opened(outcome) else { return };
                let metadata = self.buffer.client.metadata();
                for (partition, state) in
                    subscriptions.by_partition.iter_mut().filter(|(_, state)| state.wants_records())
                {
                    if metadata.leader(partition).is_ok_and(|(leader, _)| leader == node) {
                        state.last_error.note(error.clone());
                    }
                }
                self.refresher.want();
            }
            Completion::Refreshed(outcome) => {
                self.refresher.end();
                if let Ok(metadata) = outcome {
                    self.buffer.follow_growth(subscriptions, &metadata);
                }
            }
        }
    }

    fn on_fetched(
        &mut self,
        subscriptions: &mut Subscriptions<T>,
        node: i32,
        from: &Endpoint,
        reply: Result<FetchResponse>,
    ) {
        let (broker, session) =
            self.brokers.get_mut(&node).expect("a connection outlasts its requests");
        broker.end_request();
        let reply = reply.and_then(|reply| Error::check(reply.error_code, None).map(|()| reply));
        let mut answers = match reply {
            Ok(reply) => Ok(session.answers(reply)),
            Err(error) => Err(error.at(from)),
        };
        for (partition, answer) in answers.iter_mut().flat_map(|answers| answers.drain(..)) {
            let Some(state) = subscriptions.current(&partition, session.wanted[&partition].version)
            else {
                continue;
            };
            // If the response names a partition twice, only the first counts.
            if std::mem::take(&mut state.is_in_flight)
                && subscriptions.on_fetched(&partition, answer, from, &self.buffer.options)
            {
                self.refresher.want();
            }
        }
        for (partition, wanted) in &session.wanted {
            let Some(state) =
                subscriptions.current(partition, wanted.version).filter(|state| state.is_in_flight)
            else {
                continue;
            };
            state.is_in_flight = false;
            state.backoff.end(answers.is_ok());
            match &answers {
                Ok(_) => state.last_error.clear(),
                Err(error) => state.last_error.note(error.clone()),
            }
        }
        if let Err(error) = answers {
            session.restart();
            if error.error_code() != ErrorCode::FETCH_SESSION_ID_NOT_FOUND {
                self.refresher.want();
            }
        }
    }
}
