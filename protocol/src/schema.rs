//! The tables as data, for tests and for the comparison with Kafka's own schemas.

use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::codec::Field;
use crate::{Data, DirectoryId, ErrorCode, RecordKey, Records, Request, Str, TopicId};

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

/// A request with one of everything, which is about the topic, group, user and transactional id
/// `name`. Where `version` knows topics by id, it has `topic_id` instead.
pub fn specimen<R: Request + Reflect>(version: i16, name: &str, topic_id: TopicId) -> R {
    let value = Sample { version, name, topic_id }.value(&R::ty());
    R::from_value(&value).expect("the value follows the type")
}

struct Sample<'a> {
    version: i16,
    name: &'a str,
    topic_id: TopicId,
}

impl Sample<'_> {
    fn value(&self, ty: &Type) -> Value {
        match ty {
            Type::Bool => Value::Bool(false),
            Type::Int { .. } | Type::Uint16 => Value::Int(0),
            Type::Float => Value::Float(0.0),
            Type::Uuid => Value::Uuid(self.topic_id),
            Type::String => Value::String(Str::copy_of(self.name)),
            Type::Bytes => Value::Bytes(Bytes::new()),
            Type::Records => Value::Records(Records::Bytes(Bytes::new())),
            Type::Nullable(inner) => self.value(inner),
            Type::Array(element) => Value::Array(vec![self.value(element)]),
            Type::Struct(members) => {
                let has_id = members
                    .iter()
                    .any(|it| it.name == "topic_id" && it.versions.contains(&self.version));
                Value::Struct(members.iter().map(|it| (it.name, self.member(it, has_id))).collect())
            }
        }
    }

    fn member(&self, member: &Member, has_id: bool) -> Value {
        match (member.name, &member.ty) {
            _ if !member.versions.contains(&self.version) || member.tag.is_some() => {
                member.default.clone()
            }
            ("name", Type::Nullable(_)) if has_id => Value::Null,
            ("cursor" | "transactional_id_pattern", _) => Value::Null,
            ("states_filter" | "types_filter" | "state_filters" | "producer_id_filters", _) => {
                member.default.clone()
            }
            ("principal" | "principal_filter", _) => {
                Value::String(format!("User:{}", self.name).into())
            }
            ("acks" | "mechanism", Type::Int { .. }) => Value::Int(1),
            // A topic, a literal name, reading, and an allowance.
            ("resource_type" | "resource_type_filter", _) => Value::Int(2),
            ("operation" | "permission_type", _) => Value::Int(3),
            ("timeout_ms", _) => Value::Int(30_000),
            ("resource_types", _) => Value::Array(vec![Value::Int(2)]),
            (_, Type::Bool | Type::Int { .. }) => member.default.clone(),
            (_, ty) => self.value(ty),
        }
    }
}

/// The type of a field.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Type {
    Bool,
    Int { bits: u32 },
    Uint16,
    Float,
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
    Float(f64),
    Uuid(TopicId),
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
    f64: Float as Type::Float,
    TopicId: Uuid as Type::Uuid,
    Str: String as Type::String,
    Bytes: Bytes as Type::Bytes,
    Records: Records as Type::Records,
}

impl Reflect for DirectoryId {
    fn ty() -> Type {
        Type::Uuid
    }

    fn to_value(&self) -> Value {
        Value::Uuid(TopicId::from_bytes(self.to_bytes()))
    }

    fn from_value(value: &Value) -> Option<Self> {
        TopicId::from_value(value).map(|id| Self::from_bytes(id.to_bytes()))
    }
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
    ($name:ident $($field:ident: $type:ty,)*) => {
        #[allow(unused_variables, reason = "a request may have no fields")]
        impl $crate::schema::Reflect for $name {
            fn ty() -> $crate::schema::Type {
                let ([$($field),*], defaults) = (Self::FIELDS, Self::default());
                $crate::schema::Type::Struct(vec![$(
                    $crate::schema::Member::new($field, <$type>::ty(), defaults.$field.to_value())
                ),*])
            }

            fn to_value(&self) -> $crate::schema::Value {
                let fields = vec![$((stringify!($field), self.$field.to_value())),*];
                $crate::schema::Value::Struct(fields)
            }

            fn from_value(value: &$crate::schema::Value) -> Option<Self> {
                let $crate::schema::Value::Struct(fields) = value else { return None };
                let [$((stringify!($field), $field)),*] = fields.as_slice() else { return None };
                Some(Self { $($field: <$type>::from_value($field)?,)* })
            }
        }
    };
}

pub(crate) use reflect_struct;
