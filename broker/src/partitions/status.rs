//! What can be told of a partition without its lock, so that no probe waits for a stuck write.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use ottla_replication::{Offset, Replica};

use super::Partition;

/// The offsets and size of a partition, as of its last change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status {
    pub(crate) log_start: Offset,
    /// The LSO.
    pub(crate) last_stable_offset: Offset,
    pub(crate) high_watermark: Offset,
    /// The LEO.
    pub(crate) log_end: Offset,
    pub(crate) size_bytes: u64,
}

/// Written under the partition's lock. The offsets are read in the opposite order, so a reader
/// never sees a start past the high watermark, or that past the end, except during a truncation.
#[derive(Default)]
pub(super) struct PublishedStatus {
    log_start: AtomicI64,
    last_stable_offset: AtomicI64,
    high_watermark: AtomicI64,
    log_end: AtomicI64,
    size_bytes: AtomicU64,
    is_leading: AtomicBool,
    is_replicated: AtomicBool,
    /// See [`Partition::has_transaction_idle_since`]. `i64::MAX` if none is open.
    oldest_transaction_write_ms: AtomicI64,
}

impl PublishedStatus {
    pub(super) fn new(replica: &Replica) -> Self {
        let status = Self { oldest_transaction_write_ms: i64::MAX.into(), ..Self::default() };
        status.store(replica);
        status
    }

    pub(super) fn store(&self, replica: &Replica) {
        let log = replica.log();
        self.is_leading.store(replica.check_leading(None).is_ok(), Ordering::Relaxed);
        let is_replicated = replica.assignment().is_some_and(|it| it.replicas.len() > 1);
        self.is_replicated.store(is_replicated, Ordering::Relaxed);
        if log.is_lent() {
            return;
        }
        self.size_bytes.store(log.size_bytes(), Ordering::Relaxed);
        self.log_end.store(log.end_offset().get(), Ordering::Release);
        self.high_watermark.store(replica.high_watermark().get(), Ordering::Release);
        self.last_stable_offset.store(log.stable_offset().get(), Ordering::Release);
        self.log_start.store(log.start_offset().get(), Ordering::Release);
    }

    pub(super) fn load(&self) -> Status {
        Status {
            log_start: Offset::new(self.log_start.load(Ordering::Acquire)),
            last_stable_offset: Offset::new(self.last_stable_offset.load(Ordering::Acquire)),
            high_watermark: Offset::new(self.high_watermark.load(Ordering::Acquire)),
            log_end: Offset::new(self.log_end.load(Ordering::Acquire)),
            size_bytes: self.size_bytes.load(Ordering::Relaxed),
        }
    }

    pub(super) fn is_replicated(&self) -> bool {
        self.is_replicated.load(Ordering::Relaxed)
    }

    pub(super) fn is_leading(&self) -> bool {
        self.is_leading.load(Ordering::Relaxed)
    }
}

impl Partition {
    /// Whether a transaction holds the LSO back whose producer last wrote before `time_ms`, as of
    /// the last [measurement](Self::measure_transactions). Takes no lock.
    pub(crate) fn has_transaction_idle_since(&self, time_ms: i64) -> bool {
        self.is_held_back()
            && self.status.oldest_transaction_write_ms.load(Ordering::Relaxed) < time_ms
    }

    /// Walks the producers, which costs too much to do at each append.
    pub(crate) fn measure_transactions(&self) {
        let oldest_write_ms = |replica: &Replica| {
            let open = replica.log().producers().filter(|it| it.open_since.is_some());
            open.map(|it| it.last_seen_ms).min()
        };
        let oldest = self.is_held_back().then(|| self.inspect(|it| oldest_write_ms(&it.replica)));
        let oldest = oldest.flatten().unwrap_or(i64::MAX);
        self.status.oldest_transaction_write_ms.store(oldest, Ordering::Relaxed);
    }

    fn is_held_back(&self) -> bool {
        let status = self.status();
        status.last_stable_offset < status.high_watermark
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use ottla_ids::{DirectoryId, LeaderEpoch, NodeId, ProducerId, TopicId};
    use ottla_network::Host;
    use ottla_record::{BatchBuilder, Compression, Decision, Marker, ValidBatch};
    use ottla_replication::{AckFsync, Assignment};
    use ottla_storage::{Folder, Log, SimDisk};

    use super::*;
    use crate::Config;
    use crate::partitions::{DataDir, IoPools, PartitionId, Syncs};

    fn sole_leader() -> Arc<Partition> {
        let storage = Folder::open(&SimDisk::new(0).disk(), "/data").unwrap();
        let (node, log) = (NodeId::new(1), Log::options().create_in(&storage, "t-0", [7; 16]));
        let pools = IoPools::new(&Host::real(), 0, &Config::builder().build().unwrap()).unwrap();
        let syncs = Syncs::new(&Host::real(), 0, 1);
        let data_dir = Arc::new(DataDir::new(DirectoryId::ZERO, storage, pools, syncs, 0));
        let id = PartitionId { topic: TopicId::from_bytes([7; 16]), index: 0 };
        let partition = Partition::new(id, data_dir, Replica::new(node, log.unwrap()));
        partition.mutate(|state| {
            state.replica.assign(Assignment {
                leader: Some(node),
                leader_epoch: LeaderEpoch::ZERO,
                partition_epoch: 0,
                replicas: vec![node],
                in_sync: vec![node],
                min_in_sync: 1,
                fsync: AckFsync::Never,
            })
        });
        partition
    }

    #[test]
    fn an_idle_transaction_shows_while_the_partition_is_locked_and_until_it_ends() {
        let (partition, producer) = (sole_leader(), ProducerId::new(7));
        let append = |batch: ValidBatch| {
            partition.mutate(|state| state.replica.append_now(&batch, 1000).map(drop)).unwrap();
        };
        let mut builder =
            BatchBuilder::new(Compression::None).producer(producer, 0, 0).transactional();
        builder.push(0, None, None, &[]);
        append(builder.finish().unwrap());
        partition.measure_transactions();
        let is_idle_since = |time_ms| partition.has_transaction_idle_since(time_ms);
        assert_eq!(partition.inspect(|_locked| [1000, 1001].map(is_idle_since)), [false, true]);

        append(Marker::new(Decision::Abort, 0).to_batch(producer, 0, 0));
        assert!(!is_idle_since(1001));
    }
}
