//! Logs that are synced in rounds, as a server does it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use ottla_record::{BatchBuilder, Compression};
use ottla_storage::{
    AppendError, Error, Folder, LeaderEpoch, Log, LogOptions, PendingSync, SyncRound, SyncTarget,
    Synced, Syncer, WriteMode,
};

pub(crate) struct Target {
    log: Mutex<Log>,
    failure: Mutex<Option<Error>>,
}

impl SyncTarget for Target {
    fn begin_sync(&self) -> Option<PendingSync> {
        self.log().begin_sync()
    }

    fn end_sync(&self, outcome: Result<Synced, Error>, _: &mut Vec<Waker>) {
        match outcome {
            Ok(synced) => self.log().end_sync(synced),
            Err(error) => *self.failure.lock().unwrap() = Some(error),
        }
    }
}

impl Target {
    pub(crate) fn create(
        data_dir: &Folder,
        options: &LogOptions,
        number: usize,
    ) -> Result<Arc<Self>, Error> {
        let log = options.create_in(data_dir, &name(number), [7; 16])?;
        Ok(Arc::new(Self { log: Mutex::new(log), failure: Mutex::default() }))
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    pub(crate) fn write(&self, value: u32) -> Result<(), Error> {
        self.write_as(value, WriteMode::Through)
    }

    pub(crate) fn write_behind(&self, value: u32) -> Result<(), Error> {
        self.write_as(value, WriteMode::Behind)
    }

    /// Records of one key, so that compaction leaves the last.
    pub(crate) fn write_as(&self, value: u32, mode: WriteMode) -> Result<(), Error> {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(0, Some(b"k"), Some(&value.to_be_bytes()), &[]);
        let (batch, mut log) = (builder.finish().unwrap(), self.log());
        loop {
            match log.append_batch_as(&batch, LeaderEpoch::ZERO, 0, mode) {
                Ok(_) => return Ok(()),
                Err(AppendError::NotReady(job)) => log.finish(job.run()?),
                Err(AppendError::Storage(error)) => return Err(error),
                Err(refusal) => panic!("{refusal}"),
            }
        }
    }
}

pub(crate) fn name(number: usize) -> String {
    format!("t-{number}")
}

/// `None` if they have nothing to sync.
pub(crate) fn begin_round(targets: &[Arc<Target>]) -> Option<SyncRound> {
    let syncer = Syncer::new();
    targets.iter().for_each(|target| assert!(syncer.enqueue(target.clone())));
    syncer.try_next_round()
}

/// The first error of the rounds that have been published.
pub(crate) fn outcome(targets: &[Arc<Target>]) -> Result<(), Error> {
    targets.iter().find_map(|it| it.failure.lock().unwrap().take()).map_or(Ok(()), Err)
}

/// One round for them all, with `meanwhile` between the taking of its pending syncs and their sync.
pub(crate) fn sync(
    targets: &[Arc<Target>],
    meanwhile: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    let round = begin_round(targets);
    meanwhile()?;
    round.into_iter().for_each(|round| round.sync().publish());
    outcome(targets)
}

pub(crate) fn values(log: &Log) -> Vec<(usize, u32)> {
    let entries = log.iter_from(log.start_offset()).unwrap().map(Result::unwrap);
    entries
        .map(|it| (it.offset().get() as usize, u32::from_be_bytes(it.value().try_into().unwrap())))
        .collect()
}
