//! A batch goes from a producer to a log: `cargo run -p ottla-record --example round_trip`

use ottla_record::{Batch, BatchBuilder, BatchError, BatchErrorKind, Compression, Rules};

const NOW_MS: i64 = 1_769_850_000_000;

fn main() -> Result<(), BatchError> {
    let mut builder = BatchBuilder::new(Compression::Zstd);
    for word in ["one", "two", "three"] {
        builder.push(NOW_MS, None, Some(word.as_bytes()), &[]);
    }
    let sent = builder.finish()?.to_bytes();

    let mut damaged = sent.to_vec();
    damaged[sent.len() - 1] ^= 1;
    let refusal = Rules::default().validate(damaged.into(), NOW_MS).err();
    assert_eq!(refusal.map(|error| error.kind()), Some(BatchErrorKind::Corrupt));

    let stored = Rules::default().validate(sent, NOW_MS)?.to_bytes();
    // The bound is on what the records may decompress to.
    for record in Batch::parse(&stored)?.records(1 << 20)?.iter() {
        println!("{}", String::from_utf8_lossy(record?.value().unwrap_or_default()));
    }
    Ok(())
}
