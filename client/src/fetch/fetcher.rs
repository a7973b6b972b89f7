//! A feed's task: finds where each partition starts, and keeps one fetch going to each leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use ottla_protocol::fetch::{FetchPartition, FetchRequest, FetchResponse};
use ottla_protocol::{ErrorCode, TopicId};

use super::session::{Session, Wanted};
use super::slots::Slots;
use super::{Place, Position, Source};
use crate::cluster::Metadata;
use crate::connection::Connection;
use crate::pace::{Alarm, Link, Refresher};
use crate::{Endpoint, Error, ErrorKind, Result, Start, TopicPartition};

/// A partition that has been in trouble for longer no longer keeps the others' fetches short.
const BRIEF_TROUBLE: Duration = Duration::from_secs(1);

pub(super) struct Fetcher<T> {
    source: Arc<Source<T>>,
    brokers: BTreeMap<i32, (Link, Session)>,
    refresher: Refresher,
    work: FuturesUnordered<BoxFuture<'static, Done>>,
}

/// Partitions, each with the version of its slot.
type Asked = Vec<(TopicPartition, u64)>;

enum Done {
    Fetched(i32, Endpoint, Result<FetchResponse>),
    Located(Asked, Result<Vec<i64>>),
    Connected(i32, Result<Connection>),
    Refreshed(Result<Arc<Metadata>>),
}

/// What one look at all partitions finds to do, by leader.
#[derive(Default)]
struct Plan {
    fetches: BTreeMap<i32, BTreeMap<TopicPartition, Wanted>>,
    searches: Vec<(i32, Start, Asked)>,
    /// Whether some partition is about to join the fetches, which should then not be parked.
    is_unsettled: bool,
}

impl<T: Clone + Send + 'static> Fetcher<T> {
    pub(super) fn new(source: Arc<Source<T>>) -> Self {
        let refresher = Refresher::new(&source.client);
        Self { source, brokers: BTreeMap::new(), refresher, work: FuturesUnordered::new() }
    }

    /// Runs until it is aborted.
    pub(super) async fn run(mut self) {
        let source = self.source.clone();
        loop {
            let mut alarm = Alarm::new();
            self.act(&mut source.lock(), &mut alarm);
            tokio::select! {
                biased;
                Some(done) = self.work.next() => self.on_done(&mut source.lock(), done),
                () = source.has_changed.notified() => {}
                () = alarm.ring() => {}
            }
        }
    }

    fn act(&mut self, slots: &mut Slots<T>, alarm: &mut Alarm) {
        let Source { client, options, .. } = &*self.source.clone();
        let metadata = client.metadata();
        let Plan { fetches, searches, is_unsettled } = self.plan(slots, &metadata, alarm);
        for (_, start, asked) in searches {
            let (client, metadata, read_committed) =
                (client.clone(), metadata.clone(), options.read_committed);
            self.work.push(Box::pin(async move {
                let partitions =
                    Vec::from_iter(asked.iter().map(|(partition, _)| partition.clone()));
                let found = client.try_locate(&metadata, &partitions, start, read_committed).await;
                Done::Located(asked, found)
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
            let (link, session) =
                self.brokers.entry(node).or_insert_with(|| (Link::new(client), Session::default()));
            if let Some(opening) = link.open(client, node, alarm) {
                self.work.push(Box::pin(async move { Done::Connected(node, opening.await) }));
            }
            if !link.is_ready() || link.in_flight() > 0 || slots.fetched_bytes > half {
                continue;
            }
            for (partition, one) in &wanted {
                slots.current(partition, one.version).expect("it was just planned").is_asked = true;
            }
            let mut request = FetchRequest {
                max_wait_ms: wait.as_millis() as i32,
                min_bytes: options.min_bytes.min(max_bytes) as i32,
                max_bytes: max_bytes as i32,
                isolation_level: options.read_committed.into(),
                ..Default::default()
            };
            let (highest, connection) = (session.ask(wanted, &mut request), link.lend());
            let version = connection.version::<FetchRequest>(4..=highest);
            let reply = version.map(|version| connection.send(version, &request, wait));
            let (client, from) = (client.clone(), connection.endpoint().clone());
            self.work.push(Box::pin(async move {
                Done::Fetched(node, from, client.unless_fenced(async { reply?.await }).await)
            }));
        }

        if !slots.by_partition.is_empty() && self.refresher.begin(alarm) {
            let names = BTreeSet::from_iter(slots.by_partition.keys().map(TopicPartition::name));
            let (client, names) = (client.clone(), Vec::from_iter(names.into_iter().cloned()));
            self.work.push(Box::pin(async move { Done::Refreshed(client.refresh(&names).await) }));
        }
        if !slots.ready.is_empty() {
            self.source.has_parcel.notify_one();
        }
    }

    fn plan(&mut self, slots: &mut Slots<T>, metadata: &Metadata, alarm: &mut Alarm) -> Plan {
        let (options, patience) = (&self.source.options, self.source.client.options().call_timeout);
        let (mut plan, mut errors, mut recreated) = (Plan::default(), Vec::new(), Vec::new());
        let is_full = slots.fetched_bytes > options.half_budget();
        for (partition, slot) in &mut slots.by_partition {
            plan.is_unsettled |= slot.trouble.since().is_none()
                && matches!(slot.cursor, Place::Unresolved(_))
                && slot.wants_records();
            if !slot.wants_records() {
                continue;
            }
            // Nothing is tried while the application is behind, so that time must not count.
            if is_full && slot.trouble.cause().is_some_and(|cause| cause.is_retriable()) {
                slot.trouble.clear();
            }
            let is_stalled =
                slot.trouble.since().is_some_and(|since| alarm.has_come(since + patience));
            let stall =
                || Error::timeout(patience, format_args!("read {partition}"), slot.trouble.cause());
            if let Some(error) = slot.trouble.lasting(alarm).or_else(|| is_stalled.then(stall)) {
                errors.push((partition.clone(), error.written(false)));
                continue;
            }
            let (node, leader_epoch) = match metadata.leader(partition) {
                Ok(leader) => leader,
                Err(error) => {
                    slot.trouble.note(error);
                    self.refresher.want();
                    continue;
                }
            };
            let is_asked_elsewhere = slot.is_asked
                && self.brokers.get(&node).is_none_or(|(link, _)| link.in_flight() == 0);
            if is_asked_elsewhere || !slot.pace.is_over(alarm) {
                plan.is_unsettled |= slot
                    .trouble
                    .since()
                    .is_some_and(|since| !alarm.has_come(since + BRIEF_TROUBLE));
                continue;
            }
            let topic_id =
                metadata.topic(partition.topic()).map_or(TopicId::ZERO, |topic| topic.id);
            if slot.topic_id != topic_id && slot.topic_id != TopicId::ZERO {
                recreated.push(partition.clone());
                continue;
            }
            slot.topic_id = topic_id;
            match slot.cursor {
                Place::At(at) => {
                    let asked = FetchPartition {
                        partition: partition.partition(),
                        current_leader_epoch: leader_epoch,
                        fetch_offset: at.offset,
                        last_fetched_epoch: at.epoch,
                        partition_max_bytes: options.partition_bytes as i32,
                        ..Default::default()
                    };
                    let wanted = Wanted { topic_id, version: slot.version, asked };
                    plan.fetches.entry(node).or_default().insert(partition.clone(), wanted);
                }
                Place::Unresolved(_) if slot.is_asked => {}
                Place::Unresolved(start) => {
                    slot.is_asked = true;
                    let asked = (partition.clone(), slot.version);
                    match plan
                        .searches
                        .iter_mut()
                        .find(|search| (search.0, search.1) == (node, start))
                    {
                        Some((_, _, all)) => all.push(asked),
                        None => plan.searches.push((node, start, vec![asked])),
                    }
                }
            }
        }
        errors.into_iter().for_each(|(partition, error)| slots.report(&partition, error));
        for partition in recreated {
            let message = format!("the topic of {partition} was deleted and made anew");
            slots.out_of_range(
                &partition,
                Error::new(ErrorKind::OffsetOutOfRange, message),
                options,
            );
            self.source.has_changed.notify_one();
        }
        plan
    }

    fn on_done(&mut self, slots: &mut Slots<T>, done: Done) {
        match done {
            Done::Fetched(node, from, reply) => self.on_fetched(slots, node, &from, reply),
            Done::Located(asked, found) => {
                for (place, (partition, version)) in asked.iter().enumerate() {
                    let Some(slot) = slots.current(partition, *version) else { continue };
                    slot.is_asked = false;
                    slot.pace.end(found.is_ok());
                    match &found {
                        Ok(offsets) => {
                            slot.trouble.clear();
                            slots.jump(
                                partition,
                                Position::new(offsets[place]),
                                &self.source.options,
                            );
                        }
                        Err(error) => {
                            slot.trouble.note(error.clone());
                            self.refresher.want();
                        }
                    }
                }
            }
            Done::Connected(node, outcome) => {
                let (link, _) = self.brokers.get_mut(&node).expect("a link outlasts its opening");
                let Err(error) = link.opened(outcome) else { return };
                let metadata = self.source.client.metadata();
                for (partition, slot) in
                    slots.by_partition.iter_mut().filter(|(_, slot)| slot.wants_records())
                {
                    if metadata.leader(partition).is_ok_and(|(leader, _)| leader == node) {
                        slot.trouble.note(error.clone());
                    }
                }
                self.refresher.want();
            }
            Done::Refreshed(outcome) => {
                self.refresher.end();
                if let Ok(metadata) = outcome {
                    self.source.follow_growth(slots, &metadata);
                }
            }
        }
    }

    fn on_fetched(
        &mut self,
        slots: &mut Slots<T>,
        node: i32,
        from: &Endpoint,
        reply: Result<FetchResponse>,
    ) {
        let (link, session) = self.brokers.get_mut(&node).expect("a link outlasts its requests");
        link.take_back();
        let reply = reply.and_then(|reply| Error::check(reply.error_code, None).map(|()| reply));
        let mut answers = match reply {
            Ok(reply) => Ok(session.answers(reply)),
            Err(error) => Err(error.at(from)),
        };
        for (partition, answer) in answers.iter_mut().flat_map(|answers| answers.drain(..)) {
            let Some(slot) = slots.current(&partition, session.wanted[&partition].version) else {
                continue;
            };
            // A partition that is named twice is heard once.
            if std::mem::take(&mut slot.is_asked)
                && slots.on_fetched(&partition, answer, from, &self.source.options)
            {
                self.refresher.want();
            }
        }
        for (partition, wanted) in &session.wanted {
            let Some(slot) = slots.current(partition, wanted.version).filter(|slot| slot.is_asked)
            else {
                continue;
            };
            slot.is_asked = false;
            slot.pace.end(answers.is_ok());
            match &answers {
                Ok(_) => slot.trouble.clear(),
                Err(error) => slot.trouble.note(error.clone()),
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
