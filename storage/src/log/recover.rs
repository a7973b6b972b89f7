//! Opening a log: trust the checkpoint, check all that follows it, and sync what is kept.

use std::sync::{Arc, Mutex};

use crc_fast::crc32_iscsi;
use ottla_record::BatchHeader;

use super::state::State;
use super::synced_point::SyncedPoint;
use super::{Log, LogOptions, Shared, start_file};
use crate::Offset;
use crate::data_dir::LogDir;
use crate::disk::{Blocking, Mode, Stat};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::segment::{Cursor, FileKind, SCAN_WINDOW, Segment, Span, parse_cleaned_name};

/// What opening a log found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recovery {
    truncated_bytes: u64,
    scanned_bytes: u64,
}

impl Recovery {
    /// The size of the torn tail that was removed. None of it had been noted as synced.
    pub fn truncated_bytes(&self) -> u64 {
        self.truncated_bytes
    }

    /// The size of the batches that were checked and kept: those after the last checkpoint.
    pub fn scanned_bytes(&self) -> u64 {
        self.scanned_bytes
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
    let mut state = State::read(&dir)?;
    let names = dir.list()?;
    let has_start_file = start_file::apply(&names, &mut state);
    let mut log = Log::from_state(dir, options, state);
    if has_start_file {
        log.checkpoints.note_change();
    }
    let synced = log.shared.synced_point.load()?.max(log.start);
    let mut names_changed = log.settle_cleaned_files(&names)?;
    names_changed |= log.check_checkpointed_files(synced)?;
    let active = log.active_mut();
    active.extent = active.segment.load_for_appends(active.extent)?;

    let (first_scanned, checkpointed) = (log.spans.len() - 1, log.end_offset());
    log.scan(&names, synced, now_ms)?;

    // The log is sound, and only now is anything removed.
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
        log.shared.synced_point.raise_once(log.durable);
    } else {
        scanned.iter().try_for_each(|span| span.segment.file().adopt_changes())?;
        log.durable = synced.max(checkpointed);
    }
    // The checkpoint may have come between a deletion of everything and the roll that it needed.
    log.drop_spans_below_start();
    Ok(log)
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
                synced_point: SyncedPoint::new(&dir),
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
            tombstones_held_from: None,
            compaction_guard: Arc::default(),
            jitter_seed,
            epochs: state.epochs,
            counted_producers,
            producers: state.producers,
            unreplicated_txns: state.unreplicated_txns,
            recent: Default::default(),
            reader: Default::default(),
            roll_is_due: false,
            durable: state.start,
            durable_tail: None,
            sync_is_requested: false,
            unwritten_bytes: 0,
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
    /// never have got its file: returns whether it was created now.
    fn check_checkpointed_files(&self, synced: Offset) -> Result<bool> {
        for Span { segment, extent } in &self.spans {
            let problem = match self.file_len(extent.base)? {
                Some(len) if len >= extent.size => continue,
                Some(len) => format!("it has {len} bytes, but {} had been synced", extent.size),
                None if extent.size == 0 && synced <= extent.base => {
                    return segment.file().open(Mode::Create).map(|_| true);
                }
                None => format!("it is missing, but held synced records from {}", extent.base),
            };
            return Err(Error::damaged(segment.file().path(), problem));
        }
        Ok(false)
    }

    /// Takes in every sound batch past the checkpoint. `names` is the directory, sorted.
    fn scan(&mut self, names: &[String], synced: Offset, now_ms: i64) -> Result<()> {
        let checkpointed = self.active().extent.base;
        let mut later = (names.iter().filter_map(|name| FileKind::parse(name)))
            .filter(|&(base, kind)| kind == FileKind::Batches && base > checkpointed)
            .map(|(base, _)| base)
            .peekable();
        loop {
            match self.scan_active(now_ms)? {
                Some(flaw) if self.end_offset() < synced => return Err(flaw),
                _ => {}
            }
            let Some(base) = later.next_if_eq(&self.end_offset()) else { break };
            self.roll_to(self.new_segment(base));
        }
        let end = self.end_offset();
        if end < synced {
            let problem = format!(
                "it ends at byte {} and offset {end}, and no segment follows on, but the log had \
                 been synced up to offset {synced}",
                self.active().extent.size
            );
            return Err(Error::damaged(self.active().segment.file().path(), problem));
        }
        for base in later {
            self.recovery.truncated_bytes += self.file_len(base)?.unwrap_or(0);
        }
        Ok(())
    }

    /// Scans the rest of the active segment's file. Returns the flaw that stopped it, if one did.
    fn scan_active(&mut self, now_ms: i64) -> Result<Option<Error>> {
        let before = self.active().extent;
        let mut cursor = self.active().cursor(SCAN_WINDOW, Blocking::Allowed)?;
        cursor.jump(before.size, before.end);
        let file_len = cursor.extend_to_file_end()?;
        // What is kept gets synced, and the disk can begin on that during the scan.
        if self.options.syncs_on_open && file_len > before.size {
            self.active().segment.file().start_writeback();
        }
        let flaw = loop {
            match self.next_sound_batch(&mut cursor) {
                Ok(Some(header)) => {
                    self.track_batch(&header, cursor.marker(&header)?, now_ms);
                    cursor.skip(&header);
                }
                Ok(None) => break None,
                Err(flaw) if flaw.kind() == ErrorKind::Damaged => break Some(flaw),
                // A read that fails says nothing about the bytes.
                Err(error) => return Err(error),
            }
        };
        self.recovery.scanned_bytes += cursor.position() - before.size;
        self.recovery.truncated_bytes += file_len - cursor.position();
        Ok(flaw)
    }

    fn next_sound_batch(&self, cursor: &mut Cursor) -> Result<Option<BatchHeader>> {
        let header = cursor.verified_header()?;
        match (header.map(|header| header.leader_epoch()), self.epochs.last()) {
            (Some(epoch), Some(last)) if epoch < last => {
                Err(cursor.flaw(format_args!("leader epoch {epoch} follows epoch {last}")))
            }
            _ => Ok(header),
        }
    }

    fn file_len(&self, base: Offset) -> Result<Option<u64>> {
        let path = self.path().join(FileKind::Batches.name(base));
        Ok(match self.shared.dir.data_dir().disk().stat(&path).optional("inspect", &path)? {
            Some(Stat::File { len }) => Some(len),
            Some(Stat::Directory) | None => None,
        })
    }
}
