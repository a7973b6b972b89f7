//! What went wrong, on which path, and what to do about it.

use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Offset;

/// The result of a storage operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A storage failure. Its message is one line that includes the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    cause: Arc<Cause>,
    damaged_offset: Option<Offset>,
}

/// The classes of [`Error`] that call for different responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The data directory or log is open elsewhere.
    Locked,
    /// Data that had been synced is missing or altered. The message says where, but not what to do:
    /// only the caller knows whether it can go on without that data.
    Damaged,
    /// A file was written in a format that this release does not read.
    Unsupported,
    /// The offset is not in the log.
    OutOfRange,
    /// The disk or the quota is full. The operation may succeed once there is room.
    Full,
    /// The call needs the disk. Repeat it with [`Blocking::Allowed`](crate::Blocking::Allowed).
    WouldBlock,
    /// Final: what is on the disk is no longer known, and only opening it again finds out.
    Failed,
    /// The log was deleted or closed, or this part of it was removed while the work was under way.
    Deleted,
    /// No log has that name.
    NotFound,
    /// A log has that name already.
    AlreadyExists,
    /// An argument broke the method's contract. Nothing has changed.
    InvalidInput,
    /// Any other I/O error. The operation may succeed if tried again.
    Io,
}

// Paths are shown quoted and escaped, since users choose parts of them.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{0:?} is in use; stop the node or other process that has it open")]
    Locked(PathBuf),
    #[error("{path:?} is damaged: {problem}")]
    Damaged { path: PathBuf, problem: String },
    #[error(
        "{path:?} has format version {found}, but this release reads version {known}; run the \
         release that wrote it"
    )]
    Unsupported { path: PathBuf, found: u16, known: u16 },
    #[error("offset {offset} is outside {path:?}, which runs from {} to {}", valid.start, valid.end)]
    OutOfRange { path: PathBuf, offset: Offset, valid: Range<Offset> },
    #[error("cannot {action} {path:?}: {error}; free some space on that disk")]
    Full { action: &'static str, path: PathBuf, error: io::Error },
    #[error("the data is not in memory; repeat the read where blocking is allowed")]
    WouldBlock,
    #[error(
        "cannot {action} {path:?}: {error}; its directory is offline, as recent writes may be lost: \
         check the disk, then restart"
    )]
    DataDirFailed { action: &'static str, path: PathBuf, error: io::Error },
    #[error("{cause}; that left {path:?} half changed: open the log again")]
    Interrupted { path: PathBuf, cause: Error },
    #[error("{0:?} was deleted, truncated or closed in the meantime")]
    Deleted(PathBuf),
    #[error("there is no log at {0:?}")]
    NotFound(PathBuf),
    #[error("{0:?} exists already; open it or delete it")]
    AlreadyExists(PathBuf),
    #[error("{problem} (in {path:?})")]
    InvalidInput { path: PathBuf, problem: String },
    #[error("cannot {action} {path:?}: {error}")]
    Io { action: &'static str, path: PathBuf, error: io::Error },
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        match *self.cause {
            Cause::Locked(_) => ErrorKind::Locked,
            Cause::Damaged { .. } => ErrorKind::Damaged,
            Cause::Unsupported { .. } => ErrorKind::Unsupported,
            Cause::OutOfRange { .. } => ErrorKind::OutOfRange,
            Cause::Full { .. } => ErrorKind::Full,
            Cause::WouldBlock => ErrorKind::WouldBlock,
            Cause::DataDirFailed { .. } | Cause::Interrupted { .. } => ErrorKind::Failed,
            Cause::Deleted(_) => ErrorKind::Deleted,
            Cause::NotFound(_) => ErrorKind::NotFound,
            Cause::AlreadyExists(_) => ErrorKind::AlreadyExists,
            Cause::InvalidInput { .. } => ErrorKind::InvalidInput,
            Cause::Io { .. } => ErrorKind::Io,
        }
    }

    /// Whether the kind is [`ErrorKind::WouldBlock`].
    pub fn would_block(&self) -> bool {
        self.kind() == ErrorKind::WouldBlock
    }

    /// For [`ErrorKind::OutOfRange`], the log's start and end offsets at the time.
    pub fn valid_range(&self) -> Option<Range<Offset>> {
        match &*self.cause {
            Cause::OutOfRange { valid, .. } => Some(valid.clone()),
            _ => None,
        }
    }

    /// If a segment's batches were damaged, or the disk could not read them: an offset of that
    /// segment, at or near the place.
    pub fn damaged_offset(&self) -> Option<Offset> {
        self.damaged_offset
    }

    pub(crate) fn is_bad_sector(&self) -> bool {
        matches!(&*self.cause, Cause::Io { error, .. } if crate::disk::is_bad_sector(error))
    }

    /// Sets the [damaged offset](Self::damaged_offset).
    pub(crate) fn near(self, offset: Offset) -> Self {
        Self { damaged_offset: Some(offset), ..self }
    }

    pub(crate) fn io(action: &'static str, path: &Path, error: io::Error) -> Self {
        let path = path.to_owned();
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Cause::Full { action, path, error }.into()
            }
            _ => Cause::Io { action, path, error }.into(),
        }
    }

    pub(crate) fn damaged(path: &Path, problem: impl Display) -> Self {
        Cause::Damaged { path: path.to_owned(), problem: problem.to_string() }.into()
    }

    pub(crate) fn invalid(path: &Path, problem: impl Display) -> Self {
        Cause::InvalidInput { path: path.to_owned(), problem: problem.to_string() }.into()
    }

    pub(crate) fn deleted(path: &Path) -> Self {
        Cause::Deleted(path.to_owned()).into()
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self { cause: Arc::new(cause), damaged_offset: None }
    }
}

/// Names the action and the path in an I/O error.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;

    /// The same, for a file that may be absent.
    fn optional(self, action: &'static str, path: &Path) -> Result<Option<T>>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| Error::io(action, path, error))
    }

    fn optional(self, action: &'static str, path: &Path) -> Result<Option<T>> {
        match self {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).context(action, path),
        }
    }
}
