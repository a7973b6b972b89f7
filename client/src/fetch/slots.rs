//! Where each partition stands, and what has been fetched for the application to take. No I/O.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use ottla_protocol::fetch::PartitionResponse;
use ottla_protocol::{ErrorCode, TopicId};

use super::records::{Records, corrupt};
use super::survey::{Expected, survey};
use super::{Options, Place, Position};
use crate::pace::{Pace, Trouble};
use crate::{Endpoint, Error, ErrorKind, TopicPartition};

/// `T` is what the feed's owner keeps with each partition.
pub(crate) struct Slots<T> {
    pub(super) by_partition: BTreeMap<TopicPartition, Slot<T>>,
    pub(super) ready: VecDeque<Parcel<T>>,
    /// Of what is ready, and of the run that the application is in.
    pub(super) fetched_bytes: usize,
    versions: u64,
}

pub(super) struct Slot<T> {
    pub(super) tag: T,
    /// Changes whenever all that was fetched for it becomes void.
    pub(super) version: u64,
    /// Where the next fetch starts.
    pub(super) cursor: Place,
    /// Whether the last fetched batch ended at the cursor.
    is_at_boundary: bool,
    /// Where the application is, as of the last run that it finished.
    pub(super) position: Place,
    pub(super) stop: i64,
    /// Zero until it is known.
    pub(super) topic_id: TopicId,
    pub(super) is_paused: bool,
    /// The application has yet to hear that it was assigned.
    pub(super) is_held: bool,
    /// The application has yet to hear of its error.
    pub(super) is_blocked: bool,
    /// A request about it is under way.
    pub(super) is_asked: bool,
    pub(super) pace: Pace,
    pub(super) trouble: Trouble,
}

pub(super) enum Parcel<T> {
    Run(Run<T>),
    Error(TopicPartition, Error),
}

/// What one fetch brought of one partition.
pub(crate) struct Run<T> {
    pub(crate) tag: T,
    pub(crate) records: Records,
    pub(super) version: u64,
    pub(super) bytes: usize,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self {
            by_partition: BTreeMap::new(),
            ready: VecDeque::new(),
            fetched_bytes: 0,
            versions: 0,
        }
    }
}

impl<T> Slot<T> {
    pub(super) fn wants_records(&self) -> bool {
        let is_at_stop = matches!(self.cursor, Place::At(at) if at.offset >= self.stop);
        !(self.is_paused || self.is_held || self.is_blocked || is_at_stop)
    }
}

impl<T: Clone> Slots<T> {
    pub(super) fn add(
        &mut self,
        partition: TopicPartition,
        tag: T,
        place: Place,
        pace: Pace,
    ) -> &mut Slot<T> {
        self.versions += 1;
        let slot = Slot {
            tag,
            version: self.versions,
            cursor: place,
            is_at_boundary: false,
            position: place,
            stop: i64::MAX,
            topic_id: TopicId::ZERO,
            is_paused: false,
            is_held: false,
            is_blocked: false,
            is_asked: false,
            pace,
            trouble: Trouble::default(),
        };
        self.by_partition.entry(partition).insert_entry(slot).into_mut()
    }

    /// The slot that a request was about, unless it has been moved or removed since.
    pub(super) fn current(
        &mut self,
        partition: &TopicPartition,
        version: u64,
    ) -> Option<&mut Slot<T>> {
        self.by_partition.get_mut(partition).filter(|slot| slot.version == version)
    }

    /// Makes `partition` go on from `place`, or from where the application is.
    pub(super) fn restart(
        &mut self,
        partition: &TopicPartition,
        place: Option<Place>,
    ) -> Option<&mut Slot<T>> {
        self.discard(|other| other == partition);
        let slot = self.by_partition.get_mut(partition)?;
        self.versions += 1;
        slot.position = place.unwrap_or(slot.position);
        (slot.version, slot.cursor) = (self.versions, slot.position);
        (slot.is_blocked, slot.is_asked, slot.is_at_boundary) = (false, false, false);
        slot.trouble.clear();
        Some(slot)
    }

    pub(super) fn discard(&mut self, is_void: impl Fn(&TopicPartition) -> bool) {
        self.ready.retain(|parcel| match parcel {
            Parcel::Run(run) if is_void(run.records.partition()) => {
                self.fetched_bytes -= run.bytes;
                false
            }
            Parcel::Run(_) => true,
            Parcel::Error(partition, _) => !is_void(partition),
        });
    }

    /// Moves the cursor. The application follows once it has taken what was fetched before.
    pub(super) fn jump(&mut self, partition: &TopicPartition, to: Position, options: &Options) {
        self.deliver(partition, Bytes::new(), to..to, Vec::new(), options);
    }

    /// Fetching waits until the application has heard of it.
    pub(super) fn report(&mut self, partition: &TopicPartition, error: Error) {
        let Some(slot) = self.by_partition.get_mut(partition) else { return };
        slot.is_blocked = true;
        slot.pace.end(false);
        slot.trouble.clear();
        self.ready.push_back(Parcel::Error(partition.clone(), error));
    }

    /// The records at the cursor are gone, for the reason given.
    pub(super) fn out_of_range(
        &mut self,
        partition: &TopicPartition,
        error: Error,
        options: &Options,
    ) {
        match (options.reset, self.by_partition.get_mut(partition)) {
            (Some(start), Some(slot)) => {
                tracing::warn!("{error}; going on from {start:?}");
                (slot.cursor, slot.topic_id) = (Place::from(start), TopicId::ZERO);
                slot.is_at_boundary = false;
                slot.pace.end(false);
            }
            _ => self.report(partition, error),
        }
    }

    /// Takes a leader's answer to a fetch at the cursor. Tells whether the metadata is in doubt.
    pub(super) fn on_fetched(
        &mut self,
        partition: &TopicPartition,
        answer: PartitionResponse,
        from: &Endpoint,
        options: &Options,
    ) -> bool {
        let Some(slot) = self.by_partition.get_mut(partition) else { return false };
        let Place::At(at) = slot.cursor else { return false };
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
            slot.pace.end(false);
            slot.trouble.note(error.context(format_args!("partition {partition}")));
            return true;
        }
        slot.pace.end(true);
        slot.trouble.clear();

        if let end @ 0.. = answer.diverging_epoch.end_offset {
            let message = format!(
                "partition {partition} has lost its records from offset {end} on, which were read up to {offset}"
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
        let (is_boundary, high_watermark) = (slot.is_at_boundary, answer.high_watermark);
        match survey(&batches, Expected { offset, is_boundary, high_watermark }) {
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
        let Some(slot) = self.by_partition.get_mut(partition) else { return };
        (slot.cursor, slot.is_at_boundary) = (Place::At(span.end), !batches.is_empty());
        let bytes = batches.len() + size_of::<Run<T>>();
        let records =
            Records::new(partition.clone(), batches, span.start, slot.stop, aborted, options);
        self.fetched_bytes += bytes;
        self.ready.push_back(Parcel::Run(Run {
            tag: slot.tag.clone(),
            records,
            version: slot.version,
            bytes,
        }));
    }
}
