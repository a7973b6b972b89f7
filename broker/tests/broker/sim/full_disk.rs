//! A simulated disk that fills up.

use ottla_protocol::ErrorCode;

use super::retention::pass;
use super::{End, Machine, connect};
use crate::client::{PRODUCE, batch, produce_request};
use crate::full_disk::{DISK_BYTES, RESERVE, check_kept, filled_by_another, filled_by_producers};

fn small_machine() -> Machine {
    let machine = Machine::new(0).set(RESERVE.0, RESERVE.1);
    machine.disk.set_capacity(DISK_BYTES);
    machine
}

#[test]
fn each_way_of_deleting_makes_room_on_a_disk_that_producers_filled() {
    let machine = small_machine();
    let count = machine.run(End::PowerCut, async {
        // Past the first check of retention. The next is minutes away.
        pass(31_000).await;
        filled_by_producers(&mut connect().await).await
    });
    machine.run(End::Kill, async move { check_kept(&mut connect().await, count).await });
}

#[test]
fn a_node_outlasts_another_program_that_takes_the_last_byte() {
    let machine = small_machine();
    let disk = machine.disk.clone();
    let hog = move |takes| disk.set_capacity(if takes { disk.used_bytes() } else { DISK_BYTES });
    let count =
        machine.run(End::PowerCut, async { filled_by_another(&mut connect().await, hog).await });
    machine.run(End::Kill, async move { check_kept(&mut connect().await, count).await });
}

#[test]
fn producers_that_come_all_at_once_stay_out_of_the_reserve() {
    let machine = Machine::new(0).set("log.disk.reserve.bytes", "20000");
    machine.disk.set_capacity(40_000);
    let disk = machine.disk.clone();
    machine.run(End::Kill, async move {
        let mut clients = Vec::new();
        for _ in 0..40 {
            clients.push(connect().await);
        }
        assert_eq!(clients[0].create("t", 1, &[]).await.unwrap(), ErrorCode::NONE);
        let request = produce_request("t", 0, -1, batch(&"x".repeat(10_000)));
        for client in &mut clients {
            client.send(PRODUCE, &request).await.unwrap();
        }
        let mut accepted = 0;
        for client in &mut clients {
            let ack = client.acknowledgement().await.unwrap();
            accepted += usize::from(ack.error_code == ErrorCode::NONE);
        }
        assert_eq!(accepted, 1);
        assert!(disk.used_bytes() <= 20_000);
    });
}
