//! One line of a table, less its type and default.

/// Which versions carry a field, and how. Always a constant, so the tests on it fold away.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    /// Kafka's name, in snake case.
    pub(crate) name: &'static str,
    pub(crate) first: i16,
    pub(crate) last: i16,
    /// The first version in which an `Option` may be `None`.
    pub(crate) null_from: i16,
    /// Set for a field that travels in the tagged section, and only when it is not its default.
    pub(crate) tag: Option<u32>,
}

impl Field {
    pub(crate) const fn new(name: &'static str, first: i16) -> Self {
        Self { name, first, last: i16::MAX, null_from: first, tag: None }
    }

    pub(crate) const fn until(self, last: i16) -> Self {
        Self { last, ..self }
    }

    pub(crate) const fn nullable_from(self, null_from: i16) -> Self {
        Self { null_from, ..self }
    }

    pub(crate) const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Whether `version` has the field.
    #[inline]
    pub(crate) const fn is_in(&self, version: i16) -> bool {
        self.first <= version && version <= self.last
    }
}
