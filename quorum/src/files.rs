//! The quorum's log, state and snapshot on disk. Everything here blocks, and syncs what it writes.

use std::ops::Range;
use std::path::{Path, PathBuf};

use openraft::LogIdOptionExt;
use ottla_storage::{Folder, Log, Offset};

use crate::engine::{Entry, LogId, Snapshot, Voter};
use crate::format::{self, Malformed, VoterState, VotersState};
use crate::{METADATA_LOG, QuorumError};

/// Kafka's id for its own metadata log, which no topic is ever given.
const LOG_ID: [u8; 16] = 1u128.to_be_bytes();

/// The log wants the time only to expire idempotent producers, and this one has none.
const NO_TIME: i64 = 0;

pub(crate) const STATE: StateFile = StateFile { name: "__cluster_metadata.state", magic: *b"OTQV" };
pub(crate) const SNAPSHOT: StateFile =
    StateFile { name: "__cluster_metadata.snapshot", magic: *b"OTQS" };
const VOTERS: StateFile = StateFile { name: "__cluster_metadata.voters", magic: *b"OTQA" };

pub(crate) struct Files {
    data_dir: Folder,
    /// One entry to a batch, at the offset that is its index.
    log: Log,
    state: VoterState,
    voters: VotersState,
    /// The last entry that the snapshot covers.
    in_snapshot: Option<LogId>,
}

impl Files {
    /// Opens the files, or creates them in a directory that has never held a log.
    pub(crate) fn open(
        data_dir: Folder,
        voter: Voter,
        segment_bytes: u64,
    ) -> Result<Self, QuorumError> {
        let state = STATE.read(&data_dir, format::decode_state)?;
        let snapshot = SNAPSHOT.read(&data_dir, format::decode_snapshot)?;
        let in_snapshot = snapshot.and_then(|snapshot| snapshot.meta.last_log_id);
        if let Some(found) = state.as_ref().map(|state| state.voter).filter(|&it| it != voter) {
            let (found, expected) = (found.to_string(), voter.to_string());
            return Err(QuorumError::WrongVoter { path: data_dir.path().into(), found, expected });
        }

        let logs = data_dir.logs()?;
        let unused = state.is_none() && in_snapshot.is_none();
        let options = Log::options().segment_bytes(segment_bytes);
        let log = if logs.iter().any(|name| name == METADATA_LOG) {
            options.open_in(&data_dir, METADATA_LOG, NO_TIME)?
        } else if unused && logs.is_empty() {
            options.create_in(&data_dir, METADATA_LOG, LOG_ID)?
        } else {
            return Err(damaged(data_dir.path(), format!("{METADATA_LOG} is missing")));
        };

        let state = match state {
            Some(state) => state,
            // The state is written last, so a crash while formatting leaves only an empty log.
            None if unused && logs.len() <= 1 && log.end_offset() == Offset::ZERO => {
                let state = VoterState { voter, vote: None, committed: None, purged: None };
                STATE.write(&data_dir, &format::encode_state(&state))?;
                state
            }
            None => return Err(damaged(data_dir.path(), format!("{} is missing", STATE.name))),
        };
        // They hold the users' credentials. Not every file system has modes.
        for name in [METADATA_LOG, SNAPSHOT.name] {
            if let Err(error) = data_dir.make_private(name) {
                tracing::warn!(
                    "other users of this machine may be able to read credentials: {error}"
                );
            }
        }
        let voters = VOTERS.read(&data_dir, format::decode_voters)?.unwrap_or_default();
        let mut files = Self { data_dir, log, state, voters, in_snapshot };
        if files.voters.is_forked {
            files.forget_entries()?;
        }
        files.check_nothing_is_lost()?;
        // A crash may have come between the two steps of a purge.
        files.delete_before(files.state.purged.next_index())?;
        Ok(files)
    }

    /// Has the next start drop the log and the snapshot.
    pub(crate) fn mark_forked(&mut self) -> Result<(), QuorumError> {
        self.save_voters(VotersState { acknowledged: Vec::new(), is_forked: true })
    }

    /// Keeps the vote. The mark goes last, so that a start after a crash does it all again.
    fn forget_entries(&mut self) -> Result<(), QuorumError> {
        self.update_state(|state| (state.committed, state.purged) = (None, None))?;
        self.data_dir.remove_state(SNAPSHOT.name)?;
        self.in_snapshot = None;
        self.log.reset_to(Offset::ZERO)?;
        self.save_voters(VotersState::default())
    }

    pub(crate) fn acknowledged(&self) -> &[(Voter, u64)] {
        &self.voters.acknowledged
    }

    pub(crate) fn save_acknowledged(
        &mut self,
        counts: Vec<(Voter, u64)>,
    ) -> Result<(), QuorumError> {
        if counts == self.voters.acknowledged {
            return Ok(());
        }
        self.save_voters(VotersState { acknowledged: counts, ..self.voters })
    }

    fn save_voters(&mut self, voters: VotersState) -> Result<(), QuorumError> {
        self.voters = voters;
        VOTERS.write(&self.data_dir, &format::encode_voters(&self.voters))
    }

    /// Each file is sound by its checksums. This checks that together they hold every entry.
    fn check_nothing_is_lost(&self) -> Result<(), QuorumError> {
        let Range { start, end } = self.indexes();
        let covered = self.in_snapshot.next_index();
        let start = start.max(self.state.purged.next_index());
        if start > covered {
            let why = format!("entries {covered} to {} are in neither log nor snapshot", start - 1);
            return Err(damaged(self.data_dir.path(), why));
        }
        let (held, committed) = (end.max(covered), self.state.committed.next_index());
        if held < committed {
            let why = format!("{committed} entries were committed, but only {held} are left");
            return Err(damaged(self.data_dir.path(), why));
        }
        Ok(())
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.data_dir.path().into()
    }

    pub(crate) fn state(&self) -> &VoterState {
        &self.state
    }

    pub(crate) fn update_state(
        &mut self,
        update: impl FnOnce(&mut VoterState),
    ) -> Result<(), QuorumError> {
        update(&mut self.state);
        STATE.write(&self.data_dir, &format::encode_state(&self.state))
    }

    /// The id of the last entry, even if it has been purged.
    pub(crate) fn last(&self) -> Result<Option<LogId>, QuorumError> {
        let end = self.indexes().end;
        let last = self.entries(end.saturating_sub(1)..end)?.pop();
        Ok(last.map(|entry| entry.log_id).or(self.state.purged))
    }

    /// Those of the wanted entries that are in the log.
    pub(crate) fn entries(&self, wanted: Range<u64>) -> Result<Vec<Entry>, QuorumError> {
        let held = self.indexes();
        let indexes = wanted.start.max(held.start)..wanted.end.min(held.end);
        if indexes.is_empty() {
            return Ok(Vec::new());
        }
        let mut stored = self.log.iter_from(offset(indexes.start))?;
        let lost = |why| damaged(self.data_dir.path(), why);
        let read = |index| match stored.next().transpose()? {
            Some(entry) if entry.offset() == offset(index) => {
                let decoded = format::decode_entry(index, entry.value());
                decoded.map_err(|malformed| lost(format!("entry {index} {malformed}")))
            }
            _ => Err(lost(format!("entry {index} is missing"))),
        };
        indexes.map(read).collect()
    }

    pub(crate) fn append(&mut self, entries: &[Entry]) -> Result<(), QuorumError> {
        for entry in entries {
            let (index, held) = (entry.log_id.index, self.indexes());
            // An empty log may begin anywhere.
            if held.is_empty() {
                self.delete_before(index)?;
            }
            if index != self.indexes().end {
                return Err(QuorumError::Engine(format!("entry {index} does not follow {held:?}")));
            }
            self.log.append([ottla_storage::Entry::new(format::encode_entry(entry))])?;
        }
        self.log.sync()?;
        Ok(())
    }

    pub(crate) fn truncate_from(&mut self, index: u64) -> Result<(), QuorumError> {
        let held = self.indexes();
        if index < held.end {
            self.log.truncate_from(offset(index.max(held.start)))?;
        }
        Ok(())
    }

    /// Drops the entries up to `last`. Its id is saved first: Raft needs it when the entry is gone.
    pub(crate) fn purge(&mut self, last: LogId) -> Result<(), QuorumError> {
        self.update_state(|state| state.purged = state.purged.max(Some(last)))?;
        self.delete_before(last.index + 1)
    }

    pub(crate) fn snapshot(&self) -> Result<Option<Snapshot>, QuorumError> {
        SNAPSHOT.read(&self.data_dir, format::decode_snapshot)
    }

    /// Keeps `snapshot`, unless the one on disk covers as much.
    pub(crate) fn save_snapshot(&mut self, snapshot: &Snapshot) -> Result<(), QuorumError> {
        if snapshot.meta.last_log_id > self.in_snapshot {
            SNAPSHOT.write(&self.data_dir, &format::encode_snapshot(snapshot))?;
            self.in_snapshot = snapshot.meta.last_log_id;
        }
        Ok(())
    }

    /// Spares the next start from scanning what is in the log now.
    pub(crate) fn close(mut self) -> Result<(), QuorumError> {
        Ok(self.log.checkpoint()?)
    }

    fn delete_before(&mut self, index: u64) -> Result<(), QuorumError> {
        if index > self.indexes().start {
            self.log.delete_before(offset(index))?;
        }
        Ok(())
    }

    fn indexes(&self) -> Range<u64> {
        self.log.start_offset().get().cast_unsigned()..self.log.end_offset().get().cast_unsigned()
    }
}

/// A checksummed file beside the log, replaced whole.
pub(crate) struct StateFile {
    pub(crate) name: &'static str,
    magic: [u8; 4],
}

impl StateFile {
    const VERSION: u16 = 1;

    fn read<T>(
        &self,
        data_dir: &Folder,
        decode: fn(&[u8]) -> Result<T, Malformed>,
    ) -> Result<Option<T>, QuorumError> {
        let bytes = data_dir.read_state(self.name, self.magic, Self::VERSION)?;
        let decoded = bytes.as_deref().map(decode).transpose();
        decoded.map_err(|malformed| damaged(data_dir.path(), format!("{} {malformed}", self.name)))
    }

    fn write(&self, data_dir: &Folder, bytes: &[u8]) -> Result<(), QuorumError> {
        Ok(data_dir.write_state(self.name, self.magic, Self::VERSION, bytes)?)
    }
}

fn offset(index: u64) -> Offset {
    Offset::new(index.cast_signed())
}

fn damaged(path: &Path, why: String) -> QuorumError {
    QuorumError::Damaged { path: path.into(), why }
}
