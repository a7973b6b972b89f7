//! The handle that reads a log from other threads.

use std::thread;

use ottla_storage::{Entry, ErrorKind, Reader};

use crate::fixtures::*;

fn values(reader: &Reader) -> Vec<u8> {
    let entries = reader.iter_from(reader.start_offset()).unwrap();
    entries.map(|entry| entry.unwrap().value()[0]).collect()
}

#[test]
fn a_reader_follows_appends_rolls_truncations_and_deletions() {
    let (_, _, mut log) = new_log(0);
    let reader = log.reader();
    assert_eq!(values(&reader), []);
    fill(&mut log, 25);
    assert!(values(&reader).into_iter().eq(0..25));

    log.truncate_from(at(17)).unwrap();
    assert!(values(&reader).into_iter().eq(0..17));
    log.append([Entry::new([99])]).unwrap();
    for start in [12, 15] {
        log.delete_before(at(start.into())).unwrap();
        assert!(values(&reader).into_iter().eq((start..17).chain([99])));
    }
    assert_eq!(reader.iter_from(at(14)).unwrap_err().valid_range(), Some(at(15)..at(18)));

    log.delete_before(at(50)).unwrap();
    assert_eq!(reader.start_offset()..reader.end_offset(), at(50)..at(50));
    drop(log);
    assert_eq!(reader.iter_from(at(50)).unwrap_err().kind(), ErrorKind::Deleted);
}

#[test]
fn a_reader_on_another_thread_sees_each_entry_once_and_each_append_whole() {
    const APPENDS: i64 = 300;
    let data_dir = tempfile::tempdir().unwrap();
    let mut log = options().segment_bytes(4000).open(data_dir.path()).unwrap();
    let reader = log.reader();
    let follower = thread::spawn(move || {
        let mut next = 0;
        while next < 2 * APPENDS {
            for entry in reader.iter_from(at(next)).unwrap() {
                assert_eq!(entry.unwrap().value(), next.to_be_bytes());
                next += 1;
            }
            assert_eq!(next % 2, 0);
            thread::yield_now();
        }
    });
    for n in 0..APPENDS {
        log.append([2 * n, 2 * n + 1].map(|offset| Entry::new(offset.to_be_bytes()))).unwrap();
    }
    follower.join().unwrap();
}
