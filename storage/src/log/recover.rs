//! Opening a log: trust the checkpoint, check all that follows it, and sync what is kept.

use std::sync::{Arc, Mutex};

use crc_fast::crc32_iscsi;

use super::scan::{Scan, fill_with_zeros};
use super::state::State;
use super::synced_point::SyncedPoint;
use super::{Log, LogOptions, Shared, start_file};
use crate::Offset;
use crate::data_dir::LogDir;
use crate::disk::{Mode, Stat};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::segment::{FileKind, Segment, Span, parse_cleaned_name};

/// What opening a log found.
#[derive(Clone, Debug, Default)]
pub struct Recovery {
    pub(super) truncated_bytes: u64,
    pub(super) scanned_bytes: u64,
    pub(super) has_cut_damage: bool,
    damaged_offsets: Vec<Offset>,
}

impl Recovery {
    /// The size of the torn tail that was removed. None of it had been noted as synced.
    pub fn truncated_bytes(&self) -> u64 {
        self.truncated_bytes
    }

    /// Whether the log ended in damage whose offsets could not be told. Records that were synced in
    /// the last seconds before a power cut may be missing. The data directory
    /// [remembers that](crate::Folder::may_lack_synced_records) for its next opening.
    pub fn has_cut_damage(&self) -> bool {
        self.has_cut_damage
    }

    /// The size of the batches that were checked and kept: those after the last checkpoint.
    pub fn scanned_bytes(&self) -> u64 {
        self.scanned_bytes
    }

    /// An offset in or near each piece of damage that was [kept](LogOptions::keep_damage), in the
    /// same segment.
    pub fn damaged_offsets(&self) -> &[Offset] {
        &self.damaged_offsets
    }
}

/// A log whose directory was just created, durably, from `state`.
pub(super) fn fresh(dir: Arc<LogDir>, options: &LogOptions, state: State) -> Log {
    let mut log = Log::from_state(dir, options, state);
    log.spans = vec![Span::empty(log.new_segment(Offset::ZERO))];
    log.active().segment.set_name_durable();
    log.durable_tail = Some(log.tail());
    log
}

pub(super) fn open(dir: Arc<LogDir>, options: &LogOptions, now_ms: i64) -> Result<Log> {
    // A killed process may have left names unsynced, that of the state among them.
    let is_synced = dir.is_synced_from_the_start();
    if !is_synced {
        dir.sync()?;
    }
    let names = dir.list()?;
    let (mut state, is_state_lost) = read_state(&dir, &names, options)?;
    let has_start_file = start_file::apply(&names, &mut state);
    let mut log = Log::from_state(dir, options, state);
    if has_start_file {
        log.checkpoints.note_change();
    }
    let mark = log.shared.synced_point.load()?;
    let mut scan = Scan::new(FileKind::segment_bases(&names).collect(), mark, now_ms);
    scan.assume_synced(log.start);
    if is_state_lost {
        scan.lose_checkpoint();
        log.producers = log.producers_at_base(0)?;
        log.checkpoints.note_urgent_change();
    }
    let mut names_changed = log.settle_cleaned_files(&names)?;
    names_changed |= log.check_checkpointed_files(scan.synced())?;
    let (first_scanned, checkpointed) = (log.spans.len() - 1, log.end_offset());
    log.load_unread(&names)?;
    let active = log.active_mut();
    match active.segment.load_for_appends(active.extent) {
        Ok(extent) => active.extent = extent,
        // Its indexes are damaged, and so are the batches that they would be rebuilt from.
        Err(error) if error.kind() == ErrorKind::Damaged && options.keeps_damage => {
            log.rewind(first_scanned, &mut scan)?;
        }
        Err(error) => return Err(error),
    }
    let unread_before = log.unread.clone();
    log.scan(&scan)?;
    if log.recovery.has_cut_damage {
        log.shared.dir.data_dir().store_loss()?;
    }
    if log.unread != unread_before {
        log.store_unread()?;
    }
    let (synced, unread) = (scan.synced(), log.unread().map(|unread| unread.offsets.start));
    log.recovery.damaged_offsets =
        [log.recovery.damaged_offsets.clone(), unread.collect()].concat();

    // The log will open, and only now is anything removed.
    names_changed |= log.remove_orphan_files(&names)?;
    if names_changed {
        log.shared.dir.sync()?;
    }
    log.spans.iter().for_each(|span| span.segment.set_name_durable());
    let (scanned, is_cut) = (&log.spans[first_scanned..], log.recovery.truncated_bytes > 0);
    if is_cut || (options.syncs_on_open && !is_synced) {
        scanned.iter().try_for_each(|span| span.segment.file().cut_and_sync(span.extent.size))?;
    }
    if is_cut || options.syncs_on_open || is_synced {
        (log.durable, log.durable_tail) = (log.end_offset(), Some(log.tail()));
        log.shared.synced_point.raise_once(log.durable, log.certain_last_epoch());
    } else {
        scanned.iter().try_for_each(|span| span.segment.file().adopt_changes())?;
        log.durable = synced.max(checkpointed);
    }
    // The checkpoint may have come between a deletion of everything and the roll that it needed.
    log.drop_spans_below_start();
    Ok(log)
}

/// Also tells whether the state only stands in for one that is lost.
fn read_state(dir: &LogDir, names: &[String], options: &LogOptions) -> Result<(State, bool)> {
    match State::read(dir) {
        Err(error) if error.kind() == ErrorKind::Damaged && options.keeps_damage => {
            let Some(state) = State::before_first_segment(dir, names)? else { return Err(error) };
            tracing::warn!("{error}; it is rebuilt from the segments");
            Ok((state, true))
        }
        state => Ok((state?, false)),
    }
}

impl Log {
    fn from_state(dir: Arc<LogDir>, options: &LogOptions, state: State) -> Self {
        let restore =
            |stored| Arc::new(Segment::restore(&dir, stored, options.index_interval_bytes));
        let spans: Vec<_> = (state.segments.iter())
            .map(|stored| Span { segment: restore(stored), extent: stored.extent })
            .collect();
        let sealed = &spans[..spans.len() - 1];
        sealed.iter().for_each(Span::seal);
        let jitter_seed = crc32_iscsi(dir.name().map_or(&[], |name| name.as_bytes()));
        let sealed_bytes = sealed.iter().map(|span| span.extent.size).sum();
        let counted_producers = state.producers.idle_count();
        dir.data_dir().recount_producers(0, counted_producers);
        Self {
            shared: Arc::new(Shared {
                synced_point: SyncedPoint::new(&dir, state.id),
                dir,
                id: state.id,
                newest_segment: Mutex::default(),
                newest_checkpoint: Mutex::default(),
            }),
            is_placeholder: false,
            options: options.clone(),
            recovery: Recovery::default(),
            generation: Default::default(),
            spans,
            sealed_bytes,
            obsolete: Vec::new(),
            start: state.start,
            stored_start: state.start,
            committed: state.committed,
            cleaned: state.cleaned,
            recompact_from: state.recompact_from,
            tombstones_held_from: None,
            longest_compaction_ms: 0,
            compaction_guard: Arc::default(),
            jitter_seed,
            epochs: state.epochs,
            counted_producers,
            producers: state.producers,
            unreplicated_txns: state.unreplicated_txns,
            unread: Vec::new(),
            recent: Default::default(),
            reader: Default::default(),
            roll_is_due: false,
            durable: state.start,
            durable_tail: None,
            sync_is_requested: false,
            written_behind_until: Offset::ZERO,
            checkpoints: Default::default(),
        }
    }

    /// Renames the compacted copies that the checkpoint names, and removes the others. Returns
    /// whether there were any.
    fn settle_cleaned_files(&self, names: &[String]) -> Result<bool> {
        let mut found = false;
        for name in names {
            let Some((base, revision)) = parse_cleaned_name(name) else { continue };
            let is_named = |Span { extent, .. }: &Span| {
                extent.base == base && extent.rewrite.is_some_and(|it| it.revision == revision)
            };
            if self.spans.iter().any(is_named) {
                self.shared.dir.rename(name, &FileKind::Batches.name(base))?;
            } else {
                self.shared.dir.remove(name)?;
            }
            found = true;
        }
        Ok(found)
    }

    /// Checks that the checkpoint's segments are there, without opening them. An empty last one may
    /// never have got its file. Returns whether a file was created.
    fn check_checkpointed_files(&mut self, synced: Offset) -> Result<bool> {
        let mut is_created = false;
        for Span { segment, extent } in &self.spans {
            let len = self.file_len(extent.base)?;
            is_created |= len.is_none();
            let problem = match len {
                Some(len) if len >= extent.size => continue,
                Some(len) => format!("it has {len} bytes, but {} had been synced", extent.size),
                None if extent.size == 0 && synced <= extent.base => {
                    segment.file().open(Mode::Create)?;
                    continue;
                }
                None => format!("it is missing, but held synced records from {}", extent.base),
            };
            let error = Error::damaged(segment.file().path(), problem);
            if !self.options.keeps_damage {
                return Err(error);
            }
            tracing::warn!("{error}");
            fill_with_zeros(segment, extent.size)?;
            self.recovery.damaged_offsets.extend((extent.size > 0).then_some(extent.base));
        }
        Ok(is_created)
    }

    pub(super) fn file_len(&self, base: Offset) -> Result<Option<u64>> {
        let path = self.path().join(FileKind::Batches.name(base));
        Ok(match self.shared.dir.data_dir().disk().stat(&path).optional("inspect", &path)? {
            Some(Stat::File { len }) => Some(len),
            Some(Stat::Directory) | None => None,
        })
    }
}
