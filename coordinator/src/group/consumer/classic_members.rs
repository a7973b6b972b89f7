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

use super::current_assignment::{CurrentAssignment, MemberState};
use super::sessions::{revocation_end, session_end};
use super::stored::classic_bytes;
use super::subscriptions::Subscriptions;
use super::{ConsumerGroup, Partition, by_topic};
use crate::group::classic::new_member_id;
use crate::group::command::{ConsumerHeartbeat, Heartbeat, JoinGroup, MemberIdentity, SyncGroup};
use crate::group::context::GroupContext;
use crate::group::record::MemberMetadata;
use crate::group::subscription;
use crate::runtime::{Topics, millis};
use crate::{CoordinatorError, limits};

pub(super) const PROTOCOL_TYPE: &str = "consumer";

impl ConsumerGroup {
    pub(crate) fn classic_join(
        &mut self,
        join: &JoinGroup,
        cx: &mut GroupContext<'_>,
    ) -> Result<JoinGroupResponse, CoordinatorError> {
        let (subscription, classic) =
            read_join(join).ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        let MemberIdentity { member_id, instance_id } = &join.identity;
        self.check_classic(self.stored.of_instance(&join.identity).unwrap_or(member_id), &classic)?;
        let owned = known_partitions(&subscription.owned_partitions, cx.env.topics);
        let mut identity = join.identity.clone();
        if member_id.is_empty() {
            identity.member_id = new_member_id(instance_id.as_ref().unwrap_or(&join.client.id), cx);
            if instance_id.is_none() && join.can_rejoin_with_id {
                let (error_code, member_id) = (ErrorCode::MEMBER_ID_REQUIRED, identity.member_id);
                return Ok(JoinGroupResponse { error_code, member_id, ..Default::default() });
            }
        } else if instance_id.is_some() || !owned.is_empty() {
            // An unknown id may be one that was just handed out. But a member that was removed and
            // still holds partitions would go on to commit over their next owner's offsets.
            self.stored.identify(&identity)?;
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
        let generation_id = self.reconcile(&beat, Some(classic), cx)?.member_epoch;
        let member_id = beat.identity.member_id;
        self.clear_expected_request(&member_id);
        self.expect_request(&member_id, cx.now() + millis(rebalance_timeout_ms), cx);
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
        sync: &SyncGroup,
        cx: &mut GroupContext<'_>,
    ) -> Result<SyncGroupResponse, CoordinatorError> {
        let id = &sync.identity.member_id;
        let (metadata, protocol, current) = self.classic_member(&sync.identity, sync.generation)?;
        if sync.protocol_type.as_ref().is_some_and(|theirs| *theirs != PROTOCOL_TYPE) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL.into());
        }
        // After a conversion it may name any of its protocols, whichever the classic group chose.
        if sync.protocol.as_ref().is_some_and(|name| supported_protocol(metadata, name).is_none()) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL.into());
        }
        let response = SyncGroupResponse {
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: Some(sync.protocol.as_ref().unwrap_or(&protocol.name).clone()),
            assignment: encode_assignment(current, protocol, cx.env.topics),
            ..Default::default()
        };
        let session = session_end(metadata, cx);
        self.keep_alive(id, session, None, cx);
        self.clear_expected_request(id);
        Ok(response)
    }

    pub(crate) fn classic_heartbeat(
        &mut self,
        beat: &Heartbeat,
        cx: &mut GroupContext<'_>,
    ) -> Result<(), ErrorCode> {
        let id = &beat.identity.member_id;
        let (metadata, _, current) = self.classic_member(&beat.identity, beat.generation)?;
        let (session, rebalance_end) = (session_end(metadata, cx), revocation_end(metadata, cx));
        let is_free = |&partition: &Partition| {
            current.held_since(partition).is_some() || !self.stored.is_held(partition)
        };
        let can_step = current.epoch < self.stored.epoch()
            || match current.state {
                MemberState::Stable => false,
                MemberState::UnrevokedPartitions => true,
                // Each join pauses an eager member, so it comes once, for all that it waits for.
                MemberState::UnreleasedPartitions => {
                    self.stored.target(id).into_iter().flatten().all(is_free)
                }
            };
        self.keep_alive(id, session, None, cx);
        if can_step || self.have_topics_changed(cx.env.topics) {
            self.expect_request(id, rebalance_end, cx);
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        Ok(())
    }

    /// The protocols that all classic members support, but for `except`. `None` if there are no
    /// such members.
    pub(super) fn shared_protocols(&self, except: Option<&Str>) -> Option<BTreeSet<&Str>> {
        let others = self.stored.members().filter(|(id, _)| Some(*id) != except);
        let classic = others.filter_map(|(_, metadata)| metadata.classic_member_metadata.as_ref());
        classic.map(protocol_names).reduce(|shared, names| &shared & &names)
    }

    /// Refuses a member with which the classic members could not be downgraded to a classic group.
    fn check_classic(&self, id: &Str, new: &ClassicMemberMetadata) -> Result<(), ErrorCode> {
        let (old, names) = (self.stored.classic(id), protocol_names(new));
        let others_bytes = self.stored.classic_bytes() - old.map_or(0, classic_bytes);
        if others_bytes + classic_bytes(new) > limits::CLASSIC_METADATA_BYTES {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        let is_shared = old.is_some_and(|old| protocol_names(old) == names)
            || self.shared_protocols(Some(id)).is_none_or(|shared| !shared.is_disjoint(&names));
        if is_shared { Ok(()) } else { Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL) }
    }

    /// Checks a classic member's identity and generation. Also gives its preferred protocol.
    fn classic_member(
        &self,
        identity: &MemberIdentity,
        generation: i32,
    ) -> Result<(&MemberMetadata, &ClassicProtocol, &CurrentAssignment), ErrorCode> {
        let id = self.stored.identify(identity)?;
        let find = || {
            let protocol = self.stored.classic(id)?.supported_protocols.first()?;
            Some((self.stored.member(id)?, protocol, self.stored.current_assignment(id)?))
        };
        let found @ (_, _, current) = find().ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        if current.epoch == generation { Ok(found) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    /// A classic heartbeat writes nothing, so it is the member's join that raises the group epoch.
    fn have_topics_changed(&mut self, topics: &dyn Topics) -> bool {
        // Which topics a pattern matches depends on its member's rights, so that member is left to
        // it.
        if self.checked_topics == Some(topics.version())
            || self.stored.members().any(|(_, metadata)| metadata.classic_member_metadata.is_none())
        {
            return false;
        }
        let subscriptions =
            Subscriptions::resolve(self.stored.members(), &mut self.matches, topics);
        let has_changed = subscriptions.topics_hash() != self.stored.topics_hash();
        if !has_changed {
            self.checked_topics = Some(topics.version());
        }
        has_changed
    }
}

/// `None` if the member is not a consumer.
pub(super) fn read_join(
    join: &JoinGroup,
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

pub(super) fn supported_protocol<'a>(
    metadata: &'a MemberMetadata,
    name: &Str,
) -> Option<&'a ClassicProtocol> {
    let protocols = &metadata.classic_member_metadata.as_ref()?.supported_protocols;
    protocols.iter().find(|protocol| protocol.name == *name)
}

/// In the version of the member's own subscription, which it is sure to read.
pub(super) fn encode_assignment(
    current: &CurrentAssignment,
    protocol: &ClassicProtocol,
    topics: &dyn Topics,
) -> Bytes {
    let name = |(id, partitions)| {
        let topic = Str::copy_of(topics.by_id(id)?.name);
        Some(consumer_protocol::TopicPartitions { topic, partitions })
    };
    let assigned_partitions = by_topic(current.assigned()).filter_map(name).collect();
    let version = subscription::decode(&protocol.metadata).map_or(0, |(version, _)| version);
    ConsumerProtocolAssignment { assigned_partitions, user_data: None }
        .encode(version.clamp(0, *ConsumerProtocolAssignment::VERSIONS.end()))
        .expect("the version is known, and the names of topics are short")
}

fn protocol_names(classic: &ClassicMemberMetadata) -> BTreeSet<&Str> {
    classic.supported_protocols.iter().map(|protocol| &protocol.name).collect()
}

fn rebalance_timeout_ms(join: &JoinGroup) -> i32 {
    if join.rebalance_timeout_ms < 0 { join.session_timeout_ms } else { join.rebalance_timeout_ms }
}
