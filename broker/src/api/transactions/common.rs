//! What the handlers of transaction requests have in common.

use ottla_coordinator::Producer;
use ottla_protocol::{ErrorCode, Request};
use ottla_record::ProducerId;

use crate::api::Call;
use crate::coordinators::VerifyError;
use crate::security::{Operation, Resource};

impl<R: Request> Call<'_, R> {
    pub(in crate::api) fn authorize_transaction(&self, id: &str) -> Result<(), ErrorCode> {
        self.authorize(Operation::Write, Resource::TransactionalId(id))?;
        if id.is_empty() { Err(ErrorCode::INVALID_REQUEST) } else { Ok(()) }
    }

    /// Spells `code` for a client that knows PRODUCER_FENCED only from `version` on.
    pub(in crate::api) fn fenced_since(&self, version: i16, code: ErrorCode) -> ErrorCode {
        match code {
            ErrorCode::PRODUCER_FENCED if self.version() < version => {
                ErrorCode::INVALID_PRODUCER_EPOCH
            }
            code => code,
        }
    }
}

pub(in crate::api) fn producer(id: i64, epoch: i16) -> Producer {
    Producer { id: ProducerId::new(id), epoch }
}

/// `None` if the client should try again, which each API has its own code for.
pub(in crate::api) fn verify_error_code(
    error: VerifyError,
    knows_abortable: bool,
) -> Option<ErrorCode> {
    Some(match error {
        VerifyError::Fenced => ErrorCode::INVALID_PRODUCER_EPOCH,
        VerifyError::UnknownProducer => ErrorCode::INVALID_PRODUCER_ID_MAPPING,
        VerifyError::NotAdded if knows_abortable => ErrorCode::TRANSACTION_ABORTABLE,
        VerifyError::NotAdded => ErrorCode::INVALID_TXN_STATE,
        VerifyError::Unavailable => return None,
    })
}
