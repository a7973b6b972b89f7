//! The healer of one data directory: scans the segments in which damage was met, and puts their
//! damaged ranges back from any replica that has them whole.
//!
//! It works on one segment at a time. What it cannot heal it keeps as it is, reports to health,
//! and tries again, until a replica has it or an operator discards it.

mod discard;
mod gather;
mod steps;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use ottla_ids::Offset;
use ottla_storage::{DamagedSegment, Error, ErrorKind, Healed};
use tokio::time::{Instant, sleep_until};

use self::gather::Gathered;
use super::DirectoryUpkeep;
use super::state_file::StateFile;
use crate::milestone;
use crate::partitions::{Damage, IoClass, Partition, PartitionError, PartitionId};
use crate::replication::ExcerptClient;

/// The segments that are known to be damaged, so that a restart does not turn health green.
const FILE: StateFile<BTreeSet<CaseId>> = StateFile::new("damaged-segments", *b"OTDS");

/// The pause between two attempts at one segment doubles between these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(4);
/// It is also this many times as long as the attempt took, without its waits for other nodes.
const PAUSE_PER_WORK: u32 = 4;
/// A rewrite takes a scan's word for the batches that it keeps, if it is no older than this.
const SCAN_HOLDS_FOR: Duration = Duration::from_secs(60);
/// Further segments are looked into when they are met again.
const MAX_CASES: usize = 1 << 16;

/// A partition, and the first offset of a segment.
type CaseId = (PartitionId, Offset);

pub(super) struct Healer<'a> {
    upkeep: &'a DirectoryUpkeep,
    client: ExcerptClient,
    cases: BTreeMap<CaseId, Case>,
    /// The cases whose turn has come.
    due: VecDeque<CaseId>,
    /// What [`FILE`] holds.
    stored: BTreeSet<CaseId>,
}

/// A segment that is damaged, or is suspected to be, or has only just been found sound.
struct Case {
    /// The offset that follows the segment, as far as that is known.
    end: Offset,
    /// With the time of its scan.
    damaged: Option<(DamagedSegment, Instant)>,
    damaged_since: Option<Instant>,
    /// The offsets that every replica has answered that it lacks.
    lost: Vec<Range<Offset>>,
    needs_scan: bool,
    pause: Duration,
    due: Instant,
}

#[derive(Debug, thiserror::Error)]
enum HealError {
    #[error(transparent)]
    Storage(#[from] Error),
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error("the log is being compacted or truncated")]
    Busy,
}

impl<'a> Healer<'a> {
    pub(super) async fn run(upkeep: &'a DirectoryUpkeep) -> Infallible {
        let client = ExcerptClient::new(upkeep.peers.clone());
        let (cases, due, stored) = (BTreeMap::new(), VecDeque::new(), BTreeSet::new());
        let mut healer = Self { upkeep, client, cases, due, stored };
        healer.resume().await;
        let logs = &upkeep.data_dir.damaged_logs;
        let mut unplaced = Vec::new();
        loop {
            unplaced.extend(logs.take_suspects());
            unplaced.retain(|&(id, offset)| !healer.suspect(id, offset));
            unplaced.truncate(MAX_CASES);
            while let Some((request, reply)) = logs.take_discard() {
                let _may_have_left = reply.send(healer.discard(request).await);
            }
            if let Some(id) = healer.due.pop_front() {
                healer.attend_to(id).await;
                continue;
            }
            healer.client.disconnect();
            healer.store().await;
            let retry = (!unplaced.is_empty()).then(|| Instant::now() + MIN_PAUSE);
            let next = healer.cases.values().map(|case| case.due).chain(retry).min();
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(next.map(sleep_until)) => {
                    let due = healer.cases.iter().filter(|(_, case)| case.due <= Instant::now());
                    healer.due = due.map(|(&id, _)| id).collect();
                }
                () = logs.has_work() => {}
            }
        }
    }

    /// Returns false if the log is lent, and cannot tell which segment that is.
    fn suspect(&mut self, id: PartitionId, offset: Offset) -> bool {
        let partition = self.upkeep.data_dir.partition(id).filter(|it| !it.is_lost());
        let Some(partition) = partition else { return true };
        let (segment, is_lent) = partition.inspect(|state| {
            (state.replica.log().segment_around(offset), state.replica.log().is_lent())
        });
        let Some(segment) = segment else { return !is_lent };
        let id = (id, segment.start);
        if let Some(case) = self.cases.get_mut(&id) {
            let holds = |range: Range<Offset>| range.start == offset || range.contains(&offset);
            let is_known = case.damaged.as_ref().is_some_and(|(it, _)| it.offsets().any(holds));
            case.needs_scan |= !is_known;
        } else if self.cases.len() < MAX_CASES {
            // Somebody waits for it, so it goes before the retries.
            self.cases.insert(id, Case::new(segment.end));
            self.due.push_front(id);
        }
        true
    }

    async fn attend_to(&mut self, id: CaseId) {
        let Some(mut case) = self.cases.remove(&id) else { return };
        let (began, waited) = (Instant::now(), self.client.waited());
        match self.upkeep.data_dir.partition(id.0) {
            _ if !case.is_open() => return,
            Some(partition) if !partition.is_lost() => {
                let outcome = self.attempt(&partition, id, &mut case).await;
                self.note_failure(&partition, &mut case, outcome.err().as_ref());
            }
            None if self.may_yet_open(id.0) => {}
            _ => case.close(),
        }
        let work = began.elapsed().saturating_sub(self.client.waited() - waited);
        // A case that was just closed stays for the pause too, or an error that no scan bears
        // out could have one segment read without end.
        case.due = Instant::now() + case.pause.max(work * PAUSE_PER_WORK);
        case.pause = (2 * case.pause).min(MAX_PAUSE);
        self.publish(id, &case);
        self.cases.insert(id, case);
    }

    async fn attempt(
        &mut self,
        partition: &Partition,
        id: CaseId,
        case: &mut Case,
    ) -> Result<(), HealError> {
        self.scan_if_needed(partition, id, case).await?;
        let Some((damaged, scanned_at)) = case.damaged.clone() else { return Ok(()) };
        let is_scan_fresh = scanned_at.elapsed() < SCAN_HOLDS_FOR;
        let Gathered { patch, lost, .. } = self.gather(partition, &damaged, false).await?;
        if !lost.is_empty() && lost != case.lost {
            let (path, offsets) = (partition.path(), describe(&lost));
            tracing::error!(
                ?path,
                offsets,
                "no replica has these whole; see `ottla cluster health`"
            );
            tracing::debug!(milestone = milestone::RECORDS_LOST);
        }
        case.lost = lost;
        let (is_complete, shared) = (patch.missing().is_empty(), Arc::clone(&patch));
        match partition.data_dir().run(IoClass::Background, move || shared.write_in_place()).await {
            Ok((healed, is_whole)) => {
                self.count(partition, healed);
                if is_whole {
                    (case.damaged, case.damaged_since) = (None, None);
                    return Ok(());
                }
                case.needs_scan |= healed.bytes > 0 && !is_complete;
            }
            // A sector that cannot be written any more is left behind with its file.
            Err(error) if error.kind() == ErrorKind::Io && is_complete => {}
            Err(error) => return Err(error.into()),
        }
        if is_complete && !is_scan_fresh {
            case.needs_scan = true;
        } else if is_complete {
            self.count(partition, steps::rewrite(partition, &damaged, &patch).await?);
            tracing::debug!(milestone = milestone::SEGMENTS_REWRITTEN);
            case.close();
        }
        Ok(())
    }

    async fn scan_if_needed(
        &self,
        partition: &Partition,
        id: CaseId,
        case: &mut Case,
    ) -> Result<(), HealError> {
        let is_held = |it: &_| partition.inspect(|state| state.replica.log().holds(it));
        if !case.needs_scan && case.damaged.as_ref().is_none_or(|(it, _)| is_held(it)) {
            return Ok(());
        }
        let Some(damaged) = steps::scan(partition, id.1).await? else {
            case.close();
            return Ok(());
        };
        if case.damaged_since.is_none() {
            let offsets = describe(&Vec::from_iter(damaged.offsets()));
            tracing::warn!(path = ?partition.path(), offsets, "these records are damaged");
        }
        (case.end, case.needs_scan) = (damaged.segment_offsets().end, false);
        case.damaged = Some((damaged, Instant::now()));
        case.damaged_since.get_or_insert_with(Instant::now);
        self.publish(id, case);
        Ok(())
    }

    fn note_failure(&self, partition: &Partition, case: &mut Case, error: Option<&HealError>) {
        match error {
            Some(HealError::Storage(error)) if error.kind() != ErrorKind::Deleted => {
                case.needs_scan |= error.damaged_offset().is_some();
                partition.report(error);
            }
            Some(error) => tracing::debug!("healing has to wait: {error}"),
            None => {}
        }
    }

    fn count(&self, partition: &Partition, Healed { ranges, bytes, .. }: Healed) {
        self.upkeep.data_dir.damaged_logs.count_healed(ranges, bytes);
        if ranges > 0 {
            tracing::info!(path = ?partition.path(), ranges, bytes, "healed a segment");
            tracing::debug!(milestone = milestone::SEGMENTS_HEALED);
        }
    }

    /// Tells readers and health.
    fn publish(&self, (id, base): CaseId, case: &Case) {
        let damage = case.damaged.as_ref().zip(case.damaged_since).map(|((damaged, _), since)| {
            let has_no_whole_copy = !case.lost.is_empty();
            let offsets =
                if has_no_whole_copy { case.lost.clone() } else { damaged.offsets().collect() };
            Damage { offsets, since, has_no_whole_copy }
        });
        self.upkeep.data_dir.damaged_logs.set(id, base..case.end, damage);
    }

    /// Whether this node is a replica of the partition, and has yet to open its log anywhere.
    fn may_yet_open(&self, id: PartitionId) -> bool {
        self.upkeep.partitions.get(id).is_none()
            && self.replicas(id).iter().any(|&(node, _)| node == self.upkeep.config.node_id)
    }

    /// Without a sound file, damage is forgotten until a reader or the scrubber meets it again.
    async fn resume(&mut self) {
        self.stored = self.upkeep.load(FILE).await.unwrap_or_default();
        self.cases.extend(self.stored.iter().map(|&id| (id, Case::new(id.1))));
    }

    async fn store(&mut self) {
        let is_listed = |(id, case): &(&CaseId, &Case)| {
            case.damaged.is_some() || (case.needs_scan && self.stored.contains(id))
        };
        let listed = BTreeSet::from_iter(self.cases.iter().filter(is_listed).map(|(&id, _)| id));
        if listed == self.stored {
            return;
        }
        self.upkeep.store(FILE, &listed).await;
        self.stored = listed;
    }
}

impl Case {
    fn new(end: Offset) -> Self {
        Self {
            end,
            damaged: None,
            damaged_since: None,
            lost: Vec::new(),
            needs_scan: true,
            pause: MIN_PAUSE,
            due: Instant::now(),
        }
    }

    fn is_open(&self) -> bool {
        self.needs_scan || self.damaged.is_some()
    }

    fn close(&mut self) {
        *self = Self { needs_scan: false, pause: self.pause, ..Self::new(self.end) };
    }
}

/// The first few ranges, for the log.
fn describe(ranges: &[Range<Offset>]) -> String {
    const SHOWN: usize = 16;
    let shown = ranges.iter().take(SHOWN).map(|it| format!("{}..{}", it.start, it.end));
    let more = (ranges.len() > SHOWN).then(|| format!("{} more", ranges.len() - SHOWN));
    Vec::from_iter(shown.chain(more)).join(", ")
}
