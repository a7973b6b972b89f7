//! The sender: a task that drains the record accumulator into Produce requests, and handles their
//! responses.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use ottla_protocol::Str;
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use tokio::time::Instant;

use super::builder::MAX_IN_FLIGHT;
use super::idempotence::{BatchQueue, Idempotence};
use super::record_accumulator::BatchEvent;
use super::request::{BatchResponse, Request};
use super::transaction::{AddedPartitions, CurrentTransaction};
use super::{Acks, Shared};
use crate::background::{BrokerConnection, LastError, MetadataRefresher, RetryBackoff, Wakeup};
use crate::cluster::Metadata;
use crate::connection::Connection;
use crate::{Error, ErrorKind, Result, TopicPartition};

pub(super) struct Sender {
    shared: Arc<Shared>,
    partitions: BTreeMap<TopicPartition, PartitionState>,
    /// The partitions that have records without an outcome.
    active: BTreeSet<TopicPartition>,
    /// When each topic last had a batch opened.
    used_at: BTreeMap<Str, Instant>,
    /// The partition at which the next pass starts, so that none starves.
    resume_at: Option<TopicPartition>,
    brokers: BTreeMap<i32, BrokerConnection>,
    refresher: MetadataRefresher,
    producer_id: Option<i64>,
    init_backoff: RetryBackoff,
    transaction: Option<CurrentTransaction>,
    added_partitions: AddedPartitions,
    work: FuturesUnordered<BoxFuture<'static, Completion>>,
}

/// What the sender keeps for one partition.
struct PartitionState {
    batches: BatchQueue,
    /// The id and age of its batch in the accumulator.
    open: Option<(u64, Instant)>,
    /// The broker that it last sent to.
    leader: Option<i32>,
    backoff: RetryBackoff,
    last_error: LastError,
}

enum Completion {
    Produced(i32, Vec<BatchResponse>),
    Connected(i32, Result<Connection>),
    Refreshed(Result<Arc<Metadata>>),
    GotProducerId(Result<i64>),
    Added(u64, Vec<TopicPartition>, Result<()>),
}

/// The state of one pass over all partitions.
struct SendPass {
    metadata: Arc<Metadata>,
    no_linger_below: u64,
    wakeup: Wakeup,
    requests: BTreeMap<i32, Request>,
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            partitions: BTreeMap::new(),
            active: BTreeSet::new(),
            used_at: BTreeMap::new(),
            resume_at: None,
            brokers: BTreeMap::new(),
            refresher: MetadataRefresher::new(&shared.client),
            producer_id: None,
            init_backoff: RetryBackoff::new(&shared.client),
            transaction: None,
            added_partitions: AddedPartitions::new(&shared.client),
            work: FuturesUnordered::new(),
            shared,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            let (no_linger_below, closes_at) = self.take_events();
            let mut wakeup = Wakeup::new();
            if closes_at.is_some_and(|end| self.active.is_empty() || wakeup.is_due(end)) {
                return;
            }
            let metadata = self.shared.client.metadata();
            let mut pass =
                SendPass { metadata, no_linger_below, wakeup, requests: BTreeMap::new() };
            while self.send_pass(&mut pass) {}
            if closes_at.is_some() && self.active.is_empty() {
                return;
            }
            if !self.active.is_empty() && self.refresher.begin(&mut pass.wakeup) {
                self.refresh();
            }
            tokio::select! {
                biased;
                Some(done) = self.work.next() => self.on_completion(done),
                () = self.shared.has_events.notified() => {}
                () = pass.wakeup.sleep() => {}
            }
        }
    }

    /// Refreshes the metadata. Only a topic that has records waiting may be auto-created, or an
    /// idle producer would recreate a topic that was deleted.
    fn refresh(&mut self) {
        let (client, creates) = (self.shared.client.clone(), self.shared.options.creates_topics);
        let needed =
            BTreeSet::from_iter(self.active.iter().map(|partition| partition.name().clone()));
        let is_disused = |topic: &Str, at: &mut Instant| {
            at.elapsed() >= client.options().metadata_max_age && !needed.contains(topic)
        };
        for (topic, _) in self.used_at.extract_if(.., is_disused) {
            self.shared.forget(&topic);
            let id_and_epoch = self.transaction.as_ref().map(|current| current.id_and_epoch);
            self.partitions.retain(|partition, state| {
                *partition.name() != topic
                    || id_and_epoch
                        .is_some_and(|id_and_epoch| state.batches.has_sequence_of(id_and_epoch))
            });
            // The forgotten sequences restart at 0. Under the same producer id, the broker could
            // take a new batch for a duplicate of an old one.
            self.producer_id = None;
        }
        let others =
            Vec::from_iter(self.used_at.keys().filter(|topic| !needed.contains(*topic)).cloned());
        let needed = Vec::from_iter(needed);
        let ask = async move {
            let metadata = client.ask_metadata(Some(&needed), creates).await?;
            if others.is_empty() { Ok(metadata) } else { client.refresh(&others).await }
        };
        self.spawn(async { Completion::Refreshed(ask.await) });
    }

    fn take_events(&mut self) -> (u64, Option<Instant>) {
        let mut accumulator = self.shared.lock();
        let (events, closes_at) = (mem::take(&mut accumulator.events), accumulator.closes_at);
        let no_linger_below = if accumulator.memory_waiters > 0 || closes_at.is_some() {
            u64::MAX
        } else {
            accumulator.no_linger_below
        };
        self.transaction.clone_from(&accumulator.transaction);
        drop(accumulator);
        for (partition, event) in events {
            let state =
                self.partitions.entry(partition.clone()).or_insert_with(|| PartitionState {
                    batches: BatchQueue::default(),
                    open: None,
                    leader: None,
                    backoff: RetryBackoff::new(&self.shared.client),
                    last_error: LastError::default(),
                });
            match event {
                BatchEvent::Opened(id, at) => {
                    state.open = Some((id, at));
                    self.used_at.insert(partition.name().clone(), at);
                }
                BatchEvent::Full(open_batch) => {
                    state.open = None;
                    state.batches.push(open_batch.into());
                }
            }
            self.active.insert(partition);
        }
        (no_linger_below, closes_at)
    }

    /// Sends up to one request to each broker, and tells whether there was any.
    fn send_pass(&mut self, pass: &mut SendPass) -> bool {
        let mut partitions = Vec::from_iter(self.active.iter().cloned());
        let first = self
            .resume_at
            .take()
            .map_or(0, |resume_at| partitions.partition_point(|p| *p < resume_at));
        partitions.rotate_left(first);
        for partition in &partitions {
            self.expire(partition, pass);
            self.try_send(partition, pass);
            self.retire_if_idle(partition);
        }
        let requests = mem::take(&mut pass.requests);
        let is_any = !requests.is_empty();
        for (node, request) in requests {
            let connection = self.brokers.get_mut(&node).expect("it was ready").begin_request();
            let Shared { client, options, coordinator, .. } = &*self.shared;
            let responses = request.send(client, connection, options.acks, coordinator.as_deref());
            self.spawn(async move { Completion::Produced(node, responses.await) });
        }
        is_any
    }

    fn try_send(&mut self, partition: &TopicPartition, pass: &mut SendPass) -> Option<()> {
        let (idempotence, node) = self.prepare(partition, pass)?;
        let state = self.partitions.get_mut(partition)?;
        if self.brokers[&node].in_flight() >= MAX_IN_FLIGHT
            || pass.requests.get(&node).is_some_and(Request::is_full)
        {
            self.resume_at.get_or_insert_with(|| partition.clone());
            return None;
        }
        if !state.batches.has_unsent() {
            let (id, opened_at) = state.open?;
            if id >= pass.no_linger_below
                && !pass.wakeup.is_due(opened_at + self.shared.options.linger)
            {
                return None;
            }
            state.batches.push(self.shared.lock().take_open(partition, id)?.into());
            state.open = None;
        }
        let (size, limit) = (state.batches.next_size()?, self.shared.options.max_record_bytes);
        if pass.requests.get(&node).is_some_and(|request| !request.has_room(size, limit)) {
            self.resume_at.get_or_insert_with(|| partition.clone());
            return None;
        }
        let (key, batch) = state.batches.send(idempotence)?;
        pass.requests.entry(node).or_default().add(partition.clone(), key, batch.clone());
        state.leader = Some(node);
        Some(())
    }

    /// Starts to get whatever the partition lacks for a send: metadata, a connection or a producer
    /// id. Gives its leader if it lacks nothing.
    fn prepare(
        &mut self,
        partition: &TopicPartition,
        pass: &mut SendPass,
    ) -> Option<(Idempotence, i32)> {
        let state = self.partitions.get_mut(partition)?;
        if !state.batches.has_unsent() && state.open.is_none() {
            return None;
        }
        let node = match pass.metadata.leader(partition) {
            Ok((node, _)) => node,
            Err(error) => {
                state.last_error.note(error);
                self.refresher.want();
                return None;
            }
        };
        let broker =
            self.brokers.entry(node).or_insert_with(|| BrokerConnection::new(&self.shared.client));
        // With acks=0, closing the connection is the only way for a broker to say that it no longer
        // leads.
        if broker.is_broken() {
            self.refresher.want();
        }
        if let Some(opening) = broker.open(&self.shared.client, node, &mut pass.wakeup) {
            self.work.push(Box::pin(async move { Completion::Connected(node, opening.await) }));
        }
        let is_connected = broker.is_ready();
        self.producer_id.take_if(|id| state.batches.has_exhausted_epochs(*id));
        let idempotence = self.idempotence(partition, &mut pass.wakeup)?;
        let state = self.partitions.get_mut(partition)?;
        let may_go = if state.leader == Some(node) {
            state.backoff.is_over(&mut pass.wakeup)
        } else {
            !state.batches.is_waiting_for_broker()
        };
        (is_connected && may_go && state.batches.has_room(idempotence))
            .then_some((idempotence, node))
    }

    fn idempotence(
        &mut self,
        partition: &TopicPartition,
        wakeup: &mut Wakeup,
    ) -> Option<Idempotence> {
        if let (Some(coordinator), Some(current)) = (&self.shared.coordinator, &self.transaction) {
            let &CurrentTransaction { id_and_epoch, number, .. } = current;
            if coordinator.bumps_epochs || self.added_partitions.has(number, partition) {
                return Some(Idempotence::Transactional(id_and_epoch));
            }
            let missing = self.added_partitions.begin(&self.active, wakeup)?;
            let coordinator = coordinator.clone();
            self.spawn(async move {
                let outcome = coordinator.try_add_partitions(id_and_epoch, &missing).await;
                Completion::Added(number, missing, outcome)
            });
            return None;
        }
        let options = &self.shared.options;
        if !options.is_idempotent() {
            return Some(Idempotence::Off { may_pipeline: options.acks == Acks::None });
        }
        if self.producer_id.is_none() && self.init_backoff.begin(wakeup) {
            let client = self.shared.client.clone();
            let ask = async move {
                let request =
                    InitProducerIdRequest { transactional_id: None, ..Default::default() };
                let reply = client.call_any(&request).await?;
                Error::check(reply.error_code, None).map(|()| reply.producer_id)
            };
            self.spawn(async { Completion::GotProducerId(ask.await) });
        }
        self.producer_id.map(Idempotence::On)
    }

    /// Fails the batches whose delivery timeout has passed, or all that wait if the error is
    /// permanent.
    fn expire(&mut self, partition: &TopicPartition, pass: &mut SendPass) -> Option<()> {
        let state = self.partitions.get_mut(partition)?;
        let abort_cause = self.transaction.as_ref().and_then(CurrentTransaction::unsent_error);
        let permanent = abort_cause.or_else(|| state.last_error.permanent(&mut pass.wakeup));
        let timeout = self.shared.options.delivery_timeout;
        let is_over =
            |wakeup: &mut Wakeup, since| permanent.is_some() || wakeup.is_due(since + timeout);
        if let Some((id, opened_at)) = state.open
            && is_over(&mut pass.wakeup, opened_at)
            && let Some(open_batch) = self.shared.lock().take_open(partition, id)
        {
            state.open = None;
            state.batches.push(open_batch.into());
        }
        while let Some(oldest) =
            state.batches.oldest().filter(|&oldest| is_over(&mut pass.wakeup, oldest))
        {
            let timed_out = || {
                Error::timeout(
                    timeout,
                    format_args!("write to {partition}"),
                    state.last_error.cause(),
                )
            };
            self.shared.finish(
                state
                    .batches
                    .fail_oldest(oldest, || permanent.clone().unwrap_or_else(timed_out))?,
            );
        }
        Some(())
    }

    fn retire_if_idle(&mut self, partition: &TopicPartition) {
        if let Some(state) = self.partitions.get_mut(partition)
            && state.batches.is_empty()
            && state.open.is_none()
        {
            state.last_error.clear();
            self.active.remove(partition);
        }
    }

    fn on_completion(&mut self, done: Completion) {
        match done {
            Completion::Produced(node, responses) => {
                self.brokers
                    .get_mut(&node)
                    .expect("a connection outlasts its requests")
                    .end_request();
                responses.into_iter().for_each(|response| self.on_response(response));
            }
            Completion::Connected(node, outcome) => {
                let broker =
                    self.brokers.get_mut(&node).expect("a connection outlasts its opening");
                if let Err(error) = broker.opened(outcome) {
                    let metadata = self.shared.client.metadata();
                    self.refresher.want();
                    self.record_error(&error, |partition| {
                        metadata.leader(partition).is_ok_and(|(id, _)| id == node)
                    });
                }
            }
            Completion::Refreshed(outcome) => {
                self.refresher.end();
                match outcome {
                    Ok(metadata) => self.shared.describe_all(&metadata),
                    Err(error) => self.record_error(&error, |_| true),
                }
            }
            Completion::Added(number, partitions, outcome) => {
                let is_current =
                    self.added_partitions.end(number, outcome.is_ok().then_some(&partitions[..]));
                if let (Err(error), true) = (outcome, is_current) {
                    self.record_error(&error, |partition| partitions.contains(partition));
                }
            }
            Completion::GotProducerId(outcome) => {
                self.init_backoff.end(outcome.is_ok());
                match outcome {
                    Ok(id) => self.producer_id = Some(id),
                    Err(error) => {
                        self.record_error(&error.context("getting a producer id"), |_| true)
                    }
                }
            }
        }
    }

    fn on_response(&mut self, (partition, key, response): BatchResponse) {
        let state =
            self.partitions.get_mut(&partition).expect("a partition's state outlasts its batches");
        match &response {
            Ok(_) => {
                state.backoff.end(true);
                state.last_error.clear();
            }
            Err(error) if error.is_retriable() => {
                state.backoff.end(false);
                state.last_error.note(error.clone());
                self.refresher.want();
            }
            Err(_) => {}
        }
        if let Some(finished) = state.batches.on_response(key, response) {
            self.shared.finish(finished);
        }
        self.retire_if_idle(&partition);
    }

    fn record_error(&mut self, error: &Error, is_affected: impl Fn(&TopicPartition) -> bool) {
        for partition in self.active.iter().filter(|partition| is_affected(partition)) {
            self.partitions
                .get_mut(partition)
                .expect("it is active")
                .last_error
                .note(error.clone());
        }
    }

    fn spawn(&mut self, work: impl Future<Output = Completion> + Send + 'static) {
        self.work.push(Box::pin(work));
    }
}

/// However the task ends, every record gets an outcome.
impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.lock().closes_at.get_or_insert_with(Instant::now);
        self.shared.free_bytes.close();
        self.take_events();
        for (partition, mut state) in mem::take(&mut self.partitions) {
            let open = state.open.and_then(|(id, _)| self.shared.lock().take_open(&partition, id));
            open.into_iter().for_each(|open_batch| state.batches.push(open_batch.into()));
            let message = format!("the producer closed before {partition} had answered");
            let error = Error::new(ErrorKind::Closed, message).because(state.last_error.cause());
            state.batches.abandon(&error).for_each(|finished| self.shared.finish(finished));
        }
    }
}
