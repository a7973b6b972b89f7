//! Reading stored batches, and the builder's edges.

use ottla_record::{
    Batch, BatchBuilder, BatchError, BatchHeader, Compression, LeaderEpoch, Offset, ProducerId,
};

use crate::forge::*;

#[test]
fn placing_a_batch_keeps_its_checksum() {
    let valid = Forged::plain().validate().unwrap();
    let header = valid.header().placed_at(Offset::new(40), LeaderEpoch::new(7));
    assert_eq!((header.last_offset().get(), header.next_offset().get()), (42, 43));
    assert_eq!(header.leader_epoch().get(), 7);
    let stored = [header.as_bytes(), valid.body()].concat();
    assert_eq!(read(&stored), Ok(vec![(40, NOW), (41, NOW), (42, NOW)]));
}

#[test]
fn parse_takes_the_first_batch_and_reports_a_cut_one() {
    let one = Forged::plain().0;
    assert_eq!(read(&[&one[..], b"more"].concat()), read(&one));
    for available in 0..one.len() {
        let needed = if available < BatchHeader::LEN { BatchHeader::LEN } else { one.len() };
        assert_eq!(read(&one[..available]), Err(BatchError::Incomplete { needed, available }));
    }
}

#[test]
fn offsets_that_would_overflow_are_refused() {
    let at =
        |base: i64| BatchHeader::parse(&Forged::plain().set(BASE_OFFSET, base.to_be_bytes()).0);
    assert_eq!(at(i64::MAX - 3).unwrap().next_offset().get(), i64::MAX);
    assert!(matches!(at(i64::MAX - 2), Err(BatchError::OffsetRange { .. })));
}

#[test]
fn compacted_batch_keeps_its_offsets() {
    let wide = Forged::plain().set(LAST_DELTA, [0, 0, 0, 9]);
    let holding = |count: u8, body| wide.with_body(Compression::None, body).set(COUNT + 3, [count]);
    assert_eq!(read(&holding(1, &[12, 0, 0, 18, 1, 1, 0]).0), Ok(vec![(9, NOW)]));
    assert_eq!(read(&holding(0, &[]).0), Ok(vec![]));
    assert_eq!(read(&holding(1, &[12, 0, 0, 20, 1, 1, 0]).0).unwrap_err().record_index(), Some(0));
}

#[test]
fn an_error_ends_the_records() {
    for count in [2, i32::MAX] {
        let bytes = Forged::plain().counting(count).0;
        let records = Batch::parse(&bytes).unwrap().records(0).unwrap();
        let good: Vec<_> = records.iter().map(|record| record.is_ok()).collect();
        assert_eq!(good, [vec![true; count.min(3) as usize], vec![false]].concat());
    }
}

#[test]
fn headers_keep_duplicates_and_keys_that_are_not_utf8() {
    let record = [26, 0, 0, 0, 1, 1, 4, 2, 0xff, 1, 2, 0xff, 2, b'x'];
    let batch = Forged::plain().counting(1).with_body(Compression::None, &record);
    batch.validate().unwrap();
    let records = Batch::parse(&batch.0).unwrap().records(0).unwrap();
    let headers: Vec<_> = records.iter().next().unwrap().unwrap().headers().collect();
    assert_eq!(headers, [(&[0xff][..], None), (&[0xff][..], Some(&b"x"[..]))]);
}

#[test]
fn sequences_wrap_to_zero() {
    for (first, last) in [(i32::MAX - 2, i32::MAX), (i32::MAX - 1, 0), (i32::MAX, 1)] {
        let mut builder = BatchBuilder::new(Compression::None).producer(ProducerId::ZERO, 0, first);
        (0..3).for_each(|_| builder.push(NOW, None, None, &[]));
        let stamp = builder.finish().unwrap().header().producer().unwrap();
        assert_eq!((stamp.first_sequence(), stamp.last_sequence()), (first, last));
    }
}

#[test]
fn builder_refuses_what_would_not_be_valid() {
    let mut builder = BatchBuilder::new(Compression::None);
    assert_eq!(builder.clone().finish(), Err(BatchError::Empty));
    builder.push(NOW, None, None, &[]);
    let negative = builder.clone().producer(ProducerId::ZERO, 0, -1);
    assert_eq!(negative.finish(), Err(BatchError::Sequence(-1)));

    let mebibyte = vec![0; 1 << 20];
    builder.push(NOW, None, None, &vec![("", Some(&mebibyte[..])); 2048]);
    builder.push(NOW, None, None, &[]);
    assert!(matches!(builder.finish(), Err(BatchError::TooLarge { .. })));
}
