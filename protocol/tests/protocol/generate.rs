//! Seeded random messages of any API and version, built from the tables.

use bytes::Bytes;
use ottla_protocol::schema::{Member, Reflect, Type, Value};
use ottla_protocol::{ErrorCode, Records, TopicId};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// A message that `version` carries without loss: the fields that it lacks have their defaults.
pub(crate) fn message<M: Reflect>(version: i16, seed: u64) -> M {
    let mut generator = Generator { version, rng: StdRng::seed_from_u64(seed) };
    M::from_value(&generator.value(&M::ty())).expect("the value follows the type")
}

struct Generator {
    version: i16,
    rng: StdRng,
}

impl Generator {
    fn member(&mut self, member: &Member) -> Value {
        // A tagged field at its default is left off the wire, which needs testing as well.
        let left_off = member.tag.is_some() && self.rng.random_ratio(1, 3);
        let nullable = matches!(member.ty, Type::Nullable(_)) && self.version >= member.null_from;
        if left_off || !member.versions.contains(&self.version) {
            member.default.clone()
        } else if nullable && self.rng.random_ratio(1, 4) {
            Value::Null
        } else {
            self.value(&member.ty)
        }
    }

    fn value(&mut self, ty: &Type) -> Value {
        match ty {
            Type::Bool => Value::Bool(self.rng.random()),
            Type::Uint16 => Value::Int(self.int(16) & 0xffff),
            Type::Int { bits } => Value::Int(self.int(*bits)),
            Type::Float => Value::Float(self.int(32) as f64 / 8.0),
            Type::Uuid => Value::Uuid(TopicId::from_bytes(self.rng.random())),
            Type::String => Value::String(self.text().into()),
            Type::Bytes => Value::Bytes(self.bytes()),
            Type::Records => Value::Records(Records::Bytes(self.bytes())),
            Type::Nullable(inner) => self.value(inner),
            Type::Array(element) => Value::Array(
                (0..self.rng.random_range(0..4)).map(|_| self.value(element)).collect(),
            ),
            Type::Struct(members) => {
                Value::Struct(members.iter().map(|each| (each.name, self.member(each))).collect())
            }
        }
    }

    fn int(&mut self, bits: u32) -> i64 {
        let number = self.rng.random::<i64>() >> (64 - bits);
        // As an error code this one would change the version of an ApiVersions reply.
        if number == i64::from(ErrorCode::UNSUPPORTED_VERSION.0) { 0 } else { number }
    }

    fn text(&mut self) -> String {
        const LETTERS: [char; 8] = ['a', 'b', 'c', 'x', 'y', 'z', 'é', '語'];
        (0..self.len()).map(|_| LETTERS[self.rng.random_range(0..LETTERS.len())]).collect()
    }

    fn bytes(&mut self) -> Bytes {
        (0..self.len()).map(|_| self.rng.random::<u8>()).collect()
    }

    /// Mostly short, and sometimes near where a varint takes a second byte.
    fn len(&mut self) -> usize {
        let range = if self.rng.random_ratio(1, 12) { 120..135 } else { 0..8 };
        self.rng.random_range(range)
    }
}
