//! A seeded mix of everything that can be done to a log, mirrored in a [`Model`].

use std::ops::Range;

use ottla_record::{BatchBuilder, Compression};
use ottla_storage::{
    AppendError, Disk, Error, ErrorKind, Folder, IoJob, LeaderEpoch, Log, Offset, PendingSync,
    ProducerId,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::fixtures::{NAME, append_in, at, options};
use crate::model::{Model, Stored};

const PRODUCERS: Range<i64> = 0..2;

pub(crate) struct Workload {
    path: String,
    random: Xoshiro256PlusPlus,
    model: Model,
    open: Option<(Folder, Log)>,
    /// Work that is done late, so that other steps overtake it.
    checkpoints: Vec<IoJob>,
    pending: Option<PendingSync>,
    clock_ms: i64,
    epoch: LeaderEpoch,
    /// Whether the last step left the outcome unknown until the log is opened again.
    in_doubt: bool,
}

impl Workload {
    pub(crate) fn new(seed: u64, path: &str) -> Self {
        Self {
            path: path.to_owned(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            model: Model::new(1),
            open: None,
            checkpoints: Vec::new(),
            pending: None,
            clock_ms: 100,
            epoch: LeaderEpoch::ZERO,
            in_doubt: false,
        }
    }

    /// Opens the log and checks all of it.
    pub(crate) fn recover(&mut self, disk: &Disk) -> Result<(), Error> {
        (self.open, self.pending, self.checkpoints) = Default::default();
        self.in_doubt = true;
        let data_dir = Folder::open(disk, &self.path)?;
        data_dir.set_max_open_files(self.random.random_range(2..8));
        let mut log = match options().segment_bytes(600).open_in(&data_dir, NAME, 0) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.model.may_be_absent => {
                self.create(&data_dir)?
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Damaged) => {
                panic!("a crash did lasting harm: {error}")
            }
            opened => opened?,
        };
        self.model.accept_recovered(&log);
        self.model.check_contents(&log)?;
        self.model.check_retries(&mut log, PRODUCERS);
        (self.open, self.in_doubt) = (Some((data_dir, log)), false);
        Ok(())
    }

    pub(crate) fn run(&mut self, steps: usize) -> Result<(), Error> {
        (0..steps).try_for_each(|_| self.step())
    }

    /// Whether the log can go on after this error without being opened again.
    pub(crate) fn survives(&self, error: &Error) -> bool {
        !self.in_doubt && error.kind() != ErrorKind::Failed
    }

    fn create(&mut self, data_dir: &Folder) -> Result<Log, Error> {
        self.model = Model::new(self.model.id.wrapping_add(1));
        let log = options().segment_bytes(600).create_in(data_dir, NAME, [self.model.id; 16])?;
        self.model.may_be_absent = false;
        Ok(log)
    }

    fn step(&mut self) -> Result<(), Error> {
        let (data_dir, mut log) = self.open.take().expect("the log is open");
        let outcome = match self.random.random_range(0..100) {
            0..56 => self.append(&mut log),
            56..68 => self.sync(&mut log),
            68..78 => self.checkpoint(&mut log),
            78..86 => self.read(&log),
            86..89 => {
                self.epoch = LeaderEpoch::new(self.epoch.get() + 1);
                Ok(())
            }
            89..95 => self.doubting(|this| this.truncate(&mut log)),
            95..99 => self.doubting(|this| this.delete_prefix(&mut log)),
            _ => self.doubting(|this| {
                this.model.may_be_absent = true;
                data_dir.delete_log(NAME)?;
                (this.pending, this.checkpoints) = Default::default();
                this.create(&data_dir).map(|new| log = new)
            }),
        };
        self.open = Some((data_dir, log));
        outcome
    }

    fn doubting(&mut self, step: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        step(self).inspect_err(|_| self.in_doubt = true)
    }

    fn append(&mut self, log: &mut Log) -> Result<(), Error> {
        let mut builder = BatchBuilder::new(Compression::None);
        let producer = self.random.random_range(PRODUCERS.start..=PRODUCERS.end);
        if PRODUCERS.contains(&producer) {
            let last = self.model.sent_by(producer).next().and_then(|last| last.header.producer());
            let (epoch, sequence) = match last {
                None => (0, 0),
                Some(last) if self.random.random_ratio(1, 15) => (last.epoch() + 1, 0),
                Some(last) => (last.epoch(), last.last_sequence() + 1),
            };
            builder = builder.producer(ProducerId::new(producer), epoch, sequence);
        }
        self.clock_ms += 5;
        let count = self.random.random_range(1..4);
        let times: Vec<_> =
            (0..count).map(|_| self.clock_ms - self.random.random_range(0..30)).collect();
        for &time in &times {
            builder.push(time, None, Some(&self.random.random::<[u8; 12]>()), &[]);
        }
        let batch = builder.finish().unwrap();
        let appended = match append_in(log, &batch, self.epoch, 0) {
            Err(AppendError::Storage(error)) => return Err(error),
            outcome => outcome.unwrap(),
        };
        let header = batch.header().placed_at(self.model.end, self.epoch);
        assert!(!appended.is_duplicate(), "a batch that is not in the log passed for a retry");
        assert_eq!(appended.offsets(), header.base_offset()..header.next_offset());
        self.model.end = header.next_offset();
        self.model.batches.push(Stored { header, batch, times });
        Ok(())
    }

    fn sync(&mut self, log: &mut Log) -> Result<(), Error> {
        match self.pending.take() {
            Some(pending) => log.end_sync(pending.sync()?),
            None if self.random.random() => self.pending = log.begin_sync(),
            None => {
                log.sync()?;
                assert_eq!(log.durable_offset(), self.model.end);
            }
        }
        self.model.durable = self.model.durable.max(log.durable_offset());
        Ok(())
    }

    fn checkpoint(&mut self, log: &mut Log) -> Result<(), Error> {
        self.checkpoints.extend(log.begin_checkpoint());
        while !self.checkpoints.is_empty() && self.random.random_ratio(2, 3) {
            let which = self.random.random_range(0..self.checkpoints.len());
            log.finish(self.checkpoints.remove(which).run()?);
        }
        Ok(())
    }

    fn read(&mut self, log: &Log) -> Result<(), Error> {
        for _ in 0..3 {
            let (from, bound) = (self.any_offset(0), self.any_offset(2));
            self.model.check_read(log, from, bound)?;
            let time = self.clock_ms - self.random.random_range(0..120);
            self.model.check_searches(log, time, bound)?;
        }
        Ok(())
    }

    fn truncate(&mut self, log: &mut Log) -> Result<(), Error> {
        let bases = self.model.batches.iter().rev().map(|stored| stored.header.base_offset());
        let back =
            bases.take(self.random.random_range(0..8)).take_while(|&b| b >= self.model.start);
        let offset = back.last().unwrap_or(self.model.end);
        self.model.durable = self.model.durable.min(offset);
        log.truncate_from(offset)?;
        self.model.truncate_from(offset);
        Ok(())
    }

    fn delete_prefix(&mut self, log: &mut Log) -> Result<(), Error> {
        let offset = self.any_offset(3);
        self.model.moving_start = Some(offset).filter(|&offset| offset > self.model.start);
        log.delete_before(offset)?;
        self.model.moving_start = None;
        self.model.delete_before(offset);
        Ok(())
    }

    fn any_offset(&mut self, past_end: i64) -> Offset {
        at(self.random.random_range(self.model.start.get()..=self.model.end.get() + past_end))
    }
}
