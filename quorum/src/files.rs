//! The quorum's log, state and snapshot on disk. Everything here blocks, and syncs what it writes.

use openraft::LogIdOptionExt;
use ottla_storage::{Error, ErrorKind, Folder, Log, LogOptions, Offset};

use crate::contents::{Contents, LostEntries, VoterState};
use crate::engine::{Entry, Voter};
use crate::remains::Remains;
use crate::salvage::{self, Found};
use crate::{METADATA_LOG, QuorumError, format, milestone};

/// Kafka's id for its own metadata log, which no topic is ever given.
const LOG_ID: [u8; 16] = 1u128.to_be_bytes();

pub(crate) const STATE: StateFile = StateFile { name: "__cluster_metadata.state", magic: *b"OTQV" };
pub(crate) const SNAPSHOT: StateFile =
    StateFile { name: "__cluster_metadata.snapshot", magic: *b"OTQS" };
pub(crate) const VOTERS: StateFile =
    StateFile { name: "__cluster_metadata.voters", magic: *b"OTQA" };
/// Holds all of the others' contents while they are being replaced, and counts in their place.
pub(crate) const REWRITE: StateFile =
    StateFile { name: "__cluster_metadata.rewrite", magic: *b"OTQR" };

const NAMES: [&str; 4] = [METADATA_LOG, STATE.name, SNAPSHOT.name, VOTERS.name];

pub(crate) struct Files {
    data_dir: Folder,
    options: LogOptions,
    /// `None` if the files must be rewritten.
    log: Option<Log>,
    /// What they hold, or are to be rewritten with.
    stored: Contents,
    old_files: OldFiles,
    /// Whether there are other voters, which count on this one to know what it has acknowledged.
    has_peers: bool,
}

/// What a rewrite does with the files that it replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OldFiles {
    /// They hold nothing that the new ones lack.
    Delete,
    /// They get the suffix `.old`, in the place of any that had it.
    SetAside,
    /// As before, in a rewrite that has begun: whatever has that suffix is theirs.
    PartlySetAside,
}

/// Whether `data_dir` holds any part of a metadata log. Blocks.
///
/// # Errors
/// If the directory cannot be read.
pub fn holds_metadata(data_dir: &Folder) -> Result<bool, Error> {
    let names = [METADATA_LOG, STATE.name, SNAPSHOT.name, REWRITE.name];
    names.into_iter().try_fold(false, |found, name| Ok(found || data_dir.has_file(name)?))
}

impl Files {
    /// Opens the files, or creates them in a directory that has never held a log.
    ///
    /// Damage that has cost a vote or entries is an error, unless there are other voters from which
    /// the node `can_copy`. Damaged files stay as they are until the first [`Self::write`].
    pub(crate) fn open(
        data_dir: Folder,
        voter: Voter,
        segment_bytes: u64,
        can_copy: bool,
    ) -> Result<Self, QuorumError> {
        let options = Log::options().segment_bytes(segment_bytes);
        let found = match salvage::read(&data_dir, voter, &options, can_copy)? {
            Some(found) => found,
            None => Self::format(&data_dir, voter, &options)?,
        };
        if found.contents.state.loss.is_any() && !can_copy {
            return Err(QuorumError::Damaged { path: data_dir.path().into(), why: found.why() });
        }
        // They hold the users' credentials. Not every file system has modes.
        for name in [METADATA_LOG, SNAPSHOT.name] {
            if let Err(error) = data_dir.make_private(name) {
                tracing::warn!(
                    "other users of this machine may be able to read credentials: {error}"
                );
            }
        }
        if !found.damage.is_empty() {
            tracing::debug!(milestone = milestone::METADATA_REPAIRS);
            let remedy = match found.old_files {
                OldFiles::Delete => "nothing is lost, and it is written again",
                _ => "its files are set aside, and the other voters make up for them",
            };
            tracing::warn!("this node's metadata is damaged: {}; {remedy}", found.why());
        }
        Ok(Self { has_peers: can_copy, ..Self::of(data_dir, options, found) })
    }

    pub(crate) fn of(data_dir: Folder, options: LogOptions, found: Found) -> Self {
        let Found { contents, log, old_files, .. } = found;
        Self { data_dir, options, log, stored: contents, old_files, has_peers: false }
    }

    /// The state is written last, so a crash while formatting leaves only an empty log.
    fn format(data_dir: &Folder, voter: Voter, options: &LogOptions) -> Result<Found, Error> {
        data_dir.delete_log(METADATA_LOG)?;
        let log = options.create_in(data_dir, METADATA_LOG, LOG_ID)?;
        let contents = Contents::empty(voter, None);
        STATE.write(data_dir, &format::encode_state(&contents.state))?;
        Ok(Found { contents, log: Some(log), old_files: OldFiles::Delete, damage: Vec::new() })
    }

    pub(crate) fn contents(&self) -> &Contents {
        &self.stored
    }

    /// The whole entries of a log that has lost some. Call it before the first [`Self::write`].
    pub(crate) fn salvage(&self) -> Result<Remains, Error> {
        if self.stored.state.loss.entries == LostEntries::None {
            return Ok(Remains::default());
        }
        let aside = old(METADATA_LOG);
        let is_aside = self.old_files != OldFiles::SetAside && self.data_dir.has_file(&aside)?;
        let name = if is_aside { &aside } else { METADATA_LOG };
        Ok(Remains { snapshot: None, entries: salvage::whole_entries(&self.data_dir, name)? })
    }

    /// Makes the files hold `new`. After an error of kind `Full` it may be called again, with the
    /// same contents or with later ones.
    pub(crate) fn write(&mut self, new: &Contents) -> Result<(), Error> {
        let Some(mut log) = self.log.take() else { return self.rewrite(new) };
        match self.write_changes(&mut log, new) {
            // Without a failed sync, `Failed` is a truncation that stopped half way.
            Err(error)
                if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Failed)
                    && !self.data_dir.is_failed() =>
            {
                tracing::warn!("the metadata is written again from memory: {error}");
                drop(log);
                self.rewrite(new)
            }
            outcome => {
                self.log = Some(log);
                outcome
            }
        }
    }

    /// Has the next [`Self::write`] start afresh, and keep the present files as they are.
    pub(crate) fn set_aside(&mut self) {
        self.log = None;
        // After a loss, what is aside already may hold entries that exist nowhere else.
        if self.old_files == OldFiles::Delete && self.stored.state.loss.entries == LostEntries::None
        {
            self.old_files = OldFiles::SetAside;
        }
    }

    /// Compares what the disk holds with what was written, and rewrites the files if they differ.
    pub(crate) fn scrub(&mut self) -> Result<(), Error> {
        // Opened anew, so that all is checked which the next start depends on.
        self.log = None;
        match self.verify() {
            Ok(log) => self.log = Some(log),
            Err(why) => {
                self.data_dir.check()?;
                tracing::warn!("this node's metadata is damaged: {why}; it is written again");
                tracing::debug!(milestone = milestone::METADATA_REPAIRS);
                self.rewrite(&self.stored.clone())?;
            }
        }
        Ok(())
    }

    /// Spares the next start from scanning what is in the log now.
    pub(crate) fn checkpoint(&mut self) -> Result<(), Error> {
        self.log.as_mut().map_or(Ok(()), Log::checkpoint)
    }

    fn verify(&self) -> Result<Log, String> {
        for name in NAMES {
            self.data_dir.check_cached(name).map_err(|error| error.to_string())?;
        }
        let found = salvage::read(&self.data_dir, self.stored.state.voter, &self.options, false);
        match found.map_err(|error| error.to_string())? {
            Some(Found { log: Some(log), contents, .. }) if contents == self.stored => Ok(log),
            Some(found) if !found.damage.is_empty() => Err(found.why()),
            _ => Err("its files are not those that it wrote".to_owned()),
        }
    }

    /// Each step leaves what a voter could have had, so a crash may come between any two.
    fn write_changes(&mut self, log: &mut Log, new: &Contents) -> Result<(), Error> {
        // First, since no entry may be of a later term than the vote.
        self.save_state(VoterState { vote: new.state.vote, ..self.stored.state })?;

        let purged = new.state.purged;
        let is_overruled = |(index, entry): &(&u64, &Entry)| {
            let id = new.entries.get(*index).map(|it| it.log_id);
            id != Some(entry.log_id) && purged != Some(entry.log_id)
        };
        let overruled = self.stored.entries.range(purged.map_or(0, |it| it.index)..).rev();
        if let Some((&index, _)) = overruled.take_while(is_overruled).last() {
            log.truncate_from(offset(index))?;
            self.stored.truncate_from(index);
        }

        if let Some(snapshot) = &new.snapshot
            && new.in_snapshot() != self.stored.in_snapshot()
        {
            SNAPSHOT.write(&self.data_dir, &format::encode_snapshot(snapshot))?;
            self.stored.snapshot = new.snapshot.clone();
        }

        self.save_state(VoterState { purged, ..self.stored.state })?;
        self.stored.purge(purged);
        delete_before(log, purged.next_index())?;

        let next = self.stored.entries.last().map_or(0, |(last, _)| last + 1);
        for (_, entry) in new.entries.range(next..) {
            append(log, entry)?;
            self.stored.append([entry.clone()]);
        }
        if log.durable_offset() < log.end_offset() {
            log.sync()?;
        }
        // Or rot in what is acknowledged next could pass for a torn tail. A lone node has stored
        // the committed position before it answers, which tells as much.
        if self.has_peers && !self.stored.entries.is_empty() {
            log.store_synced_point()?;
        }

        // Last, since it vouches for the entries.
        self.save_state(new.state.clone())?;
        if new.voters != self.stored.voters {
            VOTERS.write(&self.data_dir, &format::encode_voters(&new.voters))?;
            self.stored.voters = new.voters.clone();
        }
        Ok(())
    }

    fn save_state(&mut self, state: VoterState) -> Result<(), Error> {
        if state != self.stored.state {
            STATE.write(&self.data_dir, &format::encode_state(&state))?;
            self.stored.state = state;
        }
        Ok(())
    }

    /// Replaces all the files at once: a crash leaves the old contents or the new.
    fn rewrite(&mut self, new: &Contents) -> Result<(), Error> {
        let data_dir = self.data_dir.clone();
        if self.old_files == OldFiles::SetAside {
            NAMES.into_iter().try_for_each(|name| remove(&data_dir, &old(name)))?;
            self.old_files = OldFiles::PartlySetAside;
        }
        let sets_aside = self.old_files == OldFiles::PartlySetAside;
        REWRITE.write(&data_dir, &format::encode_contents(new, sets_aside))?;
        for name in NAMES {
            if sets_aside && data_dir.has_file(name)? && !data_dir.has_file(&old(name))? {
                data_dir.rename(name, &old(name))?;
            }
            remove(&data_dir, name)?;
        }

        let mut log = self.options.create_in(&data_dir, METADATA_LOG, LOG_ID)?;
        self.stored = Contents::empty(new.state.voter, None);
        STATE.write(&data_dir, &format::encode_state(&self.stored.state))?;
        self.write_changes(&mut log, new)?;
        data_dir.remove_state(REWRITE.name)?;
        (self.log, self.old_files) = (Some(log), OldFiles::Delete);
        Ok(())
    }
}

/// A checksummed file beside the log, replaced whole.
pub(crate) struct StateFile {
    pub(crate) name: &'static str,
    magic: [u8; 4],
}

impl StateFile {
    const VERSION: u16 = 1;

    pub(crate) fn read(&self, data_dir: &Folder) -> Result<Option<Vec<u8>>, Error> {
        data_dir.read_state(self.name, self.magic, Self::VERSION)
    }

    fn write(&self, data_dir: &Folder, bytes: &[u8]) -> Result<(), Error> {
        data_dir.write_state(self.name, self.magic, Self::VERSION, bytes)
    }
}

/// One entry to a batch, at the offset that is its index.
fn append(log: &mut Log, entry: &Entry) -> Result<(), Error> {
    let index = entry.log_id.index;
    // An empty log may begin anywhere.
    if log.start_offset() == log.end_offset() {
        delete_before(log, index)?;
    }
    assert_eq!(offset(index), log.end_offset(), "the metadata log would have a gap");
    log.append([ottla_storage::Entry::new(format::encode_entry(entry))]).map(drop)
}

fn delete_before(log: &mut Log, index: u64) -> Result<(), Error> {
    if offset(index) > log.start_offset() { log.delete_before(offset(index)) } else { Ok(()) }
}

/// The name that a file has once it is set aside.
fn old(name: &str) -> String {
    format!("{name}.old")
}

/// Removes a log or a file, if there is one.
fn remove(data_dir: &Folder, name: &str) -> Result<(), Error> {
    data_dir.delete_log(name)?;
    data_dir.remove_state(name)
}

pub(crate) fn offset(index: u64) -> Offset {
    Offset::new(index.cast_signed())
}
