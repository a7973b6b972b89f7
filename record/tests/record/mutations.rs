//! Seeded damage to valid batches.

use ottla_record::{Compression, Rules};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::forge::*;

fn mutate(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    let at = rng.random_range(0..bytes.len());
    match rng.random_range(0..6) {
        0 => bytes[at] = *[0, 1, 0x7f, 0x80, 0xff].choose(rng).unwrap(),
        1 => bytes.insert(at, rng.random()),
        2 => drop(bytes.remove(at)),
        3 => bytes.iter_mut().skip(at).take(5).for_each(|byte| *byte = 0xff),
        _ => bytes[at] ^= 1 << rng.random_range(0..8),
    }
}

/// Whatever is accepted must be readable in full, as a consumer would read it.
fn is_accepted(batch: &Forged, rules: Rules) -> bool {
    let unchecked = read(&batch.0);
    let Ok(valid) = batch.under(rules) else { return false };
    let (header, records) = (valid.header(), read(&valid.to_bytes()).unwrap());
    assert_eq!(unchecked.unwrap().len(), records.len());
    assert!(records.iter().map(|record| record.0).eq(0..header.next_offset().get()));
    assert_eq!(records.iter().map(|record| record.1).fold(-1, i64::max), header.max_timestamp());
    true
}

#[test]
fn damaged_batch_is_refused_or_still_readable() {
    let rng = &mut StdRng::seed_from_u64(1);
    let times = [NOW, NOW - 1000, 5, NOW];
    let plain = Forged::of(Compression::None, &times, b"a value, a value");
    for codec in CODECS {
        let originals = [plain.compressed(codec), Forged::of(codec, &times, b"a value, a value")];
        let mut accepted = 0;
        for _ in 0..5000 {
            let mut batch = originals.choose(rng).unwrap().clone();
            (0..rng.random_range(1..4)).for_each(|_| mutate(&mut batch.0, rng));
            is_accepted(&batch, Rules::default());

            let length = batch.0.len() as i32 - 12;
            let repaired = batch.set(LENGTH, length.to_be_bytes());
            let target = rng.random_ratio(1, 8).then(|| *CODECS.choose(rng).unwrap());
            accepted += usize::from(is_accepted(&repaired, Rules::default().compression(target)));
        }
        assert!((100..4000).contains(&accepted), "{codec}: {accepted} were accepted");
    }
}

#[test]
fn stream_and_slice_agree_on_damaged_records() {
    let rng = &mut StdRng::seed_from_u64(2);
    let plain = Forged::plain();
    let verdict = |batch: Forged| {
        let result = batch.validate().map(|valid| valid.header().max_timestamp());
        result.map_err(|error| (error.kind(), error.record_index()))
    };
    for _ in 0..2000 {
        let mut body = plain.body().to_vec();
        mutate(&mut body, rng);
        let frames =
            body.chunks(rng.random_range(1..40)).map(|piece| zstd::bulk::compress(piece, 1));
        let frames = frames.map(Result::unwrap).collect::<Vec<_>>().concat();
        let streamed = verdict(plain.with_body(Compression::Zstd, &frames));
        assert_eq!(streamed, verdict(plain.with_body(Compression::None, &body)), "{body:?}");
    }
}
