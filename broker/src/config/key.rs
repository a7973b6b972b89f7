//! Typed keys: a setting's row of the table, together with the Rust type that it is read as.

use std::marker::PhantomData;
use std::ops::Deref;
use std::time::Duration;

use ottla_record::{Compression, TimestampType};
use ottla_replication::AckFsync;
use ottla_sasl::Secret;

use super::spec::{Kind, Spec, Value};

/// Ten years: no node runs for so long, and it can be added to an instant.
pub(super) const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A setting that is read as a `T`. Dereferences to its [`Spec`].
pub(super) struct Key<T> {
    spec: Spec,
    value: PhantomData<fn() -> T>,
}

impl<T: SettingType> Key<T> {
    /// Keys are constants, so a mismatch is found by the compiler and never by a running node.
    pub(super) const fn new(spec: Spec) -> Self {
        assert!(T::SHAPE.holds(&spec), "the type cannot hold every value of the setting");
        Self { spec, value: PhantomData }
    }

    /// The typed form of `value`, which [`Spec::parse`] gave, or else of the default.
    pub(super) fn read(&self, value: Option<&Value>) -> T {
        let value = value.cloned().or_else(|| self.default_value());
        T::from_value(value).expect("`Key::new` has checked the type against the setting")
    }
}

impl<T> Key<T> {
    /// For constants, where a key does not dereference.
    pub(super) const fn spec(&self) -> &Spec {
        &self.spec
    }
}

impl<T> Deref for Key<T> {
    type Target = Spec;

    fn deref(&self) -> &Spec {
        &self.spec
    }
}

/// A type that settings can be read as.
pub(super) trait SettingType: Sized {
    const SHAPE: Shape;

    /// `value` is `None` for a setting that is not set and has no default. Fails only for a
    /// setting that [`Self::SHAPE`] does not hold.
    fn from_value(value: Option<Value>) -> Option<Self>;
}

/// The values that a [`SettingType`] can stand for.
pub(super) enum Shape {
    Bool,
    Int {
        min: i128,
        max: i128,
    },
    /// Whole numbers from 0, and `None` for -1 or for a setting that has no value.
    OptionalInt {
        max: i128,
    },
    Ratio,
    /// One of this many words.
    Choice(usize),
    Text,
    Secret,
    List,
}

impl Shape {
    const fn holds(&self, spec: &Spec) -> bool {
        let has_default = spec.default.is_some();
        match (self, spec.kind) {
            (Self::Bool, Kind::Bool) | (Self::Ratio, Kind::Ratio) => has_default,
            (&Self::Int { min, max }, Kind::Int(least, most)) => {
                has_default && min <= least as i128 && most as i128 <= max
            }
            (&Self::OptionalInt { max }, Kind::Int(0.., most) | Kind::IntOrMinusOne(0.., most)) => {
                most as i128 <= max
            }
            (&Self::Choice(count), Kind::OneOf(words)) => has_default && words.len() == count,
            (Self::Text, Kind::Text | Kind::OneOf(_))
            | (Self::Secret, Kind::Secret)
            | (Self::List, Kind::List | Kind::SomeOf(_)) => true,
            _ => false,
        }
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl SettingType for $type {
            const SHAPE: Shape = Shape::Int { min: <$type>::MIN as i128, max: <$type>::MAX as i128 };

            fn from_value(value: Option<Value>) -> Option<Self> {
                let Value::Int(int) = value? else { return None };
                int.try_into().ok()
            }
        }

        impl SettingType for Option<$type> {
            const SHAPE: Shape = Shape::OptionalInt { max: <$type>::MAX as i128 };

            fn from_value(value: Option<Value>) -> Option<Self> {
                match value {
                    None | Some(Value::Int(-1)) => Some(None),
                    value => <$type>::from_value(value).map(Some),
                }
            }
        }
    )+};
}

integers!(i16, i32, u32, u64, usize);

impl SettingType for i64 {
    const SHAPE: Shape = Shape::Int { min: Self::MIN as i128, max: Self::MAX as i128 };

    fn from_value(value: Option<Value>) -> Option<Self> {
        if let Value::Int(int) = value? { Some(int) } else { None }
    }
}

/// From milliseconds, and at most [`FOR_EVER`].
impl SettingType for Duration {
    const SHAPE: Shape = u64::SHAPE;

    fn from_value(value: Option<Value>) -> Option<Self> {
        u64::from_value(value).map(duration)
    }
}

impl SettingType for Option<Duration> {
    const SHAPE: Shape = Option::<u64>::SHAPE;

    fn from_value(value: Option<Value>) -> Option<Self> {
        Option::<u64>::from_value(value).map(|ms| ms.map(duration))
    }
}

fn duration(ms: u64) -> Duration {
    Duration::from_millis(ms).min(FOR_EVER)
}

impl SettingType for bool {
    const SHAPE: Shape = Shape::Bool;

    fn from_value(value: Option<Value>) -> Option<Self> {
        if let Value::Bool(bool) = value? { Some(bool) } else { None }
    }
}

impl SettingType for f64 {
    const SHAPE: Shape = Shape::Ratio;

    fn from_value(value: Option<Value>) -> Option<Self> {
        String::from_value(value)?.parse().ok()
    }
}

/// Empty for a setting that has no value.
impl SettingType for String {
    const SHAPE: Shape = Shape::Text;

    fn from_value(value: Option<Value>) -> Option<Self> {
        match value {
            None => Some(Self::new()),
            Some(Value::Text(text)) => Some(text),
            Some(_) => None,
        }
    }
}

/// Empty for a setting that has no value.
impl SettingType for Vec<String> {
    const SHAPE: Shape = Shape::List;

    fn from_value(value: Option<Value>) -> Option<Self> {
        match value {
            None => Some(Self::new()),
            Some(Value::List(items)) => Some(items),
            Some(_) => None,
        }
    }
}

/// `None` for a setting that has no value, or an empty one.
impl SettingType for Option<Secret> {
    const SHAPE: Shape = Shape::Secret;

    fn from_value(value: Option<Value>) -> Option<Self> {
        match value {
            None => Some(None),
            Some(Value::Secret(secret)) => Some(Some(secret).filter(|it| !it.expose().is_empty())),
            Some(_) => None,
        }
    }
}

/// Declares the words of a [`Kind::OneOf`] together with what each is read as.
macro_rules! choices {
    ($($words:ident: $type:ty { $($word:literal => $value:expr,)+ })+) => {$(
        pub(super) const $words: &[&str] = &[$($word),+];

        impl SettingType for $type {
            const SHAPE: Shape = Shape::Choice($words.len());

            fn from_value(value: Option<Value>) -> Option<Self> {
                match String::from_value(value)?.as_str() {
                    $($word => Some($value),)+
                    _ => None,
                }
            }
        }
    )+};
}

choices! {
    ACK_FSYNC_MODES: AckFsync {
        "auto" => AckFsync::Auto,
        "always" => AckFsync::Always,
        "never" => AckFsync::Never,
    }
    CODECS: Option<Compression> {
        "producer" => None,
        "uncompressed" => Some(Compression::None),
        "gzip" => Some(Compression::Gzip),
        "snappy" => Some(Compression::Snappy),
        "lz4" => Some(Compression::Lz4),
        "zstd" => Some(Compression::Zstd),
    }
    TIMESTAMP_TYPES: TimestampType {
        "CreateTime" => TimestampType::CreateTime,
        "LogAppendTime" => TimestampType::LogAppendTime,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_holds_a_setting_only_if_it_holds_each_of_its_values() {
        let spec = |kind| Spec::new("name", kind, "").default("1");
        assert!(i16::SHAPE.holds(&spec(Kind::Int(1, 32_767))));
        assert!(!i16::SHAPE.holds(&spec(Kind::Int(1, 32_768))));
        assert!(!u64::SHAPE.holds(&spec(Kind::Int(-1, 9))));
        assert!(!u64::SHAPE.holds(&spec(Kind::IntOrMinusOne(1, 9))));
        assert!(Option::<u64>::SHAPE.holds(&spec(Kind::IntOrMinusOne(1, 9))));
        assert!(!u64::SHAPE.holds(&Spec::new("no.default", Kind::Int(1, 9), "")));
        assert!(!Vec::<String>::SHAPE.holds(&spec(Kind::Text)));
    }
}
