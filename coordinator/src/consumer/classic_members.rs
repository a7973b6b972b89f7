//! Members of the classic protocol in a consumer group.
//!
//! Such a member's generation is its member epoch. It takes a step towards its target only when it
//! joins, and learns the outcome from its sync. A heartbeat tells it when to join again. Nobody
//! leads, and nothing is parked.

use std::collections::BTreeSet;

use bytes::Bytes;
use ottla_protocol::consumer_group_heartbeat::TopicPartitions;
use ottla_protocol::consumer_offsets::{ClassicMemberMetadata, ClassicProtocol};
use ottla_protocol::consumer_protocol::{
    self, ConsumerProtocolAssignment, ConsumerProtocolSubscription,
};
use ottla_protocol::join_group::JoinGroupResponse;
use ottla_protocol::sync_group::SyncGroupResponse;
use ottla_protocol::{Data, ErrorCode, Str};

use super::progress::{Progress, Stage};
use super::roster::classic_bytes;
use super::sessions::{revocation_end, session_end};
use super::subscriptions::Subscriptions;
use super::{Consumer, Partition, by_topic};
use crate::classic::new_member_id;
use crate::command::{ConsumerHeartbeat, Heartbeat, Identity, Join, Synchronize};
use crate::record::Profile;
use crate::turn::{Turn, millis};
use crate::{Refusal, Topics, limits, subscription};

pub(super) const PROTOCOL_TYPE: &str = "consumer";

impl Consumer {
    pub(crate) fn classic_join(
        &mut self,
        join: &Join,
        turn: &mut Turn<'_>,
    ) -> Result<JoinGroupResponse, Refusal> {
        let (subscription, classic) =
            read_join(join).ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        let Identity { member_id, instance_id } = &join.identity;
        self.check_classic(self.roster.of_instance(&join.identity).unwrap_or(member_id), &classic)?;
        let owned = known_partitions(&subscription.owned_partitions, turn.context.topics);
        let mut identity = join.identity.clone();
        if member_id.is_empty() {
            identity.member_id =
                new_member_id(instance_id.as_ref().unwrap_or(&join.client.id), turn);
            if instance_id.is_none() && join.can_rejoin_with_id {
                let (error_code, member_id) = (ErrorCode::MEMBER_ID_REQUIRED, identity.member_id);
                return Ok(JoinGroupResponse { error_code, member_id, ..Default::default() });
            }
        } else if instance_id.is_some() || !owned.is_empty() {
            // An unknown id may be one that was just handed out. But a member that was removed and
            // still holds partitions would go on to commit over their next owner's offsets.
            self.roster.identify(&identity)?;
        }

        let rebalance_timeout_ms = rebalance_timeout_ms(join);
        let owned =
            by_topic(owned).map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions });
        let beat = ConsumerHeartbeat {
            identity,
            client: join.client.clone(),
            rack_id: subscription.rack_id,
            rebalance_timeout_ms: Some(rebalance_timeout_ms),
            topic_names: Some(subscription.topics),
            pattern: Some(Str::EMPTY),
            owned: Some(owned.collect()),
            ..Default::default()
        };
        let generation_id = self.reconcile(&beat, Some(classic), turn)?.member_epoch;
        let member_id = beat.identity.member_id;
        self.note_request(&member_id);
        self.expect_request(&member_id, turn.now() + millis(rebalance_timeout_ms), turn);
        Ok(JoinGroupResponse {
            generation_id,
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: join.protocols.first().map(|protocol| protocol.name.clone()),
            member_id,
            ..Default::default()
        })
    }

    pub(crate) fn classic_sync(
        &mut self,
        sync: &Synchronize,
        turn: &mut Turn<'_>,
    ) -> Result<SyncGroupResponse, Refusal> {
        let id = &sync.identity.member_id;
        let (profile, protocol, progress) = self.classic_member(&sync.identity, sync.generation)?;
        if sync.protocol_type.as_ref().is_some_and(|theirs| *theirs != PROTOCOL_TYPE) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL.into());
        }
        // After a conversion it may name any of its protocols, whichever the classic group chose.
        if sync.protocol.as_ref().is_some_and(|name| spoken(profile, name).is_none()) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL.into());
        }
        let response = SyncGroupResponse {
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: Some(sync.protocol.as_ref().unwrap_or(&protocol.name).clone()),
            assignment: encode_assignment(progress, protocol, turn.context.topics),
            ..Default::default()
        };
        let session = session_end(profile, turn);
        self.keep_alive(id, session, None, turn);
        self.note_request(id);
        Ok(response)
    }

    pub(crate) fn classic_heartbeat(
        &mut self,
        beat: &Heartbeat,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        let id = &beat.identity.member_id;
        let (profile, _, progress) = self.classic_member(&beat.identity, beat.generation)?;
        let (session, rebalance_end) = (session_end(profile, turn), revocation_end(profile, turn));
        let is_free = |&partition: &Partition| {
            progress.held_since(partition).is_some() || !self.roster.is_held(partition)
        };
        let can_step = progress.epoch < self.roster.epoch()
            || match progress.stage {
                Stage::Stable => false,
                Stage::Revoking => true,
                // Each join pauses an eager member, so it comes once, for all that it waits for.
                Stage::Waiting => self.roster.target(id).into_iter().flatten().all(is_free),
            };
        self.keep_alive(id, session, None, turn);
        if can_step || self.have_topics_changed(turn.context.topics) {
            self.expect_request(id, rebalance_end, turn);
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        Ok(())
    }

    /// The protocols that all classic members speak, but for `except`. `None` if there are no such
    /// members.
    pub(super) fn shared_protocols(&self, except: Option<&Str>) -> Option<BTreeSet<&Str>> {
        let others = self.roster.profiles().filter(|(id, _)| Some(*id) != except);
        let classic = others.filter_map(|(_, profile)| profile.classic_member_metadata.as_ref());
        classic.map(protocol_names).reduce(|shared, names| &shared & &names)
    }

    /// Keeps it true that the classic members could form a classic group again.
    fn check_classic(&self, id: &Str, new: &ClassicMemberMetadata) -> Result<(), ErrorCode> {
        let (old, names) = (self.roster.classic(id), protocol_names(new));
        let others_bytes = self.roster.classic_bytes() - old.map_or(0, classic_bytes);
        if others_bytes + classic_bytes(new) > limits::CLASSIC_METADATA_BYTES {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        let is_shared = old.is_some_and(|old| protocol_names(old) == names)
            || self.shared_protocols(Some(id)).is_none_or(|shared| !shared.is_disjoint(&names));
        if is_shared { Ok(()) } else { Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL) }
    }

    /// Also gives the protocol that it prefers.
    fn classic_member(
        &self,
        identity: &Identity,
        generation: i32,
    ) -> Result<(&Profile, &ClassicProtocol, &Progress), ErrorCode> {
        let id = self.roster.identify(identity)?;
        let find = || {
            let protocol = self.roster.classic(id)?.supported_protocols.first()?;
            Some((self.roster.profile(id)?, protocol, self.roster.progress(id)?))
        };
        let found @ (_, _, progress) = find().ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if progress.epoch == generation { Ok(found) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    /// A classic heartbeat writes nothing, so it is the member's join that raises the group epoch.
    fn have_topics_changed(&mut self, topics: &dyn Topics) -> bool {
        // Which topics a pattern matches depends on its member's rights, so that member is left to it.
        if self.checked_topics == Some(topics.version())
            || self.roster.profiles().any(|(_, profile)| profile.classic_member_metadata.is_none())
        {
            return false;
        }
        let subscriptions =
            Subscriptions::resolve(self.roster.profiles(), &mut self.matches, topics);
        let has_changed = subscriptions.topics_hash() != self.roster.topics_hash();
        if !has_changed {
            self.checked_topics = Some(topics.version());
        }
        has_changed
    }
}

/// `None` if the member is not a consumer.
pub(super) fn read_join(
    join: &Join,
) -> Option<(ConsumerProtocolSubscription, ClassicMemberMetadata)> {
    let preferred = join.protocols.first().filter(|_| join.protocol_type == PROTOCOL_TYPE)?;
    let (_, subscription) = subscription::decode(&preferred.metadata)?;
    let protocols = join.protocols.iter().map(|protocol| ClassicProtocol {
        name: protocol.name.clone(),
        metadata: protocol.metadata.clone(),
    });
    let classic = ClassicMemberMetadata {
        session_timeout_ms: join.session_timeout_ms,
        supported_protocols: protocols.collect(),
    };
    Some((subscription, classic))
}

/// Leaves out topics that do not exist.
pub(super) fn known_partitions(
    named: &[consumer_protocol::TopicPartitions],
    topics: &dyn Topics,
) -> BTreeSet<Partition> {
    let mut known = BTreeSet::new();
    for consumer_protocol::TopicPartitions { topic, partitions } in named {
        let Some(topic) = topics.by_name(topic) else { continue };
        let existing = partitions.iter().filter(|index| (0..topic.partitions).contains(index));
        known.extend(existing.map(|&index| (topic.id, index)));
    }
    known
}

pub(super) fn spoken<'a>(profile: &'a Profile, name: &Str) -> Option<&'a ClassicProtocol> {
    let protocols = &profile.classic_member_metadata.as_ref()?.supported_protocols;
    protocols.iter().find(|protocol| protocol.name == *name)
}

/// In the version of the member's own subscription, which it is sure to read.
pub(super) fn encode_assignment(
    progress: &Progress,
    protocol: &ClassicProtocol,
    topics: &dyn Topics,
) -> Bytes {
    let name = |(id, partitions)| {
        let topic = Str::copy_of(topics.by_id(id)?.name);
        Some(consumer_protocol::TopicPartitions { topic, partitions })
    };
    let assigned_partitions = by_topic(progress.assigned()).filter_map(name).collect();
    let version = subscription::decode(&protocol.metadata).map_or(0, |(version, _)| version);
    ConsumerProtocolAssignment { assigned_partitions, user_data: None }
        .encode(version.clamp(0, *ConsumerProtocolAssignment::VERSIONS.end()))
        .expect("the version is known, and the names of topics are short")
}

fn protocol_names(classic: &ClassicMemberMetadata) -> BTreeSet<&Str> {
    classic.supported_protocols.iter().map(|protocol| &protocol.name).collect()
}

fn rebalance_timeout_ms(join: &Join) -> i32 {
    if join.rebalance_timeout_ms < 0 { join.session_timeout_ms } else { join.rebalance_timeout_ms }
}
