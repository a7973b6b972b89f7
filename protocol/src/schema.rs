//! The tables as data, for tests and for the comparison with Kafka's own schemas.

use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::codec::Field;
use crate::{Data, ErrorCode, RecordKey, Records, Request, Str, Uuid};

/// Something to be done with each API, by [`visit_all`].
pub trait Visitor {
    /// Called once for the API of `R`.
    fn visit<R: Request<Response: Reflect> + Reflect>(&mut self);
}

/// Shows `visitor` every API that has a table.
pub fn visit_all(visitor: &mut impl Visitor) {
    crate::apis::visit_all(visitor);
}

/// Something to be done with each table that is not an API's, by [`visit_data`].
pub trait DataVisitor {
    /// Called once for `D`, which travels inside requests.
    fn embedded<D: Data + Reflect>(&mut self);

    /// Called once for the records whose key is `K`.
    fn record<K: RecordKey<Value: Reflect> + Reflect>(&mut self);
}

/// Shows `visitor` every table that is not an API's.
pub fn visit_data(visitor: &mut impl DataVisitor) {
    crate::data::visit_all(visitor);
}

/// The type of a field.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Type {
    Bool,
    Int { bits: u32 },
    Uint16,
    Uuid,
    String,
    Bytes,
    Records,
    Array(Box<Type>),
    Nullable(Box<Type>),
    Struct(Vec<Member>),
}

/// A line of a table.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Member {
    pub name: &'static str,
    pub ty: Type,
    /// May reach past the versions of the enclosing struct.
    pub versions: RangeInclusive<i16>,
    /// The first version in which a [`Type::Nullable`] may be null.
    pub null_from: i16,
    pub tag: Option<u32>,
    pub default: Value,
}

impl Member {
    pub(crate) fn new(field: Field, ty: Type, default: Value) -> Self {
        let Field { name, first, last, null_from, tag } = field;
        Self { name, ty, versions: first..=last, null_from, tag, default }
    }
}

/// A value of any [`Type`].
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uuid(Uuid),
    String(Str),
    Bytes(Bytes),
    Records(Records),
    Array(Vec<Value>),
    /// The fields by name, in the table's order.
    Struct(Vec<(&'static str, Value)>),
}

/// A type that a table uses or defines.
pub trait Reflect: Sized {
    /// Describes the type.
    fn ty() -> Type;

    /// Converts to the untyped form.
    fn to_value(&self) -> Value;

    /// Converts back. `None` if `value` is not of this type.
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! reflect_leaves {
    ($($type:ty: $variant:ident as $ty:expr,)+) => {$(
        impl Reflect for $type {
            fn ty() -> Type {
                $ty
            }

            fn to_value(&self) -> Value {
                Value::$variant(self.clone().into())
            }

            fn from_value(value: &Value) -> Option<Self> {
                let Value::$variant(inner) = value else { return None };
                inner.clone().try_into().ok()
            }
        }
    )+};
}

reflect_leaves! {
    bool: Bool as Type::Bool,
    i8: Int as Type::Int { bits: 8 },
    i16: Int as Type::Int { bits: 16 },
    u16: Int as Type::Uint16,
    i32: Int as Type::Int { bits: 32 },
    i64: Int as Type::Int { bits: 64 },
    Uuid: Uuid as Type::Uuid,
    Str: String as Type::String,
    Bytes: Bytes as Type::Bytes,
    Records: Records as Type::Records,
}

impl Reflect for ErrorCode {
    fn ty() -> Type {
        i16::ty()
    }

    fn to_value(&self) -> Value {
        self.0.to_value()
    }

    fn from_value(value: &Value) -> Option<Self> {
        i16::from_value(value).map(Self)
    }
}

impl<T: Reflect> Reflect for Option<T> {
    fn ty() -> Type {
        Type::Nullable(Box::new(T::ty()))
    }

    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }

    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            _ => T::from_value(value).map(Some),
        }
    }
}

impl<T: Reflect> Reflect for Vec<T> {
    fn ty() -> Type {
        Type::Array(Box::new(T::ty()))
    }

    fn to_value(&self) -> Value {
        Value::Array(self.iter().map(T::to_value).collect())
    }

    fn from_value(value: &Value) -> Option<Self> {
        let Value::Array(elements) = value else { return None };
        elements.iter().map(T::from_value).collect()
    }
}

macro_rules! reflect_struct {
    ($name:ident $($field:ident: $type:ty,)+) => {
        impl $crate::schema::Reflect for $name {
            fn ty() -> $crate::schema::Type {
                let ([$($field),+], defaults) = (Self::FIELDS, Self::default());
                $crate::schema::Type::Struct(vec![$(
                    $crate::schema::Member::new($field, <$type>::ty(), defaults.$field.to_value())
                ),+])
            }

            fn to_value(&self) -> $crate::schema::Value {
                let fields = vec![$((stringify!($field), self.$field.to_value())),+];
                $crate::schema::Value::Struct(fields)
            }

            fn from_value(value: &$crate::schema::Value) -> Option<Self> {
                let $crate::schema::Value::Struct(fields) = value else { return None };
                let [$((stringify!($field), $field)),+] = fields.as_slice() else { return None };
                Some(Self { $($field: <$type>::from_value($field)?,)+ })
            }
        }
    };
}

pub(crate) use reflect_struct;
