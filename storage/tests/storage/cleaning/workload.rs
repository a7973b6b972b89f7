//! A seeded mix of appends, retention, deletions and compaction, in which any step that runs
//! unlocked may be overtaken by the others.

use std::collections::BTreeSet;

use ottla_record::{BatchBuilder, Compression};
use ottla_storage::{
    AppendError, Compaction, CompactionPolicy, Disk, Error, ErrorKind, Folder, IoJob, Log,
    LogOptions, Offset, Read,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::history::{History, TOMBSTONE_MS};
use super::{Seen, compact, fetch, finish_removal, roll_if_overdue};
use crate::fixtures::{END, NAME, append_at, at, options};

const KEYS: u8 = 12;
const MAX_LAG_MS: i64 = 400;
const RETENTION_MS: i64 = 600;

pub(super) struct Workload {
    path: String,
    random: Xoshiro256PlusPlus,
    /// Whether the start ever moves. Without that, more of the history stays to be checked.
    deletes: bool,
    history: History,
    log: Option<Log>,
    pending: Pending,
    now_ms: i64,
    /// The greatest that compaction was given.
    bound: Offset,
    /// A crash leaves the start between these two.
    promised_start: Offset,
    start: Offset,
    durable: Offset,
    /// How many reads lost their segment to the cleaner.
    pub(super) overtaken_reads: usize,
}

#[derive(Default)]
struct Pending {
    round: Option<Compaction>,
    jobs: Vec<IoJob>,
    reads: Vec<(Read, Offset)>,
}

impl Workload {
    pub(super) fn new(seed: u64, path: &str) -> Self {
        Self {
            path: path.to_owned(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            deletes: !seed.is_multiple_of(3),
            history: History::default(),
            log: None,
            pending: Pending::default(),
            now_ms: 1000,
            bound: at(0),
            promised_start: at(0),
            start: at(0),
            durable: at(0),
            overtaken_reads: 0,
        }
    }

    /// Opens the log and checks all of it.
    pub(super) fn recover(&mut self, disk: &Disk) -> Result<(), Error> {
        (self.pending, self.log) = Default::default();
        let data_dir = Folder::open(disk, &self.path)?;
        data_dir.set_max_open_files(self.random.random_range(2..8));
        let log = match settings().open_in(&data_dir, NAME, self.now_ms) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.history.0.is_empty() => {
                settings().create_in(&data_dir, NAME, [1; 16])?
            }
            opened => opened?,
        };
        let (start, end) = (log.start_offset(), log.end_offset());
        assert!((self.promised_start..=self.start).contains(&start), "the start is at {start}");
        assert!((self.durable..=self.history.end()).contains(&end), "the end is at {end}");
        self.history.0.truncate(end.get() as usize);
        (self.promised_start, self.start, self.durable) = (start, start, end);
        self.bound = self.bound.min(end);
        self.history.check(&log, self.bound, self.now_ms)?;
        self.log = Some(log);
        Ok(())
    }

    pub(super) fn run(&mut self, steps: usize) -> Result<(), Error> {
        let Some(mut log) = self.log.take() else { return Ok(()) };
        let outcome = (0..steps).try_for_each(|_| self.step(&mut log));
        self.log = Some(log);
        outcome
    }

    /// Lets compaction do all that it can, and checks that this leaves one value for each key.
    pub(super) fn settle(&mut self) -> Result<&Log, Error> {
        self.pending = Pending::default();
        let log = self.log.as_mut().expect("the log is open");
        self.bound = log.end_offset();
        for _ in 0..2 {
            self.now_ms += MAX_LAG_MS + 1;
            roll_if_overdue(log, self.now_ms)?;
            compact(log, END, self.now_ms, 200)?;
        }
        finish_removal(log)?;
        let mut keys = BTreeSet::new();
        for record in self.history.check(log, self.bound, self.now_ms)? {
            assert!(record.value.is_some(), "{record:?} outlived its time");
            assert!(keys.insert(record.key.clone()), "{record:?} is not alone");
        }
        Ok(log)
    }

    fn step(&mut self, log: &mut Log) -> Result<(), Error> {
        self.now_ms += 5;
        match self.random.random_range(0..100) {
            0..40 => self.append(log)?,
            40..44 => log.sync()?,
            44..70 => self.compact(log)?,
            70..78 => self.run_jobs_late(log)?,
            78..83 => {
                finish_removal(log)?;
                self.promised_start = log.start_offset();
            }
            83..91 => self.read_late(log)?,
            91..93 => drop(self.history.check(log, self.bound, self.now_ms)?),
            93..94 => roll_if_overdue(log, self.now_ms)?,
            94..97 if self.deletes => log.apply_retention(log.end_offset(), self.now_ms),
            97..99 if self.deletes => log.advance_start(self.any_offset(log)),
            99.. if self.deletes => log.advance_start(END),
            _ => self.pending.round = None,
        }
        (self.start, self.durable) = (log.start_offset(), log.durable_offset());
        Ok(())
    }

    fn append(&mut self, log: &mut Log) -> Result<(), Error> {
        let codec = [Compression::None, Compression::Snappy][self.random.random_range(0..2)];
        let (mut builder, mut records) = (BatchBuilder::new(codec), Vec::new());
        for delta in 0..self.random.random_range(1..4) {
            // Low keys come often, and high ones stay the latest for long.
            let key = self.random.random_range(0..KEYS).min(self.random.random_range(0..KEYS));
            let value = self.random.random::<[u8; 9]>().to_vec();
            let value = self.random.random_ratio(4, 5).then_some(value);
            builder.push(self.now_ms, Some(&[key]), value.as_deref(), &[]);
            let offset = self.history.end() + delta;
            records.push(Seen { offset, time_ms: self.now_ms, key: vec![key], value });
        }
        match append_at(log, &builder.finish().unwrap(), self.now_ms) {
            Err(AppendError::Storage(error)) => return Err(error),
            appended => assert_eq!(appended.unwrap().offsets().start, self.history.end()),
        }
        self.history.0.extend(records);
        Ok(())
    }

    fn compact(&mut self, log: &mut Log) -> Result<(), Error> {
        let Some(mut round) = self.pending.round.take() else {
            // Like a high watermark, it may be ahead of the disk and behind the end.
            self.bound = self.bound.max(log.end_offset() + -self.random.random_range(0..12));
            let key_bytes = [0, 150, 1 << 20][self.random.random_range(0..3)];
            self.pending.round = log.begin_compaction(self.bound, self.now_ms, key_bytes);
            let spill_bytes = [0, 200, 1 << 20][self.random.random_range(0..3)];
            self.pending.round.iter_mut().for_each(|round| round.allow_spill(spill_bytes));
            return Ok(());
        };
        for _ in 0..self.random.random_range(1..4) {
            log.swap_in(&mut round);
            match round.step() {
                Err(error) if error.kind() == ErrorKind::Deleted && self.deletes => {}
                outcome => drop(outcome?),
            }
        }
        self.pending.round = Some(round).filter(|round| !round.is_done());
        Ok(())
    }

    fn run_jobs_late(&mut self, log: &mut Log) -> Result<(), Error> {
        let jobs = &mut self.pending.jobs;
        jobs.extend(log.begin_removal().or_else(|| log.begin_checkpoint()));
        while !jobs.is_empty() && self.random.random_ratio(2, 3) {
            log.finish(jobs.remove(self.random.random_range(0..jobs.len())).run()?);
        }
        Ok(())
    }

    fn read_late(&mut self, log: &Log) -> Result<(), Error> {
        for (read, from) in std::mem::take(&mut self.pending.reads) {
            match fetch(&read, from) {
                Ok((seen, next)) => {
                    self.history.check_fetched(&seen, from..next, self.bound, self.now_ms);
                }
                Err(error) if error.kind() == ErrorKind::Deleted => self.overtaken_reads += 1,
                Err(error) => return Err(error),
            }
        }
        let from = self.any_offset(log);
        if from < log.end_offset() {
            self.pending.reads.push((log.read_from(from, END)?, from));
        }
        Ok(())
    }

    fn any_offset(&mut self, log: &Log) -> Offset {
        at(self.random.random_range(log.start_offset().get()..=log.end_offset().get()))
    }
}

fn settings() -> LogOptions {
    let policy = CompactionPolicy::default()
        .min_dirty_ratio(0.2)
        .max_lag_ms(MAX_LAG_MS)
        .tombstone_retention_ms(TOMBSTONE_MS);
    (options().segment_bytes(400).index_interval_bytes(80))
        .retention_ms(Some(RETENTION_MS))
        .retention_bytes(Some(1200))
        .compaction(Some(policy))
}
