//! What an Ottla broker knows to be wrong with its cluster. Apache Kafka has no such API.

use std::fmt;

use ottla_protocol::describe_health::{DescribeHealthRequest, Problem};

use super::Admin;
use super::route::check_code;
use crate::{Result, TopicPartition};

/// A fault that a broker reports, such as a hung disk. It displays as one line, with its advice.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault(Problem);

impl Admin {
    /// The faults that one broker knows of, in itself and in others.
    pub(super) async fn faults(&self, broker: i32) -> Result<Vec<Fault>> {
        let attempt = || async move {
            let (reply, from) = self.try_dedicated(broker, 0, &DescribeHealthRequest {}).await?;
            check_code(reply.error_code, None, &from)?;
            Ok(reply.problems.into_iter().map(Fault).collect())
        };
        self.read(format!("ask broker {broker} for its health"), attempt).await
    }
}

impl Fault {
    /// The node at fault, if it is one node.
    pub fn node(&self) -> Option<i32> {
        (self.0.node_id >= 0).then_some(self.0.node_id)
    }

    /// The partition, if it is about that node's replica of one.
    pub fn topic_partition(&self) -> Option<TopicPartition> {
        (!self.0.topic.is_empty()).then(|| TopicPartition::new(&*self.0.topic, self.0.partition))
    }

    /// A name for its kind that programs can rely on, such as `disk_full`.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// What is wrong, and where.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What helps.
    pub fn advice(&self) -> &str {
        &self.0.advice
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message(), self.advice())
    }
}
