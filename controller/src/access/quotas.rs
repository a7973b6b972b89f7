//! How many bytes a second users and clients may write and read.

use std::num::NonZero;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::{AccessError, MAX_ENTRIES, check_length};
use crate::record::Kind;
use crate::{Decision, Image, Record};

/// The entities that have a quota.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas(RedBlackTreeMapSync<Entity, Rates>);

/// Whom a quota is for: a user, a client id, or both. All its connections to a node share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub struct Entity {
    pub user: Option<Name>,
    pub client_id: Option<Name>,
}

/// One part of an [`Entity`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    /// Each one that has no quota under its own name.
    Default,
    /// This one.
    Given(Arc<str>),
}

/// Which way records flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// To the broker.
    Produce,
    /// From it.
    Consume,
}

/// Bytes a second, indexed by [`Direction`] `as usize`. `None` is no quota.
pub type Rates = [Option<NonZero<u64>>; 2];

/// An entity, and the rates that it is to get or to lose.
pub type QuotaChange = (Entity, Vec<(Direction, Option<NonZero<u64>>)>);

impl Quotas {
    /// Each entity with its rates, of which at least one is set, in order of entity.
    pub fn iter(&self) -> impl Iterator<Item = (&Entity, &Rates)> {
        self.0.iter()
    }

    /// The rate of the most specific entity that fits, in Kafka's order, and those who share it.
    pub fn of(
        &self,
        user: &str,
        client_id: &str,
        direction: Direction,
    ) -> Option<(NonZero<u64>, Entity)> {
        if self.0.is_empty() {
            return None;
        }
        let choices = |name: &str| [Some(Name::Given(name.into())), Some(Name::Default), None];
        let (users, clients) = (choices(user), choices(client_id));
        users.iter().flat_map(|user| clients.iter().map(move |id| (user, id))).find_map(
            |(user, id)| {
                let entity = Entity { user: user.clone(), client_id: id.clone() };
                let rate = self.0.get(&entity)?[direction as usize]?;
                let Entity { user, client_id } = entity;
                Some((
                    rate,
                    Entity {
                        user: user.and(users[0].clone()),
                        client_id: client_id.and(clients[0].clone()),
                    },
                ))
            },
        )
    }

    pub(crate) fn snapshot(&self) -> impl Iterator<Item = Kind> {
        self.iter().map(|(entity, &rates)| Kind::quota(entity, rates))
    }

    pub(crate) fn put(&mut self, entity: Entity, rates: Rates) {
        if rates == [None; 2] {
            self.0.remove_mut(&entity);
        } else {
            self.0.insert_mut(entity, rates)
        }
    }
}

impl Entity {
    fn check(&self) -> Result<(), AccessError> {
        if *self == Self::default() {
            return Err(AccessError::Invalid("A quota is for a user, a client id or both."));
        }
        [&self.user, &self.client_id].into_iter().try_for_each(|name| match name {
            Some(Name::Given(name)) => check_length(name),
            _ => Ok(()),
        })
    }
}

impl Image {
    /// The quotas.
    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    /// Makes the changes in order, each whole or not at all. The reply has a result for each.
    ///
    /// Refused are an entity with neither part, a name of over 1,024 bytes, and a new entity when
    /// there are 100,000.
    pub fn alter_quotas(&self, changes: &[QuotaChange]) -> Decision<Vec<Result<(), AccessError>>> {
        let (mut draft, mut records) = (self.quotas.clone(), Vec::new());
        let alter = |(entity, changes): &QuotaChange| {
            entity.check()?;
            let before = draft.0.get(entity).copied();
            let mut rates = before.unwrap_or_default();
            changes.iter().for_each(|&(direction, rate)| rates[direction as usize] = rate);
            if rates == before.unwrap_or_default() {
                return Ok(());
            }
            if before.is_none() && draft.0.size() >= MAX_ENTRIES {
                return Err(AccessError::Full("entities with quotas"));
            }
            draft.put(entity.clone(), rates);
            records.push(Record(Kind::quota(entity, rates)));
            Ok(())
        };
        let reply = changes.iter().map(alter).collect();
        Decision { records, reply }
    }
}
