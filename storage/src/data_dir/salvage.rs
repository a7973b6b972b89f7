//! Reading what is whole of a log that may not open.

use std::collections::BTreeMap;

use ottla_record::Batch;

use super::Folder;
use crate::Offset;
use crate::error::{Context, Result};

impl Folder {
    /// For a small log that was written with [`Log::append`](crate::Log::append), one entry at a
    /// time: the value of every entry that is whole, whatever lies between them. Changes nothing,
    /// and gives none if there is no such log. Blocks.
    pub fn salvage_entries(&self, name: &str) -> Result<BTreeMap<Offset, Vec<u8>>> {
        let path = self.child(name)?;
        let files = self.disk().list(&path).optional("list", &path)?.unwrap_or_default();
        let base = |file: &String| Some(Offset::new(file.strip_suffix(".log")?.parse().ok()?));
        let segments = BTreeMap::from_iter(files.iter().filter_map(|it| Some((base(it)?, it))));
        let mut entries = BTreeMap::new();
        for (base, file) in segments {
            // What an earlier segment holds from here on has been truncated.
            entries.split_off(&base);
            let bytes = self.read_uncached(&path.join(file), None)?.unwrap_or_default();
            entries.extend(whole_entries(base, &bytes));
        }
        Ok(entries)
    }
}

/// The checksum omits the offset, so one counts only if a neighbour or the segment's name agrees.
fn whole_entries(base: Offset, segment: &[u8]) -> Vec<(Offset, Vec<u8>)> {
    let (mut entries, mut position) = (Vec::new(), 0);
    let (mut expected, mut unconfirmed) = (Some(base), None);
    while position < segment.len() {
        let Some((batch, value)) = entry_at(&segment[position..]) else {
            (position, expected, unconfirmed) = (position + 1, None, None);
            continue;
        };
        let (offset, before) = (batch.header().base_offset(), unconfirmed.take());
        if expected == Some(offset) {
            entries.extend(before.into_iter().chain([(offset, value)]));
        } else {
            unconfirmed = Some((offset, value));
        }
        expected = offset.get().checked_add(1).map(Offset::new);
        position += batch.header().size();
    }
    entries
}

fn entry_at(bytes: &[u8]) -> Option<(Batch<'_>, Vec<u8>)> {
    let batch = Batch::parse(bytes).ok()?;
    batch.verify_checksum().ok()?;
    let value = batch.records(0).ok()?.iter().next()?.ok()?.value()?.to_vec();
    Some((batch, value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Entry, Log, SimDisk};

    #[test]
    fn damage_anywhere_costs_at_most_two_entries_and_gives_no_wrong_one() {
        let disk = SimDisk::new(0);
        let data_dir = Folder::open(&disk.disk(), "/a").unwrap();
        let mut log = Log::options().create_in(&data_dir, "log", [1; 16]).unwrap();
        for number in 0..6 {
            log.append([Entry::new([number; 9])]).unwrap();
        }
        log.sync().unwrap();
        assert_eq!(data_dir.salvage_entries("log").unwrap().len(), 6);
        assert!(data_dir.salvage_entries("absent").unwrap().is_empty());

        let segment = format!("/a/log/{:020}.log", 0);
        for position in 0..disk.read(&segment).unwrap().len() as u64 {
            disk.flip_byte(&segment, position).unwrap();
            let entries = data_dir.salvage_entries("log").unwrap();
            assert!(entries.len() >= 4, "at byte {position}");
            assert!(entries.iter().all(|(offset, value)| *value == [offset.get() as u8; 9]));
            disk.flip_byte(&segment, position).unwrap();
        }
    }
}
