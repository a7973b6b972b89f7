//! The time for which one connection has kept a processor from all its others.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// Several times what the fullest turn takes when nothing blocks.
const STALL: Duration = Duration::from_millis(10);

/// Adds up the turns of over 10 ms that a server's connections have had. Such a turn means that a
/// handler or a file blocked, or that the system took the core away. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Stalls {
    micros: Arc<AtomicU64>,
}

impl Stalls {
    /// Their whole length, over all processors. A turn is added when it ends.
    pub fn total(&self) -> Duration {
        Duration::from_micros(self.micros.load(Ordering::Relaxed))
    }

    pub(super) async fn watch<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        poll_fn(|cx| {
            let start = Instant::now();
            let poll = work.as_mut().poll(cx);
            let turn = start.elapsed();
            if turn > STALL {
                self.micros.fetch_add(turn.as_micros() as u64, Ordering::Relaxed);
            }
            poll
        })
        .await
    }
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use std::pin::pin;

    use super::*;

    #[tokio::test]
    async fn blocking_counts() {
        let stalls = Stalls::default();
        stalls.watch(pin!(async { std::thread::sleep(2 * STALL) })).await;
        assert!(stalls.total() >= 2 * STALL);
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_does_not() {
        let stalls = Stalls::default();
        stalls.watch(pin!(tokio::time::sleep(100 * STALL))).await;
        assert_eq!(stalls.total(), Duration::ZERO);
    }
}
