//! How a command ends badly: an exit code, a line that says why, and what to do.

use std::fmt::Display;

use ottla_client::admin::PlanError;
use ottla_client::{Error, ErrorKind};

pub(crate) const SEE_MOVES: &str =
    "`ottla cluster moves` shows those under way, and takes --wait or --cancel.";

/// The exit code of a command that did not run to its end. Scripts depend on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Whoever read stdout has closed it, which is no failure.
    ClosedPipe = 0,
    /// Any failure that has no code of its own.
    Failed = 1,
    /// A mistake in the flags or the input. Nothing was written.
    BadInput = 2,
    /// No broker could be reached, or authentication failed.
    Unreachable = 3,
    /// What the command names does not exist.
    NotFound = 4,
    /// Some of the change was made, or may have been.
    PartlyWritten = 5,
    /// A check ran, and the cluster or the group did not pass it.
    CheckFailed = 6,
    /// Ctrl-C, SIGTERM or SIGHUP.
    Interrupted = 130,
}

/// Why a command failed. The text is not escaped: print it through [`Escaped`](crate::Escaped).
#[derive(Debug)]
pub struct Failure {
    /// The process's exit code.
    pub exit: Exit,
    /// What failed, in one line.
    pub message: String,
    /// Details and what to do, a line each.
    pub advice: Vec<String>,
}

impl Failure {
    pub(crate) fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self { exit, message: message.into(), advice: Vec::new() }
    }

    /// A failure with [`Exit::Failed`].
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Exit::Failed, message)
    }

    /// A failure with [`Exit::BadInput`].
    pub fn bad_input(message: impl Into<String>) -> Self {
        Self::new(Exit::BadInput, message)
    }

    /// A failure with [`Exit::Interrupted`].
    pub fn interrupted(message: impl Into<String>) -> Self {
        Self::new(Exit::Interrupted, message)
    }

    /// Adds a line below the message.
    pub(crate) fn advise(mut self, advice: impl Into<String>) -> Self {
        self.advice.push(advice.into());
        self
    }

    /// Puts `context` and a colon before the message.
    pub(crate) fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Marks the failure of a command that has changed something, or may have.
    pub(crate) fn partly_written(self) -> Self {
        Self { exit: Exit::PartlyWritten, ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let cause = error.last_cause().unwrap_or(&error);
        let exit = match cause.kind() {
            _ if error.maybe_written() => Exit::PartlyWritten,
            Config | InvalidRequest | InvalidRecord | RecordTooLarge => Exit::BadInput,
            Unreachable | Disconnected | Authentication => Exit::Unreachable,
            // A timeout with no error code means that the broker never answered.
            Timeout | Protocol if cause.endpoint().is_some() && cause.code().is_none() => {
                Exit::Unreachable
            }
            UnknownTopic | UnknownGroup | UnknownTransaction | UnknownUser => Exit::NotFound,
            _ => Exit::Failed,
        };
        let failure = Self::new(exit, error.to_string());
        match (cause.kind(), cause.endpoint().and_then(|endpoint| endpoint.broker_id())) {
            _ if error.maybe_written() => failure.advise("It may have taken effect all the same."),
            (Unreachable, Some(_)) => failure
                .advise(
                    "A bootstrap address answered, but clients must then use the advertised one.",
                )
                .advise(
                    "If the broker is up, fix it there: ottla serve --advertise HOST:PORT \
                     (Apache Kafka: advertised.listeners).",
                )
                .advise("`ottla cluster describe` shows which brokers are reachable."),
            (Unreachable, None) => failure.advise(
                "Start a node with `ottla serve`, or name one with -b HOST:PORT or \
                 OTTLA_BOOTSTRAP.",
            ),
            (Corrupt, _) => failure
                .advise("No record past the damage was read. The broker's log may name the file."),
            (OffsetOutOfRange, _) => failure.advise(
                "Choose another position: for a group with `ottla group reset`, otherwise with \
                 --from, or for either with -X auto.offset.reset=earliest.",
            ),
            _ => failure,
        }
    }
}

impl From<PlanError> for Failure {
    fn from(error: PlanError) -> Self {
        let failure = Self::failed(error.to_string());
        match error {
            PlanError::Call(error) => error.into(),
            PlanError::ReassignmentsInProgress(_) => failure.advise(SEE_MOVES),
            PlanError::BrokerDown(id) => {
                failure.advise(format!("Start it, or run `ottla cluster decommission {id}`."))
            }
            PlanError::NoSpareBroker(_) => {
                failure.advise("Add a node first: the replication factor is never lowered.")
            }
            PlanError::NoLeader(_) => failure.advise(
                "Start the broker that has the records, or elect a leader uncleanly, or delete \
                 the topic.",
            ),
            PlanError::StraysUnknown(_) => failure
                .advise("Start it, or run `ottla cluster decommission` if it is gone for good."),
            PlanError::StraysDiverged(_) => failure.advise(
                "Read those from START on with `ottla log dump --records PATH` on the broker, and \
                 then delete them.",
            ),
            PlanError::NameTaken(_) => {
                failure.advise("Copy out what you need of that one, delete it, and run this again.")
            }
            _ => failure,
        }
    }
}
