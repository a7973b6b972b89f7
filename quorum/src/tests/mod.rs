//! The real quorum on a simulated disk, under a paused clock.

mod commands;
mod crashes;
mod damage;
mod format;
mod recovery;
mod remains;
mod repair;
mod suites;
mod updates;
mod upgrade;

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_controller::{
    Endpoint, Image, Layout, NewTopic, Registration, Release, TopicError, TopicRef,
};
use ottla_ids::{BrokerEpoch, ClusterId, DirectoryId, NodeId, TopicId};
use ottla_network::Host;
use ottla_peer::{Peers, PeersOptions, Security, Versions};
use ottla_storage::{Folder, SimDisk};
use std::ops::Range;
use std::sync::Arc;

use super::contents::Contents;
use super::engine::Voter;
use super::files::Files;
use super::options::{SIZES, Sizes};
use super::quorum::QUEUE_LEN;
use super::*;

const PATH: &str = "/data";
const NODE: NodeId = NodeId::new(1);
const DIRECTORY: DirectoryId = DirectoryId::from_bytes([0xd1; 16]);
const VOTER: Voter = Voter { node: NODE, directory: DIRECTORY };
const CLUSTER: ClusterId = ClusterId::from_bytes([0xc1; 16]);

const LIVENESS: Liveness = Liveness {
    heartbeat_interval: Duration::from_millis(500),
    session_timeout: Duration::from_secs(3),
    controller_timeout: Duration::from_secs(1),
    rebalance_interval: None,
};

/// So small that a few commands go through rolls, snapshots and purges.
const TINY: Sizes =
    Sizes { max_entry_bytes: 300, segment_bytes: 400, snapshot_after_bytes: 500, entries_kept: 2 };

/// Runs `test` on a runtime of its own, and ends its tasks afterwards as a crash would.
fn run<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let in_time = async { tokio::time::timeout(Duration::from_secs(1_000_000), test).await };
    runtime.block_on(in_time).expect("every task is waiting for another")
}

/// The seed decides how long the pool takes over each job, and so the order of events.
fn options(disk: &SimDisk, seed: u64) -> Result<QuorumOptions, QuorumError> {
    let alone = PeersOptions {
        node: NODE,
        directory: DIRECTORY,
        voters: BTreeMap::new(),
        security: Security::default(),
        versions: Versions::CURRENT,
    };
    Ok(QuorumOptions {
        data_dir: Folder::open(&disk.disk(), PATH)?,
        pool: Host::simulated(seed).pool("quorum", 2, 8).unwrap(),
        node: NODE,
        directory: DIRECTORY,
        cluster: CLUSTER,
        max_partitions: 1000,
        host: Host::simulated(seed),
        peers: Peers::new(Host::simulated(seed), alone),
        release: Release::current(),
        liveness: LIVENESS,
        scrub_interval: None,
        lane: None,
    })
}

async fn start(disk: &SimDisk, sizes: Sizes) -> Result<Quorum, QuorumError> {
    Quorum::start_with(options(disk, 0)?, sizes).await
}

async fn start_registered(disk: &SimDisk, sizes: Sizes) -> Quorum {
    let quorum = start(disk, sizes).await.unwrap();
    join(&quorum).await.unwrap();
    quorum
}

async fn join(quorum: &Quorum) -> Result<BrokerEpoch, QuorumError> {
    let epoch = quorum.register(registration(), None).await?;
    quorum.submit(move |image| image.unfence_broker(NODE, epoch)).await.map(|_| epoch)
}

fn open_files(disk: &SimDisk) -> Files {
    let data_dir = Folder::open(&disk.disk(), PATH).unwrap();
    Files::open(data_dir, VOTER, SIZES.segment_bytes, true).unwrap()
}

fn change_files(disk: &SimDisk, change: impl FnOnce(&mut Contents)) {
    let mut files = open_files(disk);
    let mut contents = files.contents().clone();
    change(&mut contents);
    files.write(&contents).unwrap();
}

fn registration() -> Registration {
    let endpoints = vec![Endpoint::new("PLAINTEXT", "localhost", 9092)];
    Registration {
        node: NODE,
        rack: None,
        endpoints,
        directories: vec![DIRECTORY],
        cluster_endpoint: None,
        clean_epoch: None,
        min_isr: 1,
        unclean_election: false,
    }
}

fn topic_id(number: u8) -> TopicId {
    TopicId::from_bytes([number; 16])
}

fn new_topic(number: u8) -> (TopicId, NewTopic) {
    let layout = Layout::Counts { partitions: 2, replication_factor: 1 };
    (topic_id(number), NewTopic { name: format!("t{number}"), layout, settings: BTreeMap::new() })
}

async fn create(quorum: &Quorum, number: u8) -> Result<(), QuorumError> {
    quorum.create_topics(vec![new_topic(number)], false).await?.remove(0).unwrap();
    Ok(())
}

async fn delete(quorum: &Quorum, number: u8) -> Result<(), QuorumError> {
    quorum.delete_topics(vec![TopicRef::Id(topic_id(number))]).await?.remove(0).unwrap();
    Ok(())
}

/// Lets snapshots and purges that are under way finish.
async fn settle() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

/// A disk with a snapshot and entries after it, and the image that they hold.
fn used_disk() -> (SimDisk, Arc<Image>) {
    let disk = SimDisk::new(0);
    let image = run(async {
        let quorum = start_registered(&disk, TINY).await;
        for number in 0..4 {
            create(&quorum, number).await.unwrap();
            settle().await;
        }
        quorum.shutdown().await;
        quorum.image()
    });
    disk.kill();
    (disk, image)
}

/// The path of the newest segment of the log `name`.
fn segment(disk: &SimDisk, name: &str) -> String {
    let files = disk.list(format!("{PATH}/{name}")).unwrap();
    format!("{PATH}/{name}/{}", files.iter().rfind(|it| it.ends_with(".log")).unwrap())
}

/// Flips two bits at the end of a file, on the platter: one more than a checksum can correct.
fn rot(disk: &SimDisk, path: &str) {
    let len = disk.read(path).unwrap().len() as u64;
    [2, 6].into_iter().for_each(|back| disk.flip_bit(path, len - back, 3).unwrap());
}
