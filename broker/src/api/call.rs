//! Who is asking, and how to answer them.

use std::marker::PhantomData;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_controller::TopicId;
use ottla_network::{FileRegion, Outcome, Peer, Purgatory, Reply, Watch};
use ottla_protocol::{
    EncodeError, Encoded, ErrorCode, Request, RequestPrefix, Str, Uuid, encode_response,
};
use ottla_record::LeaderEpoch;

use super::access::{Operation, Principal, Resource};
use crate::metrics::{ProcessorMeter, Timer};
use crate::partitions::{HostedTopic, Partitions};

/// No request is parked for longer, whatever it asks for: its client may be long gone.
const MAX_WAIT: Duration = Duration::from_secs(600);

/// With a disk slower than this, a reader is better served by what is committed already.
const MAX_CATCH_UP_MS: i32 = 1000;

/// What holds for every request of one connection.
pub(super) struct Client {
    principal: Principal,
    listener: String,
    purgatory: Purgatory,
    /// `None` if the node serves no metrics.
    meter: Option<Arc<ProcessorMeter>>,
}

impl Client {
    pub(super) fn new(peer: &Peer, listener: &str, meter: Option<Arc<ProcessorMeter>>) -> Self {
        Self {
            principal: Principal::anonymous(peer.address().ip()),
            listener: listener.to_owned(),
            purgatory: peer.purgatory().clone(),
            meter,
        }
    }

    pub(super) fn address(&self) -> IpAddr {
        self.principal.address
    }

    /// The listener that the client came through, whose addresses it must be given.
    pub(super) fn listener(&self) -> &str {
        &self.listener
    }

    pub(super) fn purgatory(&self) -> &Purgatory {
        &self.purgatory
    }

    /// Lets the syncs end that stand between a reader and records acknowledged before it asked.
    pub(super) async fn catch_up(&self, syncs: impl IntoIterator<Item = Watch>) {
        let deadline = deadline_in(MAX_CATCH_UP_MS);
        for sync in syncs {
            self.purgatory().park(deadline, sync).await;
        }
    }

    pub(super) fn authorize(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), ErrorCode> {
        self.principal.authorize(operation, resource)
    }

    /// The topic that a request names, by its id if it has one, if the client may use it so.
    pub(super) fn topic(
        &self,
        partitions: &Partitions,
        operation: Operation,
        name: &str,
        id: Option<Uuid>,
    ) -> Result<Arc<HostedTopic>, ErrorCode> {
        let found = match id {
            Some(id) => {
                let found = partitions.by_id(TopicId::from_bytes(id.to_bytes()));
                Some(found.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?)
            }
            None => partitions.by_name(name),
        };
        self.authorize(operation, Resource::Topic(found.as_ref().map_or(name, |t| t.name())))?;
        found.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    /// Kafka's bit field of what the client may do with `resource`.
    pub(super) fn authorized_operations(&self, resource: Resource<'_>) -> i32 {
        let allowed = |operation: &&Operation| self.authorize(**operation, resource).is_ok();
        resource.operations().iter().filter(allowed).map(|&operation| 1 << operation as u8).sum()
    }
}

/// One request of type `R`, less its body.
pub(super) struct Call<'a, R> {
    client: &'a Arc<Client>,
    client_id: Option<Str>,
    pub(super) responder: Responder<R>,
}

impl<'a, R: Request> Call<'a, R> {
    pub(super) fn new(
        client: &'a Arc<Client>,
        prefix: RequestPrefix,
        client_id: Option<Str>,
    ) -> Self {
        let RequestPrefix { version, correlation_id, .. } = prefix;
        let timer = client.meter.as_ref().map(|meter| meter.start::<R>());
        let responder = Responder { version, correlation_id, timer, request: PhantomData };
        Self { client, client_id, responder }
    }

    pub(super) fn version(&self) -> i16 {
        self.responder.version
    }

    /// What the client calls itself: any text.
    pub(super) fn client_id(&self) -> &str {
        self.client_id.as_deref().unwrap_or_default()
    }

    pub(super) fn client(&self) -> &'a Arc<Client> {
        self.client
    }

    pub(super) fn reply(&self, response: &R::Response) -> Outcome {
        self.responder.reply(response)
    }
}

impl<R> Deref for Call<'_, R> {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.client
    }
}

/// The part of a [`Call`] that a parked request takes along.
pub(super) struct Responder<R> {
    pub(super) version: i16,
    correlation_id: i32,
    timer: Option<Timer>,
    request: PhantomData<fn(R)>,
}

impl<R: Request> Responder<R> {
    pub(super) fn reply(&self, response: &R::Response) -> Outcome {
        match self.encode(response) {
            Ok(encoded) => Outcome::reply(encoded.bytes),
            Err(error) => Outcome::close(error),
        }
    }

    /// Answers with `regions` in the places of the response's detached record sets, in order.
    pub(super) fn reply_around(
        &self,
        response: &R::Response,
        regions: Vec<impl FileRegion>,
    ) -> Outcome {
        let Encoded { bytes, gaps, .. } = match self.encode(response) {
            Ok(encoded) => encoded,
            Err(error) => return Outcome::close(error),
        };
        assert_eq!(gaps.len(), regions.len(), "each detached record set needs its region");
        let gap = |index: usize| gaps.get(index).copied().unwrap_or(bytes.len());
        let mut reply = Reply::from(bytes.slice(..gap(0)));
        for (index, region) in regions.into_iter().enumerate() {
            reply.push_region(region, bytes.slice(gap(index)..gap(index + 1)));
        }
        Outcome::reply(reply)
    }

    fn encode(&self, response: &R::Response) -> Result<Encoded, EncodeError> {
        let encoded = encode_response::<R>(self.correlation_id, self.version, response)?;
        if let Some(timer) = &self.timer {
            timer.count_errors(&encoded.errors);
        }
        Ok(encoded)
    }
}

/// The moment that lies a request's `wait_ms` from now.
pub(super) fn deadline_in(wait_ms: i32) -> Instant {
    let wait = Duration::from_millis(wait_ms.try_into().unwrap_or(0)).min(MAX_WAIT);
    (tokio::time::Instant::now() + wait).into_std()
}

/// A leader epoch from a request, where -1 means that the client knows none.
pub(super) fn known_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch != -1).then_some(LeaderEpoch::new(epoch))
}
