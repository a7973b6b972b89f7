//! Changing the settings of topics, brokers and groups.

use ottla_ids::NodeId;

use super::change_set::ChangeSet;
use crate::access::DECOY_SECRET;
use crate::load::Counter;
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
    /// Those of the group with this id, whether or not it exists.
    Group(String),
}

const MAX_GROUPS_WITH_SETTINGS: usize = 10_000;
/// For a group's id and settings together.
const MAX_GROUP_BYTES: usize = 4096;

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
        let mentions: Counter<&Scope> = changes.iter().map(|(scope, _)| scope).collect();
        let mut builder = self.clone();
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
            let Some(owner) = owner else {
                let Scope::Group(group) = scope else { unreachable!("only a group has no owner") };
                builder.check_room_for_group(group, &settings)?;
                builder.put_group_settings(group, settings.clone());
                records.push(Record(Kind::GroupSettings { group: group.clone(), settings }));
                return Ok(());
            };
            if let Owner::Topic(_) = owner {
                builder.topics.check_room_for(&settings, before)?;
            }
            builder.put_settings(&owner, settings.clone());
            records.push(Record(Kind::Settings { owner, settings }));
            Ok(())
        };
        let reply = changes.iter().map(alter).collect();
        let mut change_set = ChangeSet::new(&builder);
        for Record(kind) in &records {
            match *kind {
                Kind::Settings { owner: Owner::Topic(id), .. } => {
                    let topic = builder.topic_by_id(TopicId::from_bytes(id));
                    change_set.revise_topic(topic.expect("it was found by name"), |_| ());
                }
                Kind::Settings { owner: Owner::Cluster, .. } => change_set.revise_all(|_| ()),
                _ => {}
            }
        }
        change_set.decide_after(records, reply)
    }

    /// What has been set on a group.
    pub fn group_settings(&self, group: &str) -> &Settings {
        static NONE: Settings = Settings::new();
        self.group_settings.get(group).unwrap_or(&NONE)
    }

    /// The groups on which anything has been set, in order.
    pub fn groups_with_settings(&self) -> impl Iterator<Item = &str> {
        self.group_settings.keys().map(String::as_str)
    }

    pub(crate) fn put_group_settings(&mut self, group: &str, settings: Settings) {
        if settings.is_empty() {
            self.group_settings.remove_mut(group);
        } else {
            self.group_settings.insert_mut(group.to_owned(), settings);
        }
    }

    fn check_room_for_group(&self, group: &str, settings: &Settings) -> Result<(), TopicError> {
        let bytes: usize = settings.iter().map(|(name, value)| name.len() + value.len()).sum();
        let is_new = !self.group_settings.contains_key(group);
        Err(TopicError::InvalidRequest(if group.len() + bytes > MAX_GROUP_BYTES {
            format!("A group's id and settings may have {MAX_GROUP_BYTES} bytes together.")
        } else if is_new && self.group_settings.size() >= MAX_GROUPS_WITH_SETTINGS {
            format!("At most {MAX_GROUPS_WITH_SETTINGS} groups may have settings of their own.")
        } else {
            return Ok(());
        }))
    }

    /// A group has no [`Owner`], but a record of its own.
    fn settings_of(&self, scope: &Scope) -> Result<(Option<Owner>, &Settings), TopicError> {
        match *scope {
            Scope::Topic(ref name) => {
                let topic = self.topic_named(name)?;
                Ok((Some(Owner::Topic(topic.id.to_bytes())), &topic.settings))
            }
            Scope::Broker(node) if self.broker(node).is_none() => {
                Err(TopicError::InvalidRequest(format!("The cluster has no broker {node}.")))
            }
            Scope::Broker(node) => {
                Ok((Some(Owner::Broker(node.get())), self.broker_settings(node)))
            }
            Scope::Cluster => Ok((Some(Owner::Cluster), self.cluster_settings())),
            Scope::Group(ref group) => Ok((None, self.group_settings(group))),
        }
    }
}
