//! The steps in a row, for a caller that may block.

use std::convert::Infallible;

use ottla_record::ValidBatch;
use ottla_storage::{AppendError as LogError, Appended, Blocking, Error, Read};

use super::{CheckedAnswer, Replica};
use crate::{Answer, AppendError, BrokerEpoch, CatchUpError, CopyError};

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

    /// Does as [`Self::copy`], with the check, the truncation, the jobs and the sync that it calls
    /// for. Blocks. An answer for an earlier position is dropped.
    ///
    /// It truncates as the leader says, even in a [`Conflict`](crate::Conflict).
    pub fn copy_now(&mut self, answer: Answer<&[u8]>, now_ms: i64) -> Result<(), CatchUpError> {
        let mut answer = CheckedAnswer::check(answer)?;
        loop {
            match self.copy(&mut answer, now_ms) {
                Ok(()) | Err(CopyError::Stale) => break,
                Err(CopyError::MustTruncate(truncation)) => {
                    let job = self.begin_truncation(truncation).expect("nothing has come between");
                    break self.end_truncation(job.run())?;
                }
                Err(CopyError::Log(LogError::NotReady(job))) => self.finish(job.run()?),
                Err(CopyError::Log(LogError::Storage(error))) => return Err(error.into()),
                Err(CopyError::Log(refusal)) => return Err(refusal.into()),
            }
        }
        while let Some(job) = self.begin_removal() {
            self.finish(job.run()?);
        }
        Ok(self.sync_if_needed()?)
    }

    /// Asks `leader` and carries out its answers, until it has nothing more to say. Blocks.
    /// `broker_epoch` is that of this replica's own process.
    pub fn catch_up_with(
        &mut self,
        leader: &mut Self,
        broker_epoch: BrokerEpoch,
        now_ms: i64,
    ) -> Result<(), CatchUpError> {
        self.sync_if_needed()?;
        loop {
            let position = self.position().ok_or(CatchUpError::NotFollowing)?;
            let answer = leader.answer(self.node, broker_epoch, &position)?.load(STEP_BYTES)?;
            let (is_last, mut bytes) = (answer.is_up_to_date(), None);
            let Ok(answer) = answer.try_map(|it| Ok::<_, Infallible>(&bytes.insert(it)[..]));
            self.copy_now(answer, now_ms)?;
            if is_last && self.position() == Some(position) {
                return Ok(());
            }
        }
    }

    fn sync_if_needed(&mut self) -> Result<(), Error> {
        if self.request_sync()
            && let Some(pending) = self.begin_sync()
        {
            self.end_sync(pending.sync()?);
        }
        Ok(())
    }
}

impl Answer<Read> {
    /// Reads up to `max_bytes` of its batches into memory, or more if the first is larger. Blocks.
    pub fn load(self, max_bytes: usize) -> Result<Answer<Vec<u8>>, Error> {
        self.try_map(|read| {
            let region = read.region(max_bytes, true, Blocking::Allowed)?;
            let Some(region) = region else { return Ok(Vec::new()) };
            let mut bytes = vec![0; region.len()];
            region.read_exact_at(&mut bytes, 0).map(|()| bytes)
        })
    }
}
