//! The batches that must stand in for missing ones, so that a replay of the log still arrives at
//! its true transactions and producers. Pure.
//!
//! Without its marker, a transaction would never end on a new replica, or would share the fate of
//! its producer's next one. Without its last batch, a producer would be out of sequence there.
//! The transaction index and the producer snapshots on either side of the segment tell enough to
//! make both again: a transaction that is neither aborted nor still open was committed.
//!
//! They know nothing of the batches that recovery could not read. A transaction whose end may be
//! lost among those is aborted.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use ottla_record::{BatchHeader, Decision, Marker};

use super::overlaps;
use super::remains::Remains;
use crate::producers::ProducerTable;
use crate::{AbortedTxn, LeaderEpoch, Offset, ProducerId};

/// A batch that has yet to be given its leader epoch.
#[derive(Clone, Debug)]
pub(super) enum StandIn {
    Marker { producer: ProducerId, epoch: i16, marker: Marker },
    LastBatch { producer: ProducerId, epoch: i16, first_sequence: i32, end: Offset },
}

/// It is shown the batches and the gaps of a segment, in order.
#[derive(Debug)]
pub(super) struct StandIns {
    /// What is known to have happened, and has not been passed yet.
    events: VecDeque<(Offset, Event)>,
    open: BTreeMap<ProducerId, OpenTxn>,
    open_at_end: Vec<ProducerId>,
    /// The missing offsets that a marker may still take.
    free: Vec<Range<Offset>>,
    /// If the transaction index is damaged, how many of its entries no marker has accounted for.
    unknown_aborts: Option<u32>,
    chosen: BTreeMap<Offset, StandIn>,
    /// The chosen markers that are commits only because the transaction index does not have them.
    undecided: Vec<Offset>,
    /// The offsets that recovery could not read.
    unread: Vec<Range<Offset>>,
    /// Illegible offsets that are too few to abort all that they may have ended.
    too_few: Option<Range<Offset>>,
}

#[derive(Debug)]
enum Event {
    Begins(ProducerId),
    Aborts(ProducerId),
    /// The batch here is known well enough to be made again.
    Was(StandIn),
    /// The batches from here to this offset are missing, and may have been any markers.
    IllegibleUntil(Offset),
}

#[derive(Debug)]
struct OpenTxn {
    since: Offset,
    /// Its marker lies at or past this offset.
    end: Offset,
    epoch: i16,
    coordinator_epoch: i32,
    /// Whether the log has read any of its batches, without which it has not noted its end.
    is_known: bool,
}

impl StandIns {
    /// `aborts` is the segment's transaction index, or if that is damaged the number of its entries.
    pub(super) fn new(
        base: Offset,
        [at_base, at_end]: [&ProducerTable; 2],
        aborts: Result<Vec<AbortedTxn>, u32>,
        Remains { markers, illegible }: Remains,
        unread: Vec<Range<Offset>>,
    ) -> Self {
        let mut events = Vec::from_iter(markers.into_iter().map(|(at, it)| (at, Event::Was(it))));
        for abort in aborts.iter().flatten() {
            events.push((abort.first, Event::Begins(abort.producer)));
            events.push((abort.marker, Event::Aborts(abort.producer)));
        }
        events.extend(at_end.iter().filter_map(|it| Some((it.open_since?, Event::Begins(it.id)))));
        for (state, offsets, first_sequence) in at_end.last_batches() {
            let (producer, epoch, end) = (state.id, state.epoch, offsets.end);
            let stand_in = StandIn::LastBatch { producer, epoch, first_sequence, end };
            events.push((offsets.start, Event::Was(stand_in)));
        }
        events.extend(illegible.iter().map(|it| (it.start, Event::IllegibleUntil(it.end))));
        events.retain(|&(offset, _)| offset >= base);
        events.sort_by_key(|&(offset, _)| offset);
        let open = at_base.iter().filter_map(|it| {
            let (epoch, coordinator_epoch) = (it.epoch, it.coordinator_epoch);
            let since = it.open_since?;
            Some((it.id, OpenTxn { since, end: base, epoch, coordinator_epoch, is_known: true }))
        });
        Self {
            events: events.into(),
            open: open.collect(),
            open_at_end: at_end.iter().filter_map(|it| it.open_since.map(|_| it.id)).collect(),
            free: Vec::new(),
            unknown_aborts: aborts.err(),
            chosen: BTreeMap::new(),
            undecided: Vec::new(),
            unread,
            too_few: None,
        }
    }

    fn on_gap(&mut self, offsets: Range<Offset>) {
        if offsets.is_empty() {
            return;
        }
        if self.open.is_empty() {
            self.free.clear();
        }
        self.free.push(offsets.clone());
        while let Some((offset, event)) = self.events.pop_front_if(|it| it.0 < offsets.end) {
            match event {
                Event::Begins(producer) => self.end_earlier_txn(producer, offset),
                Event::Aborts(producer) => {
                    if let Some(txn) = self.open.remove(&producer) {
                        self.choose(offset, txn.marker(producer, Decision::Abort));
                    }
                }
                Event::Was(stand_in) => {
                    match stand_in {
                        StandIn::Marker { producer, .. } => drop(self.open.remove(&producer)),
                        // A later marker with an older epoch would have the batch forgotten.
                        StandIn::LastBatch { producer, epoch, .. } => {
                            self.open.entry(producer).and_modify(|txn| txn.epoch = epoch);
                        }
                    }
                    self.choose(offset, stand_in);
                }
                Event::IllegibleUntil(end) => self.abort_any_ended_in(offset..end),
            }
        }
    }

    /// Takes in a batch, before which all from the offset `from` on is missing.
    pub(super) fn on_batch_after(
        &mut self,
        from: Offset,
        header: &BatchHeader,
        marker: Option<Marker>,
    ) {
        let (since, end) = (header.base_offset(), header.next_offset());
        self.on_gap(from..since);
        let mut is_indexed = false;
        while let Some((offset, event)) = self.events.pop_front_if(|it| it.0 < end) {
            match event {
                Event::Begins(producer) => self.end_earlier_txn(producer, offset),
                Event::Aborts(_) => is_indexed = true,
                Event::Was(_) | Event::IllegibleUntil(_) => {}
            }
        }
        let Some(stamp) = header.producer().filter(|_| header.is_transactional()) else { return };
        let was_read = !overlaps(&self.unread, &(since..end));
        if let Some(marker) = marker {
            let is_abort = marker.decision() == Decision::Abort;
            match &mut self.unknown_aborts {
                // It aborted nothing, so what seems to be open had been committed.
                None if is_abort && was_read && !is_indexed => {
                    self.end_earlier_txn(stamp.id(), since)
                }
                Some(count) if is_abort && self.open.contains_key(&stamp.id()) => {
                    *count = count.saturating_sub(1);
                }
                _ => {}
            }
            self.open.remove(&stamp.id());
        } else if !header.is_control() {
            let epoch = stamp.epoch();
            let new = OpenTxn { since, end, epoch, coordinator_epoch: -1, is_known: false };
            let txn = self.open.entry(stamp.id()).or_insert(new);
            (txn.end, txn.epoch) = (end, epoch);
            txn.is_known |= was_read;
        }
    }

    /// The stand-ins by their offsets, for a segment that ends with `gap`, which may be empty. Fails
    /// with the offsets that are too few for those that they need.
    pub(super) fn finish(
        mut self,
        gap: Range<Offset>,
    ) -> Result<BTreeMap<Offset, StandIn>, Range<Offset>> {
        let end = gap.end;
        self.on_gap(gap);
        let is_over = |producer: &&ProducerId| self.open_at_end.binary_search(producer).is_err();
        for producer in Vec::from_iter(self.open.keys().filter(is_over).copied()) {
            self.end_earlier_txn(producer, end);
        }
        // Better to hide records that were committed than to show any that were aborted.
        for offset in self.undecided.iter().filter(|_| self.unknown_aborts > Some(0)) {
            if let Some(StandIn::Marker { marker, .. }) = self.chosen.get_mut(offset) {
                *marker = Marker::new(Decision::Abort, marker.coordinator_epoch());
            }
        }
        self.too_few.map_or(Ok(self.chosen), Err)
    }

    /// Aborts the open transactions of which nothing tells whether these offsets ended them. Left
    /// open, an aborted one would be committed along with its producer's next.
    fn abort_any_ended_in(&mut self, offsets: Range<Offset>) {
        let is_unread = overlaps(&self.unread, &offsets);
        let in_doubt = Vec::from_iter(self.open.extract_if(.., |_, it| is_unread || !it.is_known));
        for (index, (producer, txn)) in (0..).zip(in_doubt) {
            let place = offsets.start + index;
            if place < offsets.end && !self.chosen.contains_key(&place) {
                self.choose(place, txn.marker(producer, Decision::Abort));
            } else {
                self.too_few = Some(offsets.clone());
            }
        }
    }

    /// Commits the producer's transaction, if one is open from before `offset`. Calls come in the
    /// order of their offsets, so the earliest free place leaves one for every other marker.
    fn end_earlier_txn(&mut self, producer: ProducerId, offset: Offset) {
        let txn = self.open.get(&producer).filter(|txn| txn.is_known && txn.since < offset);
        let Some(txn) = txn else { return };
        let free = self.free.get(self.free.partition_point(|free| free.end <= txn.end));
        let place = free.map(|free| free.start.max(txn.end)).filter(|&place| place < offset);
        let stand_in = txn.marker(producer, Decision::Commit);
        self.open.remove(&producer);
        if let Some(place) = place {
            self.choose(place, stand_in);
            self.undecided.push(place);
        }
    }

    /// Does nothing unless all of the stand-in's offsets are free.
    fn choose(&mut self, offset: Offset, stand_in: StandIn) {
        let (end, index) = (stand_in.end(offset), self.free.partition_point(|it| it.end <= offset));
        let Some(free) = self.free.get(index).filter(|it| it.start <= offset && end <= it.end)
        else {
            return;
        };
        let left = [free.start..offset, end..free.end].into_iter().filter(|it| !it.is_empty());
        self.free.splice(index..=index, left);
        self.chosen.insert(offset, stand_in);
    }
}

impl OpenTxn {
    fn marker(&self, producer: ProducerId, decision: Decision) -> StandIn {
        let marker = Marker::new(decision, self.coordinator_epoch.max(0));
        StandIn::Marker { producer, epoch: self.epoch, marker }
    }
}

impl StandIn {
    fn end(&self, offset: Offset) -> Offset {
        match self {
            Self::Marker { .. } => offset + 1,
            Self::LastBatch { end, .. } => *end,
        }
    }

    pub(super) fn to_batch(
        &self,
        offset: Offset,
        leader_epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Vec<u8> {
        match *self {
            Self::Marker { producer, epoch, marker } => {
                let batch = marker.to_batch(producer, epoch, now_ms);
                [batch.header().placed_at(offset, leader_epoch).as_bytes(), batch.body()].concat()
            }
            Self::LastBatch { producer, epoch, first_sequence, end } => {
                let filler = BatchHeader::filler(offset..end, leader_epoch);
                filler.standing_for(producer, epoch, first_sequence).as_bytes().to_vec()
            }
        }
    }
}
