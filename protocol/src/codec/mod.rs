//! How each kind of value looks on the wire.
//!
//! Every API has a first *flexible* version. From there on, lengths are varints and each struct
//! ends with a section of tagged fields. The reader and the writer know which form is in use, so
//! the types here do not have to.

mod field;
mod limits;
mod reader;
mod writer;

use bytes::Bytes;

pub(crate) use field::Field;
pub(crate) use limits::{Limits, MAX_REQUEST_ELEMENTS};
pub(crate) use reader::Reader;
pub(crate) use writer::Writer;

use crate::error::{Fault, Problem};
use crate::{DirectoryId, ErrorCode, Records, Str, TopicId};

/// A type that a table can give to a field.
pub trait Wire: Sized {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Fault>;

    fn write(&self, writer: &mut Writer) -> Result<(), Fault>;

    /// Reads the value of a tagged field.
    fn read_tagged(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        Self::read(reader)
    }

    /// Writes the value of a tagged field.
    fn write_tagged(&self, writer: &mut Writer) -> Result<(), Fault> {
        self.write(writer)
    }

    fn is_null(&self) -> bool {
        false
    }
}

/// The size of a length before the flexible versions.
#[derive(Clone, Copy, Debug)]
pub enum Width {
    Int16,
    Int32,
}

/// A type that starts with its length. It can be null, which is a length of -1.
pub trait Prefixed: Wire {
    const WIDTH: Width;

    /// Reads what follows the length.
    fn read_contents(reader: &mut Reader<'_>, len: usize) -> Result<Self, Fault>;

    #[inline]
    fn read_present(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        let len = reader.length(Self::WIDTH)?.ok_or(Problem::Null)?;
        Self::read_contents(reader, len)
    }
}

/// A type that a table can put in an `Option`: a [`Prefixed`] one, or a struct.
pub trait Nullable: Wire {
    fn read_nullable(reader: &mut Reader<'_>, tagged: bool) -> Result<Option<Self>, Fault> {
        reader.presence(tagged)?.then(|| Self::read(reader)).transpose()
    }

    fn write_nullable(
        value: Option<&Self>,
        writer: &mut Writer,
        tagged: bool,
    ) -> Result<(), Fault> {
        writer.presence(value.is_some(), tagged);
        value.map_or(Ok(()), |value| value.write(writer))
    }
}

impl<T: Prefixed> Nullable for T {
    #[inline]
    fn read_nullable(reader: &mut Reader<'_>, _: bool) -> Result<Option<Self>, Fault> {
        reader.length(T::WIDTH)?.map(|len| T::read_contents(reader, len)).transpose()
    }

    #[inline]
    fn write_nullable(value: Option<&Self>, writer: &mut Writer, _: bool) -> Result<(), Fault> {
        match value {
            Some(value) => value.write(writer)?,
            None => writer.null(T::WIDTH),
        }
        Ok(())
    }
}

impl<T: Nullable> Wire for Option<T> {
    #[inline]
    fn read(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        T::read_nullable(reader, false)
    }

    #[inline]
    fn write(&self, writer: &mut Writer) -> Result<(), Fault> {
        T::write_nullable(self.as_ref(), writer, false)
    }

    fn read_tagged(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        T::read_nullable(reader, true)
    }

    fn write_tagged(&self, writer: &mut Writer) -> Result<(), Fault> {
        T::write_nullable(self.as_ref(), writer, true)
    }

    fn is_null(&self) -> bool {
        self.is_none()
    }
}

/// Implements [`Wire`] for types of a fixed size, given the conversions from and to a byte array.
macro_rules! fixed_size {
    ($($type:ty: $from_bytes:expr, $to_bytes:expr;)+) => {$(
        impl Wire for $type {
            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self, Fault> {
                reader.fixed().map($from_bytes)
            }

            #[inline]
            fn write(&self, writer: &mut Writer) -> Result<(), Fault> {
                writer.put(&$to_bytes(*self));
                Ok(())
            }
        }
    )+};
}

fixed_size! {
    bool: |[byte]: [u8; 1]| byte != 0, |flag| [u8::from(flag)];
    i8: i8::from_be_bytes, i8::to_be_bytes;
    i16: i16::from_be_bytes, i16::to_be_bytes;
    u16: u16::from_be_bytes, u16::to_be_bytes;
    i32: i32::from_be_bytes, i32::to_be_bytes;
    i64: i64::from_be_bytes, i64::to_be_bytes;
    f64: f64::from_be_bytes, f64::to_be_bytes;
    TopicId: TopicId::from_bytes, TopicId::to_bytes;
    DirectoryId: DirectoryId::from_bytes, DirectoryId::to_bytes;
}

impl Wire for ErrorCode {
    #[inline]
    fn read(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        i16::read(reader).map(Self)
    }

    #[inline]
    fn write(&self, writer: &mut Writer) -> Result<(), Fault> {
        if *self != Self::NONE {
            writer.note_error(*self);
        }
        self.0.write(writer)
    }
}

impl Wire for Str {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        Self::read_present(reader)
    }

    fn write(&self, writer: &mut Writer) -> Result<(), Fault> {
        writer.string(self)
    }
}

impl Prefixed for Str {
    const WIDTH: Width = Width::Int16;

    fn read_contents(reader: &mut Reader<'_>, len: usize) -> Result<Self, Fault> {
        reader.string(len)
    }
}

impl Wire for Bytes {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        Self::read_present(reader)
    }

    fn write(&self, writer: &mut Writer) -> Result<(), Fault> {
        writer.length(Self::WIDTH, self.len())?;
        writer.put(self);
        Ok(())
    }
}

impl Prefixed for Bytes {
    const WIDTH: Width = Width::Int32;

    fn read_contents(reader: &mut Reader<'_>, len: usize) -> Result<Self, Fault> {
        reader.bytes(len)
    }
}

impl Wire for Records {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        Self::read_present(reader)
    }

    fn write(&self, writer: &mut Writer) -> Result<(), Fault> {
        match self {
            Self::Bytes(bytes) => bytes.write(writer),
            Self::Detached(len) => {
                writer.length(Self::WIDTH, *len)?;
                writer.gap(*len)
            }
        }
    }
}

impl Prefixed for Records {
    const WIDTH: Width = Width::Int32;

    fn read_contents(reader: &mut Reader<'_>, len: usize) -> Result<Self, Fault> {
        reader.bytes(len).map(Self::Bytes)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Fault> {
        Self::read_present(reader)
    }

    fn write(&self, writer: &mut Writer) -> Result<(), Fault> {
        writer.length(Self::WIDTH, self.len())?;
        self.iter().try_for_each(|element| element.write(writer))
    }
}

impl<T: Wire> Prefixed for Vec<T> {
    const WIDTH: Width = Width::Int32;

    fn read_contents(reader: &mut Reader<'_>, len: usize) -> Result<Self, Fault> {
        reader.admit_array(len, size_of::<T>())?;
        let mut elements = Vec::with_capacity(len);
        for _ in 0..len {
            elements.push(T::read(reader)?);
        }
        Ok(elements)
    }
}
