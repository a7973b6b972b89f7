//! Transactions as their coordinators know them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use ottla_protocol::describe_transactions::DescribeTransactionsRequest;
use ottla_protocol::list_transactions::ListTransactionsRequest;
use ottla_protocol::{ErrorCode, Str};

use super::Admin;
use super::route::check_code;
use crate::cluster::CoordinatorKind;
use crate::error::quoted;
use crate::producer::Coordinator;
use crate::{Error, ErrorKind, Result, TopicPartition};

const STATE_TOPIC: &str = "__transaction_state";

/// A transactional id, as it is listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionListing {
    id: String,
    state: String,
    producer_id: i64,
}

/// A transactional id, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionInfo {
    state: String,
    producer_id: i64,
    producer_epoch: i16,
    timeout: Duration,
    started_ms: Option<i64>,
    partitions: Vec<TopicPartition>,
}

impl Admin {
    /// Every transactional id that the client may see, in order. All live brokers have to answer.
    ///
    /// Cancelling it changes nothing.
    pub async fn list_transactions(&self) -> Result<Vec<TransactionListing>> {
        self.read("list the transactions".to_owned(), || self.try_list_transactions(&[])).await
    }

    /// One transactional id.
    ///
    /// Cancelling it changes nothing.
    ///
    /// # Errors
    /// [`UnknownTransaction`](ErrorKind::UnknownTransaction).
    pub async fn describe_transaction(&self, id: &str) -> Result<TransactionInfo> {
        let what = format!("describe transaction {}", quoted(id));
        self.read(what, || self.try_describe_transaction(id)).await
    }

    /// Aborts what `id` has open, and fences its producer. One that is already committing commits.
    ///
    /// If cancelled, that may or may not be done.
    ///
    /// # Errors
    /// [`UnknownTransaction`](ErrorKind::UnknownTransaction).
    pub async fn abort_transaction(&self, id: &str) -> Result<()> {
        let abort = async {
            let timeout = self.describe_transaction(id).await?.timeout;
            let coordinator = Coordinator::find(&self.client, id).await?;
            coordinator.init(timeout, None).await.map(drop).map_err(|it| coordinator.about(it))
        };
        let late = || Error::timeout(self.timeout, format_args!("abort {}", quoted(id)), None);
        tokio::time::timeout(self.timeout, abort)
            .await
            .unwrap_or_else(|_| Err(late().written(true)))
    }

    /// The transactional ids of `producers`, or all if that is empty.
    pub(super) async fn try_list_transactions(
        &self,
        producers: &[i64],
    ) -> Result<Vec<TransactionListing>> {
        let request = &ListTransactionsRequest {
            producer_id_filters: producers.to_vec(),
            ..Default::default()
        };
        let ask = |node| async move {
            let connection = self.client.connection(node).await?;
            let reply = connection.call(request).await?;
            check_code(reply.error_code, None, connection.endpoint())
                .map(|()| reply.transaction_states)
        };
        // A broker lists only what it leads, so a missing or moving leader would leave a silent
        // gap.
        let (nodes, leaders) = self.try_coordinators().await?;
        let listed = try_join_all(nodes.into_iter().map(ask)).await?;
        if self.try_coordinators().await?.1 != leaders {
            return Err(Error::from_code(
                ErrorCode::NOT_COORDINATOR,
                Some("a coordinator has moved"),
            ));
        }
        // An id that is moving may be listed by two brokers.
        let by_id = listed.into_iter().flatten().map(|it| (it.transactional_id.clone(), it));
        let listings =
            by_id.collect::<BTreeMap<_, _>>().into_values().map(|it| TransactionListing {
                id: it.transactional_id.to_string(),
                state: it.transaction_state.to_string(),
                producer_id: it.producer_id,
            });
        Ok(listings.collect())
    }

    /// The brokers, and the leader and epoch of each partition of transactions.
    async fn try_coordinators(&self) -> Result<(BTreeSet<i32>, Vec<(i32, i32)>)> {
        let metadata = self.client.refresh(&[STATE_TOPIC.into()]).await?;
        let leaders = match metadata.topic(STATE_TOPIC) {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => Vec::new(),
            // Listing takes no right to this topic. Without one, every live broker is asked, as by
            // Java.
            Err(error) if error.kind() == ErrorKind::Authorization => Vec::new(),
            topic => {
                topic?.topic_partitions().map(|it| metadata.leader(&it)).collect::<Result<_>>()?
            }
        };
        let nodes = metadata.brokers.keys().copied().chain(leaders.iter().map(|&(node, _)| node));
        Ok((nodes.collect(), leaders))
    }

    pub(super) async fn try_describe_transaction(&self, id: &str) -> Result<TransactionInfo> {
        if id.is_empty() {
            return Err(Error::config("the transactional id is empty"));
        }
        let node = self.client.find_coordinator(CoordinatorKind::Transaction, id).await?;
        let coordinator = self.client.connection(node).await?;
        let request = DescribeTransactionsRequest { transactional_ids: vec![Str::copy_of(id)] };
        let (reply, from) = (coordinator.call(&request).await?, coordinator.endpoint());
        let found =
            reply.transaction_states.first().ok_or_else(|| Error::missing_from_reply(from))?;
        check_code(found.error_code, None, from)
            .map_err(|error| error.context(format_args!("transactional id {}", quoted(id))))?;
        let mut partitions = Vec::from_iter(found.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|&index| TopicPartition::new(&*topic.topic, index))
        }));
        partitions.sort();
        Ok(TransactionInfo {
            state: found.transaction_state.to_string(),
            producer_id: found.producer_id,
            producer_epoch: found.producer_epoch,
            timeout: Duration::from_millis(found.transaction_timeout_ms.try_into().unwrap_or(0)),
            started_ms: Some(found.transaction_start_time_ms).filter(|&ms| ms >= 0),
            partitions,
        })
    }
}

impl TransactionListing {
    /// The transactional id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// See [`TransactionInfo::state`].
    pub fn state(&self) -> &str {
        &self.state
    }

    /// What partitions know its producer by.
    pub fn producer_id(&self) -> i64 {
        self.producer_id
    }
}

impl TransactionInfo {
    /// Kafka's name for it: `Empty`, `Ongoing`, `PrepareCommit`, `CompleteAbort` and so on.
    pub fn state(&self) -> &str {
        &self.state
    }

    /// What partitions know its producer by.
    pub fn producer_id(&self) -> i64 {
        self.producer_id
    }

    /// A producer with a lower one is fenced.
    pub fn producer_epoch(&self) -> i16 {
        self.producer_epoch
    }

    /// How long each of its transactions may stay open.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// When the latest began, in milliseconds since 1970.
    pub fn started_ms(&self) -> Option<i64> {
        self.started_ms
    }

    /// The partitions in which the latest has yet to end, in order.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }
}
