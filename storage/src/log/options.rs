//! A log's settings, and the ways to open or create one.

use std::path::Path;

use ottla_record::BatchHeader;

use super::state::State;
use super::{CompactionPolicy, Log, recover};
use crate::Offset;
use crate::data_dir::Folder;
use crate::disk::{Disk, Mode};
use crate::error::{Cause, Context, Error, Result};
use crate::segment::{FileKind, MAX_SEGMENT_BYTES};

/// The settings of a [`Log`]. They are not stored, and may differ each time that it is opened.
///
/// A value out of range is an error of kind `InvalidInput` when the options are used.
#[derive(Clone, Debug)]
#[must_use]
pub struct LogOptions {
    pub(super) segment_bytes: u64,
    pub(super) index_interval_bytes: usize,
    pub(super) index_bytes: usize,
    pub(super) max_producers: usize,
    pub(super) syncs_on_open: bool,
    pub(super) keeps_damage: bool,
    pub(super) segment_ms: i64,
    pub(super) segment_jitter_ms: i64,
    pub(super) retention_ms: Option<i64>,
    pub(super) retention_bytes: Option<u64>,
    pub(super) compaction: Option<CompactionPolicy>,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            index_interval_bytes: 4096,
            index_bytes: 10 << 20,
            max_producers: 100_000,
            syncs_on_open: true,
            keeps_damage: false,
            segment_ms: i64::MAX,
            segment_jitter_ms: 0,
            retention_ms: None,
            retention_bytes: None,
            compaction: None,
        }
    }
}

impl LogOptions {
    /// The size that no segment, and so no batch, exceeds: 1 GiB unless set. From 61 bytes to
    /// just under 2 GiB.
    pub fn segment_bytes(self, segment_bytes: u64) -> Self {
        Self { segment_bytes, ..self }
    }

    /// How many bytes of batches lie between index entries: 4,096 unless set.
    pub fn index_interval_bytes(self, index_interval_bytes: usize) -> Self {
        Self { index_interval_bytes, ..self }
    }

    /// The log rolls before any index of a segment could outgrow this: 10 MiB unless set.
    pub fn index_bytes(self, index_bytes: usize) -> Self {
        Self { index_bytes, ..self }
    }

    /// How many idempotent producers the log remembers: 100,000 unless set, and at least 1.
    ///
    /// One more is refused with [`TooManyProducers`](crate::AppendError::TooManyProducers), until
    /// [`Log::make_room_for_producers`] or [`Log::expire_producers`] has forgotten others.
    pub fn max_producers(self, max_producers: usize) -> Self {
        Self { max_producers, ..self }
    }

    /// A batch rolls the segment if its timestamp is more than `max_ms` after that of the segment's
    /// first, less a share of `jitter_ms` that differs from segment to segment. A batch without a
    /// timestamp goes by its arrival. Unless set, age rolls nothing.
    pub fn segment_age(self, max_ms: i64, jitter_ms: i64) -> Self {
        Self { segment_ms: max_ms.max(0), segment_jitter_ms: jitter_ms.max(0), ..self }
    }

    /// The age past which [`Log::apply_retention`] removes a segment: none unless set.
    pub fn retention_ms(self, retention_ms: Option<i64>) -> Self {
        Self { retention_ms, ..self }
    }

    /// The size towards which [`Log::apply_retention`] shrinks the log: none unless set.
    pub fn retention_bytes(self, retention_bytes: Option<u64>) -> Self {
        Self { retention_bytes, ..self }
    }

    /// When [`Log::begin_compaction`] is due: never unless set.
    pub fn compaction(self, compaction: Option<CompactionPolicy>) -> Self {
        Self { compaction, ..self }
    }

    /// Opens a stand-alone log on the real disk, creating its directory if need be, and locks it.
    /// Blocks. Recovery is as for [`open_in`](Self::open_in), at time 0.
    ///
    /// # Errors
    /// `Locked` if it is open already, in this process or another.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Log> {
        let path = path.as_ref();
        self.check(path)?;
        let dir = Folder::open(&Disk::real(), path)?.into_log_dir();
        let is_ours = |name: &String| is_log_file(name);
        if !dir.list()?.iter().any(is_ours) {
            State::empty([0; 16]).replace(&dir)?;
        }
        recover::open(dir, self, 0)
    }

    /// Whether opening a log syncs what a killed process had left unsynced: yes unless set.
    /// Without that it opens sooner, and its [durable offset](Log::durable_offset) may lie before
    /// its end.
    pub fn sync_on_open(self, syncs_on_open: bool) -> Self {
        Self { syncs_on_open, ..self }
    }

    /// Whether a log opens although data that had been synced is damaged or missing: no unless set.
    ///
    /// The damage then stays in place with its offsets, and reading it is an error. The caller
    /// should have the [damaged offsets](crate::Recovery::damaged_offsets) healed, and then
    /// [rescan](Log::rescan) the log. A lost checkpoint is rebuilt from the segments.
    pub fn keep_damage(self, keeps_damage: bool) -> Self {
        Self { keeps_damage, ..self }
    }

    /// Opens a log that exists in `data_dir`. Blocks.
    ///
    /// Checks what was written since the last checkpoint, cuts off a torn tail, and syncs the rest.
    /// Damage to data that had been synced is an error, and changes nothing, unless it is to be
    /// [kept](Self::keep_damage). Producers met on the way count as seen at `now_ms`.
    ///
    /// # Errors
    /// `NotFound` if nothing has the name, and `Locked` if the log is open already.
    pub fn open_in(&self, data_dir: &Folder, name: &str, now_ms: i64) -> Result<Log> {
        self.check(data_dir.path())?;
        let dir = data_dir.claim(name)?;
        if !data_dir.has_file(name)? {
            return Err(Cause::NotFound(dir.path().to_owned()).into());
        }
        recover::open(dir, self, now_ms)
    }

    /// Creates an empty log in `data_dir`, durably: a crash leaves it with its id, or not at all.
    /// Blocks. [`Folder`] has the rules for `name`. `id` is the caller's choice, and should tell
    /// the log from earlier ones of that name.
    ///
    /// # Errors
    /// `AlreadyExists` if the name is taken.
    pub fn create_in(&self, data_dir: &Folder, name: &str, id: [u8; 16]) -> Result<Log> {
        self.check(data_dir.path())?;
        let state = State::empty(id);
        data_dir.create_log(name, |staging| {
            let segment = staging.join(FileKind::Batches.name(Offset::ZERO));
            data_dir.disk().open(&segment, Mode::Create).context("create", &segment)?;
            state.write_new(data_dir, staging)
        })?;
        Ok(recover::fresh(data_dir.claim(name)?, self, state))
    }

    pub(super) fn check(&self, path: &Path) -> Result<()> {
        let (min, max) = (BatchHeader::LEN as u64, MAX_SEGMENT_BYTES);
        if !(min..=max).contains(&self.segment_bytes) {
            let found = self.segment_bytes;
            let problem = format!("a segment holds from {min} to {max} bytes, not {found}");
            return Err(Error::invalid(path, problem));
        }
        if self.max_producers == 0 {
            return Err(Error::invalid(path, "a log must remember at least one producer"));
        }
        Ok(())
    }
}

/// Whether a file of that name marks its directory as a log's.
pub(crate) fn is_log_file(name: &str) -> bool {
    name == State::FILE || FileKind::parse(name).is_some()
}
