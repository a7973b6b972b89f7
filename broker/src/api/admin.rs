//! What the handlers that change the metadata share: commit the change, then wait until this node
//! has acted on it.

use std::iter;
use std::sync::Arc;
use std::time::Instant;

use ottla_controller::access::AccessError;
use ottla_controller::{
    Adoption, Created, Decision, Election, Growth, Image, Move, MoveLimits, NewTopic, Scope,
    Settings, Topic, TopicError, TopicRef,
};
use ottla_ids::{NodeId, TopicId};
use ottla_network::{Host, Purgatory};
use ottla_protocol::{ErrorCode, Str};

use super::call::deadline_in;
use super::codes::ApiError;
use crate::config::{Config, Edits, is_reserved};
use crate::partitions::Partitions;
use ottla_quorum::{Quorum, QuorumError};

/// How long a request that names no timeout waits for its partitions.
const DEFAULT_WAIT_MS: i32 = 10_000;

/// The most users, ACLs, filters or quotas in one request.
const MAX_ACCESS_CHANGES: usize = 10_000;

pub(crate) struct Admin {
    pub(crate) host: Host,
    pub(crate) quorum: Quorum,
    pub(crate) partitions: Arc<Partitions>,
}

/// How long a reply waits for partitions to be made or removed. When the time is up the reply
/// leaves all the same, since the change is committed.
#[derive(Clone, Copy)]
pub(super) struct ReconcileWait<'a> {
    purgatory: &'a Purgatory,
    deadline: Instant,
}

impl<'a> ReconcileWait<'a> {
    /// Begins now, and lasts for the request's timeout if it names one.
    pub(super) fn new(purgatory: &'a Purgatory, timeout_ms: Option<i32>) -> Self {
        let timeout_ms = timeout_ms.filter(|&ms| ms > 0).unwrap_or(DEFAULT_WAIT_MS);
        Self { purgatory, deadline: deadline_in(timeout_ms) }
    }
}

/// How settings are to be altered.
#[derive(Clone, Copy)]
pub(super) struct Alteration {
    /// Whether the settings that are not named go.
    pub(super) replaces: bool,
    pub(super) validate_only: bool,
}

impl Admin {
    /// Creates the topics that have not been refused already. Gives a result for each, in order.
    pub(super) async fn create(
        &self,
        topics: Vec<Result<NewTopic, ApiError>>,
        validate_only: bool,
        wait: ReconcileWait<'_>,
    ) -> Vec<Result<Created, ApiError>> {
        let with_id = |topic: NewTopic| {
            if is_reserved(&topic.name) {
                let message = format_args!("The name {} is reserved for the cluster.", topic.name);
                return Err(ApiError::new(ErrorCode::INVALID_REQUEST, message));
            }
            Ok((TopicId::from_random(self.host.random_bytes()), topic))
        };
        // Also those that exist already: whoever hears that goes on to use the topic.
        let names = Vec::from_iter(topics.iter().flatten().map(|topic| topic.name.clone()));
        let topics = topics.into_iter().map(|topic| with_id(topic?));
        let create = |topics| self.quorum.create_topics(topics, validate_only);
        let results = self.decide(topics, wait, create).await;
        self.await_logs(&names, wait).await;
        results
    }

    /// Makes sure that a coordinator's topic exists, with all its replicas or not at all.
    pub(super) async fn create_coordinator_topic(
        &self,
        name: &str,
        config: &Config,
        purgatory: &Purgatory,
    ) -> Result<(), ApiError> {
        if self.partitions.image().topic(name).is_some() {
            return Ok(());
        }
        let topic = config.coordinator_topic(name).ok_or(ErrorCode::INVALID_TOPIC_EXCEPTION)?;
        let topic = (TopicId::from_random(self.host.random_bytes()), topic);
        let wait = ReconcileWait::new(purgatory, None);
        let create = |topics| self.quorum.create_topics(topics, false);
        let result = self.decide(iter::once(Ok(topic)), wait, create).await.remove(0);
        self.await_logs(&[name], wait).await;
        match result {
            Err(refusal) if refusal.code != ErrorCode::TOPIC_ALREADY_EXISTS => Err(refusal),
            _ => Ok(()),
        }
    }

    pub(super) async fn adopt(
        &self,
        adoption: Adoption,
        max_partitions: usize,
        purgatory: &Purgatory,
    ) -> Result<(), ApiError> {
        let wait = ReconcileWait::new(purgatory, None);
        let name = adoption.name.clone();
        self.decide_one(wait, move |image| image.adopt_logs(&adoption, max_partitions)).await?;
        self.await_logs(&[name], wait).await;
        Ok(())
    }

    /// Deletes the topics that have not been refused already. Gives a result for each, in order.
    pub(super) async fn delete(
        &self,
        topics: Vec<Result<TopicRef, ApiError>>,
        wait: ReconcileWait<'_>,
    ) -> Vec<Result<Arc<Topic>, ApiError>> {
        let delete = |topics| self.quorum.delete_topics(topics);
        let results = self.decide(topics.into_iter(), wait, delete).await;
        let names = Vec::from_iter(results.iter().flatten().map(|topic| topic.name().clone()));
        self.await_logs(&names, wait).await;
        results
    }

    /// Grows the topics that have not been refused already. Gives a result for each, in order.
    pub(super) async fn grow(
        &self,
        topics: Vec<Result<Growth, ApiError>>,
        validate_only: bool,
        wait: ReconcileWait<'_>,
    ) -> Vec<Result<(), ApiError>> {
        let grow = |topics| self.quorum.grow_topics(topics, validate_only);
        let names = Vec::from_iter(topics.iter().flatten().map(|growth| growth.name.clone()));
        let results = self.decide(topics.into_iter(), wait, grow).await;
        self.await_logs(&names, wait).await;
        results
    }

    /// Makes the changes that have not been refused already. Gives a result for each, in order.
    pub(super) async fn alter(
        &self,
        changes: Vec<Result<(Scope, Edits), ApiError>>,
        how: Alteration,
        config: Arc<Config>,
        purgatory: &Purgatory,
    ) -> Vec<Result<(), ApiError>> {
        let edit = move |scope: &Scope, edits: &Edits, settings: &mut Settings| {
            config.edit(scope, edits, how.replaces, settings).map_err(ApiError::from)
        };
        let alter = |changes: Vec<_>| {
            self.quorum.submit(move |image| {
                image.alter_settings(&changes, &edit).dry_run_if(how.validate_only)
            })
        };
        self.decide(changes.into_iter(), ReconcileWait::new(purgatory, None), alter).await
    }

    /// Holds an election in each partition. Gives a result for each, in order.
    pub(super) async fn elect(
        &self,
        election: Election,
        partitions: Vec<(Str, i32)>,
        wait: ReconcileWait<'_>,
    ) -> Vec<Result<(), ApiError>> {
        let elect = |partitions: Vec<(Str, i32)>| {
            self.quorum.submit(move |image| {
                let named = partitions.iter().map(|(topic, index)| (topic.as_str(), *index));
                image.elect_leaders(election, &named.collect::<Vec<_>>())
            })
        };
        self.decide(partitions.into_iter().map(Ok), wait, elect).await
    }

    /// Starts the moves that have not been refused already. Gives a result for each, in order.
    pub(super) async fn reassign(
        &self,
        moves: Vec<Result<Move, ApiError>>,
        limits: MoveLimits,
        wait: ReconcileWait<'_>,
    ) -> Vec<Result<(), ApiError>> {
        let start = |moves: Vec<_>| self.quorum.submit(move |image| image.reassign(&moves, limits));
        self.decide(moves.into_iter(), wait, start).await
    }

    /// Puts to `command` the changes of users, ACLs or quotas that have not been refused already.
    /// Gives a result for each, in order.
    pub(super) async fn change_access<I: Send + 'static, T: Send + 'static>(
        &self,
        changes: Vec<Result<I, ApiError>>,
        purgatory: &Purgatory,
        command: impl Fn(&Image, &[I]) -> Decision<Vec<Result<T, AccessError>>> + Send + 'static,
    ) -> Vec<Result<T, ApiError>> {
        let submit = |changes: Vec<I>| self.quorum.submit(move |image| command(image, &changes));
        self.decide(changes.into_iter(), ReconcileWait::new(purgatory, None), submit).await
    }

    pub(super) async fn unregister(
        &self,
        node: NodeId,
        purgatory: &Purgatory,
    ) -> Result<(), ApiError> {
        let wait = ReconcileWait::new(purgatory, None);
        self.decide_one(wait, move |image| image.unregister_broker(node)).await
    }

    /// Waits until this node has acted on all that the cluster had committed before the call.
    pub(super) async fn catch_up(&self, wait: ReconcileWait<'_>) -> Result<(), ApiError> {
        self.decide_one(wait, |_| Decision { records: Vec::new(), reply: Ok(()) }).await
    }

    /// Waits until this node has opened or removed its logs of those topics, and of no others.
    async fn await_logs(&self, topics: &[impl AsRef<str> + Sync], wait: ReconcileWait<'_>) {
        let settled = async {
            for topic in topics {
                self.partitions.logs_settled(topic.as_ref()).await;
            }
        };
        wait.purgatory.park(wait.deadline, settled).await;
    }

    async fn decide_one(
        &self,
        wait: ReconcileWait<'_>,
        decide: impl Fn(&Image) -> Decision<Result<(), TopicError>> + Send + Sync + 'static,
    ) -> Result<(), ApiError> {
        let command = async |_| Ok(vec![self.quorum.submit(decide).await?]);
        self.decide(iter::once(Ok(())), wait, command).await.remove(0)
    }

    /// Puts the acceptable items to the controller, and merges its answers with the refusals.
    async fn decide<I, T, E, F>(
        &self,
        items: impl Iterator<Item = Result<I, ApiError>>,
        wait: ReconcileWait<'_>,
        command: impl FnOnce(Vec<I>) -> F,
    ) -> Vec<Result<T, ApiError>>
    where
        F: Future<Output = Result<Vec<Result<T, E>>, QuorumError>>,
        ApiError: From<E>,
    {
        let mut accepted = Vec::new();
        let checks: Vec<_> = items.map(|item| item.map(|item| accepted.push(item))).collect();
        let answers = if accepted.is_empty() { Ok(Vec::new()) } else { command(accepted).await };
        let mut answers = answers.map(Vec::into_iter).map_err(Into::<ApiError>::into);
        if checks.iter().any(Result::is_ok) {
            // Also after "already exists": whoever hears that goes on to use the topic.
            let reconciled = self.partitions.reconciled(self.quorum.position());
            wait.purgatory.park(wait.deadline, reconciled).await;
        }
        let mut next_answer = || match &mut answers {
            Ok(answers) => Ok(answers.next().expect("the controller answers each item")?),
            Err(refusal) => Err(refusal.clone()),
        };
        checks.into_iter().map(|check| check.and_then(|()| next_answer())).collect()
    }
}

/// For a request that is bound for [`Admin::change_access`].
pub(super) fn check_count(changes: usize) -> Result<(), ApiError> {
    if changes > MAX_ACCESS_CHANGES {
        let message = format_args!("One request may make {MAX_ACCESS_CHANGES} changes.");
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}
