use ottla_controller::{
    ClusterId, DecodeError, Delta, FormatLevel, Image, Record, Release, UpgradeError,
};
use ottla_ids::NodeId;

use crate::{Cluster, broker, decode};

fn next_release() -> Release {
    Release { version: "next".into(), levels: FormatLevel::CURRENT..=FormatLevel::NEXT }
}

impl Cluster {
    fn restart_on(&mut self, node: i32, release: &Release) {
        self.start(broker(node, &[1]));
        self.run(|image| image.report_release(NodeId::new(node), release));
    }

    fn finalize(&mut self) -> Result<(), UpgradeError> {
        self.run(|image| image.finalize_upgrade(FormatLevel::NEXT))
    }
}

#[test]
fn the_level_rises_only_when_every_node_is_up_on_a_release_that_has_it() {
    let mut cluster = Cluster::with_brokers(2);
    let (second, release) = (NodeId::new(2), Release::current());
    cluster.restart_on(1, &next_release());
    cluster.restart_on(2, &next_release());
    cluster.restart_on(2, &release);
    assert_eq!(cluster.finalize(), Err(UpgradeError::Unsupported { node: second, release }));

    cluster.restart_on(2, &next_release());
    cluster.fence(&[2]);
    assert_eq!(cluster.finalize(), Err(UpgradeError::NodeIsDown(second)));
    assert_eq!(cluster.image.format_level(), FormatLevel::CURRENT);

    cluster.unfence(2);
    assert_eq!((cluster.finalize(), cluster.image.format_level()), (Ok(()), FormatLevel::NEXT));
    assert!(cluster.image.finalize_upgrade(FormatLevel::NEXT).records.is_empty());
    let lowered = cluster.run(|image| image.finalize_upgrade(FormatLevel::CURRENT));
    assert_eq!(lowered, Err(UpgradeError::Downgrade(FormatLevel::NEXT)));
}

#[test]
fn the_earlier_release_reads_everything_until_the_upgrade_is_finalized() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.restart_on(1, &next_release());
    assert!(!cluster.run(Image::count_ping));
    let before = cluster.image.clone();
    decode(&Record::encode_all(&cluster.log)).unwrap();
    decode(&Record::encode_all(&before.snapshot())).unwrap();

    cluster.finalize().unwrap();
    for records in [cluster.log.clone(), cluster.image.snapshot()] {
        let refused = decode(&Record::encode_all(&records));
        assert!(matches!(refused, Err(DecodeError::NewerFormat { .. })), "{refused:?}");
    }

    let newer = cluster.image.count_ping().records;
    let early = before.clone().replay(&newer, &mut Delta::default()).unwrap_err();
    assert!(early.to_string().contains("needs format level 3"), "{early}");
    assert!(cluster.run(Image::count_ping));
    let mut restored = Image::default();
    restored.restore(&cluster.image.snapshot(), &mut Delta::default()).unwrap();
    assert_eq!(restored, cluster.image);
}

#[test]
fn a_cluster_of_0_1_is_migrated_once_by_a_record_that_0_1_refuses() {
    let mut cluster = Cluster { image: Image::default(), ..Cluster::with_brokers(0) };
    cluster.run(|image| image.found_cluster(ClusterId::ZERO, FormatLevel::FIRST));
    cluster.start(broker(1, &[1]));
    assert_eq!(cluster.image.release_of(NodeId::new(1)).version, "0.1.0");
    cluster.log.clear();

    assert!(cluster.run(Image::migrate_first_level));
    assert!(!cluster.run(Image::migrate_first_level));

    assert_eq!((cluster.log.len(), cluster.image.format_level()), (1, FormatLevel::FIRST_ROLLING));
    assert!(Record::decode_all(&Record::encode_all(&cluster.log), FormatLevel::FIRST).is_err());
}
