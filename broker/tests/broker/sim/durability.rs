//! What was acknowledged with acks=all, or read, outlasts any one fault of the disk.

use std::io;

use ottla_protocol::ErrorCode;
use ottla_storage::SimDisk;

use super::{End, Machine, connect, workload};
use crate::client::{batch, sequenced};

/// Runs the workload once for each of its disk operations, from formatting to a clean stop, with
/// `fault` at that operation. Returns how many of the runs were cut short.
fn at_every_operation(seed: u64, fault: impl Fn(&SimDisk, u64)) -> usize {
    let unharmed = workload::machine(seed);
    assert!(unharmed.run(End::Stop, workload::run()).is_complete());
    let is_cut_short = |&operation: &u64| {
        let machine = workload::machine(seed);
        fault(&machine.disk, operation);
        let promises = machine.try_run_then(End::Stop, SimDisk::power_cut, workload::run()).0;
        let promises = promises.unwrap_or_default();
        let is_complete = promises.is_complete();
        promises.check(&machine, format!("seed {seed}, operation {operation}"));
        !is_complete
    };
    (0..unharmed.disk.operations()).filter(is_cut_short).count()
}

#[test]
fn a_power_cut_at_every_operation_keeps_every_promise() {
    for seed in 0..2 {
        assert!(at_every_operation(seed, SimDisk::cut_power_at) > 100);
    }
}

#[test]
fn an_io_error_at_every_operation_keeps_every_promise() {
    let fail = |disk: &SimDisk, operation| disk.fail_at(operation, io::Error::from_raw_os_error(5));
    assert!(at_every_operation(2, fail) > 100);
}

#[test]
fn a_retry_is_recognised_after_each_kind_of_restart() {
    let machine = Machine::new(0);
    let producer = machine.run(End::Stop, async {
        let mut client = connect().await;
        client.create("t", 1, &[]).await.unwrap();
        client.producer_id().await.unwrap().unwrap()
    });
    for end in [End::Kill, End::PowerCut, End::Stop, End::Kill, End::Kill] {
        machine.run(end, async move {
            let mut client = connect().await;
            for sequence in (0..5).chain(0..5) {
                let batch = sequenced(producer, sequence, &sequence.to_string());
                assert_eq!(client.produce("t", 0, batch).await, Ok(sequence.into()));
            }
            assert_eq!(client.read_all("t", 0).await.unwrap(), ["0", "1", "2", "3", "4"]);
        });
    }
}

/// Also shows that these tests can tell a sync from none.
#[test]
fn without_fsync_a_kill_loses_nothing_but_a_power_cut_can() {
    let survives = |seed, end| {
        let machine = Machine::new(seed).set("log.ack.fsync", "never");
        machine.run(end, async {
            let mut client = connect().await;
            client.create("t", 1, &[]).await.unwrap();
            assert_eq!(client.produce("t", 0, batch("a")).await, Ok(0));
        });
        machine.run(End::Kill, async { connect().await.read_all("t", 0).await.unwrap() == ["a"] })
    };
    assert!((0..10).all(|seed| survives(seed, End::Kill) && survives(seed, End::Stop)));
    assert!(!(0..10).all(|seed| survives(seed, End::PowerCut)));
}

#[test]
fn each_start_leads_in_a_new_epoch() {
    let machine = Machine::new(0);
    // The odd epochs are those without a leader.
    for (epoch, end) in [(0, End::PowerCut), (2, End::Stop), (4, End::Kill), (6, End::Kill)] {
        let topic = machine.run(end, async { connect().await.describe("t", true).await });
        assert_eq!((topic.error_code, topic.partitions[0].leader_epoch), (ErrorCode::NONE, epoch));
    }
}
