//! The 61 bytes that open a batch. All integers are big-endian.

use std::fmt;
use std::ops::Range;

use crc_fast::{CrcAlgorithm, Digest};

use crate::{BatchError, Compression, LeaderEpoch, Offset, ProducerId};

// Where each field starts.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CHECKSUM: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

// The bits of the attributes.
const CODEC: u16 = 0b111;
const LOG_APPEND_TIME: u16 = 1 << 3;
const TRANSACTIONAL: u16 = 1 << 4;
const CONTROL: u16 = 1 << 5;
const DELETE_HORIZON: u16 = 1 << 6;

/// The base offset and the length itself, which the length does not count.
const PREFIX_LEN: usize = LEADER_EPOCH;
/// The length of the smallest message of the oldest format.
const MIN_OLD_LENGTH: i32 = 14;

/// The largest batch that the format can describe, and Java can hold.
pub(crate) const MAX_BATCH_BYTES: usize = i32::MAX as usize;
/// The timestamp of a record that has none.
pub(crate) const NO_TIMESTAMP: i64 = -1;

/// Whose clock a batch's timestamps come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimestampType {
    /// The producer gave each record its time.
    CreateTime,
    /// The broker gave the whole batch the time of its arrival.
    LogAppendTime,
}

/// The header of a batch, copied out of it.
///
/// Its format is v2, its codec is known, and its size and offsets are in range. That says nothing
/// of the records, nor of the checksum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader([u8; Self::LEN]);

impl BatchHeader {
    /// The size of a header in bytes.
    pub const LEN: usize = 61;

    /// Reads the header at the start of `bytes`, which need not hold the rest of the batch.
    ///
    /// # Errors
    /// Fewer than [`LEN`](Self::LEN) bytes always give [`BatchError::Incomplete`]. Otherwise, if
    /// the format is not v2, the codec is unknown, or the length or the offsets are out of range.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let header = Self::unchecked(bytes)?;
        framed_size(bytes)?;
        header.check_fields()?;
        Ok(header)
    }

    /// Copies a header that may not leave the crate before [`framed_size`] and
    /// [`check_fields`](Self::check_fields) have passed it.
    pub(crate) fn unchecked(bytes: &[u8]) -> Result<Self, BatchError> {
        match bytes.first_chunk() {
            Some(header) => Ok(Self(*header)),
            None => Err(BatchError::Incomplete { needed: Self::LEN, available: bytes.len() }),
        }
    }

    pub(crate) fn check_fields(&self) -> Result<(), BatchError> {
        let codec = (self.attributes() & CODEC) as u8;
        Compression::from_id(codec).ok_or(BatchError::UnknownCompression(codec))?;
        let (base, last_delta) = (self.base_offset().get(), self.last_offset_delta());
        if last_delta < 0 || base.checked_add(i64::from(last_delta) + 1).is_none() {
            return Err(BatchError::OffsetRange { base, last_delta });
        }
        Ok(())
    }

    /// A header for `count` records at offset 0, which still needs [`seal`](Self::seal).
    pub(crate) fn new(count: i32, base_timestamp: i64, producer: Option<ProducerStamp>) -> Self {
        let (id, epoch, sequence) =
            producer.map_or((-1, -1, -1), |p| (p.id.get(), p.epoch, p.first_sequence));
        let mut header = Self([0; Self::LEN]);
        header.set(LEADER_EPOCH, (-1_i32).to_be_bytes());
        header.set(MAGIC, [2]);
        header.set(LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
        header.set(BASE_TIMESTAMP, base_timestamp.to_be_bytes());
        header.set(PRODUCER_ID, id.to_be_bytes());
        header.set(PRODUCER_EPOCH, epoch.to_be_bytes());
        header.set(BASE_SEQUENCE, sequence.to_be_bytes());
        header.set(RECORD_COUNT, count.to_be_bytes());
        header
    }

    /// The header as it appears on disk and on the wire.
    pub fn as_bytes(&self) -> &[u8; Self::LEN] {
        &self.0
    }

    /// The first offset that the batch covers.
    pub fn base_offset(&self) -> Offset {
        Offset::new(i64::from_be_bytes(self.get(BASE_OFFSET)))
    }

    /// The last offset that the batch covers, even if compaction has removed that record.
    pub fn last_offset(&self) -> Offset {
        self.base_offset() + i64::from(self.last_offset_delta())
    }

    /// The offset that follows the batch.
    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// The size of the whole batch in bytes, header included.
    pub fn size(&self) -> usize {
        PREFIX_LEN + u32::from_be_bytes(self.get(LENGTH)) as usize
    }

    /// The leadership in which the batch was appended. Meaningless until it has been.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch::new(i32::from_be_bytes(self.get(LEADER_EPOCH)))
    }

    /// The latest time of any record, in milliseconds since 1970, or -1 if none has a time.
    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.get(MAX_TIMESTAMP))
    }

    /// Whose clock the timestamps come from.
    pub fn timestamp_type(&self) -> TimestampType {
        match self.attributes() & LOG_APPEND_TIME {
            0 => TimestampType::CreateTime,
            _ => TimestampType::LogAppendTime,
        }
    }

    /// The codec of the records.
    pub fn compression(&self) -> Compression {
        Compression::from_id((self.attributes() & CODEC) as u8).expect("parsing checked the codec")
    }

    /// The number of records that the batch claims to hold.
    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.get(RECORD_COUNT))
    }

    /// Whether the batch is part of a transaction.
    pub fn is_transactional(&self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    /// Whether the batch holds a marker of the broker's instead of an application's records.
    pub fn is_control(&self) -> bool {
        self.attributes() & CONTROL != 0
    }

    /// The time from which compaction may drop the batch's tombstones, once it has set one. In
    /// milliseconds since 1970.
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes() & DELETE_HORIZON != 0).then(|| self.base_timestamp())
    }

    /// Which idempotent producer wrote the batch. `None` if the id is -1, or any other negative.
    pub fn producer(&self) -> Option<ProducerStamp> {
        let id = i64::from_be_bytes(self.get(PRODUCER_ID));
        (id >= 0).then(|| ProducerStamp {
            id: ProducerId::new(id),
            epoch: i16::from_be_bytes(self.get(PRODUCER_EPOCH)),
            first_sequence: i32::from_be_bytes(self.get(BASE_SEQUENCE)),
            last_delta: self.last_offset_delta(),
        })
    }

    /// The header of the same batch at its place in a log. The checksum covers neither field, so
    /// it stays right.
    ///
    /// # Panics
    ///
    /// If the offset after the batch would not fit 63 bits.
    #[must_use]
    pub fn placed_at(mut self, base_offset: Offset, leader_epoch: LeaderEpoch) -> Self {
        let offsets = i64::from(self.last_offset_delta()) + 1;
        assert!(base_offset.get().checked_add(offsets).is_some(), "the log is out of offsets");
        self.set(BASE_OFFSET, base_offset.get().to_be_bytes());
        self.set(LEADER_EPOCH, leader_epoch.get().to_be_bytes());
        self
    }

    /// A whole batch that takes up `offsets`, or as many as one batch can, and holds no record.
    ///
    /// # Panics
    ///
    /// If `offsets` is empty.
    pub fn filler(offsets: Range<Offset>, leader_epoch: LeaderEpoch) -> Self {
        assert!(!offsets.is_empty(), "a batch has at least one offset");
        let count = i32::try_from(offsets.end - offsets.start).unwrap_or(i32::MAX);
        let mut header = Self::new(count, NO_TIMESTAMP, None);
        header.set(MAX_TIMESTAMP, NO_TIMESTAMP.to_be_bytes());
        header.set(RECORD_COUNT, 0_i32.to_be_bytes());
        header.seal(&[]);
        header.placed_at(offsets.start, leader_epoch)
    }

    /// The same [filler](Self::filler), in the place of a producer's batch whose records are gone.
    /// A log that replays it learns the producer's sequence.
    #[must_use]
    pub fn standing_for(mut self, producer: ProducerId, epoch: i16, first_sequence: i32) -> Self {
        self.set(PRODUCER_ID, producer.get().to_be_bytes());
        self.set(PRODUCER_EPOCH, epoch.to_be_bytes());
        self.set(BASE_SEQUENCE, first_sequence.to_be_bytes());
        self.seal(&[]);
        self
    }

    /// Whether the batch says nothing but that its offsets are taken.
    pub fn is_filler(&self) -> bool {
        self.record_count() == 0 && self.producer().is_none() && !self.is_control()
    }

    pub(crate) fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.get(LAST_OFFSET_DELTA))
    }

    pub(crate) fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.get(BASE_TIMESTAMP))
    }

    /// Sets the fields that a broker decides, and clears every flag that is not a producer's to
    /// set. If that changes anything, the header needs [`seal`](Self::seal).
    pub(crate) fn stamped(mut self, codec: Compression, clock: TimestampType, max: i64) -> Self {
        let clock = match clock {
            TimestampType::CreateTime => 0,
            TimestampType::LogAppendTime => LOG_APPEND_TIME,
        };
        let attributes = (self.attributes() & TRANSACTIONAL) | clock | u16::from(codec.id());
        self.set(ATTRIBUTES, attributes.to_be_bytes());
        self.set(MAX_TIMESTAMP, max.to_be_bytes());
        self
    }

    /// The same header, as part of a transaction. It needs [`seal`](Self::seal).
    pub(crate) fn transacting(mut self) -> Self {
        self.set(ATTRIBUTES, (self.attributes() | TRANSACTIONAL).to_be_bytes());
        self
    }

    /// The same header, for a marker. It needs [`seal`](Self::seal).
    pub(crate) fn controlling(mut self) -> Self {
        self.set(ATTRIBUTES, (self.attributes() | CONTROL).to_be_bytes());
        self
    }

    /// Describes what is left of the records of `original`, whose control flag it takes back.
    pub(crate) fn recounted(
        mut self,
        original: &Self,
        count: i32,
        base_timestamp: i64,
        base_is_horizon: bool,
    ) -> Self {
        let horizon = if base_is_horizon { DELETE_HORIZON } else { 0 };
        let attributes = self.attributes() | (original.attributes() & CONTROL) | horizon;
        self.set(ATTRIBUTES, attributes.to_be_bytes());
        self.set(BASE_TIMESTAMP, base_timestamp.to_be_bytes());
        self.set(RECORD_COUNT, count.to_be_bytes());
        self
    }

    /// Sets the length and the checksum for `body`, which must fit the format.
    pub(crate) fn seal(&mut self, body: &[u8]) {
        let length = i32::try_from(Self::LEN - PREFIX_LEN + body.len());
        self.set(LENGTH, length.expect("the size was checked").to_be_bytes());
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.0[ATTRIBUTES..]);
        digest.update(body);
        self.set(CHECKSUM, (digest.finalize() as u32).to_be_bytes());
    }

    /// Checks the checksum against `batch`, the whole batch that this header opens.
    pub(crate) fn verify_checksum(&self, batch: &[u8]) -> Result<(), BatchError> {
        let stored = u32::from_be_bytes(self.get(CHECKSUM));
        let computed = crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]);
        if stored == computed { Ok(()) } else { Err(BatchError::Checksum { stored, computed }) }
    }

    fn attributes(&self) -> u16 {
        u16::from_be_bytes(self.get(ATTRIBUTES))
    }

    #[inline(always)]
    fn get<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("a field lies within the header")
    }

    fn set<const N: usize>(&mut self, at: usize, value: [u8; N]) {
        self.0[at..at + N].copy_from_slice(&value);
    }
}

/// The size that the v2 batch at the start of `bytes` claims.
///
/// Every format keeps its length and magic in the same places, so this recognises an old message
/// even if it is shorter than a header.
pub(crate) fn framed_size(bytes: &[u8]) -> Result<usize, BatchError> {
    let Some(&[.., a, b, c, d, _, _, _, _, magic]) = bytes.first_chunk::<{ MAGIC + 1 }>() else {
        return Err(BatchError::Incomplete { needed: BatchHeader::LEN, available: bytes.len() });
    };
    let length = i32::from_be_bytes([a, b, c, d]);
    if length < MIN_OLD_LENGTH {
        return Err(BatchError::Length(length));
    }
    let size = PREFIX_LEN + length as usize;
    match magic as i8 {
        2 if (BatchHeader::LEN..=MAX_BATCH_BYTES).contains(&size) => Ok(size),
        2 => Err(BatchError::Length(length)),
        old @ (0 | 1) => Err(BatchError::OldFormat(old)),
        unknown => Err(BatchError::UnknownFormat(unknown)),
    }
}

impl fmt::Debug for BatchHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchHeader")
            .field("offsets", &(self.base_offset().get()..=self.last_offset().get()))
            .field("size", &self.size())
            .field("leader_epoch", &self.leader_epoch().get())
            .field("attributes", &format_args!("{:#06x}", self.attributes()))
            .field("max_timestamp", &self.max_timestamp())
            .field("producer", &self.producer())
            .field("record_count", &self.record_count())
            .finish_non_exhaustive()
    }
}

/// What an idempotent producer puts on a batch, so that a log can recognise it when sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    id: ProducerId,
    epoch: i16,
    first_sequence: i32,
    last_delta: i32,
}

impl ProducerStamp {
    pub(crate) fn new(id: ProducerId, epoch: i16, first_sequence: i32) -> Self {
        Self { id, epoch, first_sequence, last_delta: 0 }
    }

    /// The producer.
    pub fn id(&self) -> ProducerId {
        self.id
    }

    /// The producer's incarnation. A higher one fences the lower ones.
    pub fn epoch(&self) -> i16 {
        self.epoch
    }

    /// The sequence number of the first record, or -1 in a batch that a broker made.
    pub fn first_sequence(&self) -> i32 {
        self.first_sequence
    }

    /// The sequence number of the last record, or -1 likewise. After `i32::MAX` comes 0.
    pub fn last_sequence(&self) -> i32 {
        if self.first_sequence < 0 {
            return -1;
        }
        self.first_sequence.wrapping_add(self.last_delta) & i32::MAX
    }
}
