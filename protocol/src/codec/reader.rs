//! Reads a frame from an untrusted peer: every length is a claim until it is checked here.

use bytes::Bytes;

use super::{Field, Limits, Width, Wire};
use crate::Str;
use crate::error::{Fault, Problem};

/// A position in a frame, and what decoding the rest may still cost.
#[derive(Debug)]
pub struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    limits: Limits,
    version: i16,
    flexible: bool,
}

impl<'a> Reader<'a> {
    /// Starts in the form of the oldest versions, which is how every header begins.
    pub(crate) fn new(frame: &'a Bytes, limits: Limits) -> Self {
        Self { frame, rest: frame, limits, version: 0, flexible: false }
    }

    pub(crate) fn set_version(&mut self, version: i16, flexible: bool) {
        (self.version, self.flexible) = (version, flexible);
    }

    /// Reads a field from its place in the struct. Gives the default if it has no such place.
    #[inline(always)]
    pub(crate) fn field<T: Wire>(
        &mut self,
        field: &Field,
        default: impl FnOnce() -> T,
    ) -> Result<T, Fault> {
        if field.tag.is_none() && field.is_in(self.version) {
            self.value(field)
        } else {
            Ok(default())
        }
    }

    /// Reads the section that ends a struct in flexible versions. `read_known` is given each tag,
    /// with the reader confined to its value, and what it leaves unread is skipped.
    #[inline]
    pub(crate) fn tagged_section(
        &mut self,
        mut read_known: impl FnMut(&mut Self, u32) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let (tag, value) = self.tag_and_value()?;
            let after = std::mem::replace(&mut self.rest, value);
            read_known(self, tag)?;
            self.rest = after;
        }
        Ok(())
    }

    /// Reads a tagged value into `slot` if `tag` is that of `field`.
    #[inline(always)]
    pub(crate) fn tagged_field<T: Wire>(
        &mut self,
        field: &Field,
        tag: u32,
        slot: &mut T,
    ) -> Result<(), Fault> {
        if field.tag == Some(tag) && field.is_in(self.version) {
            *slot = self.value(field)?;
            if !self.rest.is_empty() {
                return Err(Fault::from(Problem::TagSize).in_field(field.name));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn value<T: Wire>(&mut self, field: &Field) -> Result<T, Fault> {
        let value = if field.tag.is_some() { T::read_tagged(self) } else { T::read(self) };
        let value = value.map_err(|fault| fault.in_field(field.name))?;
        if value.is_null() && self.version < field.null_from {
            return Err(Fault::from(Problem::Null).in_field(field.name));
        }
        Ok(value)
    }

    fn tag_and_value(&mut self) -> Result<(u32, &'a [u8]), Fault> {
        let tag = self.varint()?;
        let len = self.varint()?;
        Ok((tag, self.take(len as usize)?))
    }

    /// Reads a length, as yet unchecked. `None` stands for null, as any negative one does in Kafka.
    #[inline]
    pub(super) fn length(&mut self, width: Width) -> Result<Option<usize>, Fault> {
        Ok(match (self.flexible, width) {
            (true, _) => (self.varint()? as usize).checked_sub(1),
            (false, Width::Int16) => usize::try_from(i16::read(self)?).ok(),
            (false, Width::Int32) => usize::try_from(i32::read(self)?).ok(),
        })
    }

    /// Reads the byte that says whether a nullable struct follows.
    pub(crate) fn presence(&mut self, tagged: bool) -> Result<bool, Fault> {
        Ok(if tagged { self.varint()? > 0 } else { i8::read(self)? >= 0 })
    }

    /// Must succeed before room for `count` elements is allocated.
    #[inline]
    pub(super) fn admit_array(&mut self, count: usize, element_size: usize) -> Result<(), Fault> {
        // No element is shorter than a byte.
        if count > self.rest.len() {
            return Err(Problem::Count { count, left: self.rest.len() }.into());
        }
        if count > 0 {
            self.limits.charge_array(count, element_size)?;
        }
        Ok(())
    }

    pub(super) fn string(&mut self, len: usize) -> Result<Str, Fault> {
        if len > Str::MAX_LEN {
            return Err(Problem::LongString(len).into());
        }
        let raw = self.take(len)?;
        Str::from_utf8(self.frame.slice_ref(raw)).or_else(|_| self.repair(raw))
    }

    /// Kafka accepts broken UTF-8, so a C client with a Latin-1 client id or group works there.
    #[cold]
    fn repair(&mut self, raw: &[u8]) -> Result<Str, Fault> {
        let pieces = || {
            raw.utf8_chunks().flat_map(|chunk| {
                [chunk.valid(), if chunk.invalid().is_empty() { "" } else { "\u{fffd}" }]
            })
        };
        let len = pieces().map(str::len).sum();
        if len > Str::MAX_LEN {
            return Err(Problem::LongString(len).into());
        }
        self.limits.charge(len)?;
        let mut text = String::with_capacity(len);
        text.extend(pieces());
        Ok(text.into())
    }

    #[inline]
    pub(super) fn bytes(&mut self, len: usize) -> Result<Bytes, Fault> {
        self.take(len).map(|raw| self.frame.slice_ref(raw))
    }

    #[inline]
    fn varint(&mut self) -> Result<u32, Fault> {
        match self.fixed()? {
            [byte @ ..0x80] => Ok(byte.into()),
            [byte] => self.long_varint(byte),
        }
    }

    fn long_varint(&mut self, first: u8) -> Result<u32, Fault> {
        let mut value = u64::from(first & 0x7f);
        for shift in [7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| Problem::Varint.into());
            }
        }
        Err(Problem::Varint.into())
    }

    #[inline]
    pub(super) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or_else(|| self.short(N))?;
        self.rest = rest;
        Ok(*taken)
    }

    #[inline]
    fn take(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        let (taken, rest) = self.rest.split_at_checked(len).ok_or_else(|| self.short(len))?;
        self.rest = rest;
        Ok(taken)
    }

    #[cold]
    fn short(&self, needed: usize) -> Fault {
        Problem::Short { needed, left: self.rest.len() }.into()
    }
}
