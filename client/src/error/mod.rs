//! The one error type.

mod codes;
mod text;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::ErrorCode;
pub(crate) use text::{counted, escaped, quoted, some_of};

use crate::Endpoint;

/// The result of any call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed, where, and what may be done about it. Cheap to clone.
///
/// The text is one line that stands alone. Whatever it quotes from a broker or from the application
/// is escaped and bounded.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    code: ErrorCode,
    endpoint: Option<Endpoint>,
    last_cause: Option<Error>,
    retriable: bool,
    fatal: bool,
    maybe_written: bool,
}

/// The broad class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option or an argument is wrong. Nothing was sent.
    Config,
    /// No connection could be made. See [`Error::endpoint`].
    Unreachable,
    /// A connection broke before the reply came.
    Disconnected,
    /// A deadline passed. See [`Error::last_cause`].
    Timeout,
    /// The peer's reply is not Kafka's protocol.
    Protocol,
    /// The broker lacks an API, a version or a feature that the call needs.
    Unsupported,
    /// The broker did not accept the client's password or certificate, or the client the broker's.
    Authentication,
    /// The client may not do this.
    Authorization,
    /// There is no such topic or partition.
    UnknownTopic,
    /// The topic exists already.
    TopicExists,
    /// There is no such group.
    UnknownGroup,
    /// There is no such transactional id.
    UnknownTransaction,
    /// There is no such user.
    UnknownUser,
    /// The group has members, and the call needs one that has none.
    GroupNotEmpty,
    /// The broker refused a name, a number or a setting in the request.
    InvalidRequest,
    /// A record is over a limit of the client's or of the broker's. The text says which.
    RecordTooLarge,
    /// A record breaks a rule of its topic, as one without a key does on a compacted topic.
    InvalidRecord,
    /// There is no room just now, and the call was not to wait for any.
    BufferFull,
    /// The partition does not hold this offset.
    OffsetOutOfRange,
    /// A batch is damaged.
    Corrupt,
    /// A message was dropped without an acknowledgement.
    Unacked,
    /// The group went on without this member.
    Evicted,
    /// A newer instance has taken this one's identity.
    Fenced,
    /// The record's transaction was aborted before it was written.
    Aborted,
    /// Any other refusal by a broker. See [`Error::code`].
    Broker,
    /// The handle was closed, or its runtime has shut down.
    Closed,
}

impl Error {
    /// The broad class.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same call may succeed later with nothing changed. The client has already tried
    /// until its deadline. Before sending a record again, see
    /// [`maybe_written`](Self::maybe_written).
    pub fn is_retriable(&self) -> bool {
        self.0.retriable
    }

    /// Whether the producer or consumer that gave this error is of no further use.
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }

    /// Whether the record, or the change, may have taken effect all the same. If not, it never
    /// will.
    pub fn maybe_written(&self) -> bool {
        self.0.maybe_written
    }

    /// Kafka's error code, if a broker gave one.
    pub fn code(&self) -> Option<i16> {
        (self.0.code != ErrorCode::NONE).then_some(self.0.code.0)
    }

    /// The address at which it went wrong, if there is one.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.0.endpoint.as_ref()
    }

    /// For a timeout, what last stood in the way. Its text, code and address are this error's too.
    pub fn last_cause(&self) -> Option<&Error> {
        self.0.last_cause.as_ref()
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        use ErrorKind::*;
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            code: ErrorCode::NONE,
            endpoint: None,
            last_cause: None,
            retriable: matches!(kind, Unreachable | Disconnected | Timeout | BufferFull),
            fatal: matches!(kind, Authentication | Fenced | Closed),
            maybe_written: false,
        }))
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn protocol(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Protocol, message)
    }

    /// A broker's refusal, with the text that it sent, if any.
    pub(crate) fn from_code(code: ErrorCode, message: Option<&str>) -> Self {
        let message = match (message.filter(|text| !text.is_empty()), codes::meaning(code)) {
            (Some(text), _) => format!("{} ({code})", escaped(text)),
            (None, Some(meaning)) => format!("{meaning} ({code})"),
            (None, None) => format!("the broker answered {code}"),
        };
        let error = Self::new(codes::kind(code), message).retriable(codes::is_retriable(code));
        error.with(|details| details.code = code)
    }

    pub(crate) fn check(code: ErrorCode, message: Option<&str>) -> Result<()> {
        if code == ErrorCode::NONE { Ok(()) } else { Err(Self::from_code(code, message)) }
    }

    /// `what` is a phrase that follows "trying to".
    pub(crate) fn timeout(after: Duration, what: impl fmt::Display, cause: Option<Error>) -> Self {
        let written = cause.as_ref().is_some_and(Self::maybe_written);
        let message = format!("timed out after {after:?} trying to {what}");
        Self::new(ErrorKind::Timeout, message).because(cause).written(written)
    }

    /// The error for an item that a reply should have had.
    pub(crate) fn missing_from_reply(from: &Endpoint) -> Self {
        Self::protocol(format!("{} left it out of the reply", from.described()))
            .at(from)
            .written(true)
    }

    pub(crate) fn runtime_gone() -> Self {
        Self::new(ErrorKind::Closed, "the runtime on which it was built has shut down")
    }

    /// Takes on the text, code and address of `cause`.
    pub(crate) fn because(self, cause: Option<Error>) -> Self {
        let Some(cause) = cause else { return self };
        self.with(|details| {
            details.message = format!("{}: {cause}", details.message);
            details.code = cause.0.code;
            details.endpoint = cause.0.endpoint.clone();
            details.last_cause = Some(cause);
        })
    }

    pub(crate) fn error_code(&self) -> ErrorCode {
        self.0.code
    }

    /// Puts `context` and a colon before the text.
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        self.with(|details| details.message = format!("{context}: {}", details.message))
    }

    pub(crate) fn at(self, endpoint: &Endpoint) -> Self {
        self.with(|details| details.endpoint = Some(endpoint.clone()))
    }

    pub(crate) fn retriable(self, retriable: bool) -> Self {
        self.with(|details| details.retriable = retriable)
    }

    pub(crate) fn fatal(self) -> Self {
        self.with(|details| (details.fatal, details.retriable) = (true, false))
    }

    pub(crate) fn written(self, maybe: bool) -> Self {
        self.with(|details| details.maybe_written = maybe)
    }

    fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// One line, since this is what `unwrap` and a `main` that returns an error print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let doubt = if self.0.maybe_written { " (it may have been written)" } else { "" };
        write!(f, "{:?}: {self}{doubt}", self.0.kind)
    }
}

impl std::error::Error for Error {}
