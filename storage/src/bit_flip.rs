//! Finding one flipped bit by the CRC-32C that it breaks. Pure.
//!
//! One flipped bit is always found, and an even number is never taken for one. Other damage to `n`
//! bits of data passes for one flipped bit with a chance of at most `n` in 2³¹.

use crc_fast::crc32_iscsi;

/// Up to this size, that chance is below 1 in 4,000.
pub(crate) const MAX_MENDED_BYTES: usize = 64 << 10;
/// In the reflected form.
const POLYNOMIAL: u32 = 0x82F6_3B78;

/// Corrects one flipped bit in `bytes`. Returns whether they then are what `checksum` was made of,
/// which is also so if the flipped bit is in the checksum.
pub(crate) fn correct(bytes: &mut [u8], checksum: u32) -> bool {
    let syndrome = crc32_iscsi(bytes) ^ checksum;
    if syndrome.count_ones() <= 1 {
        return true;
    }
    // What flipping each bit does to the checksum, from the last bit back.
    let mut effect = 1_u32;
    let flipped = (0..bytes.len() * 8).rev().find(|_| {
        effect = (effect >> 1) ^ ((effect & 1) * POLYNOMIAL);
        effect == syndrome
    });
    flipped.inspect(|bit| bytes[bit / 8] ^= 1 << (bit % 8)).is_some()
}

/// Whether `bytes` end with the CRC-32C of all that precedes it.
pub(crate) fn is_sealed(bytes: &[u8]) -> bool {
    let split = bytes.split_last_chunk();
    split.is_some_and(|(covered, checksum)| crc32_iscsi(covered).to_be_bytes() == *checksum)
}

/// Makes `bytes` [sealed](is_sealed) if they are few and one bit is wrong. Returns whether they are.
pub(crate) fn mend_sealed(bytes: &mut [u8]) -> bool {
    if bytes.len() > MAX_MENDED_BYTES {
        return is_sealed(bytes);
    }
    let Some((covered, checksum)) = bytes.split_last_chunk_mut() else { return false };
    let is_mended = correct(covered, u32::from_be_bytes(*checksum));
    if is_mended {
        *checksum = crc32_iscsi(covered).to_be_bytes();
    }
    is_mended
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_bit_is_corrected_and_no_two_are() {
        let mut sound = b"twenty bytes of data".to_vec();
        sound.extend(crc32_iscsi(&sound).to_be_bytes());
        let flip = |bytes: &mut [u8], bit: usize| bytes[bit / 8] ^= 1 << (bit % 8);
        for first in 0..sound.len() * 8 {
            let mut once = sound.clone();
            flip(&mut once, first);
            for second in 0..first {
                let mut twice = once.clone();
                flip(&mut twice, second);
                assert!(!mend_sealed(&mut twice), "bits {first} and {second}");
            }
            assert!(mend_sealed(&mut once));
            assert_eq!(once, sound);
        }
    }
}
