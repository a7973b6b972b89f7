//! The members of a classic group, indexed so that a join costs the same in a group of any size.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use ottla_protocol::join_group::Protocol;
use ottla_protocol::{ErrorCode, Str};

use crate::group::command::{ClientInfo, MemberIdentity};
use crate::group::context::GroupContext;
use crate::runtime::millis;

#[derive(Debug)]
pub(super) struct Member {
    pub(super) params: JoinParams,
    pub(super) assignment: Bytes,
    pub(super) expires_at: Instant,
    /// The member has not been in a generation yet.
    pub(super) is_new: bool,
    /// The member has sent no SyncGroup in this generation.
    pub(super) is_sync_pending: bool,
}

/// What a member joined with. The indexes depend on it, so it changes only through [`Members`].
#[derive(Debug)]
pub(super) struct JoinParams {
    pub(super) instance_id: Option<Str>,
    pub(super) client: ClientInfo,
    pub(super) session_timeout_ms: i32,
    pub(super) rebalance_timeout_ms: i32,
    pub(super) protocols: Vec<Protocol>,
}

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<Str, Member>,
    by_instance: BTreeMap<Str, Str>,
    /// How many members support each protocol.
    supporters: BTreeMap<Str, usize>,
    params_bytes: usize,
}

impl Members {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn params_bytes(&self) -> usize {
        self.params_bytes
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
    pub(super) fn of_instance(&self, identity: &MemberIdentity) -> Option<&Str> {
        self.by_instance.get(identity.instance_id.as_ref()?)
    }

    pub(super) fn check(&self, identity: &MemberIdentity) -> Result<(), ErrorCode> {
        match (&identity.instance_id, self.of_instance(identity)) {
            (Some(_), Some(id)) if *id == identity.member_id => Ok(()),
            (Some(_), Some(_)) => Err(ErrorCode::FENCED_INSTANCE_ID),
            (None, _) if self.by_id.contains_key(&identity.member_id) => Ok(()),
            _ => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.supporters.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for the first of its protocols that all support. The name breaks a tie.
    pub(super) fn select_protocol(&self) -> Option<Str> {
        let mut votes = BTreeMap::<&Str, usize>::new();
        for member in self.by_id.values() {
            let choice =
                member.params.protocols.iter().find(|protocol| self.all_support(&protocol.name));
            *votes.entry(&choice?.name).or_default() += 1;
        }
        votes.into_iter().max_by_key(|&(_, votes)| votes).map(|(name, _)| name.clone())
    }

    pub(super) fn keep_alive(&mut self, id: &str, cx: &mut GroupContext<'_>) {
        if let Some(member) = self.by_id.get_mut(id) {
            member.keep_alive(cx);
        }
    }

    pub(super) fn insert(&mut self, id: Str, member: Member) {
        if let Some(instance) = &member.params.instance_id {
            self.by_instance.insert(instance.clone(), id.clone());
        }
        for name in member.params.protocol_names() {
            *self.supporters.entry(name.clone()).or_default() += 1;
        }
        self.params_bytes += member.params.size();
        self.by_id.insert(id, member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.by_id.remove(id)?;
        if let Some(instance) = &member.params.instance_id {
            self.by_instance.remove(instance);
        }
        for name in member.params.protocol_names() {
            match self.supporters.get_mut(name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.supporters.remove(name)),
            }
        }
        self.params_bytes -= member.params.size();
        Some(member)
    }
}

impl Member {
    pub(super) fn keep_alive(&mut self, cx: &mut GroupContext<'_>) {
        self.expires_at = cx.now() + millis(self.params.session_timeout_ms);
        cx.wake_by(self.expires_at);
    }

    /// What the member sent for `protocol`. Opaque to the coordinator.
    pub(super) fn metadata(&self, protocol: Option<&Str>) -> Bytes {
        let supported =
            self.params.protocols.iter().find(|supported| Some(&supported.name) == protocol);
        supported.map(|supported| supported.metadata.clone()).unwrap_or_default()
    }
}

impl JoinParams {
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
