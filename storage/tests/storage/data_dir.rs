//! The data directory's names, lock and state files.

use ottla_storage::{ErrorKind, Folder, SimDisk};

use crate::fixtures::*;

#[test]
fn directory_and_log_have_one_user_at_a_time() {
    let (sim, data_dir, log) = new_log(0);
    assert_eq!(Folder::open(&sim.disk(), "/data").unwrap_err().kind(), ErrorKind::Locked);
    assert_eq!(options().open_in(&data_dir, NAME, 0).unwrap_err().kind(), ErrorKind::Locked);
    assert_eq!(
        options().create_in(&data_dir, NAME, [0; 16]).unwrap_err().kind(),
        ErrorKind::AlreadyExists
    );
    drop((data_dir, log));
    reopen(&sim).unwrap();
}

#[test]
fn name_must_be_one_plain_component() {
    let (_, data_dir, _) = new_log(0);
    for name in ["", ".", "..", "a/b", "/a", "a\0", "lost+found", "+staging-1", &"n".repeat(256)] {
        let error = options().create_in(&data_dir, name, [0; 16]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{name:?}");
        assert_eq!(data_dir.delete_log(name).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn impossible_options_create_nothing() {
    let (_, data_dir, _) = new_log(0);
    for bad in
        [options().segment_bytes(0), options().segment_bytes(1 << 31), options().max_producers(0)]
    {
        assert_eq!(
            bad.create_in(&data_dir, "u", [0; 16]).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
    assert_eq!(data_dir.logs().unwrap(), [NAME]);
}

#[test]
fn deletion_is_whole_or_not_at_all_and_leaves_no_waste() {
    for (operation, seed) in (0..14).flat_map(|operation| (0..6).map(move |seed| (operation, seed)))
    {
        let (sim, data_dir, mut log) = new_log(seed);
        sim.set_capacity(1 << 20);
        fill(&mut log, 15);
        log.checkpoint().unwrap();
        sim.cut_power_at(sim.operations() + operation);
        let returned = data_dir.delete_log(NAME).is_ok();
        drop((log, data_dir));
        sim.power_cut();
        let data_dir = open_data_dir(&sim);
        if returned || data_dir.logs().unwrap().is_empty() {
            assert_eq!(data_dir.free_bytes().unwrap(), 1 << 20);
        } else {
            assert_eq!(options().open_in(&data_dir, NAME, 0).unwrap().end_offset(), at(15));
        }
    }
}

#[test]
fn logs_created_in_bulk_are_each_whole_or_absent() {
    let logs = Vec::from_iter((0..130).map(|n| (format!("t-{n}"), [n; 16])));
    for operation in (0..900).step_by(13) {
        let sim = SimDisk::new(operation);
        let data_dir = open_data_dir(&sim);
        sim.cut_power_at(sim.operations() + operation);
        let returned = data_dir.create_in_bulk(&logs).is_ok();
        sim.power_cut();
        let data_dir = open_data_dir(&sim);
        let found = data_dir.logs().unwrap();
        assert_eq!(returned, operation > 782, "{operation}");
        assert!(!returned || found.len() == logs.len());
        for (name, id) in logs.iter().filter(|(name, _)| found.contains(name)) {
            assert_eq!(options().open_in(&data_dir, name, 0).unwrap().id(), *id);
        }
    }
}

#[test]
fn state_file_is_old_or_new_after_a_power_cut() {
    for (operation, seed) in (0..7).flat_map(|operation| (0..12).map(move |seed| (operation, seed)))
    {
        let sim = SimDisk::new(seed);
        let data_dir = open_data_dir(&sim);
        data_dir.write_state("vote", *b"TEST", 1, &[1; 200]).unwrap();
        sim.cut_power_at(sim.operations() + operation);
        let returned = data_dir.write_state("vote", *b"TEST", 1, &[2; 300]).is_ok();
        sim.power_cut();
        let state = open_data_dir(&sim).read_state("vote", *b"TEST", 1).unwrap().unwrap();
        assert!(state == [2; 300] || (!returned && state == [1; 200]));
    }
}

#[test]
fn state_file_of_another_kind_or_version_is_refused() {
    let (sim, data_dir, _) = new_log(0);
    let refusal = |magic, version| data_dir.read_state("vote", magic, version).unwrap_err().kind();
    assert_eq!(data_dir.read_state("vote", *b"TEST", 2).unwrap(), None);
    data_dir.write_state("vote", *b"TEST", 2, b"x").unwrap();
    assert_eq!(refusal(*b"TEST", 1), ErrorKind::Unsupported);
    assert_eq!(refusal(*b"ELSE", 2), ErrorKind::Damaged);
    sim.flip_byte("/data/vote", 6).unwrap();
    assert_eq!(data_dir.read_state("vote", *b"TEST", 2).unwrap().unwrap(), b"x");
    flip(&sim, "/data/vote", [5, 6]);
    assert_eq!(refusal(*b"TEST", 2), ErrorKind::Damaged);
}

#[test]
fn least_used_log_gives_up_its_descriptor() {
    let (sim, data_dir, mut idle) = new_log(0);
    data_dir.set_max_open_files(2);
    fill(&mut idle, 1);
    idle.sync().unwrap();
    let _busy = ["a", "b"].map(|name| {
        let mut log = options().create_in(&data_dir, name, [0; 16]).unwrap();
        fill(&mut log, 1);
        log.sync().unwrap();
        log
    });
    sim.drop_caches();
    let open = expect_job(&mut idle, &plain(1));
    idle.finish(open.run().unwrap());
    fill(&mut idle, 1);
    assert_eq!(idle.iter_from(at(0)).unwrap().map(Result::unwrap).count(), 2);
}
