//! Committing and fetching offsets.

use std::collections::BTreeMap;

use ottla_protocol::consumer_offsets::OffsetCommitValue;
use ottla_protocol::offset_fetch::TopicOffsets;
use ottla_protocol::{ErrorCode, Str};

use super::command::{CommitOffsets, FetchOffsets, MemberIdentity, NewOffset};
use super::context::GroupContext;
use super::record::Record;
use super::{Group, Membership};
use crate::limits;

impl Group {
    pub(super) fn commit(
        &mut self,
        commit: &CommitOffsets,
        cx: &mut GroupContext<'_>,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        self.check_committer(commit, cx)?;
        let (mut latest, mut results) = (BTreeMap::new(), Vec::new());
        for new in &commit.offsets {
            let topic = self.check_offset(new, cx);
            latest.extend(topic.map(|topic| ((topic, new.partition), new)));
            results.push(topic.err().unwrap_or(ErrorCode::NONE));
        }
        let excess = cx.key.len().saturating_sub(limits::SHORT_ID_BYTES);
        if excess * latest.len() > limits::REPEATED_ID_BYTES {
            return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }
        if let Some(producer) = commit.producer {
            cx.join_transaction(producer);
        }
        for ((topic, _), new) in latest {
            write_offset(topic, new, commit.retention_ms, cx);
        }
        Ok(results)
    }

    pub(super) fn fetch(
        &self,
        fetch: &FetchOffsets,
        cx: &GroupContext<'_>,
    ) -> Result<Vec<TopicOffsets>, ErrorCode> {
        if let (Membership::Consumer(consumer), Some((member_id, epoch))) =
            (&self.membership, &fetch.member)
        {
            consumer.check_fetcher(member_id, *epoch)?;
        }
        let topics = cx.env.topics;
        let of_topic =
            |(name, partitions): &(Str, Vec<i32>)| self.offsets.fetch(name, partitions, topics);
        let mut found = match &fetch.topics {
            Some(wanted) => wanted.iter().map(of_topic).collect(),
            None => self.offsets.fetch_all(topics),
        };
        if fetch.requires_stable {
            found.iter_mut().for_each(|topic| self.offsets.withhold_unstable(topic));
        }
        Ok(found)
    }

    fn check_committer(
        &mut self,
        commit: &CommitOffsets,
        cx: &mut GroupContext<'_>,
    ) -> Result<(), ErrorCode> {
        // Older transactional clients cannot name a member. Only their producer's epoch fences
        // them.
        let MemberIdentity { member_id, instance_id } = &commit.identity;
        let is_anonymous =
            commit.producer.is_some() && member_id.is_empty() && instance_id.is_none();
        if commit.epoch < 0 && (is_anonymous || self.member_count() == 0) {
            return Ok(());
        }
        match &mut self.membership {
            Membership::Classic(classic) => classic.check_committer(commit, cx),
            Membership::Consumer(consumer) => consumer.check_committer(commit),
            Membership::Simple if !self.offsets.is_empty() => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Membership::Simple if commit.knows_member_epochs => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            Membership::Simple => Err(ErrorCode::ILLEGAL_GENERATION),
        }
    }

    /// Gives the name of the offset's topic.
    fn check_offset<'a>(
        &self,
        new: &NewOffset,
        cx: &GroupContext<'a>,
    ) -> Result<&'a str, ErrorCode> {
        // The topic may have been deleted while the commit was queued.
        let topic = cx.env.topics.by_id(new.topic_id);
        let topic = topic.filter(|topic| (0..topic.partitions).contains(&new.partition));
        let topic = topic.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        if new.metadata.len() > cx.settings.max_offset_metadata_bytes {
            return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
        }
        let is_larger = |old: &OffsetCommitValue| new.metadata.len() > old.metadata.len();
        if !cx.env.has_room_to_grow
            && self.offsets.get(topic.name, new.partition).is_none_or(is_larger)
        {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        Ok(topic.name)
    }
}

fn write_offset(
    topic: &str,
    new: &NewOffset,
    retention_ms: Option<i64>,
    cx: &mut GroupContext<'_>,
) {
    let now_ms = cx.env.wall_ms;
    let common = OffsetCommitValue {
        offset: new.offset,
        metadata: new.metadata.clone(),
        commit_timestamp: now_ms,
        topic_id: new.topic_id,
        ..Default::default()
    };
    let value = match retention_ms {
        Some(ms) => {
            OffsetCommitValue { expire_timestamp: now_ms.saturating_add(ms.max(0)), ..common }
        }
        None => OffsetCommitValue { leader_epoch: new.leader_epoch, ..common },
    };
    let topic = Str::copy_of(topic);
    cx.write(Record::Offset { topic, partition: new.partition, value: Some(value) });
}
