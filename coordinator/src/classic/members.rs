//! The members of a classic group, indexed so that a join costs the same in a group of any size.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use ottla_protocol::join_group::Protocol;
use ottla_protocol::{ErrorCode, Str};

use crate::command::{Client, Identity};
use crate::turn::{Turn, millis};

#[derive(Debug)]
pub(super) struct Member {
    pub(super) offer: Offer,
    pub(super) assignment: Bytes,
    pub(super) expires_at: Instant,
    /// It has not been in a generation yet.
    pub(super) is_new: bool,
    /// It has not asked for its assignment in this generation.
    pub(super) owes_sync: bool,
}

/// What a member joined with. The indexes depend on it, so it changes only through [`Members`].
#[derive(Debug)]
pub(super) struct Offer {
    pub(super) instance_id: Option<Str>,
    pub(super) client: Client,
    pub(super) session_timeout_ms: i32,
    pub(super) rebalance_timeout_ms: i32,
    pub(super) protocols: Vec<Protocol>,
}

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<Str, Member>,
    by_instance: BTreeMap<Str, Str>,
    /// How many members speak each protocol.
    speakers: BTreeMap<Str, usize>,
    offered_bytes: usize,
}

impl Members {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn offered_bytes(&self) -> usize {
        self.offered_bytes
    }

    pub(super) fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub(super) fn get_mut(&mut self, id: &str) -> Option<&mut Member> {
        self.by_id.get_mut(id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Str, &Member)> {
        self.by_id.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&Str, &mut Member)> {
        self.by_id.iter_mut()
    }

    pub(super) fn ids_where(&self, is_chosen: impl Fn(&Str, &Member) -> bool) -> Vec<Str> {
        self.iter().filter(|(id, member)| is_chosen(id, member)).map(|(id, _)| id.clone()).collect()
    }

    /// The member id that the instance of `identity` has now.
    pub(super) fn of_instance(&self, identity: &Identity) -> Option<&Str> {
        self.by_instance.get(identity.instance_id.as_ref()?)
    }

    pub(super) fn check(&self, identity: &Identity) -> Result<(), ErrorCode> {
        match (&identity.instance_id, self.of_instance(identity)) {
            (Some(_), Some(id)) if *id == identity.member_id => Ok(()),
            (Some(_), Some(_)) => Err(ErrorCode::FENCED_INSTANCE_ID),
            (None, _) if self.by_id.contains_key(&identity.member_id) => Ok(()),
            _ => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    pub(super) fn all_speak(&self, protocol: &str) -> bool {
        self.speakers.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for the first of its protocols that all speak. The name breaks a tie.
    pub(super) fn elect_protocol(&self) -> Option<Str> {
        let mut votes = BTreeMap::<&Str, usize>::new();
        for member in self.by_id.values() {
            let choice =
                member.offer.protocols.iter().find(|protocol| self.all_speak(&protocol.name));
            *votes.entry(&choice?.name).or_default() += 1;
        }
        votes.into_iter().max_by_key(|&(_, votes)| votes).map(|(name, _)| name.clone())
    }

    pub(super) fn keep_alive(&mut self, id: &str, turn: &mut Turn<'_>) {
        if let Some(member) = self.by_id.get_mut(id) {
            member.keep_alive(turn);
        }
    }

    pub(super) fn insert(&mut self, id: Str, member: Member) {
        if let Some(instance) = &member.offer.instance_id {
            self.by_instance.insert(instance.clone(), id.clone());
        }
        for name in member.offer.protocol_names() {
            *self.speakers.entry(name.clone()).or_default() += 1;
        }
        self.offered_bytes += member.offer.size();
        self.by_id.insert(id, member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        if let Some(instance) = &member.offer.instance_id {
            self.by_instance.remove(instance);
        }
        for name in member.offer.protocol_names() {
            match self.speakers.get_mut(name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.speakers.remove(name)),
            }
        }
        self.offered_bytes -= member.offer.size();
        Some(member)
    }
}

impl Member {
    pub(super) fn keep_alive(&mut self, turn: &mut Turn<'_>) {
        self.expires_at = turn.now() + millis(self.offer.session_timeout_ms);
        turn.wake_by(self.expires_at);
    }

    /// What it sent for `protocol`. Opaque to the coordinator.
    pub(super) fn metadata(&self, protocol: Option<&Str>) -> Bytes {
        let spoken = self.offer.protocols.iter().find(|spoken| Some(&spoken.name) == protocol);
        spoken.map(|spoken| spoken.metadata.clone()).unwrap_or_default()
    }
}

impl Offer {
    pub(super) fn size(&self) -> usize {
        let protocols =
            self.protocols.iter().map(|protocol| protocol.name.len() + protocol.metadata.len());
        let instance = self.instance_id.as_ref().map_or(0, |instance| instance.len());
        instance + self.client.id.len() + protocols.sum::<usize>()
    }

    /// A member that lists a protocol twice counts once.
    fn protocol_names(&self) -> BTreeSet<&Str> {
        self.protocols.iter().map(|protocol| &protocol.name).collect()
    }
}
