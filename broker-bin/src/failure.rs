//! How a command ends badly: an exit code, a line that says why, and what to do.

use std::fmt::Display;

use ottla_client::{Error, ErrorKind};

/// Scripts depend on these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Whoever read stdout has had enough, which is no failure.
    ClosedPipe = 0,
    Failed = 1,
    BadInput = 2,
    Unreachable = 3,
    NotFound = 4,
    PartlyWritten = 5,
    CheckFailed = 6,
    Interrupted = 130,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) message: String,
    pub(crate) advice: Vec<String>,
}

impl Failure {
    pub(crate) fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self { exit, message: message.into(), advice: Vec::new() }
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::new(Exit::Failed, message)
    }

    pub(crate) fn bad_input(message: impl Into<String>) -> Self {
        Self::new(Exit::BadInput, message)
    }

    pub(crate) fn interrupted(message: impl Into<String>) -> Self {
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

    /// The same, of a command that has changed something or may have.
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
            // With no code, it is not a broker's answer but the lack of one.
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
                .advise("A bootstrap address answered, but clients must then use the advertised one.")
                .advise("If the broker is up, fix it there: ottla serve --advertise HOST:PORT (Apache Kafka: advertised.listeners).")
                .advise("`ottla cluster describe` shows which brokers are reachable."),
            (Unreachable, None) => {
                failure.advise("Start a node with `ottla serve`, or name one with -b HOST:PORT or OTTLA_BOOTSTRAP.")
            }
            (Corrupt, _) => failure.advise("No record past the damage was read. The broker's log may name the file."),
            (OffsetOutOfRange, _) => failure.advise(
                "Choose another place: for a group with `ottla group reset`, otherwise with --from, or for either with -X auto.offset.reset=earliest.",
            ),
            _ => failure,
        }
    }
}
