//! How many replicas each broker and directory holds, so that placing one needs no scan.

use std::collections::BTreeMap;

use ottla_ids::NodeId;

use crate::{DirectoryId, Partition};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    replicas: Counter<NodeId>,
    preferred_leaderships: Counter<NodeId>,
    directories: Counter<(NodeId, DirectoryId)>,
}

impl Load {
    pub(crate) fn replicas(&self, node: NodeId) -> usize {
        self.replicas.get(&node)
    }

    pub(crate) fn preferred_leaderships(&self, node: NodeId) -> usize {
        self.preferred_leaderships.get(&node)
    }

    pub(crate) fn replicas_in(&self, node: NodeId, directory: DirectoryId) -> usize {
        self.directories.get(&(node, directory))
    }

    pub(crate) fn add(&mut self, partition: &Partition) {
        self.add_preferred_leadership(partition.replicas[0]);
        partition.places().for_each(|(node, directory)| self.add_replica(node, directory));
    }

    pub(crate) fn add_preferred_leadership(&mut self, node: NodeId) {
        self.preferred_leaderships.add(node);
    }

    pub(crate) fn add_replica(&mut self, node: NodeId, directory: DirectoryId) {
        self.replicas.add(node);
        self.directories.add((node, directory));
    }

    /// Undoes an earlier [`Load::add`].
    pub(crate) fn remove(&mut self, partition: &Partition) {
        self.preferred_leaderships.remove(&partition.replicas[0]);
        for (node, directory) in partition.places() {
            self.replicas.remove(&node);
            self.directories.remove(&(node, directory));
        }
    }
}

/// Counts by key. It keeps no zeros, so equal counts compare equal whatever led to them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Counter<K>(BTreeMap<K, usize>);

impl<K: Ord> Counter<K> {
    pub(crate) fn get(&self, key: &K) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, key: K) {
        *self.0.entry(key).or_insert(0) += 1;
    }

    fn remove(&mut self, key: &K) {
        let count = self.0.get_mut(key).expect("only what was counted is removed");
        *count -= 1;
        if *count == 0 {
            self.0.remove(key);
        }
    }
}

impl<K> Default for Counter<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> FromIterator<K> for Counter<K> {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut counter = Self::default();
        keys.into_iter().for_each(|key| counter.add(key));
        counter
    }
}
