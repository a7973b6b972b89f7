//! JoinGroup: who is let in, under which id, and whether that calls for a rebalance.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::join_group::{self, JoinGroupResponse};
use ottla_protocol::{ErrorCode, Str};

use super::members::{JoinParams, Member};
use super::{ClassicGroup, State};
use crate::group::Settings;
use crate::group::command::{JoinGroup, Reply};
use crate::group::context::GroupContext;
use crate::runtime::{AfterCommit, millis};
use crate::{CoordinatorError, limits};

/// How long a new member's JoinGroup stays parked. Its client may have given up and joined again
/// under another id, and the group would wait for this one for ever.
const NEW_MEMBER_JOIN_TIMEOUT: Duration = Duration::from_secs(300);
/// How much of a client's name goes into its member id.
const ID_PREFIX_BYTES: usize = 255;

/// Refuses what no group would take.
pub(crate) fn check_join(join: &JoinGroup, settings: &Settings) -> Result<(), ErrorCode> {
    let allowed = settings.min_session_timeout..=settings.max_session_timeout;
    if join.session_timeout_ms < 0 || !allowed.contains(&millis(join.session_timeout_ms)) {
        Err(ErrorCode::INVALID_SESSION_TIMEOUT)
    } else if join.protocol_type.is_empty() || join.protocols.is_empty() {
        Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)
    } else if join.protocols.len() > limits::PROTOCOLS {
        Err(ErrorCode::INVALID_REQUEST)
    } else {
        Ok(())
    }
}

impl ClassicGroup {
    pub(crate) fn join(
        &mut self,
        join: &JoinGroup,
        cx: &mut GroupContext<'_>,
    ) -> Result<AfterCommit<Reply>, CoordinatorError> {
        let (identity, params) = (&join.identity, params_of(join));
        let known = self.members.of_instance(identity).unwrap_or(&identity.member_id).clone();
        self.check_room(&known, &params, cx.settings)?;
        self.check_protocols(join)?;
        let is_larger =
            |member: &Member| params.size() > member.params.size().max(limits::MEMBER_BYTES);
        let grows = match self.members.get(&known) {
            Some(member) => is_larger(member),
            // Any other id is about to be refused as unknown.
            None => known.is_empty() || self.pending.contains_key(&known),
        };
        if grows && !cx.env.has_room_to_grow {
            return Err(CoordinatorError::group_memory_full());
        }

        if identity.member_id.is_empty() {
            let id = new_member_id(identity.instance_id.as_ref().unwrap_or(&join.client.id), cx);
            if !known.is_empty() {
                return Ok(self.replace_static_member(
                    &known,
                    id,
                    params,
                    join.can_skip_assignment,
                    cx,
                ));
            }
            if identity.instance_id.is_none() && join.can_rejoin_with_id {
                return self.require_member_id(id, join, cx);
            }
            return Ok(self.add_member(id, params, &join.protocol_type, cx));
        }
        if identity.instance_id.is_none() && self.pending.remove(&known).is_some() {
            return Ok(self.add_member(known, params, &join.protocol_type, cx));
        }
        self.members.check(identity)?;
        Ok(self.rejoin(known, params, cx))
    }

    /// What a member of the present generation is told. The leader learns of the others too.
    pub(super) fn join_response(&self, id: &Str) -> JoinGroupResponse {
        let describe = |(id, member): (&Str, &Member)| join_group::Member {
            member_id: id.clone(),
            group_instance_id: member.params.instance_id.clone(),
            metadata: member.metadata(self.protocol.as_ref()),
        };
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            member_id: id.clone(),
            members: if self.is_leader(id) {
                self.members.iter().map(describe).collect()
            } else {
                Vec::new()
            },
            ..Default::default()
        }
    }

    fn check_room(
        &self,
        id: &Str,
        params: &JoinParams,
        settings: &Settings,
    ) -> Result<(), ErrorCode> {
        let member = self.members.get(id);
        // During a rebalance only those count who have joined: the others may never come back.
        let has_room = match self.is_joining() {
            true => self.joins.contains_key(id) || self.joins.len() < settings.max_classic_members,
            false => member.is_some() || self.members.len() < settings.max_classic_members,
        };
        let others = self.members.params_bytes() - member.map_or(0, |member| member.params.size());
        let fits = others + params.size() <= limits::CLASSIC_METADATA_BYTES;
        if has_room && fits { Ok(()) } else { Err(ErrorCode::GROUP_MAX_SIZE_REACHED) }
    }

    /// Refuses a member that would leave the group without a protocol that all members support.
    fn check_protocols(&self, join: &JoinGroup) -> Result<(), ErrorCode> {
        let is_shared = join.protocol_type == self.protocol_type
            && join.protocols.iter().any(|protocol| self.members.all_support(&protocol.name));
        if is_shared || self.members.len() == 0 {
            Ok(())
        } else {
            Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)
        }
    }

    /// Has the client join again with its id (KIP-394). If that request then times out, the
    /// client's retry replaces it instead of adding a member.
    fn require_member_id(
        &mut self,
        id: Str,
        join: &JoinGroup,
        cx: &mut GroupContext<'_>,
    ) -> Result<AfterCommit<Reply>, CoordinatorError> {
        if self.pending.len() >= limits::PENDING_MEMBERS {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED.into());
        }
        let expires_at = cx.now() + millis(join.session_timeout_ms);
        self.pending.insert(id.clone(), expires_at);
        cx.wake_by(expires_at);
        let error_code = ErrorCode::MEMBER_ID_REQUIRED;
        Ok(reply_with(JoinGroupResponse { error_code, member_id: id, ..Default::default() }))
    }

    fn add_member(
        &mut self,
        id: Str,
        params: JoinParams,
        protocol_type: &Str,
        cx: &mut GroupContext<'_>,
    ) -> AfterCommit<Reply> {
        if self.members.len() == 0 {
            (self.protocol_type, self.leader) = (protocol_type.clone(), Some(id.clone()));
        }
        if let State::InitialDelay { has_new_member, .. } = &mut self.state {
            *has_new_member = true;
        }
        let expires_at = cx.now() + NEW_MEMBER_JOIN_TIMEOUT;
        cx.wake_by(expires_at);
        let assignment = Bytes::new();
        let member =
            Member { params, assignment, expires_at, is_new: true, is_sync_pending: false };
        self.members.insert(id.clone(), member);
        self.park_join(id, cx)
    }

    fn rejoin(
        &mut self,
        id: Str,
        params: JoinParams,
        cx: &mut GroupContext<'_>,
    ) -> AfterCommit<Reply> {
        let is_unchanged =
            self.members.get(&id).is_some_and(|m| m.params.protocols == params.protocols);
        // Most likely the member's reply was lost. But a leader joins again to have the group
        // reassigned.
        let is_retry = match self.state {
            State::CompletingRebalance => is_unchanged,
            State::Stable => is_unchanged && !self.is_leader(&id),
            _ => false,
        };
        if is_retry {
            self.members.keep_alive(&id, cx);
            return reply_with(self.join_response(&id));
        }
        self.update(&id, id.clone(), params);
        self.park_join(id, cx)
    }

    /// A static member has restarted. Its old id is fenced, and it keeps its assignment.
    fn replace_static_member(
        &mut self,
        old: &Str,
        id: Str,
        params: JoinParams,
        can_skip: bool,
        cx: &mut GroupContext<'_>,
    ) -> AfterCommit<Reply> {
        self.refuse_parked(old, ErrorCode::FENCED_INSTANCE_ID, cx);
        self.update(old, id.clone(), params);
        self.members.keep_alive(&id, cx);
        if self.is_leader(old) {
            self.leader = Some(id.clone());
        }
        // Before the group is stable, the leader may be assigning to the old id.
        if self.state != State::Stable || self.members.select_protocol() != self.protocol {
            return self.park_join(id, cx);
        }
        self.store(&BTreeMap::new(), cx);
        let join_response = self.join_response(&id);
        reply_with(match (self.is_leader(&id), can_skip) {
            (false, _) => join_response,
            (true, true) => JoinGroupResponse { skip_assignment: true, ..join_response },
            // A stable group would ignore its assignment, so it must not think that it leads.
            (true, false) => {
                JoinGroupResponse { leader: old.clone(), members: Vec::new(), ..join_response }
            }
        })
    }

    fn update(&mut self, old: &Str, id: Str, params: JoinParams) {
        let member = self.members.remove(old).expect("the caller has found the member");
        let params = JoinParams { instance_id: member.params.instance_id.clone(), ..params };
        self.members.insert(id, Member { params, ..member });
    }

    fn park_join(&mut self, id: Str, cx: &mut GroupContext<'_>) -> AfterCommit<Reply> {
        if let Some(superseded) = self.joins.insert(id, cx.defer_reply()) {
            cx.reply(superseded, Err(ErrorCode::REBALANCE_IN_PROGRESS.into()));
        }
        self.rebalance(cx);
        AfterCommit::Nothing
    }
}

fn params_of(join: &JoinGroup) -> JoinParams {
    JoinParams {
        instance_id: join.identity.instance_id.clone(),
        client: join.client.clone(),
        session_timeout_ms: join.session_timeout_ms,
        rebalance_timeout_ms: match join.rebalance_timeout_ms {
            ..0 => join.session_timeout_ms,
            timeout_ms => timeout_ms,
        },
        protocols: join.protocols.clone(),
    }
}

/// The name, then a UUID: tools show these ids, and assignors sort by them.
pub(crate) fn new_member_id(name: &str, cx: &GroupContext<'_>) -> Str {
    format!("{}-{}", &name[..name.floor_char_boundary(ID_PREFIX_BYTES)], cx.new_uuid()).into()
}

fn reply_with(response: JoinGroupResponse) -> AfterCommit<Reply> {
    AfterCommit::Reply(Reply::JoinGroup(response))
}
