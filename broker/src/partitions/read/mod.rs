//! Reading a partition: bounds are taken under the lock, and the rest done outside.

mod batches;

use std::ops::Range;

use ottla_network::Watch;
use ottla_record::{LeaderEpoch, Offset};
use ottla_replication::Replica;
use ottla_storage::{
    AbortSearch, AbortedTxn, Blocking, ErrorKind, ProducerState, Read, TimeSearch,
};

pub(crate) use self::batches::Batches;
pub(super) use self::batches::ReplyFiles;
use super::partition::State;
use super::{IoClass, Partition, PartitionError};

/// Where a consumer stands.
#[derive(Clone, Copy)]
pub(crate) struct FetchPosition {
    pub(crate) offset: Offset,
    /// The leader epoch that it believes to be the present one.
    pub(crate) leader_epoch: Option<LeaderEpoch>,
    /// The epoch of the last batch that it read.
    pub(crate) last_fetched_epoch: Option<LeaderEpoch>,
    pub(crate) isolation: Isolation,
}

/// Whether a reader is shown transactions that have yet to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    Uncommitted,
    Committed,
}

/// A read that no longer needs the lock.
struct Prepared {
    read: Read,
    aborts: Option<AbortSearch>,
}

enum Outcome {
    Nothing,
    Batches(Batches, Vec<AbortedTxn>),
    /// No record lies before this offset, so the read is to be prepared again from there.
    Skip(Offset),
}

pub(crate) struct Fetched {
    pub(crate) found: Found,
    /// The transactions in what was found that a reader of committed records must leave out.
    pub(crate) aborted: Vec<AbortedTxn>,
    pub(crate) high_watermark: Offset,
    pub(crate) last_stable_offset: Offset,
    /// The high watermark or the LSO: how far this reader may go.
    pub(crate) visible_end: Offset,
    pub(crate) log_start: Offset,
    /// Resolves when the high watermark has moved on from the one above, or the leader epoch ends.
    pub(crate) more: Watch,
    /// See [`Partition::pending_sync`]. `None` also if the read was full without those records.
    pub(crate) pending_sync: Option<Watch>,
}

pub(crate) enum Found {
    Nothing,
    Batches(Batches),
    /// There are batches, but only a read that waits for the disk gets them.
    Cold,
    /// The consumer has read records that this log lacks. The two agree up to `end` of `epoch`.
    Diverged {
        epoch: LeaderEpoch,
        end: Offset,
    },
}

/// What ListOffsets asks for.
#[derive(Clone, Copy)]
pub(crate) enum OffsetQuery {
    Start,
    End,
    /// The first record with this time or a later one.
    Time(i64),
    /// The first record with the greatest time.
    LatestTime,
    /// A place in remote storage, where nothing ever is.
    Remote,
}

/// What is known of an [`OffsetQuery`] under the lock.
enum Lookup {
    Done(Option<Located>),
    Search(TimeSearch),
}

pub(crate) struct Located {
    pub(crate) offset: Offset,
    pub(crate) time_ms: Option<i64>,
    pub(crate) leader_epoch: Option<LeaderEpoch>,
}

impl Partition {
    /// Finds up to `max_bytes` of committed batches, and more if `whole_batch` needs it.
    /// Ready at once, unless they are not in the page cache, or many have yet to be checked.
    pub(crate) async fn read(
        &self,
        position: FetchPosition,
        max_bytes: usize,
        whole_batch: bool,
    ) -> Result<Fetched, PartitionError> {
        self.read_if(Blocking::Allowed, position, max_bytes, whole_batch).await
    }

    /// Like [`Self::read`]. With [`Blocking::Refused`] it is always ready at once, and finds
    /// [`Found::Cold`] where that would wait.
    pub(crate) async fn read_if(
        &self,
        blocking: Blocking,
        position: FetchPosition,
        max_bytes: usize,
        whole_batch: bool,
    ) -> Result<Fetched, PartitionError> {
        let (files, mut from) = (&self.data_dir.reply_files, position.offset);
        loop {
            let (mut fetched, read) = self.prepare_read(position, from)?;
            let Some(read) = read else { return Ok(fetched) };
            let outcome = match read.run(max_bytes, whole_batch, files, Blocking::Refused) {
                Err(error) if error.would_block() && blocking == Blocking::Refused => {
                    return Ok(Fetched { found: Found::Cold, pending_sync: None, ..fetched });
                }
                Err(error) if error.would_block() => {
                    let files = files.clone();
                    let cold = move || read.run(max_bytes, whole_batch, &files, Blocking::Allowed);
                    self.data_dir.run(IoClass::ColdRead, cold).await
                }
                warm => warm,
            };
            match outcome {
                Ok(Outcome::Batches(batches, aborted)) => {
                    fetched.pending_sync.take_if(|_| batches.len() >= max_bytes);
                    (fetched.found, fetched.aborted) = (Found::Batches(batches), aborted);
                }
                Ok(Outcome::Nothing) => {}
                Ok(Outcome::Skip(offset)) => {
                    from = offset;
                    continue;
                }
                // The segment was compacted or expired meanwhile. If it was the whole log that
                // went, preparing the read again says so.
                Err(error) if error.kind() == ErrorKind::Deleted => continue,
                Err(error) => return Err(self.report(&error)),
            }
            return Ok(fetched);
        }
    }

    /// All that the log holds, committed or not, if this node leads in `epoch`.
    pub(crate) fn extent(&self, epoch: LeaderEpoch) -> Result<Range<Offset>, PartitionError> {
        self.inspect_leader(Some(epoch), |state, _| {
            Ok(state.replica.log().start_offset()..state.replica.log().end_offset())
        })
    }

    /// The greatest epoch here that is no greater than `asked`, and the offset at which it ends.
    pub(crate) fn end_of_epoch(
        &self,
        known: Option<LeaderEpoch>,
        asked: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
        self.inspect_leader(known, |state, _| Ok(state.replica.end_of_epoch(asked)))
    }

    /// What the log remembers of its producers. As in Kafka a follower tells too, so that a tool
    /// can search one broker for hanging transactions.
    pub(crate) fn producers(&self) -> Result<Vec<ProducerState>, PartitionError> {
        if self.is_lost() {
            return Err(PartitionError::Storage);
        }
        Ok(self.inspect(|state| state.replica.log().producers().collect()))
    }

    /// The wait for records that were acknowledged with acks=1 and still await their sync, if any.
    ///
    /// On a lone Kafka broker a client can read what it has just written, and programs rely on it.
    /// Readers here see only what is synced, so they get the same by waiting for that sync.
    pub(crate) fn pending_sync(&self) -> Option<Watch> {
        self.inspect(State::pending_sync)
    }

    /// Answers ListOffsets. `None` if no committed record is there.
    pub(crate) async fn locate(
        &self,
        query: OffsetQuery,
        known_epoch: Option<LeaderEpoch>,
        isolation: Isolation,
    ) -> Result<Option<Located>, PartitionError> {
        let (found, is_current) = loop {
            let (lookup, is_current) = self.inspect_leader(known_epoch, |state, epoch| {
                Ok((query.look_up(&state.replica, epoch, isolation)?, state.replica.is_current()))
            })?;
            let search = match lookup {
                Lookup::Done(located) => return Ok(located),
                Lookup::Search(search) => search,
            };
            match self.data_dir.run(IoClass::ColdRead, move || search.run()).await {
                // As for a read. A partition resigns before its whole log is deleted.
                Err(error) if error.kind() == ErrorKind::Deleted => {}
                found => break (found.map_err(|error| self.report(&error))?, is_current),
            }
        };
        if !is_current && (found.is_none() || matches!(query, OffsetQuery::LatestTime)) {
            return Err(PartitionError::NotCurrent);
        }
        Ok(found.map(|found| Located {
            offset: found.offset(),
            time_ms: Some(found.timestamp()),
            leader_epoch: Some(found.leader_epoch()),
        }))
    }

    /// Up to `max_bytes` of the batches that a follower lacks, and always the first. Ready at once,
    /// unless they are not in the page cache, or many have yet to be checked.
    pub(crate) async fn read_for_follower(
        &self,
        read: &Read,
        max_bytes: usize,
        class: IoClass,
    ) -> Result<Option<Batches>, PartitionError> {
        let run = move |read: &Read, files: &ReplyFiles, blocking| {
            read.region(max_bytes, true, blocking)?.map(|region| files.hold(region)).transpose()
        };
        let files = &self.data_dir.reply_files;
        let found = match run(read, files, Blocking::Refused) {
            Err(error) if error.would_block() => {
                let (read, files) = (read.clone(), files.clone());
                self.data_dir.run(class, move || run(&read, &files, Blocking::Allowed)).await
            }
            warm => warm,
        };
        found.map_err(|error| self.report(&error))
    }

    fn prepare_read(
        &self,
        position: FetchPosition,
        from: Offset,
    ) -> Result<(Fetched, Option<Prepared>), PartitionError> {
        let (fetched, prepared) = self.inspect_leader(position.leader_epoch, |state, _| {
            let (log, high_watermark) = (state.replica.log(), state.replica.high_watermark());
            let mut fetched = Fetched {
                found: Found::Nothing,
                aborted: Vec::new(),
                high_watermark,
                last_stable_offset: log.stable_offset(),
                visible_end: position.isolation.end(&state.replica),
                log_start: log.start_offset(),
                more: state.committed(high_watermark + 1),
                pending_sync: state.pending_sync(),
            };
            if let Some(diverged) = divergence(&state.replica, &position)? {
                fetched.found = diverged;
                return Ok((fetched, None));
            }
            let read = log.read_from(from, fetched.visible_end);
            let aborts = (position.isolation == Isolation::Committed)
                .then(|| log.search_aborts(from, fetched.visible_end));
            Ok((fetched, Some(read.map(|read| Prepared { read, aborts }))))
        })?;
        Ok((fetched, prepared.transpose().map_err(|error| self.report(&error))?))
    }

    /// Runs `read` under the lock if this node leads, in `known_epoch` if that is given.
    fn inspect_leader<T>(
        &self,
        known_epoch: Option<LeaderEpoch>,
        read: impl FnOnce(&State, LeaderEpoch) -> Result<T, PartitionError>,
    ) -> Result<T, PartitionError> {
        self.check_admission()?;
        self.inspect(|state| match state.replica.check_leading(known_epoch) {
            Ok(epoch) => read(state, epoch),
            Err(why) => Err(self.not_leading(why)),
        })
    }
}

impl OffsetQuery {
    fn look_up(
        self,
        leader: &Replica,
        epoch: LeaderEpoch,
        isolation: Isolation,
    ) -> Result<Lookup, PartitionError> {
        let (log, end) = (leader.log(), isolation.end(leader));
        let at = |offset, leader_epoch| Some(Located { offset, time_ms: None, leader_epoch });
        Ok(match self {
            Self::Start => {
                Lookup::Done(at(log.start_offset(), leader.epoch_at(log.start_offset())))
            }
            // An earlier leader may have told a client of a higher offset, or of records beyond it.
            Self::End if !leader.is_current() => return Err(PartitionError::NotCurrent),
            Self::End => Lookup::Done(at(end, Some(epoch))),
            Self::Remote => Lookup::Done(None),
            Self::Time(time_ms) => Lookup::Search(log.search_time(time_ms, end)),
            Self::LatestTime => Lookup::Search(log.search_max_time(end)),
        })
    }
}

impl Isolation {
    pub(crate) fn from_wire(level: i8) -> Self {
        if level == 1 { Self::Committed } else { Self::Uncommitted }
    }

    fn end(self, replica: &Replica) -> Offset {
        match self {
            Self::Uncommitted => replica.high_watermark(),
            Self::Committed => replica.log().stable_offset(),
        }
    }
}

impl Prepared {
    fn run(
        &self,
        max_bytes: usize,
        whole_batch: bool,
        files: &ReplyFiles,
        blocking: Blocking,
    ) -> Result<Outcome, ottla_storage::Error> {
        let Some(region) = self.read.region(max_bytes, whole_batch, blocking)? else {
            return Ok(Outcome::Nothing);
        };
        if let Some(offset) = region.past_empty_batches(blocking)? {
            return Ok(Outcome::Skip(offset));
        }
        let aborted = self.aborts.as_ref().map(|search| search.within(&region, blocking));
        let aborted = aborted.transpose()?.unwrap_or_default();
        Ok(Outcome::Batches(files.hold(region)?, aborted))
    }
}

impl State {
    fn pending_sync(&self) -> Option<Watch> {
        let is_behind = self.replica.high_watermark() < self.acked_before_sync;
        is_behind.then(|| self.committed(self.acked_before_sync))
    }
}

fn divergence(
    replica: &Replica,
    position: &FetchPosition,
) -> Result<Option<Found>, PartitionError> {
    let Some(last_fetched) = position.last_fetched_epoch else { return Ok(None) };
    let shared = replica
        .end_of_epoch(last_fetched)
        .filter(|_| position.offset >= replica.log().start_offset());
    let (epoch, end) = shared.ok_or(PartitionError::OutOfRange)?;
    Ok((epoch < last_fetched || end < position.offset).then_some(Found::Diverged { epoch, end }))
}
