//! What `Rules::validate` refuses, and what it changes.

use bytes::Bytes;
use ottla_record::BatchErrorKind::{self, Corrupt, Invalid, Timestamp, TooLarge};
use ottla_record::{BatchBuilder, BatchError, BatchHeader, Compression, Rules, TimestampType};

use crate::forge::*;

const HOUR: i64 = 3_600_000;

#[track_caller]
fn assert_refused(batch: Forged, expected: BatchError, kind: BatchErrorKind) {
    assert_eq!(expected.kind(), kind);
    assert_eq!(batch.validate(), Err(expected));
}

fn append_time() -> Rules {
    Rules::default().timestamp_type(TimestampType::LogAppendTime)
}

#[test]
fn body_is_a_slice_of_the_request() {
    for codec in CODECS {
        let sent = Bytes::from(Forged::of(codec, &[1, 2], b"value").0);
        let valid = append_time().compression(Some(codec)).validate(sent.clone(), NOW).unwrap();
        assert!(std::ptr::eq(valid.body(), &sent[BatchHeader::LEN..]));
    }
}

#[test]
fn any_flipped_bit_under_the_checksum_is_corrupt() {
    let batch = Forged::plain();
    for bit in CHECKSUM * 8..batch.0.len() * 8 {
        let mut damaged = batch.clone();
        damaged.0[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(damaged.validate().unwrap_err().kind(), Corrupt, "bit {bit}");
    }
}

#[test]
fn a_null_key_is_refused_where_keys_are_required_and_an_empty_one_is_not() {
    for codec in CODECS {
        let validate = |keys: [Option<&[u8]>; 3], requires_keys| {
            let mut builder = BatchBuilder::new(codec);
            for key in keys {
                builder.push(NOW, key, None, &[]);
            }
            let sent = builder.finish().unwrap().to_bytes();
            Rules::default().requires_keys(requires_keys).validate(sent, NOW).map(drop)
        };
        assert_eq!(validate([Some(b"k"), None, None], true), Err(BatchError::NoKey { index: 1 }));
        assert_eq!(validate([Some(b"k"), None, None], false), Ok(()));
        assert_eq!(validate([Some(b""); 3], true), Ok(()));
    }
}

#[test]
fn only_exactly_one_batch_is_accepted() {
    let whole = Forged::plain().0;
    for len in 0..whole.len() {
        let error = Forged(whole[..len].to_vec()).validate().unwrap_err();
        assert!(matches!(error, BatchError::Incomplete { .. }) && error.kind() == Invalid);
        let longer = Forged([&whole, &whole[..=len]].concat());
        assert_refused(longer, BatchError::TrailingBytes(len + 1), Invalid);
    }
}

#[test]
fn impossible_framing_is_corrupt_and_an_old_format_invalid() {
    for length in [i32::MIN, -1, 0, 13, 48, i32::MAX] {
        let batch = Forged::plain().set(LENGTH, length.to_be_bytes());
        assert_refused(batch, BatchError::Length(length), Corrupt);
    }
    for magic in [-1, 3] {
        let batch = Forged::plain().set(MAGIC, [magic as u8]);
        assert_refused(batch, BatchError::UnknownFormat(magic), Corrupt);
    }
    for magic in [0, 1] {
        let mut short = Forged::plain().set(MAGIC, [magic as u8]).set(LENGTH, [0, 0, 0, 22]);
        short.0.truncate(34);
        assert_refused(short, BatchError::OldFormat(magic), Invalid);
    }
}

#[test]
fn header_that_no_producer_may_send_is_invalid() {
    let plain = Forged::plain;
    for (batch, error) in [
        (plain().set(BASE_OFFSET, 7_i64.to_be_bytes()), BatchError::BaseOffset(7)),
        (plain().set(FLAGS, [5]), BatchError::UnknownCompression(5)),
        (plain().counting(0), BatchError::OffsetRange { base: 0, last_delta: -1 }),
        (
            plain().set(LAST_DELTA, [0, 0, 0, 9]),
            BatchError::RecordCount { count: 3, last_delta: 9 },
        ),
        (plain().set(FLAGS, [0x20]), BatchError::Control),
        (plain().set(PRODUCER_ID, [0; 8]), BatchError::Sequence(-1)),
        (plain().set(FLAGS, [0x10]), BatchError::TransactionWithoutProducer),
    ] {
        assert_refused(batch, error, Invalid);
    }
}

#[test]
fn records_must_be_as_many_as_counted() {
    for codec in CODECS {
        let batch = Forged::plain().compressed(codec);
        assert_refused(batch.clone().counting(2), BatchError::SurplusRecords(2), Invalid);
        for count in [4, i32::MAX] {
            let error = batch.clone().counting(count).validate().unwrap_err();
            assert_eq!((error.kind(), error.record_index()), (Invalid, Some(3)));
        }
    }
}

/// Each record is: length, attributes, time, offset, key, value, header count. Varints are doubled.
#[test]
fn malformed_record_is_invalid_wherever_a_piece_ends() {
    let good: &[u8] = &[12, 0, 0, 0, 1, 1, 0];
    let cases: [(&[u8], &str); 11] = [
        (&[1], "negative"),
        (&[10, 0, 0, 2, 1, 1, 0], "cut short"),
        (&[14, 0, 0, 2, 1, 1, 0, 0], "after its last header"),
        (&[12, 0, 0, 2, 3, 1, 0], "negative"),
        (&[12, 0, 0, 2, 1, 4, 0, 0, 0], "cut short"),
        (&[12, 0, 0, 2, 1, 1, 1], "negative"),
        (&[16, 0, 0, 2, 1, 1, 2, 1, 1], "negative"),
        (&[20, 0, 0, 2, 1, 1, 0xfe, 0xff, 0xff, 0xff, 0x0f], "cut short"),
        (&[20, 0, 0, 0x82, 0x80, 0x80, 0x80, 0x10, 1, 1, 0], "too long"),
        (&[12, 0, 0, 0, 1, 1, 0], "offset delta 0"),
        (&[12, 0, 0, 4, 1, 1, 0], "offset delta 2"),
    ];
    let header = Forged::plain().counting(2);
    for (record, reason) in cases {
        let body = [good, record].concat();
        let plain = header.with_body(Compression::None, &body);
        let error = plain.validate().unwrap_err();
        assert!(error.to_string().contains(reason), "{record:?}: {error}");
        assert_eq!((error.kind(), error.record_index()), (Invalid, Some(1)));
        for cut in 0..=body.len() {
            let pieces =
                [&body[..cut], &body[cut..]].map(|piece| compress(Compression::Gzip, piece));
            let split = header.with_body(Compression::Gzip, &pieces.concat());
            assert_refused(split, error.clone(), Invalid);
        }
    }
}

#[test]
fn size_is_checked_as_sent_and_as_stored() {
    let batch = Forged::of(Compression::Lz4, &[NOW], &[0; 5000]);
    let size = batch.0.len();
    let exact = Rules::default().max_batch_bytes(size);
    batch.under(exact).unwrap();
    let error = batch.under(exact.max_batch_bytes(size - 1)).unwrap_err();
    assert_eq!(error, BatchError::TooLarge { size, limit: size - 1 });
    let stored_plain = batch.under(exact.compression(Some(Compression::None)));
    assert_eq!(stored_plain.unwrap_err().kind(), TooLarge);
}

#[test]
fn decompressed_limit_is_exact() {
    for len in [10, 200_000] {
        let value = vec![7; len];
        let plain = Forged::of(Compression::None, &[NOW], &value);
        let exact = Rules::default().max_decompressed_bytes(plain.body().len());
        let limit = plain.body().len() - 1;
        let (tight, refusal) =
            (exact.max_decompressed_bytes(limit), Err(BatchError::DecompressedTooLarge { limit }));
        for codec in CODECS.into_iter().skip(1) {
            for batch in [plain.compressed(codec), Forged::of(codec, &[NOW], &value)] {
                batch.under(exact).unwrap();
                assert_eq!(batch.under(tight), refusal, "{codec}");
            }
            assert_eq!(plain.under(tight.compression(Some(codec))), refusal);
        }
        plain.under(tight).unwrap();
    }
}

#[test]
fn max_timestamp_is_recomputed() {
    for codec in CODECS {
        for claimed in [-1, i64::MAX] {
            let batch =
                Forged::of(codec, &[5, 9, 7], b"").set(MAX_TIMESTAMP, claimed.to_be_bytes());
            let valid = batch.validate().unwrap();
            assert_eq!(valid.header().max_timestamp(), 9);
            assert_eq!(read(&valid.to_bytes()), Ok(vec![(0, 5), (1, 9), (2, 7)]));
        }
    }
}

#[test]
fn time_outside_the_window_is_refused_but_no_time_is_not() {
    let rules = Rules::default().max_timestamp_before_ms(10);
    let (earliest, latest) = (NOW - 10, NOW + HOUR);
    Forged::of(Compression::None, &[earliest, -1, latest], b"").under(rules).unwrap();
    for timestamp in [earliest - 1, latest + 1, -2, i64::MIN, i64::MAX] {
        let batch = Forged::of(Compression::Zstd, &[NOW, timestamp, timestamp], b"");
        let error = batch.under(rules).unwrap_err();
        assert_eq!(error, BatchError::Timestamp { index: 1, timestamp, earliest, latest });
        assert_eq!((error.kind(), error.record_index()), (Timestamp, Some(1)));
        assert_eq!(batch.counting(4).under(rules).unwrap_err().kind(), Invalid);
    }
}

#[test]
fn log_append_time_dates_every_record() {
    let valid = Forged::of(Compression::Gzip, &[1, i64::MAX], b"").under(append_time()).unwrap();
    assert_eq!(valid.header().timestamp_type(), TimestampType::LogAppendTime);
    assert_eq!(read(&valid.to_bytes()), Ok(vec![(0, NOW), (1, NOW)]));
}

#[test]
fn producer_cannot_claim_an_append_time() {
    let claiming = Forged::plain().set(FLAGS, [0x08]);
    assert_eq!(claiming.under(append_time()), Err(BatchError::LogAppendTime));
    assert_eq!(claiming.validate(), Forged::plain().validate());
    let at = |time: i64| claiming.clone().set(MAX_TIMESTAMP, time.to_be_bytes());
    assert_refused(at(-1), BatchError::LogAppendTime, Timestamp);
    assert_eq!(at(NOW + 2 * HOUR).validate().unwrap_err().kind(), Timestamp);
}

#[test]
fn delete_horizon_is_cleared_and_the_transaction_flag_kept() {
    assert_eq!(Forged::plain().set(FLAGS, [0x40]).validate(), Forged::plain().validate());
    let transactional = Forged::plain().set(PRODUCER_ID, [0; 14]).set(FLAGS, [0x10]);
    let valid = transactional.under(append_time().compression(Some(Compression::Lz4))).unwrap();
    assert!(valid.header().is_transactional() && valid.header().producer().is_some());
}
