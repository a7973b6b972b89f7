//! Members that come and go.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ottla_client::{Assignor, Client, ConsumerBuilder, ErrorKind, Event};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::harness::{Broker, eventually, fill, number, soon, unique};

const PARTITIONS: i32 = 4;
const QUICK: &[(&str, &str)] = &[
    ("group.consumer.heartbeat.interval.ms", "50"),
    ("group.consumer.min.heartbeat.interval.ms", "50"),
];

/// What the members of one group have seen.
#[derive(Default)]
struct Board {
    owners: BTreeMap<i32, &'static str>,
    values: Vec<i32>,
    revoked: usize,
}

struct Team {
    client: Client,
    topic: String,
    builder: ConsumerBuilder,
    board: Arc<Mutex<Board>>,
}

struct Member(oneshot::Sender<()>, JoinHandle<()>);

impl Team {
    async fn new(broker: &Broker, assignor: Assignor) -> Self {
        let (client, topic) = (broker.client().await, broker.topic(PARTITIONS).await);
        let builder = client.consumer(unique("group")).topics([&topic]).assignor(assignor);
        let builder = builder
            .heartbeat_interval(Duration::from_millis(50))
            .fetch_max_wait(Duration::from_millis(20));
        Self { client, topic, builder, board: Arc::default() }
    }

    /// The member acknowledges nothing until its partitions go, so each hand-over has to wait for
    /// it.
    async fn join(&self, name: &'static str, is_static: bool) -> Member {
        let builder = self.builder.clone();
        let mut consumer =
            if is_static { builder.instance_id(name) } else { builder }.build().await.unwrap();
        let (board, (leave, mut told_to_leave)) = (self.board.clone(), oneshot::channel());
        let task = tokio::spawn(async move {
            let mut open = Vec::new();
            while let Some(event) = tokio::select! { _ = &mut told_to_leave => None, event = consumer.next_event() => Some(event) }
            {
                let mut board = board.lock().unwrap();
                match event.unwrap() {
                    Event::Message(message) => {
                        assert_eq!(board.owners[&message.partition()], name);
                        board.values.push(number(&message));
                        open.push(message);
                    }
                    Event::Assigned(assigned) => {
                        for partition in assigned.partitions() {
                            assert_eq!(board.owners.insert(partition.partition(), name), None);
                        }
                    }
                    Event::Revoking(revoking) => {
                        open.drain(..).for_each(|message| message.ack());
                        board.revoked += revoking.partitions().len();
                        revoking
                            .partitions()
                            .iter()
                            .for_each(|gone| _ = board.owners.remove(&gone.partition()));
                    }
                    other => panic!("{other:?}"),
                }
            }
            open.into_iter().for_each(|message| message.ack());
            board.lock().unwrap().owners.retain(|_, owner| *owner != name);
            consumer.close().await.unwrap();
        });
        Member(leave, task)
    }

    /// Waits for these shares, and for the group to have read some more records, each once.
    async fn settle(&self, shares: &[&str]) {
        let owners = || Vec::from_iter(self.board.lock().unwrap().owners.values().copied());
        let is_shared = async || {
            shares.iter().all(|name| {
                owners().iter().filter(|owner| *owner == name).count() == 4 / shares.len()
            })
        };
        eventually("the partitions are shared", is_shared).await;
        let values = || self.board.lock().unwrap().values.clone();
        let end = values().len() as i32 + 8;
        fill(&self.client, &self.topic, PARTITIONS, end - 8..end).await;
        eventually("the records are read", async || {
            (0..end).all(|value| values().contains(&value))
        })
        .await;
        assert_eq!(values().len() as i32, end);
    }
}

impl Member {
    async fn leave(self) {
        drop(self.0);
        soon(self.1).await.unwrap();
    }
}

async fn broker() -> Broker {
    Broker::start_with(QUICK).await
}

#[tokio::test]
async fn members_hand_partitions_over_without_losing_or_repeating_a_record() {
    use Assignor::*;
    let broker = broker().await;
    for (assignor, revoked) in
        [(Range, 4), (RoundRobin, 4), (CooperativeSticky, 2), (BrokerUniform, 2), (BrokerRange, 2)]
    {
        let team = Team::new(&broker, assignor).await;
        let a = team.join("a", false).await;
        team.settle(&["a"]).await;
        let b = team.join("b", false).await;
        team.settle(&["a", "b"]).await;
        assert_eq!(team.board.lock().unwrap().revoked, revoked, "{assignor:?}");
        a.leave().await;
        team.settle(&["b"]).await;
        b.leave().await;
    }
}

#[tokio::test]
async fn a_static_member_comes_back_without_disturbing_the_others() {
    let broker = broker().await;
    for assignor in [Assignor::Range, Assignor::BrokerUniform] {
        let team = Team::new(&broker, assignor).await;
        let a = team.join("a", true).await;
        team.settle(&["a"]).await;
        let b = team.join("b", true).await;
        team.settle(&["a", "b"]).await;
        let revoked = team.board.lock().unwrap().revoked;

        b.leave().await;
        let b = team.join("b", true).await;
        team.settle(&["a", "b"]).await;
        assert_eq!(team.board.lock().unwrap().revoked, revoked);
        tokio::join!(a.leave(), b.leave());
    }
}

#[tokio::test]
async fn a_static_member_that_has_been_replaced_is_fenced() {
    let broker = broker().await;
    let builder = Team::new(&broker, Assignor::Range).await.builder.instance_id("i");
    let mut old = builder.clone().build().await.unwrap();
    assert!(matches!(soon(old.next_event()).await, Ok(Event::Assigned(_))));
    let _new = builder.build().await.unwrap();
    assert_eq!(soon(old.recv()).await.unwrap_err().kind(), ErrorKind::Fenced);
}

#[tokio::test]
async fn a_group_carries_on_through_a_crash_of_its_broker() {
    let broker = Broker::ottla(QUICK).await;
    for assignor in [Assignor::CooperativeSticky, Assignor::BrokerUniform] {
        let team = Team::new(&broker, assignor).await;
        let a = team.join("a", false).await;
        team.settle(&["a"]).await;
        broker.cluster().kill(1).await.unwrap();
        let b = tokio::join!(team.join("b", false), broker.cluster().restart(1)).0;
        team.settle(&["a", "b"]).await;
        tokio::join!(a.leave(), b.leave());
    }
}
