//! For requests that name partitions topic by topic, send those that pass their checks to a
//! coordinator in one command, and give a result for each.

use std::sync::Arc;

use ottla_protocol::ErrorCode;

use crate::partitions::{HostedTopic, PartitionError};

/// Each topic's partition indexes, with the result of their checks, in the order of the request.
#[derive(Default)]
pub(in crate::api) struct CheckedPartitions(Vec<Vec<(i32, ErrorCode)>>);

impl CheckedPartitions {
    /// Checks the request's next topic, which has been looked up and authorized. Hands `accept`
    /// each of its `partitions` that exists, on this node or another.
    pub(in crate::api) fn check_topic<P>(
        &mut self,
        topic: Result<Arc<HostedTopic>, ErrorCode>,
        partitions: &[P],
        index_of: impl Fn(&P) -> i32,
        mut accept: impl FnMut(&HostedTopic, &P),
    ) {
        let check = |partition| {
            let index = index_of(partition);
            let code = match &topic {
                Err(code) => *code,
                Ok(topic) if matches!(topic.partition(index), Err(PartitionError::Unknown)) => {
                    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                }
                Ok(topic) => {
                    accept(topic, partition);
                    ErrorCode::NONE
                }
            };
            (index, code)
        };
        self.0.push(partitions.iter().map(check).collect());
    }

    pub(in crate::api) fn are_all_accepted(&self) -> bool {
        self.0.iter().flatten().all(|&(_, code)| code == ErrorCode::NONE)
    }

    /// Takes what the coordinator said of the accepted partitions: a code for each, in order, or
    /// one error for all.
    pub(in crate::api) fn record(&mut self, outcome: Result<Vec<ErrorCode>, ErrorCode>) {
        let accepted = self.0.iter_mut().flatten().filter(|(_, code)| *code == ErrorCode::NONE);
        for (place, (_, code)) in accepted.enumerate() {
            *code = outcome.as_ref().map_or_else(|&error| error, |codes| codes[place]);
        }
    }

    /// Gives each topic's results, as `result` makes them of an index and a code.
    pub(in crate::api) fn into_results<R>(
        self,
        result: impl Fn(i32, ErrorCode) -> R,
    ) -> impl Iterator<Item = Vec<R>> {
        let of_topic = move |codes: Vec<_>| {
            codes.into_iter().map(|(index, code)| result(index, code)).collect()
        };
        self.0.into_iter().map(of_topic)
    }
}
