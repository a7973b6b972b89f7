//! Which logs and segments a path stands for.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use ottla_storage::LogSummary;

use crate::failure::{Exit, Failure};

pub(super) struct LogFiles {
    pub(super) path: PathBuf,
    /// By base offset. A lone file whose name gives none counts from 0.
    pub(super) segments: BTreeMap<i64, PathBuf>,
    /// Whether it is a whole log of Ottla's, which must have a checkpoint.
    pub(super) has_checkpoint: bool,
}

pub(super) fn find(path: &Path) -> Result<Vec<LogFiles>, Failure> {
    if !path.metadata().map_err(|error| unreadable(path, &error))?.is_dir() {
        let segments = BTreeMap::from([(base_offset(path).unwrap_or(0), path.to_owned())]);
        if path.extension().is_none_or(|extension| extension != "log" && extension != "cleaned") {
            return Err(Failure::bad_input(format!(
                "{path:?} is not a segment: give a .log file, or its directory"
            )));
        }
        return Ok(vec![LogFiles { path: path.to_owned(), segments, has_checkpoint: false }]);
    }
    if let Some(log) = log_at(path)? {
        return Ok(vec![log]);
    }
    let mut logs = Vec::new();
    for entry in entries(path)? {
        // Skips a log that is being created or deleted, and the file system's own directory.
        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        if entry.is_dir() && !name.starts_with("+staging-") && name != "lost+found" {
            logs.extend(log_at(&entry)?);
        }
    }
    if logs.is_empty() {
        return Err(Failure::new(Exit::NotFound, format!("there is no log in {path:?}")));
    }
    Ok(logs)
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Failure {
    let exit = if error.kind() == io::ErrorKind::NotFound { Exit::NotFound } else { Exit::Failed };
    Failure::new(exit, format!("cannot read {path:?}: {error}"))
}

fn log_at(directory: &Path) -> Result<Option<LogFiles>, Failure> {
    let segments =
        entries(directory)?.into_iter().filter_map(|path| Some((base_offset(&path)?, path)));
    let segments: BTreeMap<_, _> = segments.collect();
    let has_state = directory.join(LogSummary::STATE_FILE).exists();
    // In a data directory, a missing state file is damage. Only a stray tail has none.
    let has_checkpoint = has_state
        || (directory.join("../identity").exists() && !directory.join("ottla.stray").exists());
    Ok((has_state || !segments.is_empty()).then(|| LogFiles {
        path: directory.to_owned(),
        segments,
        has_checkpoint,
    }))
}

fn entries(directory: &Path) -> Result<Vec<PathBuf>, Failure> {
    let paths =
        directory.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.map_err(|error| unreadable(directory, &error))?;
    paths.sort();
    Ok(paths)
}

fn base_offset(path: &Path) -> Option<i64> {
    let digits = path.file_name()?.to_str()?.strip_suffix(".log")?;
    digits
        .parse()
        .ok()
        .filter(|_| digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit()))
}
