//! Committing and fetching offsets.

use ottla_protocol::ErrorCode;
use ottla_protocol::Str;
use ottla_protocol::consumer_offsets::OffsetCommitValue;
use ottla_protocol::offset_fetch::TopicOffsets;

use super::Group;
use crate::command::{CommitOffsets, FetchOffsets, NewOffset};
use crate::record::Record;
use crate::turn::Turn;

impl Group {
    pub(super) fn commit(
        &mut self,
        commit: &CommitOffsets,
        turn: &mut Turn<'_>,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        self.check_committer(commit, turn)?;
        let write = |offset| write_offset(offset, turn).err().unwrap_or(ErrorCode::NONE);
        Ok(commit.offsets.iter().map(write).collect())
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
        Ok(match &fetch.topics {
            Some(wanted) => wanted.iter().map(of_topic).collect(),
            None => self.offsets.fetch_all(topics),
        })
    }

    fn check_committer(
        &mut self,
        commit: &CommitOffsets,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        if commit.epoch < 0 && self.member_count() == 0 {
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
}

fn write_offset(new: &NewOffset, turn: &mut Turn<'_>) -> Result<(), ErrorCode> {
    // The topic may have been deleted while the commit was queued.
    let topic = turn.context.topics.by_id(new.topic_id);
    let topic = topic.filter(|topic| (0..topic.partitions).contains(&new.partition));
    let topic = topic.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
    if new.metadata.len() > turn.settings.max_offset_metadata_bytes {
        return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
    }
    let value = OffsetCommitValue {
        offset: new.offset,
        leader_epoch: new.leader_epoch,
        metadata: new.metadata.clone(),
        commit_timestamp: turn.context.wall_ms,
        topic_id: topic.id,
        ..Default::default()
    };
    let topic = Str::copy_of(topic.name);
    turn.write(Record::Offset { topic, partition: new.partition, value: Some(value) });
    Ok(())
}
