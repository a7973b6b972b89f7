//! What the tests share: a broker each, unique names, and ways to wait and to cancel.

mod broker;
mod cancel;
mod proxy;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) use broker::Broker;
pub(crate) use cancel::at_every_await_point;
pub(crate) use proxy::{Fault, Proxy};
use tokio::time::{sleep, timeout};

/// How long a test waits for what must happen, on a machine that may be busy.
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);

/// A topic or group name that no other test has used, in this run or an earlier one.
pub(crate) fn unique(prefix: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros();
    format!("{prefix}-{micros:x}-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Fails the test if `future` hangs.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(DEADLINE, future).await.expect("it never finished")
}

/// Asks until `holds`. `what` is a phrase that follows "waiting until".
pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let asking = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(DEADLINE, asking).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// Writes `values` as text, dealt over the first `partitions` of `topic`.
pub(crate) async fn fill(
    client: &ottla_client::Client,
    topic: &str,
    partitions: i32,
    values: std::ops::Range<i32>,
) {
    let producer = client.producer().build().await.unwrap();
    for value in values {
        let record =
            ottla_client::Record::new(topic).partition(value % partitions).value(value.to_string());
        producer.enqueue(record).await.unwrap();
    }
    producer.close().await.unwrap();
}

pub(crate) fn number(record: &ottla_client::FetchedRecord) -> i32 {
    str::from_utf8(record.value().unwrap()).unwrap().parse().unwrap()
}
