//! Each partition's position and state, and the completed fetches that wait for the application. No
//! I/O.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use ottla_protocol::fetch::PartitionResponse;
use ottla_protocol::{ErrorCode, TopicId};

use super::records::{Records, corrupt};
use super::validation::{Expected, valid_prefix};
use super::{FetchPosition, Options, Position};
use crate::background::{LastError, RetryBackoff};
use crate::{Endpoint, Error, ErrorKind, TopicPartition};

/// `T` is the tag that the reader or the consumer keeps with each partition.
pub(crate) struct Subscriptions<T> {
    pub(super) by_partition: BTreeMap<TopicPartition, PartitionState<T>>,
    pub(super) ready: VecDeque<Fetched<T>>,
    /// The bytes in `ready`, and in the fetch that the application is reading.
    pub(super) fetched_bytes: usize,
    versions: u64,
}

pub(super) struct PartitionState<T> {
    pub(super) tag: T,
    /// Changes whenever all that was fetched for it becomes void.
    pub(super) version: u64,
    /// Where the next fetch starts.
    pub(super) cursor: FetchPosition,
    /// Whether the last fetched batch ended at the cursor.
    is_at_boundary: bool,
    /// Where the application is, as of the last completed fetch that it finished.
    pub(super) position: FetchPosition,
    pub(super) stop: i64,
    /// Zero until it is known.
    pub(super) topic_id: TopicId,
    pub(super) is_paused: bool,
    /// The application has yet to hear that it was assigned.
    pub(super) awaits_assigned_event: bool,
    /// The application has yet to hear of its error.
    pub(super) has_pending_error: bool,
    /// A request about it is under way.
    pub(super) is_in_flight: bool,
    pub(super) backoff: RetryBackoff,
    pub(super) last_error: LastError,
}

pub(super) enum Fetched<T> {
    Records(CompletedFetch<T>),
    Error(TopicPartition, Error),
}

/// What one fetch brought of one partition.
pub(crate) struct CompletedFetch<T> {
    pub(crate) tag: T,
    pub(crate) records: Records,
    pub(super) version: u64,
    pub(super) bytes: usize,
}

impl<T> Default for Subscriptions<T> {
    fn default() -> Self {
        Self {
            by_partition: BTreeMap::new(),
            ready: VecDeque::new(),
            fetched_bytes: 0,
            versions: 0,
        }
    }
}

impl<T> PartitionState<T> {
    pub(super) fn wants_records(&self) -> bool {
        let is_at_stop = matches!(self.cursor, FetchPosition::At(at) if at.offset >= self.stop);
        !(self.is_paused || self.awaits_assigned_event || self.has_pending_error || is_at_stop)
    }
}

impl<T: Clone> Subscriptions<T> {
    pub(super) fn add(
        &mut self,
        partition: TopicPartition,
        tag: T,
        place: FetchPosition,
        backoff: RetryBackoff,
    ) -> &mut PartitionState<T> {
        self.versions += 1;
        let state = PartitionState {
            tag,
            version: self.versions,
            cursor: place,
            is_at_boundary: false,
            position: place,
            stop: i64::MAX,
            topic_id: TopicId::ZERO,
            is_paused: false,
            awaits_assigned_event: false,
            has_pending_error: false,
            is_in_flight: false,
            backoff,
            last_error: LastError::default(),
        };
        self.by_partition.entry(partition).insert_entry(state).into_mut()
    }

    /// The partition's state, unless a seek or a revocation has changed its version since the
    /// request.
    pub(super) fn current(
        &mut self,
        partition: &TopicPartition,
        version: u64,
    ) -> Option<&mut PartitionState<T>> {
        self.by_partition.get_mut(partition).filter(|state| state.version == version)
    }

    /// Makes `partition` go on from `place`, or from where the application is.
    pub(super) fn restart(
        &mut self,
        partition: &TopicPartition,
        place: Option<FetchPosition>,
    ) -> Option<&mut PartitionState<T>> {
        self.discard(|other| other == partition);
        let state = self.by_partition.get_mut(partition)?;
        self.versions += 1;
        state.position = place.unwrap_or(state.position);
        (state.version, state.cursor) = (self.versions, state.position);
        (state.has_pending_error, state.is_in_flight, state.is_at_boundary) = (false, false, false);
        state.last_error.clear();
        Some(state)
    }

    pub(super) fn discard(&mut self, is_discarded: impl Fn(&TopicPartition) -> bool) {
        self.ready.retain(|fetched| match fetched {
            Fetched::Records(fetch) if is_discarded(fetch.records.partition()) => {
                self.fetched_bytes -= fetch.bytes;
                false
            }
            Fetched::Records(_) => true,
            Fetched::Error(partition, _) => !is_discarded(partition),
        });
    }

    /// Moves the cursor. The application follows once it has taken what was fetched before.
    pub(super) fn jump(&mut self, partition: &TopicPartition, to: Position, options: &Options) {
        self.deliver(partition, Bytes::new(), to..to, Vec::new(), options);
    }

    /// Queues an error. The partition is not fetched until the application has taken it.
    pub(super) fn report(&mut self, partition: &TopicPartition, error: Error) {
        let Some(state) = self.by_partition.get_mut(partition) else { return };
        state.has_pending_error = true;
        state.backoff.end(false);
        state.last_error.clear();
        self.ready.push_back(Fetched::Error(partition.clone(), error));
    }

    /// The records at the cursor are gone, for the reason given.
    pub(super) fn out_of_range(
        &mut self,
        partition: &TopicPartition,
        error: Error,
        options: &Options,
    ) {
        match (options.reset, self.by_partition.get_mut(partition)) {
            (Some(start), Some(state)) => {
                tracing::warn!("{error}; going on from {start:?}");
                (state.cursor, state.topic_id) = (FetchPosition::from(start), TopicId::ZERO);
                state.is_at_boundary = false;
                state.backoff.end(false);
            }
            _ => self.report(partition, error),
        }
    }

    /// Takes a leader's response to a fetch at the cursor. Returns whether to refresh the metadata.
    pub(super) fn on_fetched(
        &mut self,
        partition: &TopicPartition,
        answer: PartitionResponse,
        from: &Endpoint,
        options: &Options,
    ) -> bool {
        let Some(state) = self.by_partition.get_mut(partition) else { return false };
        let FetchPosition::At(at) = state.cursor else { return false };
        let offset = at.offset;
        if let Err(error) = Error::check(answer.error_code, None).map_err(|error| error.at(from)) {
            if answer.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
                let error =
                    error.context(format_args!("partition {partition} has no offset {offset}"));
                self.out_of_range(partition, error, options);
                return false;
            }
            if answer.error_code == ErrorCode::CORRUPT_MESSAGE {
                let place = format_args!("partition {partition} cannot be read at offset {offset}");
                self.report(partition, error.context(place));
                return true;
            }
            state.backoff.end(false);
            state.last_error.note(error.context(format_args!("partition {partition}")));
            return true;
        }
        state.backoff.end(true);
        state.last_error.clear();

        if let end @ 0.. = answer.diverging_epoch.end_offset {
            let message = format!(
                "partition {partition} has lost its records from offset {end} on, which \
                 were read up to {offset}"
            );
            if end < offset && options.reset.is_none() {
                self.report(partition, Error::new(ErrorKind::OffsetOutOfRange, message).at(from));
            } else {
                self.jump(partition, Position::new(end.min(offset)), options);
            }
            return false;
        }
        let Some(ottla_protocol::Records::Bytes(mut batches)) = answer.records else {
            return false;
        };
        let (is_boundary, high_watermark) = (state.is_at_boundary, answer.high_watermark);
        match valid_prefix(&batches, Expected { offset, is_boundary, high_watermark }) {
            Ok(Some((len, end))) => {
                batches.truncate(len);
                let aborted = answer.aborted_transactions.filter(|_| options.read_committed);
                self.deliver(partition, batches, at..end, aborted.unwrap_or_default(), options);
            }
            Ok(None) => {}
            Err(error) => self.report(partition, corrupt(partition, offset, error).at(from)),
        }
        false
    }

    fn deliver(
        &mut self,
        partition: &TopicPartition,
        batches: Bytes,
        span: std::ops::Range<Position>,
        aborted: Vec<ottla_protocol::fetch::AbortedTransaction>,
        options: &Options,
    ) {
        let Some(state) = self.by_partition.get_mut(partition) else { return };
        (state.cursor, state.is_at_boundary) = (FetchPosition::At(span.end), !batches.is_empty());
        let bytes = batches.len() + size_of::<CompletedFetch<T>>();
        let records =
            Records::new(partition.clone(), batches, span.start, state.stop, aborted, options);
        self.fetched_bytes += bytes;
        self.ready.push_back(Fetched::Records(CompletedFetch {
            tag: state.tag.clone(),
            records,
            version: state.version,
            bytes,
        }));
    }
}
