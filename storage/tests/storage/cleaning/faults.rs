//! The workload of cleaning, against each kind of fault at every single disk operation.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fs, io};

use ottla_storage::{Disk, ErrorKind, SimDisk};

use super::workload::Workload;

const STEPS: usize = 110;
const PATH: &str = "/data";

/// Runs the workload until a fault stops it. Returns whether the log can go on.
fn run(sim: &SimDisk, workload: &mut Workload) -> bool {
    let outcome = workload.recover(&sim.disk()).and_then(|()| workload.run(STEPS));
    outcome.err().is_none_or(|error| {
        assert_ne!(error.kind(), ErrorKind::Damaged, "{error}");
        error.kind() != ErrorKind::Failed
    })
}

fn at_every_operation(seeds: Range<u64>, trial: impl Fn(&SimDisk, &mut Workload, u64)) {
    for seed in seeds {
        let whole = SimDisk::new(0);
        run(&whole, &mut Workload::new(seed, PATH));
        assert!(whole.operations() > 200);
        for operation in 0..whole.operations() {
            let (sim, mut workload) = (SimDisk::new(operation), Workload::new(seed, PATH));
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                trial(&sim, &mut workload, operation);
                sim.power_cut();
                workload.recover(&sim.disk()).unwrap();
                workload.settle().unwrap();
            }));
            assert!(outcome.is_ok(), "with seed {seed}, at operation {operation}");
        }
    }
}

#[test]
fn power_cut_at_every_operation_of_cleaning_loses_and_revives_nothing() {
    at_every_operation(0..6, |sim, workload, operation| {
        sim.cut_power_at(operation);
        run(sim, workload);
    });
}

#[test]
fn kill_at_every_operation_of_cleaning_leaves_nothing_for_a_power_cut_to_take() {
    at_every_operation(6..8, |sim, workload, operation| {
        sim.cut_power_at(operation);
        run(sim, workload);
        sim.kill();
        // The power fails at some point of recovery, or soon after it.
        sim.cut_power_at(sim.operations() + operation % 61);
        run(sim, workload);
    });
}

#[test]
fn cleaning_goes_on_after_an_error_at_any_operation() {
    for (seeds, kind) in [(8..9, io::ErrorKind::Other), (9..12, io::ErrorKind::StorageFull)] {
        at_every_operation(seeds, |sim, workload, operation| {
            sim.fail_at(operation, kind);
            // A sync that fails while its file is evicted shows only at a later step.
            if run(sim, workload)
                && let Err(error) = workload.run(20)
            {
                assert_eq!(error.kind(), ErrorKind::Failed, "{error}");
            }
        });
    }
}

#[test]
fn long_histories_of_cleaning_keep_the_latest_of_each_key() {
    let mut overtaken_reads = 0;
    for seed in 0..24 {
        let (sim, mut workload) = (SimDisk::new(seed), Workload::new(seed, PATH));
        for round in 0..12 {
            workload.recover(&sim.disk()).unwrap();
            workload.run(150).unwrap();
            if round % 4 == 3 {
                workload.settle().unwrap();
            }
            if round % 2 == 0 { sim.power_cut() } else { sim.kill() }
        }
        overtaken_reads += workload.overtaken_reads;
    }
    assert!(overtaken_reads > 0);
}

#[test]
fn cleaning_leaves_no_file_behind_on_a_real_disk() {
    for seed in 0..2 {
        let data_dir = tempfile::tempdir().unwrap();
        let mut workload = Workload::new(seed, data_dir.path().to_str().unwrap());
        workload.recover(&Disk::real()).unwrap();
        workload.run(300).unwrap();
        let log = workload.settle().unwrap();

        let mut segment_bytes = 0;
        for path in fs::read_dir(log.path()).unwrap().map(|entry| entry.unwrap().path()) {
            match path.extension().unwrap().to_str().unwrap() {
                "log" => segment_bytes += path.metadata().unwrap().len(),
                "index" | "timeindex" => assert!(path.with_extension("log").exists(), "{path:?}"),
                other => assert!(matches!(other, "state" | "synced"), "{path:?}"),
            }
        }
        assert_eq!(segment_bytes, log.size_bytes());
    }
}
