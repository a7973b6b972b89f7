//! Each kind of fault, at every single disk operation of a workload.

use std::io;
use std::ops::Range;

use ottla_storage::{AppendError, ErrorKind, SimDisk};

use crate::fixtures::*;
use crate::workload::Workload;

const STEPS: usize = 60;
const PATH: &str = "/var/data";

/// Runs the workload until `fault`, planted on the disk, stops it.
fn run_into(seed: u64, disk_seed: u64, fault: impl Fn(&SimDisk)) -> (SimDisk, Workload, bool) {
    let (sim, mut workload) = (SimDisk::new(disk_seed), Workload::new(seed, PATH));
    fault(&sim);
    let outcome = workload.recover(&sim.disk()).and_then(|()| workload.run(STEPS));
    let survives = outcome.as_ref().err().is_none_or(|error| {
        assert_ne!(error.kind(), ErrorKind::Damaged, "{error}");
        workload.survives(error)
    });
    (sim, workload, survives)
}

fn at_every_operation(seeds: Range<u64>, trial: impl Fn(u64, u64)) {
    for seed in seeds {
        let operations = run_into(seed, 0, |_| ()).0.operations();
        assert!(operations > 100);
        for operation in 0..operations {
            let outcome =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| trial(seed, operation)));
            assert!(outcome.is_ok(), "with seed {seed}, at operation {operation}");
        }
    }
}

/// What recovery kept must also survive the next power cut.
fn go_on_and_lose_power(sim: &SimDisk, workload: &mut Workload) {
    workload.run(6).unwrap();
    sim.power_cut();
    workload.recover(&sim.disk()).unwrap();
}

#[test]
fn power_cut_at_every_operation_keeps_what_was_synced() {
    at_every_operation(0..6, |seed, operation| {
        let (sim, mut workload, _) = run_into(seed, operation, |sim| sim.cut_power_at(operation));
        sim.power_cut();
        workload.recover(&sim.disk()).unwrap();
        go_on_and_lose_power(&sim, &mut workload);
    });
}

#[test]
fn kill_at_every_operation_leaves_nothing_for_a_later_power_cut_to_take() {
    at_every_operation(6..9, |seed, operation| {
        let (sim, mut workload, _) = run_into(seed, operation, |sim| sim.cut_power_at(operation));
        sim.kill();
        workload.recover(&sim.disk()).unwrap();
        go_on_and_lose_power(&sim, &mut workload);
    });
}

#[test]
fn power_cut_at_every_operation_of_recovery_keeps_what_was_synced() {
    for seed in 0..24 {
        for operation in 0.. {
            let (sim, mut workload, _) =
                run_into(seed, seed, |sim| sim.cut_power_at(40 + 7 * seed));
            if seed % 2 == 0 {
                sim.power_cut()
            } else {
                sim.kill()
            }
            sim.cut_power_at(sim.operations() + operation);
            let finished = workload.recover(&sim.disk()).is_ok();
            sim.power_cut();
            workload.recover(&sim.disk()).unwrap();
            if finished {
                break;
            }
        }
    }
}

fn error_at_every_operation(seeds: Range<u64>, kind: io::ErrorKind) {
    at_every_operation(seeds, |seed, operation| {
        let (sim, mut workload, survives) =
            run_into(seed, operation, |s| s.fail_at(operation, kind));
        // A sync that fails while its file is evicted shows only at the next step.
        if !survives
            || workload.run(4).is_err_and(|error| {
                assert_eq!(error.kind(), ErrorKind::Failed, "{error}");
                true
            })
        {
            sim.kill();
            workload.recover(&sim.disk()).unwrap();
        }
        go_on_and_lose_power(&sim, &mut workload);
    });
}

#[test]
fn io_error_at_every_operation_loses_nothing_synced() {
    error_at_every_operation(9..11, io::ErrorKind::Other);
}

#[test]
fn full_disk_at_every_operation_loses_nothing_synced() {
    error_at_every_operation(11..13, io::ErrorKind::StorageFull);
}

#[test]
fn long_histories_match_a_plain_list() {
    for seed in 0..20 {
        let (sim, mut workload) = (SimDisk::new(seed), Workload::new(seed, PATH));
        for round in 0..30 {
            workload.recover(&sim.disk()).unwrap();
            workload.run(40).unwrap();
            if round % 2 == 0 { sim.power_cut() } else { sim.kill() }
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let digest = |seed| {
        let (sim, mut workload, _) = run_into(seed, seed, |sim| sim.cut_power_at(120));
        sim.power_cut();
        workload.recover(&sim.disk()).unwrap();
        sim.digest()
    };
    assert_eq!(digest(1), digest(1));
    assert_ne!(digest(1), digest(2));
}

#[test]
fn unsynced_records_are_sometimes_lost_sometimes_torn_and_sometimes_kept() {
    let outcomes: Vec<_> = (0..40)
        .map(|seed| {
            let (sim, _, mut log) = new_log(seed);
            fill(&mut log, 5);
            sim.power_cut();
            let log = reopen(&sim).unwrap();
            (log.end_offset().get(), log.recovery().truncated_bytes() > 0)
        })
        .collect();
    assert!(outcomes.contains(&(0, false)) && outcomes.contains(&(5, false)));
    assert!(outcomes.iter().any(|&(end, torn)| end > 0 && torn));
}

#[test]
fn failed_sync_is_final_for_the_whole_directory() {
    let (sim, data_dir, mut log) = new_log(0);
    let mut neighbour = options().create_in(&data_dir, "t-1", [1; 16]).unwrap();
    fill(&mut log, 2);
    sim.fail_at(sim.operations(), io::ErrorKind::Other);
    assert_eq!(log.sync().unwrap_err().kind(), ErrorKind::Failed);

    let operations = sim.operations();
    assert_eq!(log.sync().unwrap_err().kind(), ErrorKind::Failed);
    assert_eq!(log.checkpoint().unwrap_err().kind(), ErrorKind::Failed);
    assert_eq!(
        data_dir.write_state("clean", *b"TEST", 1, b"").unwrap_err().kind(),
        ErrorKind::Failed
    );
    assert!(matches!(append(&mut neighbour, &plain(0)), Err(AppendError::Storage(_))));
    assert_eq!((log.durable_offset(), sim.operations()), (at(0), operations));
    assert!(data_dir.is_failed());
}

#[test]
fn eviction_does_not_hide_a_failed_sync() {
    for syncs_on_eviction in [true, false] {
        let sim = ottla_storage::SimDisk::new(0);
        if syncs_on_eviction {
            sim.sync_files_only();
        }
        let data_dir = open_data_dir(&sim);
        let [mut log, mut neighbour] =
            [NAME, "t-1"].map(|name| options().create_in(&data_dir, name, [1; 16]).unwrap());
        data_dir.set_max_open_files(1);
        fill(&mut log, 1);
        if !syncs_on_eviction {
            fill(&mut neighbour, 1);
        }
        sim.fail_at(sim.operations(), io::ErrorKind::Other);
        assert!(!syncs_on_eviction || append(&mut neighbour, &plain(0)).is_err());
        assert_eq!(log.sync().unwrap_err().kind(), ErrorKind::Failed);
    }
}

#[test]
fn running_out_of_descriptors_is_not_final() {
    const EMFILE: i32 = 24;
    let (sim, data_dir, mut log) = new_log(0);
    fill(&mut log, 11);
    // Two segments are synced, and then the directory is opened.
    sim.fail_at(sim.operations() + 2, io::Error::from_raw_os_error(EMFILE));
    assert_eq!(log.sync().unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(log.durable_offset(), at(0));
    assert!(!data_dir.is_failed());
    log.sync().unwrap();
    assert_eq!(log.durable_offset(), at(11));
}

#[test]
fn full_disk_leaves_no_half_batch() {
    let (sim, data_dir, mut log) = new_log(0);
    append(&mut log, &stamped(1, 0, 0)).unwrap();
    sim.set_capacity(1 << 20);
    sim.set_capacity((1 << 20) - data_dir.free_bytes().unwrap() + 70);

    let refused = append(&mut log, &stamped(1, 0, 1));
    assert!(matches!(refused, Err(AppendError::Storage(e)) if e.kind() == ErrorKind::Full));
    assert_eq!((log.end_offset(), data_dir.free_bytes().unwrap()), (at(1), 70));

    sim.set_capacity(1 << 20);
    let retry = append(&mut log, &stamped(1, 0, 1)).unwrap();
    assert_eq!((retry.offsets(), retry.is_duplicate()), (at(1)..at(2), false));
}

#[test]
fn failed_read_during_recovery_cuts_nothing() {
    for operation in 0..40 {
        let (sim, _, mut log) = new_log(0);
        fill(&mut log, 15);
        sim.kill();
        let data_dir = open_data_dir(&sim);
        sim.fail_at(sim.operations() + operation, io::ErrorKind::Other);
        let log = options().open_in(&data_dir, NAME, 0).or_else(|_| {
            sim.kill();
            reopen(&sim)
        });
        // A failed sync of a segment does lose its unsynced records.
        assert!(log.unwrap().end_offset() == at(15) || data_dir.is_failed(), "at {operation}");
    }
}
