//! An assignor's input: which topics there are, and who wants and holds what.

use std::collections::BTreeMap;

/// The topics and the members of a group. `T` names a topic.
#[derive(Clone, Debug)]
pub struct Group<T> {
    pub(crate) topics: BTreeMap<T, i32>,
    pub(crate) members: BTreeMap<String, Member<T>>,
}

impl<T: Ord> Group<T> {
    /// A group without topics or members.
    pub fn new() -> Self {
        Self { topics: BTreeMap::new(), members: BTreeMap::new() }
    }

    /// Says that `topic` has the partitions `0..partition_count`, in place of what was said before.
    /// A count below 1 means none.
    pub fn topic(&mut self, topic: T, partition_count: i32) -> &mut Self {
        self.topics.insert(topic, partition_count);
        self
    }

    /// Adds a member, in place of any with the same id.
    pub fn member(&mut self, member: Member<T>) -> &mut Self {
        self.members.insert(member.id.clone(), member);
        self
    }
}

impl<T: Ord> Default for Group<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// A consumer, as it describes itself. Nothing that it says can make an assignment fail: repeats,
/// and topics or partitions that its [`Group`] does not have, are ignored.
#[derive(Clone, Debug)]
#[must_use]
pub struct Member<T> {
    pub(crate) id: String,
    pub(crate) instance_id: Option<String>,
    /// Sorted, without repeats.
    pub(crate) subscription: Vec<T>,
    pub(crate) owned: Vec<(T, i32)>,
    pub(crate) generation: i32,
}

impl<T: Ord> Member<T> {
    /// A member that subscribes to nothing and owns nothing.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            instance_id: None,
            subscription: Vec::new(),
            owned: Vec::new(),
            generation: -1,
        }
    }

    /// Makes it a static member. Strategies then order it by this id, so it gets the same share
    /// when it comes back under another member id.
    pub fn instance_id(self, instance_id: impl Into<String>) -> Self {
        Self { instance_id: Some(instance_id.into()), ..self }
    }

    /// Sets the topics whose partitions it may be given.
    pub fn subscribe(self, topics: impl IntoIterator<Item = T>) -> Self {
        let mut subscription = Vec::from_iter(topics);
        subscription.sort_unstable();
        subscription.dedup();
        Self { subscription, ..self }
    }

    /// Sets the partitions that it holds, and the generation of the group in which it was given
    /// them. Only the sticky strategies look at this.
    ///
    /// If several members claim a partition, the one with the highest generation owns it. If that
    /// is a tie, none of them has a right to keep it.
    pub fn owning(self, partitions: impl IntoIterator<Item = (T, i32)>, generation: i32) -> Self {
        Self { owned: Vec::from_iter(partitions), generation, ..self }
    }
}
