//! Damage in each file of a node that is down.

use futures_util::future::join_all;
use ottla_protocol::describe_health::DescribeHealthRequest;

use super::*;

const PARTITIONS: i32 = 3;
const VOTERS: &str = "0@n0:9093,1@n1:9093,2@n2:9093";
/// A segment rolls after a few batches, each of which is indexed.
const SMALL_SEGMENTS: &[(&str, &str)] =
    &[("segment.index.bytes", "72"), ("index.interval.bytes", "0"), ("retention.ms", "-1")];
/// The ends of the files' names. A name that several files have stands for the first and the last.
const FILES: [&str; 14] = [
    ".log",
    ".index",
    ".timeindex",
    ".producers",
    "ottla.state",
    "ottla.synced",
    "+journal-0",
    "identity",
    "identity.spare",
    "scrub-progress",
    "clean-shutdown",
    "clean-shutdown.logs",
    "trusted-time",
    "broker-epoch",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    OneBit,
    /// A bit in each of many bytes, which no checksum can correct.
    ManyBits,
    BadSector,
}

/// Writes to all partitions at once, so that the journal is used.
#[derive(Default)]
struct Load {
    written: Vec<String>,
}

impl Load {
    async fn write(&mut self, rounds: usize) {
        for _ in 0..rounds {
            let (sequence, value) = (self.written.len(), format!("value {}", self.written.len()));
            let write = async |index| {
                eventually(async || {
                    let Some(mut leader) = leader_of(index).await else { return false };
                    let written = leader.produce("t", index, sequenced(0, sequence as i32, &value));
                    written.await.map(|offset| assert_eq!(offset, sequence as i64)).is_ok()
                })
                .await;
            };
            join_all((0..PARTITIONS).map(write)).await;
            self.written.push(value);
        }
    }

    async fn is_readable(&self) -> bool {
        for index in 0..PARTITIONS {
            let Some(mut leader) = leader_of(index).await else { return false };
            match leader.read_all("t", index).await {
                Ok(values) if values == self.written => {}
                Ok(values) if !self.written.starts_with(&values) => panic!("read {values:?}"),
                _ => return false,
            }
        }
        true
    }
}

async fn leader_of(index: i32) -> Option<Client> {
    let topic = connect(0).await.describe("t", false).await;
    Some(connect(usize::try_from(topic.partitions.get(index as usize)?.leader_id).ok()?).await)
}

async fn problems() -> Vec<String> {
    let reply = connect(0).await.call(0, &DescribeHealthRequest {}).await.unwrap();
    reply.problems.iter().map(|it| it.cause.to_string()).collect()
}

fn with_nodes(nodes: usize, script: impl AsyncFnOnce(&Fleet) + 'static) {
    let alone = || Config::builder().node_id(0).data_dir("/a").listen("0.0.0.0:9092");
    let config = |node| {
        let builder = if nodes == 1 { alone().advertise("n0:9092") } else { builder(node, VOTERS) };
        builder.set("log.scrub.interval.ms", "2000").build().unwrap()
    };
    simulate_nodes(0, (0..nodes).map(config).collect(), async move |fleet| {
        create(PARTITIONS, &[0, 1, 2][..nodes], SMALL_SEGMENTS).await;
        assert_eq!(connect(0).await.producer_id().await.unwrap(), Some(0));
        script(fleet).await;
    });
}

fn files(disk: &SimDisk, directory: &str, ending: &str) -> Vec<String> {
    let names = disk.list(directory).unwrap().into_iter().filter(|name| name.ends_with(ending));
    let paths = names.map(|name| format!("{directory}/{name}"));
    paths.filter(|path| !disk.read(path).unwrap().is_empty()).collect()
}

/// All the batches of each partition.
fn batches(disk: &SimDisk) -> Vec<Vec<u8>> {
    let segments = |index| files(disk, &format!("/a/t-{index}"), ".log");
    let read = |index| segments(index).iter().flat_map(|path| disk.read(path).unwrap()).collect();
    (0..PARTITIONS).map(read).collect()
}

/// Returns whether there was such a file.
fn damage(disk: &SimDisk, ending: &str, harm: Harm) -> bool {
    let mut paths = [files(disk, "/a", ending), files(disk, "/a/t-0", ending)].concat();
    paths.drain(paths.len().min(1)..paths.len().max(2) - 1).for_each(drop);
    for path in &paths {
        if harm == Harm::BadSector {
            disk.spoil_page(path, 0).unwrap();
            continue;
        }
        // The journal's first record lies at the start of a long file.
        let len = disk.read(path).unwrap().len().min(200) as u64;
        let bytes = if harm == Harm::OneBit { len / 2..len / 2 + 1 } else { len / 2..len };
        bytes.for_each(|position| disk.flip_byte(path, position).unwrap());
    }
    !paths.is_empty()
}

async fn take_down(fleet: &Fleet, node: usize, is_clean: bool) {
    if is_clean { fleet.stop(node).await } else { fleet.cut_power(node).await }
}

/// Leaves all records in their segments, below the synced point, and none in the journal.
async fn cut_all_power(fleet: &Fleet) {
    let before = [0, 1, 2].map(|node| fleet.disk(node).backup(0));
    join_all((0..3).map(|node| fleet.cut_power(node))).await;
    for (node, before) in before.iter().enumerate() {
        fleet.disk(node).restore(before, "/a/t-0").unwrap();
        drop(ottla_storage::Folder::open(&fleet.disk(node).disk(), "/a").unwrap());
    }
}

async fn wait_until_whole(fleet: &Fleet, load: &Load) {
    eventually(async || {
        let topic = connect(0).await.describe("t", false).await;
        topic.partitions.iter().all(|it| it.isr_nodes.len() == 3)
            && (1..3).all(|node| batches(fleet.disk(node)) == batches(fleet.disk(0)))
            && problems().await.is_empty()
            && load.is_readable().await
    })
    .await;
}

fn sweep_a_cluster(is_clean: bool, harm: Harm) {
    with_nodes(3, async move |fleet| {
        let mut load = Load::default();
        load.write(12).await;
        // So that it has the files of a clean stop.
        fleet.stop(1).await;
        fleet.start(1).await;
        for ending in FILES.into_iter().filter(|&it| it != "trusted-time") {
            eprintln!("damaging {ending}");
            wait_until_whole(fleet, &load).await;
            load.write(3).await;
            sleep(Duration::from_millis(1100)).await;
            take_down(fleet, 1, is_clean).await;
            assert!(damage(fleet.disk(1), ending, harm), "there is no {ending}");
            fleet.start(1).await;
        }
        wait_until_whole(fleet, &load).await;
    });
}

#[test]
fn a_node_that_stopped_cleanly_ends_up_whole_after_a_flipped_bit_in_any_file() {
    sweep_a_cluster(true, Harm::OneBit);
}

#[test]
fn a_node_that_stopped_cleanly_ends_up_whole_after_much_damage_to_any_file() {
    sweep_a_cluster(true, Harm::ManyBits);
}

#[test]
fn a_node_that_lost_power_ends_up_whole_after_a_flipped_bit_in_any_file() {
    sweep_a_cluster(false, Harm::OneBit);
}

#[test]
fn a_node_that_lost_power_ends_up_whole_after_much_damage_to_any_file() {
    sweep_a_cluster(false, Harm::ManyBits);
}

#[test]
fn a_node_that_lost_power_ends_up_whole_after_a_bad_sector_in_what_recovery_reads() {
    with_nodes(3, async |fleet| {
        let mut load = Load::default();
        for ending in [".log", "+journal-0", "ottla.state"] {
            eprintln!("damaging {ending}");
            load.write(3).await;
            wait_until_whole(fleet, &load).await;
            fleet.cut_power(1).await;
            let disk = fleet.disk(1);
            if ending == ".log" {
                // Or else the replay would write over the sector.
                drop(ottla_storage::Folder::open(&disk.disk(), "/a").unwrap());
            }
            assert!(damage(disk, ending, Harm::BadSector), "there is no {ending}");
            fleet.start(1).await;
            let has_mark = || disk.list("/a").unwrap().contains(&"+may-lack-records".to_owned());
            assert!(has_mark() || ending != "+journal-0");
            wait_until_whole(fleet, &load).await;
            eventually(async || !has_mark()).await;
        }
    });
}

#[test]
fn replicas_that_all_crash_and_are_each_damaged_elsewhere_lose_nothing() {
    with_nodes(3, async |fleet| {
        let mut load = Load::default();
        load.write(4).await;
        wait_until_whole(fleet, &load).await;
        cut_all_power(fleet).await;
        for node in 0..3 {
            let disk = fleet.disk(node);
            // As when none of its writes had reached the disk.
            disk.remove("/a/t-0/ottla.synced").unwrap();
            let path = &files(disk, "/a/t-0", ".log")[0];
            let batch_bytes = disk.read(path).unwrap().len() as u64 / 4;
            disk.flip_byte(path, (node as u64 + 2) * batch_bytes - 2).unwrap();
        }
        join_all((0..3).map(|node| fleet.start(node))).await;
        load.write(1).await;
        wait_until_whole(fleet, &load).await;
        // The last batch of node 2 was damaged, and every replica knows its retry.
        for down in 0..3 {
            fleet.stop(down).await;
            fleet.start(down).await;
            wait_until_whole(fleet, &load).await;
            let mut leader = leader_of(0).await.unwrap();
            assert_eq!(leader.produce("t", 0, sequenced(0, 3, "value 3")).await, Ok(3));
        }
    });
}

/// Each replica is damaged in another batch, and that of node `sick` in the producer's last.
fn assert_retry_is_stored_once(sick: usize) {
    with_nodes(3, async move |fleet| {
        let mut load = Load::default();
        load.write(4).await;
        wait_until_whole(fleet, &load).await;
        cut_all_power(fleet).await;
        for node in 0..3 {
            let (disk, damaged_batch) = (fleet.disk(node), 3 - (node + 3 - sick) as u64 % 3);
            let path = &files(disk, "/a/t-0", ".log")[0];
            let batch_bytes = disk.read(path).unwrap().len() as u64 / 4;
            disk.flip_byte(path, (damaged_batch + 1) * batch_bytes - 2).unwrap();
        }
        join_all((0..3).map(|node| fleet.start(node))).await;
        eventually(async || {
            let Some(mut leader) = leader_of(0).await else { return false };
            let retry = leader.produce("t", 0, sequenced(0, 3, "value 3")).await;
            retry.map(|offset| assert_eq!(offset, 3)).is_ok()
        })
        .await;
        wait_until_whole(fleet, &load).await;
    });
}

#[test]
fn a_retry_of_a_batch_that_recovery_could_not_read_is_stored_once() {
    // Any of them may be elected.
    (0..3).for_each(assert_retry_is_stored_once);
}

#[test]
fn an_idempotent_producer_does_not_wait_for_records_that_no_replica_has() {
    with_nodes(1, async |fleet| {
        let mut load = Load::default();
        load.write(4).await;
        let disk = fleet.disk(0);
        let before = disk.backup(0);
        fleet.cut_power(0).await;
        disk.restore(&before, "/a/t-0").unwrap();
        drop(ottla_storage::Folder::open(&disk.disk(), "/a").unwrap());
        let path = &files(disk, "/a/t-0", ".log")[0];
        disk.flip_byte(path, disk.read(path).unwrap().len() as u64 / 2 - 2).unwrap();
        fleet.start(0).await;
        load.write(1).await;
        eventually(async || problems().await.contains(&"records_lost".to_owned())).await;
    });
}

#[test]
fn a_node_with_no_room_to_replay_its_journal_waits_for_some_and_loses_nothing() {
    with_nodes(1, async |fleet| {
        // Only logs that wait for a sync together go through the journal.
        fleet.set_job_time(0, "dir", Duration::from_millis(20));
        let mut load = Load::default();
        load.write(4).await;
        let disk = fleet.disk(0);
        let lacks_room = |&seed: &u64| {
            let after_cut = disk.snapshot(seed);
            after_cut.set_capacity(after_cut.used_bytes());
            ottla_storage::Folder::open(&after_cut.disk(), "/a")
                .is_err_and(|error| error.kind() == ottla_storage::ErrorKind::Full)
        };
        let after_cut =
            disk.snapshot((0..100).find(lacks_room).expect("no cut shortens a segment"));
        fleet.cut_power(0).await;
        disk.restore(&after_cut, "/a").unwrap();
        disk.set_capacity(disk.used_bytes());

        fleet.launch(0);
        sleep(Duration::from_secs(5)).await;
        disk.set_capacity(u64::MAX);
        fleet.wait_until_up(0, true).await;
        eventually(async || load.is_readable().await).await;
    });
}

#[test]
fn damage_that_hides_where_leader_epochs_begin_is_healed() {
    with_nodes(3, async |fleet| {
        let mut load = Load::default();
        load.write(2).await;
        fleet.stop(0).await;
        fleet.start(0).await;
        wait_until_whole(fleet, &load).await;
        load.write(1).await;
        for _ in 0..2 {
            let leader = partition(0).await.unwrap().leader_id as usize;
            fleet.cut_power(leader).await;
            fleet.start(leader).await;
            wait_until_whole(fleet, &load).await;
        }
        load.write(1).await;
        wait_until_whole(fleet, &load).await;
        cut_all_power(fleet).await;
        // Offsets 1 to 3 are of three epochs, and are whole only on node 2.
        for disk in [0, 1].map(|node| fleet.disk(node)) {
            disk.remove("/a/t-0/ottla.state").unwrap();
            let path = &files(disk, "/a/t-0", ".log")[0];
            let len = disk.read(path).unwrap().len() as u64;
            (len / 4..len).for_each(|position| disk.flip_byte(path, position).unwrap());
        }
        join_all((0..3).map(|node| fleet.start(node))).await;
        wait_until_whole(fleet, &load).await;
        load.write(1).await;
        wait_until_whole(fleet, &load).await;
    });
}

#[test]
fn a_lone_node_starts_after_damage_to_any_file_and_serves_all_that_is_whole() {
    let cases = [true, false].into_iter().flat_map(|it| [(it, Harm::OneBit), (it, Harm::ManyBits)]);
    for ((is_clean, harm), ending) in cases.flat_map(|case| FILES.map(|ending| (case, ending))) {
        if ending.starts_with("clean-shutdown") {
            continue;
        }
        eprintln!("damaging {ending}: {harm:?}, is_clean {is_clean}");
        with_nodes(1, async move |fleet| {
            let mut load = Load::default();
            load.write(12).await;
            sleep(Duration::from_millis(1100)).await;
            load.write(2).await;
            take_down(fleet, 0, is_clean).await;
            assert!(damage(fleet.disk(0), ending, harm), "there is no {ending}");
            fleet.start(0).await;

            let mut client = connect(0).await;
            let mut lost = 0;
            for index in 0..PARTITIONS {
                assert_eq!(client.produce("t", index, batch("after")).await, Ok(14));
                // The scrubber and the scan have by then found all of it.
                sleep(Duration::from_secs(1)).await;
                let expected = load.written.iter().map(String::as_str).chain(["after"]);
                for (offset, value) in (0..).zip(expected) {
                    client.send(FETCH, &fetch_request("t", index, offset, 0)).await.unwrap();
                    match client.fetched().await.unwrap() {
                        fetched if fetched.error_code != ErrorCode::NONE => lost += 1,
                        fetched => assert_eq!(records(&fetched)[0], (offset, value.to_owned())),
                    }
                }
            }
            let may_lose = ending == ".log" || (ending == "+journal-0" && !is_clean);
            assert!(lost <= if may_lose { 4 } else { 0 }, "{lost} records are lost");
            let is_named = async || problems().await.contains(&"records_lost".to_owned());
            eventually(async || is_named().await == (lost > 0)).await;
        });
    }
}
