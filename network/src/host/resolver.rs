//! Name look-ups that outlast their callers, and the addresses to use while DNS is slow.
//!
//! Were a look-up dropped with a connection attempt, a name server that is slower than the
//! attempt's deadline would cut the host off for good.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::lock::Lock;

/// How long a caller waits for a fresh answer when an earlier one is at hand.
const FRESH_WAIT: Duration = Duration::from_millis(250);
/// A failure that took this long is an outage of DNS, and says nothing about the name.
const SLOW: Duration = Duration::from_secs(1);
/// Each may have one thread that waits for DNS.
const MAX_NAMES: usize = 1024;
const MAX_ADDRESSES: usize = 16;

/// At least one. Their ports mean nothing.
pub(super) type Addresses = Arc<[SocketAddr]>;
/// The failure is the system's error number, if it gave one.
type Answer = Result<Addresses, Option<i32>>;
/// Gives the time that a look-up takes, and its addresses.
#[cfg(feature = "sim")]
type SimulatedDns = dyn Fn(&str) -> (Duration, Vec<std::net::IpAddr>) + Send + Sync;

#[derive(Clone)]
pub(super) struct Resolver {
    names: Arc<Lock<BTreeMap<String, Name>>>,
    #[cfg(feature = "sim")]
    pub(super) simulated: Option<Arc<SimulatedDns>>,
}

#[derive(Default)]
struct Name {
    known: Option<Addresses>,
    pending: Option<LookUp>,
    was_slow: bool,
}

#[derive(Clone)]
pub(super) struct LookUp {
    began: Instant,
    answer: watch::Receiver<Option<Answer>>,
}

impl Resolver {
    pub(super) fn new() -> Self {
        Self {
            names: Arc::new(Lock::new(BTreeMap::new())),
            #[cfg(feature = "sim")]
            simulated: None,
        }
    }

    /// The addresses of `name`. If they are from an earlier look-up, the present one comes too.
    pub(super) async fn resolve(&self, name: &str) -> io::Result<(Addresses, Option<LookUp>)> {
        let look_up = self.begin(name)?;
        let earlier =
            self.names.lock().get(name).and_then(|it| Some((it.known.clone()?, it.was_slow)));
        let Some((known, was_slow)) = earlier else { return Ok((look_up.answer().await?, None)) };
        let deadline = look_up.began + if was_slow { Duration::ZERO } else { FRESH_WAIT };
        match timeout_at(deadline, look_up.clone().answer()).await {
            Ok(fresh) => Ok((fresh?, None)),
            Err(_late) => Ok((known, Some(look_up))),
        }
    }

    /// Whether a look-up is under way, with no earlier answer to use meanwhile.
    pub(super) fn is_waiting(&self, name: &str) -> bool {
        self.names.lock().get(name).is_some_and(|it| it.known.is_none())
    }

    /// Starts a look-up, unless one is under way.
    pub(super) fn begin(&self, name: &str) -> io::Result<LookUp> {
        let mut names = self.names.lock();
        if let Some(pending) = names.get(name).and_then(|it| it.pending.clone()) {
            return Ok(pending);
        }
        if names.len() >= MAX_NAMES && !names.contains_key(name) {
            let idle = names.iter().find(|(_, it)| it.pending.is_none()).map(|it| it.0.clone());
            names.remove(&idle.ok_or_else(|| io::Error::other("too many names wait for DNS"))?);
        }
        let (sender, answer) = watch::channel(None);
        let (resolver, owned) = (self.clone(), name.to_owned());
        self.ask(name, move |found, took| {
            sender.send_replace(Some(resolver.finish(&owned, found, took)));
        })?;
        let look_up = LookUp { began: Instant::now(), answer };
        names.entry(name.to_owned()).or_default().pending = Some(look_up.clone());
        Ok(look_up)
    }

    fn ask(
        &self,
        name: &str,
        done: impl FnOnce(io::Result<Vec<SocketAddr>>, Duration) + Send + 'static,
    ) -> io::Result<()> {
        #[cfg(feature = "sim")]
        if let Some(dns) = &self.simulated {
            let (took, found) = dns(name);
            tokio::spawn(async move {
                tokio::time::sleep(took).await;
                done(Ok(found.into_iter().map(|ip| (ip, 0).into()).collect()), took);
            });
            return Ok(());
        }
        // Not on tokio's pool for blocking work, which a runtime waits for when it ends.
        let name = name.to_owned();
        let thread = std::thread::Builder::new().name("dns".to_owned()).spawn(move || {
            let began = std::time::Instant::now();
            let found = (&*name, 0).to_socket_addrs().map(Vec::from_iter);
            done(found, began.elapsed());
        });
        thread.map(drop)
    }

    fn finish(&self, name: &str, found: io::Result<Vec<SocketAddr>>, took: Duration) -> Answer {
        let answer: Answer = match found {
            Ok(all) if all.is_empty() => Err(None),
            Ok(all) => Ok(all.into_iter().take(MAX_ADDRESSES).collect()),
            Err(error) => Err(error.raw_os_error()),
        };
        let (mut names, is_slow) = (self.names.lock(), took >= SLOW);
        let before = names.remove(name).unwrap_or_default();
        #[cfg(feature = "server")]
        if is_slow && !before.was_slow {
            let ms = took.as_millis() as u64;
            tracing::warn!(name, ms, "DNS is slow; connections use the last known addresses");
        }
        if let Some(known) = answer.clone().ok().or(before.known.filter(|_| is_slow)) {
            let entry = Name { known: Some(known), pending: None, was_slow: is_slow };
            names.insert(name.to_owned(), entry);
        }
        answer
    }
}

impl LookUp {
    pub(super) async fn answer(mut self) -> io::Result<Addresses> {
        let answer = self.answer.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        // The resolver's own failures have no error number, and a different text on every system.
        answer.unwrap_or(Err(None)).map_err(|number| match number {
            Some(number) => io::Error::from_raw_os_error(number),
            None => io::Error::new(io::ErrorKind::NotFound, "name not found"),
        })
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").finish_non_exhaustive()
    }
}
