//! A data directory as a crash left it, damaged as the input says, and opened.
//!
//! The input is a byte whose lowest bit says whether checksums are repaired afterwards, and then
//! edits: a byte for the file, two for the place, one for the kind and length, and the new bytes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Poll, Waker};

use crc_fast::crc32_iscsi;
use ottla_record::{BatchBuilder, Compression, ProducerId};
use ottla_storage::{
    AppendError, Disk, Error, Folder, LeaderEpoch, Log, LogOptions, Offset, PendingSync,
    SyncTarget, Synced, Syncer,
};
use tempfile::TempDir;

const VALUE: &[u8] = b"the one value that is ever written";
const LOGS: [&str; 4] = ["a-0", "a-1", "a-2", "a-3"];
const JOURNAL_HEADER_BYTES: usize = 34;
const JOURNAL_PAGE_BYTES: usize = 4096;

type Files = BTreeMap<PathBuf, Vec<u8>>;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seed = |file| [0, 1].map(|repairs| vec![repairs, file, 0, 40, 1, 0xff]);
    (0..16).flat_map(seed).chain([vec![0]]).collect()
}

/// Several segments, of which a checkpoint covers the first.
pub(crate) fn segments(input: &[u8]) {
    static FILES: LazyLock<Files> = LazyLock::new(|| {
        let (directory, data_dir) = new_data_dir();
        let mut log = options().create_in(&data_dir, LOGS[0], [1; 16]).expect("a new log");
        for round in 0..2 {
            (0..6).for_each(|_| append(&mut log).expect("an append"));
            if round == 0 { log.checkpoint() } else { log.sync() }.expect("a sync");
        }
        read_files(directory.path(), Path::new(""))
    });
    damage_and_open(FILES.clone(), input, |_| true);
}

/// Logs that have lost all that only the journal made durable.
pub(crate) fn journal(input: &[u8]) {
    static FILES: LazyLock<Files> = LazyLock::new(|| {
        let (directory, data_dir) = new_data_dir();
        data_dir.set_journal_bytes(24 << 10, 0);
        let create = |name| options().create_in(&data_dir, name, [1; 16]).expect("a new log");
        let logs = LOGS.map(|name| Arc::new(Shared(Mutex::new(create(name)))));
        let mut files = read_files(directory.path(), Path::new(""));
        (0..2).for_each(|_| write_and_sync(&logs));
        files.extend(
            read_files(directory.path(), Path::new(""))
                .into_iter()
                .filter(|(path, _)| is_journal(path)),
        );
        assert!(files.iter().any(|(path, bytes)| is_journal(path) && bytes.starts_with(b"OTJR")));
        files
    });
    damage_and_open(FILES.clone(), input, is_journal);
}

fn damage_and_open(mut files: Files, input: &[u8], may_damage: fn(&Path) -> bool) {
    let Some((flags, mut edits)) = input.split_first() else { return };
    let mut targets = Vec::from_iter(files.iter_mut().filter(|(path, _)| may_damage(path)));
    while let Some(&[file, high, low, kind]) = edits.split_off(..4) {
        let (count, new) =
            (targets.len(), edits.split_off(..usize::from(kind % 16)).unwrap_or_default());
        let bytes = &mut *targets[usize::from(file) % count].1;
        let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
        match kind >> 6 {
            3 => bytes.truncate(at),
            2 => drop(bytes.splice(at..at, new.iter().copied())),
            _ => drop(bytes.splice(at..bytes.len().min(at + new.len()), new.iter().copied())),
        }
    }
    let repairs = flags % 2 == 1;
    let directory = TempDir::new().expect("a directory");
    for (path, mut bytes) in files {
        if repairs {
            repair(&path, &mut bytes);
        }
        let path = directory.path().join(path);
        fs::create_dir_all(path.parent().expect("it is in the directory"))
            .and_then(|()| fs::write(path, bytes))
            .expect("a copy");
    }
    let _refusing_is_fine = open_and_use(directory.path(), repairs);
}

fn open_and_use(path: &Path, is_forged: bool) -> Result<(), Error> {
    let data_dir = Folder::open(&Disk::real(), path)?;
    for name in data_dir.logs()? {
        let mut log = options().open_in(&data_dir, &name, 0)?;
        for offset in [log.start_offset(), log.end_offset().min(Offset::new(7))] {
            for entry in log.iter_from(offset)?.map_while(Result::ok) {
                assert!(is_forged || entry.value() == VALUE, "damage was read as a record");
            }
        }
        log.search_time(3, log.end_offset()).run()?;
        let _refusing_is_fine = append(&mut log);
        log.truncate_from(log.end_offset().min(Offset::new(2)))?;
    }
    Ok(())
}

fn repair(path: &Path, mut bytes: &mut [u8]) {
    let length_at = |bytes: &[u8], at: usize| {
        Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
    };
    if path.extension().is_some_and(|it| it == "log") {
        while let Some(batch) = length_at(bytes, 8).and_then(|len| bytes.split_off_mut(..len + 12))
        {
            crate::batch::repair(batch);
        }
    } else if is_journal(path) {
        for start in (0..bytes.len()).step_by(JOURNAL_PAGE_BYTES) {
            let Some((header, rest)) = bytes[start..].split_at_mut_checked(JOURNAL_HEADER_BYTES)
            else {
                continue;
            };
            let Some(body) = length_at(header, 22).and_then(|len| rest.get(..len)) else {
                continue;
            };
            header[26..30].copy_from_slice(&crc32_iscsi(body).to_be_bytes());
            let checksum = crc32_iscsi(&header[..30]);
            header[30..].copy_from_slice(&checksum.to_be_bytes());
        }
    }
}

fn is_journal(path: &Path) -> bool {
    path.to_string_lossy().contains("journal")
}

fn options() -> LogOptions {
    Log::options().segment_bytes(500).index_interval_bytes(150)
}

fn new_data_dir() -> (TempDir, Folder) {
    let directory = TempDir::new().expect("a directory");
    let data_dir = Folder::open(&Disk::real(), directory.path()).expect("an empty directory opens");
    (directory, data_dir)
}

fn append(log: &mut Log) -> Result<(), AppendError> {
    let end = log.end_offset().get();
    let mut builder =
        BatchBuilder::new(Compression::None).producer(ProducerId::new(1), 0, end as i32 & i32::MAX);
    builder.push(end % 100, None, Some(VALUE), &[]);
    let batch = builder.finish().expect("it has a record");
    loop {
        match log.append_batch(&batch, LeaderEpoch::new(end as i32 / 5), 0) {
            Err(AppendError::NotReady(job)) => log.finish(job.run()?),
            outcome => return outcome.map(drop),
        }
    }
}

fn read_files(root: &Path, within: &Path) -> Files {
    let mut files = Files::new();
    for entry in fs::read_dir(root.join(within)).expect("a directory").flatten() {
        let path = within.join(entry.file_name());
        match fs::read(entry.path()) {
            Ok(bytes) => drop(files.insert(path, bytes)),
            Err(_) => files.extend(read_files(root, &path)),
        }
    }
    files
}

struct Shared(Mutex<Log>);

impl SyncTarget for Shared {
    fn begin_sync(&self) -> Option<PendingSync> {
        self.0.lock().expect("one thread").begin_sync()
    }

    fn end_sync(&self, outcome: Result<Synced, Error>, _: &mut Vec<Waker>) {
        self.0.lock().expect("one thread").end_sync(outcome.expect("a sync"));
    }
}

fn write_and_sync(logs: &[Arc<Shared>]) {
    let syncer = Syncer::new();
    for log in logs {
        append(&mut log.0.lock().expect("one thread")).expect("an append");
        syncer.enqueue(log.clone());
    }
    if let Poll::Ready(Some(round)) =
        pin!(syncer.next_round()).poll(&mut Context::from_waker(Waker::noop()))
    {
        round.sync().publish();
    }
}
