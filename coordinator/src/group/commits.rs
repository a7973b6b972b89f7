//! Committing and fetching offsets.

use std::collections::BTreeMap;

use ottla_protocol::consumer_offsets::OffsetCommitValue;
use ottla_protocol::offset_fetch::TopicOffsets;
use ottla_protocol::{ErrorCode, Str};

use super::Group;
use crate::command::{CommitOffsets, FetchOffsets, Identity, NewOffset};
use crate::limits;
use crate::record::Record;
use crate::turn::Turn;
use crate::writes::Kind;

impl Group {
    pub(super) fn commit(
        &mut self,
        commit: &CommitOffsets,
        turn: &mut Turn<'_>,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        self.check_committer(commit, turn)?;
        let (mut latest, mut results) = (BTreeMap::new(), Vec::new());
        for new in &commit.offsets {
            let topic = self.check_offset(new, turn);
            latest.extend(topic.map(|topic| ((topic, new.partition), new)));
            results.push(topic.err().unwrap_or(ErrorCode::NONE));
        }
        let excess = turn.group_id.len().saturating_sub(limits::SHORT_ID_BYTES);
        if excess * latest.len() > limits::REPEATED_ID_BYTES {
            return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }
        turn.draft.kind = commit.producer.map_or(Kind::Plain, Kind::Pending);
        for ((topic, _), new) in latest {
            write_offset(topic, new, commit.retention_ms, turn);
        }
        Ok(results)
    }

    pub(super) fn fetch(
        &self,
        fetch: &FetchOffsets,
        turn: &Turn<'_>,
    ) -> Result<Vec<TopicOffsets>, ErrorCode> {
        if let (Some(consumer), Some((member_id, epoch))) = (&self.consumer, &fetch.member) {
            consumer.check_fetcher(member_id, *epoch)?;
        }
        let topics = turn.context.topics;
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
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        // Older transactional clients cannot name a member. Only their producer's epoch fences them.
        let Identity { member_id, instance_id } = &commit.identity;
        let is_nameless =
            commit.producer.is_some() && member_id.is_empty() && instance_id.is_none();
        if commit.epoch < 0 && (is_nameless || self.member_count() == 0) {
            return Ok(());
        }
        match (&mut self.classic, &self.consumer) {
            (Some(classic), _) => classic.check_committer(commit, turn),
            (_, Some(consumer)) => consumer.check_committer(commit),
            (None, None) if !self.offsets.is_empty() => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            (None, None) if commit.knows_member_epochs => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            (None, None) => Err(ErrorCode::ILLEGAL_GENERATION),
        }
    }

    /// Gives the name of the offset's topic.
    fn check_offset<'a>(&self, new: &NewOffset, turn: &Turn<'a>) -> Result<&'a str, ErrorCode> {
        // The topic may have been deleted while the commit was queued.
        let topic = turn.context.topics.by_id(new.topic_id);
        let topic = topic.filter(|topic| (0..topic.partitions).contains(&new.partition));
        let topic = topic.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        if new.metadata.len() > turn.settings.max_offset_metadata_bytes {
            return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
        }
        let is_larger = |old: &OffsetCommitValue| new.metadata.len() > old.metadata.len();
        if !turn.context.has_room_to_grow
            && self.offsets.get(topic.name, new.partition).is_none_or(is_larger)
        {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        Ok(topic.name)
    }
}

fn write_offset(topic: &str, new: &NewOffset, retention_ms: Option<i64>, turn: &mut Turn<'_>) {
    let now_ms = turn.context.wall_ms;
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
    turn.write(Record::Offset { topic, partition: new.partition, value: Some(value) });
}
