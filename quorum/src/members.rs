//! Keeps the quorum's members in line with the nodes that there are, a step at a time.
//!
//! Every node that sends heartbeats becomes a learner. One that the settings list becomes a voter
//! once it has caught up, in the place of any earlier identity of that node.

use std::collections::{BTreeMap, BTreeSet};

use openraft::{ChangeMembers, EmptyNode, LogIdOptionExt};
use ottla_controller::Heartbeat;
use ottla_ids::NodeId;

use crate::engine::{Membership, Voter};
use crate::raft_node::RaftNode;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    AddLearner(Voter),
    RemoveLearner(Voter),
    SetVoters(BTreeSet<Voter>),
}

/// What the leader knows.
pub(crate) struct View<'a> {
    pub(crate) leader: Voter,
    pub(crate) members: &'a Membership,
    /// The voters of the leader's settings.
    pub(crate) listed: BTreeSet<NodeId>,
    pub(crate) registered: BTreeSet<NodeId>,
    /// Those with a session, at most one for a node.
    pub(crate) alive: BTreeSet<Voter>,
    pub(crate) caught_up: BTreeSet<Voter>,
}

impl View<'_> {
    pub(crate) fn next_step(&self) -> Option<Step> {
        let voters = match &self.members.get_joint_config()[..] {
            [voters] => voters,
            // The last leader left a change half made.
            sets => return sets.last().cloned().map(Step::SetVoters),
        };
        if let Some(&new) = self.alive.iter().find(|it| self.members.get_node(it).is_none()) {
            return Some(Step::AddLearner(new));
        }
        let is_wanted = |node| self.listed.contains(&node) || self.registered.contains(&node);
        for learner in self.members.learner_ids() {
            match self.alive.iter().find(|alive| alive.node == learner.node) {
                Some(&alive) if alive != learner => return Some(Step::RemoveLearner(learner)),
                None if !is_wanted(learner.node) => return Some(Step::RemoveLearner(learner)),
                Some(_)
                    if self.listed.contains(&learner.node) && self.caught_up.contains(&learner) =>
                {
                    let others = voters.iter().copied().filter(|it| it.node != learner.node);
                    return Some(Step::SetVoters(others.chain([learner]).collect()));
                }
                _ => {}
            }
        }
        // Settings differ while they are being changed, so they alone take no vote away.
        let retired = voters.iter().find(|it| !is_wanted(it.node) && **it != self.leader)?;
        Some(Step::SetVoters(voters.iter().copied().filter(|it| it != retired).collect()))
    }
}

/// Takes the next step, if this node leads and there is one.
pub(crate) async fn adjust(local: &RaftNode) {
    let Some(step) = next_step(local) else { return };
    let (change, done) = match step {
        Step::AddLearner(new) => (
            ChangeMembers::AddNodes(BTreeMap::from([(new, EmptyNode {})])),
            format!("{new} follows the metadata"),
        ),
        Step::RemoveLearner(old) => (
            ChangeMembers::RemoveNodes(BTreeSet::from([old])),
            format!("{old} has left the quorum"),
        ),
        Step::SetVoters(voters) => {
            let names: Vec<_> = voters.iter().map(Voter::to_string).collect();
            (ChangeMembers::ReplaceAllVoters(voters), format!("voters: {}", names.join(", ")))
        }
    };
    match local.raft.change_membership(change, false).await {
        Ok(_) => tracing::info!("{done}"),
        Err(error) => tracing::debug!(%error, "the quorum's members did not change"),
    }
}

fn next_step(local: &RaftNode) -> Option<Step> {
    let (image, position) = local.publisher.latest();
    let (members, caught_up) = local.with_metrics(|now| {
        let is_settled = now.last_log_index.is_some_and(|last| last < position);
        let progress = now.replication.as_ref().filter(|_| is_settled)?.iter();
        // A little behind is close enough, or steady changes would keep a learner out.
        let caught_up =
            progress.filter(|(_, held)| held.is_some() && held.next_index() + 8 >= position);
        Some((now.membership_config.clone(), caught_up.map(|(member, _)| *member).collect()))
    })?;
    let voter = |it: &Heartbeat| Voter { node: it.node, directory: it.directory };
    let view = View {
        leader: local.me,
        members: members.membership(),
        listed: local.peers.voters().collect(),
        registered: image.brokers().map(|broker| broker.id()).collect(),
        alive: local.state().sessions.alive().map(voter).collect(),
        caught_up,
    };
    view.next_step()
}
