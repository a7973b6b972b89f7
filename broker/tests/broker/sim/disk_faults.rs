//! A disk that is full, failing, damaged or cold.

use std::io;
use std::time::Duration;

use ottla_protocol::ErrorCode;

use super::{End, Machine, connect};
use crate::client::{FETCH, PRODUCE, batch, fetch_request, produce_request};

const STORAGE_ERROR: ErrorCode = ErrorCode::KAFKA_STORAGE_ERROR;

#[test]
fn a_full_disk_refuses_writes_but_serves_reads_and_deletions_and_then_resumes() {
    for reserve in ["0", "20000"] {
        let machine = Machine::new(0).set("log.disk.reserve.bytes", reserve);
        machine.disk.set_capacity(100_000);
        let disk = machine.disk.clone();
        let written = machine.run(End::PowerCut, async move {
            let (mut client, value) = (connect().await, "x".repeat(3000));
            for topic in ["ballast", "t"] {
                client.create(topic, 1, &[]).await.unwrap();
            }
            client.produce("ballast", 0, batch(&value.repeat(10))).await.unwrap();
            let mut written = 0;
            while client.produce("t", 0, batch(&value)).await == Ok(written) {
                written += 1;
            }
            assert_eq!(client.produce("t", 0, batch(&value)).await, Err(STORAGE_ERROR));
            assert_eq!(client.read_all("t", 0).await.unwrap().len(), written as usize);
            match reserve {
                "0" => disk.set_capacity(200_000),
                _ => assert_eq!(client.delete("ballast").await.unwrap(), ErrorCode::NONE),
            }
            assert_eq!(client.produce("t", 0, batch(&value)).await, Ok(written));
            written as usize + 1
        });
        let kept =
            machine.run(End::Kill, async { connect().await.read_all("t", 0).await.unwrap() });
        assert!(written > 10 && kept.len() == written, "reserve {reserve}");
    }
}

#[test]
fn the_reserve_stays_free_however_small_the_writes() {
    let machine = Machine::new(0).set("log.disk.reserve.bytes", "20000");
    machine.disk.set_capacity(40_000);
    machine.run(End::Kill, async {
        let mut client = connect().await;
        client.create("t", 1, &[]).await.unwrap();
        while client.produce("t", 0, batch("x")).await.is_ok() {}
        assert_eq!(client.create("u", 20, &[]).await.unwrap(), ErrorCode::NONE);
        assert_eq!(client.read_all("u", 19).await, Ok(vec![]));
    });
}

/// Writes "a" to each partition, and then "b" to `victim` with a sync that fails.
async fn fail_a_sync(disk: ottla_storage::SimDisk, victim: i32) -> io::Result<ErrorCode> {
    let mut client = connect().await;
    client.create("t", 2, &[]).await.unwrap();
    for partition in 0..2 {
        client.produce("t", partition, batch("a")).await.unwrap();
    }
    // The write comes first, and its sync next.
    disk.fail_at(disk.operations() + 1, io::Error::from_raw_os_error(5));
    client.send(PRODUCE, &produce_request("t", victim, -1, batch("b"))).await?;
    Ok(client.acknowledgement().await?.error_code)
}

#[test]
fn a_failed_sync_stops_a_node_that_has_no_other_directory() {
    let machine = Machine::new(0);
    let disk = machine.disk.clone();
    let (answer, health) = machine.try_run(End::Kill, async {
        let answer = fail_a_sync(disk, 0).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        answer
    });
    assert!(!matches!(answer.unwrap(), Ok(ErrorCode::NONE)));
    assert!(health.unwrap_err().to_string().contains("check the disk"));
    let kept = machine.run(End::Kill, async { connect().await.read_all("t", 0).await.unwrap() });
    assert_eq!(kept, ["a"]);
}

#[test]
fn a_failed_sync_takes_its_directory_offline_for_good_and_spares_the_others() {
    let fates = [0, 1].map(|victim| {
        let machine = Machine::new(0).set("log.dirs", "/a,/b");
        let disk = machine.disk.clone();
        let (_, health) = machine.try_run(End::Kill, async move {
            let answer = fail_a_sync(disk, victim).await;
            assert!(matches!(answer, Ok(STORAGE_ERROR) | Err(_)));
            tokio::time::sleep(Duration::from_secs(1)).await;
            let Ok(mut client) = super::try_connect().await else { return };
            assert_eq!(client.produce("t", victim, batch("c")).await, Err(STORAGE_ERROR));
            assert_eq!(client.read_all("t", victim).await, Err(STORAGE_ERROR));
            assert_eq!(client.describe("t", false).await.partitions[victim as usize].leader_id, -1);
            assert_eq!(client.produce("t", 1 - victim, batch("c")).await, Ok(1));
        });
        health.is_ok()
    });
    // One partition shares the directory of the metadata, without which the node cannot go on.
    assert_eq!(fates.iter().filter(|&&survived| survived).count(), 1);
}

#[test]
fn damage_to_acknowledged_records_cuts_nothing_and_the_partition_takes_writes() {
    // A journal would put the records back.
    let machine = Machine::new(0).set("log.journal.bytes", "0");
    machine.run(End::Kill, async {
        let mut client = connect().await;
        client.create("t", 2, &[]).await.unwrap();
        for (partition, value) in [(0, "a"), (0, "b"), (1, "c")] {
            client.produce("t", partition, batch(value)).await.unwrap();
        }
    });
    let flip = || machine.disk.flip_byte("/a/t-0/00000000000000000000.log", 65).unwrap();
    flip();
    machine.run(End::Stop, async {
        let mut client = connect().await;
        assert_eq!(client.produce("t", 0, batch("d")).await, Ok(2));
        assert!(client.read_all("t", 0).await.is_err());
        assert_eq!(client.read_all("t", 1).await.unwrap(), ["c"]);
    });
    flip();
    let kept = machine.run(End::Kill, async { connect().await.read_all("t", 0).await.unwrap() });
    assert_eq!(kept, ["a", "b", "d"]);
}

#[test]
fn cold_records_are_served_too() {
    let machine = Machine::new(0);
    let disk = machine.disk.clone();
    machine.run(End::Kill, async move {
        let mut client = connect().await;
        client
            .create("t", 1, &[("segment.index.bytes", "48"), ("index.interval.bytes", "0")])
            .await
            .unwrap();
        let values: Vec<String> = (0..20).map(|n| n.to_string()).collect();
        for value in &values {
            client.produce("t", 0, batch(value)).await.unwrap();
        }
        disk.drop_caches();
        assert_eq!(client.read_all("t", 0).await, Ok(values));
    });
}

#[test]
fn a_partition_that_could_not_be_made_appears_once_there_is_room() {
    let machine = Machine::new(0).set("log.disk.reserve.bytes", "0");
    machine.disk.set_capacity(10_000);
    let disk = machine.disk.clone();
    machine.run(End::Kill, async move {
        let mut client = connect().await;
        assert_eq!(client.create("t", 150, &[]).await.unwrap(), ErrorCode::NONE);
        let topic = client.describe("t", false).await;
        let offline = topic.partitions.iter().find(|partition| partition.leader_id == -1).unwrap();
        disk.set_capacity(1_000_000);
        tokio::time::sleep(Duration::from_secs(3)).await;
        client.send(FETCH, &fetch_request("t", offline.partition_index, 0, 0)).await.unwrap();
        assert_eq!(client.fetched().await.unwrap().error_code, ErrorCode::NONE);
    });
}
