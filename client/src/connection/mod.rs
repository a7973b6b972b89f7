//! One pipelined connection to a broker.
//!
//! A task owns the socket. Callers hand it whole frames and wait for whole replies, so a caller
//! that is dropped can never leave half a frame behind.

mod authenticator;
mod driver;
mod errors;
mod frame_reader;
mod frame_writer;

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use ottla_network::{Host, Stream};
use ottla_protocol::api_versions::ApiVersionsRequest;
use ottla_protocol::fetch::FetchResponse;
use ottla_protocol::produce::{ProduceRequest, ProduceResponse};
use ottla_protocol::{
    EncodeError, Encoded, ErrorCode, Request, decode_response, encode_request,
    encode_request_around,
};
use ottla_record::ValidBatch;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use self::authenticator::SaslClientAuthenticator;
use self::driver::{MAX_IN_FLIGHT, QueuedRequest, ThrottleDeadline};
use crate::options::Options;
use crate::retry::{Awaited, note_wait, unreachable};
use crate::{Endpoint, Error, ErrorKind, Result};

/// Brokers have served this version of ApiVersions since Kafka 2.4, and later ones add nothing that
/// the client reads.
const API_VERSIONS_VERSION: i16 = 3;
/// Shorter than the minute after which some common load balancers forget a connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// A handle to an open connection. The socket closes when the last handle and reply are dropped,
/// when it has been idle for long, or when anything goes wrong on it; it never reopens.
#[derive(Clone, Debug)]
pub(crate) struct Connection(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    endpoint: Endpoint,
    options: Arc<Options>,
    requests: mpsc::Sender<QueuedRequest>,
    throttle: ThrottleDeadline,
    next_correlation_id: AtomicI32,
    /// By API key. Set by the handshake.
    versions: OnceLock<BTreeMap<i16, RangeInclusive<i16>>>,
    /// The cluster's `transaction.version`, if it has one. Set by the handshake.
    transaction_version: OnceLock<i16>,
}

impl Connection {
    /// Resolves the name, connects, authenticates and negotiates versions, all within the connect
    /// timeout.
    pub(crate) async fn open(
        host: &Host,
        endpoint: &Endpoint,
        options: &Arc<Options>,
    ) -> Result<Self> {
        let open = async {
            note_wait(endpoint, Awaited::Connection);
            let mut stream = dial(host, endpoint, options).await?;
            let mut authenticator = options.sasl.clone().map(|sasl| SaslClientAuthenticator {
                sasl,
                host: host.clone(),
                endpoint: endpoint.clone(),
                options: options.clone(),
                reauthenticate_at: None,
            });
            if let Some(authenticator) = &mut authenticator {
                Box::pin(authenticator.run(&mut stream)).await?;
            }
            let (requests, queue) = mpsc::channel(MAX_IN_FLIGHT);
            let throttle = ThrottleDeadline::default();
            tokio::spawn(driver::run(
                stream,
                queue,
                endpoint.clone(),
                options.clone(),
                authenticator,
                throttle.clone(),
            ));
            let connection = Self(Arc::new(Shared {
                endpoint: endpoint.clone(),
                options: options.clone(),
                requests,
                throttle,
                next_correlation_id: AtomicI32::new(0),
                versions: OnceLock::new(),
                transaction_version: OnceLock::new(),
            }));
            connection.negotiate_versions().await.map(|()| connection)
        };
        let limit = options.connect_timeout;
        let silent = |_| Err(unreachable(endpoint, format_args!("no answer in {limit:?}")));
        timeout(limit, open).await.unwrap_or_else(silent).map_err(|error: Error| {
            match error.kind() {
                ErrorKind::Disconnected if options.tls.is_none() => {
                    unreachable(endpoint, "it hung up at once, as a port that wants TLS would")
                }
                ErrorKind::Disconnected => unreachable(
                    endpoint,
                    "it hung up at once, as a port that wants a certificate would",
                ),
                _ => error.written(false),
            }
        })
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.requests.is_closed()
    }

    /// Whether the cluster speaks version 2 of the transaction protocol (KIP-890).
    pub(crate) fn bumps_epochs(&self) -> bool {
        self.0.transaction_version.get().is_some_and(|&level| level >= 2)
    }

    /// The highest version of `R` within `wanted` that the broker serves.
    pub(crate) fn version<R: Request>(&self, wanted: RangeInclusive<i16>) -> Result<i16> {
        let served = self.0.versions.get().and_then(|versions| versions.get(&R::KEY.0));
        let common = served.and_then(|served| {
            let highest = *served.end().min(wanted.end()).min(R::VERSIONS.end());
            (highest >= *served.start().max(wanted.start()).max(R::VERSIONS.start()))
                .then_some(highest)
        });
        common.ok_or_else(|| {
            let (who, name) = (self.endpoint().described(), R::NAME);
            let message = match served {
                Some(served) => format!("{who} serves {name} {served:?}, and {wanted:?} is needed"),
                None => format!("{who} does not serve {name} requests"),
            };
            Error::new(ErrorKind::Unsupported, message).at(self.endpoint())
        })
    }

    /// Sends `request` in the highest version that both sides have.
    pub(crate) fn call<R: Request>(&self, request: &R) -> Reply<R> {
        match self.version::<R>(R::VERSIONS) {
            Ok(version) => self.send(version, request, Duration::ZERO),
            Err(error) => Reply::new(self, 0, Err(error)),
        }
    }

    /// Queues `request` at once, whether or not the reply is ever polled. `wait` is how long the
    /// broker may hold it on purpose, and adds to the request timeout.
    pub(crate) fn send<R: Request>(&self, version: i16, request: &R, wait: Duration) -> Reply<R> {
        let queued = self.queue(true, wait, |id, client_id| {
            Ok(vec![encode_request(id, version, Some(client_id), request)?])
        });
        Reply::new(self, version, queued)
    }

    /// Queues a Produce at once, with `batches` in the places of its detached record sets. With
    /// acks=0 the reply is an empty one, given when the socket has taken the request.
    pub(crate) fn send_batches(
        &self,
        version: i16,
        request: &ProduceRequest,
        batches: Vec<ValidBatch>,
    ) -> Reply<ProduceRequest> {
        let queued = self.queue(request.acks != 0, Duration::ZERO, |id, client_id| {
            let Encoded { bytes, gaps, .. } =
                encode_request_around(id, version, Some(client_id), request)?;
            let mut pieces = Vec::new();
            let mut start = 0;
            for (gap, batch) in gaps.into_iter().zip(batches) {
                pieces.push([&bytes[start..gap], batch.header().as_bytes()].concat().into());
                pieces.push(batch.into_body());
                start = gap;
            }
            pieces.push(bytes.slice(start..));
            Ok(pieces)
        });
        Reply::new(self, version, queued)
    }

    /// The time that a broker is given for a request. It is short of the request timeout, so that
    /// the broker's own account of a delay can still arrive.
    pub(crate) fn broker_timeout_ms(&self) -> i32 {
        (self.0.options.request_timeout / 10 * 9).as_millis() as i32
    }

    /// `encode` is given the correlation id and the client id, and returns the frame in pieces.
    fn queue(
        &self,
        expects_reply: bool,
        wait: Duration,
        encode: impl FnOnce(i32, &str) -> Result<Vec<Bytes>, EncodeError>,
    ) -> Result<oneshot::Receiver<Result<Bytes>>> {
        let Shared { options, requests, next_correlation_id, .. } = &*self.0;
        let correlation_id = next_correlation_id.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        let pieces = encode(correlation_id, &options.client_id)
            .map_err(|error| Error::config(error.to_string()))?;
        let (reply, receiver) = oneshot::channel();
        let deadline = Instant::now() + options.request_timeout + wait;
        match requests.try_send(QueuedRequest {
            correlation_id,
            pieces,
            expects_reply,
            deadline,
            reply,
        }) {
            Ok(()) => Ok(receiver),
            Err(mpsc::error::TrySendError::Closed(_)) => Err(self.gone()),
            Err(mpsc::error::TrySendError::Full(_)) => {
                let who = self.endpoint().described();
                let message = format!("too many requests are waiting for {who}");
                Err(Error::new(ErrorKind::BufferFull, message).at(self.endpoint()))
            }
        }
    }

    async fn negotiate_versions(&self) -> Result<()> {
        let request = ApiVersionsRequest {
            client_software_name: "ottla".into(),
            client_software_version: env!("CARGO_PKG_VERSION").into(),
            ..Default::default()
        };
        let ask = |version| {
            let mut reply = self.send(version, &request, Duration::ZERO);
            reply.awaited = Awaited::Connection;
            reply
        };
        let mut reply = ask(API_VERSIONS_VERSION).await?;
        if reply.error_code == ErrorCode::UNSUPPORTED_VERSION {
            reply = ask(0).await?;
        }
        Error::check(reply.error_code, None).map_err(|error| error.at(self.endpoint()))?;
        let served =
            reply.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version));
        self.0.versions.get_or_init(|| served.collect());
        let mut features = reply.finalized_features.iter();
        if let Some(feature) = features.find(|it| &*it.name == "transaction.version") {
            self.0.transaction_version.get_or_init(|| feature.max_version_level);
        }
        Ok(())
    }

    fn gone(&self) -> Error {
        let message = format!("the connection to {} is closed", self.endpoint().described());
        Error::new(ErrorKind::Disconnected, message).at(self.endpoint())
    }
}

/// The reply to a request that has been queued. Dropping it does not withdraw the request.
#[derive(Debug)]
pub(crate) struct Reply<R> {
    connection: Connection,
    version: i16,
    frame: Result<oneshot::Receiver<Result<Bytes>>>,
    awaited: Awaited,
    request: PhantomData<fn() -> R>,
}

impl<R> Reply<R> {
    fn new(
        connection: &Connection,
        version: i16,
        frame: Result<oneshot::Receiver<Result<Bytes>>>,
    ) -> Self {
        let connection = connection.clone();
        Self { connection, version, frame, awaited: Awaited::Reply, request: PhantomData }
    }
}

impl<R: Request> Future for Reply<R> {
    type Output = Result<R::Response>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { connection, version, frame, awaited, .. } = self.get_mut();
        let receiver = frame.as_mut().map_err(|error| error.clone())?;
        let Poll::Ready(frame) = Pin::new(receiver).poll(cx) else {
            note_wait(connection.endpoint(), *awaited);
            return Poll::Pending;
        };
        // The task answers every job unless its runtime drops it.
        let frame = frame.map_err(|_| connection.gone().written(true))??;
        if frame.is_empty() {
            return Poll::Ready(Ok(R::Response::default()));
        }
        Poll::Ready(match decode_response::<R>(*version, frame) {
            Ok((_, response)) => {
                if let Some(pause) = throttle_time(&response) {
                    connection.0.throttle.extend_by(pause + connection.0.options.request_timeout);
                }
                Ok(response)
            }
            Err(error) => {
                let endpoint = connection.endpoint();
                let message = format!("{} sent a malformed reply: {error}", endpoint.described());
                Err(Error::protocol(message).at(endpoint).written(true))
            }
        })
    }
}

/// For how long the broker will now read nothing more from this connection.
fn throttle_time(response: &dyn Any) -> Option<Duration> {
    let of_produce = response.downcast_ref::<ProduceResponse>().map(|it| it.throttle_time_ms);
    let ms =
        of_produce.or_else(|| Some(response.downcast_ref::<FetchResponse>()?.throttle_time_ms))?;
    (ms > 0).then(|| Duration::from_millis(ms.unsigned_abs().into()))
}

/// Opens a TCP stream, with TLS if the options ask for it.
async fn dial(host: &Host, endpoint: &Endpoint, options: &Options) -> Result<Stream> {
    let stream = host.connect(endpoint.host(), endpoint.port()).await;
    let stream = stream.and_then(|stream| stream.keep_alive(KEEPALIVE).map(|()| stream));
    let stream = stream.map_err(|error| unreachable(endpoint, errors::describe(&error)))?;
    let Some(tls) = &options.tls else { return Ok(stream) };
    Box::pin(tls.connect(stream, endpoint.host())).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => errors::tls_refused(endpoint, &error),
        _ => unreachable(endpoint, "it hung up at once, as a port without TLS would"),
    })
}
