//! The machine that code runs on: a real one, or a host of a turmoil simulation.

mod address;
mod connect;
#[cfg(feature = "sim")]
mod loss;
mod pool;
mod pulse;
mod resolver;
#[cfg(feature = "sim")]
mod simulated;
mod stream;
mod thread;
mod tuning;

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

pub use address::HostPort;
#[cfg(feature = "sim")]
pub use loss::PacketLoss;
#[cfg(feature = "sim")]
pub(crate) use loss::SimSocket;
pub use pool::Pool;
pub use pulse::Pulse;
use rand::Rng;
use resolver::Resolver;
#[cfg(feature = "sim")]
pub use simulated::SimClock;
pub(crate) use stream::Socket;
pub use stream::Stream;
pub use thread::Thread;
pub(crate) use tuning::tune;

/// The source of threads, sockets, wall-clock time and randomness. Cheap to clone.
///
/// Monotonic time is tokio's, which a simulation controls already.
#[derive(Clone, Debug)]
pub struct Host(pub(crate) Kind, Resolver);

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Real,
    #[cfg(feature = "sim")]
    Simulated(simulated::SimState),
}

impl Host {
    /// This machine.
    pub fn real() -> Self {
        Self(Kind::Real, Resolver::new())
    }

    /// The turmoil host that the caller runs on. Its threads are tasks there, and `seed` decides
    /// its random bytes and how long its pools take over each job.
    #[cfg(feature = "sim")]
    pub fn simulated(seed: u64) -> Self {
        Self::with_clock(seed, &SimClock::default())
    }

    /// Like [`Self::simulated`], with a wall clock that the caller can step at any time.
    #[cfg(feature = "sim")]
    pub fn with_clock(seed: u64, clock: &SimClock) -> Self {
        Self(Kind::Simulated(simulated::SimState::new(seed, clock.clone())), Resolver::new())
    }

    /// Makes each further job of the pools whose names begin with `pool` hold its thread for `time`,
    /// as a slow disk would. It does nothing on a real host.
    #[cfg(feature = "sim")]
    pub fn set_job_time(&self, pool: &str, time: std::time::Duration) {
        if let Kind::Simulated(state) = &self.0 {
            state.job_times.lock().insert(pool.to_owned(), time);
        }
    }

    /// Keeps the jobs of the pools whose names begin with `pool` from running, as a hung disk would,
    /// or lets them go on. It does nothing on a real host.
    #[cfg(feature = "sim")]
    pub fn hold_jobs(&self, pool: &str, is_held: bool) {
        if let Kind::Simulated(state) = &self.0 {
            state.hold_jobs(pool, is_held);
        }
    }

    /// Sets what is lost on the connections that this host opens, or has opened, to the turmoil host
    /// at `to`. It does nothing on a real host.
    #[cfg(feature = "sim")]
    pub fn set_packet_loss(&self, to: std::net::IpAddr, loss: PacketLoss) {
        if let Kind::Simulated(state) = &self.0 {
            state.losses.set(to, loss);
        }
    }

    /// For a thread of its own to await before it blocks on a disk. On a real host that is free.
    /// A simulated one lets other tasks run, and delays it like a job of a pool called `name`.
    pub async fn before_blocking(&self, name: &str) {
        match &self.0 {
            Kind::Real => _ = name,
            #[cfg(feature = "sim")]
            Kind::Simulated(state) => {
                tokio::task::yield_now().await;
                state.wait_as_job_of(name).await;
            }
        }
    }

    /// Milliseconds since 1970 by the wall clock, which can step in either direction.
    pub fn now_ms(&self) -> i64 {
        let (since_epoch, skew_ms) = match &self.0 {
            Kind::Real => (SystemTime::now().duration_since(UNIX_EPOCH).ok(), 0),
            #[cfg(feature = "sim")]
            Kind::Simulated(state) => (turmoil::since_epoch(), state.clock.skew_ms()),
        };
        since_epoch.map_or(0, |time| time.as_millis() as i64 + skew_ms)
    }

    /// Bytes fit for a unique id, a salt or a nonce. A real host's are unpredictable, and a
    /// simulated one's follow from its seed.
    pub fn random_bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        match &self.0 {
            Kind::Real => rand::rng().fill_bytes(&mut bytes),
            #[cfg(feature = "sim")]
            Kind::Simulated(state) => state.fill(&mut bytes),
        }
        bytes
    }

    /// Runs `main` on a thread of its own, inside a single-threaded tokio runtime. Tasks that it
    /// spawns there end with it on a real host, but not on a simulated one.
    ///
    /// # Errors
    /// When the system refuses another thread or descriptor.
    pub fn spawn(
        &self,
        name: &str,
        main: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<Thread> {
        Thread::spawn(self, name, main)
    }

    /// Makes a pool of up to `threads` threads (at least one) behind a queue of `queue_len` jobs.
    /// Each starts when it is first needed, and is called `name` and a number.
    ///
    /// # Errors
    /// When the system refuses what a runtime needs.
    pub fn pool(&self, name: &str, threads: usize, queue_len: usize) -> io::Result<Pool> {
        Pool::start(self, name, threads.max(1), queue_len)
    }
}
