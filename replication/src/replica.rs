//! A log, and the rules for who may write it and how much of it readers see.

use std::cmp::Ordering;

use ottla_record::ValidBatch;
use ottla_storage::{Appended, Chore, ChoreDone, Compaction, Log, LogOptions, SyncTicket, Synced};

use crate::{LeaderEpoch, Leadership, NodeId, Offset};

/// One node's copy of a partition.
///
/// It starts without a role, and serves only while it leads. Nothing here blocks: slow work is
/// handed out as the log's tickets and chores.
#[derive(Debug)]
pub struct Replica {
    node: NodeId,
    log: Log,
    leadership: Option<Leadership>,
    high_watermark: Offset,
}

/// Why a replica does not serve a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotLeading {
    /// It does not lead the partition.
    #[error("this broker does not lead the partition")]
    NotLeader,
    /// The requester knows an earlier leadership, and must refresh its metadata.
    #[error("the request's leader epoch is over")]
    OldEpoch,
    /// The requester knows a leadership that this replica has yet to hear of.
    #[error("the request's leader epoch has not begun here")]
    FutureEpoch,
}

/// Why nothing was appended.
#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    /// The replica does not lead.
    #[error(transparent)]
    NotLeading(#[from] NotLeading),
    /// The log did not take the batch.
    #[error(transparent)]
    Log(#[from] ottla_storage::AppendError),
}

/// Why no record was deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeleteError {
    /// The replica does not lead.
    #[error(transparent)]
    NotLeading(#[from] NotLeading),
    /// The offset is negative, or past the high watermark.
    #[error("the offset is outside the committed records")]
    OutOfRange,
}

impl Replica {
    /// The replica of `node` that is kept in `log`.
    pub fn new(node: NodeId, log: Log) -> Self {
        Self { node, high_watermark: log.start_offset(), log, leadership: None }
    }

    /// Leads on these terms, and returns whether that begins a new leadership. If it does, whoever
    /// waited for the high watermark under the old one must be failed.
    ///
    /// # Panics
    /// If the log has seen a later epoch.
    pub fn lead(&mut self, leadership: Leadership) -> bool {
        assert!(self.log.last_epoch() <= Some(leadership.epoch), "leader epochs never go back");
        let is_new = self.leader_epoch() != Some(leadership.epoch);
        self.log.begin_epoch(leadership.epoch);
        self.leadership = Some(leadership);
        self.advance_high_watermark();
        is_new
    }

    /// Stops leading. The high watermark stands still from here on.
    pub fn resign(&mut self) {
        self.leadership = None;
    }

    /// Checks that this replica leads, and in the epoch that the requester knows, if it knows one.
    pub fn check_leading(&self, known: Option<LeaderEpoch>) -> Result<LeaderEpoch, NotLeading> {
        let epoch = self.leader_epoch().ok_or(NotLeading::NotLeader)?;
        match known.map(|known| known.cmp(&epoch)) {
            Some(Ordering::Less) => Err(NotLeading::OldEpoch),
            Some(Ordering::Greater) => Err(NotLeading::FutureEpoch),
            Some(Ordering::Equal) | None => Ok(epoch),
        }
    }

    /// Appends a producer's batch. It is committed once the high watermark has passed it, which
    /// may take a [sync](Self::request_sync). That holds for a retry too.
    pub fn append(&mut self, batch: &ValidBatch, now_ms: i64) -> Result<Appended, AppendError> {
        let appended = self.log.append_batch(batch, self.check_leading(None)?, now_ms)?;
        self.advance_high_watermark();
        Ok(appended)
    }

    /// All below this offset is committed, and consumers see nothing else. It never goes back.
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// If the high watermark waits for the disk, does as [`Log::request_sync`].
    #[must_use]
    pub fn request_sync(&mut self) -> bool {
        self.leadership.as_ref().is_some_and(|terms| terms.syncs) && self.log.request_sync()
    }

    /// See [`Log::begin_sync`].
    pub fn begin_sync(&mut self) -> Option<SyncTicket> {
        self.log.begin_sync()
    }

    /// See [`Log::end_sync`]. May move the high watermark.
    pub fn end_sync(&mut self, synced: Synced) {
        self.log.end_sync(synced);
        self.advance_high_watermark();
    }

    /// See [`Log::begin_checkpoint`].
    pub fn begin_checkpoint(&mut self) -> Option<Chore> {
        self.log.begin_checkpoint()
    }

    /// See [`Log::finish`].
    pub fn finish(&mut self, done: ChoreDone) {
        self.log.finish(done);
    }

    /// See [`Log::set_options`].
    pub fn set_options(&mut self, options: LogOptions) -> Result<(), ottla_storage::Error> {
        self.log.set_options(options)
    }

    /// Moves the start up to `offset`, or to the high watermark if none is given. Follow it with
    /// [`Self::begin_removal`].
    pub fn delete_records(&mut self, offset: Option<Offset>) -> Result<(), DeleteError> {
        self.check_leading(None)?;
        let offset = offset.unwrap_or(self.high_watermark);
        if !(Offset::ZERO..=self.high_watermark).contains(&offset) {
            return Err(DeleteError::OutOfRange);
        }
        self.log.advance_start(offset);
        Ok(())
    }

    /// Does as [`Log::apply_retention`], to committed records only.
    pub fn apply_retention(&mut self, now_ms: i64) {
        self.log.apply_retention(self.high_watermark, now_ms);
    }

    /// See [`Log::begin_removal`].
    pub fn begin_removal(&mut self) -> Option<Chore> {
        self.log.begin_removal()
    }

    /// See [`Log::begin_overdue_roll`].
    pub fn begin_overdue_roll(&mut self, now_ms: i64) -> Option<Chore> {
        self.log.begin_overdue_roll(now_ms)
    }

    /// See [`Log::compaction_due`].
    pub fn compaction_due(&self, now_ms: i64) -> Option<f64> {
        self.log.compaction_due(self.compaction_bound(), now_ms)
    }

    /// See [`Log::begin_compaction`].
    pub fn begin_compaction(&mut self, now_ms: i64, max_key_bytes: usize) -> Option<Compaction> {
        self.log.begin_compaction(self.compaction_bound(), now_ms, max_key_bytes)
    }

    /// See [`Log::swap_in`].
    pub fn swap_in(&mut self, round: &mut Compaction) {
        self.log.swap_in(round);
    }

    /// See [`Log::expire_producers`].
    pub fn expire_producers(&mut self, idle_since_ms: i64) {
        self.log.expire_producers(idle_since_ms);
    }

    /// The log, for reading. Bound a consumer's reads by the high watermark.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// A record that may yet be taken back must not make an older one go.
    fn compaction_bound(&self) -> Offset {
        self.high_watermark
    }

    fn leader_epoch(&self) -> Option<LeaderEpoch> {
        self.leadership.as_ref().map(|terms| terms.epoch)
    }

    /// The high watermark is the least that any replica in sync is known to hold, and a replica
    /// knows only its own log.
    fn advance_high_watermark(&mut self) {
        if let Some(terms) = self.leadership.as_ref().filter(|terms| terms.in_sync == [self.node]) {
            let held = if terms.syncs { self.log.durable_offset() } else { self.log.end_offset() };
            self.high_watermark = self.high_watermark.max(held);
        }
    }
}

#[cfg(test)]
mod tests {
    use ottla_record::{BatchBuilder, Compression};
    use tempfile::TempDir;

    use super::*;
    use crate::AckFsync;

    const NODE: NodeId = NodeId::new(1);

    fn terms(epoch: i32, in_sync: &[NodeId], fsync: AckFsync) -> Leadership {
        Leadership::new(LeaderEpoch::new(epoch), in_sync.len(), in_sync, 1, fsync)
    }

    fn leader(in_sync: &[NodeId], fsync: AckFsync) -> (Replica, TempDir) {
        let folder = TempDir::new().unwrap();
        let mut replica = Replica::new(NODE, Log::options().open(folder.path()).unwrap());
        assert!(replica.lead(terms(5, in_sync, fsync)));
        (replica, folder)
    }

    fn append(replica: &mut Replica) -> Result<Appended, AppendError> {
        let mut builder = BatchBuilder::new(Compression::None);
        builder.push(0, None, Some(b"value"), &[]);
        let batch = builder.finish().unwrap();
        loop {
            match replica.append(&batch, 0) {
                Err(AppendError::Log(ottla_storage::AppendError::NotReady(chore))) => {
                    replica.finish(chore.run().unwrap());
                }
                outcome => return outcome,
            }
        }
    }

    #[test]
    fn the_high_watermark_covers_only_what_a_finished_sync_began_with() {
        let (mut replica, _folder) = leader(&[NODE], AckFsync::Auto);
        append(&mut replica).unwrap();
        assert!(replica.request_sync());
        let ticket = replica.begin_sync().unwrap();
        append(&mut replica).unwrap();
        assert_eq!(replica.high_watermark(), Offset::ZERO);
        replica.end_sync(ticket.sync().unwrap());
        assert_eq!(replica.high_watermark(), Offset::new(1));
        assert!(replica.request_sync());
    }

    #[test]
    fn without_syncing_a_lone_replica_commits_at_once_and_never_takes_it_back() {
        let (mut replica, _folder) = leader(&[NODE], AckFsync::Never);
        append(&mut replica).unwrap();
        assert!(!replica.request_sync());
        assert!(!replica.lead(terms(5, &[NODE], AckFsync::Always)));
        assert_eq!(replica.high_watermark(), Offset::new(1));
    }

    #[test]
    fn nothing_commits_that_another_replica_in_sync_is_not_known_to_hold() {
        let (mut replica, _folder) = leader(&[NODE, NodeId::new(2)], AckFsync::Never);
        append(&mut replica).unwrap();
        assert_eq!(replica.high_watermark(), Offset::ZERO);
    }

    #[test]
    fn requests_from_other_epochs_are_fenced_both_ways() {
        let (replica, _folder) = leader(&[NODE], AckFsync::Never);
        let check = |known| replica.check_leading(Some(LeaderEpoch::new(known)));
        assert_eq!(check(4), Err(NotLeading::OldEpoch));
        assert_eq!(check(5), Ok(LeaderEpoch::new(5)));
        assert_eq!(check(6), Err(NotLeading::FutureEpoch));
    }

    #[test]
    fn a_replica_that_resigned_takes_no_write_and_commits_no_earlier_one() {
        let (mut replica, _folder) = leader(&[NODE], AckFsync::Always);
        append(&mut replica).unwrap();
        let ticket = replica.begin_sync().unwrap();
        replica.resign();
        replica.end_sync(ticket.sync().unwrap());
        assert!(matches!(append(&mut replica), Err(AppendError::NotLeading(_))));
        assert_eq!(replica.high_watermark(), Offset::ZERO);
    }
}
