//! HTTP/1, one request to a connection, within fixed bounds.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode, Uri};
use hyper_util::rt::{TokioIo, TokioTimer};
use ottla_network::Pool;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::scrape::Scraper;
use super::{Vitals, health};

/// One more closes the oldest, so that idle connections cannot keep a liveness probe out.
const MAX_CONNECTIONS: usize = 32;
const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Pages of metrics that are in memory at once. Further scrapes wait.
const MAX_PAGES: usize = 4;
/// After a failure to accept, which mostly means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

const PLAIN: &str = "text/plain; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

type Answer = Response<Full<Bytes>>;

struct Endpoints {
    vitals: Arc<Vitals>,
    scraper: Mutex<Scraper>,
    pages: Arc<Semaphore>,
}

/// A page that counts against [`MAX_PAGES`] until its last byte is sent.
struct HeldPage {
    text: String,
    _permit: OwnedSemaphorePermit,
}

/// Serves until its runtime ends. `listener` must be non-blocking; `pool` is for asking the disks.
pub(crate) async fn serve(listener: std::net::TcpListener, vitals: Arc<Vitals>, pool: Pool) {
    let listener = match TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!(%error, "cannot serve health and metrics"),
    };
    let endpoints = Arc::new(Endpoints {
        scraper: Mutex::new(Scraper::new(vitals.clone(), pool)),
        vitals,
        pages: Arc::new(Semaphore::new(MAX_PAGES)),
    });
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await.inspect_err(|error| {
            tracing::debug!(%error, "cannot accept an HTTP connection");
        }) else {
            sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        connections.push_back(tokio::spawn(serve_connection(socket, endpoints.clone())));
        // Lets a request that has arrived be answered before a burst of others can push it out.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(socket: TcpStream, endpoints: Arc<Endpoints>) {
    let endpoints = &*endpoints;
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(endpoints.answer(request.method(), request.uri()).await)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_HEAD_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .serve_connection(TokioIo::new(socket), service);
    match timeout(CONNECTION_TIMEOUT, connection).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::debug!(%error, "an HTTP connection failed"),
        Err(_) => tracing::debug!("an HTTP connection took too long"),
    }
}

impl Endpoints {
    async fn answer(&self, method: &Method, uri: &Uri) -> Answer {
        if method != Method::GET && method != Method::HEAD {
            let mut answer = respond(StatusCode::METHOD_NOT_ALLOWED, PLAIN, "use GET\n");
            answer.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return answer;
        }
        match (uri.path(), uri.query().unwrap_or("")) {
            ("/livez", _) => health_response(&health::liveness(&self.vitals).await),
            ("/readyz", "") => health_response(&health::readiness(&self.vitals)),
            ("/readyz", "check=restart") => health_response(&health::restart_safety(&self.vitals)),
            ("/readyz", "check=cluster") => health_response(&health::cluster(&self.vitals)),
            // A misspelt check must not pass for one that was made.
            ("/readyz", _) => {
                respond(StatusCode::BAD_REQUEST, PLAIN, "try ?check=restart or ?check=cluster\n")
            }
            ("/metrics", _) => self.metrics().await,
            _ => respond(StatusCode::NOT_FOUND, PLAIN, "try /livez, /readyz or /metrics\n"),
        }
    }

    async fn metrics(&self) -> Answer {
        let _permit = self.pages.clone().acquire_owned().await.expect("it is never closed");
        let text = self.scraper.lock().await.scrape().await;
        respond(StatusCode::OK, PROMETHEUS, Bytes::from_owner(HeldPage { text, _permit }))
    }
}

impl AsRef<[u8]> for HeldPage {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

fn health_response(objections: &[String]) -> Answer {
    match objections {
        [] => respond(StatusCode::OK, PLAIN, "ok\n"),
        _ => respond(StatusCode::SERVICE_UNAVAILABLE, PLAIN, objections.join("\n") + "\n"),
    }
}

fn respond(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Answer {
    let mut answer = Response::new(Full::new(body.into()));
    *answer.status_mut() = status;
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    answer
}
