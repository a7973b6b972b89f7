//! Zstandard.
//!
//! Java declares no content size, and at its highest level a window of 128 MiB, which is also the
//! most that libzstd accepts. The library reserves the declared window but touches only as much of
//! it as it decodes, so the memory in use stays within the limit on decompressed bytes.

use std::cell::Cell;

use zstd::zstd_safe::{
    self, CCtx, DCtx, InBuffer, OutBuffer, ResetDirective, get_error_name as explain,
};

use super::spare::{MAX_KEPT_BYTES, Spare, ThreadCache};
use super::{CUT, Stop};

thread_local! {
    static DECODER: ThreadCache<DCtx<'static>> = const { Cell::new(None) };
    static ENCODER: ThreadCache<CCtx<'static>> = const { Cell::new(None) };
}

pub(super) struct Reader<'a> {
    input: InBuffer<'a>,
    context: Spare<DCtx<'static>>,
    in_frame: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(input: &'a [u8], limit: usize) -> Result<Self, Stop> {
        // A frame that is not of its declared size is refused too, so this loses nothing.
        if matches!(zstd_safe::get_frame_content_size(input), Ok(Some(size)) if size > limit as u64)
        {
            return Err(Stop::OverBudget);
        }
        let mut context = Spare::take(&DECODER, DCtx::create);
        context.reset(ResetDirective::SessionOnly).map_err(malformed)?;
        Ok(Self { input: InBuffer::around(input), context, in_frame: true })
    }

    pub(super) fn read(&mut self, out: &mut [u8]) -> Result<usize, Stop> {
        let mut out = OutBuffer::around(out);
        while out.pos() == 0 && (self.in_frame || self.input.pos() < self.input.src.len()) {
            let before = self.input.pos();
            let wanted =
                self.context.decompress_stream(&mut out, &mut self.input).map_err(malformed)?;
            self.in_frame = wanted != 0;
            if self.in_frame && out.pos() == 0 && self.input.pos() == before {
                return Err(CUT);
            }
        }
        Ok(out.pos())
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        if self.context.sizeof() > MAX_KEPT_BYTES {
            self.context.discard();
        }
    }
}

fn malformed(code: zstd_safe::ErrorCode) -> Stop {
    Stop::Malformed(explain(code))
}

pub(super) struct Writer(Spare<CCtx<'static>>);

impl Writer {
    /// The frame declares `total` as its size, which lets a reader size its buffers to fit.
    pub(super) fn new(total: usize) -> Result<Self, &'static str> {
        let mut context = Spare::take(&ENCODER, CCtx::create);
        context.reset(ResetDirective::SessionOnly).map_err(explain)?;
        context.set_pledged_src_size(Some(total as u64)).map_err(explain)?;
        Ok(Self(context))
    }

    pub(super) fn write(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), &'static str> {
        let mut input = InBuffer::around(bytes);
        while input.pos() < bytes.len() {
            self.0.compress_stream(&mut room(out), &mut input).map_err(explain)?;
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, out: &mut Vec<u8>) -> Result<(), &'static str> {
        while self.0.end_stream(&mut room(out)).map_err(explain)? != 0 {}
        Ok(())
    }
}

fn room(out: &mut Vec<u8>) -> OutBuffer<'_, Vec<u8>> {
    out.reserve(1 << 10);
    let len = out.len();
    OutBuffer::around_pos(out, len)
}
