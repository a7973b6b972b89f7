//! Gzip (RFC 1952). The envelope is handled here because `flate2` can reuse a context only for
//! bare deflate.

use std::cell::Cell;

use flate2::{Compress, Crc, Decompress, FlushCompress, FlushDecompress, Status};

use super::spare::{Spare, ThreadCache};
use super::{CUT, Stop, require, take, take_array};

/// Magic, deflate, no flags, no time, no hint of the level, an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];

const HAS_HEADER_CRC: u8 = 1 << 1;
const HAS_EXTRA: u8 = 1 << 2;
const HAS_NAME: u8 = 1 << 3;
const HAS_COMMENT: u8 = 1 << 4;
const RESERVED: u8 = 0b1110_0000;

thread_local! {
    static INFLATER: ThreadCache<Decompress> = const { Cell::new(None) };
    static DEFLATER: ThreadCache<Compress> = const { Cell::new(None) };
}

pub(super) struct Reader<'a> {
    input: &'a [u8],
    inflater: Spare<Decompress>,
    crc: Crc,
    in_member: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(input: &'a [u8]) -> Result<Self, Stop> {
        let inflater = Spare::take(&INFLATER, || Decompress::new(false));
        let mut reader = Self { input, inflater, crc: Crc::new(), in_member: false };
        reader.start_member()?;
        Ok(reader)
    }

    pub(super) fn read(&mut self, out: &mut [u8]) -> Result<usize, Stop> {
        while self.in_member || !self.input.is_empty() {
            if !self.in_member {
                self.start_member()?;
            }
            let before = (self.inflater.total_in(), self.inflater.total_out());
            let status = (self.inflater.decompress(self.input, out, FlushDecompress::None))
                .map_err(|_| Stop::Malformed("the deflate stream is damaged"))?;
            let read = (self.inflater.total_in() - before.0) as usize;
            let written = (self.inflater.total_out() - before.1) as usize;
            self.input = &self.input[read..];
            self.crc.update(&out[..written]);
            if status == Status::StreamEnd {
                self.end_member()?;
            } else if read == 0 && written == 0 {
                return Err(CUT);
            }
            if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }

    fn start_member(&mut self) -> Result<(), Stop> {
        let start = self.input;
        let input = &mut self.input;
        let header: [u8; 10] = take_array(input)?;
        let flags = header[3];
        require(header[..3] == HEADER[..3] && flags & RESERVED == 0, "the header is not gzip's")?;
        if flags & HAS_EXTRA != 0 {
            let len = u16::from_le_bytes(take_array(input)?);
            take(input, len.into())?;
        }
        for text in [HAS_NAME, HAS_COMMENT] {
            if flags & text != 0 {
                let len = input.iter().position(|&byte| byte == 0).ok_or(CUT)?;
                take(input, len + 1)?;
            }
        }
        if flags & HAS_HEADER_CRC != 0 {
            let computed = crc_fast::crc32_iso_hdlc(&start[..start.len() - input.len()]) as u16;
            let stored = u16::from_le_bytes(take_array(input)?);
            require(stored == computed, "the header's checksum is wrong")?;
        }
        self.inflater.reset(false);
        self.crc.reset();
        self.in_member = true;
        Ok(())
    }

    fn end_member(&mut self) -> Result<(), Stop> {
        self.in_member = false;
        require(take_array(&mut self.input)? == trailer(&self.crc), "the checksum or size is wrong")
    }
}

pub(super) struct Writer {
    deflater: Spare<Compress>,
    crc: Crc,
}

impl Writer {
    pub(super) fn new(out: &mut Vec<u8>) -> Self {
        let mut deflater =
            Spare::take(&DEFLATER, || Compress::new(flate2::Compression::default(), false));
        deflater.reset();
        out.extend_from_slice(&HEADER);
        Self { deflater, crc: Crc::new() }
    }

    pub(super) fn write(
        &mut self,
        mut bytes: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        self.crc.update(bytes);
        while !bytes.is_empty() {
            let before = self.deflater.total_in();
            self.deflate(bytes, out, FlushCompress::None)?;
            bytes = &bytes[(self.deflater.total_in() - before) as usize..];
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, out: &mut Vec<u8>) -> Result<(), &'static str> {
        while self.deflate(&[], out, FlushCompress::Finish)? != Status::StreamEnd {}
        out.extend_from_slice(&trailer(&self.crc));
        Ok(())
    }

    fn deflate(
        &mut self,
        bytes: &[u8],
        out: &mut Vec<u8>,
        flush: FlushCompress,
    ) -> Result<Status, &'static str> {
        out.reserve(1 << 10);
        self.deflater.compress_vec(bytes, out, flush).map_err(|_| "the deflater gave up")
    }
}

fn trailer(crc: &Crc) -> [u8; 8] {
    (u64::from(crc.amount()) << 32 | u64::from(crc.sum())).to_le_bytes()
}
