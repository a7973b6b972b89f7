//! The producer's task: takes batches from the accumulator to their leaders, and the answers back.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use ottla_protocol::Str;
use ottla_protocol::init_producer_id::InitProducerIdRequest;
use tokio::time::Instant;

use super::accumulator::News;
use super::builder::MAX_IN_FLIGHT;
use super::lane::{Identity, Lane};
use super::request::{Answer, Request};
use super::transaction::{Current, Roster};
use super::{Acks, Shared};
use crate::cluster::Metadata;
use crate::connection::Connection;
use crate::pace::{Alarm, Link, Pace, Refresher, Trouble};
use crate::{Error, ErrorKind, Result, TopicPartition};

pub(super) struct Sender {
    shared: Arc<Shared>,
    routes: BTreeMap<TopicPartition, Route>,
    /// The partitions that have records without an outcome.
    active: BTreeSet<TopicPartition>,
    /// When each topic last had a batch opened.
    used_at: BTreeMap<Str, Instant>,
    /// Where the next round of requests starts, so that no partition starves.
    turn: Option<TopicPartition>,
    links: BTreeMap<i32, Link>,
    refresher: Refresher,
    producer_id: Option<i64>,
    id_pace: Pace,
    transaction: Option<Current>,
    roster: Roster,
    work: FuturesUnordered<BoxFuture<'static, Done>>,
}

/// A partition's lane, and how it is getting on.
struct Route {
    lane: Lane,
    /// The id and age of its batch in the accumulator.
    open: Option<(u64, Instant)>,
    /// The broker that it last sent to.
    leader: Option<i32>,
    pace: Pace,
    trouble: Trouble,
}

enum Done {
    Answered(i32, Vec<Answer>),
    Connected(i32, Result<Connection>),
    Refreshed(Result<Arc<Metadata>>),
    Identified(Result<i64>),
    Added(u64, Vec<TopicPartition>, Result<()>),
}

/// What holds for one look at all partitions.
struct Round {
    metadata: Arc<Metadata>,
    hurry_below: u64,
    alarm: Alarm,
    requests: BTreeMap<i32, Request>,
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let (refresher, id_pace) = (Refresher::new(&shared.client), Pace::new(&shared.client));
        let (routes, active, used_at, turn, links, work) = Default::default();
        Self {
            transaction: None,
            roster: Roster::new(&shared.client),
            shared,
            routes,
            active,
            used_at,
            turn,
            links,
            refresher,
            producer_id: None,
            id_pace,
            work,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            let (hurry_below, closes_at) = self.take_news();
            let mut alarm = Alarm::new();
            if closes_at.is_some_and(|end| self.active.is_empty() || alarm.has_come(end)) {
                return;
            }
            let metadata = self.shared.client.metadata();
            let mut round = Round { metadata, hurry_below, alarm, requests: BTreeMap::new() };
            while self.send_round(&mut round) {}
            if closes_at.is_some() && self.active.is_empty() {
                return;
            }
            if !self.active.is_empty() && self.refresher.begin(&mut round.alarm) {
                self.refresh();
            }
            tokio::select! {
                biased;
                Some(done) = self.work.next() => self.on_done(done),
                () = self.shared.has_news.notified() => {}
                () = round.alarm.ring() => {}
            }
        }
    }

    /// Only a topic that has records waiting may be created, or deleting an old one would not last.
    fn refresh(&mut self) {
        let (client, creates) = (self.shared.client.clone(), self.shared.options.creates_topics);
        let needed =
            BTreeSet::from_iter(self.active.iter().map(|partition| partition.name().clone()));
        let is_disused = |topic: &Str, at: &mut Instant| {
            at.elapsed() >= client.options().metadata_max_age && !needed.contains(topic)
        };
        for (topic, _) in self.used_at.extract_if(.., is_disused) {
            self.shared.forget(&topic);
            let by = self.transaction.as_ref().map(|current| current.by);
            self.routes.retain(|partition, route| {
                *partition.name() != topic || by.is_some_and(|by| route.lane.counts_for(by))
            });
            // Under the same id, a new lane's first batch could be taken for the old lane's.
            self.producer_id = None;
        }
        let others =
            Vec::from_iter(self.used_at.keys().filter(|topic| !needed.contains(*topic)).cloned());
        let needed = Vec::from_iter(needed);
        let ask = async move {
            let metadata = client.ask_metadata(Some(&needed), creates).await?;
            if others.is_empty() { Ok(metadata) } else { client.refresh(&others).await }
        };
        self.spawn(async { Done::Refreshed(ask.await) });
    }

    fn take_news(&mut self) -> (u64, Option<Instant>) {
        let mut state = self.shared.lock();
        let (news, closes_at) = (mem::take(&mut state.news), state.closes_at);
        let hurry_below =
            if state.starved > 0 || closes_at.is_some() { u64::MAX } else { state.hurry_below };
        self.transaction.clone_from(&state.transaction);
        drop(state);
        for (partition, news) in news {
            let route = self.routes.entry(partition.clone()).or_insert_with(|| Route {
                lane: Lane::default(),
                open: None,
                leader: None,
                pace: Pace::new(&self.shared.client),
                trouble: Trouble::default(),
            });
            match news {
                News::Opened(id, at) => {
                    route.open = Some((id, at));
                    self.used_at.insert(partition.name().clone(), at);
                }
                News::Full(draft) => {
                    route.open = None;
                    route.lane.push(draft.into());
                }
            }
            self.active.insert(partition);
        }
        (hurry_below, closes_at)
    }

    /// Sends up to one request to each broker, and tells whether there was any.
    fn send_round(&mut self, round: &mut Round) -> bool {
        let mut partitions = Vec::from_iter(self.active.iter().cloned());
        let first = self.turn.take().map_or(0, |turn| partitions.partition_point(|p| *p < turn));
        partitions.rotate_left(first);
        for partition in &partitions {
            self.expire(partition, round);
            self.try_send(partition, round);
            self.retire_if_idle(partition);
        }
        let requests = mem::take(&mut round.requests);
        let is_any = !requests.is_empty();
        for (node, request) in requests {
            let connection = self.links.get_mut(&node).expect("it was ready").lend();
            let Shared { client, options, coordinator, .. } = &*self.shared;
            let answers = request.send(client, connection, options.acks, coordinator.as_deref());
            self.spawn(async move { Done::Answered(node, answers.await) });
        }
        is_any
    }

    fn try_send(&mut self, partition: &TopicPartition, round: &mut Round) -> Option<()> {
        let (identity, node) = self.prepare(partition, round)?;
        let route = self.routes.get_mut(partition)?;
        if self.links[&node].in_flight() >= MAX_IN_FLIGHT
            || round.requests.get(&node).is_some_and(Request::is_full)
        {
            self.turn.get_or_insert_with(|| partition.clone());
            return None;
        }
        if !route.lane.has_unsent() {
            let (id, opened_at) = route.open?;
            if id >= round.hurry_below
                && !round.alarm.has_come(opened_at + self.shared.options.linger)
            {
                return None;
            }
            route.lane.push(self.shared.lock().take_open(partition, id)?.into());
            route.open = None;
        }
        let (size, limit) = (route.lane.next_size()?, self.shared.options.max_record_bytes);
        if round.requests.get(&node).is_some_and(|request| !request.has_room(size, limit)) {
            self.turn.get_or_insert_with(|| partition.clone());
            return None;
        }
        let (key, batch) = route.lane.send(identity)?;
        round.requests.entry(node).or_default().add(partition.clone(), key, batch.clone());
        route.leader = Some(node);
        Some(())
    }

    /// Sets going whatever the partition lacks for a send. Gives its leader if that is nothing.
    fn prepare(
        &mut self,
        partition: &TopicPartition,
        round: &mut Round,
    ) -> Option<(Identity, i32)> {
        let route = self.routes.get_mut(partition)?;
        if !route.lane.has_unsent() && route.open.is_none() {
            return None;
        }
        let node = match round.metadata.leader(partition) {
            Ok((node, _)) => node,
            Err(error) => {
                route.trouble.note(error);
                self.refresher.want();
                return None;
            }
        };
        let link = self.links.entry(node).or_insert_with(|| Link::new(&self.shared.client));
        // With acks=0, a broker that no longer leads can only hang up.
        if link.is_broken() {
            self.refresher.want();
        }
        if let Some(opening) = link.open(&self.shared.client, node, &mut round.alarm) {
            self.work.push(Box::pin(async move { Done::Connected(node, opening.await) }));
        }
        let is_connected = link.is_ready();
        self.producer_id.take_if(|id| route.lane.has_used_up(*id));
        let identity = self.identity(partition, &mut round.alarm)?;
        let route = self.routes.get_mut(partition)?;
        let may_go = if route.leader == Some(node) {
            route.pace.is_over(&mut round.alarm)
        } else {
            !route.lane.is_waiting_for_broker()
        };
        (is_connected && may_go && route.lane.has_room(identity)).then_some((identity, node))
    }

    fn identity(&mut self, partition: &TopicPartition, alarm: &mut Alarm) -> Option<Identity> {
        if let (Some(coordinator), Some(current)) = (&self.shared.coordinator, &self.transaction) {
            let &Current { by, number, .. } = current;
            if coordinator.bumps_epochs || self.roster.has(number, partition) {
                return Some(Identity::Transactional(by));
            }
            let (missing, coordinator) =
                (self.roster.begin(&self.active, alarm)?, coordinator.clone());
            self.spawn(async move {
                let outcome = coordinator.try_add_partitions(by, &missing).await;
                Done::Added(number, missing, outcome)
            });
            return None;
        }
        let options = &self.shared.options;
        if !options.is_idempotent() {
            return Some(Identity::Anonymous { overlaps: options.acks == Acks::None });
        }
        if self.producer_id.is_none() && self.id_pace.begin(alarm) {
            let client = self.shared.client.clone();
            let ask = async move {
                let request =
                    InitProducerIdRequest { transactional_id: None, ..Default::default() };
                let reply = client.call_any(&request).await?;
                Error::check(reply.error_code, None).map(|()| reply.producer_id)
            };
            self.spawn(async { Done::Identified(ask.await) });
        }
        self.producer_id.map(Identity::Idempotent)
    }

    /// Fails the batches whose time is up, or all that wait if their trouble will not pass.
    fn expire(&mut self, partition: &TopicPartition, round: &mut Round) -> Option<()> {
        let route = self.routes.get_mut(partition)?;
        let doom = self.transaction.as_ref().and_then(Current::withdrawal);
        let lasting = doom.or_else(|| route.trouble.lasting(&mut round.alarm));
        let timeout = self.shared.options.delivery_timeout;
        let is_over =
            |alarm: &mut Alarm, since| lasting.is_some() || alarm.has_come(since + timeout);
        if let Some((id, opened_at)) = route.open
            && is_over(&mut round.alarm, opened_at)
            && let Some(draft) = self.shared.lock().take_open(partition, id)
        {
            route.open = None;
            route.lane.push(draft.into());
        }
        while let Some(oldest) =
            route.lane.oldest().filter(|&oldest| is_over(&mut round.alarm, oldest))
        {
            let timed_out = || {
                Error::timeout(timeout, format_args!("write to {partition}"), route.trouble.cause())
            };
            self.shared
                .finish(route.lane.give_up(oldest, || lasting.clone().unwrap_or_else(timed_out))?);
        }
        Some(())
    }

    fn retire_if_idle(&mut self, partition: &TopicPartition) {
        if let Some(route) = self.routes.get_mut(partition)
            && route.lane.is_empty()
            && route.open.is_none()
        {
            route.trouble.clear();
            self.active.remove(partition);
        }
    }

    fn on_done(&mut self, done: Done) {
        match done {
            Done::Answered(node, answers) => {
                self.links.get_mut(&node).expect("a link outlasts its requests").take_back();
                answers.into_iter().for_each(|answer| self.on_answer(answer));
            }
            Done::Connected(node, outcome) => {
                let link = self.links.get_mut(&node).expect("a link outlasts its opening");
                if let Err(error) = link.opened(outcome) {
                    let metadata = self.shared.client.metadata();
                    self.refresher.want();
                    self.blame(&error, |partition| {
                        metadata.leader(partition).is_ok_and(|(id, _)| id == node)
                    });
                }
            }
            Done::Refreshed(outcome) => {
                self.refresher.end();
                match outcome {
                    Ok(metadata) => self.shared.describe_all(&metadata),
                    Err(error) => self.blame(&error, |_| true),
                }
            }
            Done::Added(number, partitions, outcome) => {
                let is_current =
                    self.roster.end(number, outcome.is_ok().then_some(&partitions[..]));
                if let (Err(error), true) = (outcome, is_current) {
                    self.blame(&error, |partition| partitions.contains(partition));
                }
            }
            Done::Identified(outcome) => {
                self.id_pace.end(outcome.is_ok());
                match outcome {
                    Ok(id) => self.producer_id = Some(id),
                    Err(error) => self.blame(&error.context("getting a producer id"), |_| true),
                }
            }
        }
    }

    fn on_answer(&mut self, (partition, key, answer): Answer) {
        let route = self.routes.get_mut(&partition).expect("a route outlasts its batches");
        match &answer {
            Ok(_) => {
                route.pace.end(true);
                route.trouble.clear();
            }
            Err(error) if error.is_retriable() => {
                route.pace.end(false);
                route.trouble.note(error.clone());
                self.refresher.want();
            }
            Err(_) => {}
        }
        if let Some(finished) = route.lane.on_answer(key, answer) {
            self.shared.finish(finished);
        }
        self.retire_if_idle(&partition);
    }

    fn blame(&mut self, error: &Error, is_affected: impl Fn(&TopicPartition) -> bool) {
        for partition in self.active.iter().filter(|partition| is_affected(partition)) {
            self.routes.get_mut(partition).expect("it is active").trouble.note(error.clone());
        }
    }

    fn spawn(&mut self, work: impl Future<Output = Done> + Send + 'static) {
        self.work.push(Box::pin(work));
    }
}

/// However the task ends, every record gets an outcome.
impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.lock().closes_at.get_or_insert_with(Instant::now);
        self.shared.room.close();
        self.take_news();
        for (partition, mut route) in mem::take(&mut self.routes) {
            let open = route.open.and_then(|(id, _)| self.shared.lock().take_open(&partition, id));
            open.into_iter().for_each(|draft| route.lane.push(draft.into()));
            let message = format!("the producer closed before {partition} had answered");
            let error = Error::new(ErrorKind::Closed, message).because(route.trouble.cause());
            route.lane.abandon(&error).for_each(|finished| self.shared.finish(finished));
        }
    }
}
