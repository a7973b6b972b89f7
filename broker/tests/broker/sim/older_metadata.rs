//! A lone node whose logs the metadata does not account for.

use ottla_protocol::ErrorCode;

use super::retention::{brisk, pass, put, with_topic};
use super::*;
use crate::cleaning::{contents, set, until};
use crate::client::{batch, sequenced};

const METADATA: [&str; 2] = ["/a/__cluster_metadata", "/a/__cluster_metadata.state"];

pub(super) fn restore_metadata(machine: &Machine, backup: &SimDisk) {
    METADATA.iter().for_each(|path| machine.disk.restore(backup, path).unwrap());
}

async fn create_with(topic: &str, value: &str) {
    let mut client = connect().await;
    assert_eq!(client.create(topic, 1, &[]).await.unwrap(), ErrorCode::NONE);
    client.produce(topic, 0, batch(value)).await.unwrap();
}

async fn read(topic: &str) -> Vec<String> {
    connect().await.read_all(topic, 0).await.unwrap()
}

#[test]
fn a_topic_that_older_metadata_does_not_know_returns_with_the_newer_metadata() {
    let machine = Machine::new(0);
    machine.run(End::Stop, create_with("again", "first"));
    let older = machine.disk.backup(0);
    // With the same seed, a topic of this run could draw the id of one from the last.
    let machine = Machine { seed: 1, ..machine };
    machine.run(End::PowerCut, async {
        connect().await.delete("again").await.unwrap();
        create_with("again", "second").await;
        create_with("new", "n").await;
    });
    let newer = machine.disk.backup(0);

    restore_metadata(&machine, &older);
    machine.run(End::PowerCut, async {
        assert_eq!(read("again").await, [""; 0]);
        let refusal = connect().await.create("new", 1, &[]).await.unwrap();
        assert_eq!(refusal, ErrorCode::POLICY_VIOLATION);
    });

    restore_metadata(&machine, &newer);
    machine.run(End::Stop, async {
        assert_eq!([read("again").await, read("new").await], [["second"], ["n"]]);
    });
}

#[test]
fn a_power_cut_while_a_log_is_set_aside_or_put_back_loses_nothing() {
    let source = Machine::new(0);
    source.run(End::Stop, async {});
    let older = source.disk.backup(0);
    source.run(End::Kill, create_with("new", "n"));
    let newer = source.disk.backup(0);
    for cut in 0.. {
        let machine = Machine { disk: newer.backup(cut), ..Machine::new(cut) };
        let starts = [&older, &newer].map(|metadata| {
            restore_metadata(&machine, metadata);
            machine.disk.cut_power_at(machine.disk.operations() + cut);
            machine.try_run(End::PowerCut, async {}).0.is_some()
        });
        assert_eq!(machine.run(End::Kill, read("new")), ["n"], "cut at {cut}");
        if starts == [true, true] {
            break;
        }
    }
}

#[test]
fn a_log_that_is_newer_than_the_metadata_serves_and_its_producer_ids_are_not_given_out_again() {
    for restarts in [0, 3] {
        let machine = Machine::new(0);
        machine.run(End::Stop, create_with("t", "a"));
        let older = machine.disk.backup(0);
        (0..restarts).for_each(|_| machine.run(End::Stop, async {}));
        let write = async |value| {
            let mut client = connect().await;
            until("it serves", async || client.read_all("t", 0).await.is_ok()).await;
            let producer = client.producer_id().await.unwrap().unwrap();
            client.produce("t", 0, sequenced(producer, 0, value)).await.unwrap();
            read("t").await
        };
        machine.run(End::Stop, write("b"));

        restore_metadata(&machine, &older);

        assert_eq!(machine.run(End::Stop, write("c")), ["a", "b", "c"]);
    }
}

#[test]
fn the_retention_of_older_metadata_deletes_no_newer_record() {
    let machine = brisk(0);
    machine.run(End::Stop, async { drop(with_topic(&[("retention.ms", "1000")]).await) });
    let older = machine.disk.backup(0);
    machine.run(End::PowerCut, async {
        let client = &mut connect().await;
        set(client, "t", "retention.ms", "-1").await;
        put(client, &["k=1"]).await;
    });

    restore_metadata(&machine, &older);

    machine.run(End::Stop, async {
        pass(5000).await;
        assert_eq!(contents(&mut connect().await, "t").await, ["0:k=1"]);
    });
}

#[test]
fn topics_that_differ_in_case_both_work_on_a_file_system_that_ignores_it() {
    let machine = Machine::new(0);
    machine.disk.ignore_case();
    machine.run(End::PowerCut, async {
        create_with("orders", "lower").await;
        create_with("Orders", "upper").await;
        create_with("ORDERS", "all").await;
        connect().await.delete("ORDERS").await.unwrap();
    });
    machine.run(End::Stop, async {
        assert_eq!([read("orders").await, read("Orders").await], [["lower"], ["upper"]]);
        connect().await.delete("orders").await.unwrap();
    });
    assert_eq!(machine.run(End::Stop, read("Orders")), ["upper"]);
    let names = machine.disk.list("/a").unwrap();
    assert_eq!(names.iter().filter(|it| it.to_lowercase().contains("orders")).count(), 1);
}
