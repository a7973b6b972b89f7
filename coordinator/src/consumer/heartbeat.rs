//! ConsumerGroupHeartbeat: identify the member, note what it says, update the target, take a step.
//!
//! When nothing has changed, the cost does not depend on the size of the group.

use std::borrow::Cow;
use std::collections::BTreeSet;

use ottla_protocol::consumer_group_heartbeat::{
    Assignment, ConsumerGroupHeartbeatResponse, TopicPartitions,
};
use ottla_protocol::consumer_offsets::ClassicMemberMetadata;
use ottla_protocol::{ErrorCode, Str};

use super::progress::{AWAY, Progress, Report, Stage};
use super::roster::{Roster, member_bytes};
use super::sessions::{revocation_end, session_end};
use super::subscriptions::{Subscriptions, pattern_of, subscribe_alike};
use super::target::{ASSIGNORS, share_record, write_target};
use super::{Consumer, Partition, by_topic, write_epoch, write_member_tombstones};
use crate::command::ConsumerHeartbeat;
use crate::record::{ConsumerRecord, Profile};
use crate::turn::Turn;
use crate::{Pattern, Refusal, limits};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

/// Who has sent a heartbeat.
struct Sender {
    id: Str,
    /// The id under which the roster knows it. Another one for a static member that has restarted.
    known_as: Str,
}

/// A new target: its epoch, and the sender's share.
type Retarget = (i32, BTreeSet<Partition>);

/// Refuses what no group would take.
pub(crate) fn check_heartbeat(beat: &ConsumerHeartbeat) -> Result<(), Refusal> {
    let is_blank = |text: &Option<Str>| text.as_ref().is_some_and(|text| text.trim().is_empty());
    let names = beat.topic_names.iter().flatten();
    let flaw = match beat.epoch {
        ..AWAY => "The member epoch is invalid.",
        _ if is_blank(&beat.identity.instance_id) => "The instance id is empty.",
        _ if is_blank(&beat.rack_id) => "The rack id is empty.",
        _ if names.map(|name| name.len()).sum::<usize>() > limits::SUBSCRIPTION_BYTES => {
            "The names of the subscribed topics come to more than 1 MiB."
        }
        AWAY if beat.identity.instance_id.is_none() => {
            "Only a static member can leave for a while."
        }
        JOINING if beat.rebalance_timeout_ms.is_none() => {
            "A member must join with a rebalance timeout."
        }
        JOINING if beat.owned.as_ref().is_none_or(|owned| !owned.is_empty()) => {
            "A member must join with an empty list of partitions."
        }
        JOINING if beat.topic_names.is_none() && beat.pattern.is_none() => {
            "A member must join with topic names or a regular expression."
        }
        _ => return check_assignor(beat.assignor.as_deref()),
    };
    Err(Refusal::new(ErrorCode::INVALID_REQUEST, flaw))
}

fn check_assignor(wanted: Option<&str>) -> Result<(), Refusal> {
    let names = ASSIGNORS.map(|(name, _)| name);
    if wanted.is_none_or(|wanted| names.contains(&wanted)) {
        return Ok(());
    }
    let message = format!("There is no such assignor. There are: {}.", names.join(", "));
    Err(Refusal::new(ErrorCode::UNSUPPORTED_ASSIGNOR, message))
}

impl Consumer {
    pub(crate) fn heartbeat(
        &mut self,
        beat: &ConsumerHeartbeat,
        turn: &mut Turn<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        self.reconcile(beat, None, turn)
    }

    /// A heartbeat, or with `classic` the join of a classic member in the form of one.
    pub(super) fn reconcile(
        &mut self,
        beat: &ConsumerHeartbeat,
        classic: Option<ClassicMemberMetadata>,
        turn: &mut Turn<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let sender = match beat.epoch {
            AWAY | LEAVING => return self.leave(beat, turn),
            JOINING => self.admit(beat, classic.is_some(), turn)?,
            _ => self.recognize(beat)?,
        };
        if sender.known_as != sender.id {
            write_member_tombstones(&sender.known_as, turn);
        }
        let profile = self.update_profile(&sender, beat, classic, turn)?;
        if let Some(topic_filter) = &beat.topic_filter {
            let current = profile.as_ref().or(self.roster.profile(&sender.known_as));
            if self.matches.adopt(topic_filter, current.and_then(pattern_of).is_some()) {
                self.checked_topics = None;
            }
        }
        let retarget = self.update_target(&sender, profile.as_ref(), turn)?;
        let (before, step) = self.take_step(&sender, beat, retarget, turn);

        let progress = step.as_ref().unwrap_or(&before);
        // A member repeats everything when it has missed an answer.
        let is_in_doubt = beat.epoch != before.epoch
            || (beat.rebalance_timeout_ms.is_some() && beat.owned.is_some());
        let is_news = step.as_ref().is_some_and(|step| !step.assigned().eq(before.assigned()));
        let response = ConsumerGroupHeartbeatResponse {
            member_id: Some(sender.id.clone()),
            member_epoch: progress.epoch,
            heartbeat_interval_ms: (turn.consumer_heartbeat_interval().as_millis())
                .try_into()
                .unwrap_or(i32::MAX),
            assignment: (is_in_doubt || is_news).then(|| assignment(progress)),
            ..Default::default()
        };
        let profile = profile.as_ref().or(self.roster.profile(&sender.known_as));
        let begins_revoking = step.is_some_and(|step| step.stage == Stage::Revoking);
        let profile = profile.expect("the sender is a member, or has just been made one");
        let revocation = begins_revoking.then(|| revocation_end(profile, turn));
        let session = session_end(profile, turn);
        self.keep_alive(&sender.id, session, revocation, turn);
        Ok(response)
    }

    fn leave(
        &mut self,
        beat: &ConsumerHeartbeat,
        turn: &mut Turn<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let id = self.roster.identify(&beat.identity)?;
        match self.roster.progress(id) {
            Some(progress) if beat.epoch == AWAY => {
                turn.write(ConsumerRecord::Progress(id.clone(), Some(progress.away().to_value())));
            }
            _ => self.expel(&[id.clone()].into(), turn),
        }
        let member_id = Some(id.clone());
        Ok(ConsumerGroupHeartbeatResponse {
            member_id,
            member_epoch: beat.epoch,
            ..Default::default()
        })
    }

    /// A member that the group knows may join again: it was fenced, or missed its first answer.
    fn admit(
        &self,
        beat: &ConsumerHeartbeat,
        is_classic: bool,
        turn: &Turn<'_>,
    ) -> Result<Sender, Refusal> {
        let id = match &beat.identity.member_id {
            id if id.is_empty() => turn.new_uuid().into(),
            id => id.clone(),
        };
        let known_as = self.roster.of_instance(&beat.identity).unwrap_or(&id).clone();
        let most = turn.settings.max_consumer_members;
        // In the classic protocol a static member does not say that it leaves, and is just replaced.
        let may_replace = is_classic || self.roster.classic(&known_as).is_some();
        match self.roster.progress(&known_as) {
            Some(progress) if known_as != id && progress.epoch != AWAY && !may_replace => {
                let message = "Another member has this instance id, and has not left.";
                Err(Refusal::new(ErrorCode::UNRELEASED_INSTANCE_ID, message))
            }
            None if self.member_count() >= most => {
                let message = format_args!("The group has its maximum of {most} members.");
                Err(Refusal::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message))
            }
            _ => Ok(Sender { id, known_as }),
        }
    }

    fn recognize(&self, beat: &ConsumerHeartbeat) -> Result<Sender, Refusal> {
        let id = self.roster.identify(&beat.identity)?;
        let report = Report(beat.owned.as_deref());
        if !self.roster.progress(id).is_some_and(|progress| progress.accepts(beat.epoch, report)) {
            let message = "The member's epoch is not the group's. It must give up its partitions and join again.";
            return Err(Refusal::new(ErrorCode::FENCED_MEMBER_EPOCH, message));
        }
        Ok(Sender { id: id.clone(), known_as: id.clone() })
    }

    /// Writes the sender's profile and returns it, if the log lacks it.
    fn update_profile(
        &self,
        sender: &Sender,
        beat: &ConsumerHeartbeat,
        classic_member_metadata: Option<ClassicMemberMetadata>,
        turn: &mut Turn<'_>,
    ) -> Result<Option<Profile>, Refusal> {
        let before = self.roster.profile(&sender.known_as);
        let kept =
            |field: fn(&Profile) -> &Option<Str>| before.and_then(|before| field(before).clone());
        let mut profile = Profile {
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
        profile.subscribed_topic_regex.get_or_insert_default();
        if before == Some(&profile) && sender.known_as == sender.id {
            return Ok(None);
        }
        let size = member_bytes(&sender.id, &profile);
        if !turn.context.has_room_to_grow
            && before.is_none_or(|before| size > member_bytes(&sender.known_as, before))
        {
            return Err(Refusal::no_room_to_grow());
        }
        if let Some(pattern) =
            pattern_of(&profile).filter(|&new| before.and_then(pattern_of) != Some(new))
        {
            self.check_pattern(pattern, sender, turn)?;
        }
        turn.write(ConsumerRecord::Profile(sender.id.clone(), Some(profile.clone())));
        Ok(Some(profile))
    }

    /// For a pattern that the sender did not have before.
    fn check_pattern(
        &self,
        pattern: &Str,
        sender: &Sender,
        turn: &Turn<'_>,
    ) -> Result<(), Refusal> {
        let others = self.roster.profiles().filter(|(id, _)| **id != sender.known_as);
        let in_use: BTreeSet<_> = others.filter_map(|(_, profile)| pattern_of(profile)).collect();
        if in_use.contains(pattern) {
            Ok(())
        } else if in_use.len() >= limits::PATTERNS {
            let message = format_args!(
                "The group has its maximum of {} different regular expressions.",
                limits::PATTERNS
            );
            Err(Refusal::new(ErrorCode::INVALID_REGULAR_EXPRESSION, message))
        } else if !turn.context.has_room_to_grow {
            Err(Refusal::no_room_to_grow())
        } else {
            Pattern::compile(pattern).map(drop)
        }
    }

    /// Raises the group epoch if what the assignor sees has changed, and assigns if the target lags.
    fn update_target(
        &mut self,
        sender: &Sender,
        new_profile: Option<&Profile>,
        turn: &mut Turn<'_>,
    ) -> Result<Option<Retarget>, Refusal> {
        let (roster, topics) = (&self.roster, turn.context.topics);
        let old_profile = roster.profile(&sender.known_as);
        let has_changed = new_profile.is_some_and(|new| {
            !old_profile.is_some_and(|old| {
                subscribe_alike(old, new) && old.server_assignor == new.server_assignor
            })
        });
        let is_lagging = roster.target_epoch() < roster.epoch();
        if !has_changed && !is_lagging && self.checked_topics == Some(topics.version()) {
            return Ok(None);
        }

        let others =
            roster.profiles().filter(|(id, _)| **id != sender.id && **id != sender.known_as);
        let members =
            others.chain(new_profile.or(old_profile).map(|profile| (&sender.id, profile)));
        let subscriptions = Subscriptions::resolve(members, &mut self.matches, topics);
        let mut epoch = roster.epoch();
        if has_changed || subscriptions.topics_hash() != roster.topics_hash() {
            epoch += 1;
            write_epoch(epoch, &subscriptions, turn);
        } else {
            // Not on the other branch, whose write may yet be refused.
            self.checked_topics = Some(topics.version());
        }
        if epoch == roster.target_epoch() {
            return Ok(None);
        }
        check_size(&subscriptions, roster, turn)?;
        let before = |id: &Str| roster.target(if *id == sender.id { &sender.known_as } else { id });
        let assignment = write_target(epoch, &subscriptions, before, turn);
        Ok(Some((epoch, assignment.of(&sender.id).iter().copied().collect())))
    }

    /// Gives the sender's progress so far, and its next step if it has written one.
    fn take_step(
        &self,
        sender: &Sender,
        beat: &ConsumerHeartbeat,
        retarget: Option<Retarget>,
        turn: &mut Turn<'_>,
    ) -> (Cow<'_, Progress>, Option<Progress>) {
        let (target_epoch, target) = match retarget {
            Some((epoch, share)) => (epoch, Cow::Owned(share)),
            None => (self.roster.target_epoch(), or_default(self.roster.target(&sender.known_as))),
        };
        if sender.known_as != sender.id {
            turn.write(share_record(&sender.id, target.iter().copied()));
        }
        let mut before = or_default(self.roster.progress(&sender.known_as));
        if sender.known_as != sender.id {
            before = Cow::Owned(before.away());
        }
        // A static member that has restarted holds nothing yet, whatever it says.
        let report = Report(if before.epoch == AWAY { Some(&[]) } else { beat.owned.as_deref() });
        let step = before
            .advance(target_epoch, &target, report, |partition| self.roster.is_held(partition));
        if let Some(step) = &step {
            turn.write(ConsumerRecord::Progress(sender.id.clone(), Some(step.to_value())));
        }
        (before, step)
    }
}

/// Refuses to assign more than the assignor, or the node, has room for.
fn check_size(
    subscriptions: &Subscriptions<'_>,
    roster: &Roster,
    turn: &Turn<'_>,
) -> Result<(), Refusal> {
    if subscriptions.size() > limits::SUBSCRIBED_TOPICS {
        let message = format_args!(
            "The group's members together may have {} subscriptions to topics.",
            limits::SUBSCRIBED_TOPICS
        );
        return Err(Refusal::new(ErrorCode::GROUP_MAX_SIZE_REACHED, message));
    }
    // Sharing out what a member has left behind is no growth.
    let grows = subscriptions.topics_hash() != roster.topics_hash()
        && subscriptions.partition_count() > roster.targeted_partitions();
    if grows && !turn.context.has_room_to_grow { Err(Refusal::no_room_to_grow()) } else { Ok(()) }
}

fn or_default<T: Clone + Default>(value: Option<&T>) -> Cow<'_, T> {
    value.map(Cow::Borrowed).unwrap_or_default()
}

fn assignment(progress: &Progress) -> Assignment {
    let topics = by_topic(progress.assigned());
    let topics = topics.map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions });
    Assignment { topic_partitions: topics.collect() }
}
