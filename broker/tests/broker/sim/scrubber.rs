//! The scrubber finds rot in files that nobody reads.

use super::retention::pass;
use super::{End, Machine, connect};
use crate::client::batch;

const PARTITIONS: i32 = 40;

fn segment(partition: i32) -> String {
    format!("/a/t-{partition}/00000000000000000000.log")
}

async fn fill() {
    let mut client = connect().await;
    client.create("t", PARTITIONS, &[]).await.unwrap();
    for partition in 0..PARTITIONS {
        client.produce("t", partition, batch("a")).await.unwrap();
    }
}

/// Rots a record, the last log's state and the identity under cached pages, waits, and loses the
/// cache. Tells whether the disk had been repaired.
fn is_repaired_after(interval_ms: &'static str, wait_ms: u64) -> bool {
    // Without a journal, a synced record is in its segment and nowhere else.
    let machine =
        Machine::new(0).set("log.scrub.interval.ms", interval_ms).set("log.journal.bytes", "0");
    let (disk, state) = (machine.disk.clone(), format!("/a/t-{}/ottla.state", PARTITIONS - 1));
    let paths = [segment(0), segment(PARTITIONS - 1), "/a/identity".to_owned()];
    let rotten = paths.clone();
    let sound = machine.run(End::PowerCut, async move {
        fill().await;
        rotten.iter().chain([&state]).for_each(|path| disk.flip_bit(path, 40, 2).unwrap());
        let sound = rotten.map(|path| disk.read(path).unwrap());
        pass(wait_ms).await;
        sound
    });
    let log = format!("/a/t-{}", PARTITIONS - 1);
    ottla_storage::LogSummary::read(&machine.disk.disk(), log.as_ref()).is_ok()
        && paths.map(|path| machine.disk.read(path).unwrap()) == sound
}

#[test]
fn rot_is_repaired_within_the_interval_unless_the_scrubber_is_off() {
    assert!(is_repaired_after("4000", 4000));
    assert!(!is_repaired_after("0", 4000));
}

/// A step comes every 100 ms, and no run lasts for half of a pass.
#[test]
fn a_node_that_keeps_restarting_still_ends_a_pass() {
    let machine = Machine::new(0).set("log.scrub.interval.ms", "100000");
    machine.run(End::Stop, fill());
    // It is checked at the end of a pass.
    let (disk, spare) = (&machine.disk, "/a/identity.spare");
    let sound = disk.read(spare).unwrap();
    let is_repaired_by_a_run = |_| {
        let disk = disk.clone();
        machine.run(End::Kill, async move {
            disk.flip_byte(spare, 9).unwrap();
            pass(1500).await;
        });
        machine.disk.read(spare).unwrap() == sound
    };
    assert!(matches!((0..6).position(is_repaired_by_a_run), Some(2..)));
}
