//! What validation allocates. The buffers of libzstd come from `malloc` and are not counted.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use bytes::Bytes;
use ottla_record::{BatchErrorKind, Compression, Rules};

use crate::forge::*;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Usage {
    allocated: usize,
    freed: usize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { allocated: 0, freed: 0 }) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: every call goes to the system's allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        USAGE.set(Usage { allocated: USAGE.get().allocated + layout.size(), ..USAGE.get() });
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        USAGE.set(Usage { freed: USAGE.get().freed + layout.size(), ..USAGE.get() });
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Validates `batch` on a new thread, after `warm_ups` runs that are not counted.
fn measure(batch: Forged, rules: Rules, warm_ups: usize) -> (Option<BatchErrorKind>, Usage) {
    let sent = Bytes::from(batch.0);
    let request = sent.clone();
    let run = || rules.validate(request.clone(), NOW).err().map(|error| error.kind());
    let counted = || {
        (0..warm_ups).for_each(|_| assert_eq!(run(), None));
        USAGE.set(Usage { allocated: 0, freed: 0 });
        (run(), USAGE.get())
    };
    std::thread::scope(|scope| scope.spawn(counted).join().unwrap())
}

#[test]
fn validation_allocates_nothing_once_the_codec_is_warm() {
    for codec in CODECS {
        let batch = Forged::of(codec, &[NOW; 100], &[7; 1000]);
        let (refusal, usage) =
            measure(batch, Rules::default(), usize::from(codec != Compression::None));
        assert_eq!((refusal, usage.allocated), (None, 0), "{codec}");
    }
}

#[test]
fn bomb_is_checked_in_a_small_window() {
    let value = vec![0; 4 << 20];
    for codec in CODECS.into_iter().skip(1) {
        let bomb = Forged::of(codec, &[NOW], &value);
        let rules = Rules::default().max_batch_bytes(bomb.0.len());
        for (rules, expected) in [
            (rules, None),
            (rules.max_decompressed_bytes(3 << 20), Some(BatchErrorKind::DecompressedTooLarge)),
            (rules.compression(Some(Compression::None)), Some(BatchErrorKind::TooLarge)),
        ] {
            let (refusal, usage) = measure(bomb.clone(), rules, 0);
            assert!(
                refusal == expected && usage.allocated < 1 << 20,
                "{codec}: {refusal:?} {usage:?}"
            );
        }
    }
}

#[test]
fn declared_size_is_not_allocated() {
    let plain = Forged::plain();
    let snappy = plain.with_body(Compression::Snappy, &[0x80, 0x80, 0x80, 0x10, 0, 0]);
    let (refusal, usage) = measure(snappy, Rules::default(), 0);
    assert_eq!((refusal, usage.allocated), (Some(BatchErrorKind::Invalid), 0));

    let info = lz4_flex::frame::FrameInfo::new().block_size(lz4_flex::frame::BlockSize::Max4MB);
    let lz4 = plain.with_body(Compression::Lz4, &lz4(info, plain.body()));
    let (refusal, usage) = measure(lz4, Rules::default(), 0);
    assert!(refusal.is_none() && usage.allocated <= 64 << 10, "{usage:?}");
}

#[test]
fn large_snappy_block_is_refused_unread_or_freed_after_use() {
    let batch = Forged::of(Compression::None, &[NOW], &vec![0; 5 << 20]);
    let batch = batch.compressed(Compression::Snappy);
    let (refusal, usage) =
        measure(batch.clone(), Rules::default().max_decompressed_bytes(1 << 20), 0);
    assert_eq!((refusal, usage.allocated), (Some(BatchErrorKind::DecompressedTooLarge), 0));

    let (refusal, usage) = measure(batch, Rules::default(), 0);
    assert!(refusal.is_none() && usage.allocated > 5 << 20, "{usage:?}");
    assert_eq!(usage.allocated, usage.freed);
}
