//! A group in numbers, which is how the assignors see it. Members are numbered in the Java
//! client's order, and partitions straight through all the topics.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Assignment, Group, Member};

pub(crate) struct Layout<'a, T> {
    pub(crate) members: Vec<&'a Member<T>>,
    /// Those that somebody subscribes to, in order.
    pub(crate) topics: Vec<Topic<'a, T>>,
    /// For each set of members that subscribes to some topic, their numbers in order. Topics
    /// share these, so a group whose members all want the same has just one.
    pub(crate) subscriber_sets: Vec<Vec<usize>>,
}

pub(crate) struct Topic<'a, T> {
    key: &'a T,
    pub(crate) partitions: Range<usize>,
    /// An index into [`Layout::subscriber_sets`].
    pub(crate) subscriber_set: usize,
}

impl<'a, T: Ord> Layout<'a, T> {
    pub(crate) fn of(group: &'a Group<T>) -> Self {
        let mut members: Vec<_> = group.members.values().collect();
        members.sort_by(|a, b| java_order(a, b));

        // Members with one subscription form a class, whose topics are looked up once.
        let mut classes = BTreeMap::<&[T], Vec<usize>>::new();
        for (number, member) in members.iter().enumerate() {
            classes.entry(&member.subscription).or_default().push(number);
        }
        let known: Vec<_> = group.topics.iter().filter(|(_, count)| **count > 0).collect();
        let mut classes_of_topic = vec![Vec::new(); known.len()];
        for (class, subscription) in classes.keys().enumerate() {
            for key in *subscription {
                if let Ok(topic) = known.binary_search_by_key(&key, |(key, _)| key) {
                    classes_of_topic[topic].push(class);
                }
            }
        }

        let classes: Vec<_> = classes.into_values().collect();
        let mut layout = Self { members, topics: Vec::new(), subscriber_sets: Vec::new() };
        let mut set_of = BTreeMap::new();
        for ((key, &count), wanted_by) in known.into_iter().zip(&classes_of_topic) {
            if wanted_by.is_empty() {
                continue;
            }
            let subscriber_set = *set_of.entry(wanted_by).or_insert_with(|| {
                let mut subscribers: Vec<_> =
                    wanted_by.iter().flat_map(|&class| &classes[class]).copied().collect();
                subscribers.sort_unstable();
                layout.subscriber_sets.push(subscribers);
                layout.subscriber_sets.len() - 1
            });
            let first = layout.partition_count();
            layout.topics.push(Topic {
                key,
                partitions: first..first + count as usize,
                subscriber_set,
            });
        }
        layout
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.topics.last().map_or(0, |topic| topic.partitions.end)
    }

    /// The number of a partition, if it exists and somebody subscribes to its topic.
    pub(crate) fn find(&self, key: &T, partition: i32) -> Option<usize> {
        let topic = self.topics.binary_search_by_key(&key, |topic| topic.key).ok()?;
        self.topics[topic].partitions.clone().nth(usize::try_from(partition).ok()?)
    }

    /// Puts the names back. `assignees` has the member, if any, that gets each partition.
    pub(crate) fn assignment(&self, assignees: &[Option<usize>]) -> Assignment<T>
    where
        T: Clone,
    {
        let mut shares = vec![Vec::new(); self.members.len()];
        for topic in &self.topics {
            for (assignee, partition) in assignees[topic.partitions.clone()].iter().zip(0..) {
                if let Some(member) = *assignee {
                    shares[member].push((topic.key.clone(), partition));
                }
            }
        }
        let ids = self.members.iter().map(|member| member.id.clone());
        Assignment { shares: ids.zip(shares).collect() }
    }
}

/// Static members by instance id, then the others by member id. Java compares UTF-16 code units,
/// which puts the characters past U+FFFF before those from U+E000 to U+FFFF.
fn java_order<T>(a: &Member<T>, b: &Member<T>) -> Ordering {
    let compare = |a: &str, b: &str| a.encode_utf16().cmp(b.encode_utf16());
    let by_instance = match (&a.instance_id, &b.instance_id) {
        (Some(a), Some(b)) => compare(a, b),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
        (None, None) => Ordering::Equal,
    };
    by_instance.then_with(|| compare(&a.id, &b.id))
}
