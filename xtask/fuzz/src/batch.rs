//! Record batches under each codec. One that a broker would store must be readable to its end.

use crc_fast::crc32_iscsi;
use ottla_record::{Batch, BatchBuilder, Compression, ProducerId, Rules};

const MAX_DECOMPRESSED_BYTES: usize = 1 << 20;
const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];
const LENGTH_END: usize = 12;
const CHECKSUM_END: usize = 21;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seed = |codec| {
        let mut builder = BatchBuilder::new(codec).producer(ProducerId::new(1), 0, 0);
        builder.push(5, Some(b"key"), Some(&[7; 40]), &[]);
        builder.push(9, None, None, &[]);
        builder.finish().expect("it has records").to_bytes().into()
    };
    CODECS.map(seed).into()
}

/// Gives a batch the length and the checksum that fit it, at which a fuzzer would never guess.
pub(crate) fn repair(batch: &mut [u8]) {
    if batch.len() >= CHECKSUM_END {
        let (length, checksum) =
            ((batch.len() - LENGTH_END) as u32, crc32_iscsi(&batch[CHECKSUM_END..]));
        batch[LENGTH_END - 4..LENGTH_END].copy_from_slice(&length.to_be_bytes());
        batch[CHECKSUM_END - 4..CHECKSUM_END].copy_from_slice(&checksum.to_be_bytes());
    }
}

pub(crate) fn run(input: &[u8]) {
    let mut repaired = input.to_vec();
    repair(&mut repaired);
    // As a client reads it, which takes whatever a broker sends.
    for bytes in [input, &repaired] {
        if let Ok(records) = Batch::parse(bytes).and_then(|it| it.records(MAX_DECOMPRESSED_BYTES)) {
            records.iter().take_while(Result::is_ok).for_each(drop);
        }
    }
    for stored_as in [None, Some(Compression::Lz4)] {
        let rules =
            Rules::default().max_decompressed_bytes(MAX_DECOMPRESSED_BYTES).compression(stored_as);
        if let Ok(stored) = rules.validate(repaired.clone().into(), 0).map(|valid| valid.to_bytes())
        {
            let batch = Batch::parse(&stored).expect("a stored batch parses");
            batch.verify_checksum().expect("a stored batch has its checksum");
            let records =
                batch.records(MAX_DECOMPRESSED_BYTES).expect("a stored batch decompresses");
            let count = records.iter().take_while(Result::is_ok).count();
            assert_eq!(count as i64, batch.header().next_offset() - batch.header().base_offset());
        }
    }
}
