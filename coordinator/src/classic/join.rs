//! JoinGroup: who is let in, under which id, and whether that calls for a rebalance.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::join_group::{self, JoinGroupResponse};
use ottla_protocol::{ErrorCode, Str};

use super::members::{Member, Offer};
use super::{Classic, Phase};
use crate::command::Join;
use crate::turn::{Step, Turn, millis};
use crate::{Answer, Refusal, Settings, limits};

/// How long a newcomer's join stays parked. One that gave up and tried again has left it behind.
const NEWCOMER_PATIENCE: Duration = Duration::from_secs(300);
/// How much of a client's name goes into its member id.
const ID_PREFIX_BYTES: usize = 255;

/// Refuses what no group would take.
pub(crate) fn check_join(join: &Join, settings: &Settings) -> Result<(), ErrorCode> {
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

impl Classic {
    pub(crate) fn join(&mut self, join: &Join, turn: &mut Turn<'_>) -> Result<Step, Refusal> {
        let (identity, offer) = (&join.identity, offer(join));
        let known = self.members.of_instance(identity).unwrap_or(&identity.member_id).clone();
        self.check_room(&known, &offer, turn.settings)?;
        self.check_protocols(join)?;
        let is_larger =
            |member: &Member| offer.size() > member.offer.size().max(limits::MEMBER_BYTES);
        let grows = match self.members.get(&known) {
            Some(member) => is_larger(member),
            // Any other id is about to be refused as unknown.
            None => known.is_empty() || self.pending.contains_key(&known),
        };
        if grows && !turn.context.has_room_to_grow {
            return Err(Refusal::no_room_to_grow());
        }

        if identity.member_id.is_empty() {
            let id = new_member_id(identity.instance_id.as_ref().unwrap_or(&join.client.id), turn);
            if !known.is_empty() {
                return Ok(self.replace(&known, id, offer, join.can_skip_assignment, turn));
            }
            if identity.instance_id.is_none() && join.can_rejoin_with_id {
                return self.promise(id, join, turn);
            }
            return Ok(self.admit(id, offer, &join.protocol_type, turn));
        }
        if identity.instance_id.is_none() && self.pending.remove(&known).is_some() {
            return Ok(self.admit(known, offer, &join.protocol_type, turn));
        }
        self.members.check(identity)?;
        Ok(self.rejoin(known, offer, turn))
    }

    /// What a member of the present generation is told. The leader learns of the others too.
    pub(super) fn joined(&self, id: &Str) -> JoinGroupResponse {
        let describe = |(id, member): (&Str, &Member)| join_group::Member {
            member_id: id.clone(),
            group_instance_id: member.offer.instance_id.clone(),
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

    fn check_room(&self, id: &Str, offer: &Offer, settings: &Settings) -> Result<(), ErrorCode> {
        let member = self.members.get(id);
        // During a rebalance only those count who have joined: the others may never come back.
        let has_seat = match self.is_joining() {
            true => self.joins.contains_key(id) || self.joins.len() < settings.max_classic_members,
            false => member.is_some() || self.members.len() < settings.max_classic_members,
        };
        let others = self.members.offered_bytes() - member.map_or(0, |member| member.offer.size());
        let fits = others + offer.size() <= limits::CLASSIC_METADATA_BYTES;
        if has_seat && fits { Ok(()) } else { Err(ErrorCode::GROUP_MAX_SIZE_REACHED) }
    }

    /// Keeps it true that there is a protocol which all members speak.
    fn check_protocols(&self, join: &Join) -> Result<(), ErrorCode> {
        let is_shared = join.protocol_type == self.protocol_type
            && join.protocols.iter().any(|protocol| self.members.all_speak(&protocol.name));
        if is_shared || self.members.len() == 0 {
            Ok(())
        } else {
            Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)
        }
    }

    /// Has the client come back with its id. If it then loses patience and tries again, that
    /// replaces its request instead of adding a member.
    fn promise(&mut self, id: Str, join: &Join, turn: &mut Turn<'_>) -> Result<Step, Refusal> {
        if self.pending.len() >= limits::PENDING_MEMBERS {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED.into());
        }
        let lapses_at = turn.now() + millis(join.session_timeout_ms);
        self.pending.insert(id.clone(), lapses_at);
        turn.wake_by(lapses_at);
        let error_code = ErrorCode::MEMBER_ID_REQUIRED;
        Ok(answer(JoinGroupResponse { error_code, member_id: id, ..Default::default() }))
    }

    fn admit(&mut self, id: Str, offer: Offer, protocol_type: &Str, turn: &mut Turn<'_>) -> Step {
        if self.members.len() == 0 {
            (self.protocol_type, self.leader) = (protocol_type.clone(), Some(id.clone()));
        }
        if let Phase::Gathering { has_newcomer, .. } = &mut self.phase {
            *has_newcomer = true;
        }
        let expires_at = turn.now() + NEWCOMER_PATIENCE;
        turn.wake_by(expires_at);
        let assignment = Bytes::new();
        let member = Member { offer, assignment, expires_at, is_new: true, owes_sync: false };
        self.members.insert(id.clone(), member);
        self.park_join(id, turn)
    }

    fn rejoin(&mut self, id: Str, offer: Offer, turn: &mut Turn<'_>) -> Step {
        let is_unchanged =
            self.members.get(&id).is_some_and(|m| m.offer.protocols == offer.protocols);
        // Most likely its answer was lost. But a leader joins again to have the group reassigned.
        let is_retry = match self.phase {
            Phase::Syncing => is_unchanged,
            Phase::Stable => is_unchanged && !self.is_leader(&id),
            _ => false,
        };
        if is_retry {
            self.members.keep_alive(&id, turn);
            return answer(self.joined(&id));
        }
        self.update(&id, id.clone(), offer);
        self.park_join(id, turn)
    }

    /// A static member has restarted. Its old id is fenced, and it keeps its assignment.
    fn replace(
        &mut self,
        old: &Str,
        id: Str,
        offer: Offer,
        can_skip: bool,
        turn: &mut Turn<'_>,
    ) -> Step {
        self.refuse_parked(old, ErrorCode::FENCED_INSTANCE_ID, turn);
        self.update(old, id.clone(), offer);
        self.members.keep_alive(&id, turn);
        if self.is_leader(old) {
            self.leader = Some(id.clone());
        }
        // Before the group is stable, the leader may be assigning to the old id.
        if self.phase != Phase::Stable || self.members.elect_protocol() != self.protocol {
            return self.park_join(id, turn);
        }
        self.store(&BTreeMap::new(), turn);
        let joined = self.joined(&id);
        answer(match (self.is_leader(&id), can_skip) {
            (false, _) => joined,
            (true, true) => JoinGroupResponse { skip_assignment: true, ..joined },
            // A stable group would ignore its assignment, so it must not think that it leads.
            (true, false) => {
                JoinGroupResponse { leader: old.clone(), members: Vec::new(), ..joined }
            }
        })
    }

    fn update(&mut self, old: &Str, id: Str, offer: Offer) {
        let member = self.members.remove(old).expect("the caller has found the member");
        let offer = Offer { instance_id: member.offer.instance_id.clone(), ..offer };
        self.members.insert(id, Member { offer, ..member });
    }

    fn park_join(&mut self, id: Str, turn: &mut Turn<'_>) -> Step {
        if let Some(superseded) = self.joins.insert(id, turn.park()) {
            turn.answer(superseded, Err(ErrorCode::REBALANCE_IN_PROGRESS.into()));
        }
        self.rebalance(turn);
        Step::Done
    }
}

fn offer(join: &Join) -> Offer {
    Offer {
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
pub(crate) fn new_member_id(name: &str, turn: &Turn<'_>) -> Str {
    format!("{}-{}", &name[..name.floor_char_boundary(ID_PREFIX_BYTES)], turn.new_uuid()).into()
}

fn answer(response: JoinGroupResponse) -> Step {
    Step::Answer(Answer::Join(response))
}
