//! Creating topics.

use ottla_ids::NodeId;

use super::placement::{Placer, check_request_size};
use crate::load::Counter;
use crate::record::Kind;
use crate::{Decision, Image, Record, Settings, Topic, TopicError, TopicId, check_topic_name};

/// A topic to create, with the broker's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewTopic {
    /// As the client sent it.
    pub name: String,
    /// How many partitions it gets, and where.
    pub layout: Layout,
    /// Overrides that the broker has validated.
    pub settings: Settings,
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
    /// past 128 MiB of settings.
    pub fn create_topics(
        &self,
        topics: &[(TopicId, NewTopic)],
        max_partitions: usize,
    ) -> Decision<Vec<Result<Created, TopicError>>> {
        if let Err(error) =
            check_request_size(topics.iter().map(|(_, new)| new.layout.partition_count()))
        {
            return Decision { records: Vec::new(), reply: vec![Err(error); topics.len()] };
        }

        let mentions: Counter<&str> = topics.iter().map(|(_, new)| new.name.as_str()).collect();
        // Each topic is checked against those accepted before it, too.
        let mut builder = self.clone();
        let mut records = Vec::new();
        let create = |(id, new): &(TopicId, NewTopic)| {
            if mentions.get(&new.name.as_str()) > 1 {
                return Err(TopicError::named_twice());
            }
            let topic = builder.plan_topic(*id, new, max_partitions)?;
            let created = Created {
                id: *id,
                partitions: i32::try_from(topic.partitions.len()).unwrap_or(i32::MAX),
                replication_factor: i16::try_from(topic.partitions[0].replicas.len())
                    .unwrap_or(i16::MAX),
            };
            records.push(Record(Kind::Topic((&topic).into())));
            builder.topics.insert(topic);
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
        self.check_name_is_free(name)?;
        self.check_for_strays(name)?;
        if self.topic_by_id(id).is_some() {
            return Err(TopicError::InvalidRequest(format!("Topic id {id} is taken.")));
        }
        self.topics.check_room_for(&new.settings, &Settings::new())?;
        let placer = Placer::new(self, max_partitions);
        let mut partitions = match &new.layout {
            Layout::Counts { partitions, replication_factor } => {
                placer.spread(*partitions, *replication_factor)?
            }
            Layout::Assigned(assignment) => placer.follow(assignment)?,
        };
        let topic = Topic {
            id,
            name: name.into(),
            settings: new.settings.clone(),
            partitions: Default::default(),
        };
        self.settle_new_partitions(&topic, &mut partitions);
        Ok(Topic { partitions: partitions.into_iter().collect(), ..topic })
    }

    pub(super) fn check_name_is_free(&self, name: &str) -> Result<(), TopicError> {
        if self.topic(name).is_some() {
            return Err(TopicError::AlreadyExists(format!("Topic '{name}' already exists.")));
        }
        match self.topics.colliding_with(name) {
            Some(other) => Err(TopicError::InvalidTopic(format!(
                "Topic '{name}' collides with '{other}': '.' and '_' count as the same character."
            ))),
            None => Ok(()),
        }
    }
}
