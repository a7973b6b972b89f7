//! An assignor's result: each member's partitions.

use std::collections::BTreeMap;

/// The share of each member of a [`Group`](crate::Group). No partition is in two shares, or in that
/// of a member that does not subscribe to its topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment<T> {
    pub(crate) shares: BTreeMap<String, Vec<(T, i32)>>,
}

impl<T> Assignment<T> {
    /// A member's partitions, sorted by topic and then by number. Empty for an unknown id.
    pub fn of(&self, member_id: &str) -> &[(T, i32)] {
        self.shares.get(member_id).map_or(&[], Vec::as_slice)
    }

    /// Every member with its partitions, in the order of their ids. Those that got none are there
    /// too.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[(T, i32)])> {
        self.shares.iter().map(|(id, share)| (id.as_str(), share.as_slice()))
    }
}
