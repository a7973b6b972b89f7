//! The leader epoch cache (KIP-101): the offset at which each leader epoch begins in a log. Pure.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut, TryGetError};

use crate::{LeaderEpoch, Offset};

/// Both the epochs and their first offsets rise strictly. Cheap to clone, as each read does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LeaderEpochCache(Arc<Vec<(LeaderEpoch, Offset)>>, Option<Arc<[EpochDoubt]>>);

/// Damage has hidden where epochs begin among these offsets. The cache gives the lowest that each
/// may be of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EpochDoubt {
    pub(crate) offsets: Range<Offset>,
    pub(crate) highest: LeaderEpoch,
}

impl LeaderEpochCache {
    /// They are not encoded.
    pub(crate) fn set_doubts(&mut self, doubts: Vec<EpochDoubt>) {
        self.1 = (!doubts.is_empty()).then(|| doubts.into());
    }

    pub(crate) fn doubts(&self) -> &[EpochDoubt] {
        self.1.as_deref().unwrap_or_default()
    }

    pub(crate) fn doubt_at(&self, offset: Offset) -> Option<&EpochDoubt> {
        self.doubts().iter().find(|doubt| doubt.offsets.contains(&offset))
    }

    /// The offset just after `doubt` with its epoch, if that is known and bounds those in it. Or
    /// else the last offset in it, with the highest epoch that it can have.
    pub(crate) fn witness_of(&self, doubt: &EpochDoubt) -> (Offset, LeaderEpoch) {
        let last = doubt.offsets.end + -1;
        match self.at(doubt.offsets.end) {
            Some(after) if after <= doubt.highest && self.at(last) != Some(after) => {
                (doubt.offsets.end, after)
            }
            _ => (last, doubt.highest),
        }
    }

    /// Whether the batch whose last offset is `offset` may be of `epoch`. The log forgets the
    /// epochs of records that lie below its start, so those may be of any.
    pub(crate) fn allows(&self, offset: Offset, epoch: LeaderEpoch) -> bool {
        let doubt = self.doubt_at(offset);
        self.at(offset).is_none_or(|it| (it..=doubt.map_or(it, |it| it.highest)).contains(&epoch))
    }

    pub(crate) fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    pub(crate) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0[..self.begun_by(offset)].last().map(|&(epoch, _)| epoch)
    }

    /// The greatest epoch up to `epoch`, and where the next one begins. `end` is the log's.
    pub(crate) fn end_of(&self, epoch: LeaderEpoch, end: Offset) -> (LeaderEpoch, Offset) {
        let next = self.0.partition_point(|&(begun, _)| begun <= epoch);
        let floor = self.0[..next].last().map_or(epoch, |&(floor, _)| floor);
        (floor, self.0.get(next).map_or(end, |&(_, first)| first))
    }

    /// Where the first epoch begins that does so past `offset`.
    pub(crate) fn next_begins_after(&self, offset: Offset) -> Option<Offset> {
        self.0.get(self.begun_by(offset)).map(|&(_, first)| first)
    }

    pub(crate) fn within(&self, offsets: Range<Offset>) -> &[(LeaderEpoch, Offset)] {
        if offsets.is_empty() {
            return &[];
        }
        &self.0[self.begun_by(offsets.start).saturating_sub(1)..self.begun_by(offsets.end + -1)]
    }

    /// Notes the epoch of the batch that begins at `offset`.
    pub(crate) fn note(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.last() < Some(epoch) {
            Arc::make_mut(&mut self.0).push((epoch, offset));
        }
    }

    pub(crate) fn truncate_from(&mut self, offset: Offset) {
        let kept = self.0.partition_point(|&(_, first)| first < offset);
        Arc::make_mut(&mut self.0).truncate(kept);
    }

    /// Forgets the epochs that ended at or before `start`.
    pub(crate) fn delete_before(&mut self, start: Offset) {
        let ended = self.begun_by(start).saturating_sub(1);
        Arc::make_mut(&mut self.0).drain(..ended);
    }

    fn begun_by(&self, offset: Offset) -> usize {
        self.0.partition_point(|&(_, first)| first <= offset)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.0.len() as u32);
        for (epoch, first) in self.0.iter() {
            out.put_i32(epoch.get());
            out.put_i64(first.get());
        }
    }

    pub(crate) fn decode(input: &mut &[u8]) -> Result<Self, TryGetError> {
        (0..input.try_get_u32()?)
            .map(|_| {
                Ok((LeaderEpoch::new(input.try_get_i32()?), Offset::new(input.try_get_i64()?)))
            })
            .collect::<Result<_, _>>()
            .map(|epochs| Self(Arc::new(epochs), None))
    }
}
