//! What can be had from a record of the journal that is damaged. Pure.
//!
//! A batch is never corrected, since other damage can pass for one flipped bit. It is put back as it
//! is, so that its offsets are not given out again and it can be healed.

use super::format::{self, Entry, HEADER_BYTES, Header, SegmentRange};
use crate::disk::SECTOR_BYTES;
use crate::log::{Trust, end_of_batches};

pub(super) type Salvaged = Vec<(String, Entry, Trust)>;

/// All the entries, if just one bit of `body` has flipped. A torn write does not look like that.
pub(super) fn after_one_flip(header: &Header, body: &[u8]) -> Option<Salvaged> {
    let corrected = header.corrected(body)?;
    // Unless a sector was never written, and would have had just that bit set.
    let is_unwritten = |flipped: usize| {
        let start = (flipped + HEADER_BYTES) / SECTOR_BYTES * SECTOR_BYTES;
        let sector =
            start.checked_sub(HEADER_BYTES).map(|start| body[start..].iter().take(SECTOR_BYTES));
        sector.is_some_and(|mut sector| sector.all(|&byte| byte == 0))
    };
    if body.iter().zip(&corrected).position(|(a, b)| a != b).is_some_and(is_unwritten) {
        return None;
    }
    let judge = |(log, entry): (&str, Entry)| {
        let mut trust = Trust::Sound;
        if let Entry::Append(range, place) = &entry {
            let batches = batches(&corrected, range, *place);
            end_of_batches(batches).filter(|&end| end == range.end)?;
            if batches != self::batches(body, range, *place) {
                trust = Trust::Damaged;
            }
        }
        Some((log.to_owned(), entry, trust))
    };
    format::entries(&corrected)?.into_iter().map(judge).collect()
}

/// The appends that can still be made out in `body`, which may end with the record's padding.
pub(super) fn appends(body: &[u8]) -> Salvaged {
    let (mut found, mut place, mut is_in_step) = (Vec::new(), 0, true);
    while place < body.len() {
        let follows_on = std::mem::take(&mut is_in_step);
        let parsed = format::entry_at(body, place);
        place += 1;
        let Some((log, Entry::Append(range, at), next)) = parsed else { continue };
        let offsets = range.end.get().saturating_sub(range.base.get());
        if range.base.get() < 0 || !(1..=i64::from(i32::MAX) + 1).contains(&offsets) {
            continue;
        }
        if end_of_batches(batches(body, &range, at)) == Some(range.end) {
            found.push((log.to_owned(), Entry::Append(range, at), Trust::Doubtful));
            (place, is_in_step) = (next, true);
        } else if follows_on {
            found.push((log.to_owned(), Entry::Append(range, at), Trust::Damaged));
            // Its length is believed only if another entry begins where it would end.
            if format::entry_at(body, next).is_some() {
                (place, is_in_step) = (next, true);
            }
        }
    }
    found
}

fn batches<'a>(body: &'a [u8], range: &SegmentRange, place: usize) -> &'a [u8] {
    &body[place..place + range.len as usize]
}
