//! `ottla log verify`. It judges a log as recovery would, but reads all of it.

use std::path::Path;

use crc_fast::crc32_iscsi;
use indicatif::ProgressBar;
use ottla_record::Batch;
use ottla_storage::{Disk, IndexSummary, LogSummary, SegmentSummary};
use serde_json::json;

use super::files::LogFiles;
use super::segment_reader::{ReadError, SegmentReader, read_records};
use crate::failure::Failure;
use crate::output::{Output, Table, counted};
use crate::units::show_size;

/// How many findings of one log are kept.
const MAX_FINDINGS: usize = 100;

#[derive(Default)]
struct Report {
    segments: u64,
    batches: u64,
    records: u64,
    bytes: u64,
    damage: Vec<String>,
    /// What recovery will repair, with no loss of a record that was acknowledged as durable.
    repairs: Vec<String>,
}

struct Scan<'a> {
    report: Report,
    next_offset: i64,
    leader_epoch: i32,
    /// The digest of this segment's base offsets so far. A checkpoint has it for a compacted one.
    offsets_digest: u64,
    progress: &'a ProgressBar,
}

pub(super) fn run(logs: &[LogFiles], out: Output) -> Result<(), Failure> {
    let mut table = Table::new(&["LOG", "SEGMENTS", "BATCHES", "RECORDS", "SIZE", "STATE"]);
    let mut json = Vec::new();
    let mut damaged = 0_u64;
    let mut findings = Vec::new();
    for (log, report) in logs.iter().zip(verify_all(logs, out)) {
        let Report { segments, batches, records, bytes, damage, repairs } = report;
        let path = log.path.to_string_lossy();
        let state = if damage.is_empty() { "sound" } else { "DAMAGED" };
        table.row(&[&path, &segments, &batches, &records, &show_size(bytes), &state]);
        json.push(json!({
            "path": path, "segments": segments, "batches": batches, "records": records,
            "bytes": bytes, "damage": damage, "repairs": repairs,
        }));
        repairs.iter().for_each(|repair| out.note(repair));
        damaged += u64::from(!damage.is_empty());
        findings.extend(damage);
    }
    out.show(json!({"sound": damaged == 0, "logs": json}), &[table])?;
    if damaged == 0 {
        return Ok(());
    }
    let failure = Failure::failed(format!("damage in {}", counted(damaged, "log")));
    let failure = findings.into_iter().take(MAX_FINDINGS).fold(failure, Failure::advise);
    Err(failure.advise("Each segment was read and counted only up to its first damage."))
}

fn verify_all(logs: &[LogFiles], out: Output) -> Vec<Report> {
    // A file that cannot be read adds nothing here, and is reported when its turn comes.
    let files = logs.iter().flat_map(|log| log.segments.values()).flat_map(|path| path.metadata());
    let progress = out.progress().bytes(files.map(|file| file.len()).sum());
    logs.iter().map(|log| verify(log, &progress)).collect()
}

fn verify(log: &LogFiles, progress: &ProgressBar) -> Report {
    let mut scan = Scan {
        report: Report::default(),
        next_offset: 0,
        leader_epoch: i32::MIN,
        offsets_digest: 0,
        progress,
    };
    match log.has_checkpoint.then(|| LogSummary::read(&Disk::real(), &log.path)) {
        Some(Ok(checkpoint)) => scan.against(&checkpoint, log),
        other => {
            if let Some(Err(problem)) = other {
                scan.damage(problem.to_string());
            }
            for (&base, path) in &log.segments {
                scan.next_offset = scan.next_offset.max(base);
                scan.segment(path, true, u64::MAX, i64::MAX);
            }
        }
    }
    scan.report
}

impl Scan<'_> {
    fn against(&mut self, checkpoint: &LogSummary, log: &LogFiles) {
        let last = checkpoint.segments.last().expect("a checkpoint has a segment");
        let last_base = last.offsets.start.get();
        let synced = checkpoint.synced.get();
        let mut is_whole = true;
        for expected in &checkpoint.segments {
            self.next_offset = expected.offsets.start.get();
            is_whole = self.checkpointed_segment(expected, self.next_offset == last_base, synced);
        }
        for (&base, path) in log.segments.iter().filter(|&(&base, _)| base > last_base) {
            if base == self.next_offset || (!is_whole && base < synced) {
                self.next_offset = base;
                is_whole = self.segment(path, false, u64::MAX, synced);
            } else if self.next_offset >= synced {
                self.repair(format!("{path:?} follows a torn tail, and the next start removes it"));
            }
        }
        if is_whole && self.next_offset < synced {
            let (path, end) = (&log.path, self.next_offset);
            self.damage(format!(
                "{path:?} ends at offset {end}, but had been synced up to {synced}"
            ));
        }
    }

    /// Checks a segment against the checkpoint. Returns whether all its batches could be read.
    fn checkpointed_segment(
        &mut self,
        expected: &SegmentSummary,
        is_last: bool,
        synced: i64,
    ) -> bool {
        let &SegmentSummary { size_bytes: size, offsets_digest, .. } = expected;
        let (base, end) = (expected.offsets.start.get(), expected.offsets.end.get());
        let cleaned = expected.cleaned_path.as_ref().filter(|path| path.exists());
        let path = cleaned.unwrap_or(&expected.path);
        let problem = match path.metadata() {
            Ok(found) if found.len() >= size => None,
            Ok(found) => Some(format!("it has {} bytes, but {size} had been synced", found.len())),
            // The newest segment gets its file with its first record.
            Err(_) if size == 0 && synced <= base => return true,
            Err(error) => Some(error.to_string()),
        };
        if let Some(problem) = problem {
            self.damage(format!("{path:?}: {problem}"));
            return false;
        }
        expected.indexes.iter().for_each(|index| self.index(index));
        let is_compacted = offsets_digest.is_some();
        let is_whole =
            self.segment(path, is_compacted, if is_last { u64::MAX } else { size }, synced);
        if is_whole && !is_last && self.next_offset > end {
            self.damage(format!("{path:?} runs past offset {end}, where the next segment begins"));
        }
        if is_whole && offsets_digest.is_some_and(|digest| digest != self.offsets_digest) {
            self.damage(format!("{path:?} has a batch whose base offset has moved within a gap"));
        }
        if is_compacted {
            self.next_offset = self.next_offset.max(end);
        }
        is_whole
    }

    fn index(&mut self, IndexSummary { path, size_bytes, checksum, .. }: &IndexSummary) {
        // A file that is missing counts as empty, as it does in recovery.
        let bytes = std::fs::read(path).unwrap_or_default();
        if bytes.get(..*size_bytes as usize).is_none_or(|bytes| crc32_iscsi(bytes) != *checksum) {
            self.repair(format!("{path:?} does not match its checksum, and will be rebuilt"));
        }
    }

    /// Reads up to `size` bytes, and stops at the first bad batch. Returns false on damage. A bad
    /// batch at or past `synced` is a torn tail, and no damage.
    fn segment(&mut self, path: &Path, may_have_gaps: bool, size: u64, synced: i64) -> bool {
        self.report.segments += 1;
        self.offsets_digest = 0;
        let mut position = 0;
        let outcome = SegmentReader::open(path).map_err(ReadError::Io).and_then(|mut segment| {
            while position < size
                && let Some(batch) = segment.next()?
            {
                self.batch(&batch, may_have_gaps)?;
                position = segment.position();
            }
            Ok(())
        });
        let place = format!("{path:?}, at byte {position} and offset {}", self.next_offset);
        match outcome {
            Ok(()) => return true,
            Err(ReadError::Corrupt(defect)) if self.next_offset >= synced => {
                self.repair(format!(
                    "{place}: a torn tail, which the next start cuts off ({defect})"
                ));
                return true;
            }
            Err(ReadError::Corrupt(defect)) => self.damage(format!("{place}: {defect}")),
            Err(ReadError::Io(error)) => self.damage(format!("{place}: cannot be read: {error}")),
        }
        false
    }

    /// The checksum covers neither the base offset nor the leader epoch.
    fn batch(&mut self, batch: &Batch<'_>, may_have_gaps: bool) -> Result<(), ReadError> {
        let header = batch.header();
        let (base, epoch) = (header.base_offset().get(), header.leader_epoch().get());
        let mut records = 0;
        read_records(batch, |_| records += 1)?;
        if base < self.next_offset || (base > self.next_offset && !may_have_gaps) {
            return Err(ReadError::Corrupt(format!("the batch there begins at offset {base}")));
        }
        if epoch < self.leader_epoch {
            return Err(ReadError::Corrupt(format!(
                "leader epoch {epoch} follows epoch {}",
                self.leader_epoch
            )));
        }
        (self.next_offset, self.leader_epoch) = (header.next_offset().get(), epoch);
        self.offsets_digest = self.offsets_digest.wrapping_mul(31).wrapping_add(base as u64);
        self.report.batches += 1;
        self.report.records += records;
        self.report.bytes += header.size() as u64;
        self.progress.inc(header.size() as u64);
        Ok(())
    }

    fn damage(&mut self, finding: String) {
        self.report.damage.push(finding);
        self.report.damage.truncate(MAX_FINDINGS);
    }

    fn repair(&mut self, finding: String) {
        self.report.repairs.push(finding);
        self.report.repairs.truncate(MAX_FINDINGS);
    }
}
