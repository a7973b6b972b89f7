//! An idempotent producer that keeps several records in flight.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ottla_client::{Client, Error, ErrorKind, Record, RecordMetadata};
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::time::sleep;

use super::{Phase, Shared};
use crate::cluster::events;
use crate::{Outcome, Value};

/// Longer than any run, so that every record's outcome is known in the end.
pub(super) const ENDLESS: Duration = Duration::from_secs(60);

pub(super) struct Writer<'a> {
    pub(super) shared: &'a Shared,
    pub(super) client: &'a Client,
    pub(super) id: u32,
    pub(super) partitions: i32,
    pub(super) delivery_timeout: Duration,
}

impl Writer<'_> {
    /// Writes what `make` gives until the faults are over, and then until every partition has taken
    /// a record. `note` hears of each record as it is sent, and again with its outcome.
    pub(super) async fn run(
        self,
        mut random: StdRng,
        make: impl Fn(Value, &mut StdRng) -> Record<'static>,
        note: impl Fn(Value, Outcome),
    ) -> Result<()> {
        let Self { shared, client, id, partitions, delivery_timeout } = self;
        let builder = client.producer().delivery_timeout(delivery_timeout).create_topics(false);
        let (producer, note) = (builder.build().await?, &note);
        let (mut deliveries, mut unproven) =
            (FuturesUnordered::new(), BTreeSet::from_iter(0..partitions));
        for number in 0.. {
            sleep(Duration::from_millis(random.random_range(0..60))).await;
            while let Some(Some(proven)) = deliveries.next().now_or_never() {
                unproven.retain(|&partition| Some(partition) != proven);
            }
            let (value, is_recovering) =
                (Value { writer: id, number }, shared.borrow().phase == Phase::Recovering);
            if unproven.is_empty() {
                break;
            }
            let Ok(delivery) = producer.enqueue(make(value, &mut random)).await else { continue };
            note(value, Outcome::Unknown);
            deliveries.push(async move {
                let receipt = delivery.await;
                note(value, outcome_of(shared, &receipt));
                receipt.ok().filter(|_| is_recovering).map(|receipt| receipt.partition())
            });
        }
        deliveries.count().await;
        Ok(())
    }
}

pub(super) fn outcome_of(shared: &Shared, receipt: &Result<RecordMetadata, Error>) -> Outcome {
    let error = match receipt {
        Ok(it) => return Outcome::Acknowledged { partition: it.partition(), offset: it.offset() },
        Err(error) => error,
    };
    if error.kind() == ErrorKind::InvalidRecord {
        events::REFUSED_TIMESTAMPS.count();
    }
    shared.borrow_mut().last_error = error.to_string();
    if error.maybe_written() { Outcome::Unknown } else { Outcome::Failed }
}
