//! Fetch: finds a region of a segment for each partition, and waits in the purgatory while there
//! are fewer than `min_bytes`.

mod cold;
mod partitions;
mod response;
mod sessions;

use std::sync::Arc;
use std::time::Instant;

use ottla_controller::access::QuotaKind;
use ottla_network::{Outcome, Watch};
use ottla_protocol::ErrorCode;
use ottla_protocol::fetch::{FetchPartition, FetchRequest, FetchResponse};
use ottla_record::Offset;
use ottla_storage::Blocking;

use self::cold::ColdRead;
pub(in crate::api) use self::cold::ColdReads;
use self::partitions::PartitionKey;
use self::response::{PartitionRead, ResponseBuilder};
pub(crate) use self::sessions::FetchSessions;
use self::sessions::SessionLease;
use crate::api::Call;
use crate::api::call::{Responder, deadline_in, known_epoch};
use crate::api::context::ConnectionContext;
use crate::config::Config;
use crate::partitions::{FetchPosition, Fetched, Found, HostedTopic, Isolation, Partitions};
use crate::security::Quota;
use crate::security::{Operation, Resource};

/// A reply is full once this much of it had to be copied into memory, for want of descriptors.
const MAX_COPIED_BYTES: usize = 1 << 20;
/// A fetch that is past its deadline, and waits for the disk, looks this often whether the node still
/// leads.
const OVERDUE_WAIT_MS: i32 = 500;

/// A request, holding nothing of its frame.
struct Fetch {
    session: SessionLease,
    client: Arc<ConnectionContext>,
    partitions: Arc<Partitions>,
    responder: Responder<FetchRequest>,
    min_bytes: usize,
    max_bytes: usize,
    isolation: Isolation,
    claims_to_follow: bool,
    quota: Option<Quota>,
    /// Whether the quota was spent before this fetch, which then gets no records.
    is_throttled: bool,
}

/// One read of every partition that is due.
#[derive(Default)]
struct ReadPass {
    reads: Vec<PartitionRead>,
    bytes: usize,
    copied_bytes: usize,
    /// The syncs after which this pass would have found more that was acknowledged.
    pending_sync: Vec<Watch>,
    /// Until when it waits for the disk. Set at its first cold partition.
    patience: Option<Instant>,
}

pub(in crate::api) async fn handle(
    call: Call<'_, FetchRequest>,
    request: FetchRequest,
    partitions: &Arc<Partitions>,
    sessions: &Arc<FetchSessions>,
    config: &Config,
) -> Outcome {
    let session = match sessions.lease(&request, call.version()) {
        Ok(session) => session,
        Err(error_code) => return call.reply(&FetchResponse { error_code, ..Default::default() }),
    };
    let quota = call.quota(QuotaKind::Consume);
    // A throttled client gets no records. Muting alone would not hold one that opens a new
    // connection for each fetch.
    let is_throttled = call.throttle.charge(quota, 0) > 0;
    let burst_bytes = if is_throttled { 0 } else { call.throttle.burst_bytes(quota) };
    let max_bytes = config.fetch_max_bytes.min(burst_bytes);
    let max_bytes = byte_count(request.max_bytes).min(max_bytes);
    let mut fetch = Fetch {
        session,
        quota,
        is_throttled,
        client: call.client().clone(),
        partitions: partitions.clone(),
        responder: call.responder,
        min_bytes: byte_count(request.min_bytes).min(max_bytes),
        max_bytes,
        isolation: Isolation::from_wire(request.isolation_level),
        claims_to_follow: request.replica_id.max(request.replica_state.replica_id) >= 0,
    };
    let mut pass = fetch.read_due().await;
    if !pass.pending_sync.is_empty() {
        fetch.client.await_syncs(pass.pending_sync).await;
        pass = fetch.read_due().await;
    }
    // An unknown partition ends the wait only if all are unknown, or if it has just been deleted.
    // Otherwise a client with stale metadata would spin.
    if (request.max_wait_ms <= 0 || fetch.is_satisfied_by(&pass)) && !pass.awaits_disk() {
        return fetch.answer(pass);
    }

    let deadline = deadline_in(request.max_wait_ms);
    let unknown = pass.reads.iter().filter(|read| read.is_unknown()).count();
    // A session's partitions are charged to the memory budget too: another connection may close the
    // session, and its cache then counts them no more.
    Outcome::later(fetch.session.partitions.held_bytes(), async move {
        let mut wake_at = deadline;
        loop {
            for read in pass.reads {
                fetch.session.partitions.defer(read);
            }
            fetch.client.purgatory().park(wake_at, fetch.session.partitions.wait()).await;
            pass = fetch.read_due().await;
            let is_deleted = pass.reads.iter().filter(|read| read.is_unknown()).count() > unknown;
            let is_over = deadline <= deadline_in(0);
            if is_deleted || ((is_over || fetch.is_satisfied_by(&pass)) && !pass.awaits_disk()) {
                return fetch.answer(pass);
            }
            if is_over {
                wake_at = deadline_in(OVERDUE_WAIT_MS);
            }
        }
    })
}

impl ReadPass {
    /// Whether all that there is to tell is still being read. As in Kafka, a fetch then outlasts its
    /// deadline, and does not answer that there is nothing.
    fn awaits_disk(&self) -> bool {
        self.bytes == 0
            && self.reads.iter().any(PartitionRead::is_cold)
            && !self.reads.iter().any(PartitionRead::is_urgent)
    }
}

impl Fetch {
    async fn read_due(&mut self) -> ReadPass {
        self.session.partitions.collect_fired();
        let mut pass = ReadPass::default();
        let mut topic: Option<(&PartitionKey, Result<Arc<HostedTopic>, ErrorCode>)> = None;
        for (key, asked) in self.session.partitions.due() {
            topic.take_if(|(last, _)| last.topic != key.topic);
            let fetched = match &topic.get_or_insert_with(|| (key, self.topic(key))).1 {
                Ok(topic) => {
                    self.read(topic, key, asked, &mut pass).await.map(|f| (topic.clone(), f))
                }
                Err(code) => Err(*code),
            };
            let mut read = PartitionRead { key: key.clone(), offset: asked.fetch_offset, fetched };
            pass.bytes += read.bytes();
            pass.copied_bytes += read.copied_bytes();
            pass.pending_sync.extend(read.take_pending_sync());
            pass.reads.push(read);
        }
        pass
    }

    fn topic(&self, key: &PartitionKey) -> Result<Arc<HostedTopic>, ErrorCode> {
        let id = (self.responder.version >= 13).then_some(key.topic.id);
        if self.claims_to_follow && !self.client.may(Operation::ClusterAction, Resource::Cluster) {
            return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        }
        let topic = self.client.topic(&self.partitions, Operation::Read, &key.topic.name, id)?;
        // Followers have a protocol of their own, and a client must never be taken for one.
        if self.claims_to_follow { Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) } else { Ok(topic) }
    }

    async fn read(
        &self,
        topic: &Arc<HostedTopic>,
        key: &PartitionKey,
        asked: &FetchPartition,
        so_far: &mut ReadPass,
    ) -> Result<Fetched, ErrorCode> {
        let position = FetchPosition {
            offset: Offset::new(asked.fetch_offset),
            leader_epoch: known_epoch(asked.current_leader_epoch),
            last_fetched_epoch: known_epoch(asked.last_fetched_epoch),
            isolation: self.isolation,
        };
        let may_grow = so_far.copied_bytes < MAX_COPIED_BYTES;
        let room = if may_grow { self.max_bytes.saturating_sub(so_far.bytes) } else { 0 };
        let room = room.min(byte_count(asked.partition_max_bytes));
        // The reply's first batch comes whole whatever the limits, or a large one would stall its
        // reader.
        let is_first = so_far.bytes == 0 && !self.is_throttled;
        let (index, cold_reads) = (asked.partition, &self.client.cold_reads);
        let warm =
            topic.partition(index)?.read_if(Blocking::Refused, position, room, is_first).await?;
        if !matches!(warm.found, Found::Cold) {
            if matches!(warm.found, Found::Batches(_)) {
                cold_reads.note_warm(key);
            }
            return Ok(warm);
        }
        let topic = topic.clone();
        let read = async move { Ok(topic.partition(index)?.read(position, room, is_first).await?) };
        let until = *so_far
            .patience
            .get_or_insert_with(|| cold::patience(self.session.partitions.due().len()));
        // Boxed, or every fetch would carry room for it.
        let cold = cold_reads.read((key, position.offset), self.client.purgatory(), until, read);
        match Box::pin(cold).await {
            ColdRead::Done(fetched) => fetched,
            ColdRead::Later(more) => Ok(Fetched { more, ..warm }),
        }
    }

    fn is_satisfied_by(&self, pass: &ReadPass) -> bool {
        let unknown = pass.reads.iter().filter(|read| read.is_unknown()).count();
        pass.bytes >= self.min_bytes
            || pass.copied_bytes >= MAX_COPIED_BYTES
            || pass.reads.iter().any(PartitionRead::is_urgent)
            || unknown == self.session.partitions.len()
    }

    fn answer(self, pass: ReadPass) -> Outcome {
        let mut answer =
            ResponseBuilder::new(self.session.id(), self.responder.version, self.isolation);
        self.session.finish(pass.reads, |read| answer.add(read));
        let throttle_ms = self.client.throttle.charge(self.quota, pass.bytes);
        answer.send(&self.responder, &self.partitions, self.client.listener(), throttle_ms)
    }
}

fn byte_count(limit: i32) -> usize {
    limit.try_into().unwrap_or(0)
}
