//! Getting a request to the broker that can answer it, and repeating it until the deadline.
//!
//! Throughout administration, a method whose name starts with `try_` makes one attempt. A public
//! call wraps all of its attempts in one [`Retry`], so it has one deadline.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::{ErrorCode, Request, Str};

use super::Admin;
use crate::cluster::{CoordinatorKind, Metadata, Topic};
use crate::connection::Connection;
use crate::retry::Retry;
use crate::{Endpoint, Error, ErrorKind, Result, TopicPartition};

impl Admin {
    pub(super) fn retry(&self, what: impl Into<String>) -> Retry {
        self.client.retry(what).within(self.timeout)
    }

    /// Runs a call that changes nothing.
    pub(super) async fn read<T, F>(&self, what: String, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.retry(what).run(attempt).await.map_err(|error| error.written(false))
    }

    /// The time that a broker is given for a change. It is short of the deadline, so that the
    /// broker's own account of a delay can still arrive.
    pub(super) fn timeout_ms(&self) -> i32 {
        i32::try_from((self.timeout / 10 * 9).as_millis()).unwrap_or(i32::MAX)
    }

    /// Sends a request that the broker may hold, on a connection of its own, so that it delays no
    /// other.
    pub(super) async fn try_dedicated<R: Request>(
        &self,
        node: i32,
        lowest_version: i16,
        request: &R,
    ) -> Result<(R::Response, Endpoint)> {
        let connection = self.client.dedicated_connection(node).await?;
        let version = connection.version::<R>(lowest_version..=i16::MAX)?;
        let wait = Duration::from_millis(self.timeout_ms().unsigned_abs().into());
        Ok((connection.send(version, request, wait).await?, connection.endpoint().clone()))
    }

    /// One attempt at the controller. Reads that any broker could answer go there too, so that a
    /// read sees the change before it.
    pub(super) async fn try_at_controller<R: Request>(
        &self,
        request: &R,
    ) -> Result<(R::Response, Endpoint)> {
        self.try_dedicated(self.try_controller().await?, 0, request).await
    }

    pub(super) async fn try_controller(&self) -> Result<i32> {
        let controller = self.client.refresh(&[]).await?.controller;
        controller.ok_or_else(|| {
            Error::from_code(ErrorCode::NOT_CONTROLLER, Some("the cluster has no controller"))
        })
    }

    pub(super) async fn try_coordinator(&self, group: &str) -> Result<Connection> {
        let node = self.client.find_coordinator(CoordinatorKind::Group, group).await?;
        self.client.connection(node).await
    }

    pub(super) async fn try_topic(&self, name: &str) -> Result<(Arc<Metadata>, Arc<Topic>)> {
        let metadata = self.client.refresh(&[Str::copy_of(name)]).await?;
        let topic = metadata.topic(name).map_err(absence_is_final)?.clone();
        Ok((metadata, topic))
    }
}

/// Retries until each item has a final outcome. `attempt` is given the items that have none yet,
/// and answers for each of them in order.
pub(super) async fn retry_each<I: Clone, T, F>(
    retry: &mut Retry,
    items: &[I],
    mut attempt: impl FnMut(Vec<I>) -> F,
) -> Vec<Result<T>>
where
    F: Future<Output = Result<Vec<Result<T>>>>,
{
    let mut outcomes = BTreeMap::new();
    let mut open: Vec<usize> = (0..items.len()).collect();
    let mut in_doubt = vec![false; items.len()];
    while !open.is_empty() {
        let asked = open.iter().map(|&index| items[index].clone()).collect();
        let retriable_error = match retry.attempt(attempt(asked)).await {
            Ok(answers) => {
                let mut retriable_error = None;
                for (index, answer) in std::mem::take(&mut open).into_iter().zip(answers) {
                    in_doubt[index] |= answer.as_ref().is_err_and(Error::maybe_written);
                    match answer {
                        Err(error) if error.is_retriable() => {
                            open.push(index);
                            retriable_error = Some(error);
                        }
                        answer => {
                            outcomes.insert(index, answer.map_err(|e| e.written(in_doubt[index])));
                        }
                    }
                }
                let Some(retriable_error) = retriable_error else { break };
                retriable_error
            }
            Err(error) => {
                open.iter().for_each(|&index| in_doubt[index] |= error.maybe_written());
                error
            }
        };
        if let Err(error) = retry.pause(retriable_error).await {
            outcomes.extend(open.drain(..).map(|i| (i, Err(error.clone().written(in_doubt[i])))));
        }
    }
    outcomes.into_values().collect()
}

/// The outcome of a batch of one.
pub(super) fn single<T>(mut outcomes: Vec<Result<T>>) -> Result<T> {
    outcomes.pop().expect("there is an outcome per item")
}

/// Turns the error code of one item into a result. After REQUEST_TIMED_OUT the broker may still
/// make the change.
pub(super) fn check_code(code: ErrorCode, message: Option<&str>, from: &Endpoint) -> Result<()> {
    Error::check(code, message)
        .map_err(|error| error.at(from).written(code == ErrorCode::REQUEST_TIMED_OUT))
}

/// Makes an unknown topic a final error. Producers and consumers give a new topic time to appear,
/// but an admin call should say at once that there is none.
pub(super) fn absence_is_final(error: Error) -> Error {
    if error.kind() == ErrorKind::UnknownTopic { error.retriable(false) } else { error }
}

/// Sorts values by the leader of their partition, and then by topic, as requests list them.
pub(super) fn by_leader<'a, T>(
    metadata: &Metadata,
    values: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> Result<BTreeMap<i32, BTreeMap<Str, Vec<T>>>> {
    let mut sorted = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (partition, value) in values {
        let (leader, _epoch) = metadata.leader(partition)?;
        sorted.entry(leader).or_default().entry(partition.name().clone()).or_default().push(value);
    }
    Ok(sorted)
}

pub(super) fn partitions_of(topic: &Topic) -> Vec<TopicPartition> {
    topic.topic_partitions().collect()
}
