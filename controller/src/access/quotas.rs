//! How much of a node users, clients and addresses may use each second.

use std::net::IpAddr;
use std::num::NonZero;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::{AccessError, MAX_ENTRIES, check_length};
use crate::record::Kind;
use crate::{Decision, Image, Record};

/// The entities that have a quota.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas(RedBlackTreeMapSync<Entity, Rates>);

/// Whom a quota is for: a user, a client id, both, or else an address. All its connections to a
/// node share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub struct Entity {
    pub user: Option<Name>,
    pub client_id: Option<Name>,
    /// Spelled as [`IpAddr`] displays it.
    pub address: Option<Name>,
}

/// One part of an [`Entity`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    /// Each one that has no quota under its own name.
    Default,
    /// This one.
    Given(Arc<str>),
}

/// What a quota limits, and in which unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QuotaKind {
    /// Bytes of records to the broker.
    Produce,
    /// Bytes of records from it.
    Consume,
    /// Time in handlers, in millionths of a percent of one thread.
    RequestTime,
    /// Partitions created or deleted, in millionths.
    Mutations,
    /// New connections from an address.
    Connections,
}

/// Units a second, indexed by [`QuotaKind`] `as usize`. `None` is no quota.
pub type Rates = [Option<NonZero<u64>>; 5];

/// An entity, and the rates that it is to get or to lose.
pub type QuotaChange = (Entity, Vec<(QuotaKind, Option<NonZero<u64>>)>);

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
        kind: QuotaKind,
    ) -> Option<(NonZero<u64>, Entity)> {
        if self.0.is_empty() {
            return None;
        }
        let choices = |name: &str| [Some(Name::Given(name.into())), Some(Name::Default), None];
        let (users, clients) = (choices(user), choices(client_id));
        users.iter().flat_map(|user| clients.iter().map(move |id| (user, id))).find_map(
            |(user, id)| {
                let entity = Entity { user: user.clone(), client_id: id.clone(), address: None };
                let rate = self.0.get(&entity)?[kind as usize]?;
                let Entity { user, client_id, address } = entity;
                Some((
                    rate,
                    Entity {
                        user: user.and(users[0].clone()),
                        client_id: client_id.and(clients[0].clone()),
                        address,
                    },
                ))
            },
        )
    }

    /// The rate of new connections that `address` has to itself.
    pub fn of_address(&self, address: IpAddr) -> Option<(NonZero<u64>, Entity)> {
        if self.0.is_empty() {
            return None;
        }
        let [own, any] = [Name::Given(address.to_string().into()), Name::Default]
            .map(|name| Entity { address: Some(name), ..Entity::default() });
        let rate = |entity| self.0.get(entity)?[QuotaKind::Connections as usize];
        rate(&own).or_else(|| rate(&any)).map(|rate| (rate, own.clone()))
    }

    pub(crate) fn snapshot(&self) -> impl Iterator<Item = Kind> {
        self.iter().map(|(entity, &rates)| Kind::quota(entity, rates))
    }

    pub(crate) fn put(&mut self, entity: Entity, rates: Rates) {
        if rates == Rates::default() {
            self.0.remove_mut(&entity);
        } else {
            self.0.insert_mut(entity, rates)
        }
    }
}

impl Entity {
    fn check(&self) -> Result<(), AccessError> {
        if self.address.is_some() == (self.user.is_some() || self.client_id.is_some()) {
            let message = "A quota is for a user, a client id, both, or else an address.";
            return Err(AccessError::Invalid(message));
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
    /// Refused are an entity with no part or with an address beside another, a name of over 1,024
    /// bytes, and a new entity when there are 100,000.
    pub fn alter_quotas(&self, changes: &[QuotaChange]) -> Decision<Vec<Result<(), AccessError>>> {
        let (mut builder, mut records) = (self.quotas.clone(), Vec::new());
        let alter = |(entity, changes): &QuotaChange| {
            entity.check()?;
            let before = builder.0.get(entity).copied();
            let mut rates = before.unwrap_or_default();
            changes.iter().for_each(|&(kind, rate)| rates[kind as usize] = rate);
            if rates == before.unwrap_or_default() {
                return Ok(());
            }
            if before.is_none() && builder.0.size() >= MAX_ENTRIES {
                return Err(AccessError::Full("entities with quotas"));
            }
            builder.put(entity.clone(), rates);
            records.push(Record(Kind::quota(entity, rates)));
            Ok(())
        };
        let reply = changes.iter().map(alter).collect();
        Decision { records, reply }
    }
}
