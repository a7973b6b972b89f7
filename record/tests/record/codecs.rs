//! The forms of each codec that clients send, and those that they could not read.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameInfo};
use ottla_record::Compression::{self, Gzip, Lz4, Snappy, Zstd};
use ottla_record::{BatchError, BatchErrorKind};

use crate::forge::*;

const XERIAL: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

#[track_caller]
fn assert_accepted(plain: &Forged, codec: Compression, body: &[u8]) {
    let valid = plain.with_body(codec, body).validate().unwrap();
    assert_eq!(read(&valid.to_bytes()), read(&plain.0));
}

#[track_caller]
fn assert_malformed(codec: Compression, body: &[u8], reason: &str) {
    let error = Forged::plain().with_body(codec, body).validate().unwrap_err();
    assert!(matches!(error, BatchError::Decompression { .. }), "{error}");
    assert!(error.to_string().contains(reason), "{error}");
}

fn xerial_block(bytes: &[u8]) -> Vec<u8> {
    let block = compress(Snappy, bytes);
    [&(block.len() as u32).to_be_bytes(), &block[..]].concat()
}

fn lz4_with_every_check() -> FrameInfo {
    let size = Forged::plain().body().len() as u64;
    FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(size))
}

#[test]
fn records_may_be_split_anywhere_among_members_frames_and_blocks() {
    let plain = Forged::of(Compression::None, &[NOW, 5, NOW], &[7; 70]);
    for cut in 0..=plain.body().len() {
        let halves = <[_; 2]>::from(plain.body().split_at(cut));
        for codec in [Gzip, Zstd] {
            assert_accepted(&plain, codec, &halves.map(|half| compress(codec, half)).concat());
        }
        assert_accepted(&plain, Snappy, &[XERIAL, &halves.map(xerial_block).concat()].concat());
    }
}

#[test]
fn bytes_after_the_last_record_are_found_in_a_later_piece() {
    let plain = Forged::plain();
    let body = [plain.body(), &[0]].map(|piece| compress(Gzip, piece)).concat();
    assert_eq!(plain.with_body(Gzip, &body).validate(), Err(BatchError::SurplusRecords(3)));
}

#[test]
fn snappy_is_read_raw_and_written_framed() {
    let plain = Forged::plain();
    assert_accepted(&plain, Snappy, &compress(Snappy, plain.body()));
    assert!(Forged::of(Snappy, &[NOW], b"").body().starts_with(XERIAL));
}

#[test]
fn gzip_header_may_have_every_optional_field() {
    let plain = Forged::plain();
    let builder = flate2::GzBuilder::new().extra([1, 0, 2]).filename("name").comment("comment");
    let mut encoder = builder.write(vec![], flate2::Compression::fast());
    encoder.write_all(plain.body()).unwrap();
    assert_accepted(&plain, Gzip, &encoder.finish().unwrap());

    let mut member = compress(Gzip, plain.body());
    member[3] |= 2;
    let checksum = crc_fast::crc32_iso_hdlc(&member[..10]) as u16;
    member.splice(10..10, checksum.to_le_bytes());
    assert_accepted(&plain, Gzip, &member);
    member[10] ^= 1;
    assert_malformed(Gzip, &member, "header's checksum");
}

#[test]
fn lz4_may_have_any_block_size_and_checksums() {
    let large = Forged::of(Compression::None, &[NOW; 3], &[7; 100_000]);
    for size in [BlockSize::Max64KB, BlockSize::Max256KB, BlockSize::Max1MB, BlockSize::Max4MB] {
        let info = FrameInfo::new().block_size(size).content_checksum(true);
        assert_accepted(&large, Lz4, &lz4(info, large.body()));
    }
    let plain = Forged::plain();
    assert_accepted(&plain, Lz4, &lz4(lz4_with_every_check(), plain.body()));
}

#[test]
fn lz4_that_java_cannot_read_is_refused() {
    let plain = Forged::plain();
    let linked = lz4(FrameInfo::new().block_mode(BlockMode::Linked), plain.body());
    assert_malformed(Lz4, &linked, "independent");

    let (first, second) = plain.body().split_at(10);
    assert_malformed(Lz4, &[first, second].map(|half| compress(Lz4, half)).concat(), "follow");

    let mut empty_block = compress(Lz4, plain.body());
    empty_block.splice(7..7, [0, 0, 0, 0x80]);
    assert_malformed(Lz4, &empty_block, "empty");
}

#[test]
fn checksums_of_a_codec_are_verified() {
    let plain = Forged::plain();
    let (gzip, lz4) = (compress(Gzip, plain.body()), lz4(lz4_with_every_check(), plain.body()));
    for (codec, body, at, reason) in [
        (Gzip, &gzip, gzip.len() - 8, "checksum or size"),
        (Gzip, &gzip, gzip.len() - 4, "checksum or size"),
        (Lz4, &lz4, 14, "header's checksum"),
        (Lz4, &lz4, lz4.len() - 9, "block's checksum"),
        (Lz4, &lz4, lz4.len() - 1, "content's checksum"),
    ] {
        let mut body = body.clone();
        body[at] ^= 1;
        assert_malformed(codec, &body, reason);
    }
}

#[test]
fn cut_or_extended_stream_is_refused_and_leaves_the_codec_usable() {
    let plain = Forged::plain();
    for codec in [Gzip, Snappy, Lz4, Zstd] {
        for whole in [plain.compressed(codec), Forged::of(codec, &[NOW; 3], b"value")] {
            let body = whole.body();
            let cuts = (0..body.len()).map(|len| body[..len].to_vec());
            for bad in cuts.chain((1..12).map(|extra| [body, &vec![0; extra]].concat())) {
                let refusal = plain.with_body(codec, &bad).validate().map_err(|error| error.kind());
                assert_eq!(refusal, Err(BatchErrorKind::Invalid), "{codec}: {bad:?}");
                whole.validate().unwrap();
            }
        }
    }
}

#[test]
fn zstd_window_may_be_as_large_as_at_the_highest_level_and_no_larger() {
    let plain = Forged::plain();
    let mut frame = compress(Zstd, plain.body());
    frame[5] = (27 - 10) << 3;
    assert_accepted(&plain, Zstd, &frame);
    frame[5] = (28 - 10) << 3;
    assert_malformed(Zstd, &frame, "too much memory");
}
