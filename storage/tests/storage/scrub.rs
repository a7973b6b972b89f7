//! The scrub reads the disk and not the cache, repairs what it can, and reports the rest.

use ottla_record::{BatchBuilder, Compression};
use ottla_storage::{Blocking, CompactionPolicy, Error, ErrorKind, Log, ScrubPosition, SimDisk};

use crate::fixtures::*;

#[derive(Default)]
struct Pass {
    bytes: u64,
    steps: usize,
    errors: Vec<Error>,
}

/// A whole pass, with `meanwhile` between the beginning of each step and its run.
fn scrub_from(log: &mut Log, from: ScrubPosition, mut meanwhile: impl FnMut(&mut Log)) -> Pass {
    let (mut pass, mut next) = (Pass::default(), Some(from));
    while let Some(position) = next {
        let step = log.begin_scrub(&position).unwrap();
        meanwhile(log);
        let scrubbed = step.run();
        if scrubbed.wants_checkpoint {
            log.checkpoint().unwrap();
        }
        (pass.bytes, pass.steps) = (pass.bytes + scrubbed.bytes, pass.steps + 1);
        pass.errors.extend(scrubbed.error);
        assert!(pass.steps < 100, "the pass does not end");
        next = scrubbed.next;
    }
    pass
}

fn scrub(log: &mut Log) -> Pass {
    scrub_from(log, ScrubPosition::default(), |_| ())
}

/// Three segments of one producer's batches, checkpointed.
fn filled() -> (SimDisk, Log) {
    let (sim, _, mut log) = new_log(0);
    (0..25).for_each(|sequence| _ = append(&mut log, &stamped(1, 0, sequence)).unwrap());
    log.checkpoint().unwrap();
    (sim, log)
}

fn append_large(log: &mut Log, keys: std::ops::Range<u32>) {
    for key in keys {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(0, Some(&key.to_be_bytes()), Some(&[7; 100_001]), &[]);
        append(log, &builder.finish().unwrap()).unwrap();
    }
}

#[test]
fn any_flipped_byte_of_a_batch_is_reported_and_later_segments_are_still_read() {
    for position in 300..400 {
        let (sim, mut log) = filled();
        sim.flip_byte(file(0, "log"), position).unwrap();
        sim.flip_byte(file(20, "log"), 90).unwrap();
        let segment = |error: &Error| error.damaged_offset().unwrap().get() / 10;
        let found = Vec::from_iter(scrub(&mut log).errors.iter().map(segment));
        assert_eq!(found, [0, 2], "byte {position}");
    }
}

#[test]
fn a_scrub_leaves_a_cold_segment_cold() {
    let (sim, mut log) = filled();
    region(&log, 0, Blocking::Allowed).unwrap();
    sim.drop_caches();
    let pass = scrub(&mut log);
    assert!(pass.errors.is_empty() && pass.bytes >= 25 * BATCH_BYTES);
    assert!(region(&log, 0, Blocking::Refused).unwrap_err().would_block());
}

#[test]
fn rot_under_a_cached_page_is_found_and_repaired_from_the_cache() {
    let (sim, mut log) = filled();
    let sound = sim.read(file(10, "log")).unwrap();
    sim.flip_bit(file(10, "log"), 480, 3).unwrap();
    assert!(scrub(&mut log).errors.is_empty());
    sim.power_cut();
    assert_eq!(sim.read(file(10, "log")).unwrap(), sound);
}

#[test]
fn indexes_snapshots_and_the_state_are_written_anew() {
    let state = format!("/data/{NAME}/ottla.state");
    let files = ["index", "timeindex", "producers"].map(|kind| [file(10, kind), file(20, kind)]);
    for path in files.into_iter().flatten().chain([state]) {
        let (sim, mut log) = filled();
        let sound = sim.read(&path).unwrap();
        if sound.is_empty() {
            continue;
        }
        sim.drop_caches();
        [6, 7].iter().for_each(|&position| sim.flip_byte(&path, position).unwrap());
        assert!(scrub(&mut log).errors.is_empty(), "{path}");
        sim.power_cut();
        assert_eq!(sim.read(&path).unwrap(), sound, "{path}");
    }
}

#[test]
fn a_truncation_needs_no_sound_snapshot() {
    let (sim, mut log) = filled();
    [6, 7].iter().for_each(|&position| sim.flip_byte(file(20, "producers"), position).unwrap());
    log.truncate_from(at(21)).unwrap();
    assert!(append(&mut log, &stamped(1, 0, 17)).unwrap().is_duplicate());
}

#[test]
fn a_pass_ends_without_false_alarms_while_the_log_grows_is_cut_and_shrinks() {
    let changes: [fn(&mut Log); 3] = [
        |log| fill(log, 20),
        |log| log.truncate_from(at((log.end_offset().get() - 9).max(0))).unwrap(),
        |log| log.delete_before(log.start_offset() + 11).unwrap(),
    ];
    for change in changes {
        let (_sim, mut log) = filled();
        let errors = scrub_from(&mut log, ScrubPosition::default(), change).errors;
        assert!(errors.is_empty(), "{errors:?}");
    }
}

#[test]
fn a_compacted_segment_is_held_to_its_digest_across_steps() {
    let (sim, _, mut log) = new_log(0);
    let policy = CompactionPolicy::default().min_dirty_ratio(0.0);
    log.set_options(options().segment_bytes(3_050_000).compaction(Some(policy))).unwrap();
    [0..5, 0..25, 99..100].into_iter().for_each(|keys| append_large(&mut log, keys));
    log.commit(END);
    let mut round = log.begin_compaction(END, 0, 1 << 20).unwrap();
    while !round.is_done() {
        round.step().unwrap();
        log.swap_in(&mut round);
        log.checkpoint().unwrap();
    }
    let pass = scrub(&mut log);
    assert!(pass.errors.is_empty() && pass.steps > 2);
    // The first batch moves from offset 5 to 4, where it still lies in order.
    sim.flip_byte(file(0, "log"), 7).unwrap();
    assert_eq!(
        Vec::from_iter(scrub(&mut log).errors.iter().map(Error::kind)),
        [ErrorKind::Damaged]
    );
}

#[test]
fn a_real_disk_is_scrubbed_in_steps_and_from_a_stored_offset() {
    let directory = tempfile::tempdir().unwrap();
    let mut log = Log::options().open(directory.path()).unwrap();
    append_large(&mut log, 0..30);
    log.checkpoint().unwrap();
    let whole = scrub(&mut log);
    assert!(whole.errors.is_empty() && whole.bytes >= log.size_bytes() && whole.steps == 3);
    let rest = scrub_from(&mut log, ScrubPosition::at(at(25)), |_| ());
    assert!(rest.errors.is_empty() && (500_000..700_000).contains(&rest.bytes));

    let path = directory.path().join("00000000000000000000.log");
    let file = std::fs::OpenOptions::new().write(true).open(path).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, &[0], log.size_bytes() - 9).unwrap();
    assert_eq!(scrub(&mut log).errors[0].kind(), ErrorKind::Damaged);
}
