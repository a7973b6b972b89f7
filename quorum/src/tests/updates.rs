//! Partition updates, which the leader decides.

use futures_util::future::join_all;
use ottla_controller::PartitionUpdates;

use super::*;
use crate::calls::UpdatePartitions;
use crate::partition_updates::Sequences;

fn abandon(number: u8) -> PartitionUpdates {
    PartitionUpdates { abandoned: vec![(topic_id(number), 0)], ..Default::default() }
}

#[test]
fn updates_that_wait_together_share_one_entry() {
    run(async {
        let quorum = start(&SimDisk::new(0), SIZES).await.unwrap();
        let epoch = join(&quorum).await.unwrap();
        for number in 0..20 {
            create(&quorum, number).await.unwrap();
        }
        let before = quorum.position();

        let sent = join_all((0..20).map(|it| quorum.update_partitions(epoch, abandon(it)))).await;

        assert!(sent.iter().all(Result::is_ok));
        assert!(quorum.image().topics().all(|topic| topic.partitions()[0].offline() == [NODE]));
        assert_eq!(quorum.position(), before + 1);
    });
}

#[test]
fn an_update_that_was_overtaken_or_is_of_another_term_is_dropped() {
    let image = run(start_registered(&SimDisk::new(0), SIZES)).image();
    let mut sequences = Sequences::default();
    let mut admit = |epoch, term, sequence| {
        let (epoch, updates) = (BrokerEpoch::new(epoch), abandon(0));
        sequences.admit(&UpdatePartitions { node: NODE, epoch, term, sequence, updates }, 7, &image)
    };

    assert!(admit(1, 7, 5));
    assert!(!admit(1, 7, 4) && !admit(1, 7, 5) && !admit(1, 6, 9));
    assert!(admit(1, 7, 6) && admit(2, 7, 1));
    assert!(!admit(1, 7, 99));
}
