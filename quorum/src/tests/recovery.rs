//! Recovering a lone node whose metadata is damaged. The broker's tests have the clusters.

use super::*;

async fn plan(disk: &SimDisk) -> Result<Recovery, RecoveryError> {
    let QuorumOptions { data_dir, pool, node, directory, release, host, peers, .. } =
        options(disk, 0)?;
    let lost = Vec::new();
    Recovery::plan(RecoveryOptions { data_dir, pool, node, directory, release, host, peers, lost })
        .await
}

/// Its last entry, which is damaged, gave out the epoch and the producer ids that are returned.
fn damaged_disk() -> (SimDisk, BrokerEpoch, Range<i64>) {
    let (disk, _) = used_disk();
    let (epoch, block) = run(async {
        let quorum = start(&disk, SIZES).await.unwrap();
        (join(&quorum).await.unwrap(), quorum.allocate_producer_ids().await.unwrap())
    });
    disk.kill();
    rot(&disk, &segment(&disk, METADATA_LOG));
    disk.drop_caches();
    (disk, epoch, block)
}

#[test]
fn a_recovery_keeps_what_is_whole_and_gives_out_no_id_again_wherever_it_is_cut_short() {
    let (source, epoch, block) = damaged_disk();
    let damaged = source.read(segment(&source, METADATA_LOG)).unwrap();
    for cut in 0.. {
        let disk = source.backup(cut);
        let is_done = run(async {
            let recovery = plan(&disk).await.unwrap();
            assert_eq!((recovery.outline().topics, recovery.outline().damage.len()), (4, 1));
            disk.cut_power_at(disk.operations() + cut);
            recovery.carry_out().await.is_ok()
        });
        disk.power_cut();

        run(async {
            let again = plan(&disk).await.unwrap();
            assert!(again.outline().is_done || !is_done);
            again.carry_out().await.unwrap();
            let quorum = start(&disk, TINY).await.unwrap();
            assert_eq!(quorum.image().topics().len(), 4);
            assert!(join(&quorum).await.unwrap() > epoch);
            assert!(quorum.allocate_producer_ids().await.unwrap().start >= block.end);
        });
        assert_eq!(disk.read(segment(&disk, "__cluster_metadata.old")).unwrap(), damaged);
        if is_done {
            break;
        }
    }
}

#[test]
fn a_whole_or_an_empty_node_is_not_recovered() {
    assert!(matches!(run(plan(&used_disk().0)), Err(RecoveryError::MajorityLeft)));
    assert!(matches!(run(plan(&SimDisk::new(0))), Err(RecoveryError::NoMetadata(_))));
}
