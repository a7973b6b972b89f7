//! Zigzag varints: seven bits a byte, lowest first, with the sign in the lowest bit.

use crate::record::{Flaw, Input};

const MORE: u8 = 0x80;

#[inline(always)]
pub(crate) fn read_i32(input: &mut impl Input) -> Result<i32, Flaw> {
    read::<32>(input).map(|value| value as i32)
}

#[inline(always)]
pub(crate) fn read_i64(input: &mut impl Input) -> Result<i64, Flaw> {
    read::<64>(input)
}

/// Refuses bits beyond `BITS`, because clients disagree on what they mean.
#[inline(always)]
fn read<const BITS: u32>(input: &mut impl Input) -> Result<i64, Flaw> {
    let mut zigzag = 0;
    let mut shift = 0;
    loop {
        let byte = input.byte()?;
        if shift + 7 > BITS && byte >> (BITS - shift) != 0 {
            return Err(Flaw::Varint);
        }
        zigzag |= u64::from(byte & !MORE) << shift;
        if byte & MORE == 0 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
        shift += 7;
    }
}

#[inline(always)]
pub(crate) fn write(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= u64::from(MORE) {
        out.push(rest as u8 | MORE);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// The number of bytes that [`write()`] takes for `value`.
#[inline(always)]
pub(crate) fn len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
