//! Which appended bytes leave the page cache.

use ottla_storage::{Blocking, Entry, Folder, Log, SimDisk};

use crate::fixtures::{END, NAME, at, open_data_dir};

const CACHE_BYTES: u64 = 2 << 20;

/// Appends six batches of 1 MiB, with `pause_ms` between them and a call of `each` after each.
/// Returns which of them are still cached.
fn cached_after(pause_ms: i64, each: fn(&Log)) -> Vec<bool> {
    let data_dir: Folder = open_data_dir(&SimDisk::new(0));
    let mut log = Log::options().create_in(&data_dir, NAME, [7; 16]).unwrap();
    for step in 0..6 {
        log.append([Entry::new(vec![0; 1 << 20])]).unwrap();
        each(&log);
        data_dir.write_back(CACHE_BYTES, step * pause_ms);
    }
    let read = |offset| log.read_from(at(offset), END).unwrap().region(0, true, Blocking::Refused);
    (0..6).map(|offset| read(offset).is_ok()).collect()
}

#[test]
fn a_burst_keeps_only_its_newest_bytes_cached() {
    assert_eq!(cached_after(1, |_| ()), [false, false, false, false, true, true]);
}

#[test]
fn a_slow_load_stays_cached() {
    assert_eq!(cached_after(6000, |_| ()), [true; 6]);
}

#[test]
fn so_does_what_a_reader_has_yet_to_reach() {
    let read_the_start = |log: &Log| {
        log.read_from(at(0), END).unwrap().region(100, true, Blocking::Allowed).unwrap();
    };
    assert_eq!(cached_after(1, read_the_start), [true; 6]);
}
