//! ConsumerGroupHeartbeat: identify the member, store its metadata, update the target assignment,
//! and reconcile the member with it.
//!
//! When nothing has changed, the cost does not depend on the size of the group.

use std::borrow::Cow;
use std::collections::BTreeSet;

use ottla_protocol::consumer_group_heartbeat::{
    Assignment, ConsumerGroupHeartbeatResponse, TopicPartitions,
};
use ottla_protocol::consumer_offsets::ClassicMemberMetadata;
use ottla_protocol::{ErrorCode, Str};

use super::current_assignment::{
    CurrentAssignment, MemberState, OwnedPartitions, STATIC_LEAVE_EPOCH,
};
use super::sessions::{revocation_end, session_end};
use super::stored::{StoredState, member_bytes};
use super::subscriptions::{Subscriptions, pattern_of, subscribe_alike};
use super::target_assignment::{ASSIGNORS, target_record, write_target};
use super::{ConsumerGroup, GroupSize, Partition, by_topic, write_epoch, write_member_tombstones};
use crate::group::command::ConsumerHeartbeat;
use crate::group::context::GroupContext;
use crate::group::record::{ConsumerRecord, MemberMetadata};
use crate::{CoordinatorError, Pattern, limits};

pub(crate) const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;

/// The member that has sent a heartbeat.
struct Requester {
    id: Str,
    /// The id under which the member is stored. It differs from `id` for a static member that has
    /// restarted.
    known_as: Str,
}

/// A new target: its epoch, and the requester's partitions.
type NewTarget = (i32, BTreeSet<Partition>);

/// Refuses what no group would take.
pub(crate) fn check_heartbeat(beat: &ConsumerHeartbeat) -> Result<(), CoordinatorError> {
    let is_blank = |text: &Option<Str>| text.as_ref().is_some_and(|text| text.trim().is_empty());
    let names = beat.topic_names.iter().flatten();
    let message = match beat.epoch {
        ..STATIC_LEAVE_EPOCH => "The member epoch is invalid.",
        _ if is_blank(&beat.identity.instance_id) => "The instance id is empty.",
        _ if is_blank(&beat.rack_id) => "The rack id is empty.",
        _ if names.map(|name| name.len()).sum::<usize>() > limits::SUBSCRIPTION_BYTES => {
            "The names of the subscribed topics come to more than 1 MiB."
        }
        STATIC_LEAVE_EPOCH if beat.identity.instance_id.is_none() => {
            "Only a static member can leave for a while."
        }
        JOIN_EPOCH if beat.rebalance_timeout_ms.is_none() => {
            "A member must join with a rebalance timeout."
        }
        JOIN_EPOCH if beat.owned.as_ref().is_none_or(|owned| !owned.is_empty()) => {
            "A member must join with an empty list of partitions."
        }
        JOIN_EPOCH if beat.topic_names.is_none() && beat.pattern.is_none() => {
            "A member must join with topic names or a regular expression."
        }
        _ => return check_assignor(beat.assignor.as_deref()),
    };
    Err(CoordinatorError::new(ErrorCode::INVALID_REQUEST, message))
}

fn check_assignor(wanted: Option<&str>) -> Result<(), CoordinatorError> {
    let names = ASSIGNORS.map(|(name, _)| name);
    if wanted.is_none_or(|wanted| names.contains(&wanted)) {
        return Ok(());
    }
    let message = format!("There is no such assignor. There are: {}.", names.join(", "));
    Err(CoordinatorError::new(ErrorCode::UNSUPPORTED_ASSIGNOR, message))
}

impl ConsumerGroup {
    pub(crate) fn heartbeat(
        &mut self,
        beat: &ConsumerHeartbeat,
        cx: &mut GroupContext<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, CoordinatorError> {
        self.reconcile(beat, None, cx)
    }

    /// A heartbeat, or with `classic` the join of a classic member in the form of one.
    pub(super) fn reconcile(
        &mut self,
        beat: &ConsumerHeartbeat,
        classic: Option<ClassicMemberMetadata>,
        cx: &mut GroupContext<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, CoordinatorError> {
        let requester = match beat.epoch {
            STATIC_LEAVE_EPOCH | LEAVE_EPOCH => return self.leave(beat, cx),
            JOIN_EPOCH => self.admit_member(beat, classic.is_some(), cx)?,
            _ => self.check_member(beat)?,
        };
        if requester.known_as != requester.id {
            write_member_tombstones(&requester.known_as, cx);
        }
        let metadata = self.update_member(&requester, beat, classic, cx)?;
        if let Some(topic_filter) = &beat.topic_filter {
            let current = metadata.as_ref().or(self.stored.member(&requester.known_as));
            if self.matches.adopt_filter(topic_filter, current.and_then(pattern_of).is_some()) {
                self.checked_topics = None;
            }
        }
        let new_target = self.update_target(&requester, metadata.as_ref(), cx)?;
        let (before, next) = self.advance_member(&requester, beat, new_target, cx);

        let current = next.as_ref().unwrap_or(&before);
        // A member sends all its fields again when it has missed a reply.
        let is_in_doubt = beat.epoch != before.epoch
            || (beat.rebalance_timeout_ms.is_some() && beat.owned.is_some());
        let has_changed = next.as_ref().is_some_and(|next| !next.assigned().eq(before.assigned()));
        let response = ConsumerGroupHeartbeatResponse {
            member_id: Some(requester.id.clone()),
            member_epoch: current.epoch,
            heartbeat_interval_ms: (cx.consumer_heartbeat_interval().as_millis())
                .try_into()
                .unwrap_or(i32::MAX),
            assignment: (is_in_doubt || has_changed).then(|| assignment(current)),
            ..Default::default()
        };
        let metadata = metadata.as_ref().or(self.stored.member(&requester.known_as));
        let begins_revoking =
            next.is_some_and(|next| next.state == MemberState::UnrevokedPartitions);
        let metadata = metadata.expect("the requester is a member, or has just been made one");
        let revocation = begins_revoking.then(|| revocation_end(metadata, cx));
        let session = session_end(metadata, cx);
        self.keep_alive(&requester.id, session, revocation, cx);
        Ok(response)
    }

    fn leave(
        &mut self,
        beat: &ConsumerHeartbeat,
        cx: &mut GroupContext<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, CoordinatorError> {
        let id = self.stored.identify(&beat.identity)?;
        match self.stored.current_assignment(id) {
            Some(current) if beat.epoch == STATIC_LEAVE_EPOCH => {
                cx.write(ConsumerRecord::CurrentAssignment(
                    id.clone(),
                    Some(current.after_static_leave().to_value()),
                ));
            }
            _ => self.fence_members(&[id.clone()].into(), cx),
        }
        let member_id = Some(id.clone());
        Ok(ConsumerGroupHeartbeatResponse {
            member_id,
            member_epoch: beat.epoch,
            ..Default::default()
        })
    }

    /// A member that the group knows may join again: it was fenced, or missed its first reply.
    fn admit_member(
        &self,
        beat: &ConsumerHeartbeat,
        is_classic: bool,
        cx: &GroupContext<'_>,
    ) -> Result<Requester, CoordinatorError> {
        let id = match &beat.identity.member_id {
            id if id.is_empty() => cx.new_uuid().into(),
            id => id.clone(),
        };
        let known_as = self.stored.of_instance(&beat.identity).unwrap_or(&id).clone();
        let most = cx.settings.max_consumer_members;
        // In the classic protocol a static member does not say that it leaves, and is just
        // replaced.
        let may_replace = is_classic || self.stored.classic(&known_as).is_some();
        match self.stored.current_assignment(&known_as) {
            Some(current)
                if known_as != id && current.epoch != STATIC_LEAVE_EPOCH && !may_replace =>
            {
                let message = "Another member has this instance id, and has not left.";
                Err(CoordinatorError::new(ErrorCode::UNRELEASED_INSTANCE_ID, message))
            }
            None if self.member_count() >= most => {
                let message = format_args!("The group has its maximum of {most} members.");
                Err(CoordinatorError::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message))
            }
            _ => Ok(Requester { id, known_as }),
        }
    }

    fn check_member(&self, beat: &ConsumerHeartbeat) -> Result<Requester, CoordinatorError> {
        let id = self.stored.identify(&beat.identity)?;
        let owned = OwnedPartitions(beat.owned.as_deref());
        let current = self.stored.current_assignment(id);
        if !current.is_some_and(|current| current.accepts(beat.epoch, owned)) {
            let message = "The member's epoch is not the group's. \
                           It must give up its partitions and join again.";
            return Err(CoordinatorError::new(ErrorCode::FENCED_MEMBER_EPOCH, message));
        }
        Ok(Requester { id: id.clone(), known_as: id.clone() })
    }

    /// Writes the requester's metadata and returns it, if the log lacks it.
    fn update_member(
        &self,
        requester: &Requester,
        beat: &ConsumerHeartbeat,
        classic_member_metadata: Option<ClassicMemberMetadata>,
        cx: &mut GroupContext<'_>,
    ) -> Result<Option<MemberMetadata>, CoordinatorError> {
        let before = self.stored.member(&requester.known_as);
        let kept = |field: fn(&MemberMetadata) -> &Option<Str>| {
            before.and_then(|before| field(before).clone())
        };
        let mut metadata = MemberMetadata {
            instance_id: beat.identity.instance_id.clone().or_else(|| kept(|p| &p.instance_id)),
            rack_id: beat.rack_id.clone().or_else(|| kept(|p| &p.rack_id)),
            client_id: beat.client.id.clone(),
            client_host: beat.client.host.clone(),
            subscribed_topic_names: match &beat.topic_names {
                Some(names) => BTreeSet::from_iter(names).into_iter().cloned().collect(),
                None => {
                    before.map(|before| before.subscribed_topic_names.clone()).unwrap_or_default()
                }
            },
            subscribed_topic_regex: beat
                .pattern
                .clone()
                .or_else(|| kept(|p| &p.subscribed_topic_regex)),
            rebalance_timeout_ms: (beat.rebalance_timeout_ms)
                .unwrap_or(before.map_or(-1, |before| before.rebalance_timeout_ms)),
            server_assignor: beat.assignor.clone().or_else(|| kept(|p| &p.server_assignor)),
            classic_member_metadata,
        };
        // Tools expect an empty pattern where there is none.
        metadata.subscribed_topic_regex.get_or_insert_default();
        if before == Some(&metadata) && requester.known_as == requester.id {
            return Ok(None);
        }
        let size = member_bytes(&requester.id, &metadata);
        if !cx.env.has_room_to_grow
            && before.is_none_or(|before| size > member_bytes(&requester.known_as, before))
        {
            return Err(CoordinatorError::group_memory_full());
        }
        if let Some(pattern) =
            pattern_of(&metadata).filter(|&new| before.and_then(pattern_of) != Some(new))
        {
            self.check_pattern(pattern, requester, cx)?;
        }
        cx.write(ConsumerRecord::MemberMetadata(requester.id.clone(), Some(metadata.clone())));
        Ok(Some(metadata))
    }

    /// Checks a pattern that the requester did not have before.
    fn check_pattern(
        &self,
        pattern: &Str,
        requester: &Requester,
        cx: &GroupContext<'_>,
    ) -> Result<(), CoordinatorError> {
        let others = self.stored.members().filter(|(id, _)| **id != requester.known_as);
        let in_use: BTreeSet<_> = others.filter_map(|(_, metadata)| pattern_of(metadata)).collect();
        if in_use.contains(pattern) {
            Ok(())
        } else if in_use.len() >= limits::PATTERNS {
            let message = format_args!(
                "The group has its maximum of {} different regular expressions.",
                limits::PATTERNS
            );
            Err(CoordinatorError::new(ErrorCode::INVALID_REGULAR_EXPRESSION, message))
        } else if !cx.env.has_room_to_grow {
            Err(CoordinatorError::group_memory_full())
        } else {
            Pattern::compile(pattern).map(drop)
        }
    }

    /// Raises the group epoch if what the assignor sees has changed, and assigns if the target
    /// lags.
    fn update_target(
        &mut self,
        requester: &Requester,
        new_metadata: Option<&MemberMetadata>,
        cx: &mut GroupContext<'_>,
    ) -> Result<Option<NewTarget>, CoordinatorError> {
        let newcomer = new_metadata.filter(|_| self.stored.member(&requester.known_as).is_none());
        if newcomer.is_some_and(|newcomer| self.defer_target(newcomer, cx)) {
            return Ok(None);
        }
        let (stored, topics) = (&self.stored, cx.env.topics);
        let old_metadata = stored.member(&requester.known_as);
        let has_changed = new_metadata.is_some_and(|new| {
            !old_metadata.is_some_and(|old| {
                subscribe_alike(old, new) && old.server_assignor == new.server_assignor
            })
        });
        let is_lagging = stored.target_epoch() < stored.epoch();
        if !has_changed && !is_lagging && self.checked_topics == Some(topics.version()) {
            return Ok(None);
        }

        let others =
            stored.members().filter(|(id, _)| **id != requester.id && **id != requester.known_as);
        let members =
            others.chain(new_metadata.or(old_metadata).map(|metadata| (&requester.id, metadata)));
        let subscriptions = Subscriptions::resolve(members, &mut self.matches, topics);
        let mut epoch = stored.epoch();
        if has_changed || subscriptions.topics_hash() != stored.topics_hash() {
            epoch += 1;
            write_epoch(epoch, subscriptions.topics_hash(), cx);
        } else {
            // Only here: the log may refuse a new epoch, and the topics must then be checked again.
            self.checked_topics = Some(topics.version());
        }
        if epoch == stored.target_epoch() {
            return Ok(None);
        }
        check_size(&subscriptions, stored, cx)?;
        self.size = Some(GroupSize {
            epoch,
            topics_version: topics.version(),
            subscriptions: subscriptions.size(),
            partitions: subscriptions.partition_count(),
        });
        let before =
            |id: &Str| stored.target(if *id == requester.id { &requester.known_as } else { id });
        let assignment = write_target(epoch, &subscriptions, before, cx);
        Ok(Some((epoch, assignment.of(&requester.id).iter().copied().collect())))
    }

    /// Raises the group epoch and leaves the target lagging, if others wait behind a newcomer that
    /// reads what they do. The assignor takes time that follows the group's size, and a burst of
    /// joins then shares one run of it.
    ///
    /// That delays nobody while all partitions are held: the newcomer can be given none before a
    /// holder's next heartbeat, and that one finds the target lagging.
    fn defer_target(&mut self, newcomer: &MemberMetadata, cx: &mut GroupContext<'_>) -> bool {
        let (stored, Some(size)) = (&self.stored, &mut self.size) else { return false };
        let subscriptions = size.subscriptions + newcomer.subscribed_topic_names.len();
        let defers = cx.has_backlog
            && (size.epoch, size.topics_version) == (stored.epoch(), cx.env.topics.version())
            && stored.target_epoch() > JOIN_EPOCH
            && stored.held_partitions() >= size.partitions
            && subscriptions <= limits::SUBSCRIBED_TOPICS
            && newcomer.classic_member_metadata.is_none()
            && pattern_of(newcomer).is_none()
            && stored.members().next().is_some_and(|(_, other)| subscribe_alike(other, newcomer));
        if defers {
            (size.epoch, size.subscriptions) = (size.epoch + 1, subscriptions);
            write_epoch(size.epoch, stored.topics_hash(), cx);
        }
        defers
    }

    /// Gives the requester's current assignment, and the next one if this has written one.
    fn advance_member(
        &self,
        requester: &Requester,
        beat: &ConsumerHeartbeat,
        new_target: Option<NewTarget>,
        cx: &mut GroupContext<'_>,
    ) -> (Cow<'_, CurrentAssignment>, Option<CurrentAssignment>) {
        let (target_epoch, target) = match new_target {
            Some((epoch, assignment)) => (epoch, Cow::Owned(assignment)),
            None => {
                (self.stored.target_epoch(), or_default(self.stored.target(&requester.known_as)))
            }
        };
        if requester.known_as != requester.id {
            cx.write(target_record(&requester.id, target.iter().copied()));
        }
        let mut before = or_default(self.stored.current_assignment(&requester.known_as));
        if requester.known_as != requester.id {
            before = Cow::Owned(before.after_static_leave());
        }
        // A static member that has restarted holds nothing yet, whatever it says.
        let owned = OwnedPartitions(if before.epoch == STATIC_LEAVE_EPOCH {
            Some(&[])
        } else {
            beat.owned.as_deref()
        });
        let next = before
            .advance(target_epoch, &target, owned, |partition| self.stored.is_held(partition));
        if let Some(next) = &next {
            cx.write(ConsumerRecord::CurrentAssignment(
                requester.id.clone(),
                Some(next.to_value()),
            ));
        }
        (before, next)
    }
}

/// Refuses to assign more than the assignor, or the node, has room for.
fn check_size(
    subscriptions: &Subscriptions<'_>,
    stored: &StoredState,
    cx: &GroupContext<'_>,
) -> Result<(), CoordinatorError> {
    if subscriptions.size() > limits::SUBSCRIBED_TOPICS {
        let message = format_args!(
            "The group's members together may have {} subscriptions to topics.",
            limits::SUBSCRIBED_TOPICS
        );
        return Err(CoordinatorError::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message));
    }
    // Sharing out what a member has left behind is no growth.
    let grows = subscriptions.topics_hash() != stored.topics_hash()
        && subscriptions.partition_count() > stored.targeted_partitions();
    if grows && !cx.env.has_room_to_grow {
        Err(CoordinatorError::group_memory_full())
    } else {
        Ok(())
    }
}

fn or_default<T: Clone + Default>(value: Option<&T>) -> Cow<'_, T> {
    value.map(Cow::Borrowed).unwrap_or_default()
}

fn assignment(current: &CurrentAssignment) -> Assignment {
    let topics = by_topic(current.assigned());
    let topics = topics.map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions });
    Assignment { topic_partitions: topics.collect() }
}
