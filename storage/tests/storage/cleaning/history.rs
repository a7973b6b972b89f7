//! Every record that was ever appended, and what a log that is being cleaned must keep of them.

use std::collections::BTreeMap;
use std::ops::Range;

use ottla_storage::{Error, Log, Offset};

use super::{Seen, consume};
use crate::fixtures::{END, at};

pub(super) const TOMBSTONE_MS: i64 = 150;

/// Record `n` is at offset `n`, and its time is that of its append.
#[derive(Default)]
pub(super) struct History(pub(super) Vec<Seen>);

impl History {
    pub(super) fn end(&self) -> Offset {
        at(self.0.len() as i64)
    }

    /// Holds the log to the promises of compaction, where no round was given more than `bound`.
    pub(super) fn check(&self, log: &Log, bound: Offset, now_ms: i64) -> Result<Vec<Seen>, Error> {
        let offsets = log.start_offset()..log.end_offset();
        assert_eq!(offsets.end, self.end());
        let kept = consume(log, offsets.start)?;
        self.check_fetched(&kept, offsets.clone(), bound, now_ms);

        let mut first_kept = BTreeMap::new();
        for record in &kept {
            first_kept.entry(&record.key).or_insert(record.offset);
        }
        for lost in self.missing(&kept, offsets.clone()) {
            let older = first_kept.get(&lost.key).filter(|&&first| first < lost.offset);
            assert_eq!(older, None, "{lost:?} went before an older record of its key");
        }

        let entries = log.iter_from(offsets.start)?.map(|entry| Ok(entry?.offset()));
        let expected: Vec<_> = kept.iter().map(|record| record.offset).collect();
        assert_eq!(entries.collect::<Result<Vec<_>, Error>>()?, expected);
        check_searches(log, &kept, now_ms)?;
        Ok(kept)
    }

    /// Checks that `seen` was really written, and that the rest of `offsets` had reason to go.
    pub(super) fn check_fetched(
        &self,
        seen: &[Seen],
        offsets: Range<Offset>,
        bound: Offset,
        now_ms: i64,
    ) {
        assert!(seen.is_sorted_by(|a, b| a.offset < b.offset));
        for record in seen {
            assert_eq!(record, &self.0[record.offset.get() as usize]);
        }
        for lost in self.missing(seen, offsets) {
            let later = self.within(lost.offset + 1..bound);
            let is_superseded = later.iter().any(|later| later.key == lost.key);
            let has_expired = lost.value.is_none() && lost.time_ms + TOMBSTONE_MS <= now_ms;
            assert!(lost.offset < bound && (is_superseded || has_expired), "{lost:?} was lost");
        }
    }

    fn missing<'a>(
        &'a self,
        seen: &'a [Seen],
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = &'a Seen> {
        let offset = |record: &Seen| record.offset;
        let is_missing = move |r: &&Seen| seen.binary_search_by_key(&r.offset, offset).is_err();
        self.within(offsets).iter().filter(is_missing)
    }

    fn within(&self, offsets: Range<Offset>) -> &[Seen] {
        let end = offsets.end.min(self.end()).get() as usize;
        self.0.get(offsets.start.get() as usize..end).unwrap_or_default()
    }
}

fn check_searches(log: &Log, kept: &[Seen], now_ms: i64) -> Result<(), Error> {
    let first = |time_ms| kept.iter().find(|record| record.time_ms >= time_ms);
    let greatest = kept.iter().map(|record| record.time_ms).max();
    for (search, expected) in [
        (log.search_time(0, END), first(0)),
        (log.search_time(now_ms - 100, END), first(now_ms - 100)),
        (log.search_max_time(END), greatest.and_then(first)),
    ] {
        let found = search.run()?.map(|found| (found.offset(), found.timestamp()));
        assert_eq!(found, expected.map(|record| (record.offset, record.time_ms)));
    }
    Ok(())
}
