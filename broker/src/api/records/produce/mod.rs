//! Produce. Batches are appended here and now, in order; only the wait for acks=all is left for
//! later.

mod refused;
mod transaction;
mod validator;

use std::sync::Arc;

use ottla_controller::access::QuotaKind;
use ottla_network::Outcome;
use ottla_protocol::produce::{
    CurrentLeader, NodeEndpoint, PartitionData, PartitionResponse, ProduceRequest, ProduceResponse,
    RecordError, TopicData, TopicResponse,
};
use ottla_protocol::{ErrorCode, Records, Str};
use ottla_record::{BatchError, BatchHeader, Compression};

pub(crate) use self::refused::RefusedBatches;
use self::refused::{Sequenced, hash_topic};
pub(crate) use self::validator::Validator;
use super::leaders::LeaderHints;
use crate::api::Call;
use crate::api::call::deadline_in;
use crate::api::codes::{ApiError, for_old_clients};
use crate::config::is_internal;
use crate::coordinators::TransactionCoordinator;
use crate::partitions::{
    Acks, AppendOrigin, Commit, HostedTopic, PartitionError, Partitions, Written,
};
use crate::security::Operation;

/// A request's timeout is meant for replication, so clients set it as low as 0 for a lone broker.
/// A write that waits only for the disk gets at least this long.
const MIN_COMMIT_WAIT_MS: i32 = 10_000;

/// How long a write waits for followers on a node that may have been replaced without knowing it.
const CUT_OFF_WAIT_MS: i32 = 1000;

/// How many records a reply names as at fault, in one batch and in all. A few compressed bytes can
/// hold a great many, and each takes about 100 bytes to name.
const MAX_RECORD_ERRORS_PER_BATCH: usize = 10_000;
const MAX_RECORD_ERRORS: usize = 50_000;

/// An appended batch that acks=all is waiting for, and its place in the response.
struct PendingCommit {
    topic: usize,
    partition: usize,
    commit: Commit,
}

struct Appender<'a> {
    /// One for all the batches of a request.
    now_ms: i64,
    validator: &'a Validator,
    version: i16,
    acks: i16,
    has_transactional_id: bool,
    record_errors: usize,
}

pub(in crate::api) async fn handle(
    call: Call<'_, ProduceRequest>,
    request: ProduceRequest,
    partitions: &Arc<Partitions>,
    transactions: &TransactionCoordinator,
    validator: &Validator,
    refused_batches: &RefusedBatches,
) -> Outcome {
    let quota = call.quota(QuotaKind::Produce);
    let throttle_time_ms = call.throttle.charge(quota, quota.map_or(0, |_| record_bytes(&request)));
    let (version, acks) = (call.version(), request.acks);
    let resolve = |data: &TopicData| {
        call.topic(
            partitions,
            Operation::Write,
            &data.name,
            (version >= 13).then_some(data.topic_id),
        )
    };
    // Verification needs every topic first. Any other request resolves each as it comes to it.
    let has_transactional_id = request.transactional_id.is_some();
    let resolved = match has_transactional_id {
        true => request.topic_data.iter().map(resolve).collect(),
        false => Vec::new(),
    };
    let mut unverified = match has_transactional_id {
        // Boxed, or every produce would copy room for it.
        true => Box::pin(transaction::verify(&call, &request, &resolved, transactions)).await,
        false => Default::default(),
    };
    let mut resolved = resolved.into_iter();
    let mut appender = Appender {
        now_ms: partitions.now_ms(),
        validator,
        version,
        acks,
        has_transactional_id,
        record_errors: 0,
    };
    let mut responses = Vec::with_capacity(request.topic_data.len());
    let mut pending = Vec::new();
    for data in request.topic_data {
        let topic = resolved.next().unwrap_or_else(|| resolve(&data));
        let topic_hash = hash_topic(&data);
        let mut partition_responses = Vec::with_capacity(data.partition_data.len());
        for PartitionData { index, records } in data.partition_data {
            let place = (responses.len(), partition_responses.len());
            let sequenced = Sequenced::of(topic_hash, index, records.as_ref());
            let overtaken = || refused_batches.ahead_of(sequenced?, topic.as_ref().ok()?);
            let error = unverified.remove(&place).or_else(|| overtaken().map(ApiError::from));
            let (mut response, commit) = match (&topic, error) {
                (Ok(topic), None) => appender.answer(topic, index, records).await,
                (_, Some(refusal)) => (refused(index, refusal, version), None),
                (Err(code), None) => (refused(index, (*code).into(), version), None),
            };
            if let Some(batch) = sequenced {
                if response.error_code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
                    && let Some(code) = refused_batches.before(batch)
                {
                    response = refused(index, code.into(), version);
                }
                refused_batches.on_answer(batch, response.error_code);
            }
            let (topic, partition) = place;
            pending.extend(commit.map(|commit| PendingCommit { topic, partition, commit }));
            partition_responses.push(response);
            tokio::task::coop::consume_budget().await;
        }
        responses.push(TopicResponse {
            name: data.name,
            topic_id: data.topic_id,
            partition_responses,
        });
    }

    let mut response = ProduceResponse { responses, throttle_time_ms, ..Default::default() };
    if acks == 0 {
        unacknowledged(&response)
    } else if pending.is_empty() {
        add_leader_hints(&mut response, partitions, call.listener());
        call.reply(&response)
    } else {
        await_commits(call, partitions.clone(), response, pending, request.timeout_ms)
    }
}

fn record_bytes(request: &ProduceRequest) -> usize {
    let len = |data: &PartitionData| match &data.records {
        Some(Records::Bytes(records)) => records.len(),
        _ => 0,
    };
    request.topic_data.iter().flat_map(|topic| &topic.partition_data).map(len).sum()
}

impl Appender<'_> {
    async fn answer(
        &mut self,
        topic: &HostedTopic,
        index: i32,
        records: Option<Records>,
    ) -> (PartitionResponse, Option<Commit>) {
        match self.append(topic, index, records).await {
            Ok(written) => (accepted(index, &written), written.commit),
            Err(refusal) => {
                self.record_errors += refusal.records.len();
                let partition = topic.partition(index).ok().filter(|_| refusal.is_from_log);
                let log_start_offset =
                    partition.map_or(-1, |partition| partition.status().log_start.get());
                (
                    PartitionResponse { log_start_offset, ..refused(index, refusal, self.version) },
                    None,
                )
            }
        }
    }

    async fn append(
        &self,
        topic: &HostedTopic,
        index: i32,
        records: Option<Records>,
    ) -> Result<Written, ApiError> {
        let partition = topic.partition(index)?;
        if !(-1..=1).contains(&self.acks) {
            return Err(ErrorCode::INVALID_REQUIRED_ACKS.into());
        }
        if is_internal(topic.name()) {
            let message = "only the cluster writes to this topic";
            return Err(ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message));
        }
        let Some(Records::Bytes(records)) = records else {
            return Err(ApiError::new(ErrorCode::INVALID_RECORD, "the record set is null"));
        };
        let codec = self.check_features(&records)?;
        let now_ms = self.now_ms;
        let max_listed =
            MAX_RECORD_ERRORS.saturating_sub(self.record_errors).min(MAX_RECORD_ERRORS_PER_BATCH);
        let batch =
            self.validator.validate(records, codec, topic.config(), now_ms, max_listed).await?;
        let origin = AppendOrigin::Client(if self.acks == -1 { Acks::All } else { Acks::Leader });
        let written = partition.append(&batch, origin, now_ms).await.map_err(|error| {
            // Kafka refuses a transactional batch's stale epoch before it looks at the log, so its
            // answer has no log start offset.
            let is_fenced = matches!(error, PartitionError::StaleProducer(_));
            let refusal = ApiError::from(error);
            let is_from_log =
                refusal.is_from_log && !(is_fenced && batch.header().is_transactional());
            ApiError { is_from_log, ..refusal }
        })?;
        topic.traffic.count_in(batch.header().size());
        Ok(written)
    }

    /// Refuses what this request may not use, and returns the batch's codec. A header that does
    /// not parse passes, for validation to say what is wrong with it.
    fn check_features(&self, records: &[u8]) -> Result<Compression, ApiError> {
        let Ok(header) = BatchHeader::parse(records) else { return Ok(Compression::None) };
        if header.is_transactional() && !self.has_transactional_id {
            let code = ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
            return Err(ApiError::new(code, "the request names no transactional id"));
        }
        if header.compression() == Compression::Zstd && self.version < 7 {
            return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE.into());
        }
        Ok(header.compression())
    }
}

fn await_commits(
    call: Call<'_, ProduceRequest>,
    partitions: Arc<Partitions>,
    mut response: ProduceResponse,
    pending: Vec<PendingCommit>,
    timeout_ms: i32,
) -> Outcome {
    let mut held_bytes = size_of_val(&*pending);
    for topic in &mut response.responses {
        // The name is a slice of the request, whose memory is about to be given back.
        topic.name = Str::copy_of(&topic.name);
        held_bytes +=
            size_of_val(topic) + topic.name.len() + size_of_val(&*topic.partition_responses);
    }
    let is_local = pending.iter().all(|pending| pending.commit.is_local());
    let gives_up_early =
        !is_local && partitions.health.is_cut_off() && timeout_ms > CUT_OFF_WAIT_MS;
    let deadline = deadline_in(match is_local {
        true => timeout_ms.max(MIN_COMMIT_WAIT_MS),
        false if gives_up_early => CUT_OFF_WAIT_MS,
        false => timeout_ms,
    });
    let (client, responder) = (call.client().clone(), call.responder);
    Outcome::later(held_bytes, async move {
        for PendingCommit { topic, partition, commit } in pending {
            let refusal = match client.purgatory().park(deadline, commit.wait()).await {
                Some(Ok(())) => continue,
                Some(Err(error)) => error.into(),
                // No error code would make the client ask another node who leads.
                None if gives_up_early => {
                    return Outcome::close("its write does not commit, and no controller answers");
                }
                None => ErrorCode::REQUEST_TIMED_OUT.into(),
            };
            let place = &mut response.responses[topic].partition_responses[partition];
            *place = refused(place.index, refusal, responder.version);
        }
        add_leader_hints(&mut response, &partitions, client.listener());
        responder.reply(&response)
    })
}

fn add_leader_hints(response: &mut ProduceResponse, partitions: &Partitions, listener: &str) {
    let mut answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    if answers.all(|answer| answer.error_code == ErrorCode::NONE) {
        return;
    }
    let image = partitions.image();
    let mut leaders = LeaderHints::new(&image);
    for topic in &mut response.responses {
        let by_id = image.topic_by_id(topic.topic_id);
        let known = by_id.or_else(|| image.topic(&topic.name));
        for answer in &mut topic.partition_responses {
            if let Some((leader_id, leader_epoch)) =
                leaders.name(answer.error_code, known, answer.index)
            {
                answer.current_leader = CurrentLeader { leader_id, leader_epoch };
            }
        }
    }
    let describe = |(node_id, host, port, rack)| NodeEndpoint { node_id, host, port, rack };
    response.node_endpoints = leaders.endpoints(listener).map(describe).collect();
}

/// With acks=0 there is no reply to carry an error, so only a close can make the client look.
fn unacknowledged(response: &ProduceResponse) -> Outcome {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    match partitions.map(|partition| partition.error_code).find(|&code| code != ErrorCode::NONE) {
        None => Outcome::silence(),
        Some(code) => Outcome::close(format_args!("a produce with acks=0 failed with {code}")),
    }
}

fn accepted(index: i32, written: &Written) -> PartitionResponse {
    PartitionResponse {
        index,
        base_offset: written.base_offset.get(),
        log_append_time_ms: written.append_time_ms.unwrap_or(-1),
        log_start_offset: written.log_start.get(),
        ..Default::default()
    }
}

fn refused(index: i32, refusal: ApiError, version: i16) -> PartitionResponse {
    let record_error = |fault: &BatchError| {
        let batch_index_error_message = Some(fault.to_string().into());
        Some(RecordError { batch_index: fault.record_index()?, batch_index_error_message })
    };
    PartitionResponse {
        index,
        error_code: for_old_clients(refusal.code, version > 3),
        base_offset: -1,
        record_errors: refusal.records.iter().filter_map(record_error).collect(),
        error_message: refusal.message,
        ..Default::default()
    }
}
