//! A future with a thread and a runtime to itself.

use std::io;

use tokio::sync::oneshot;

use super::{Host, Kind, Pulse};

/// A running [`Host::spawn`]. Dropping it cancels the future and does not wait.
#[derive(Debug)]
pub struct Thread {
    /// Closing this cancels the future, unless a message has come first.
    keep_running: oneshot::Sender<()>,
    /// Closes when the thread is done.
    finished: oneshot::Receiver<()>,
    pulse: Pulse,
}

impl Thread {
    pub(super) fn spawn(
        host: &Host,
        name: &str,
        main: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<Self> {
        let (keep_running, cancelled) = oneshot::channel();
        let (running, finished) = oneshot::channel();
        let main = async move {
            tokio::select! {
                biased;
                Err(_) = cancelled => {}
                () = main => {}
            }
        };
        let runtime = match &host.0 {
            Kind::Real => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let handle = runtime.handle().clone();
                let mut runtime = NeverBlocks(Some(runtime));
                std::thread::Builder::new().name(name.to_owned()).spawn(move || {
                    if let Some(runtime) = runtime.take() {
                        runtime.block_on(main);
                    }
                    drop(running);
                })?;
                handle
            }
            #[cfg(feature = "sim")]
            Kind::Simulated(_) => {
                tokio::spawn(async move {
                    main.await;
                    drop(running);
                });
                tokio::runtime::Handle::current()
            }
        };
        Ok(Self { keep_running, finished, pulse: Pulse::new(name, runtime) })
    }

    /// A way to watch the thread from another one.
    pub fn pulse(&self) -> Pulse {
        self.pulse.clone()
    }

    /// Waits until the future has ended by itself and what it owned has been dropped. A panic on
    /// the thread is not passed on. Cancelling this wait cancels the future too.
    pub async fn join(self) {
        let _closed = self.finished.await;
        drop(self.keep_running);
    }

    /// Lets the future run to its end with nobody waiting for it.
    pub fn detach(self) {
        let _ended_already = self.keep_running.send(());
    }

    /// Cancels the future at its next await, and waits until what it owned has been dropped.
    pub async fn stop(self) {
        drop(self.keep_running);
        let _closed = self.finished.await;
    }
}

/// A runtime on its way to its thread. If that thread cannot start, the runtime is dropped by the
/// caller, and tokio panics when a plain drop happens inside another runtime.
struct NeverBlocks(Option<tokio::runtime::Runtime>);

impl NeverBlocks {
    fn take(&mut self) -> Option<tokio::runtime::Runtime> {
        self.0.take()
    }
}

impl Drop for NeverBlocks {
    fn drop(&mut self) {
        if let Some(runtime) = self.take() {
            runtime.shutdown_background();
        }
    }
}
