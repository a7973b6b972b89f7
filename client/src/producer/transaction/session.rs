//! Ending a producer's transactions, and getting it fit for the next.

use std::sync::Arc;

use ottla_protocol::ErrorCode;

use super::{Coordinator, Incarnation, Outcome};
use crate::consumer::Input;
use crate::producer::Shared;
use crate::{Error, ErrorKind, Result};

/// The transaction that queued records belong to, as the producer's task sees it.
#[derive(Clone)]
pub(in crate::producer) struct Current {
    pub(in crate::producer) by: Incarnation,
    /// Tells it from the last, which may have had the same epoch.
    pub(in crate::producer) number: u64,
    /// Why it cannot commit.
    pub(in crate::producer) doom: Option<Error>,
    /// If so, sequences have gaps, and a batch may still be on its way.
    pub(in crate::producer) has_lost_records: bool,
}

pub(super) struct Session {
    shared: Arc<Shared>,
    coordinator: Arc<Coordinator>,
    by: Incarnation,
    number: u64,
    /// The id of the present transaction's first batch, if it has one by now.
    first_batch: u64,
    state: State,
}

enum State {
    /// The coordinator has nothing open, unless a batch has been queued since.
    Clean,
    /// It may have. `is_tainted` if a request of this epoch may still be on its way.
    Open {
        is_tainted: bool,
    },
    Broken(Error),
}

impl Current {
    /// What the records that have yet to be sent fail with, if they are not to be.
    pub(in crate::producer) fn withdrawal(&self) -> Option<Error> {
        let aborted = || Error::new(ErrorKind::Aborted, "the transaction was aborted");
        self.doom.as_ref().map(|_| aborted())
    }
}

impl Session {
    pub(super) fn new(shared: Arc<Shared>, coordinator: Arc<Coordinator>, by: Incarnation) -> Self {
        Self { shared, coordinator, by, number: 0, first_batch: 0, state: State::Clean }
    }

    /// Records that are queued from now on belong to a new transaction. The last must have ended.
    pub(super) fn begin(&mut self) {
        self.number += 1;
        let (by, number, mut state) = (self.by, self.number, self.shared.lock());
        state.transaction = Some(Current { by, number, doom: None, has_lost_records: false });
    }

    pub(super) async fn commit(&mut self, input: Option<&Input>) -> Result<Outcome> {
        let why = match self.try_commit(input).await {
            Ok(()) => return Ok(Outcome::Committed),
            Err(why) => self.coordinator.about(why),
        };
        if why.maybe_written() {
            return Err(self.give_up(why.context("the commit's outcome is unknown")));
        }
        match self.abort().await {
            Err(error) if error.is_fatal() => Err(error),
            // Nobody else can commit it, so it is as good as aborted.
            _ => Ok(Outcome::Aborted(why)),
        }
    }

    /// Does nothing if nothing is open. If it is cancelled or fails, the next call goes on.
    pub(super) async fn abort(&mut self) -> Result<()> {
        if let Some(current) = &mut self.shared.lock().transaction {
            current.doom.get_or_insert_with(|| Error::new(ErrorKind::Aborted, "it was aborted"));
        }
        self.drain().await;
        let is_tainted = match &self.state {
            State::Clean => return Ok(()),
            State::Open { is_tainted } => *is_tainted,
            State::Broken(error) => return Err(error.clone()),
        };
        match self.next_incarnation(is_tainted).await {
            Ok(next) => {
                (self.by, self.state) = (next, State::Clean);
                Ok(())
            }
            Err(error) if error.is_retriable() => Err(self.coordinator.about(error).written(false)),
            Err(error) => Err(self.give_up(self.coordinator.about(error).written(false))),
        }
    }

    /// An error is [`maybe_written`](Error::maybe_written) if the transaction may have committed.
    async fn try_commit(&mut self, input: Option<&Input>) -> Result<()> {
        self.drain().await.map_or(Ok(()), |doom| Err(doom.written(false)))?;
        if let Some(input) = input {
            self.state = State::Open { is_tainted: true };
            input.stage(&self.coordinator, self.by).await.map_err(|it| it.written(false))?;
        }
        if matches!(self.state, State::Open { .. }) {
            self.state = State::Open { is_tainted: true };
            self.by = self.coordinator.end(self.by, true).await.map_err(|error| {
                let is_aborted = error.error_code() == ErrorCode::INVALID_TXN_STATE;
                if is_aborted { error.written(false) } else { error }
            })?;
            self.state = State::Clean;
        }
        Ok(())
    }

    /// Waits for the outcome of every record, and gives what keeps the transaction from committing.
    async fn drain(&mut self) -> Option<Error> {
        self.shared.drain().await;
        let mut state = self.shared.lock();
        let _told_by_the_outcome = state.failures.report(None);
        let has_batches = std::mem::replace(&mut self.first_batch, state.next_id) < state.next_id;
        let current = state.transaction.as_ref()?;
        if has_batches && matches!(self.state, State::Clean) {
            self.state = State::Open { is_tainted: current.has_lost_records };
        }
        current.doom.clone()
    }

    async fn next_incarnation(&mut self, is_tainted: bool) -> Result<Incarnation> {
        match self.coordinator.end(self.by, false).await {
            Ok(next) if self.coordinator.bumps_epochs || !is_tainted => return Ok(next),
            Ok(_) => {}
            Err(error) if error.is_retriable() => {
                self.state = State::Open { is_tainted: true };
                return Err(error);
            }
            // It has timed out, or was never opened. Or the producer is fenced, as it will now hear.
            Err(_) => {}
        }
        self.coordinator.init(self.shared.options.transaction_timeout, Some(self.by)).await
    }

    fn give_up(&mut self, error: Error) -> Error {
        let error = error.fatal();
        self.state = State::Broken(error.clone());
        error
    }
}
