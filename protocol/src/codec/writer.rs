//! Builds a frame in one pass, around the record sets that stay outside it.

use super::{Field, Width, Wire};
use crate::error::{Fault, Problem};
use crate::{Encoded, ErrorCode, Str};

/// Holds the usual reply to a produce or a fetch without growing.
const FIRST_CAPACITY: usize = 256;

/// Queues count a frame by its length, so a finished one keeps no more spare room than this.
const MAX_SPARE_CAPACITY: usize = 4096;

const MAX_LEN: usize = i32::MAX as usize;

/// A frame being built.
#[derive(Debug)]
pub struct Writer {
    bytes: Vec<u8>,
    gaps: Vec<usize>,
    errors: Vec<(ErrorCode, u32)>,
    detached_len: usize,
    gaps_allowed: bool,
    version: i16,
    flexible: bool,
}

impl Writer {
    /// Starts in the form of the oldest versions, which is how every header begins.
    pub(crate) fn new() -> Self {
        Self {
            bytes: Vec::with_capacity(FIRST_CAPACITY),
            gaps: Vec::new(),
            errors: Vec::new(),
            detached_len: 0,
            gaps_allowed: false,
            version: 0,
            flexible: false,
        }
    }

    pub(crate) fn allow_gaps(&mut self) {
        self.gaps_allowed = true;
    }

    pub(crate) fn set_version(&mut self, version: i16, flexible: bool) {
        (self.version, self.flexible) = (version, flexible);
    }

    pub(crate) fn finish(mut self) -> Result<Encoded, Fault> {
        let len = self.bytes.len().saturating_add(self.detached_len);
        if len > MAX_LEN {
            return Err(Problem::Long(len).into());
        }
        self.bytes.shrink_to(self.bytes.len() + MAX_SPARE_CAPACITY);
        Ok(Encoded { bytes: self.bytes.into(), gaps: self.gaps, errors: self.errors })
    }

    /// Writes a field at its place in the struct, if it has one in this version.
    #[inline(always)]
    pub(crate) fn field<T: Wire>(&mut self, field: &Field, value: &T) -> Result<(), Fault> {
        if field.tag.is_none() && field.is_in(self.version) {
            self.value(field, value)?;
        }
        Ok(())
    }

    /// The tag under which `value` must be written, if it must.
    #[inline(always)]
    pub(crate) fn tag_for<T: PartialEq>(
        &self,
        field: &Field,
        value: &T,
        default: impl FnOnce() -> T,
    ) -> Option<u32> {
        field.tag.filter(|_| field.is_in(self.version) && *value != default())
    }

    /// Opens the section that ends a struct in flexible versions.
    #[inline]
    pub(crate) fn tagged_section(&mut self, count: u32) {
        if self.flexible {
            self.varint(count);
        }
    }

    pub(crate) fn tagged_field<T: Wire>(
        &mut self,
        field: &Field,
        tag: u32,
        value: &T,
    ) -> Result<(), Fault> {
        self.varint(tag);
        // The size comes first but is known last, so it is written after the value and rotated to
        // the front. That would displace a gap.
        let gaps_allowed = std::mem::replace(&mut self.gaps_allowed, false);
        let start = self.bytes.len();
        self.value(field, value)?;
        let size = self.bytes.len() - start;
        self.varint(u32::try_from(size).map_err(|_| Problem::Long(size))?);
        self.bytes[start..].rotate_left(size);
        self.gaps_allowed = gaps_allowed;
        Ok(())
    }

    #[inline(always)]
    fn value<T: Wire>(&mut self, field: &Field, value: &T) -> Result<(), Fault> {
        if value.is_null() && self.version < field.null_from {
            return Err(Fault::from(Problem::Null).in_field(field.name));
        }
        let written =
            if field.tag.is_some() { value.write_tagged(self) } else { value.write(self) };
        written.map_err(|fault| fault.in_field(field.name))
    }

    pub(crate) fn string(&mut self, text: &str) -> Result<(), Fault> {
        self.length(Width::Int16, text.len())?;
        self.put(text.as_bytes());
        Ok(())
    }

    #[inline]
    pub(super) fn length(&mut self, width: Width, len: usize) -> Result<(), Fault> {
        match width {
            Width::Int16 if len > Str::MAX_LEN => return Err(Problem::LongString(len).into()),
            Width::Int32 if len > MAX_LEN => return Err(Problem::Long(len).into()),
            _ if self.flexible => self.varint(len as u32 + 1),
            Width::Int16 => self.put(&(len as i16).to_be_bytes()),
            Width::Int32 => self.put(&(len as i32).to_be_bytes()),
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn null(&mut self, width: Width) {
        match width {
            _ if self.flexible => self.varint(0),
            Width::Int16 => self.put(&(-1_i16).to_be_bytes()),
            Width::Int32 => self.put(&(-1_i32).to_be_bytes()),
        }
    }

    /// Writes the byte that says whether a nullable struct follows. Kafka spells null as -1, but as
    /// 0 in a tagged field.
    pub(crate) fn presence(&mut self, present: bool, tagged: bool) {
        self.bytes.push(match (present, tagged) {
            (true, _) => 1,
            (false, true) => 0,
            (false, false) => 0xff,
        });
    }

    #[cold]
    pub(super) fn note_error(&mut self, code: ErrorCode) {
        match self.errors.iter_mut().find(|(noted, _)| *noted == code) {
            Some((_, times)) => *times += 1,
            None => self.errors.push((code, 1)),
        }
    }

    /// Notes that the sender puts `len` bytes of its own here.
    pub(super) fn gap(&mut self, len: usize) -> Result<(), Fault> {
        if len == 0 {
            return Ok(());
        }
        if !self.gaps_allowed {
            return Err(Problem::Detached.into());
        }
        self.gaps.push(self.bytes.len());
        self.detached_len = self.detached_len.saturating_add(len);
        Ok(())
    }

    #[inline]
    fn varint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }
}
