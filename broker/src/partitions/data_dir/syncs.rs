//! Which thread runs a directory's next round of syncs.
//!
//! | When | Which | Why |
//! |---|---|---|
//! | Rounds are quick, and appends come one at a time | The one that appended | Waking a syncer and being woken by it take as long as the sync |
//! | Rounds are quick | The first syncer | More rounds at once would only be smaller, and each costs processor time |
//! | Rounds are slow | Whichever syncer is free | An append then need not wait for the round before its own |

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use ottla_network::Host;
use ottla_storage::{SyncRound, Syncer};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::route::{Round, Route, RouteChoice};
use super::{DataDir, lock};
use crate::milestone;
use crate::partitions::Partition;

/// A thread that serves connections may be kept from them for about this long.
const QUICK_ROUND: Duration = Duration::from_micros(400);
/// A disk is slow once this many rounds in a row were. Busy processors make some rounds slow too,
/// and a second round in flight would only add to their work.
const SLOW_ROUNDS: u32 = 16;

pub(crate) struct Syncs {
    syncer: Syncer,
    host: Host,
    /// Names the rounds to a simulated host.
    name: String,
    /// With several directories, one that hangs must not stop a thread that serves the others.
    is_only_directory: bool,
    /// Since the last round began.
    appends: AtomicU32,
    in_flight: AtomicU32,
    /// Whether the last round was quick, and had the disk to one append.
    is_quiet: AtomicBool,
    /// Since the last quick one, up to [`SLOW_ROUNDS`].
    slow_rounds: AtomicU32,
    is_stopping: AtomicBool,
    /// For the second syncer.
    wanted: Notify,
    route: Mutex<RouteChoice>,
}

/// The two threads that drive a directory's syncer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SyncerThread {
    First,
    Second,
}

/// Hands the queued logs to a syncer thread when it is dropped, unless they have been taken.
struct QueuedQuietly(Arc<DataDir>);

/// The syncs that the copies of one fetch response call for. They begin together, once this is
/// [run](Self::run) or dropped.
#[derive(Default)]
pub(crate) struct CopySyncs(Vec<QueuedQuietly>);

impl Syncs {
    /// For the directory with that number among `count`.
    pub(crate) fn new(host: &Host, number: usize, count: usize) -> Self {
        Self {
            syncer: Syncer::new(),
            host: host.clone(),
            name: format!("dir{number}-sync"),
            is_only_directory: count == 1,
            appends: AtomicU32::new(0),
            in_flight: AtomicU32::new(0),
            is_quiet: AtomicBool::new(false),
            slow_rounds: AtomicU32::new(0),
            is_stopping: AtomicBool::new(false),
            wanted: Notify::new(),
            route: Mutex::new(RouteChoice::new(Instant::now())),
        }
    }

    fn is_slow(&self) -> bool {
        self.slow_rounds.load(Ordering::Relaxed) == SLOW_ROUNDS
    }

    fn note_round(&self, took: Duration, was_lone: bool) {
        let is_quiet = was_lone && took < QUICK_ROUND && self.appends.load(Ordering::Relaxed) == 0;
        self.is_quiet.store(self.is_only_directory && is_quiet, Ordering::Relaxed);
        let slow_rounds = SLOW_ROUNDS.min(self.slow_rounds.load(Ordering::Relaxed) + 1);
        self.slow_rounds.store(if took < QUICK_ROUND { 0 } else { slow_rounds }, Ordering::Relaxed);
        if self.is_slow() {
            self.wanted.notify_one();
        }
    }
}

impl DataDir {
    /// Syncs logs as they ask for it, until [`Self::stop_syncing`]. Blocks its thread meanwhile.
    pub(crate) async fn run_syncer(self: Arc<Self>, thread: SyncerThread) {
        let syncs = &self.syncs;
        loop {
            while thread == SyncerThread::Second
                && !syncs.is_slow()
                && !syncs.is_stopping.load(Ordering::SeqCst)
            {
                syncs.wanted.notified().await;
            }
            let Some(round) = syncs.syncer.next_round().await else { return };
            self.run_round(round).await;
        }
    }

    pub(crate) fn stop_syncing(&self) {
        self.syncs.syncer.close();
        self.syncs.is_stopping.store(true, Ordering::SeqCst);
        self.syncs.wanted.notify_one();
    }

    /// Refused only while the node stops, when no reply is owed any more.
    pub(in crate::partitions) fn request_sync(&self, partition: Arc<Partition>) {
        // The next round may be of any size now.
        self.syncs.is_quiet.store(false, Ordering::Relaxed);
        self.syncs.syncer.enqueue(partition);
    }

    /// Like [`Self::request_sync`], for a task whose append needs a small sync. `partition` is
    /// `None` if it is queued already.
    pub(in crate::partitions) fn sync_append(self: &Arc<Self>, partition: Option<Arc<Partition>>) {
        let Syncs { syncer, appends, is_quiet, .. } = &self.syncs;
        let is_first = appends.fetch_add(1, Ordering::Relaxed) == 0;
        let Some(partition) = partition else { return };
        if !(is_first && is_quiet.load(Ordering::Relaxed)) {
            return self.request_sync(partition);
        }
        syncer.enqueue_quietly(partition);
        // This runs once the task has appended all that it has at hand.
        let queued = QueuedQuietly(Arc::clone(self));
        tokio::spawn(async move { queued.sync_or_hand_over() });
    }

    /// Runs a round on this thread, if just one append waits and the last round was as quick and
    /// as small.
    pub(in crate::partitions) fn sync_lone_append(self: &Arc<Self>) {
        let Syncs { appends, is_quiet, .. } = &self.syncs;
        // A round may have to wait for a half of the journal that is yet to be emptied.
        if is_quiet.load(Ordering::Relaxed)
            && appends.load(Ordering::Relaxed) == 1
            && !self.storage.journal_wants_trim()
        {
            self.run_round_here();
        }
    }

    fn run_round_here(self: &Arc<Self>) {
        let Some(round) = self.syncs.syncer.try_next_round() else { return };
        tracing::debug!(milestone = milestone::LONE_SYNCS);
        let data_dir = Arc::clone(self);
        let mut round = async move { data_dir.run_round(round).await }.boxed();
        // It waits only on a simulated host, and must then end even if the caller does not.
        if (&mut round).now_or_never().is_none() {
            tokio::spawn(round);
        }
    }

    async fn run_round(&self, round: SyncRound) {
        let Syncs { host, name, appends, in_flight, is_quiet, route, .. } = &self.syncs;
        let (started, was_lone) = (Instant::now(), appends.swap(0, Ordering::Relaxed) == 1);
        // So a disk that hangs catches at most one thread that serves connections.
        is_quiet.store(false, Ordering::Relaxed);
        if in_flight.fetch_add(1, Ordering::Relaxed) > 0 {
            tracing::debug!(milestone = milestone::OVERLAPPING_SYNCS);
        }
        let logs = round.logs();
        let round = match lock(route).route() {
            Route::Journal => round,
            Route::Segments => round.write_once(),
        };
        // In a simulation, these let writes land and other rounds go on meanwhile.
        host.before_blocking(name).await;
        let written = round.write();
        host.before_blocking(name).await;
        let synced = written.sync();
        in_flight.fetch_sub(1, Ordering::Relaxed);

        let took = started.elapsed();
        self.syncs.note_round(took, was_lone);
        synced.publish();
        lock(route)
            .on_round(Round { took, logs, total_bytes: self.claimed_bytes() }, started + took);
        self.sync_times.observe(took.as_secs_f64());
        if self.storage.journal_wants_trim() {
            self.signals.journal_trim_due.notify_one();
        }
    }
}

impl CopySyncs {
    pub(in crate::partitions) fn add(&mut self, partition: Arc<Partition>) {
        let data_dir = Arc::clone(partition.data_dir());
        data_dir.syncs.appends.fetch_add(1, Ordering::Relaxed);
        data_dir.syncs.syncer.enqueue_quietly(partition);
        if !self.0.iter().any(|queued| Arc::ptr_eq(&queued.0, &data_dir)) {
            self.0.push(QueuedQuietly(data_dir));
        }
    }

    /// A lone copy is synced here, so that the next fetch reports the sync too.
    pub(crate) fn run(self) {
        self.0.into_iter().for_each(QueuedQuietly::sync_or_hand_over);
    }
}

impl QueuedQuietly {
    fn sync_or_hand_over(self) {
        self.0.sync_lone_append();
    }
}

impl Drop for QueuedQuietly {
    fn drop(&mut self) {
        self.0.syncs.syncer.wake();
    }
}
