//! The same API on the operating system's file system.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::Mutex;

use ottla_storage::{AppendError, Blocking, Disk, Entry, ErrorKind, Folder, LeaderEpoch, Log};
use tempfile::TempDir;

use crate::fixtures::*;
use crate::workload::Workload;

/// Not the system's temporary directory, which may lie in memory.
fn temporary() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn for_writing(path: &Path, name: &str) -> fs::File {
    OpenOptions::new().append(true).open(path.join(name)).unwrap()
}

#[test]
fn history_matches_a_plain_list() {
    let dir = temporary();
    let mut workload = Workload::new(1, dir.path().join("a/b").to_str().unwrap());
    for _ in 0..8 {
        workload.recover(&Disk::real()).unwrap();
        workload.run(60).unwrap();
    }
}

#[test]
fn stand_alone_log_locks_recovers_and_truncates() {
    let dir = temporary();
    let mut log = Log::options().open(&dir).unwrap();
    assert_eq!(Log::options().open(&dir).unwrap_err().kind(), ErrorKind::Locked);
    assert_eq!(log.append([Entry::new("v1").key("k"), Entry::new("v2")]).unwrap(), at(0)..at(2));
    assert_eq!(log.append([]).unwrap(), at(2)..at(2));
    assert_eq!(log.truncate_from(at(1)).unwrap_err().kind(), ErrorKind::InvalidInput);
    log.sync().unwrap();
    drop(log);
    for_writing(dir.path(), "00000000000000000000.log").write_all(b"torn").unwrap();

    let mut log = Log::options().open(&dir).unwrap();
    assert_eq!(log.recovery().truncated_bytes(), 4);
    let entries: Vec<_> = log.iter_from(at(0)).unwrap().map(Result::unwrap).collect();
    let pairs: Vec<_> = entries.iter().map(|entry| (entry.key(), entry.value())).collect();
    assert_eq!(pairs, [(Some(&b"k"[..]), &b"v1"[..]), (None, b"v2")]);
    log.delete_before(at(50)).unwrap();
    assert_eq!(log.append([Entry::new("v3")]).unwrap(), at(50)..at(51));
}

#[test]
fn missing_or_shortened_synced_segment_is_damage() {
    for (base, checkpointed, shorten) in (0..12).map(|i| (i / 4 * 10, i & 1 == 1, i & 2 == 2)) {
        let dir = temporary();
        let mut log = options().open(&dir).unwrap();
        fill(&mut log, 25);
        if checkpointed { log.checkpoint() } else { log.sync() }.unwrap();
        drop(log);
        let name = format!("{base:020}.log");
        let harm = if shorten {
            for_writing(dir.path(), &name).set_len(2 * BATCH_BYTES)
        } else {
            fs::remove_file(dir.path().join(name))
        };
        harm.unwrap();
        assert_eq!(options().open(&dir).unwrap_err().kind(), ErrorKind::Damaged);
    }
}

#[test]
fn index_files_hold_kafkas_entries() {
    let dir = temporary();
    let mut log = options().open(&dir).unwrap();
    fill(&mut log, 11);
    log.checkpoint().unwrap();
    let read = |extension| fs::read(dir.path().join(format!("{:020}.{extension}", 0))).unwrap();
    let offsets = [2u32, 200, 4, 400, 6, 600, 8, 800].map(u32::to_be_bytes);
    assert_eq!(read("index"), offsets.concat());
    let times = [2u32, 4, 6, 8, 9].map(|n| [0, n, n].map(u32::to_be_bytes).concat());
    assert_eq!(read("timeindex"), times.concat());
}

#[test]
fn index_cut_short_while_mapped_does_not_kill_the_process() {
    let dir = temporary();
    let mut log = options().open(&dir).unwrap();
    fill(&mut log, 15);
    log.checkpoint().unwrap();
    region(&log, 7, Blocking::Allowed).unwrap();
    for_writing(dir.path(), "00000000000000000000.index").set_len(0).unwrap();
    assert_eq!(region(&log, 7, Blocking::Allowed).unwrap().position(), 700);
}

#[cfg(target_os = "linux")]
#[test]
fn page_cache_tells_cold_from_warm() {
    use nix::fcntl::{PosixFadviseAdvice::POSIX_FADV_DONTNEED, posix_fadvise};

    let dir = temporary();
    let mut log = options().open(&dir).unwrap();
    fill(&mut log, 5);
    log.sync().unwrap();
    let warm = region(&log, 2, Blocking::Refused).unwrap();
    // The kernel takes this as advice, and passes over a page that is busy.
    let turned_cold = (0..1000).any(|_| {
        posix_fadvise(warm.as_fd().unwrap(), 0, 0, POSIX_FADV_DONTNEED).unwrap();
        region(&log, 2, Blocking::Refused).is_err_and(|error| error.would_block())
    });
    let file_system = nix::sys::statfs::statfs(dir.path()).unwrap().filesystem_type();
    assert_eq!(turned_cold, file_system != nix::sys::statfs::TMPFS_MAGIC);
    region(&log, 2, Blocking::Allowed).unwrap();
    region(&log, 2, Blocking::Refused).unwrap();
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_system_that_reports_no_blocks_is_not_full() {
    let dir = temporary();
    let link = dir.path().join("link");
    std::os::unix::fs::symlink(dir.path(), &link).unwrap();
    let data_dir = Folder::open(&Disk::real(), &link).unwrap();
    // It reports none, as ramfs and many FUSE file systems do. It is only measured.
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink("/proc", &link).unwrap();
    assert_eq!([data_dir.total_bytes().unwrap(), data_dir.free_bytes().unwrap()], [u64::MAX; 2]);
}

#[test]
fn longest_name_is_listed_and_its_regions_outlive_it() {
    let dir = temporary();
    fs::create_dir(dir.path().join("lost+found")).unwrap();
    fs::write(dir.path().join("notes"), "").unwrap();
    let (data_dir, name) = (Folder::open(&Disk::real(), &dir).unwrap(), "n".repeat(255));
    let mut log = options().create_in(&data_dir, &name, [1; 16]).unwrap();
    assert_eq!(data_dir.logs().unwrap(), [name.as_str()]);
    fill(&mut log, 3);
    let region = region(&log, 0, Blocking::Allowed).unwrap();
    let before = bytes(&region).unwrap();
    data_dir.delete_log(&name).unwrap();
    drop(log);
    assert!(data_dir.logs().unwrap().is_empty());
    assert_eq!(bytes(&region).unwrap(), before);
}

#[test]
fn threads_share_a_log_under_one_mutex() {
    let dir = temporary();
    let data_dir = Folder::open(&Disk::real(), &dir).unwrap();
    data_dir.set_max_open_files(3);
    let log = Mutex::new(options().create_in(&data_dir, NAME, [1; 16]).unwrap());
    let locked = || log.lock().unwrap();
    let produce = |producer| {
        for sequence in 0..60 {
            let offset = loop {
                let outcome =
                    locked().append_batch(&stamped(producer, 0, sequence), LeaderEpoch::ZERO, 0);
                let done = match outcome {
                    Err(AppendError::NotReady(job)) => job.run().unwrap(),
                    outcome => break outcome.unwrap().offsets().start,
                };
                locked().finish(done);
            };
            let (read, pending, checkpoint) = {
                let mut log = locked();
                let checkpoint = log.wants_checkpoint().then(|| log.begin_checkpoint()).flatten();
                (log.read_from(offset, END).unwrap(), log.begin_sync(), checkpoint)
            };
            assert!(read.region(1, true, Blocking::Allowed).unwrap().is_some());
            pending
                .map(|t| t.sync().unwrap())
                .into_iter()
                .for_each(|synced| locked().end_sync(synced));
            checkpoint.map(|c| c.run().unwrap()).into_iter().for_each(|done| locked().finish(done));
        }
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|producer| drop(scope.spawn(move || produce(producer))))
    });
    assert_eq!(log.into_inner().unwrap().durable_offset(), at(240));
    let log = options().open_in(&data_dir, NAME, 0).unwrap();
    assert_eq!(log.iter_from(at(0)).unwrap().map(Result::unwrap).count(), 240);
}

/// Closing such a file is what frees it, which would then happen under the log's lock.
#[cfg(target_os = "linux")]
#[test]
fn no_segment_is_still_open_once_it_has_been_removed() {
    let dir = temporary();
    let held = || {
        let open = fs::read_dir("/proc/self/fd").unwrap();
        let paths = open.filter_map(|it| fs::read_link(it.unwrap().path()).ok());
        let is_removed = |it: &Path| it.to_string_lossy().ends_with(".log (deleted)");
        paths
            .filter(|it| it.starts_with(dir.path().canonicalize().unwrap()) && is_removed(it))
            .count()
    };
    let data_dir = Folder::open(&Disk::real(), &dir).unwrap();
    let mut log = Log::options().segment_bytes(100).create_in(&data_dir, "t-0", [1; 16]).unwrap();
    (0..3).for_each(|_| _ = log.append([Entry::new("v")]).unwrap());

    log.advance_start(at(2));
    let _unfinished = log.begin_removal().unwrap().run().unwrap();
    assert!(!dir.path().join(format!("t-0/{:020}.log", 0)).exists());
    assert_eq!(held(), 0);
    data_dir.delete_log("t-0").unwrap();
    assert_eq!(held(), 0);
}
