//! The language of the tables, and the traits that a table implements.
//!
//! ```text
//! table! {
//!     api Metadata = 3, versions 0..=13, flexible 9..;
//!     MetadataRequest => MetadataResponse;
//!
//!     /// Each struct has a doc comment. A field may have one.
//!     struct MetadataRequest {
//!         name: Type [versions, null versions, tag number] = default,
//!     }
//! }
//! ```
//!
//! | Part | Examples | If left out |
//! |---|---|---|
//! | versions | `[4..]`, `[8..=10]` | Every version of the enclosing struct |
//! | null versions | `[0.., null 1..]` | An `Option` may be null wherever it occurs |
//! | tag | `[12.., tag 0]` | The field is written in its place |
//! | default | `= -1`, `= Some(Str::EMPTY)` | The type's `Default` |
//!
//! An API that has no flexible version leaves that part out. `embedded!` and `record!` take the
//! same structs under other headings, for the tables in `data/`.
//!
//! Fields come in wire order, and tags in rising order. To add an API, write its table in a file
//! under `apis/` and list it in `apis/mod.rs`. The tests, and the comparison with Kafka's own
//! schemas in `cargo xtask conformance`, find it there; `tests/protocol/oracle.rs` asks for one
//! line more.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use crate::ApiKey;
use crate::codec::Wire;

/// The outermost struct of a table, such as the body of a request, in all its versions. Only this
/// crate's tables implement it.
pub trait Message: Wire + Clone + Debug + Default + PartialEq + Send + Sync + 'static {
    /// Kafka's name for the message, such as `FetchResponse`.
    const MESSAGE_NAME: &'static str;
}

/// The body of a request. It also stands for its API.
pub trait Request: Message {
    /// The API's number on the wire.
    const KEY: ApiKey;
    /// Kafka's name for the API, such as `Fetch`.
    const NAME: &'static str;
    /// The versions that the codec reads and writes. A broker may serve fewer.
    const VERSIONS: RangeInclusive<i16>;
    /// The first version with varint lengths and tagged fields, or `i16::MAX` if none has them.
    const FLEXIBLE_FROM: i16;
    /// The body of the reply.
    type Response: Message;
}

macro_rules! table {
    (
        api $api:ident = $key:literal, versions $versions:expr $(, flexible $flexible:literal..)?;
        $request:ident => $response:ident;
        $($(#[$doc:meta])+ struct $name:ident $fields:tt)+
    ) => {
        impl $crate::Request for $request {
            const KEY: $crate::ApiKey = $crate::ApiKey($key);
            const NAME: &'static str = stringify!($api);
            const VERSIONS: std::ops::RangeInclusive<i16> = $versions;
            const FLEXIBLE_FROM: i16 = $crate::table::flexible_from!($($flexible)?);
            type Response = $response;
        }

        $crate::table::messages!($request, $response);
        $($crate::table::structure! { $(#[$doc])+ $name $fields })+
    };
}

/// The table of a value that clients put inside the bytes of a request.
macro_rules! embedded {
    (
        $value:ident, versions $versions:expr;
        $($(#[$doc:meta])+ struct $name:ident $fields:tt)+
    ) => {
        impl $crate::Data for $value {
            const VERSIONS: std::ops::RangeInclusive<i16> = $versions;
            const FLEXIBLE_FROM: i16 = $crate::table::flexible_from!();
            const ORIGIN: $crate::Origin = $crate::Origin::Client;
        }

        $crate::table::messages!($value);
        $($crate::table::structure! { $(#[$doc])+ $name $fields })+
    };
}

/// The table of one type of record in an internal topic. The versions are those of the value.
macro_rules! record {
    (
        type $type:literal, versions $versions:expr, flexible $flexible:literal..;
        $key:ident => $value:ident;
        $($(#[$doc:meta])+ struct $name:ident $fields:tt)+
    ) => {
        impl $crate::RecordKey for $key {
            const TYPE: i16 = $type;
            type Value = $value;
        }

        impl $crate::Data for $value {
            const VERSIONS: std::ops::RangeInclusive<i16> = $versions;
            const FLEXIBLE_FROM: i16 = $flexible;
            const ORIGIN: $crate::Origin = $crate::Origin::Log;
        }

        $crate::table::messages!($key, $value);
        $($crate::table::structure! { $(#[$doc])+ $name $fields })+
    };
}

macro_rules! messages {
    ($($name:ident),+) => {$(
        impl $crate::Message for $name {
            const MESSAGE_NAME: &'static str = stringify!($name);
        }
    )+};
}

macro_rules! flexible_from {
    () => {
        i16::MAX
    };
    ($version:literal) => {
        $version
    };
}

/// As a derived `Debug` would, but without the fields that are enough to authenticate.
pub(crate) fn show(
    f: &mut std::fmt::Formatter<'_>,
    name: &str,
    fields: &[(&str, &dyn std::fmt::Debug)],
) -> std::fmt::Result {
    let mut shown = f.debug_struct(name);
    for &(name, value) in fields {
        let is_secret = matches!(name, "auth_bytes" | "salted_password");
        shown.field(name.trim_start_matches("r#"), if is_secret { &"(hidden)" } else { value });
    }
    shown.finish()
}

/// Defines one struct and its codec. Inside the functions, a field's name is bound to its
/// [`Field`](crate::codec::Field).
macro_rules! structure {
    (
        $(#[$doc:meta])+
        $name:ident {$(
            $(#[$field_doc:meta])*
            $field:ident: $type:ty $([$($presence:tt)+])? $(= $default:expr)?,
        )*}
    ) => {
        $(#[$doc])+
        #[derive(Clone, PartialEq)]
        #[allow(missing_docs)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $name {
            const FIELDS: [$crate::codec::Field; <[&str]>::len(&[$(stringify!($field)),*])] =
                [$($crate::table::field!($field $($($presence)+)?)),*];
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::table::show(f, stringify!($name), &[$((stringify!($field), &self.$field)),*])
            }
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                Self { $($field: $crate::table::default!($($default)?),)* }
            }
        }

        #[allow(unused_mut, unused_variables, reason = "a request may have no fields")]
        impl $crate::codec::Wire for $name {
            fn read(reader: &mut $crate::codec::Reader<'_>) -> Result<Self, $crate::error::Fault> {
                let [$($field),*] = &Self::FIELDS;
                let mut this = Self {
                    $($field: reader.field($field, || $crate::table::default!($($default)?))?,)*
                };
                reader.tagged_section(|reader, tag| {
                    let [$($field),*] = &Self::FIELDS;
                    $(reader.tagged_field($field, tag, &mut this.$field)?;)*
                    Ok(())
                })?;
                Ok(this)
            }

            fn write(
                &self,
                writer: &mut $crate::codec::Writer,
            ) -> Result<(), $crate::error::Fault> {
                let [$($field),*] = &Self::FIELDS;
                $(writer.field($field, &self.$field)?;)*
                $(
                    let default = || $crate::table::default!($($default)?);
                    let $field = writer.tag_for($field, &self.$field, default).zip(Some($field));
                )*
                writer.tagged_section(0 $(+ u32::from($field.is_some()))*);
                $(if let Some((tag, field)) = $field {
                    writer.tagged_field(field, tag, &self.$field)?;
                })*
                Ok(())
            }
        }

        impl $crate::codec::Nullable for $name {}

        #[cfg(feature = "schema")]
        $crate::schema::reflect_struct! { $name $($field: $type,)* }
    };
}

macro_rules! field {
    ($name:ident) => {
        $crate::table::field!($name 0..)
    };
    (
        $name:ident $first:literal $(..)? $(..=$last:literal)?
        $(, null $null:literal..)? $(, tag $tag:literal)?
    ) => {
        $crate::codec::Field::new(stringify!($name), $first)
            $(.until($last))?
            $(.nullable_from($null))?
            $(.tagged($tag))?
    };
}

macro_rules! default {
    () => {
        Default::default()
    };
    ($value:expr) => {
        $value
    };
}

pub(crate) use {default, embedded, field, flexible_from, messages, record, structure, table};
