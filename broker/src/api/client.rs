//! Who is asking: what holds for every request of one connection.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ottla_controller::access::QuotaKind;
use ottla_coordinator::command::Sight;
use ottla_ids::TopicId;
use ottla_network::{Peer, Purgatory, Watch};
use ottla_protocol::ErrorCode;
use tokio::time::Instant;

use super::Parts;
use super::access::{Authorizer, Operation, Principal, Resource};
use super::call::deadline_in;
use super::login::Login;
use super::security::quotas::MILLION;
use super::throttle::{Allowance, Throttles};
use crate::config::ANONYMOUS;
use crate::metrics::ProcessorMeter;
use crate::partitions::{HostedTopic, Partitions};

/// With a disk slower than this, a reader is better served by what is committed already.
const MAX_CATCH_UP_MS: i32 = 1000;
/// As in Kafka, the longest that a quota on request time or on connections holds a request back.
const MAX_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Client {
    address: IpAddr,
    /// Until it is known, the client may do nothing.
    principal: OnceLock<Principal>,
    login: Option<Login>,
    authorizer: Option<Authorizer>,
    throttles: Arc<Throttles>,
    connected_at: Instant,
    /// Counted from `connected_at`. 0 if it never was muted.
    muted_until_ms: AtomicU64,
    /// It came when its address was far past its quota of connections.
    pub(super) is_one_too_many: bool,
    listener: String,
    purgatory: Purgatory,
    /// `None` if the node serves no metrics.
    pub(super) meter: Option<Arc<ProcessorMeter>>,
}

impl Client {
    pub(super) fn new(peer: &Peer, parts: &Parts) -> Self {
        let protection = &parts.config.security.listeners[peer.listener()];
        let mut client = Self {
            address: peer.address().ip(),
            principal: OnceLock::new(),
            login: protection.sasl.clone().map(Login::new),
            authorizer: parts.authorizer.clone(),
            throttles: parts.throttles.clone(),
            connected_at: Instant::now(),
            muted_until_ms: AtomicU64::new(0),
            is_one_too_many: false,
            listener: parts.config.listeners[peer.listener()].name.clone(),
            purgatory: peer.purgatory().clone(),
            meter: parts.meters.as_ref().map(|meters| meters.of(peer.processor())),
        };
        client.charge_connection();
        let user = match protection.tls.as_ref().zip(peer.subject()) {
            _ if client.login.is_some() => None,
            Some((tls, subject)) => tls.names.user(subject),
            None => Some(ANONYMOUS.to_owned()),
        };
        user.inspect(|user| _ = client.identify(user));
        client
    }

    pub(super) fn address(&self) -> IpAddr {
        self.address
    }

    /// The listener that the client came through, whose addresses it must be given.
    pub(super) fn listener(&self) -> &str {
        &self.listener
    }

    pub(super) fn purgatory(&self) -> &Purgatory {
        &self.purgatory
    }

    /// `None` on a listener without SASL.
    pub(super) fn login(&self) -> Option<&Login> {
        self.login.as_ref()
    }

    pub(super) fn is_identified(&self) -> bool {
        self.principal.get().is_some()
    }

    /// Makes it `user` for good. False if it is another already.
    pub(super) fn identify(&self, user: &str) -> bool {
        let new = || Principal::new(user, self.address, self.authorizer.as_ref());
        self.principal.get_or_init(new).user() == user
    }

    /// Lets the syncs end that stand between a reader and records acknowledged before it asked.
    pub(super) async fn catch_up(&self, syncs: impl IntoIterator<Item = Watch>) {
        let deadline = deadline_in(MAX_CATCH_UP_MS);
        for sync in syncs {
            self.purgatory().park(deadline, sync).await;
        }
    }
}

/// Access.
impl Client {
    pub(super) fn has_authorizer(&self) -> bool {
        self.authorizer.is_some()
    }

    /// Whether it is a super user who would still get in if the cluster had no users.
    pub(super) fn is_outside_admin(&self) -> bool {
        self.principal.get().is_some_and(Principal::may_do_everything)
            && !self.login().is_some_and(Login::is_of_cluster_user)
    }

    /// For what the client has asked for. A denial is logged.
    pub(super) fn authorize(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), ErrorCode> {
        if self.may(operation, resource) {
            return Ok(());
        }
        self.principal.get().inspect(|principal| principal.log_denial(operation, resource));
        Err(resource.denial())
    }

    /// Like [`Self::authorize`], where the same right to the whole cluster will do as well.
    pub(super) fn authorize_topic(
        &self,
        operation: Operation,
        name: &str,
    ) -> Result<(), ErrorCode> {
        match self.may(operation, Resource::Cluster) {
            true => Ok(()),
            false => self.authorize(operation, Resource::Topic(name)),
        }
    }

    /// For what is left out of an answer in silence.
    pub(super) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.principal.get().is_some_and(|principal| principal.may(operation, resource))
    }

    pub(super) fn may_write_somewhere(&self) -> bool {
        self.principal.get().is_some_and(Principal::may_write_somewhere)
    }

    /// Which topics it may know of, for a group to keep. `None` if there are no rules.
    pub(super) fn sight(&self) -> Option<Sight> {
        let principal = self.authorizer.as_ref().map(|_| self.principal.get().cloned())?;
        Some(Sight(Arc::new(move |topic| {
            principal.as_ref().is_some_and(|it| it.may(Operation::Describe, Resource::Topic(topic)))
        })))
    }

    /// The topic that a request names, by its id if it has one, if the client may use it so.
    pub(super) fn topic(
        &self,
        partitions: &Partitions,
        operation: Operation,
        name: &str,
        id: Option<TopicId>,
    ) -> Result<Arc<HostedTopic>, ErrorCode> {
        let found = match id {
            Some(id) => {
                let found = partitions.by_id(id);
                Some(found.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?)
            }
            None => partitions.by_name(name),
        };
        self.authorize(operation, Resource::Topic(found.as_ref().map_or(name, |t| t.name())))?;
        found.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    /// Kafka's bit field of what the client may do with `resource`.
    pub(super) fn authorized_operations(&self, resource: Resource<'_>) -> i32 {
        if resource == Resource::Cluster && !self.may(Operation::Describe, resource) {
            return 0;
        }
        let allowed = |operation: &&Operation| self.may(**operation, resource);
        resource.operations().iter().filter(allowed).map(|&operation| 1 << operation as u8).sum()
    }
}

/// Quotas.
impl Client {
    pub(super) fn allowance(&self, client_id: &str, kind: QuotaKind) -> Option<Allowance> {
        self.throttles.allowance(self.principal.get()?.user(), client_id, kind)
    }

    pub(super) fn burst_bytes(&self, allowance: Option<Allowance>) -> usize {
        allowance.map_or(usize::MAX, |allowance| self.throttles.burst_bytes(allowance))
    }

    /// Mutes the connection for as long as `bytes` overdraw the quota, and says so in milliseconds.
    pub(super) fn charge(&self, allowance: Option<Allowance>, bytes: usize) -> i32 {
        let pause = allowance.map_or(Duration::ZERO, |it| self.throttles.charge(it, bytes));
        self.mute(pause);
        pause.as_millis() as i32
    }

    /// Runs `handler`, and charges the time that it keeps the processor busy.
    pub(super) async fn charge_time<T>(
        &self,
        allowance: Option<Allowance>,
        mut handler: Pin<&mut impl Future<Output = T>>,
    ) -> T {
        let Some(allowance) = allowance else { return handler.await };
        let mut busy = Duration::ZERO;
        let timed = poll_fn(|cx| {
            let (began, poll) = (Instant::now(), handler.as_mut().poll(cx));
            busy += began.elapsed();
            poll
        });
        let outcome = timed.await;
        let units = busy.as_secs_f64() * (100 * MILLION) as f64;
        self.mute(self.throttles.charge(allowance, units as usize).min(MAX_DELAY));
        outcome
    }

    /// A connection that is turned away costs nothing, or a flood would lock its address out for
    /// long after it has ended.
    fn charge_connection(&mut self) {
        let Some(allowance) = self.throttles.allowance_of_address(self.address) else { return };
        self.is_one_too_many = self.throttles.charge(allowance, 0) >= MAX_DELAY;
        if !self.is_one_too_many {
            self.mute(self.throttles.charge(allowance, 1).min(MAX_DELAY));
        }
    }

    fn mute(&self, pause: Duration) {
        if !pause.is_zero() {
            let until = self.connected_at.elapsed() + pause;
            self.muted_until_ms.fetch_max(until.as_millis() as u64, Ordering::Relaxed);
        }
    }

    pub(super) fn muted_until(&self) -> Option<Instant> {
        let until_ms = self.muted_until_ms.load(Ordering::Relaxed);
        (until_ms > 0).then(|| self.connected_at + Duration::from_millis(until_ms))
    }
}
