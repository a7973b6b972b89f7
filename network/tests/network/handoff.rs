//! Which thread answers a request that another connection has woken.

use std::time::{Duration, Instant};

use ottla_network::ServerOptions;

use crate::toy::{Client, DEADLINE, Fixture};

/// Has `waker` wake a request of `waiter`, behind which `then` wait, until the first processor has had
/// the time to answer it. Those that follow must always be answered by the second.
async fn hand_off(toy: &Fixture, waker: &mut Client, waiter: &mut Client, then: &[&str]) {
    let deadline = Instant::now() + DEADLINE;
    for round in 1.. {
        let parked = format!("t{round}");
        waiter.send([parked.as_str()].iter().chain(then)).await;
        while !toy.started.lock().unwrap().contains(&parked.clone().into_bytes()) {
            assert!(Instant::now() < deadline, "no reply was handed off");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        waker.send([format!("g{round}")]).await;
        waker.expect(&["network-0"]).await;
        let answered_by = waiter.receive().await.unwrap();
        waiter.expect(&vec!["network-1"; then.len()]).await;
        if answered_by == b"network-0" {
            break;
        }
    }
}

#[tokio::test]
async fn a_parked_request_is_answered_by_the_thread_that_woke_it_and_the_next_by_its_own() {
    let toy = Fixture::start(ServerOptions::default().processors(2)).await;
    let (mut waker, mut waiter) = (toy.connect().await, toy.connect().await);
    hand_off(&toy, &mut waker, &mut waiter, &["n"]).await;
}

#[tokio::test]
async fn a_connection_whose_reply_was_handed_off_is_still_closed_when_idle() {
    let options = ServerOptions::default().processors(2).idle_timeout(Duration::from_secs(3));
    let toy = Fixture::start(options).await;
    let (mut waker, mut waiter) = (toy.connect().await, toy.connect().await);
    hand_off(&toy, &mut waker, &mut waiter, &[]).await;
    assert_eq!(waiter.receive().await, None);
}

#[tokio::test]
async fn more_parked_requests_than_are_handed_off_are_all_answered() {
    let toy = Fixture::start(ServerOptions::default().processors(2)).await;
    let mut waiters = Vec::new();
    for _ in 0..20 {
        waiters.push(toy.connect().await);
        waiters.last_mut().unwrap().send(["b1"]).await;
    }
    toy.started(20).await;
    let mut waker = toy.connect().await;
    waker.send(["g1"]).await;
    for waiter in &mut waiters {
        waiter.expect(&["b1"]).await;
    }
}
