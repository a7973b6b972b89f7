//! Why a command, a write or a load fails.

use std::fmt::Display;

use ottla_protocol::{DecodeError, ErrorCode, Str};
use ottla_record::BatchError;

/// Why a command was not carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoordinatorError {
    /// What Kafka answers in this case.
    pub code: ErrorCode,
    /// For the APIs that carry one. It never repeats a client's text.
    pub message: Option<Str>,
}

/// Why a batch is certainly not in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteError {
    /// The batch would never fit.
    TooLarge,
    /// The log takes nothing for now, as on a full disk or below its minimum ISR.
    Unavailable,
    /// The batch belongs to a transaction that is over.
    Fenced(ErrorCode),
}

/// Why a log cannot be replayed.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// A batch is damaged.
    #[error(transparent)]
    Batch(#[from] BatchError),
    /// A record is damaged, or was written by a later release.
    #[error(transparent)]
    Record(#[from] DecodeError),
    /// A transaction is in a state that this release does not know.
    #[error("a transaction has the unknown status {0}")]
    Status(i8),
}

impl CoordinatorError {
    /// An error that explains itself.
    pub fn new(code: ErrorCode, message: impl Display) -> Self {
        Self { code, message: Some(message.to_string().into()) }
    }

    pub(crate) fn overloaded() -> Self {
        let message = "The coordinator has too many requests waiting for its log.";
        Self::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, message)
    }

    pub(crate) fn group_memory_full() -> Self {
        let message = "The groups of this broker take as much memory as its settings allow.";
        Self::new(ErrorCode::POLICY_VIOLATION, message)
    }

    /// Clients know [`WriteError::TooLarge`] by a code that depends on their request.
    pub(crate) fn of_write(error: WriteError, too_large: ErrorCode) -> Self {
        match error {
            WriteError::TooLarge => Self::new(
                too_large,
                "The change is too large for one batch of the coordinator's log.",
            ),
            WriteError::Unavailable => Self::new(
                ErrorCode::COORDINATOR_NOT_AVAILABLE,
                "The coordinator cannot write to its log for now.",
            ),
            WriteError::Fenced(code) => code.into(),
        }
    }
}

impl From<ErrorCode> for CoordinatorError {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None }
    }
}
