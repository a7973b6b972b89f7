//! Every way in which offsets and groups go away. Each writes tombstones, so that none comes back.

use std::collections::BTreeSet;

use ottla_protocol::consumer_offsets::OffsetCommitValue;
use ottla_protocol::{ErrorCode, Str, TopicId};

use super::command::{DeleteOffsets, Reply};
use super::context::GroupContext;
use super::offsets;
use super::record::Record;
use super::{Group, Membership};
use crate::runtime::{AfterCommit, StateMachine};
use crate::{CoordinatorError, limits};

impl Group {
    pub(super) fn delete(
        &self,
        cx: &mut GroupContext<'_>,
    ) -> Result<AfterCommit<Reply>, CoordinatorError> {
        if !self.exists() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND.into());
        }
        if self.member_count() > 0 {
            return Err(ErrorCode::NON_EMPTY_GROUP.into());
        }
        if !write_offset_tombstones(
            self.offsets_where(|_, _| true).chain(self.offsets.pending()),
            cx,
        ) {
            return Ok(AfterCommit::Repeat);
        }
        self.write_tombstones(cx);
        Ok(AfterCommit::Reply(Reply::DeleteGroup(())))
    }

    pub(super) fn delete_offsets(
        &mut self,
        delete: &DeleteOffsets,
        cx: &mut GroupContext<'_>,
    ) -> Result<AfterCommit<Reply>, CoordinatorError> {
        if !self.exists() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND.into());
        }
        let subscribed = self.subscribed_topics(cx).ok_or(ErrorCode::NON_EMPTY_GROUP)?;
        let deleted = delete.partitions.iter().map(|(topic, partition)| (topic, *partition));
        let deleted = deleted.filter(|&(topic, partition)| {
            let is_stored = self.offsets.get(topic, partition).is_some();
            !subscribed.contains(topic) && (is_stored || self.offsets.is_pending(topic, partition))
        });
        if !write_offset_tombstones(deleted, cx) {
            return Ok(AfterCommit::Repeat);
        }
        let result = |(topic, _): &(Str, i32)| match subscribed.contains(topic) {
            true => ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC,
            false => ErrorCode::NONE,
        };
        Ok(AfterCommit::Reply(Reply::DeleteOffsets(delete.partitions.iter().map(result).collect())))
    }

    pub(super) fn prune(&self, cx: &mut GroupContext<'_>) -> AfterCommit {
        let topics = cx.env.topics;
        let orphans = self.offsets_where(|name, value| offsets::is_orphan(name, value, topics));
        if write_offset_tombstones(orphans, cx) && self.add_topic_ids(cx) {
            AfterCommit::Nothing
        } else {
            AfterCommit::Repeat
        }
    }

    /// Rewrites the offsets that release 0.1 stored without their topic's id, or a later topic of
    /// the same name would inherit them. Tells whether one write took them all.
    fn add_topic_ids(&self, cx: &mut GroupContext<'_>) -> bool {
        for (name, partition) in self.offsets_where(|_, value| value.topic_id == TopicId::ZERO) {
            if cx.record_bytes() >= limits::REMOVAL_BYTES {
                return false;
            }
            let topic = cx.env.topics.by_name(name);
            if let Some((topic, old)) = topic.zip(self.offsets.get(name, partition)) {
                let value = Some(OffsetCommitValue { topic_id: topic.id, ..old.clone() });
                cx.write(Record::Offset { topic: name.clone(), partition, value });
            }
        }
        true
    }

    /// An offset's retention runs from its commit, or from when the last member left if that is
    /// later. One that came with a retention of its own goes by that alone.
    pub(super) fn expire(&mut self, cx: &mut GroupContext<'_>) -> AfterCommit {
        self.prune(cx);
        if cx.has_records() {
            return AfterCommit::Repeat;
        }
        let Some(subscribed) = self.subscribed_topics(cx) else { return AfterCommit::Nothing };
        let Some(now_ms) = cx.env.expiry_ms else { return AfterCommit::Nothing };
        let retention_ms = cx.settings.offsets_retention.as_millis().try_into().unwrap_or(i64::MAX);
        let topics = cx.env.topics;
        let cutoff_ms = now_ms.saturating_sub(retention_ms);
        let emptied_ms = self.emptied_at_ms().unwrap_or(i64::MIN);
        let is_expired = |name: &Str, value: &OffsetCommitValue| {
            let is_old = match offsets::expiry_ms(value) {
                Some(expiry_ms) => expiry_ms <= now_ms,
                None => value.commit_timestamp.max(emptied_ms) <= cutoff_ms,
            };
            // Members may be reading a topic that this node's metadata has not reached.
            let may_be_read = self.member_count() > 0 && topics.by_id(value.topic_id).is_none();
            is_old && !subscribed.contains(name) && !may_be_read
        };
        if !write_offset_tombstones(self.offsets_where(is_expired), cx) {
            return AfterCommit::Repeat;
        }
        let is_awaited =
            matches!(&self.membership, Membership::Classic(it) if it.expects_members());
        let has_offsets = self.offsets.iter().any(|(name, _, value)| !is_expired(name, value));
        let has_offsets = has_offsets || self.offsets.pending().next().is_some();
        if self.member_count() == 0 && !is_awaited && !has_offsets {
            self.write_tombstones(cx);
        }
        AfterCommit::Nothing
    }

    /// `None` if the group has members whose subscriptions cannot be read.
    fn subscribed_topics(&mut self, cx: &GroupContext<'_>) -> Option<BTreeSet<Str>> {
        match &mut self.membership {
            Membership::Simple => Some(BTreeSet::new()),
            Membership::Classic(classic) => classic.subscribed_topics(),
            Membership::Consumer(consumer) => Some(consumer.subscribed_topics(cx.env.topics)),
        }
    }

    fn emptied_at_ms(&self) -> Option<i64> {
        match &self.membership {
            Membership::Simple => None,
            Membership::Classic(classic) => classic.emptied_at_ms(),
            Membership::Consumer(consumer) => consumer.emptied_at_ms(),
        }
    }

    /// Leaves out offsets that an open transaction may replace, since a tombstone would undo that
    /// too.
    fn offsets_where(
        &self,
        is_chosen: impl Fn(&Str, &OffsetCommitValue) -> bool,
    ) -> impl Iterator<Item = (&Str, i32)> {
        let chosen = self.offsets.iter().filter(move |(topic, _, value)| is_chosen(topic, value));
        let keys = chosen.map(|(topic, partition, _)| (topic, partition));
        keys.filter(|&(topic, partition)| !self.offsets.is_pending(topic, partition))
    }

    fn write_tombstones(&self, cx: &mut GroupContext<'_>) {
        match &self.membership {
            Membership::Simple => {}
            Membership::Classic(_) => cx.write(Record::Classic(None)),
            Membership::Consumer(consumer) => consumer.write_tombstones(cx),
        }
    }
}

/// Writes tombstones for as many of `offsets` as one write takes, and tells whether that was all.
fn write_offset_tombstones<'a>(
    offsets: impl Iterator<Item = (&'a Str, i32)>,
    cx: &mut GroupContext<'_>,
) -> bool {
    for (topic, partition) in offsets {
        if cx.record_bytes() >= limits::REMOVAL_BYTES {
            return false;
        }
        cx.write(Record::Offset { topic: topic.clone(), partition, value: None });
    }
    true
}
