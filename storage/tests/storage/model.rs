//! A log as a plain list, and the checks that hold a real one to it.

use std::ops::Range;

use ottla_record::{BatchHeader, ValidBatch};
use ottla_storage::{Blocking, Error, LeaderEpoch, Log, Offset};

use crate::fixtures::{END, append, at, bytes};

pub(crate) struct Stored {
    pub(crate) header: BatchHeader,
    pub(crate) batch: ValidBatch,
    pub(crate) times: Vec<i64>,
}

pub(crate) struct Model {
    pub(crate) id: u8,
    /// Deleted batches stay, since their producers are remembered.
    pub(crate) batches: Vec<Stored>,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    /// What a crash must keep.
    pub(crate) durable: Offset,
    /// Where a deletion that has not returned was taking the start.
    pub(crate) moving_start: Option<Offset>,
    /// Whether the log is being created or deleted.
    pub(crate) may_be_absent: bool,
}

impl Model {
    pub(crate) fn new(id: u8) -> Self {
        let (start, end, durable) = (at(0), at(0), at(0));
        Self {
            id,
            batches: Vec::new(),
            start,
            end,
            durable,
            moving_start: None,
            may_be_absent: true,
        }
    }

    pub(crate) fn truncate_from(&mut self, end: Offset) {
        self.batches.retain(|stored| stored.header.base_offset() < end);
        (self.end, self.durable) = (end, end);
    }

    pub(crate) fn delete_before(&mut self, start: Offset) {
        (self.start, self.end) = (start, self.end.max(start));
        self.durable = self.end;
    }

    /// A producer's batches, newest first.
    pub(crate) fn sent_by(&self, producer: i64) -> impl Iterator<Item = &Stored> {
        let is_theirs =
            move |s: &&Stored| s.header.producer().is_some_and(|p| p.id().get() == producer);
        self.batches.iter().rev().filter(is_theirs)
    }

    /// Checks that a recovered log is one that the crash could leave, and follows it.
    pub(crate) fn accept_recovered(&mut self, log: &Log) {
        assert_eq!(log.id(), [self.id; 16], "a deleted log came back");
        self.may_be_absent = false;
        if let Some(start) = self.moving_start.take().filter(|&start| start == log.start_offset()) {
            self.delete_before(start);
        }
        let end = log.end_offset();
        assert!(end >= self.durable, "synced up to {}, but recovered {end}", self.durable);
        assert!(end <= self.end, "ended at {}, but recovered {end}", self.end);
        assert_eq!(log.durable_offset(), end);
        self.truncate_from(end);
    }

    pub(crate) fn check_contents(&self, log: &Log) -> Result<(), Error> {
        assert_eq!(log.start_offset()..log.end_offset(), self.start..self.end);
        let expected =
            self.records(self.start..self.end).map(|(offset, time, _)| (offset, Some(time)));
        let entries =
            log.iter_from(self.start)?.map(|entry| entry.map(|e| (e.offset(), e.timestamp())));
        assert_eq!(entries.collect::<Result<Vec<_>, _>>()?, expected.collect::<Vec<_>>());
        for (offset, _, epoch) in self.records(self.start..self.end) {
            assert_eq!(log.epoch_at(offset), Some(epoch));
        }
        self.check_read(log, self.start, END)
    }

    pub(crate) fn check_read(&self, log: &Log, from: Offset, bound: Offset) -> Result<(), Error> {
        let Some(region) =
            log.read_from(from, bound)?.region(usize::MAX, true, Blocking::Allowed)?
        else {
            assert!(self.readable(from, bound).next().is_none(), "nothing from {from} to {bound}");
            return Ok(());
        };
        let read = bytes(&region)?;
        let mut rest = &read[..];
        for Stored { header, batch, .. } in self.readable(from, bound) {
            if rest.is_empty() {
                assert!(region.has_later_segment(), "the read from {from} stopped early");
                return self.check_read(log, header.base_offset(), bound);
            }
            let expected = [header.as_bytes(), batch.body()].concat();
            rest = rest.strip_prefix(&expected[..]).unwrap_or_else(|| panic!("not {header:?}"));
        }
        assert!(rest.is_empty(), "the read from {from} went past {bound}");
        Ok(())
    }

    pub(crate) fn check_searches(&self, log: &Log, time: i64, bound: Offset) -> Result<(), Error> {
        let first = |time| self.records(self.start..bound).find(|&(_, at, _)| at >= time);
        let greatest = self.records(self.start..bound).map(|(_, time, _)| time).max();
        for (search, expected) in [
            (log.search_time(time, bound), first(time)),
            (log.search_max_time(bound), greatest.and_then(first)),
        ] {
            let found = search.run()?.map(|m| (m.offset(), m.timestamp(), m.leader_epoch()));
            assert_eq!(found, expected, "time {time}, below {bound}");
        }
        Ok(())
    }

    /// Sends again each producer's last five batches of its present epoch.
    pub(crate) fn check_retries(&self, log: &mut Log, producers: Range<i64>) {
        for producer in producers {
            let epoch = |stored: &Stored| stored.header.producer().map(|stamp| stamp.epoch());
            let newest = self.sent_by(producer).next().and_then(epoch);
            for stored in self.sent_by(producer).take(5).filter(|&s| epoch(s) == newest) {
                let retry = append(log, &stored.batch).unwrap();
                assert!(retry.is_duplicate(), "{:?} was written twice", stored.header);
                assert_eq!(
                    retry.offsets(),
                    stored.header.base_offset()..stored.header.next_offset()
                );
            }
        }
    }

    fn readable(&self, from: Offset, bound: Offset) -> impl Iterator<Item = &Stored> {
        self.batches.iter().filter(move |s| (from..bound).contains(&s.header.last_offset()))
    }

    fn records(&self, range: Range<Offset>) -> impl Iterator<Item = (Offset, i64, LeaderEpoch)> {
        let all = self.batches.iter().flat_map(|Stored { header, times, .. }| {
            (0..)
                .zip(times)
                .map(|(i, &time)| (header.base_offset() + i, time, header.leader_epoch()))
        });
        all.filter(move |(offset, ..)| range.contains(offset))
    }
}
