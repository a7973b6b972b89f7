//! What `read_committed` consumers may see: the last stable offset (LSO), and the aborted
//! transactions that they must leave out.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, BufMut, TryGetError};

use super::{Log, Region};
use crate::disk::Blocking;
use crate::error::Result;
use crate::segment::{LOOKUP_WINDOW, Span};
use crate::{AbortedTxn, Offset, ProducerId, ProducerState};

/// The transactions whose markers are in the log but not yet committed, each from its first offset
/// to its marker's. Both rise: one that began later and ends sooner than another holds nobody back.
#[derive(Clone, Debug, Default)]
pub(super) struct UnreplicatedTxns(VecDeque<Range<Offset>>);

impl UnreplicatedTxns {
    pub(super) fn push(&mut self, ended: Range<Offset>) {
        while self.0.pop_back_if(|last| last.start >= ended.start).is_some() {}
        self.0.push_back(ended);
    }

    pub(super) fn commit(&mut self, committed: Offset) {
        while self.0.pop_front_if(|oldest| oldest.end < committed).is_some() {}
    }

    /// A transaction that loses its marker is open again, and so holds back all that it did.
    pub(super) fn truncate_from(&mut self, offset: Offset) {
        self.0.retain(|ended| ended.end < offset);
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        self.0.iter().flat_map(|it| [it.start, it.end]).for_each(|it| out.put_i64(it.get()));
    }

    pub(super) fn decode(input: &mut &[u8]) -> Result<Self, TryGetError> {
        let count = input.try_get_u32()?;
        let mut offset = || input.try_get_i64().map(Offset::new);
        (0..count).map(|_| Ok(offset()?..offset()?)).collect::<Result<_, _>>().map(Self)
    }
}

/// A search for aborted transactions that no longer needs the log.
#[derive(Clone, Debug)]
pub struct AbortSearch {
    offsets: Range<Offset>,
    /// The segments that the region may lie in, if there is anything to find.
    readable: Vec<Span>,
    /// The segments that hold the abort markers.
    spans: Vec<Span>,
    /// The log does not know of the transactions in these.
    unread: Vec<Range<Offset>>,
}

impl Log {
    /// Kafka's last stable offset: every transaction below it has a marker, and that is committed.
    /// It lies from the start offset to the committed offset.
    #[doc(alias("LSO", "last_stable_offset"))]
    pub fn stable_offset(&self) -> Offset {
        let unreplicated_txns = self.unreplicated_txns.0.front().map(|ended| ended.start);
        let held = self.producers.first_open().into_iter().chain(unreplicated_txns);
        let held = held.chain(self.unread().filter_map(|unread| unread.transactions_from));
        held.fold(self.committed, Offset::min).max(self.start)
    }

    /// Prepares to find the aborted transactions for a [read](Self::read_from) with the same
    /// arguments, made before the log changes. `bound` should not pass the stable offset.
    pub fn search_aborts(&self, offset: Offset, bound: Offset) -> AbortSearch {
        let from = offset.clamp(self.start, self.end_offset());
        let readable = self.spans_to_read(from);
        let offsets = offset..bound.min(readable[readable.len() - 1].extent.end);
        let later = self.spans[self.span_index(from)..].iter().filter(|_| !offsets.is_empty());
        let spans = Vec::from_iter(later.filter(|span| span.aborts_any_of(&offsets)).cloned());
        let readable = if spans.is_empty() { Vec::new() } else { readable.to_vec() };
        AbortSearch { offsets, readable, spans, unread: self.unread_offsets() }
    }

    /// What it remembers of a producer. One with an open transaction is never forgotten.
    pub fn producer(&self, id: ProducerId) -> Option<ProducerState> {
        self.producers.get(id)
    }

    /// All that it remembers, in the order of their ids.
    pub fn producers(&self) -> impl Iterator<Item = ProducerState> {
        self.producers.iter()
    }

    /// Whether a batch or a marker of the producer may have been appended since the log ended at
    /// `offset`. It errs only towards true, and only about a producer that it does not remember.
    pub fn may_have_heard_from(&self, id: ProducerId, offset: Offset) -> bool {
        self.producers.may_have_written(id, offset)
    }
}

impl AbortSearch {
    /// The aborted transactions that have records in `region`, which that read gave. Those of up
    /// to an index interval past it may be among them. Blocks, or refuses to, as
    /// [`Read::region`](crate::Read::region) does.
    ///
    /// # Errors
    /// `Damaged` if it has a batch of a transaction among the [unread](Log::unread_offsets) offsets.
    pub fn within(&self, region: &Region, blocking: Blocking) -> Result<Vec<AbortedTxn>> {
        self.check_unread(region, blocking)?;
        let span = self.readable.iter().find(|span| span.extent.end == region.segment_end);
        let Some(Span { segment, extent }) = span else { return Ok(Vec::new()) };
        let region_end = region.position() + region.len() as u64;
        let next =
            segment.look_up(extent, blocking, |index| index.ceiling_by_position(region_end))?;
        let end = next.map_or(extent.end, |next| next.last_offset).min(self.offsets.end);
        find_aborts(&self.spans, self.offsets.start..end, blocking)
    }

    /// A range can be read as soon as it is healed, but only a rescan tells how a transaction in
    /// it has ended, or that it has not.
    fn check_unread(&self, region: &Region, blocking: Blocking) -> Result<()> {
        let (from, end) = (region.start.boundary(), region.position() + region.len() as u64);
        if !self.unread.iter().any(|it| it.end > from.offset && it.start < region.segment_end) {
            return Ok(());
        }
        let mut cursor = region.start.fork(from, LOOKUP_WINDOW, blocking);
        while cursor.position() < end
            && let Some(header) = cursor.header()?
        {
            let is_unread = self.unread.iter().any(|it| it.contains(&header.base_offset()));
            if is_unread && header.is_transactional() {
                return Err(cursor.flaw("a transaction waits for the log to be rescanned"));
            }
            cursor.skip(&header);
        }
        Ok(())
    }
}

/// The transactions that `spans` abort and that reach into `offsets`.
pub(super) fn find_aborts(
    spans: &[Span],
    offsets: Range<Offset>,
    blocking: Blocking,
) -> Result<Vec<AbortedTxn>> {
    let mut found = Vec::new();
    for Span { segment, extent } in spans.iter().filter(|span| span.aborts_any_of(&offsets)) {
        found.extend(segment.look_up(extent, blocking, |index| index.aborts_within(&offsets))?);
    }
    Ok(found)
}
