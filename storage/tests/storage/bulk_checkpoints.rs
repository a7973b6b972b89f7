//! Checkpoints of many logs that share their syncs.

use ottla_storage::{Folder, IoJob, Log, SimDisk};

use crate::fixtures::*;

const LOGS: usize = 130;

/// Each has three batches, all synced and committed.
fn many_logs(seed: u64) -> (SimDisk, Folder, Vec<Log>) {
    let sim = SimDisk::new(seed);
    let data_dir = open_data_dir(&sim);
    let create = |index| {
        let mut log = options().create_in(&data_dir, &format!("t-{index}"), [7; 16]).unwrap();
        fill(&mut log, 3);
        log.sync().unwrap();
        log.commit(at(3));
        log
    };
    let logs = (0..LOGS).map(create).collect();
    (sim, data_dir, logs)
}

fn begin_all(logs: &mut [Log]) -> Vec<IoJob> {
    logs.iter_mut().map(|log| log.begin_checkpoint().unwrap()).collect()
}

/// Returns whether all succeeded.
fn run_all(data_dir: &Folder, logs: &mut [Log], jobs: Vec<IoJob>) -> bool {
    let results = logs.iter_mut().zip(data_dir.checkpoint_in_bulk(jobs));
    results.filter_map(|(log, done)| done.map(|done| log.finish(done)).err()).count() == 0
}

fn after_power_cut(sim: &SimDisk) -> Vec<Log> {
    sim.power_cut();
    let data_dir = open_data_dir(sim);
    (0..LOGS).map(|index| options().open_in(&data_dir, &format!("t-{index}"), 0).unwrap()).collect()
}

#[test]
fn they_take_three_syncs_and_a_power_cut_leaves_each_state_old_or_new() {
    let (sim, data_dir, mut logs) = many_logs(0);
    let (operations, syncs, jobs) = (sim.operations(), sim.syncs(), begin_all(&mut logs));
    assert!(run_all(&data_dir, &mut logs, jobs));
    let syncs = sim.syncs() - syncs;
    assert!(logs.iter_mut().all(|log| log.begin_checkpoint().is_none()));

    // The last are the renames, and the syncs on either side of them.
    let total = sim.operations() - operations;
    let last = [0, 1, 2, 60, 129, 130, 131, 132, 133].map(|from_end| total - from_end);
    for operation in (0..total).step_by(211).chain(last) {
        let (sim, data_dir, mut logs) = many_logs(operation);
        sim.cut_power_at(sim.operations() + operation);
        let jobs = begin_all(&mut logs);
        let has_returned = run_all(&data_dir, &mut logs, jobs);
        assert_eq!(has_returned, operation == total);
        for mut log in after_power_cut(&sim) {
            let is_new = log.committed_offset() == at(3);
            assert_eq!(log.end_offset(), at(3));
            assert!(is_new || !has_returned);
            // Neither are batches scanned, nor is an index rebuilt.
            assert_eq!(log.begin_checkpoint().is_none(), is_new, "{operation}");
        }
    }
    assert_eq!(syncs, 3);
}

#[test]
fn one_that_is_overtaken_or_removes_segments_is_left_out() {
    let (sim, data_dir, mut logs) = many_logs(0);
    fill(&mut logs[0], 10);
    logs[0].advance_start(at(10));
    let jobs = begin_all(&mut logs);
    logs[1].delete_before(at(2)).unwrap();
    logs[2].truncate_from(at(1)).unwrap();
    assert!(run_all(&data_dir, &mut logs, jobs));

    assert_eq!(logs[0].durable_start_offset(), at(0));
    logs[0].checkpoint().unwrap();
    let logs = after_power_cut(&sim);
    let ranges = logs[..4].iter().map(|log| log.start_offset().get()..log.end_offset().get());
    assert_eq!(Vec::from_iter(ranges), [10..13, 2..3, 0..1, 0..3]);
}
