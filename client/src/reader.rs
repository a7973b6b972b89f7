//! Reading without a group.

use std::collections::BTreeSet;
use std::fmt;

use futures_util::{Stream, stream};
use ottla_protocol::Str;

use crate::background::RECORDS_PER_BUDGET_UNIT;
use crate::error::quoted;
use crate::fetch::{
    FetchCollector, FetchPosition, FetchedRecord, Options, Position, fetch_options,
};
use crate::{Client, Error, Result, Start, Stop, TopicPartition};

/// Reads topics by itself: it joins no group and commits nothing. Made by [`Client::reader`].
///
/// Records come in order within each partition. Dropping it stops the fetching at once.
#[doc(alias = "assign")]
pub struct Reader {
    collector: FetchCollector<()>,
    /// An error that came after the records of the last batch.
    deferred: Option<Error>,
    /// Counts the calls of [`Self::recv`], and wraps.
    calls: u32,
}

/// Sets up a [`Reader`]. Mistakes are reported by [`build`](Self::build).
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderBuilder {
    client: Client,
    topics: BTreeSet<Str>,
    partitions: Option<BTreeSet<i32>>,
    stop: Stop,
    fetch: Options,
    config_error: Option<Error>,
}

impl Client {
    /// Starts from a reader's defaults: every partition of `topic`, from its first record, for
    /// ever.
    pub fn reader(&self, topic: impl Into<String>) -> ReaderBuilder {
        ReaderBuilder {
            client: self.clone(),
            topics: [topic.into().into()].into(),
            partitions: None,
            stop: Stop::Never,
            fetch: Options::default(),
            config_error: None,
        }
    }
}

impl ReaderBuilder {
    fetch_options!();

    /// Reads `topic` as well.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.insert(topic.into().into());
        self
    }

    /// Reads only these partitions of each topic. Otherwise a reader that never stops also takes up
    /// those that are added later.
    pub fn partitions(self, partitions: impl IntoIterator<Item = i32>) -> Self {
        Self { partitions: Some(partitions.into_iter().collect()), ..self }
    }

    /// Where to start in each partition, as of [`build`](Self::build). Default: the first record.
    pub fn start(mut self, start: Start) -> Self {
        self.fetch.start = start;
        self
    }

    /// Where to stop in each partition. Default: never.
    pub fn stop(self, stop: Stop) -> Self {
        Self { stop, ..self }
    }

    /// Sets an option by the key that its method names. A key that is not among [`Self::KEYS`] is
    /// a mistake, as is a value that does not fit it.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        if let Err(config_error) = self.fetch.set(key, value, Self::KEYS) {
            self.config_error.get_or_insert(config_error);
        }
        self
    }

    /// Finds the partitions and where to start and stop in them, and starts to fetch.
    ///
    /// Cancelling it leaves nothing behind.
    ///
    /// # Errors
    /// On a mistake in the options, if a topic or partition does not exist, or if a leader does not
    /// answer within the client's [`call_timeout`](crate::ClientBuilder::call_timeout).
    pub async fn build(mut self) -> Result<Reader> {
        self.config_error.take().map_or(Ok(()), Err)?;
        self.fetch.check()?;
        if self.partitions.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err(Error::config("the list of partitions to read is empty"));
        }
        let names = Vec::from_iter(self.topics.iter().cloned());
        let retry = self.client.retry(format!("find the offsets of topic {}", quoted(&names[0])));
        let spans =
            retry.run(|| self.try_locate(&names)).await.map_err(|error| error.written(false))?;

        let grows = self.partitions.is_none() && self.stop == Stop::Never;
        let collector = FetchCollector::start(self.client, self.fetch, grows.then_some(()));
        for (partition, start, stop) in spans {
            collector.buffer().add(
                partition,
                (),
                FetchPosition::At(Position::new(start)),
                stop,
                false,
            );
        }
        Ok(Reader { collector, deferred: None, calls: 0 })
    }

    async fn try_locate(&self, names: &[Str]) -> Result<Vec<(TopicPartition, i64, Option<i64>)>> {
        let metadata = self.client.refresh(names).await?;
        let mut partitions = Vec::new();
        for name in names {
            match &self.partitions {
                Some(chosen) => partitions
                    .extend(chosen.iter().map(|&index| TopicPartition::of(name.clone(), index))),
                None => partitions.extend(metadata.topic(name)?.topic_partitions()),
            }
        }
        let locate = |place| {
            self.client.try_locate(&metadata, &partitions, place, self.fetch.read_committed)
        };
        let mut starts = locate(self.fetch.start).await?;
        if let Start::Offset(exactly) = self.fetch.start {
            starts.fill(exactly);
        }
        let stops = match self.stop {
            Stop::Never => Vec::new(),
            Stop::End => locate(Start::Latest).await?,
            Stop::Before(place) => locate(place).await?,
        };
        let span = |(place, partition): (usize, &TopicPartition)| {
            (partition.clone(), starts[place], stops.get(place).copied())
        };
        Ok(partitions.iter().enumerate().map(span).collect())
    }
}

impl Reader {
    /// The next record, or `None` once every partition is at its [stop](ReaderBuilder::stop). It
    /// waits for as long as there are no records, and follows leaders as they move.
    ///
    /// Cancelling it loses nothing.
    ///
    /// # Errors
    /// If a partition cannot be read for the client's
    /// [`call_timeout`](crate::ClientBuilder::call_timeout), is gone, is damaged, or lacks the next
    /// offset. The reader stays usable and tries again; a [`seek`](Self::seek) gets past the last
    /// two.
    #[inline]
    pub async fn recv(&mut self) -> Result<Option<FetchedRecord>> {
        if self.calls.is_multiple_of(RECORDS_PER_BUDGET_UNIT) {
            tokio::task::coop::consume_budget().await;
        }
        self.calls = self.calls.wrapping_add(1);
        loop {
            if let Some(record) = self.try_recv()? {
                return Ok(Some(record));
            }
            if self.collector.is_finished() {
                return Ok(None);
            }
            self.collector.wait().await?;
        }
    }

    /// Waits for one record as [`recv`](Self::recv) does, and adds those that are at hand, up to
    /// `max` in all. A `max` of 0 counts as 1, so it is empty only at the stop.
    ///
    /// Cancelling it loses nothing.
    pub async fn recv_batch(&mut self, max: usize) -> Result<Vec<FetchedRecord>> {
        let mut records = Vec::from_iter(self.recv().await?);
        while records.len() < max {
            match self.try_recv() {
                Ok(Some(record)) => records.push(record),
                outcome => {
                    self.deferred = outcome.err();
                    break;
                }
            }
        }
        Ok(records)
    }

    /// What [`recv`](Self::recv) gives, until it gives `None`. An error does not end the stream,
    /// and dropping it loses nothing.
    pub fn stream(&mut self) -> impl Stream<Item = Result<FetchedRecord>> + Send + Unpin + '_ {
        Box::pin(stream::unfold(self, async |reader| {
            Some((reader.recv().await.transpose()?, reader))
        }))
    }

    /// The partitions that it reads, in order.
    pub fn partitions(&self) -> Vec<TopicPartition> {
        self.collector.partitions()
    }

    /// The offset from which `partition` goes on, unless that is still being looked up.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.collector.position(partition)
    }

    /// Makes `partition` go on from an offset, or another [`Start`].
    ///
    /// # Errors
    /// If it is not among the reader's [`partitions`](Self::partitions).
    pub fn seek(&mut self, partition: &TopicPartition, to: impl Into<Start>) -> Result<()> {
        self.collector.seek(partition, to.into().into())
    }

    /// Gives no more of `partition` until it is resumed.
    ///
    /// # Errors
    /// If it is not among the reader's [`partitions`](Self::partitions).
    pub fn pause(&mut self, partition: &TopicPartition) -> Result<()> {
        self.collector.pause(partition)
    }

    /// Goes on with `partition` from where it was paused.
    ///
    /// # Errors
    /// If it is not among the reader's [`partitions`](Self::partitions).
    pub fn resume(&mut self, partition: &TopicPartition) -> Result<()> {
        self.collector.resume(partition)
    }

    #[inline]
    fn try_recv(&mut self) -> Result<Option<FetchedRecord>> {
        if let Some(error) = self.deferred.take() {
            return Err(error);
        }
        while let Some(fetch) = self.collector.current()? {
            match fetch.records.next() {
                Ok(Some(record)) => return Ok(Some(record)),
                Ok(None) => self.collector.finish_fetch(),
                Err(error) => {
                    self.collector.abandon_fetch();
                    return Err(error);
                }
            }
        }
        Ok(None)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("partitions", &self.partitions()).finish_non_exhaustive()
    }
}
