//! Agreement with the `kafka-protocol` crate, on seeded random batches.

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records as theirs;
use ottla_record::{Batch, BatchBuilder, Compression, ProducerId, Rules};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::forge::{CODECS, NOW};

const SEEDS: u64 = 40;

fn their_codec(codec: Compression) -> theirs::Compression {
    match codec {
        Compression::None => theirs::Compression::None,
        Compression::Gzip => theirs::Compression::Gzip,
        Compression::Snappy => theirs::Compression::Snappy,
        Compression::Lz4 => theirs::Compression::Lz4,
        Compression::Zstd => theirs::Compression::Zstd,
        _ => panic!("the oracle does not know {codec}"),
    }
}

/// Absent, empty, small, or now and then larger than any codec's block; noise or text.
fn field(rng: &mut StdRng) -> Option<Bytes> {
    let len = match rng.random_range(0..200) {
        0 => rng.random_range(60_000..140_000),
        1..30 => return None,
        30..60 => 0,
        _ => rng.random_range(1..300),
    };
    let mut bytes = vec![b'a'; len];
    if rng.random() {
        rng.fill(&mut bytes[..]);
    }
    Some(bytes.into())
}

fn generate(seed: u64) -> Vec<theirs::Record> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let (producer_id, producer_epoch, sequence) = (seed as i64, 3, rng.random_range(0..1 << 30));
    let record = |index| theirs::Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id,
        producer_epoch,
        timestamp_type: theirs::TimestampType::Creation,
        offset: i64::from(index),
        sequence: sequence + index,
        timestamp: NOW - rng.random_range(0..1 << 30),
        key: field(rng),
        value: field(rng),
        headers: (0..rng.random_range(0..3))
            .map(|n| (StrBytes::from_string(format!("clé {n}")), field(rng)))
            .collect(),
    };
    (0..1 + 2 * seed as i32).map(record).collect()
}

fn encode(records: &[theirs::Record], codec: Compression) -> Bytes {
    let mut bytes = bytes::BytesMut::new();
    let options = theirs::RecordEncodeOptions { version: 2, compression: their_codec(codec) };
    theirs::RecordBatchEncoder::encode(&mut bytes, records, &options).unwrap();
    bytes.freeze()
}

#[track_caller]
fn assert_oracle_reads(mut bytes: Bytes, codec: Compression, records: &[theirs::Record]) {
    let decoded = theirs::RecordBatchDecoder::decode(&mut bytes).unwrap();
    assert_eq!(decoded.compression, their_codec(codec));
    assert!(decoded.records == records && bytes.is_empty(), "{codec}, {} records", records.len());
}

#[test]
fn oracle_reads_what_we_build() {
    for (records, codec) in (0..SEEDS).map(generate).zip(CODECS.into_iter().cycle()) {
        let first = &records[0];
        let id = ProducerId::new(first.producer_id);
        let mut builder =
            BatchBuilder::new(codec).producer(id, first.producer_epoch, first.sequence);
        for record in &records {
            let headers: Vec<_> = record
                .headers
                .iter()
                .map(|(key, value)| (key.as_str(), value.as_deref()))
                .collect();
            builder.push(
                record.timestamp,
                record.key.as_deref(),
                record.value.as_deref(),
                &headers,
            );
        }
        let built = builder.finish().unwrap();
        assert_oracle_reads(built.to_bytes(), codec, &records);
        assert_eq!(Rules::default().validate(built.to_bytes(), NOW), Ok(built));
    }
}

#[test]
fn we_read_what_the_oracle_builds() {
    for (records, codec) in (0..SEEDS).map(generate).zip(CODECS.into_iter().cycle()) {
        let bytes = encode(&records, codec);
        assert!(Rules::default().validate(bytes.clone(), NOW).unwrap().to_bytes() == bytes);

        let batch = Batch::parse(&bytes).unwrap();
        batch.verify_checksum().unwrap();
        let (header, last) = (batch.header(), records.last().unwrap());
        assert_eq!((header.size(), header.compression()), (bytes.len(), codec));
        assert_eq!(header.last_offset().get(), last.offset);
        let stamp = header.producer().unwrap();
        assert_eq!((stamp.id().get(), stamp.epoch()), (last.producer_id, last.producer_epoch));
        assert_eq!(stamp.last_sequence(), last.sequence);

        let read = batch.records(usize::MAX).unwrap();
        assert_eq!(read.iter().count(), records.len());
        for (ours, theirs) in read.iter().map(Result::unwrap).zip(&records) {
            assert_eq!((ours.offset().get(), ours.timestamp()), (theirs.offset, theirs.timestamp));
            assert!(ours.key() == theirs.key.as_deref() && ours.value() == theirs.value.as_deref());
            let headers =
                theirs.headers.iter().map(|(key, value)| (key.as_bytes(), value.as_deref()));
            assert!(ours.headers().eq(headers));
        }
    }
}

#[test]
fn oracle_reads_what_is_left_of_a_thinned_batch() {
    for seed in 0..SEEDS {
        let (mut records, codec) = (generate(seed), CODECS[seed as usize % CODECS.len()]);
        let whole = encode(&records, codec);
        let batch = Batch::parse(&whole).unwrap();
        let is_kept = |offset: i64| (offset + seed as i64) % 3 == 0;
        let horizon = (seed % 2 == 0).then_some(NOW + 1000);
        let ours = batch.records(usize::MAX).unwrap();
        let kept = ours.iter().map(Result::unwrap).filter(|kept| is_kept(kept.offset().get()));
        let thinned = batch.thinned(kept, horizon).unwrap();

        let header = Batch::parse(&thinned).unwrap().header().to_owned();
        assert_eq!(header.next_offset(), batch.header().next_offset());
        assert_eq!(header.delete_horizon(), horizon);
        records.retain(|record| is_kept(record.offset));
        records.iter_mut().for_each(|record| record.delete_horizon = horizon.is_some());
        assert_oracle_reads(thinned.into(), codec, &records);
    }
}

#[test]
fn oracle_reads_what_we_recompress() {
    let records = generate(SEEDS);
    assert!(encode(&records, Compression::None).len() > 64 << 10, "too small to span two blocks");
    for from in CODECS {
        let sent = encode(&records, from);
        for to in CODECS {
            let stored = Rules::default().compression(Some(to)).validate(sent.clone(), NOW);
            assert_oracle_reads(stored.unwrap().to_bytes(), to, &records);
        }
    }
}
