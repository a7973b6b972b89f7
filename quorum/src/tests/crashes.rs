use std::collections::BTreeSet;
use std::io;

use ottla_storage::Log;

use super::*;
use crate::engine::{Records, Snapshot, SnapshotMeta, Vote};
use crate::files::SNAPSHOT;

/// All that the quorum has told its callers, over every life of the node.
#[derive(Default)]
struct Told {
    present: BTreeSet<TopicId>,
    deleted: BTreeSet<TopicId>,
    broker_epoch: BrokerEpoch,
    next_producer_id: i64,
    position: u64,
}

impl Told {
    /// One life of a node, which goes on until its disk fails. It creates `topics`.
    async fn live(
        &mut self,
        disk: &SimDisk,
        seed: u64,
        topics: Range<u8>,
    ) -> Result<(), QuorumError> {
        let quorum = Quorum::start_with(options(disk, seed)?, TINY).await?;
        self.check(&quorum);
        let outcome = self.work(&quorum, topics).await;
        // What was published may have been acted on, even if nobody was answered.
        self.position = quorum.position();
        quorum.shutdown().await;
        outcome?;
        match quorum.failed().await {
            QuorumError::Stopped => Ok(()),
            failure => Err(failure),
        }
    }

    async fn work(&mut self, quorum: &Quorum, topics: Range<u8>) -> Result<(), QuorumError> {
        let epoch = join(quorum).await?;
        assert!(epoch > self.broker_epoch, "broker epoch {epoch} was issued twice");
        self.broker_epoch = epoch;
        let first = topics.start;
        for number in topics {
            create(quorum, number).await?;
            self.present.insert(topic_id(number));
            let block = quorum.allocate_producer_ids().await?;
            assert!(block.start >= self.next_producer_id, "{block:?} was issued twice");
            self.next_producer_id = block.end;
        }
        self.present.remove(&topic_id(first));
        delete(quorum, first).await?;
        self.deleted.insert(topic_id(first));
        Ok(())
    }

    fn check(&self, quorum: &Quorum) {
        let found: BTreeSet<_> = quorum.image().topics().map(|topic| topic.id()).collect();
        assert!(found.is_superset(&self.present), "a topic was lost");
        assert!(found.is_disjoint(&self.deleted), "a deleted topic is back");
        assert!(quorum.position() >= self.position, "the image went back");
    }
}

/// Founds a cluster, stops it and runs it again, with `fault` set at each operation in turn. Then
/// `crash` strikes, and the node must come back with all that it had told.
fn at_every_operation(fault: impl Fn(&SimDisk, u64), crash: impl Fn(&SimDisk)) {
    let undisturbed = SimDisk::new(0);
    run(Told::default().live(&undisturbed, 0, 10..12)).unwrap();
    assert!(first_index(&undisturbed) > 0, "a life must be long enough to reach a purge");

    for operation in 0.. {
        let (disk, mut told) = (SimDisk::new(operation), Told::default());
        fault(&disk, operation);
        let outcome = run(async {
            told.live(&disk, operation, 10..12).await?;
            told.live(&disk, operation, 20..21).await
        });
        if disk.operations() <= operation {
            return outcome.unwrap();
        }
        assert!(matches!(outcome, Ok(()) | Err(QuorumError::Storage(_))), "{outcome:?}");
        crash(&disk);
        let recovery = run(told.live(&disk, operation, 30..31));
        recovery.unwrap_or_else(|error| panic!("after a fault at operation {operation}: {error}"));
    }
}

fn first_index(disk: &SimDisk) -> i64 {
    disk.kill();
    let data_dir = Folder::open(&disk.disk(), PATH).unwrap();
    Log::options().open_in(&data_dir, METADATA_LOG, 0).unwrap().start_offset().get()
}

#[test]
fn a_power_cut_at_every_operation_loses_nothing_that_was_answered() {
    at_every_operation(SimDisk::cut_power_at, SimDisk::power_cut);
}

#[test]
fn a_kill_at_every_operation_and_a_power_cut_after_recovery_lose_nothing() {
    at_every_operation(SimDisk::cut_power_at, |disk| {
        disk.kill();
        let recovered = run(start(disk, TINY)).unwrap().image();
        disk.power_cut();
        assert_eq!(run(start(disk, TINY)).unwrap().image(), recovered);
        disk.power_cut();
    });
}

#[test]
fn an_io_error_at_every_operation_loses_nothing_that_was_answered() {
    let fail = |disk: &SimDisk, operation| disk.fail_at(operation, io::ErrorKind::Other);
    at_every_operation(fail, SimDisk::power_cut);
}

#[test]
fn a_vote_survives_a_power_cut() {
    let disk = SimDisk::new(0);
    let vote = Some(Vote::new(7, Voter::from(2)));
    change_files(&disk, |contents| contents.state.vote = vote);

    disk.power_cut();

    assert_eq!(open_files(&disk).contents().state.vote, vote);
}

#[test]
fn a_purge_that_was_cut_short_is_finished() {
    let source = SimDisk::new(0);
    run(start_registered(&source, SIZES));
    let mut purged = open_files(&source).contents().clone();
    let last = purged.last();
    let meta = SnapshotMeta { last_log_id: last, ..SnapshotMeta::default() };
    purged.snapshot = Some(Arc::new(Snapshot { meta, snapshot: Records::encode(&[]) }));
    purged.purge(last);
    for cut in 0.. {
        let disk = source.backup(cut);
        let mut files = open_files(&disk);
        disk.cut_power_at(disk.operations() + cut);
        let is_done = files.write(&purged).is_ok();
        disk.power_cut();

        let mut files = open_files(&disk);
        assert_eq!((files.contents().last(), files.contents().state.loss.is_any()), (last, false));
        files.write(&purged).unwrap();
        assert!(first_index(&disk) > 0);
        assert_eq!(*open_files(&disk).contents(), purged);
        if is_done {
            break;
        }
    }
}

#[test]
fn a_storage_error_stops_the_quorum_for_good_and_says_why() {
    let disk = SimDisk::new(0);
    run(async {
        let quorum = start_registered(&disk, SIZES).await;
        disk.fail_at(disk.operations(), io::Error::other("the cable is loose"));

        let errors = [
            create(&quorum, 1).await.unwrap_err(),
            quorum.failed().await,
            create(&quorum, 2).await.unwrap_err(),
        ];

        assert!(
            errors.iter().all(|it| it.to_string().contains("the cable is loose")),
            "{errors:?}"
        );
        assert_eq!(quorum.image().topics().len(), 0);
        assert!(quorum.next_change().await.is_none());
    });
}

#[test]
fn a_restart_after_a_snapshot_has_the_same_image_and_reports_every_topic() {
    let disk = SimDisk::new(0);
    let (image, position) = run(async {
        let quorum = start_registered(&disk, TINY).await;
        for number in 0..20 {
            create(&quorum, number).await.unwrap();
        }
        settle().await;
        (quorum.image(), quorum.position())
    });
    assert!(first_index(&disk) > 10);
    assert!(Folder::open(&disk.disk(), PATH).unwrap().has_file(SNAPSHOT.name).unwrap());

    let change = run(async { start(&disk, TINY).await.unwrap().next_change().await.unwrap() });

    assert_eq!((change.image, change.position), (image, position));
    assert!(change.delta.topics().map(|(id, _)| id).eq((0..20).map(topic_id)));
}

#[test]
fn the_files_stay_small_however_long_the_history() {
    let disk = SimDisk::new(0);
    // Five hundred entries would take ten times as much.
    disk.set_capacity(4000);
    for _ in 0..100 {
        run(async {
            let quorum = start_registered(&disk, TINY).await;
            for _ in 0..4 {
                quorum.allocate_producer_ids().await.unwrap();
            }
            settle().await;
        });
        disk.kill();
    }
    assert!(first_index(&disk) > 490);
}

#[test]
fn a_seed_replays_exactly() {
    let digest = |seed| {
        let (disk, mut told) = (SimDisk::new(0), Told::default());
        for first in [10, 20, 30] {
            run(told.live(&disk, seed, first..first + 2)).unwrap();
        }
        disk.digest()
    };
    let digests: Vec<_> = (0..10).map(digest).collect();
    assert_eq!(digests, (0..10).map(digest).collect::<Vec<_>>());
    assert!(digests.iter().any(|&other| other != digests[0]), "the seed changes nothing");
}
