//! Listing, describing and deleting topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_protocol::delete_topics::{DeleteTopicsRequest, RequestedTopic};
use ottla_protocol::{ErrorCode, Str, TopicId};

use super::Admin;
use super::route::{absence_is_final, check_code, retry_each, single};
use crate::cluster::{Partition, Topic};
use crate::error::quoted;
use crate::{Error, ErrorKind, Result};

/// A topic, and where its partitions are.
#[derive(Clone, Debug)]
pub struct TopicInfo(Arc<Topic>);

/// One partition of a [`TopicInfo`]. Brokers are given by their ids.
#[derive(Clone, Copy, Debug)]
pub struct PartitionInfo<'a> {
    index: i32,
    known: &'a Partition,
}

impl Admin {
    /// Every topic that the client may see, internal ones too, by name.
    ///
    /// Cancelling it changes nothing.
    pub async fn list_topics(&self) -> Result<Vec<TopicInfo>> {
        let attempt = || async {
            let metadata = self.client.refresh_all().await?;
            let described = metadata.topics.values().filter(|topic| !is_absent(topic));
            described.map(|topic| topic.clone().map(TopicInfo)).collect()
        };
        self.read("list the topics".to_owned(), attempt).await
    }

    /// One topic.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`UnknownTopic`](ErrorKind::UnknownTopic), at once.
    pub async fn describe_topic(&self, name: &str) -> Result<TopicInfo> {
        let what = format!("describe topic {}", quoted(name));
        Ok(TopicInfo(self.read(what, || self.try_topic(name)).await?.1))
    }

    /// Deletes a topic with all its records, and returns once it is no longer listed.
    ///
    /// If cancelled, the topic may or may not be deleted.
    ///
    /// # Errors
    /// [`UnknownTopic`](ErrorKind::UnknownTopic), at once.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        single(self.delete_topics([name]).await)
    }

    /// Deletes several topics with one request, and gives their outcomes in order. Each is as for
    /// [`delete_topic`](Self::delete_topic).
    ///
    /// If cancelled, any of them may have been deleted.
    pub async fn delete_topics(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<()>> {
        let asked: Vec<_> = names.into_iter().map(|name| Str::copy_of(name.as_ref())).collect();
        // A broker refuses a name that a request has twice.
        let names = Vec::from_iter(BTreeSet::from_iter(asked.iter().cloned()));
        let mut retry = self.retry(match &names[..] {
            [one] => format!("delete topic {}", quoted(one)),
            many => format!("delete {} topics", many.len()),
        });
        // By id, so that an attempt which is held up cannot delete a later topic of the same name.
        let found = retry_each(&mut retry, &names, |names| self.try_ids(names)).await;
        let present = names
            .iter()
            .zip(&found)
            .filter_map(|(name, id)| Some((name.clone(), *id.as_ref().ok()?)));
        let present: Vec<_> = present.collect();
        let mut deletions =
            retry_each(&mut retry, &present, |topics| self.try_delete(topics)).await.into_iter();
        let outcomes = found.into_iter().map(|id| match id {
            Ok(_) => deletions.next().expect("there is an outcome per topic"),
            Err(error) => Err(error.written(false)),
        });
        let outcomes = outcomes.map(|outcome| match outcome {
            // An earlier attempt, whose reply was lost, has deleted it.
            Err(error) if error.kind() == ErrorKind::UnknownTopic && error.maybe_written() => {
                Ok(TopicId::ZERO)
            }
            outcome => outcome,
        });
        let outcomes: BTreeMap<_, _> = names.into_iter().zip(outcomes).collect();

        let deleted =
            outcomes.iter().filter_map(|(name, id)| Some((name.clone(), *id.as_ref().ok()?)));
        let deleted = deleted.collect();
        let gone = retry.run(|| self.try_check_deleted(&deleted)).await;
        let gone = gone.map_err(|error| error.written(true));
        asked.iter().map(|name| outcomes[name].clone().and_then(|_| gone.clone())).collect()
    }

    /// An id is zero if the broker is too old to have them.
    async fn try_ids(&self, names: Vec<Str>) -> Result<Vec<Result<TopicId>>> {
        let metadata = self.client.refresh(&names).await?;
        let id = |name: &Str| metadata.topic(name).map(|it| it.id).map_err(absence_is_final);
        Ok(names.iter().map(id).collect())
    }

    /// Gives the id that each topic had.
    async fn try_delete(&self, topics: Vec<(Str, TopicId)>) -> Result<Vec<Result<TopicId>>> {
        let requested = |(name, id): &(Str, TopicId)| RequestedTopic {
            name: (*id == TopicId::ZERO).then(|| name.clone()),
            topic_id: *id,
        };
        let request = DeleteTopicsRequest {
            topics: topics.iter().map(requested).collect(),
            topic_names: topics.iter().map(|(name, _)| name.clone()).collect(),
            timeout_ms: self.timeout_ms(),
        };
        let (reply, from) = self.try_at_controller(&request).await?;
        let results = reply.responses.iter().filter_map(|one| Some((one.name.as_ref()?, one)));
        let results: BTreeMap<_, _> = results.collect();
        let by_id: BTreeMap<_, _> = reply.responses.iter().map(|one| (one.topic_id, one)).collect();
        let outcome = |(name, id): &(Str, TopicId)| {
            let result = results.get(name).or(by_id.get(id).filter(|_| *id != TopicId::ZERO));
            let result = result.ok_or_else(|| Error::missing_from_reply(&from))?;
            check_code(result.error_code, result.error_message.as_deref(), &from)
                .map(|()| result.topic_id)
                .map_err(|error| about(name, error))
        };
        Ok(topics.iter().map(outcome).collect())
    }

    /// Goes by id, since a producer may have made a new topic of the same name by now.
    async fn try_check_deleted(&self, deleted: &BTreeMap<Str, TopicId>) -> Result<()> {
        if deleted.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = deleted.keys().cloned().collect();
        let metadata = self.client.refresh(&names).await?;
        let lingers = |(name, id): (&Str, &TopicId)| {
            *id != TopicId::ZERO && metadata.topic(name).is_ok_and(|topic| topic.id == *id)
        };
        if deleted.iter().any(lingers) {
            let message = "the deletion has not reached every broker";
            return Err(Error::from_code(ErrorCode::REQUEST_TIMED_OUT, Some(message)));
        }
        Ok(())
    }
}

pub(super) fn is_absent<T>(topic: &Result<T>) -> bool {
    topic.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownTopic)
}

/// Says which topic a broker's answer is about.
pub(super) fn about(topic: &str, error: Error) -> Error {
    absence_is_final(error).context(format_args!("topic {}", quoted(topic)))
}

impl TopicInfo {
    /// The name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What tells it from an earlier topic of the same name. Brokers before Kafka 2.8 have none.
    pub fn id(&self) -> Option<[u8; 16]> {
        (self.0.id != TopicId::ZERO).then(|| self.0.id.to_bytes())
    }

    /// Whether the cluster keeps it for itself, as it does `__consumer_offsets`.
    pub fn is_internal(&self) -> bool {
        self.0.internal
    }

    /// The partitions, in order. There is at least one.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = PartitionInfo<'_>> {
        let partitions = self.0.partitions.iter().enumerate();
        partitions.map(|(index, known)| PartitionInfo { index: index as i32, known })
    }
}

impl<'a> PartitionInfo<'a> {
    /// The partition's number, from 0.
    pub fn partition(&self) -> i32 {
        self.index
    }

    /// The broker that serves it, or `None` while it is offline.
    pub fn leader(&self) -> Option<i32> {
        self.known.leader
    }

    /// The brokers that hold it, with the preferred leader first.
    pub fn replicas(&self) -> &'a [i32] {
        &self.known.replicas
    }

    /// The in-sync replicas (ISR), which have every committed record.
    pub fn isr(&self) -> &'a [i32] {
        &self.known.isr
    }

    /// The replicas whose broker or disk is down.
    pub fn offline(&self) -> &'a [i32] {
        &self.known.offline
    }
}
