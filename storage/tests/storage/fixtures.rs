//! What most tests start from.

use ottla_record::{BatchBuilder, Compression, ValidBatch};
use ottla_storage::{
    AppendError, Appended, Blocking, Error, Folder, IoJob, LeaderEpoch, Log, LogOptions, Offset,
    ProducerId, Region, SimDisk,
};

pub(crate) const NAME: &str = "t-0";
/// The size of [`plain`] and [`stamped`] batches. Ten fill a segment.
pub(crate) const BATCH_BYTES: u64 = 100;
pub(crate) const END: Offset = Offset::new(i64::MAX);

pub(crate) fn at(offset: i64) -> Offset {
    Offset::new(offset)
}

pub(crate) fn options() -> LogOptions {
    Log::options().segment_bytes(10 * BATCH_BYTES).index_interval_bytes(150)
}

pub(crate) fn open_data_dir(sim: &SimDisk) -> Folder {
    Folder::open(&sim.disk(), "/data").unwrap()
}

pub(crate) fn new_log(seed: u64) -> (SimDisk, Folder, Log) {
    let sim = SimDisk::new(seed);
    let data_dir = open_data_dir(&sim);
    let log = options().create_in(&data_dir, NAME, [7; 16]).unwrap();
    (sim, data_dir, log)
}

pub(crate) fn reopen(sim: &SimDisk) -> Result<Log, Error> {
    options().open_in(&open_data_dir(sim), NAME, 0)
}

pub(crate) fn file(base: i64, extension: &str) -> String {
    format!("/data/{NAME}/{base:020}.{extension}")
}

pub(crate) fn plain(fill: u8) -> ValidBatch {
    one_record(BatchBuilder::new(Compression::None), fill)
}

pub(crate) fn stamped(producer: i64, epoch: i16, sequence: i32) -> ValidBatch {
    let builder = BatchBuilder::new(Compression::None);
    one_record(builder.producer(ProducerId::new(producer), epoch, sequence), 0)
}

fn one_record(mut builder: BatchBuilder, fill: u8) -> ValidBatch {
    builder.push(fill.into(), None, Some(&[fill; 32]), &[]);
    builder.finish().unwrap()
}

/// Appends as a broker does, running the jobs that the log asks for.
pub(crate) fn append_at(
    log: &mut Log,
    batch: &ValidBatch,
    now_ms: i64,
) -> Result<Appended, AppendError> {
    append_in(log, batch, log.last_epoch().unwrap_or(LeaderEpoch::ZERO), now_ms)
}

pub(crate) fn append_in(
    log: &mut Log,
    batch: &ValidBatch,
    epoch: LeaderEpoch,
    now_ms: i64,
) -> Result<Appended, AppendError> {
    loop {
        match log.append_batch(batch, epoch, now_ms) {
            Err(AppendError::NotReady(job)) => log.finish(job.run()?),
            outcome => return outcome,
        }
    }
}

pub(crate) fn append(log: &mut Log, batch: &ValidBatch) -> Result<Appended, AppendError> {
    append_at(log, batch, 0)
}

/// Appends batches of one record, each filled with its own offset.
pub(crate) fn fill(log: &mut Log, batches: usize) {
    for _ in 0..batches {
        append(log, &plain(log.end_offset().get() as u8)).unwrap();
    }
}

pub(crate) fn expect_job(log: &mut Log, batch: &ValidBatch) -> IoJob {
    match log.append_batch(batch, LeaderEpoch::ZERO, 0) {
        Err(AppendError::NotReady(job)) => job,
        other => panic!("expected a job, got {other:?}"),
    }
}

pub(crate) fn region(log: &Log, offset: i64, blocking: Blocking) -> Result<Region, Error> {
    Ok(log.read_from(at(offset), END)?.region(usize::MAX, true, blocking)?.unwrap())
}

pub(crate) fn bytes(region: &Region) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; region.len()];
    region.read_exact_at(&mut bytes, 0).map(|()| bytes)
}

/// Opens the log with whatever damage it has.
pub(crate) fn reopen_damaged(sim: &SimDisk) -> Log {
    options().keep_damage(true).open_in(&open_data_dir(sim), NAME, 0).unwrap()
}

/// Flips a bit in each of these bytes. Doing it again undoes it.
pub(crate) fn flip(sim: &SimDisk, path: &str, positions: impl IntoIterator<Item = u64>) {
    positions.into_iter().for_each(|position| sim.flip_byte(path, position).unwrap());
}

/// The first and the end offset of each range that recovery passed over.
pub(crate) fn unread(log: &Log) -> Vec<(i64, i64)> {
    log.unread_offsets().iter().map(|it| (it.start.get(), it.end.get())).collect()
}
