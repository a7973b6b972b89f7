//! Jobs and pending syncs that run twice, late, or after their log has changed.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use ottla_record::{BatchBuilder, Compression};
use ottla_storage::{
    AppendError, Error, ErrorKind, LeaderEpoch, Log, PendingSync, SyncRound, SyncTarget, Synced,
    Syncer,
};

use crate::fixtures::*;

#[test]
fn append_is_one_write_and_a_roll_one_create() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 1);
    let before = sim.operations();
    fill(&mut log, 10);
    assert_eq!(sim.operations() - before, 11);
    assert!(log.wants_checkpoint());
}

#[test]
fn a_roll_writes_no_more_in_a_long_log_than_in_a_short_one() {
    let (sim, _, mut log) = new_log(0);
    log.set_options(options().segment_bytes(BATCH_BYTES)).unwrap();
    let [first, .., last] = [(); 4].map(|()| {
        let before = sim.written_bytes();
        for _ in 0..300 {
            fill(&mut log, 1);
            if log.wants_checkpoint() {
                log.checkpoint().unwrap();
            }
        }
        sim.written_bytes() - before
    });
    assert!(last < first * 5 / 4, "the first rolls wrote {first} bytes, and the last {last}");
    log.sync().unwrap();
    sim.power_cut();
    let log = reopen(&sim).unwrap();
    assert_eq!(log.end_offset(), at(1200));
    assert!(log.recovery().scanned_bytes() <= 1200 / 32 * BATCH_BYTES);
}

#[test]
fn once_a_roll_is_due_smaller_batches_wait_too() {
    let (_, _, mut log) = new_log(0);
    let sized = |bytes| {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(0, None, Some(&vec![0; bytes]), &[]);
        builder.finish().unwrap()
    };
    fill(&mut log, 5);
    assert!(matches!(append(&mut log, &sized(1000)), Err(AppendError::LargerThanSegment)));
    drop(expect_job(&mut log, &sized(600)));
    drop(expect_job(&mut log, &plain(0)));
}

#[test]
fn full_index_rolls_the_segment() {
    let (_, data_dir, _) = new_log(0);
    let mut log = options().index_bytes(36).create_in(&data_dir, "t-1", [1; 16]).unwrap();
    fill(&mut log, 5);
    assert!(!log.wants_checkpoint());
    fill(&mut log, 1);
    assert!(log.wants_checkpoint());
}

#[test]
fn late_roll_jobs_leave_the_new_segment_alone() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 10);
    let [first, second, third] = [(); 3].map(|()| expect_job(&mut log, &plain(0)));
    log.finish(first.run().unwrap());
    fill(&mut log, 5);
    log.finish(second.run().unwrap());
    fill(&mut log, 10);
    log.finish(third.run().unwrap());
    log.sync().unwrap();
    sim.power_cut();
    assert_eq!(reopen(&sim).unwrap().iter_from(at(0)).unwrap().map(Result::unwrap).count(), 25);
}

#[test]
fn unfinished_roll_survives_the_deletion_of_older_segments() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 20);
    let rolled = expect_job(&mut log, &plain(0)).run().unwrap();
    log.delete_before(at(15)).unwrap();
    log.finish(rolled);
    fill(&mut log, 1);
    log.sync().unwrap();
    sim.power_cut();
    assert_eq!(reopen(&sim).unwrap().end_offset(), at(21));
}

#[test]
fn jobs_of_a_deleted_log_leave_its_successor_alone() {
    let (sim, data_dir, mut log) = new_log(0);
    fill(&mut log, 10);
    let jobs = [expect_job(&mut log, &plain(0)), log.begin_checkpoint().unwrap()];
    data_dir.delete_log(NAME).unwrap();
    drop(log);
    let mut successor = options().create_in(&data_dir, NAME, [8; 16]).unwrap();
    fill(&mut successor, 12);
    for job in jobs {
        assert_eq!(job.run().unwrap_err().kind(), ErrorKind::Deleted);
    }
    sim.kill();
    let log = reopen(&sim).unwrap();
    assert_eq!((log.id(), log.end_offset()), ([8; 16], at(12)));
}

#[test]
fn overtaken_checkpoint_does_not_bring_back_deleted_segments() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 25);
    let overtaken = log.begin_checkpoint().unwrap();
    log.delete_before(at(22)).unwrap();
    log.finish(overtaken.run().unwrap());
    sim.power_cut();
    assert_eq!(reopen(&sim).unwrap().start_offset(), at(22));
}

#[test]
fn pending_sync_from_before_a_truncation_publishes_nothing() {
    let (sim, _, mut log) = new_log(0);
    fill(&mut log, 8);
    let pending = log.begin_sync().unwrap();
    log.truncate_from(at(2)).unwrap();
    fill(&mut log, 3);
    log.end_sync(pending.sync().unwrap());
    assert_eq!(log.durable_offset(), at(2));
    sim.kill();
    assert_eq!(reopen(&sim).unwrap().end_offset(), at(5));
}

struct Owner(Mutex<Log>);

impl SyncTarget for Owner {
    fn begin_sync(&self) -> Option<PendingSync> {
        self.0.lock().unwrap().begin_sync()
    }

    fn end_sync(&self, outcome: Result<Synced, Error>, _: &mut Vec<Waker>) {
        self.0.lock().unwrap().end_sync(outcome.unwrap());
    }
}

fn poll_round(syncer: &Syncer) -> Poll<Option<SyncRound>> {
    pin!(syncer.next_round()).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn one_round_covers_every_request_made_before_it() {
    let (_, data_dir, _) = new_log(0);
    let syncer = Syncer::new();
    let owners = ["a", "b"].map(|name| {
        let owner =
            Arc::new(Owner(Mutex::new(options().create_in(&data_dir, name, [0; 16]).unwrap())));
        let mut log = owner.0.lock().unwrap();
        assert!(!log.request_sync(), "nothing to sync");
        fill(&mut log, 1);
        assert!(log.request_sync() && syncer.enqueue(owner.clone()));
        fill(&mut log, 1);
        assert!(!log.request_sync(), "queued already");
        drop(log);
        owner
    });
    syncer.close();
    assert!(!syncer.enqueue(owners[0].clone()));

    let Poll::Ready(Some(round)) = poll_round(&syncer) else { panic!("no round") };
    owners[0].0.lock().unwrap().append_batch(&plain(0), LeaderEpoch::ZERO, 0).unwrap();
    round.sync().publish();
    assert_eq!(owners.map(|owner| owner.0.lock().unwrap().durable_offset()), [at(2); 2]);
    assert!(matches!(poll_round(&syncer), Poll::Ready(None)));
}

#[test]
fn a_new_leader_epoch_is_checkpointed_so_that_recovery_need_not_believe_its_first_batch() {
    const LAST_BYTE_OF_EPOCH: u64 = 15;
    let (sim, _data_dir, mut log) = new_log(0);
    fill(&mut log, 1);
    assert!(!log.wants_checkpoint());
    append_in(&mut log, &plain(1), LeaderEpoch::new(3), 0).unwrap();
    assert!(log.wants_checkpoint());
    log.checkpoint().unwrap();

    sim.power_cut();
    flip(&sim, &file(0, "log"), [BATCH_BYTES + LAST_BYTE_OF_EPOCH]);
    assert_eq!(reopen_damaged(&sim).epoch_at(at(1)), Some(LeaderEpoch::new(3)));
}
