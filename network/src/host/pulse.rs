//! A watchdog for a thread's event loop, which costs that thread nothing.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

/// Signs of life of a [`Thread`](crate::Thread). Cheap to clone, and does not keep it running.
#[derive(Clone, Debug)]
#[doc(alias("watchdog", "liveness"))]
pub struct Pulse(Arc<Watched>);

#[derive(Debug)]
struct Watched {
    name: String,
    runtime: Handle,
    /// Outlives a caller that gave up, so that tasks never pile up on a thread that is stuck.
    unanswered: Mutex<Option<JoinHandle<()>>>,
}

impl Pulse {
    pub(super) fn new(name: &str, runtime: Handle) -> Self {
        Self(Arc::new(Watched { name: name.to_owned(), runtime, unanswered: Mutex::default() }))
    }

    /// The name that the thread was started with.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Resolves once the thread has run a task that was queued after this call, or has ended. It
    /// stays pending for as long as the thread is stuck, and may be cancelled.
    pub async fn turn(&self) {
        let mut unanswered = self.0.unanswered.lock().await;
        if let Some(earlier) = unanswered.as_mut() {
            let _ran_or_ended = earlier.await;
        }
        let _ran_or_ended = unanswered.insert(self.0.runtime.spawn(async {})).await;
        *unanswered = None;
    }

    /// How long the thread has spent running tasks, rather than asking or waiting for events. A
    /// span of work is added when it ends.
    pub fn busy_time(&self) -> Duration {
        self.0.runtime.metrics().worker_total_busy_duration(0)
    }
}

#[cfg(all(test, not(ottla_loom)))]
mod tests {
    use std::sync::mpsc;

    use tokio::sync::oneshot;
    use tokio::time::timeout;

    use super::*;
    use crate::Host;

    #[tokio::test]
    async fn a_blocked_thread_does_not_turn_and_is_sent_one_task_only() {
        let ((blocked, is_blocked), (release, released)) = (oneshot::channel(), mpsc::channel());
        let main = async move {
            blocked.send(()).unwrap();
            released.recv().unwrap();
            std::future::pending().await
        };
        let thread = Host::real().spawn("test", main).unwrap();
        let (pulse, patience) = (thread.pulse(), Duration::from_millis(5));
        is_blocked.await.unwrap();
        for _ in 0..3 {
            assert!(timeout(patience, pulse.turn()).await.is_err());
        }
        assert_eq!(pulse.0.runtime.metrics().num_alive_tasks(), 1);

        release.send(()).unwrap();
        let counted = async {
            while pulse.busy_time() < 3 * patience {
                pulse.turn().await;
            }
        };
        timeout(Duration::from_secs(60), counted).await.expect("the blocked time counts as busy");
        thread.stop().await;
        pulse.turn().await;
    }
}
