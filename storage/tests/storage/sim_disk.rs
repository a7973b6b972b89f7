//! The simulated disk's backups, snapshots and bit flips, on which other tests rely.

use crate::fixtures::{BATCH_BYTES, NAME, at, file, fill, new_log, reopen};

#[test]
fn a_backup_puts_a_directory_back_as_it_was() {
    let (sim, data_dir, mut log) = new_log(0);
    fill(&mut log, 3);
    let backup = sim.backup(1);
    fill(&mut log, 20);
    drop((log, data_dir));

    sim.restore(&backup, format!("/data/{NAME}")).unwrap();
    sim.power_cut();
    assert!(sim.read(file(10, "log")).is_err());
    assert_eq!(reopen(&sim).unwrap().end_offset(), at(3));
    assert_eq!(reopen(&backup).unwrap().end_offset(), at(3));
}

#[test]
fn a_snapshot_may_lack_unsynced_writes_and_leaves_the_disk_running() {
    let (sim, _data_dir, mut log) = new_log(0);
    fill(&mut log, 3);
    let ends =
        Vec::from_iter((0..20).map(|seed| reopen(&sim.snapshot(seed)).unwrap().end_offset()));
    assert!(ends.contains(&at(0)) && ends.contains(&at(3)), "{ends:?}");

    fill(&mut log, 1);
    assert_eq!(sim.read(file(0, "log")).unwrap().len() as u64, 4 * BATCH_BYTES);
}

#[test]
fn a_flipped_bit_shows_once_its_page_comes_from_the_disk() {
    let (sim, _data_dir, mut log) = new_log(0);
    fill(&mut log, 1);
    let mut expected = sim.read(file(0, "log")).unwrap();

    sim.flip_bit(file(0, "log"), 90, 3).unwrap();
    assert_eq!(sim.read(file(0, "log")).unwrap(), expected);

    sim.drop_caches();
    expected[90] ^= 8;
    assert_eq!(sim.read(file(0, "log")).unwrap(), expected);

    sim.flip_bit(file(0, "log"), 91, 0).unwrap();
    expected[91] ^= 1;
    assert_eq!(sim.read(file(0, "log")).unwrap(), expected);
}
