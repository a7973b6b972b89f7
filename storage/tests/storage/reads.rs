//! Regions and searches.

use ottla_record::{BatchBuilder, Compression};
use ottla_storage::{Blocking, ErrorKind};

use crate::fixtures::*;

#[test]
fn region_keeps_to_max_bytes_except_for_a_whole_first_batch() {
    let (_, _, mut log) = new_log(0);
    fill(&mut log, 15);
    for offset in [2, 12] {
        let read = log.read_from(at(offset), at(offset + 2)).unwrap();
        let len = |max, whole| read.region(max, whole, Blocking::Allowed).unwrap().map(|r| r.len());
        assert_eq!([len(0, true), len(99, false)], [Some(100), None]);
        assert_eq!([len(150, false), len(999, false)], [Some(150), Some(200)]);
    }
}

#[test]
fn offset_outside_the_log_gives_the_valid_range() {
    let (_, _, mut log) = new_log(0);
    fill(&mut log, 15);
    log.delete_before(at(4)).unwrap();
    for offset in [-1, 3, 16].map(at) {
        assert_eq!(log.read_from(offset, END).unwrap_err().valid_range(), Some(at(4)..at(15)));
        assert_eq!(log.iter_from(offset).unwrap_err().kind(), ErrorKind::OutOfRange);
    }
}

#[test]
fn tailing_read_makes_no_lookup() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 18);
    let before = sim.operations();
    let region = log.read_from(at(13), at(17)).unwrap().region(1 << 20, true, Blocking::Refused);
    assert_eq!(region.unwrap().map(|r| (r.position(), r.len())), Some((300, 400)));
    assert_eq!(sim.operations(), before);
}

#[test]
fn tailing_read_needs_no_old_page_after_a_restart() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 14);
    log.checkpoint().unwrap();
    sim.kill();
    let mut log = reopen(&sim).unwrap();
    sim.drop_caches();
    for offset in 14..25 {
        fill(&mut log, 1);
        assert_eq!(region(&log, offset, Blocking::Refused).unwrap().len() as u64, BATCH_BYTES);
    }
}

#[test]
fn cold_read_is_refused_until_a_blocking_one_has_warmed_it() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 28);
    log.checkpoint().unwrap();
    sim.kill();
    let mut log = reopen(&sim).unwrap();
    fill(&mut log, 1);
    // A closed segment, the same once open and mapped, the active one, and its tail.
    for offset in [5, 5, 25, 28] {
        sim.drop_caches();
        let before = sim.operations();
        assert!(region(&log, offset, Blocking::Refused).unwrap_err().would_block());
        assert_eq!(sim.operations(), before);
        let position = region(&log, offset, Blocking::Allowed).unwrap().position();
        assert_eq!(region(&log, offset, Blocking::Refused).unwrap().position(), position);
    }
}

#[test]
fn region_never_shows_what_was_appended_after_a_truncation() {
    for offset in [0, 3] {
        let (_, _, mut log) = new_log(0);
        fill(&mut log, 6);
        let region = region(&log, 0, Blocking::Allowed).unwrap();
        let before = bytes(&region).unwrap();
        log.truncate_from(at(offset)).unwrap();
        for _ in 0..6 {
            append(&mut log, &plain(0xff)).unwrap();
        }
        assert!(bytes(&region).ok().is_none_or(|after| after == before));
    }
}

#[test]
fn read_overtaken_by_a_truncation_is_not_taken_for_damage() {
    let (_, _, mut log) = new_log(0);
    fill(&mut log, 15);
    let read = log.read_from(at(7), END).unwrap();
    log.truncate_from(at(2)).unwrap();
    assert_eq!(read.region(100, true, Blocking::Allowed).unwrap_err().kind(), ErrorKind::Deleted);
}

#[test]
fn search_sees_records_inside_a_compressed_batch() {
    let (_, _, mut log) = new_log(0);
    assert_eq!(log.search_time(0, END).run().unwrap(), None);
    let mut builder = BatchBuilder::new(Compression::Gzip);
    [10, 20, 30].into_iter().for_each(|time| builder.push(time, None, Some(b"v"), &[]));
    append(&mut log, &builder.finish().unwrap()).unwrap();

    let find =
        |time| log.search_time(time, END).run().unwrap().map(|m| (m.offset().get(), m.timestamp()));
    assert_eq!([20, 25, 31].map(find), [Some((1, 20)), Some((2, 30)), None]);
    log.delete_before(at(3)).unwrap();
    assert_eq!(log.search_max_time(END).run().unwrap(), None);
}
