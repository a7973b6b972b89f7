//! The partitions that one node follows here, and which of them may have something to tell it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ottla_network::WatchSet;
use ottla_replication::{Marks, News, Position};
use tokio::time::Instant;

use super::wire::{Answers, Fetch};
use crate::partitions::{Batches, Key, Partitions};

pub(super) struct Subscription {
    partitions: Arc<Partitions>,
    followed: BTreeMap<Key, Followed>,
    /// In the order of their turns.
    due: Vec<Key>,
    quiet: WatchSet<Key>,
    /// Those that wait for the next sweep: a read failed, or only the marks have moved. Telling
    /// each new high watermark at once would double the rounds, and no client waits for it.
    unsettled: BTreeSet<Key>,
    next_sweep: Instant,
}

#[derive(Default)]
struct Followed {
    /// `None` from an answer that will change it, until the follower reports again.
    position: Option<Position>,
    told: Option<Marks>,
    is_due: bool,
}

/// One look at every partition that may have news.
struct Pass {
    answers: Answers<Batches>,
    bytes: usize,
    is_sweep: bool,
}

impl Subscription {
    pub(super) fn new(partitions: Arc<Partitions>) -> Self {
        let (followed, due, quiet, unsettled) = Default::default();
        Self { partitions, followed, due, quiet, unsettled, next_sweep: Instant::now() }
    }

    pub(super) fn len(&self) -> usize {
        self.followed.len()
    }

    pub(super) fn update(&mut self, reports: impl Iterator<Item = (Key, Option<Position>)>) {
        for (key, position) in reports {
            if position.is_some() {
                self.followed.entry(key).or_default().position = position;
                self.make_due(key);
            } else {
                self.followed.remove(&key);
                self.quiet.remove(&key);
            }
        }
    }

    /// Resolves when a quiet partition may have news.
    pub(super) async fn wait(&mut self) {
        self.quiet.wait().await;
    }

    /// From when [`Self::look`] gives a reply even if it is empty, as a sign of life.
    pub(super) fn next_sweep(&self) -> Instant {
        self.next_sweep
    }

    /// Notes the positions that are due, and gives the answers if it is time to reply.
    pub(super) async fn look(&mut self, fetch: &Fetch) -> Option<Answers<Batches>> {
        let now = Instant::now();
        let mut pass = Pass { answers: Vec::new(), bytes: 0, is_sweep: self.next_sweep <= now };
        let mut woken = self.quiet.take_fired();
        if pass.is_sweep {
            self.next_sweep = now + Duration::from_millis(fetch.max_wait_ms.into());
            woken.extend(mem::take(&mut self.unsettled));
        }
        woken.into_iter().for_each(|key| self.make_due(key));
        for key in mem::take(&mut self.due) {
            self.look_at(key, fetch, &mut pass).await;
        }
        (pass.is_sweep || !pass.answers.is_empty()).then_some(pass.answers)
    }

    async fn look_at(&mut self, key: Key, fetch: &Fetch, pass: &mut Pass) {
        let Some(followed) = self.followed.get_mut(&key) else { return };
        followed.is_due = false;
        let Some(position) = followed.position else { return };
        let settled = self.partitions.next_settling();
        let Some(partition) = self.partitions.get(key) else {
            return self.quiet.insert(key, settled);
        };
        let (node, run) = fetch.follower();
        let may_join = |node, run| self.partitions.may_join(key, node, run);
        let sighting = partition.answer(node, run, &position, may_join);
        if sighting.wants_change {
            self.partitions.agenda.add([key]);
        }
        let Some(answer) = sighting.answer else { return self.quiet.insert(key, sighting.more) };
        match answer.news {
            News::Nothing => {
                self.quiet.insert(key, sighting.more);
                // A slower follower may yet move the high watermark, and that wakes nobody here.
                if answer.marks.high_watermark < position.tip.end {
                    self.unsettled.insert(key);
                }
                // DeleteRecords waits for this.
                let start = followed.told.map_or(position.durable_start, |told| told.start);
                if followed.told == Some(answer.marks) {
                    return;
                } else if !pass.is_sweep && answer.marks.start <= start {
                    self.unsettled.insert(key);
                    return;
                }
            }
            // It goes first in the next reply.
            News::Batches(_) if pass.bytes >= (fetch.max_bytes as usize).max(1) => {
                return self.make_due(key);
            }
            _ => {}
        }
        let Some(answer) =
            partition.locate_batches(answer, fetch.partition_max_bytes as usize).await
        else {
            self.unsettled.insert(key);
            return;
        };
        followed.told = Some(answer.marks);
        followed.position.take_if(|_| !matches!(answer.news, News::Nothing));
        if let News::Batches(batches) = &answer.news {
            pass.bytes += batches.len() + answer.producers.len();
        }
        pass.answers.push((key, answer));
    }

    fn make_due(&mut self, key: Key) {
        if let Some(followed) = self.followed.get_mut(&key).filter(|followed| !followed.is_due) {
            followed.is_due = true;
            self.due.push(key);
        }
    }
}
