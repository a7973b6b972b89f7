//! Fetch: finds a stretch of a segment for each partition, and waits while there is too little.
//!
//! Every fetch is a full one. Answering with session id 0 tells clients that no session was made.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ottla_controller::{Image, TopicId};
use ottla_network::{FileRegion, Outcome, Watch};
use ottla_protocol::fetch::{
    CurrentLeader, DivergingEpoch, FetchPartition, FetchRequest, FetchResponse, FetchTopic,
    NodeEndpoint, PartitionResponse, TopicResponse,
};
use ottla_protocol::{ErrorCode, Records, Str, Uuid};
use ottla_record::Offset;
use ottla_storage::Region;

use super::Call;
use super::access::Operation;
use super::call::{deadline_in, known_epoch};
use super::codes::for_old_clients;
use crate::config::Config;
use crate::partitions::{Fetched, Found, HostedTopic, Partitions, Position};

/// A request with its topics looked up, holding nothing of its frame.
struct Fetch {
    topics: Vec<WantedTopic>,
    version: i16,
    min_bytes: usize,
    max_bytes: usize,
    read_committed: bool,
}

struct WantedTopic {
    name: Str,
    id: Uuid,
    topic: Result<Arc<HostedTopic>, ErrorCode>,
    partitions: Vec<FetchPartition>,
}

/// One look at every partition.
#[derive(Default)]
struct Pass {
    response: FetchResponse,
    regions: Vec<Batches>,
    bytes: usize,
    /// Whether there is something to tell that waiting would not improve.
    is_urgent: bool,
    /// One per partition, set at the high watermark that this pass saw, so that a write since
    /// then ends the wait at once.
    watches: Vec<Watch>,
    /// The syncs after which this pass would have found more that was acknowledged.
    catch_up: Vec<Watch>,
}

pub(super) async fn handle(
    call: Call<'_, FetchRequest>,
    request: FetchRequest,
    partitions: &Partitions,
    config: &Config,
) -> Outcome {
    if !matches!(request.session_epoch, -1 | 0) {
        let error_code = ErrorCode::FETCH_SESSION_ID_NOT_FOUND;
        return call.reply(&FetchResponse { error_code, ..Default::default() });
    }
    let max_wait_ms = request.max_wait_ms;
    let fetch = Fetch::new(&call, request, partitions, config);
    let mut pass = fetch.look().await;
    if !pass.catch_up.is_empty() {
        call.catch_up(pass.catch_up).await;
        pass = fetch.look().await;
    }
    if max_wait_ms <= 0 || fetch.is_satisfied_by(&pass) {
        if pass.is_urgent && call.version() >= 16 {
            name_leaders(&mut pass.response, &partitions.image(), call.listener());
        }
        return call.responder.reply_around(&pass.response, pass.regions);
    }

    let (deadline, mut watches) = (deadline_in(max_wait_ms), pass.watches);
    let held_bytes = watches.len() * (size_of::<FetchPartition>() + 2 * size_of::<Watch>());
    let (purgatory, responder) = (call.purgatory().clone(), call.responder);
    Outcome::later(held_bytes, async move {
        loop {
            purgatory.park(deadline, Watch::any(watches)).await;
            let pass = fetch.look().await;
            if fetch.is_satisfied_by(&pass) || deadline <= deadline_in(0) {
                return responder.reply_around(&pass.response, pass.regions);
            }
            watches = pass.watches;
        }
    })
}

impl Fetch {
    fn new(
        call: &Call<'_, FetchRequest>,
        request: FetchRequest,
        partitions: &Partitions,
        config: &Config,
    ) -> Self {
        let version = call.version();
        // No partition has a follower, and a client must never be taken for one.
        let claims_to_follow = request.replica_id.max(request.replica_state.replica_id) >= 0;
        let look_up = |asked: FetchTopic| {
            let id = (version >= 13).then_some(asked.topic_id);
            let topic = call.topic(partitions, Operation::Read, &asked.topic, id);
            WantedTopic {
                name: Str::copy_of(&asked.topic),
                id: asked.topic_id,
                topic: topic.and_then(|topic| match claims_to_follow {
                    true => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
                    false => Ok(topic),
                }),
                partitions: without_repeats(asked.partitions),
            }
        };
        let max_bytes = byte_count(request.max_bytes).min(config.fetch_max_bytes);
        let topics = request.topics.into_iter().filter(|topic| !topic.partitions.is_empty());
        Self {
            topics: topics.map(look_up).collect(),
            version,
            min_bytes: byte_count(request.min_bytes).min(max_bytes),
            max_bytes,
            read_committed: request.isolation_level == 1,
        }
    }

    fn is_satisfied_by(&self, pass: &Pass) -> bool {
        pass.is_urgent || pass.watches.is_empty() || pass.bytes >= self.min_bytes
    }

    async fn look(&self) -> Pass {
        let mut pass = Pass::default();
        for wanted in &self.topics {
            let mut partitions = Vec::with_capacity(wanted.partitions.len());
            for asked in &wanted.partitions {
                let fetched = self.read(wanted, asked, pass.bytes).await;
                partitions.push(self.describe(asked.partition, fetched, &mut pass));
            }
            let (topic, topic_id) = (wanted.name.clone(), wanted.id);
            pass.response.responses.push(TopicResponse { topic, topic_id, partitions });
        }
        pass
    }

    async fn read(
        &self,
        wanted: &WantedTopic,
        asked: &FetchPartition,
        bytes_so_far: usize,
    ) -> Result<Fetched, ErrorCode> {
        let partition = wanted.topic.as_ref().map_err(|code| *code)?.partition(asked.partition)?;
        let position = Position {
            offset: Offset::new(asked.fetch_offset),
            leader_epoch: known_epoch(asked.current_leader_epoch),
            last_fetched_epoch: known_epoch(asked.last_fetched_epoch),
        };
        let room = self.max_bytes.saturating_sub(bytes_so_far);
        // The reply's first batch comes whole whatever the limits, or a large one would stall its reader.
        let is_first = bytes_so_far == 0;
        Ok(partition
            .read(position, room.min(byte_count(asked.partition_max_bytes)), is_first)
            .await?)
    }

    fn describe(
        &self,
        partition_index: i32,
        fetched: Result<Fetched, ErrorCode>,
        pass: &mut Pass,
    ) -> PartitionResponse {
        let mut response =
            PartitionResponse { partition_index, high_watermark: -1, ..Default::default() };
        let fetched = match fetched {
            Ok(fetched) => fetched,
            // A client that has yet to hear of a deletion must not be set spinning.
            Err(code @ (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID)) => {
                response.error_code = code;
                return response;
            }
            Err(code) => {
                pass.is_urgent = true;
                response.aborted_transactions = None;
                response.error_code = for_old_clients(code, self.version > 5);
                return response;
            }
        };
        response.high_watermark = fetched.high_watermark.get();
        response.last_stable_offset = fetched.high_watermark.get();
        response.log_start_offset = fetched.log_start.get();
        response.aborted_transactions = self.read_committed.then(Vec::new);
        pass.watches.push(fetched.more);
        pass.catch_up.extend(fetched.catch_up);
        match fetched.found {
            Found::Nothing => {}
            Found::Batches(region) => {
                pass.bytes += region.len();
                pass.is_urgent |= region.end_of_segment();
                response.records = Some(Records::Detached(region.len()));
                pass.regions.push(Batches(region));
            }
            Found::Diverged { epoch, end } => {
                pass.is_urgent = true;
                response.diverging_epoch =
                    DivergingEpoch { epoch: epoch.get(), end_offset: end.get() };
            }
        }
        response
    }
}

/// As in Kafka, a partition keeps its first place and its last limits.
fn without_repeats(partitions: Vec<FetchPartition>) -> Vec<FetchPartition> {
    if partitions.is_sorted_by(|a, b| a.partition < b.partition) {
        return partitions;
    }
    let mut last: BTreeMap<_, _> =
        partitions.iter().map(|asked| (asked.partition, asked)).collect();
    partitions.iter().filter_map(|asked| last.remove(&asked.partition).cloned()).collect()
}

/// Saves a client that is behind the times a round of Metadata.
fn name_leaders(response: &mut FetchResponse, image: &Image, listener: &str) {
    let mut leaders = BTreeSet::new();
    for topic in &mut response.responses {
        let known = image.topic_by_id(TopicId::from_bytes(topic.topic_id.to_bytes()));
        for answer in &mut topic.partitions {
            if let ErrorCode::FENCED_LEADER_EPOCH | ErrorCode::NOT_LEADER_OR_FOLLOWER =
                answer.error_code
                && let Some(partition) =
                    known.and_then(|t| t.partitions().get(answer.partition_index as usize))
                && let Some(leader) = partition.leader()
            {
                let leader_epoch = partition.leader_epoch().get();
                answer.current_leader = CurrentLeader { leader_id: leader.get(), leader_epoch };
                leaders.insert(leader);
            }
        }
    }
    let describe = |leader| {
        let broker = image.broker(leader)?;
        let endpoint = broker.endpoint(listener)?;
        Some(NodeEndpoint {
            node_id: leader.get(),
            host: Str::copy_of(endpoint.host()),
            port: endpoint.port().into(),
            rack: broker.rack().map(Str::copy_of),
        })
    };
    response.node_endpoints = leaders.into_iter().filter_map(describe).collect();
}

fn byte_count(limit: i32) -> usize {
    limit.try_into().unwrap_or(0)
}

/// A stretch of a segment, in the form that the network sends.
struct Batches(Region);

impl FileRegion for Batches {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn file(&self) -> Option<(BorrowedFd<'_>, u64)> {
        Some((self.0.as_fd()?, self.0.position()))
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: usize) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset).map_err(io::Error::other)
    }
}
