//! Producers, a consumer and an administrator, who note all that the node promises them.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use ottla_protocol::ErrorCode;

use super::{End, Machine, connect, try_connect};
use crate::client::{FETCH, PRODUCE, batch, fetch_request, produce_request, records, sequenced};

const PARTITIONS: i32 = 2;
const BATCHES: i32 = 12;
const IN_FLIGHT: i32 = 3;
/// Ends a segment every few batches.
const SETTINGS: &[(&str, &str)] = &[("segment.index.bytes", "48"), ("index.interval.bytes", "0")];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Promises {
    topic_exists: bool,
    scratch_is_deleted: bool,
    producers: [Option<i64>; PARTITIONS as usize],
    /// How many records of each partition were acknowledged with acks=all, or shown to a consumer.
    durable: [usize; PARTITIONS as usize],
    /// When each promise was made, in simulated microseconds.
    times: Vec<u128>,
}

#[derive(Clone, Default)]
struct Notebook(Rc<RefCell<Promises>>);

impl Notebook {
    fn note(&self, promise: impl FnOnce(&mut Promises)) {
        let mut promises = self.0.borrow_mut();
        promise(&mut promises);
        promises.times.push(turmoil::elapsed().as_micros());
    }

    fn note_durable(&self, partition: i32, offset: i64) {
        let count = offset as usize + 1;
        self.note(|p| p.durable[partition as usize] = count.max(p.durable[partition as usize]));
    }
}

/// A machine with two directories, whose checkpoints fall in the middle of the workload.
pub(super) fn machine(seed: u64) -> Machine {
    Machine::new(seed).set("log.dirs", "/a,/b").set("log.flush.offset.checkpoint.interval.ms", "40")
}

/// Long enough for a batch to span sectors, so that it can be torn.
fn value(partition: i32, sequence: i32) -> String {
    format!("{partition}/{sequence}/{}", "x".repeat(150 * (sequence as usize % 5)))
}

fn succeeded(code: ErrorCode) -> io::Result<()> {
    if code == ErrorCode::NONE { Ok(()) } else { Err(io::Error::other(code.to_string())) }
}

/// Each party goes on until its first error.
pub(super) async fn run() -> Promises {
    let notebook = Notebook::default();
    let create = async { succeeded(try_connect().await?.create("t", PARTITIONS, SETTINGS).await?) };
    if create.await.is_ok() {
        notebook.note(|p| p.topic_exists = true);
        let _errors_are_expected = tokio::join!(
            biased;
            produce(&notebook, 0, -1),
            produce(&notebook, 1, 1),
            consume(&notebook, 1),
            administer(&notebook),
        );
    }
    notebook.0.take()
}

async fn produce(notebook: &Notebook, partition: i32, acks: i16) -> io::Result<()> {
    let mut client = try_connect().await?;
    let producer = client.producer_id().await?.ok_or(io::ErrorKind::Other)?;
    notebook.note(|p| p.producers[partition as usize] = Some(producer));
    for step in 0..BATCHES + IN_FLIGHT {
        if step >= IN_FLIGHT {
            let ack = client.acknowledgement().await?;
            succeeded(ack.error_code)?;
            assert_eq!(ack.base_offset, i64::from(step - IN_FLIGHT));
            if acks == -1 {
                notebook.note_durable(partition, ack.base_offset);
            }
        }
        if step < BATCHES {
            let batch = sequenced(producer, step, &value(partition, step));
            client.send(PRODUCE, &produce_request("t", partition, acks, batch)).await?;
        }
    }
    Ok(())
}

async fn consume(notebook: &Notebook, partition: i32) -> io::Result<()> {
    let mut client = try_connect().await?;
    let mut next = 0;
    while next < i64::from(BATCHES) {
        client.send(FETCH, &fetch_request("t", partition, next, 200)).await?;
        let fetched = client.fetched().await?;
        succeeded(fetched.error_code)?;
        let (last, _) = records(&fetched).pop().ok_or(io::ErrorKind::TimedOut)?;
        notebook.note_durable(partition, last);
        next = last + 1;
    }
    Ok(())
}

async fn administer(notebook: &Notebook) -> io::Result<()> {
    let mut client = try_connect().await?;
    succeeded(client.create("scratch", 1, &[]).await?)?;
    client.send(PRODUCE, &produce_request("scratch", 0, -1, batch("old"))).await?;
    succeeded(client.acknowledgement().await?.error_code)?;
    succeeded(client.delete("scratch").await?)?;
    notebook.note(|p| p.scratch_is_deleted = true);
    Ok(())
}

impl Promises {
    pub(super) fn is_complete(&self) -> bool {
        self.scratch_is_deleted && self.durable == [BATCHES as usize; PARTITIONS as usize]
    }

    /// Restarts the node, and checks that it kept its word and lets the producers finish.
    pub(super) fn check(self, machine: &Machine, case: String) {
        let context = case.clone();
        let (_, health) = machine.try_run(End::Kill, async move {
            let mut client = connect().await;
            let created = client.create("t", PARTITIONS, SETTINGS).await.unwrap();
            assert!(!self.topic_exists || created == ErrorCode::TOPIC_ALREADY_EXISTS, "{case}");
            if self.scratch_is_deleted {
                assert_eq!(
                    client.create("scratch", 1, &[]).await.unwrap(),
                    ErrorCode::NONE,
                    "{case}"
                );
                assert_eq!(client.read_all("scratch", 0).await, Ok(vec![]), "{case}");
            }
            for partition in 0..PARTITIONS {
                let all: Vec<_> = (0..BATCHES).map(|sequence| value(partition, sequence)).collect();
                let kept = client.read_all("t", partition).await.expect(&case);
                assert!(
                    kept.len() >= self.durable[partition as usize],
                    "{case}: records were lost"
                );
                assert_eq!(kept, all[..kept.len()], "{case}");

                let fresh = client.producer_id().await.unwrap().unwrap();
                assert!(!self.producers.contains(&Some(fresh)), "{case}: an id was issued twice");
                let producer = self.producers[partition as usize].unwrap_or(fresh);
                for sequence in (kept.len() as i32 - IN_FLIGHT).max(0)..BATCHES {
                    let retry = sequenced(producer, sequence, &all[sequence as usize]);
                    assert_eq!(
                        client.produce("t", partition, retry).await,
                        Ok(sequence.into()),
                        "{case}"
                    );
                }
                assert_eq!(client.read_all("t", partition).await, Ok(all), "{case}");
            }
        });
        health.expect(&context);
    }
}
