//! The fetch sessions of a node (KIP-227), which keep a client's partitions from one request to the
//! next.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ottla_controller::check_topic_name;
use ottla_network::Host;
use ottla_protocol::ErrorCode;
use ottla_protocol::fetch::FetchRequest;
use tokio::time::Instant;

use super::partitions::FetchPartitions;
use super::response::PartitionRead;

/// In all sessions together.
const MAX_PARTITIONS: usize = 200_000;
/// A session that was used more recently does not make way for a new one.
const EVICT_AFTER: Duration = Duration::from_secs(120);

/// The epochs of a request that names all its partitions.
const OPEN: i32 = 0;
const NO_SESSION: i32 = -1;

pub(crate) struct FetchSessions {
    host: Host,
    slots: usize,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    sessions: BTreeMap<i32, CachedSession>,
    by_age: BTreeSet<(Instant, i32)>,
    size: usize,
}

struct CachedSession {
    /// `None` while a request has it.
    partitions: Option<FetchPartitions>,
    size: usize,
    next_epoch: i32,
    uses_ids: bool,
    used_at: Instant,
}

/// A session's partitions, lent to one request. If the request is not answered, the session ends.
pub(super) struct SessionLease {
    pub(super) partitions: FetchPartitions,
    session: Option<(Arc<FetchSessions>, i32)>,
}

impl FetchSessions {
    pub(crate) fn new(host: Host, slots: usize) -> Self {
        Self { host, slots, cache: Mutex::default() }
    }

    /// What `request` asks for, together with what its session has asked for before.
    pub(super) fn lease(
        self: &Arc<Self>,
        request: &FetchRequest,
        version: i16,
    ) -> Result<SessionLease, ErrorCode> {
        let (id, uses_ids) = (request.session_id, version >= 13);
        // Only legal names are kept, since those are short.
        let may_keep =
            || uses_ids || request.topics.iter().all(|t| check_topic_name(&t.topic).is_ok());
        if let epoch @ (OPEN | NO_SESSION) = request.session_epoch {
            if id != 0 {
                let _dropped_unlocked = self.lock().remove(id);
            }
            let mut partitions = FetchPartitions::default();
            partitions.update(request);
            let wants_session = epoch == OPEN && may_keep();
            let id = wants_session.then(|| self.open(partitions.len(), uses_ids)).flatten();
            return Ok(SessionLease { partitions, session: id.map(|id| (self.clone(), id)) });
        }

        let partitions = self.lock().resume(id, request.session_epoch, uses_ids)?;
        let mut lease = SessionLease { partitions, session: Some((self.clone(), id)) };
        lease.partitions.update(request);
        let fits = may_keep() && self.lock().resize(id, lease.partitions.len());
        // The client then starts over with a full request.
        if fits { Ok(lease) } else { Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND) }
    }

    fn open(&self, size: usize, uses_ids: bool) -> Option<i32> {
        let mut dropped_unlocked = Vec::new();
        let (mut cache, now) = (self.lock(), Instant::now());
        while cache.sessions.len() >= self.slots || cache.size + size > MAX_PARTITIONS {
            let &(_, oldest) = cache.by_age.first().filter(|(at, _)| *at + EVICT_AFTER <= now)?;
            dropped_unlocked.push(cache.remove(oldest));
        }
        let random = || i32::from_be_bytes(self.host.random_bytes()) & i32::MAX;
        let id = std::iter::repeat_with(random)
            .find(|id| *id != 0 && !cache.sessions.contains_key(id))?;
        cache.insert(
            id,
            CachedSession { partitions: None, size, next_epoch: 1, uses_ids, used_at: now },
        );
        Some(id)
    }

    fn lock(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().expect("a thread panicked while it held the fetch sessions")
    }
}

impl Cache {
    fn resume(
        &mut self,
        id: i32,
        epoch: i32,
        uses_ids: bool,
    ) -> Result<FetchPartitions, ErrorCode> {
        let session = self.sessions.get_mut(&id).ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        if session.next_epoch != epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.uses_ids != uses_ids {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        let partitions = session.partitions.take().ok_or(ErrorCode::INVALID_FETCH_SESSION_EPOCH)?;
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(partitions)
    }

    /// Notes that the session is in use, and tells whether there is room for its new size.
    fn resize(&mut self, id: i32, size: usize) -> bool {
        let Some(session) = self.remove(id) else { return false };
        let fits = self.size + size <= MAX_PARTITIONS;
        if fits {
            self.insert(id, CachedSession { size, used_at: Instant::now(), ..session });
        }
        fits
    }

    fn insert(&mut self, id: i32, session: CachedSession) {
        self.size += session.size;
        self.by_age.insert((session.used_at, id));
        self.sessions.insert(id, session);
    }

    fn remove(&mut self, id: i32) -> Option<CachedSession> {
        let session = self.sessions.remove(&id)?;
        self.size -= session.size;
        self.by_age.remove(&(session.used_at, id));
        Some(session)
    }
}

impl SessionLease {
    /// 0 tells the client that it has no session.
    pub(super) fn id(&self) -> i32 {
        self.session.as_ref().map_or(0, |(_, id)| *id)
    }

    /// Hands `report_to` what the client is to hear, and readies the session for its next request.
    pub(super) fn finish(
        mut self,
        mut reads: Vec<PartitionRead>,
        report_to: impl FnMut(&mut PartitionRead),
    ) {
        let Some((sessions, id)) = self.session.take() else {
            return reads.iter_mut().for_each(report_to);
        };
        self.partitions.report(reads, report_to);
        if let Some(session) = sessions.lock().sessions.get_mut(&id) {
            session.partitions = Some(mem::take(&mut self.partitions));
        }
    }
}

impl Drop for SessionLease {
    fn drop(&mut self) {
        if let Some((sessions, id)) = &self.session {
            sessions.lock().remove(*id);
        }
    }
}
