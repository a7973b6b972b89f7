//! A change costs its subscribers what it changed, and many changes share an entry.

use std::collections::BTreeSet;

use ottla_controller::{Delta, IsrChange, PartitionUpdates, TopicDelta, TopicId};
use ottla_ids::NodeId;

use crate::{Cluster, nodes, topic};

/// Has the leader of the partition drop every follower from its ISR.
fn shrink(cluster: &Cluster, topic: TopicId, index: usize) -> (NodeId, PartitionUpdates) {
    let partition = &cluster.image.topic_by_id(topic).unwrap().partitions()[index];
    let leader = partition.leader().unwrap();
    let change = IsrChange {
        topic,
        index,
        leader_epoch: partition.leader_epoch(),
        partition_epoch: partition.partition_epoch(),
        isr: vec![(leader, Default::default())],
    };
    (leader, PartitionUpdates { isr_changes: vec![change], ..Default::default() })
}

fn update(cluster: &mut Cluster, batch: &[(NodeId, PartitionUpdates)]) {
    cluster.run(|image| {
        let epoch = |node| image.broker(node).unwrap().epoch();
        image.update_partitions(batch.iter().map(|(node, updates)| (*node, epoch(*node), updates)))
    });
}

#[test]
fn isr_changes_name_their_partitions_and_share_the_others_with_the_last_image() {
    let mut cluster = Cluster::with_brokers(3);
    let id = cluster.create(topic("t", 100, 3)).unwrap().id;
    let (before, batch) = (cluster.image.clone(), [7, 8].map(|index| shrink(&cluster, id, index)));
    cluster.delta = Delta::default();

    update(&mut cluster, &batch);

    let changed = TopicDelta::Partitions(BTreeSet::from([7, 8]));
    assert_eq!(Vec::from_iter(cluster.delta.topics()), [(id, &changed)]);
    assert!(!cluster.delta.has_broker_changes());
    let [old, new] = [&before, &cluster.image].map(|it| it.topic("t").unwrap().partitions());
    let copied = (0..100).filter(|&index| !std::ptr::eq(&old[index], &new[index]));
    assert_eq!(Vec::from_iter(copied), [7, 8]);
    assert_eq!((new[7].isr().len(), new[8].isr().len()), (1, 1));
}

#[test]
fn a_whole_topic_absorbs_changes_of_its_partitions_in_either_order() {
    let part = || TopicDelta::Partitions(BTreeSet::from([1]));
    for changes in [[part(), TopicDelta::Whole], [TopicDelta::Whole, part()]] {
        let mut delta = Delta::default();
        changes.into_iter().for_each(|change| delta.add(TopicId::ZERO, change));
        assert_eq!(Vec::from_iter(delta.topics()), [(TopicId::ZERO, &TopicDelta::Whole)]);
    }
}

#[test]
fn an_update_in_a_batch_is_judged_by_what_those_before_it_did() {
    let mut cluster = Cluster::with_brokers(3);
    let id = cluster.create(crate::assigned("t", &[(0, &[1, 2, 3])])).unwrap().id;
    let outdated = shrink(&cluster, id, 0);
    let abandoned = PartitionUpdates { abandoned: vec![(id, 0)], ..Default::default() };

    update(&mut cluster, &[(NodeId::new(2), abandoned), outdated]);

    assert_eq!(cluster.image.topic("t").unwrap().partitions()[0].isr(), nodes(&[1, 3]));
}
