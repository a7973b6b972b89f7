//! What was read from each partition, and the Fetch response that is built from it.

use std::mem;
use std::sync::Arc;

use ottla_network::{Outcome, Watch};
use ottla_protocol::fetch::{
    AbortedTransaction, CurrentLeader, DivergingEpoch, FetchRequest, FetchResponse, NodeEndpoint,
    PartitionResponse, TopicResponse,
};
use ottla_protocol::{ErrorCode, Records};
use ottla_record::Offset;

use super::partitions::PartitionKey;
use crate::api::call::Responder;
use crate::api::codes::for_old_clients;
use crate::api::records::leaders::LeaderHints;
use crate::partitions::{Batches, Fetched, Found, HostedTopic, Isolation, Partitions};

/// The result of reading one partition once.
pub(super) struct PartitionRead {
    pub(super) key: PartitionKey,
    /// The offset that the client fetches from.
    pub(super) offset: i64,
    pub(super) fetched: Result<(Arc<HostedTopic>, Fetched), ErrorCode>,
}

/// An incremental fetch reports a partition when any of these has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PartitionOffsets {
    log_start: Offset,
    last_stable: Offset,
    high_watermark: Offset,
}

impl PartitionRead {
    pub(super) fn bytes(&self) -> usize {
        match self.found() {
            Some(Found::Batches(batches)) => batches.len(),
            _ => 0,
        }
    }

    pub(super) fn copied_bytes(&self) -> usize {
        match self.found() {
            Some(Found::Batches(batches)) => batches.copied_bytes(),
            _ => 0,
        }
    }

    pub(super) fn offsets(&self) -> Option<PartitionOffsets> {
        let (_, fetched) = self.fetched.as_ref().ok()?;
        Some(PartitionOffsets {
            log_start: fetched.log_start,
            last_stable: fetched.last_stable_offset,
            high_watermark: fetched.high_watermark,
        })
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.fetched.as_ref().is_err_and(|&code| is_unknown(code))
    }

    pub(super) fn is_cold(&self) -> bool {
        matches!(self.found(), Some(Found::Cold))
    }

    /// Whether there is something to tell that waiting would not improve.
    pub(super) fn is_urgent(&self) -> bool {
        match self.found() {
            Some(Found::Nothing | Found::Cold) => false,
            Some(Found::Batches(batches)) => batches.has_later_segment(),
            Some(Found::Diverged { .. }) => true,
            None => !self.is_unknown(),
        }
    }

    /// Whether the same fetch would find something again, even if the log did not change.
    pub(super) fn is_unfinished(&self) -> bool {
        let is_at_end = |(_, it): &(_, Fetched)| self.offset >= it.visible_end.get();
        self.is_urgent() || !self.fetched.as_ref().is_ok_and(is_at_end)
    }

    pub(super) fn take_pending_sync(&mut self) -> Option<Watch> {
        self.fetched.as_mut().ok()?.1.pending_sync.take()
    }

    fn found(&self) -> Option<&Found> {
        Some(&self.fetched.as_ref().ok()?.1.found)
    }
}

fn is_unknown(code: ErrorCode) -> bool {
    matches!(code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID)
}

/// A response in the making.
pub(super) struct ResponseBuilder {
    response: FetchResponse,
    regions: Vec<Batches>,
    version: i16,
    isolation: Isolation,
    has_errors: bool,
}

impl ResponseBuilder {
    pub(super) fn new(session_id: i32, version: i16, isolation: Isolation) -> Self {
        let response = FetchResponse { session_id, ..Default::default() };
        Self { response, regions: Vec::new(), version, isolation, has_errors: false }
    }

    /// Takes the records out of `read`.
    pub(super) fn add(&mut self, read: &mut PartitionRead) {
        let PartitionKey { partition: partition_index, topic } = &read.key;
        let blank = PartitionResponse {
            partition_index: *partition_index,
            high_watermark: -1,
            ..Default::default()
        };
        let described = match &mut read.fetched {
            Ok((topic, fetched)) => self.describe(blank, topic, fetched),
            Err(code) if is_unknown(*code) => PartitionResponse { error_code: *code, ..blank },
            Err(code) => {
                self.has_errors = true;
                let error_code = for_old_clients(*code, self.version > 5);
                PartitionResponse { error_code, aborted_transactions: None, ..blank }
            }
        };
        let topics = &mut self.response.responses;
        match topics.last_mut().filter(|last| last.topic_id == topic.id && last.topic == topic.name)
        {
            Some(last) => last.partitions.push(described),
            None => topics.push(TopicResponse {
                topic: topic.name.clone(),
                topic_id: topic.id,
                partitions: vec![described],
            }),
        }
    }

    pub(super) fn send(
        mut self,
        responder: &Responder<FetchRequest>,
        partitions: &Partitions,
        listener: &str,
        throttle_ms: i32,
    ) -> Outcome {
        self.response.throttle_time_ms = throttle_ms;
        if self.has_errors && self.version >= 16 {
            self.add_leader_hints(partitions, listener);
        }
        responder.reply_around(&self.response, self.regions)
    }

    fn describe(
        &mut self,
        mut response: PartitionResponse,
        topic: &HostedTopic,
        fetched: &mut Fetched,
    ) -> PartitionResponse {
        response.high_watermark = fetched.high_watermark.get();
        response.last_stable_offset = fetched.last_stable_offset.get();
        response.log_start_offset = fetched.log_start.get();
        let aborted = fetched.aborted.iter().map(|it| AbortedTransaction {
            producer_id: it.producer().get(),
            first_offset: it.first_offset().get(),
        });
        response.aborted_transactions =
            (self.isolation == Isolation::Committed).then(|| aborted.collect());
        match mem::replace(&mut fetched.found, Found::Nothing) {
            Found::Nothing | Found::Cold => {}
            Found::Batches(batches) => {
                topic.traffic.count_out(batches.len());
                response.records = Some(Records::Detached(batches.len()));
                self.regions.push(batches);
            }
            Found::Diverged { epoch, end } => {
                response.diverging_epoch =
                    DivergingEpoch { epoch: epoch.get(), end_offset: end.get() };
            }
        }
        response
    }

    fn add_leader_hints(&mut self, partitions: &Partitions, listener: &str) {
        let image = partitions.image();
        let mut leaders = LeaderHints::new(&image);
        for topic in &mut self.response.responses {
            let known = image.topic_by_id(topic.topic_id);
            for answer in &mut topic.partitions {
                if let Some((leader_id, leader_epoch)) =
                    leaders.name(answer.error_code, known, answer.partition_index)
                {
                    answer.current_leader = CurrentLeader { leader_id, leader_epoch };
                }
            }
        }
        let describe = |(node_id, host, port, rack)| NodeEndpoint { node_id, host, port, rack };
        self.response.node_endpoints = leaders.endpoints(listener).map(describe).collect();
    }
}
