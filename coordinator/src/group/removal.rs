//! Every way in which offsets and groups go away. Each writes tombstones, so that none comes back.

use std::collections::BTreeSet;

use ottla_protocol::consumer_offsets::OffsetCommitValue;
use ottla_protocol::{ErrorCode, Str, TopicId};

use super::Group;
use crate::command::DeleteOffsets;
use crate::record::Record;
use crate::turn::{Step, Turn};
use crate::{Answer, Refusal, limits, offsets};

impl Group {
    pub(super) fn delete(&self, turn: &mut Turn<'_>) -> Result<Step, Refusal> {
        if !self.exists() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND.into());
        }
        if self.member_count() > 0 {
            return Err(ErrorCode::NON_EMPTY_GROUP.into());
        }
        if !bury(self.offsets_where(|_, _| true).chain(self.offsets.pending()), turn) {
            return Ok(Step::Again);
        }
        self.write_tombstones(turn);
        Ok(Step::Answer(Answer::DeleteGroup(())))
    }

    pub(super) fn delete_offsets(
        &mut self,
        delete: &DeleteOffsets,
        turn: &mut Turn<'_>,
    ) -> Result<Step, Refusal> {
        if !self.exists() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND.into());
        }
        let subscribed = self.subscribed_topics(turn).ok_or(ErrorCode::NON_EMPTY_GROUP)?;
        let doomed = delete.partitions.iter().map(|(topic, partition)| (topic, *partition));
        let doomed = doomed.filter(|&(topic, partition)| {
            let is_stored = self.offsets.get(topic, partition).is_some();
            !subscribed.contains(topic) && (is_stored || self.offsets.is_pending(topic, partition))
        });
        if !bury(doomed, turn) {
            return Ok(Step::Again);
        }
        let result = |(topic, _): &(Str, i32)| match subscribed.contains(topic) {
            true => ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC,
            false => ErrorCode::NONE,
        };
        Ok(Step::Answer(Answer::DeleteOffsets(delete.partitions.iter().map(result).collect())))
    }

    pub(super) fn prune(&self, turn: &mut Turn<'_>) -> Step {
        let topics = turn.context.topics;
        let orphans = self.offsets_where(|name, value| offsets::is_orphan(name, value, topics));
        if bury(orphans, turn) && self.add_topic_ids(turn) { Step::Done } else { Step::Again }
    }

    /// Rewrites the offsets that release 0.1 stored without their topic's id, or a later topic of the
    /// same name would inherit them. Tells whether one write took them all.
    fn add_topic_ids(&self, turn: &mut Turn<'_>) -> bool {
        for (name, partition) in self.offsets_where(|_, value| value.topic_id == TopicId::ZERO) {
            if turn.draft.bytes >= limits::REMOVAL_BYTES {
                return false;
            }
            let topic = turn.context.topics.by_name(name);
            if let Some((topic, old)) = topic.zip(self.offsets.get(name, partition)) {
                let value = Some(OffsetCommitValue { topic_id: topic.id, ..old.clone() });
                turn.write(Record::Offset { topic: name.clone(), partition, value });
            }
        }
        true
    }

    /// An offset's retention runs from its commit, or from when the last member left if that is later.
    /// One that came with a retention of its own goes by that alone.
    pub(super) fn expire(&mut self, turn: &mut Turn<'_>) -> Step {
        self.prune(turn);
        if !turn.draft.records.is_empty() {
            return Step::Again;
        }
        let Some(subscribed) = self.subscribed_topics(turn) else { return Step::Done };
        let Some(now_ms) = turn.context.expiry_ms else { return Step::Done };
        let retention_ms =
            turn.settings.offsets_retention.as_millis().try_into().unwrap_or(i64::MAX);
        let topics = turn.context.topics;
        let cutoff_ms = now_ms.saturating_sub(retention_ms);
        let emptied_ms = self.emptied_at_ms().unwrap_or(i64::MIN);
        let is_spent = |name: &Str, value: &OffsetCommitValue| {
            let is_old = match offsets::expiry_ms(value) {
                Some(expiry_ms) => expiry_ms <= now_ms,
                None => value.commit_timestamp.max(emptied_ms) <= cutoff_ms,
            };
            // Members may be reading a topic that this node's metadata has not reached.
            let may_be_read = self.member_count() > 0 && topics.by_id(value.topic_id).is_none();
            is_old && !subscribed.contains(name) && !may_be_read
        };
        if !bury(self.offsets_where(is_spent), turn) {
            return Step::Again;
        }
        let is_awaited = self.classic.as_ref().is_some_and(|classic| classic.expects_members());
        let has_offsets = self.offsets.iter().any(|(name, _, value)| !is_spent(name, value));
        let has_offsets = has_offsets || self.offsets.pending().next().is_some();
        if self.member_count() == 0 && !is_awaited && !has_offsets {
            self.write_tombstones(turn);
        }
        Step::Done
    }

    /// `None` if the group has members whose subscriptions cannot be read.
    fn subscribed_topics(&mut self, turn: &Turn<'_>) -> Option<BTreeSet<Str>> {
        match (&self.classic, &mut self.consumer) {
            (Some(classic), _) => classic.subscribed_topics(),
            (_, Some(consumer)) => Some(consumer.subscribed_topics(turn.context.topics)),
            (None, None) => Some(BTreeSet::new()),
        }
    }

    fn emptied_at_ms(&self) -> Option<i64> {
        let classic = self.classic.as_ref().and_then(|classic| classic.emptied_at_ms());
        classic.or_else(|| self.consumer.as_ref()?.emptied_at_ms())
    }

    /// Leaves out those that a transaction may replace, since a tombstone would undo that too.
    fn offsets_where(
        &self,
        is_chosen: impl Fn(&Str, &OffsetCommitValue) -> bool,
    ) -> impl Iterator<Item = (&Str, i32)> {
        let chosen = self.offsets.iter().filter(move |(topic, _, value)| is_chosen(topic, value));
        let keys = chosen.map(|(topic, partition, _)| (topic, partition));
        keys.filter(|&(topic, partition)| !self.offsets.is_pending(topic, partition))
    }

    fn write_tombstones(&self, turn: &mut Turn<'_>) {
        if self.classic.is_some() {
            turn.write(Record::Classic(None));
        }
        if let Some(consumer) = &self.consumer {
            consumer.write_tombstones(turn);
        }
    }
}

/// Writes tombstones for as many of `offsets` as one write takes, and tells whether that was all.
fn bury<'a>(offsets: impl Iterator<Item = (&'a Str, i32)>, turn: &mut Turn<'_>) -> bool {
    for (topic, partition) in offsets {
        if turn.draft.bytes >= limits::REMOVAL_BYTES {
            return false;
        }
        turn.write(Record::Offset { topic: topic.clone(), partition, value: None });
    }
    true
}
