//! One node through the releases.

use openraft::EntryPayload;
use ottla_controller::{Delta, FormatLevel, Record};

use super::*;
use crate::engine::{Entry, Membership, Records, Vote};

async fn start_as(disk: &SimDisk, release: Release) -> Result<Quorum, QuorumError> {
    let quorum = Quorum::start_with(QuorumOptions { release, ..options(disk, 0)? }, TINY).await?;
    join(&quorum).await.map(|_| quorum)
}

/// The files of a lone node of 0.1 with the topics `t0` to `t2`. All its records have level 1.
fn disk_of_0_1() -> SimDisk {
    let (disk, me) = (SimDisk::new(0), Voter { node: NODE, directory: DIRECTORY });
    let mut image = Image::default();
    let mut commit = |decide: &dyn Fn(&Image) -> Vec<Record>| {
        let records = decide(&image);
        image.replay(&records, &mut Delta::default()).unwrap();
        let records = Records::encode(&records);
        Record::decode_all(&records.0, FormatLevel::FIRST).unwrap();
        EntryPayload::Normal(records)
    };
    let payloads = [
        EntryPayload::Membership(Membership::new_with_defaults(vec![[me].into()], [])),
        commit(&|image| image.found_cluster(CLUSTER, FormatLevel::FIRST).records),
        commit(&|image| image.register_broker(registration()).records),
        commit(&|image| image.unfence_broker(NODE, BrokerEpoch::new(1)).records),
        commit(&|image| image.create_topics(&[0, 1, 2].map(new_topic), 99).records),
    ];
    let id = |index| crate::engine::LogId::new_term_index(1, index);
    let entries = Vec::from_iter(
        (0..).zip(payloads).map(|(index, payload)| Entry { log_id: id(index), payload }),
    );
    change_files(&disk, |contents| {
        contents.append(entries);
        contents.state.vote = Some(Vote::new_committed(1, me));
        contents.state.committed = Some(id(4));
    });
    disk
}

#[test]
fn a_power_cut_at_any_step_of_the_migration_from_0_1_loses_nothing() {
    for operation in 0.. {
        let disk = disk_of_0_1();
        disk.cut_power_at(disk.operations() + operation);
        let is_done = run(start_as(&disk, Release::current())).is_ok();
        disk.power_cut();

        let image = run(start_as(&disk, Release::current())).unwrap().image();

        assert_eq!((image.topics().len(), image.format_level()), (3, FormatLevel::FIRST_ROLLING));
        assert_eq!(image.release_of(NODE), Release::current());
        if is_done {
            assert!(operation > 10, "only {operation} operations were tried");
            break;
        }
    }
}

#[test]
fn a_node_goes_back_a_release_until_the_upgrade_is_finalized() {
    let (disk, next) = (SimDisk::new(0), Build::next().release);
    let life = |release: &Release, finalizes| {
        let outcome = run(async {
            let quorum = start_as(&disk, release.clone()).await?;
            if finalizes {
                quorum.submit(|image| image.finalize_upgrade(FormatLevel::NEXT)).await?.unwrap();
            }
            quorum.submit(Image::count_ping).await
        });
        disk.kill();
        outcome.map_err(|error| error.to_string())
    };
    let too_new = Release { levels: FormatLevel::NEXT..=FormatLevel::NEXT, ..next.clone() };

    assert_eq!(life(&Release::current(), false), Ok(false));
    assert!(life(&too_new, false).unwrap_err().contains("upgrade finalize"));
    assert_eq!(life(&next, false), Ok(false));
    assert_eq!(life(&Release::current(), false), Ok(false));
    assert_eq!(life(&next, true), Ok(true));
    assert!(life(&Release::current(), false).unwrap_err().contains("run a newer release"));
    assert_eq!(life(&too_new, false), Ok(true));
}
