//! Taking logs that the metadata does not know into a topic, under the id that they have.

use std::collections::{BTreeMap, BTreeSet};

use ottla_ids::{LeaderEpoch, NodeId};

use super::change_set::ChangeSet;
use super::placement::Placer;
use crate::record::Kind;
use crate::{
    Decision, Delta, Image, Partition, Record, Settings, Topic, TopicError, TopicId,
    check_topic_name,
};

/// The stray logs of one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adoption {
    /// The id in the logs.
    pub id: TopicId,
    /// As the client sent it.
    pub name: String,
    /// For a topic that does not exist.
    pub settings: Settings,
    /// By the partition's index.
    pub partitions: BTreeMap<usize, StrayReplicas>,
}

/// The stray logs of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StrayReplicas {
    /// The brokers that hold one. The first has the latest epoch, and of those the longest log.
    pub brokers: Vec<NodeId>,
    /// The leader epoch of the first one's last batch.
    pub last_epoch: Option<LeaderEpoch>,
}

/// For one broker. The names of further ones are not kept free.
const MAX_STRAY_TOPICS: usize = 10_000;

impl Image {
    /// Takes the names of all topics whose logs `node` has set aside. No topic is created under
    /// such a name, or the first client to ask for it would take the name and start it empty.
    pub fn report_stray_topics(&self, node: NodeId, names: &BTreeSet<String>) -> Decision<()> {
        let names: BTreeSet<_> = names.iter().take(MAX_STRAY_TOPICS).cloned().collect();
        let is_known = self.stray_topics.get(&node).map_or(names.is_empty(), |it| *it == names);
        let record = (!is_known).then(|| Record(Kind::StrayTopics { node: node.get(), names }));
        Decision { records: record.into_iter().collect(), reply: () }
    }

    pub(super) fn check_for_strays(&self, name: &str) -> Result<(), TopicError> {
        match self.stray_topics.iter().find(|(_, names)| names.contains(name)) {
            Some((node, _)) => Err(TopicError::PolicyViolation(format!(
                "Broker {node} has set aside logs of an earlier topic '{name}'. Adopt or delete them \
                 first, with `ottla cluster strays`."
            ))),
            None => Ok(()),
        }
    }

    /// Makes the brokers that hold stray logs replicas of their partitions, creating the topic or
    /// growing it as needed. A new partition of which no log is left starts empty.
    pub fn adopt_logs(
        &self,
        adoption: &Adoption,
        max_partitions: usize,
    ) -> Decision<Result<(), TopicError>> {
        match self.plan_adoption(adoption, max_partitions) {
            Ok(records) => Decision { records, reply: Ok(()) },
            Err(error) => Decision { records: Vec::new(), reply: Err(error) },
        }
    }

    fn plan_adoption(
        &self,
        adoption: &Adoption,
        max_partitions: usize,
    ) -> Result<Vec<Record>, TopicError> {
        self.check_adoption(adoption, max_partitions)?;
        let Adoption { id, name, settings, partitions } = adoption;
        let known = self.topic_by_id(*id).map(|topic| topic.partitions.len());
        let added = self.place_strays(partitions, known.unwrap_or(0), max_partitions)?;
        let Some(known) = known else {
            self.check_name_is_free(name)?;
            self.topics.check_room_for(settings, &Settings::new())?;
            let (name, settings) = (name.as_str().into(), settings.clone());
            let topic = Topic { id: *id, name, settings, partitions: added.into_iter().collect() };
            return Ok(vec![Record(Kind::Topic((&topic).into()))]);
        };
        let (mut records, mut grown) = (Vec::new(), self.clone());
        if !added.is_empty() {
            let partitions = added.iter().map(Into::into).collect();
            records.push(Record(Kind::Partitions { topic: id.to_bytes(), partitions }));
        }
        let replayed = grown.replay(&records, &mut Delta::default());
        replayed.map_err(|error| TopicError::InvalidRequest(error.to_string()))?;
        let mut change_set = ChangeSet::new(&grown);
        for (&index, strays) in partitions.range(..known) {
            let outcome =
                change_set.revise(*id, index, |builder| builder.add_replicas(&strays.brokers));
            outcome.expect("the partition exists")?;
        }
        Ok(change_set.decide_after(records, ()).records)
    }

    fn check_adoption(&self, adoption: &Adoption, max_partitions: usize) -> Result<(), TopicError> {
        let Adoption { id, name, partitions, .. } = adoption;
        check_topic_name(name)?;
        let can_serve = |&node: &NodeId| {
            self.broker(node).is_some_and(|it| it.is_active() && !it.directories().is_empty())
        };
        let is_sound = |StrayReplicas { brokers, last_epoch }: &StrayReplicas| {
            BTreeSet::from_iter(brokers).len() == brokers.len()
                && !brokers.is_empty()
                && brokers.iter().all(can_serve)
                && *last_epoch < Some(LeaderEpoch::new(i32::MAX / 4 * 3))
        };
        let problem = if self.was_deleted(*id) {
            format!("Topic {id} was deleted.")
        } else if let Some(other) = self.topic_by_id(*id).filter(|it| *it.name != **name) {
            format!("Topic {id} is '{}', not '{name}'.", other.name)
        } else if partitions.last_key_value().is_none_or(|(&last, _)| last >= max_partitions) {
            format!("An adoption names from 1 to {max_partitions} partitions.")
        } else if !partitions.values().all(is_sound) {
            "Each partition needs an epoch in range, and distinct brokers that are up.".to_owned()
        } else {
            return Ok(());
        };
        Err(TopicError::InvalidRequest(problem))
    }

    /// The partitions from `first` to the last that has a stray.
    fn place_strays(
        &self,
        strays: &BTreeMap<usize, StrayReplicas>,
        first: usize,
        max_partitions: usize,
    ) -> Result<Vec<Partition>, TopicError> {
        let end = strays.last_key_value().map_or(0, |(last, _)| last + 1);
        let factor = strays.values().map(|it| it.brokers.len()).max().unwrap_or(1);
        let mut placer = Placer::new(self, max_partitions);
        let place = |index| {
            let Some(StrayReplicas { brokers, last_epoch }) = strays.get(&index) else {
                return placer.choose(factor).map(|on| placer.place(&on));
            };
            // Only the longest log is known to hold every committed record.
            let isr = [brokers[0]].into();
            let leader_epoch = LeaderEpoch::new(last_epoch.map_or(0, |last| last.get() + 1));
            Ok(Partition { isr, leader_epoch, ..placer.place(brokers) })
        };
        (first..end).map(place).collect()
    }
}
