//! Batches that the builder would not make.

use std::io::Write;

use ottla_record::{Batch, BatchBuilder, BatchError, BatchHeader, Compression, Rules, ValidBatch};

pub(crate) const NOW: i64 = 1_700_000_000_000;
pub(crate) const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

// Where the fields of a header start.
pub(crate) const BASE_OFFSET: usize = 0;
pub(crate) const LENGTH: usize = 8;
pub(crate) const MAGIC: usize = 16;
pub(crate) const CHECKSUM: usize = 17;
pub(crate) const FLAGS: usize = 22;
pub(crate) const LAST_DELTA: usize = 23;
pub(crate) const MAX_TIMESTAMP: usize = 35;
pub(crate) const PRODUCER_ID: usize = 43;
pub(crate) const COUNT: usize = 57;

#[derive(Clone)]
pub(crate) struct Forged(pub(crate) Vec<u8>);

impl Forged {
    /// One record for each of `times`, all with `value`.
    pub(crate) fn of(codec: Compression, times: &[i64], value: &[u8]) -> Self {
        let mut builder = BatchBuilder::new(codec);
        for &time in times {
            builder.push(time, Some(b"key"), Some(value), &[("header", Some(b"text"))]);
        }
        Self(builder.finish().unwrap().to_bytes().into())
    }

    /// Three small records.
    pub(crate) fn plain() -> Self {
        Self::of(Compression::None, &[NOW; 3], b"value")
    }

    pub(crate) fn body(&self) -> &[u8] {
        &self.0[BatchHeader::LEN..]
    }

    /// Overwrites a field and repairs the checksum.
    pub(crate) fn set<const N: usize>(mut self, at: usize, value: [u8; N]) -> Self {
        self.0[at..at + N].copy_from_slice(&value);
        let checksum = crc_fast::crc32_iscsi(&self.0[CHECKSUM + 4..]);
        self.0[CHECKSUM..CHECKSUM + 4].copy_from_slice(&checksum.to_be_bytes());
        self
    }

    pub(crate) fn counting(self, count: i32) -> Self {
        self.set(COUNT, count.to_be_bytes()).set(LAST_DELTA, (count - 1).to_be_bytes())
    }

    /// The same header over `body`, which is said to be in `codec`.
    pub(crate) fn with_body(&self, codec: Compression, body: &[u8]) -> Self {
        let bytes = [&self.0[..BatchHeader::LEN], body].concat();
        let length = bytes.len() as i32 - 12;
        let id = CODECS.iter().position(|&other| other == codec).unwrap() as u8;
        Self(bytes).set(LENGTH, length.to_be_bytes()).set(FLAGS, [id])
    }

    /// This plain batch, compressed by the codec's library.
    pub(crate) fn compressed(&self, codec: Compression) -> Self {
        self.with_body(codec, &compress(codec, self.body()))
    }

    pub(crate) fn under(&self, rules: Rules) -> Result<ValidBatch, BatchError> {
        rules.validate(self.0.clone().into(), NOW)
    }

    pub(crate) fn validate(&self) -> Result<ValidBatch, BatchError> {
        self.under(Rules::default())
    }
}

/// Snappy is raw, and Zstandard declares no size.
pub(crate) fn compress(codec: Compression, bytes: &[u8]) -> Vec<u8> {
    match codec {
        Compression::None => bytes.to_vec(),
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        Compression::Snappy => snap::raw::Encoder::new().compress_vec(bytes).unwrap(),
        Compression::Lz4 => lz4(lz4_flex::frame::FrameInfo::new(), bytes),
        Compression::Zstd => {
            let mut encoder = zstd::Encoder::new(vec![], 3).unwrap();
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        _ => panic!("the tests cannot write {codec}"),
    }
}

pub(crate) fn lz4(info: lz4_flex::frame::FrameInfo, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(info, vec![]);
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The offset and time of each record, as a consumer would read them.
pub(crate) fn read(bytes: &[u8]) -> Result<Vec<(i64, i64)>, BatchError> {
    let batch = Batch::parse(bytes)?;
    batch.verify_checksum()?;
    let records = batch.records(64 << 20)?;
    let read = records.iter().map(|record| {
        let record = record?;
        assert_eq!(record.headers().count(), record.headers().len());
        Ok((record.offset().get(), record.timestamp()))
    });
    read.collect()
}
