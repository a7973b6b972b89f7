//! A producer's options.

use std::time::Duration;

use super::{Partitioner, Producer, TransactionalProducer};
use crate::{Client, Error, Result, settings};

/// A broker remembers this many batches of a producer in each partition.
pub(super) const MAX_IN_FLIGHT: usize = 5;
const MAX_BYTES: usize = 1 << 30;

/// Who must have a record before it counts as written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// Nobody: it counts once the socket has taken it, and no refusal is ever heard.
    None,
    /// The partition's leader. The record is lost if that fails before its followers have it.
    Leader,
    /// Every replica that is in sync.
    #[default]
    All,
}

/// The codec in which batches are sent and stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not compressed.
    #[default]
    None,
    /// Gzip, at level 6.
    Gzip,
    /// Snappy.
    Snappy,
    /// LZ4, the cheapest.
    Lz4,
    /// Zstandard, at level 3.
    Zstd,
}

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) acks: Acks,
    idempotence: Option<bool>,
    compression: Compression,
    pub(super) partitioner: Partitioner,
    pub(super) linger: Duration,
    pub(super) batch_bytes: usize,
    pub(super) buffer_bytes: usize,
    pub(super) max_record_bytes: usize,
    pub(super) delivery_timeout: Duration,
    pub(super) creates_topics: bool,
    pub(super) transaction_timeout: Duration,
}

/// Sets up a [`Producer`]. Made by [`Client::producer`]. Mistakes are reported by
/// [`build`](Self::build).
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    options: Options,
    config_error: Option<Error>,
}

impl Client {
    /// Starts from a producer's defaults, under which no record is lost, doubled or reordered.
    pub fn producer(&self) -> ProducerBuilder {
        let options = Options {
            acks: Acks::All,
            idempotence: None,
            compression: Compression::None,
            partitioner: Partitioner::Murmur2,
            linger: Duration::from_millis(5),
            batch_bytes: 128 << 10,
            buffer_bytes: 32 << 20,
            max_record_bytes: 1 << 20,
            delivery_timeout: Duration::from_secs(120),
            creates_topics: true,
            transaction_timeout: Duration::from_secs(60),
        };
        ProducerBuilder { client: self.clone(), options, config_error: None }
    }
}

impl ProducerBuilder {
    /// The keys that [`set`](Self::set) takes.
    pub const KEYS: &[&str] = &[
        "acks",
        "allow.auto.create.topics",
        "batch.size",
        "buffer.memory",
        "compression.type",
        "delivery.timeout.ms",
        "enable.idempotence",
        "linger.ms",
        "max.request.size",
        "partitioner",
        "transaction.timeout.ms",
    ];

    /// `acks`: `all`, `1` or `0`. Default: all.
    pub fn acks(mut self, acks: Acks) -> Self {
        self.options.acks = acks;
        self
    }

    /// `enable.idempotence`: whether the broker recognises a batch that is sent again. Default: on
    /// with [`Acks::All`]. With [`Acks::Leader`] it removes duplicates, but cannot prevent loss.
    ///
    /// With it a partition has up to five batches in flight. Without it there is one, which keeps
    /// the order.
    pub fn idempotence(mut self, is_on: bool) -> Self {
        self.options.idempotence = Some(is_on);
        self
    }

    /// `compression.type`: `none`, `gzip`, `snappy`, `lz4` or `zstd`. Default: none.
    pub fn compression(mut self, codec: Compression) -> Self {
        self.options.compression = codec;
        self
    }

    /// `partitioner`: `murmur2`, `crc32` or `sticky`. Default: murmur2, as in Java. **librdkafka
    /// places keys by [`Partitioner::Crc32`]**, so choose that to take over from it.
    pub fn partitioner(mut self, partitioner: Partitioner) -> Self {
        self.options.partitioner = partitioner;
        self
    }

    /// `linger.ms`: how long a batch that is not full waits for more records. It does not wait
    /// while somebody is in [`Producer::send`] or [`Producer::flush`]. Default: 5 ms.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.options.linger = linger;
        self
    }

    /// `batch.size`: the bytes at which a batch is full, before compression. Default: 128 KiB.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.options.batch_bytes = bytes;
        self
    }

    /// `buffer.memory`: the bytes of records that may be queued or in flight, counting 36 more for
    /// each, and 10 for each header. Default: 32 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.options.buffer_bytes = bytes;
        self
    }

    /// `max.request.size`: the largest record that is taken, counted as for
    /// [`buffer_bytes`](Self::buffer_bytes). As in Java, it also bounds each batch, and all the
    /// batches of one request together. Default: 1 MiB.
    pub fn max_record_bytes(mut self, bytes: usize) -> Self {
        self.options.max_record_bytes = bytes;
        self
    }

    /// `delivery.timeout.ms`: how long a record may wait for room, and then how long it is tried.
    /// A request that is in flight by then still gets its time. Default: 2 minutes.
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.options.delivery_timeout = timeout;
        self
    }

    /// `allow.auto.create.topics`: whether a broker that is set to may create a missing topic.
    /// Default: true.
    pub fn create_topics(mut self, may_create: bool) -> Self {
        self.options.creates_topics = may_create;
        self
    }

    /// `transaction.timeout.ms`: how long after its first record the broker aborts a transaction
    /// that is still open. Default: 1 minute.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.options.transaction_timeout = timeout;
        self
    }

    /// Sets an option by the key that its method names. A key that is not among [`Self::KEYS`] is
    /// a mistake, as is a value that does not fit it.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        if let Err(config_error) = self.options.set(key, value) {
            self.config_error.get_or_insert(config_error);
        }
        self
    }

    /// Starts the producer's task on the current runtime. It asks the cluster nothing until the
    /// first record, and cancelling it leaves nothing behind.
    ///
    /// # Errors
    /// On a mistake in the options.
    pub async fn build(self) -> Result<Producer> {
        self.config_error.map_or(Ok(()), Err)?;
        self.options.check()?;
        Ok(Producer::start(self.client, self.options, None))
    }

    /// Takes `id` over: whoever held it is fenced, and its open transaction aborted. So give each
    /// instance of an application an id of its own, which it keeps across restarts.
    ///
    /// If cancelled, the last holder may have been fenced all the same.
    ///
    /// # Errors
    /// On a mistake in the options, or if the id's coordinator cannot be reached.
    pub async fn build_transactional(self, id: impl Into<String>) -> Result<TransactionalProducer> {
        self.config_error.map_or(Ok(()), Err)?;
        self.options.check()?;
        if self.options.acks != Acks::All || !self.options.is_idempotent() {
            return Err(Error::config("transactions need acks=all and enable.idempotence"));
        }
        TransactionalProducer::start(self.client, self.options, id.into()).await
    }
}

impl Options {
    pub(super) fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.acks == Acks::All)
    }

    pub(super) fn codec(&self) -> ottla_record::Compression {
        match self.compression {
            Compression::None => ottla_record::Compression::None,
            Compression::Gzip => ottla_record::Compression::Gzip,
            Compression::Snappy => ottla_record::Compression::Snappy,
            Compression::Lz4 => ottla_record::Compression::Lz4,
            Compression::Zstd => ottla_record::Compression::Zstd,
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        use Compression::{Gzip, Lz4, Snappy, Zstd};
        use Partitioner::{Crc32, Murmur2, Sticky};
        match key {
            "acks" => {
                let all =
                    [("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)];
                self.acks = settings::choice(key, value, &all)?;
            }
            "allow.auto.create.topics" => self.creates_topics = settings::parse(key, value)?,
            "batch.size" => self.batch_bytes = settings::parse(key, value)?,
            "buffer.memory" => self.buffer_bytes = settings::parse(key, value)?,
            "compression.type" => {
                let all = [
                    ("none", Compression::None),
                    ("gzip", Gzip),
                    ("snappy", Snappy),
                    ("lz4", Lz4),
                    ("zstd", Zstd),
                ];
                self.compression = settings::choice(key, value, &all)?;
            }
            "delivery.timeout.ms" => self.delivery_timeout = settings::millis(key, value)?,
            "enable.idempotence" => self.idempotence = Some(settings::parse(key, value)?),
            "linger.ms" => self.linger = settings::millis(key, value)?,
            "max.request.size" => self.max_record_bytes = settings::parse(key, value)?,
            "partitioner" => {
                let all = [("murmur2", Murmur2), ("crc32", Crc32), ("sticky", Sticky)];
                self.partitioner = settings::choice(key, value, &all)?;
            }
            "transaction.timeout.ms" => self.transaction_timeout = settings::millis(key, value)?,
            _ => return Err(settings::unknown(key, ProducerBuilder::KEYS)),
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        settings::check_timeout("delivery.timeout.ms", self.delivery_timeout)?;
        settings::check_timeout("transaction.timeout.ms", self.transaction_timeout)?;
        settings::check_range("batch.size", self.batch_bytes, 0..=MAX_BYTES)?;
        settings::check_range(
            "buffer.memory",
            self.buffer_bytes,
            1..=tokio::sync::Semaphore::MAX_PERMITS,
        )?;
        settings::check_range("max.request.size", self.max_record_bytes, 1..=MAX_BYTES)?;
        if self.linger >= self.delivery_timeout {
            return Err(Error::config("linger.ms must be less than delivery.timeout.ms"));
        }
        if self.is_idempotent() && self.acks == Acks::None {
            return Err(Error::config("enable.idempotence needs acks of 1 or all"));
        }
        Ok(())
    }
}
