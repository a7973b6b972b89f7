//! A follower's end of its connection to one leader.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ottla_ids::NodeId;
use ottla_network::{Stream, WatchSet};
use ottla_replication::Cut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::fetchers::{Fetchers, Mailbox, Roster};
use super::follow::Sequel;
use super::wire::{self, Fetch, Report, Request};
use crate::partitions::{Key, Partition};
use ottla_peer::Lane;

/// The buffer for replies grows as their bytes arrive, and goes back to this when all is quiet.
const MIN_BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Fetcher {
    shared: Arc<Fetchers>,
    leader: NodeId,
    mailbox: Arc<Mailbox>,
    roster: Roster,
    /// Each partition of the roster is here or in `unreported`.
    reported: WatchSet<Key>,
    unreported: Vec<Key>,
    /// Those that are to be reported again after a pause.
    failed: BTreeSet<Key>,
    /// Work on the disk that the other partitions should not wait for: one job for each in `busy`.
    jobs: JoinSet<Key>,
    busy: BTreeSet<Key>,
    /// Whether the loss of the connection has been logged, and no reply has come since.
    is_known_broken: bool,
}

impl Fetcher {
    pub(super) fn new(shared: Arc<Fetchers>, leader: NodeId, mailbox: Arc<Mailbox>) -> Self {
        let (roster, reported, unreported, failed, jobs, busy) = Default::default();
        Self {
            shared,
            leader,
            mailbox,
            roster,
            reported,
            unreported,
            failed,
            jobs,
            busy,
            is_known_broken: false,
        }
    }

    /// Never returns.
    pub(super) async fn run(mut self) {
        loop {
            let Err(error) = self.converse().await;
            if !std::mem::replace(&mut self.is_known_broken, true) {
                tracing::info!(leader = self.leader.get(), "cannot fetch, and will retry: {error}");
            }
            sleep(self.shared.config.replica_fetch_backoff).await;
        }
    }

    async fn converse(&mut self) -> io::Result<Infallible> {
        let mut stream = self.shared.peers.connect(self.leader, Lane::Data).await?;
        let config = self.shared.config.clone();
        let patience = config.replica_fetch_wait_max + config.replica_socket_timeout;
        let (mut silence, mut retry) = (pin!(sleep(patience)), pin!(sleep(Duration::ZERO)));
        let (mut buffer, mut heard_at) = (Vec::with_capacity(MIN_BUFFER_BYTES), Instant::now());
        self.unreported = self.roster.keys().copied().collect();
        self.send(&mut stream, true).await?;
        loop {
            tokio::select! {
                biased;
                read = stream.read_buf(&mut buffer) => {
                    if read? == 0 {
                        return Err(io::Error::other("it closed the connection"));
                    }
                    if self.take_reply(&mut buffer).await? {
                        self.send(&mut stream, true).await?;
                    }
                    heard_at = Instant::now();
                    continue;
                }
                () = self.reported.wait() => {}
                () = self.mailbox.filled.notified() => {}
                () = &mut retry, if !self.failed.is_empty() => {
                    self.unreported.extend(std::mem::take(&mut self.failed));
                    retry.set(sleep(config.replica_fetch_backoff));
                }
                () = &mut silence => {
                    if heard_at + patience <= Instant::now() {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                    silence.as_mut().reset(heard_at + patience);
                }
            }
            self.send(&mut stream, false).await?;
        }
    }

    /// Reports the positions that have changed.
    async fn send(&mut self, stream: &mut Stream, fetches: bool) -> io::Result<()> {
        let request =
            Request { reports: self.collect_reports(), fetch: fetches.then(|| self.fetch()) };
        if fetches || !request.reports.is_empty() {
            let patience = self.shared.config.replica_socket_timeout;
            let write = async {
                stream.write_all(&request.to_frame()).await?;
                stream.flush().await
            };
            timeout(patience, write).await??;
        }
        Ok(())
    }

    fn fetch(&self) -> Fetch {
        let config = &self.shared.config;
        Fetch {
            node: config.node_id.get(),
            broker_epoch: self.shared.epoch.get(),
            max_wait_ms: config.replica_fetch_wait_max.as_millis() as u32,
            max_bytes: config.replica_fetch_response_max_bytes as u32,
            partition_max_bytes: config.replica_fetch_max_bytes as u32,
        }
    }

    fn collect_reports(&mut self) -> Vec<Report> {
        if let Some(roster) = self.mailbox.swap(None) {
            for (from, to) in [(&self.roster, &roster), (&roster, &self.roster)] {
                for (key, (partition, _)) in from {
                    if !to.get(key).is_some_and(|(other, _)| Arc::ptr_eq(partition, other)) {
                        self.unreported.push(*key);
                    }
                }
            }
            self.roster = roster;
        }
        self.unreported.append(&mut self.reported.take_fired());
        let report = |key| match self.roster.get(&key) {
            Some((partition, _)) => {
                let (position, changed) = partition.position();
                self.reported.insert(key, changed);
                Report::new(key, position)
            }
            None => {
                self.reported.remove(&key);
                Report::new(key, None)
            }
        };
        self.unreported.drain(..).map(report).collect()
    }

    /// Carries out the reply in `buffer` and returns true, or makes room for the rest of it.
    async fn take_reply(&mut self, buffer: &mut Vec<u8>) -> io::Result<bool> {
        let Some((len, reply)) = buffer.split_first_chunk() else { return Ok(false) };
        let missing = (u32::from_be_bytes(*len) as usize).checked_sub(reply.len());
        match missing.ok_or_else(|| io::Error::other("it sent more than was asked for"))? {
            0 => {}
            missing => {
                buffer.reserve(missing.min(buffer.len()));
                return Ok(false);
            }
        }
        let (answers, now_ms) = (wire::decode_reply(reply)?, self.shared.partitions.now_ms());
        let is_quiet = answers.is_empty();
        for (key, answer) in answers {
            let Some((partition, space)) = self.roster.get(&key) else { continue };
            let cut = match partition.copy(answer, *space, now_ms).await {
                Sequel::Nothing => continue,
                Sequel::Retry => {
                    self.failed.insert(key);
                    continue;
                }
                Sequel::Removal => None,
                Sequel::Cut(cut) => match partition.review(cut, key, &self.shared.partitions) {
                    None => {
                        self.failed.insert(key);
                        continue;
                    }
                    cut => cut,
                },
            };
            self.begin_job(key, partition.clone(), cut);
        }
        buffer.clear();
        if is_quiet {
            buffer.shrink_to(MIN_BUFFER_BYTES);
        }
        self.is_known_broken = false;
        Ok(true)
    }

    /// Makes the cut, or else removes what lies below the start.
    fn begin_job(&mut self, key: Key, partition: Arc<Partition>, cut: Option<Cut>) {
        while let Some(ended) = self.jobs.try_join_next() {
            self.busy
                .remove(&ended.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic())));
        }
        if !self.busy.insert(key) {
            self.failed.extend(cut.map(|_| key));
            return;
        }
        let shared = self.shared.clone();
        self.jobs.spawn(async move {
            let turn = shared.disk_turns.acquire().await;
            let (repaired, partitions) = (partition.clone(), shared.partitions.clone());
            let outcome = match cut {
                Some(cut) => {
                    // Within the job, since this task may be cancelled while the job runs.
                    let repair =
                        move || repaired.repair(cut).inspect_err(|_| partitions.agenda.add([key]));
                    partition.data_dir.pool.run(repair).await
                }
                None => partition.finish_removal().await,
            };
            drop(turn);
            if let Err(error) = outcome {
                partition.data_dir.report(&error);
                sleep(shared.config.replica_fetch_backoff).await;
            }
            key
        });
    }
}
