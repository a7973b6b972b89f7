//! Moving replicas between brokers.

use ottla_controller::{Image, Move, MoveLimits, TopicError};
use ottla_ids::NodeId;

use crate::{Cluster, broker, nodes, topic};

/// The replicas, those being added, and those being removed.
fn placement(cluster: &Cluster) -> [Vec<i32>; 3] {
    let it = cluster.partition();
    let numbers = |nodes: &[NodeId]| nodes.iter().map(|node| node.get()).collect();
    [it.replicas(), &Vec::from_iter(it.adding()), it.removing()].map(numbers)
}

#[test]
fn old_replicas_go_once_every_new_one_is_in_sync() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.reassign(Some(&[4, 5, 3])).unwrap();
    cluster.propose(&[1, 2, 3, 5]);
    assert_eq!(placement(&cluster), [vec![4, 5, 3, 1, 2], vec![4, 5], vec![1, 2]]);
    assert_eq!(cluster.state(), "1 / 1235 / - / -");

    cluster.propose(&[1, 2, 3, 4, 5]);
    assert_eq!(placement(&cluster), [vec![4, 5, 3], vec![], vec![]]);
    assert_eq!(cluster.state(), "4 / 345 / - / -");
    assert!(!cluster.partition().is_reassigning());
}

#[test]
fn a_new_order_takes_effect_at_once_and_keeps_the_leader() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.reassign(Some(&[3, 2, 1])).unwrap();
    assert_eq!(cluster.partition().replicas(), nodes(&[3, 2, 1]));
    assert_eq!(cluster.state(), "1 / 123 / - / -");
    assert!(!cluster.partition().is_reassigning());
    assert_eq!(cluster.partition().leader_epoch().get(), 0);
}

#[test]
fn no_move_takes_the_isr_below_its_minimum() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.propose(&[1, 3]);
    cluster.reassign(Some(&[1, 2])).unwrap();
    assert_eq!(placement(&cluster), [vec![1, 2, 3], vec![], vec![3]]);

    cluster.propose(&[1, 2, 3]);
    assert_eq!(cluster.state(), "1 / 12 / - / -");
    assert_eq!(cluster.partition().leader_epoch().get(), 1, "the leader must forget broker 3");
}

#[test]
fn moving_a_sole_replica_does_not_stall_its_writes() {
    let mut cluster = Cluster::with_partition(&[1]);
    cluster.reassign(Some(&[2])).unwrap();
    assert_eq!(cluster.partition().effective_min_isr(2), 1);
    cluster.propose(&[1, 2]);
    assert_eq!(cluster.state(), "2 / 2 / - / -");
}

#[test]
fn cancelling_restores_the_original_replicas_in_their_order() {
    let mut cluster = Cluster::with_partition(&[2, 1, 3]);
    let before = cluster.partition().clone();
    cluster.reassign(Some(&[3, 4, 1])).unwrap();
    cluster.reassign(Some(&[5, 1, 2])).unwrap();
    assert_eq!(placement(&cluster), [vec![5, 1, 2, 3], vec![5], vec![3]]);

    cluster.reassign(None).unwrap();
    assert_eq!(cluster.partition().replicas(), before.replicas());
    assert!(matches!(cluster.reassign(None), Err(TopicError::NoReassignment(_))));
}

#[test]
fn cancelling_keeps_a_new_replica_for_as_long_as_records_depend_on_it() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.reassign(Some(&[3, 4])).unwrap();
    cluster.propose(&[1, 3]);
    cluster.reassign(None).unwrap();
    assert_eq!(placement(&cluster), [vec![1, 2, 3], vec![], vec![3]]);

    cluster.propose(&[1, 2, 3]);
    assert_eq!(placement(&cluster), [vec![1, 2], vec![], vec![]]);
}

#[test]
fn an_impossible_target_is_refused() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.start(broker(6, &[]));
    for target in [&[][..], &[1, 1], &[1, 9], &[1, -1], &[1, 6]] {
        let refused = cluster.reassign(Some(target));
        assert!(matches!(refused, Err(TopicError::InvalidReplicaAssignment(_))), "{target:?}");
    }
    let limits = MoveLimits { max_partitions: 9, may_change_factor: false };
    let moves = [Move { topic: "t".to_owned(), index: 0, target: Some(nodes(&[1, 2, 3])) }];
    let refused = cluster.image.reassign(&moves, limits).reply.remove(0);
    assert!(matches!(refused, Err(TopicError::InvalidReplicationFactor(_))));
}

#[test]
fn the_moves_of_one_request_count_against_a_brokers_limit_together() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create(topic("t", 3, 1)).unwrap();
    cluster.start(broker(2, &[1]));
    let moves = [0, 1, 2].map(|index| Move { topic: "t".into(), index, target: Some(nodes(&[2])) });
    let limits = MoveLimits { max_partitions: 2, may_change_factor: true };
    let reply = cluster.run(|image| image.reassign(&moves, limits));
    assert!(matches!(reply[..], [Ok(()), Ok(()), Err(TopicError::PolicyViolation(_))]));
}

#[test]
fn a_broker_is_forgotten_only_when_empty_and_down_and_its_epoch_is_never_reused() {
    let mut cluster = Cluster::with_partition(&[1, 5]);
    let (node, epoch) = cluster.broker_at_epoch(5);
    let unregister = |cluster: &mut Cluster| cluster.run(|image| image.unregister_broker(node));
    assert!(unregister(&mut cluster).unwrap_err().to_string().contains("keeps 1 replicas"));
    cluster.reassign(Some(&[1])).unwrap();
    assert!(unregister(&mut cluster).unwrap_err().to_string().contains("is running"));
    cluster.fence(&[5]);
    unregister(&mut cluster).unwrap();
    assert!(matches!(unregister(&mut cluster), Err(TopicError::UnknownBroker(_))));

    let mut restored = Image::default();
    restored.restore(&cluster.image.snapshot(), &mut cluster.delta).unwrap();
    assert!(restored.register_broker(broker(5, &[1])).reply > epoch);
}
