//! The steps in a row, for replicas that share a thread and may block it.

use ottla_record::ValidBatch;
use ottla_storage::{AppendError as LogError, Appended, Blocking, Error, Read};

use super::{Delivery, Replica};
use crate::{AppendError, BrokerEpoch, CatchUpError, CopyError, News};

/// How much is copied at once.
const STEP_BYTES: usize = 1 << 20;

impl Replica {
    /// Does as [`Self::append`] for a producer that awaits the commit, with the jobs and the sync
    /// that it calls for. Blocks, but does not wait for followers.
    ///
    /// # Errors
    /// As [`Self::append`], but it never asks for a job. If only the sync failed, the batch is in
    /// the log, and may or may not survive.
    pub fn append_now(&mut self, batch: &ValidBatch, now_ms: i64) -> Result<Appended, AppendError> {
        loop {
            match self.append(batch, true, now_ms) {
                Err(AppendError::Log(LogError::NotReady(job))) => {
                    self.finish(job.run().map_err(LogError::from)?);
                }
                Err(refusal) => return Err(refusal),
                Ok(appended) => {
                    return Ok(self.sync_if_needed().map(|()| appended).map_err(LogError::from)?);
                }
            }
        }
    }

    /// Asks `leader` and carries out its answers, until it has nothing more to say. Blocks.
    /// `run` is that of this replica's own process.
    pub fn catch_up_with(
        &mut self,
        leader: &mut Self,
        run: BrokerEpoch,
        now_ms: i64,
    ) -> Result<(), CatchUpError> {
        loop {
            self.sync_if_needed()?;
            let position = self.position().ok_or(CatchUpError::NotFollowing)?;
            let mut bytes = Vec::new();
            let answer = leader
                .answer(self.node, run, &position)?
                .try_map(|read| load(&read, &mut bytes))?;
            let is_last = matches!(answer.news, News::Nothing);
            match self.copy(&mut Delivery::check(answer)?, now_ms) {
                Ok(()) => {}
                Err(CopyError::MustCut(cut)) => {
                    let repair = self.begin_repair(cut).expect("nothing has come between");
                    self.end_repair(repair.run())?;
                }
                Err(CopyError::Log(LogError::NotReady(job))) => self.finish(job.run()?),
                Err(CopyError::Log(LogError::Storage(error))) => return Err(error.into()),
                Err(error) => unreachable!("a fresh copy is not judged: {error}"),
            }
            while let Some(job) = self.begin_removal() {
                self.finish(job.run()?);
            }
            if is_last && self.position() == Some(position) {
                return Ok(());
            }
        }
    }

    fn sync_if_needed(&mut self) -> Result<(), Error> {
        if self.request_sync()
            && let Some(ticket) = self.begin_sync()
        {
            self.end_sync(ticket.sync()?);
        }
        Ok(())
    }
}

fn load<'a>(read: &Read, bytes: &'a mut Vec<u8>) -> Result<&'a [u8], Error> {
    let region = read.region(STEP_BYTES, true, Blocking::Allowed)?.expect("there are batches");
    bytes.resize(region.len(), 0);
    region.read_exact_at(bytes, 0)?;
    Ok(bytes)
}
