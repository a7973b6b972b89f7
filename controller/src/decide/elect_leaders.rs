//! Who leads a partition: when its leader is gone, and when an operator asks.

use std::cmp::Reverse;

use ottla_ids::NodeId;

use super::change_set::ChangeSet;
use super::partition_change::PartitionChangeBuilder;
use crate::{Decision, ElectionKind, Image, TopicError};

/// Kafka's limit. It spreads the clients' search for new leaders over several rounds.
const MAX_RESTORED_AT_ONCE: usize = 1000;

/// An election that an operator asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    /// The first replica takes over, if it is in sync and no more impaired than the leader.
    Preferred,
    /// A partition without a leader takes the best replica that is up, whatever that one lacks.
    Unclean,
}

impl Image {
    /// Holds an election in each partition, given by topic name and index.
    /// The reply has a result for each, in order.
    pub fn elect_leaders(
        &self,
        election: Election,
        partitions: &[(&str, i32)],
    ) -> Decision<Vec<Result<(), TopicError>>> {
        let mut change_set = ChangeSet::new(self);
        let elect = |&(name, index): &(&str, i32)| {
            let (topic, index) = self.locate(name, index)?;
            let outcome = change_set.revise(topic, index, |builder| match election {
                Election::Preferred => builder.elect_preferred(),
                Election::Unclean => builder.elect_unclean(),
            });
            outcome.expect("it was located")
        };
        let reply = partitions.iter().map(elect).collect();
        change_set.decide(reply)
    }

    /// Gives up to 1,000 partitions back to their preferred leaders, and says how many.
    pub fn restore_preferred_leaders(&self) -> Decision<usize> {
        let displaced = self.topics().flat_map(|topic| {
            let partitions = topic.partitions.iter().enumerate();
            partitions
                .filter(|(_, it)| it.leader != Some(it.replicas[0]))
                .filter(|(_, it)| it.isr.contains(&it.replicas[0]))
                .filter(|&(index, it)| {
                    let fitness = self.fitness(topic, index, it);
                    fitness.is_none_or(|fitness| fitness.may_take_over(it.replicas[0]))
                })
                .map(|(index, _)| (topic.id, index))
        });
        let mut change_set = ChangeSet::new(self);
        let restored = displaced
            .take(MAX_RESTORED_AT_ONCE)
            .filter_map(|(id, index)| change_set.revise(id, index, |it| it.elect_preferred())?.ok())
            .count();
        change_set.decide(restored)
    }
}

impl PartitionChangeBuilder<'_, '_> {
    /// Finds a leader, unless the one that there is still belongs to the ISR.
    pub(super) fn elect_if_leaderless(&mut self) {
        if self.partition.leader.is_some_and(|leader| self.partition.isr.contains(&leader)) {
            return;
        }
        let choice = (self.first_usable(&self.partition.isr).map(|it| (it, ElectionKind::InSync)))
            .or_else(|| Some((self.first_usable(&self.partition.elr)?, ElectionKind::Eligible)))
            .or_else(|| Some((self.longest_log()?, ElectionKind::LongestLog)))
            .or_else(|| Some((self.unclean_by_setting()?, ElectionKind::Unclean)));
        match choice {
            Some((leader, election_kind)) => self.install(leader, election_kind),
            None if self.partition.leader.take().is_some() => self.bump_leader_epoch(),
            None => {}
        }
    }

    fn elect_preferred(&mut self) -> Result<(), TopicError> {
        let preferred = self.partition.replicas[0];
        if self.partition.leader == Some(preferred) {
            return Err(TopicError::ElectionNotNeeded("Its preferred replica leads.".to_owned()));
        }
        if !self.partition.isr.contains(&preferred) {
            return Err(TopicError::PreferredLeaderNotAvailable(format!(
                "Its preferred replica, on broker {preferred}, is not in sync."
            )));
        }
        if self.fitness().is_some_and(|it| !it.may_take_over(preferred)) {
            return Err(TopicError::PreferredLeaderNotAvailable(format!(
                "Its preferred replica, on broker {preferred}, has a fault. See `ottla cluster health`."
            )));
        }
        self.install(preferred, ElectionKind::InSync);
        Ok(())
    }

    fn elect_unclean(&mut self) -> Result<(), TopicError> {
        if self.partition.leader.is_some() {
            return Err(TopicError::ElectionNotNeeded("It has a leader.".to_owned()));
        }
        let none = || TopicError::EligibleLeadersNotAvailable("No replica is up.".to_owned());
        self.install(self.best_guess().ok_or_else(none)?, ElectionKind::Unclean);
        Ok(())
    }

    pub(super) fn install(&mut self, leader: NodeId, election_kind: ElectionKind) {
        if self.is_lost(leader) {
            self.start_afresh(leader);
        }
        if election_kind != ElectionKind::InSync {
            self.set_isr(|node| node == leader);
        }
        if election_kind == ElectionKind::Unclean {
            // What is committed is now whatever this one holds.
            self.partition.elr.clear();
            self.partition.last_known_elr.clear();
            self.replace_lost_logs();
        }
        // They will follow, and so their logs will change.
        self.partition.last_known_elr.iter_mut().for_each(|member| member.log = None);
        (self.partition.leader, self.partition.election_kind) = (Some(leader), election_kind);
        self.bump_leader_epoch();
    }

    /// In the order of the replicas.
    fn first_usable(&self, nodes: &[NodeId]) -> Option<NodeId> {
        let mut replicas = self.partition.replicas.iter().copied();
        replicas.find(|&node| nodes.contains(&node) && self.is_usable(node))
    }

    /// Any member of the last known ELR may be the only one that kept its tail, so every one must
    /// have been heard.
    fn longest_log(&self) -> Option<NodeId> {
        let last_known_elr = &self.partition.last_known_elr;
        let all_heard =
            !self.partition.compares_logs() || last_known_elr.iter().all(|it| it.log.is_some());
        if !self.partition.elr.is_empty() || !all_heard {
            return None;
        }
        let longest = last_known_elr.iter().map(|member| member.log).max()?;
        let equals = last_known_elr.iter().filter(|member| member.log == longest);
        self.first_usable(&equals.map(|member| member.node).collect::<Vec<_>>())
    }

    /// Not while all that a clean election lacks is the word of brokers that are up.
    fn unclean_by_setting(&self) -> Option<NodeId> {
        let is_imminent = self.partition.holders().all(|node| self.is_usable(node));
        if self.policy.allows_unclean && !is_imminent { self.best_guess() } else { None }
    }

    /// A member of the last known ELR before another replica, that before one which a move is still
    /// filling, and that before one which must start from nothing.
    fn best_guess(&self) -> Option<NodeId> {
        let can_restart = |node| {
            let broker = self.image.broker(node);
            self.is_lost(node)
                && broker.is_some_and(|it| it.is_active() && !it.directories().is_empty())
        };
        let merit = |node| {
            let member = self.partition.last_known_elr.iter().find(|it| it.node == node);
            (
                self.is_usable(node),
                member.map(|member| member.log),
                !self.partition.is_newcomer(node),
            )
        };
        let replicas = self.partition.replicas.iter().copied();
        let candidates = replicas.filter(|&node| self.is_usable(node) || can_restart(node));
        candidates.min_by_key(|&node| Reverse(merit(node)))
    }
}
