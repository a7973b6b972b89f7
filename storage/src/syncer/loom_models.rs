//! Interleavings of producers with the real syncer, over a real log on the simulated disk.

use std::sync::Arc;
use std::task::Waker;

use loom::sync::{Condvar, Mutex};
use loom::thread::{Builder, JoinHandle};

use ottla_record::{BatchBuilder, Compression};

use crate::{
    AppendError, Error, Folder, LeaderEpoch, Log, Offset, PendingSync, SimDisk, SyncTarget, Synced,
    Syncer, WriteMode,
};

struct Partition {
    log: Mutex<Log>,
    synced: Condvar,
}

impl SyncTarget for Partition {
    fn begin_sync(&self) -> Option<PendingSync> {
        self.log.lock().unwrap().begin_sync()
    }

    fn end_sync(&self, outcome: Result<Synced, Error>, _: &mut Vec<Waker>) {
        self.log.lock().unwrap().end_sync(outcome.unwrap());
        self.synced.notify_all();
    }
}

impl Partition {
    fn append_and_request_sync(self: &Arc<Self>, syncer: &Syncer) -> Offset {
        let mut log = self.log.lock().unwrap();
        let end = append(&mut log);
        let must_enqueue = log.request_sync();
        drop(log);
        assert!(!must_enqueue || syncer.enqueue(self.clone()));
        end
    }

    fn wait_until_durable(&self, offset: Offset) {
        let mut log = self.log.lock().unwrap();
        while log.durable_offset() < offset {
            log = self.synced.wait(log).unwrap();
        }
    }
}

/// The record stays in memory until a sync takes it, so a crash is sure to lose one that none did.
fn append(log: &mut Log) -> Offset {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.push(0, None, Some(b"v"), &[]);
    let batch = builder.finish().unwrap();
    loop {
        match log.append_batch_as(&batch, LeaderEpoch::ZERO, 0, WriteMode::Behind) {
            Err(AppendError::NotReady(job)) => log.finish(job.run().unwrap()),
            appended => return appended.unwrap().offsets().end,
        }
    }
}

/// Loom's own stacks are too small for a log in a debug build.
fn spawn(work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    Builder::new().stack_size(1 << 16).spawn(work).unwrap()
}

/// Runs `scenario` beside the syncer's drivers, then checks that what was published is durable.
fn model(drivers: usize, scenario: fn(&Arc<Partition>, &Syncer)) {
    let run = move || {
        let sim = SimDisk::new(0);
        let open_data_dir = || Folder::open(&sim.disk(), "/data").unwrap();
        let data_dir = open_data_dir();
        data_dir.set_journal_bytes(32 << 10, 0);
        let log = Log::options().create_in(&data_dir, "log", [0; 16]).unwrap();
        let partition = Arc::new(Partition { log: Mutex::new(log), synced: Condvar::new() });
        let syncer = Syncer::new();
        let drivers = Vec::from_iter(std::iter::repeat_n(syncer.clone(), drivers).map(|driven| {
            spawn(move || {
                while let Some(round) = loom::future::block_on(driven.next_round()) {
                    round.sync().publish();
                }
            })
        }));
        scenario(&partition, &syncer);
        syncer.close();
        drivers.into_iter().for_each(|driver| driver.join().unwrap());

        let published = partition.log.lock().unwrap().durable_offset();
        sim.power_cut();
        assert!(
            Log::options().open_in(&open_data_dir(), "log", 0).unwrap().end_offset() >= published
        );
    };
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.check(move || spawn(run).join().unwrap());
}

#[test]
fn every_waiter_is_woken() {
    model(1, |partition, syncer| {
        let (other_partition, other_syncer) = (partition.clone(), syncer.clone());
        let other = spawn(move || {
            other_partition
                .wait_until_durable(other_partition.append_and_request_sync(&other_syncer));
        });
        partition.wait_until_durable(partition.append_and_request_sync(syncer));
        other.join().unwrap();
    });
}

#[test]
fn either_of_two_drivers_takes_each_request() {
    model(2, |partition, syncer| {
        partition.append_and_request_sync(syncer);
        partition.wait_until_durable(partition.append_and_request_sync(syncer));
    });
}

#[test]
fn append_during_a_sync_is_not_published_by_it() {
    model(1, |partition, syncer| {
        partition.append_and_request_sync(syncer);
        append(&mut partition.log.lock().unwrap());
    });
}

#[test]
fn sync_from_before_a_truncation_is_not_published() {
    model(1, |partition, syncer| {
        partition.append_and_request_sync(syncer);
        let mut log = partition.log.lock().unwrap();
        log.truncate_from(Offset::ZERO).unwrap();
        append(&mut log);
    });
}
