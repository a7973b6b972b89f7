//! One request, and how to answer it.

use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_controller::access::QuotaKind;
use ottla_network::{FileRegion, Outcome, Reply};
use ottla_protocol::{EncodeError, Encoded, Request, RequestPrefix, Str, encode_response};
use ottla_record::LeaderEpoch;

use super::context::ConnectionContext;
use crate::metrics::Timer;
use crate::security::Quota;

/// No request is parked for longer, whatever it asks for: its client may be long gone.
const MAX_WAIT: Duration = Duration::from_secs(600);

/// One request of type `R`, less its body.
pub(super) struct Call<'a, R> {
    client: &'a Arc<ConnectionContext>,
    client_id: Option<Str>,
    pub(super) responder: Responder<R>,
}

impl<'a, R: Request> Call<'a, R> {
    pub(super) fn new(
        client: &'a Arc<ConnectionContext>,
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

    /// The quota of this kind that applies to the request's user and client id, if any does.
    pub(super) fn quota(&self, kind: QuotaKind) -> Option<Quota> {
        self.throttle.quota(self.principal()?.user(), self.client_id(), kind)
    }

    pub(super) fn client(&self) -> &'a Arc<ConnectionContext> {
        self.client
    }

    pub(super) fn reply(&self, response: &R::Response) -> Outcome {
        self.responder.reply(response)
    }
}

impl<R> Deref for Call<'_, R> {
    type Target = ConnectionContext;

    fn deref(&self) -> &ConnectionContext {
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

    /// Answers, and then closes the connection for `reason`.
    pub(super) fn reply_last(&self, response: &R::Response, reason: impl Display) -> Outcome {
        match self.encode(response) {
            Ok(encoded) => Outcome::last_reply(encoded.bytes, reason),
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
