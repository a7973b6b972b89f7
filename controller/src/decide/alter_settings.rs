//! Changing the settings of topics and brokers.

use ottla_replication::NodeId;

use super::revision::Revision;
use crate::access::DECOY_SECRET;
use crate::load::Tally;
use crate::record::{Kind, Owner};
use crate::{Decision, Image, Record, Settings, TopicError, TopicId};

/// Whose settings are meant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Those of the topic with this name.
    Topic(String),
    /// Those of one broker, over what it was started with.
    Broker(NodeId),
    /// Those of every broker, under each one's own.
    Cluster,
}

impl Image {
    /// Lets `edit` change the settings of each scope, given the value that comes with it. It must
    /// check what it leaves, since this crate does not.
    /// The reply has a result for each, in order.
    ///
    /// A lower minimum ISR ends the eligibility of replicas that the leader need no longer wait
    /// for, and allowing unclean elections holds those that are due.
    pub fn alter_settings<T, E: From<TopicError>>(
        &self,
        changes: &[(Scope, T)],
        edit: impl Fn(&Scope, &T, &mut Settings) -> Result<(), E>,
    ) -> Decision<Vec<Result<(), E>>> {
        let mentions: Tally<&Scope> = changes.iter().map(|(scope, _)| scope).collect();
        let mut draft = self.clone();
        let mut records = Vec::new();
        let alter = |(scope, change): &(Scope, T)| {
            if mentions.get(&scope) > 1 {
                return Err(TopicError::named_twice().into());
            }
            let (owner, before) = self.settings_of(scope)?;
            let mut settings = before.clone();
            let secret = settings.remove_entry(DECOY_SECRET);
            edit(scope, change, &mut settings)?;
            settings.extend(secret);
            if settings == *before {
                return Ok(());
            }
            if let Owner::Topic(_) = owner {
                draft.topics.check_room_for(&settings, before)?;
            }
            draft.put_settings(&owner, settings.clone());
            records.push(Record(Kind::Settings { owner, settings }));
            Ok(())
        };
        let reply = changes.iter().map(alter).collect();
        let mut revision = Revision::new(&draft);
        for Record(kind) in &records {
            match *kind {
                Kind::Settings { owner: Owner::Topic(id), .. } => {
                    let topic = draft.topic_by_id(TopicId::from_bytes(id));
                    revision.revise_topic(topic.expect("it was found by name"), |_| ());
                }
                Kind::Settings { owner: Owner::Cluster, .. } => revision.revise_all(|_| ()),
                _ => {}
            }
        }
        revision.decide_after(records, reply)
    }

    fn settings_of(&self, scope: &Scope) -> Result<(Owner, &Settings), TopicError> {
        match *scope {
            Scope::Topic(ref name) => {
                let topic = self.topic_named(name)?;
                Ok((Owner::Topic(topic.id.to_bytes()), &topic.settings))
            }
            Scope::Broker(node) if self.broker(node).is_none() => {
                Err(TopicError::InvalidRequest(format!("The cluster has no broker {node}.")))
            }
            Scope::Broker(node) => Ok((Owner::Broker(node.get()), self.broker_settings(node))),
            Scope::Cluster => Ok((Owner::Cluster, self.cluster_settings())),
        }
    }
}
