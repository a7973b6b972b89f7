//! The transaction manager: commits and aborts, and gets the producer's epoch for the next
//! transaction.

use std::sync::Arc;

use ottla_protocol::ErrorCode;

use super::{Coordinator, Outcome, ProducerIdAndEpoch};
use crate::consumer::ConsumedInput;
use crate::producer::Shared;
use crate::{Error, ErrorKind, Result};

/// The transaction that queued records belong to, as the sender sees it.
#[derive(Clone)]
pub(in crate::producer) struct CurrentTransaction {
    pub(in crate::producer) id_and_epoch: ProducerIdAndEpoch,
    /// Tells it from the previous transaction, which may have had the same epoch.
    pub(in crate::producer) number: u64,
    /// Why it cannot commit.
    pub(in crate::producer) abort_cause: Option<Error>,
    /// Whether a batch has failed. Sequences then have gaps, and that batch may still reach its
    /// leader.
    pub(in crate::producer) has_lost_records: bool,
}

pub(super) struct TransactionManager {
    shared: Arc<Shared>,
    coordinator: Arc<Coordinator>,
    id_and_epoch: ProducerIdAndEpoch,
    number: u64,
    /// The id of the present transaction's first batch, if it has one by now.
    first_batch: u64,
    state: State,
}

enum State {
    /// The coordinator has nothing open, unless a batch has been queued since.
    Clean,
    /// The coordinator may have a transaction open. It `needs_epoch_bump` if a request of this
    /// epoch may still be on its way, and could land in the next transaction.
    Open {
        needs_epoch_bump: bool,
    },
    Broken(Error),
}

impl CurrentTransaction {
    /// The error for the records that are not sent yet, if the transaction is being aborted.
    pub(in crate::producer) fn unsent_error(&self) -> Option<Error> {
        let aborted = || Error::new(ErrorKind::Aborted, "the transaction was aborted");
        self.abort_cause.as_ref().map(|_| aborted())
    }
}

impl TransactionManager {
    pub(super) fn new(
        shared: Arc<Shared>,
        coordinator: Arc<Coordinator>,
        id_and_epoch: ProducerIdAndEpoch,
    ) -> Self {
        Self { shared, coordinator, id_and_epoch, number: 0, first_batch: 0, state: State::Clean }
    }

    /// Records that are queued from now on belong to a new transaction. The last must have ended.
    pub(super) fn begin(&mut self) {
        self.number += 1;
        let id_and_epoch = self.id_and_epoch;
        let number = self.number;
        let mut state = self.shared.lock();
        state.transaction = Some(CurrentTransaction {
            id_and_epoch,
            number,
            abort_cause: None,
            has_lost_records: false,
        });
    }

    pub(super) async fn commit(&mut self, input: Option<&ConsumedInput>) -> Result<Outcome> {
        let why = match self.try_commit(input).await {
            Ok(()) => return Ok(Outcome::Committed),
            Err(why) => self.coordinator.about(why),
        };
        if why.maybe_written() {
            return Err(self.fail(why.context("the commit's outcome is unknown")));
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
            current
                .abort_cause
                .get_or_insert_with(|| Error::new(ErrorKind::Aborted, "it was aborted"));
        }
        self.drain().await;
        let needs_epoch_bump = match &self.state {
            State::Clean => return Ok(()),
            State::Open { needs_epoch_bump } => *needs_epoch_bump,
            State::Broken(error) => return Err(error.clone()),
        };
        match self.abort_and_renew(needs_epoch_bump).await {
            Ok(next) => {
                (self.id_and_epoch, self.state) = (next, State::Clean);
                Ok(())
            }
            Err(error) if error.is_retriable() => Err(self.coordinator.about(error).written(false)),
            Err(error) => Err(self.fail(self.coordinator.about(error).written(false))),
        }
    }

    /// An error is [`maybe_written`](Error::maybe_written) if the transaction may have committed.
    async fn try_commit(&mut self, input: Option<&ConsumedInput>) -> Result<()> {
        self.drain().await.map_or(Ok(()), |abort_cause| Err(abort_cause.written(false)))?;
        if let Some(input) = input {
            self.state = State::Open { needs_epoch_bump: true };
            input
                .commit_in_transaction(&self.coordinator, self.id_and_epoch)
                .await
                .map_err(|it| it.written(false))?;
        }
        if matches!(self.state, State::Open { .. }) {
            self.state = State::Open { needs_epoch_bump: true };
            self.id_and_epoch =
                self.coordinator.end(self.id_and_epoch, true).await.map_err(|error| {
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
            self.state = State::Open { needs_epoch_bump: current.has_lost_records };
        }
        current.abort_cause.clone()
    }

    async fn abort_and_renew(&mut self, needs_epoch_bump: bool) -> Result<ProducerIdAndEpoch> {
        match self.coordinator.end(self.id_and_epoch, false).await {
            Ok(next) if self.coordinator.bumps_epochs || !needs_epoch_bump => return Ok(next),
            Ok(_) => {}
            Err(error) if error.is_retriable() => {
                self.state = State::Open { needs_epoch_bump: true };
                return Err(error);
            }
            // The transaction has timed out or was never opened, or the producer is fenced.
            // InitProducerId says which.
            Err(_) => {}
        }
        self.coordinator
            .init(self.shared.options.transaction_timeout, Some(self.id_and_epoch))
            .await
    }

    fn fail(&mut self, error: Error) -> Error {
        let error = error.fatal();
        self.state = State::Broken(error.clone());
        error
    }
}
