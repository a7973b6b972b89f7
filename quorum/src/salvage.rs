//! Reads the quorum's files, keeps what is whole, and works out which promises are lost. Blocks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use openraft::LogIdOptionExt;
use ottla_storage::{Error, ErrorKind, Folder, Log, LogOptions, Offset};

use crate::contents::{Contents, Loss, LostEntries};
use crate::engine::{self, Entry, LogId, Voter};
use crate::files::{OldFiles, REWRITE, SNAPSHOT, STATE, StateFile, VOTERS, offset};
use crate::format::{self, Malformed};
use crate::{METADATA_LOG, QuorumError};

/// The log wants the time only to expire idempotent producers, and this one has none.
const NO_TIME: i64 = 0;

/// What a directory holds of the metadata.
pub(crate) struct Found {
    /// All that is whole and follows on. Its state says what is lost.
    pub(crate) contents: Contents,
    /// `None` unless the files hold exactly those contents.
    pub(crate) log: Option<Log>,
    pub(crate) old_files: OldFiles,
    /// A phrase for each thing that is wrong.
    pub(crate) damage: Vec<String>,
}

struct Reader<'a> {
    data_dir: &'a Folder,
    may_change: bool,
    damage: Vec<String>,
}

impl Found {
    pub(crate) fn why(&self) -> String {
        if self.damage.is_empty() {
            return "an earlier start has set its files aside".to_owned();
        }
        self.damage.join("; ")
    }
}

/// `None` if the directory has never held a log. Only with `may_change` does it find out where a log
/// ends that was damaged after its last checkpoint, since opening such a log writes to it.
pub(crate) fn read(
    data_dir: &Folder,
    voter: Voter,
    options: &LogOptions,
    may_change: bool,
) -> Result<Option<Found>, QuorumError> {
    let mut reader = Reader { data_dir, may_change, damage: Vec::new() };
    let found = match reader.file(&REWRITE, format::decode_contents)? {
        Some((contents, sets_aside)) => {
            let old_files = if sets_aside { OldFiles::PartlySetAside } else { OldFiles::Delete };
            Some(Found { contents, log: None, old_files, damage: Vec::new() })
        }
        None => reader.parts(voter, options)?,
    };
    match found.as_ref().map(|found| found.contents.state.voter) {
        Some(other) if other != voter => {
            let (found, expected) = (other.to_string(), voter.to_string());
            Err(QuorumError::WrongVoter { path: data_dir.path().into(), found, expected })
        }
        _ => Ok(found),
    }
}

/// Every entry of the log `name` that is whole, on both sides of any damage.
pub(crate) fn whole_entries(data_dir: &Folder, name: &str) -> Result<BTreeMap<u64, Entry>, Error> {
    let decode = |(offset, bytes): (Offset, Vec<u8>)| {
        let index = u64::try_from(offset.get()).ok()?;
        Some((index, format::decode_entry(index, &bytes).ok()?))
    };
    Ok(data_dir.salvage_entries(name)?.into_iter().filter_map(decode).collect())
}

impl Reader<'_> {
    fn parts(mut self, voter: Voter, options: &LogOptions) -> Result<Option<Found>, QuorumError> {
        // A rewrite was under way, so the state and the log may each be old or new.
        let is_mixed = !self.damage.is_empty();
        let state = self.file(&STATE, format::decode_state)?.filter(|_| !is_mixed);
        let snapshot = self.file(&SNAPSHOT, format::decode_snapshot)?.map(Arc::new);
        let is_unused = state.is_none() && snapshot.is_none() && self.damage.is_empty();
        let has_log = self.data_dir.has_file(METADATA_LOG)?;
        let mut log = None;
        if has_log && !is_mixed {
            log = self.tolerate(options.open_in(self.data_dir, METADATA_LOG, NO_TIME))?;
            if log.is_none() && self.may_change {
                let options = options.clone().keep_damage(true);
                log = self.tolerate(options.open_in(self.data_dir, METADATA_LOG, NO_TIME))?;
            }
        }
        let is_blank = !has_log || log.as_ref().is_some_and(|log| indexes(log).end == 0);
        // A new, empty log would declare the partitions beside it unknown.
        if is_unused && is_blank && self.data_dir.logs()?.len() <= usize::from(has_log) {
            return Ok(None);
        }
        for name in [METADATA_LOG, STATE.name] {
            if !self.data_dir.has_file(name)? {
                self.damage.push(format!("{name} is missing"));
            }
        }

        let mut contents = Contents { snapshot, ..Contents::empty(voter, None) };
        contents.voters = self.file(&VOTERS, format::decode_voters)?.unwrap_or_default();
        let has_state = state.is_some();
        contents.state = state.unwrap_or(contents.state);
        let needed = contents.state.committed.max(contents.state.purged).next_index();
        let entries = match &log {
            Some(log) => {
                let purged = contents.state.purged;
                self.take_entries(log, &mut contents)?;
                self.lost_entries(log, &contents, needed, purged)?
            }
            None => {
                contents.state.purged = contents.in_snapshot();
                if !is_mixed {
                    contents.append_run(&whole_entries(self.data_dir, METADATA_LOG)?);
                }
                LostEntries::Unknown
            }
        };
        // Only the state bounds the term of the last entry, and knows of an installed snapshot.
        let is_bounded = has_state
            || (entries == LostEntries::None
                && (contents.snapshot.is_some() || !self.data_dir.has_file(SNAPSHOT.name)?));
        let entries = if is_bounded { entries } else { LostEntries::Unknown };

        let (last, loss) = (contents.last_held(), Loss { vote: !has_state, entries });
        let state = &mut contents.state;
        state.committed = state.committed.min(last);
        state.loss.vote |= loss.vote;
        state.loss.entries = state.loss.entries.max(loss.entries);
        if !has_state {
            state.vote = last.map(|last| engine::vote_for_nobody(last.leader_id.term));
        }
        let old_files = if loss.is_any() { OldFiles::SetAside } else { OldFiles::Delete };
        let log = log.filter(|_| self.damage.is_empty());
        Ok(Some(Found { contents, log, old_files, damage: self.damage }))
    }

    /// Adds the entries that follow on from the snapshot, up to the first damage.
    fn take_entries(&mut self, log: &Log, contents: &mut Contents) -> Result<(), Error> {
        let (held, covered) = (indexes(log), contents.in_snapshot().next_index());
        let first = contents.state.purged.next_index();
        let start = first.max(held.start);
        if start > covered {
            let last = start - 1;
            self.damage
                .push(format!("entries {covered} to {last} are in neither log nor snapshot"));
            contents.state.purged = contents.in_snapshot();
            return Ok(());
        }
        let mut entries = self.entries(log, start..held.end)?;
        let end = start + entries.len() as u64;
        // Those that the snapshot covers are kept only for peers that lag.
        if start > first || end < covered.min(held.end) {
            self.damage.push("the log lacks entries that the snapshot covers".to_owned());
            contents.state.purged = contents.in_snapshot();
            entries = self.entries(log, covered..held.end)?;
        }
        contents.append(entries);
        Ok(())
    }

    /// The state says that `needed` entries were committed, and that `purged` had left the log.
    fn lost_entries(
        &mut self,
        log: &Log,
        contents: &Contents,
        needed: u64,
        purged: Option<LogId>,
    ) -> Result<LostEntries, Error> {
        let (held, kept) = (indexes(log), contents.last_held().next_index());
        let left = held.end.max(kept);
        if left < needed {
            self.damage.push(format!("{needed} entries were committed, but only {left} are left"));
            return Ok(LostEntries::Unknown);
        }
        if kept >= held.end {
            return Ok(LostEntries::None);
        }
        let index = held.end - 1;
        let last = whole_entries(self.data_dir, METADATA_LOG)?.get(&index).map(|it| it.log_id);
        let at_most = LogId::new_term_index(contents.term(), index);
        Ok(LostEntries::UpTo(last.or(purged.filter(|it| it.index == index)).unwrap_or(at_most)))
    }

    /// The wanted entries, up to the first that is damaged.
    fn entries(&mut self, log: &Log, wanted: Range<u64>) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        if wanted.is_empty() {
            return Ok(entries);
        }
        let Some(mut stored) = self.tolerate(log.iter_from(offset(wanted.start)))? else {
            return Ok(entries);
        };
        for index in wanted {
            let Some(next) = self.tolerate(stored.next().transpose())? else { break };
            let decoded = match next.filter(|entry| entry.offset() == offset(index)) {
                Some(entry) => format::decode_entry(index, entry.value()),
                None => {
                    self.damage.push(format!("entry {index} is missing"));
                    break;
                }
            };
            match decoded {
                Ok(entry) => entries.push(entry),
                Err(malformed) => {
                    self.damage.push(format!("entry {index} {malformed}"));
                    break;
                }
            }
        }
        Ok(entries)
    }

    /// `None` if it is missing or damaged.
    fn file<T>(
        &mut self,
        file: &StateFile,
        decode: fn(&[u8]) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Error> {
        let Some(bytes) = self.tolerate(file.read(self.data_dir))?.flatten() else {
            return Ok(None);
        };
        let note = |malformed| self.damage.push(format!("{} {malformed}", file.name));
        Ok(decode(&bytes).map_err(note).ok())
    }

    /// Notes damage. Any other error may pass, and says nothing about what the file holds.
    fn tolerate<T>(&mut self, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
        match outcome {
            Err(error) if is_damage(&error) => {
                self.damage.push(error.to_string());
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

fn is_damage(error: &Error) -> bool {
    error.kind() == ErrorKind::Damaged
}

fn indexes(log: &Log) -> Range<u64> {
    log.start_offset().get().cast_unsigned()..log.end_offset().get().cast_unsigned()
}
