//! Creating topics.

use std::collections::BTreeMap;

use ottla_replication::NodeId;

use super::placement::Placer;
use crate::load::Tally;
use crate::name::Quoted;
use crate::record::Kind;
use crate::{Decision, Image, Record, Topic, TopicError, TopicId, check_topic_name};

/// Kafka's limit. It also bounds what one request can make the controller allocate.
const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;

/// For all topics together. Nothing else that a client chooses could outgrow a snapshot.
const MAX_SETTINGS_MIB: usize = 128;

/// A topic to create, with the broker's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewTopic {
    /// As the client sent it.
    pub name: String,
    /// How many partitions it gets, and where.
    pub layout: Layout,
    /// Overrides that the broker has validated.
    pub settings: BTreeMap<String, String>,
}

/// The partitions of a new topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The controller places the replicas.
    Counts {
        /// At least 1.
        partitions: i32,
        /// From 1 to the number of brokers.
        replication_factor: i16,
    },
    /// The client does: each partition's index, and its replicas with the leader first.
    Assigned(Vec<(i32, Vec<NodeId>)>),
}

impl Layout {
    fn partition_count(&self) -> usize {
        match self {
            Self::Counts { partitions, .. } => usize::try_from(*partitions).unwrap_or(0),
            Self::Assigned(partitions) => partitions.len(),
        }
    }
}

/// A topic that was created, or would have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Created {
    /// The id that the caller gave it.
    pub id: TopicId,
    /// How many partitions it has.
    pub partitions: i32,
    /// How many replicas each has.
    pub replication_factor: i16,
}

impl Image {
    /// Creates each topic that passes its checks, under the fresh id that comes with it.
    ///
    /// The reply has a result for each topic, in order. A request for more than 10,000 partitions
    /// in all is refused whole. No broker is taken past `max_partitions` replicas, nor the cluster
    /// past 128 MiB of settings. With `validate_only` the reply is the same, but nothing is
    /// recorded.
    pub fn create_topics(
        &self,
        topics: &[(TopicId, NewTopic)],
        max_partitions: usize,
        validate_only: bool,
    ) -> Decision<Vec<Result<Created, TopicError>>> {
        let counts = topics.iter().map(|(_, new)| new.layout.partition_count());
        let total = counts.fold(0, usize::saturating_add);
        if total > MAX_PARTITIONS_PER_REQUEST {
            let error = TopicError::PolicyViolation(format!(
                "One request may create {MAX_PARTITIONS_PER_REQUEST} partitions, not {total}."
            ));
            return Decision { records: Vec::new(), reply: vec![Err(error); topics.len()] };
        }

        let mentions: Tally<&str> = topics.iter().map(|(_, new)| new.name.as_str()).collect();
        // Each topic is checked against those accepted before it, too.
        let mut draft = self.clone();
        let mut records = Vec::new();
        let create = |(id, new): &(TopicId, NewTopic)| {
            if mentions.get(&new.name.as_str()) > 1 {
                let name = Quoted(&new.name);
                return Err(TopicError::InvalidRequest(format!("Topic {name} is named twice.")));
            }
            let topic = draft.plan_topic(*id, new, max_partitions)?;
            let created = Created {
                id: *id,
                partitions: i32::try_from(topic.partitions.len()).unwrap_or(i32::MAX),
                replication_factor: i16::try_from(topic.partitions[0].replicas.len())
                    .unwrap_or(i16::MAX),
            };
            if !validate_only {
                records.push(Record(Kind::Topic((&topic).into())));
            }
            draft.topics.insert(topic);
            Ok(created)
        };
        let reply = topics.iter().map(create).collect();
        Decision { records, reply }
    }

    fn plan_topic(
        &self,
        id: TopicId,
        new: &NewTopic,
        max_partitions: usize,
    ) -> Result<Topic, TopicError> {
        let name = new.name.as_str();
        check_topic_name(name)?;
        if self.topic(name).is_some() {
            return Err(TopicError::AlreadyExists(format!("Topic '{name}' already exists.")));
        }
        if let Some(other) = self.topics.colliding_with(name) {
            return Err(TopicError::InvalidTopic(format!(
                "Topic '{name}' collides with '{other}': '.' and '_' count as the same character."
            )));
        }
        if self.topic_by_id(id).is_some() {
            return Err(TopicError::InvalidRequest(format!("Topic id {id} is taken.")));
        }
        if self.topics.settings_bytes_with(&new.settings) > MAX_SETTINGS_MIB << 20 {
            return Err(TopicError::PolicyViolation(format!(
                "The settings of all topics together may not exceed {MAX_SETTINGS_MIB} MiB."
            )));
        }
        let placer = Placer::new(self, max_partitions);
        let partitions = match &new.layout {
            Layout::Counts { partitions, replication_factor } => {
                placer.spread(*partitions, *replication_factor)?
            }
            Layout::Assigned(assignment) => placer.follow(assignment)?,
        };
        Ok(Topic { id, name: name.into(), settings: new.settings.clone(), partitions })
    }
}
