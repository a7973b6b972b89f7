//! Who leads and who is in the ISR when nodes have faults. See [`Cluster::state`] for the notation.

use ottla_controller::{DirectoryFault, Election, Fault, ReplicaFault, Scope, TopicError};
use ottla_ids::{NodeId, Offset};

use crate::partition::{MIN_ISR, UNCLEAN};
use crate::{Cluster, assigned, broker, directory, nodes, topic};

pub(crate) fn disk(cause: DirectoryFault) -> Fault {
    Fault::Directory { id: directory(1), cause, path: "/a".to_owned() }
}

impl Cluster {
    pub(crate) fn impair(&mut self, node: i32, faults: &[Fault]) {
        let changes = [(NodeId::new(node), faults.iter().cloned().collect())];
        self.run(|image| image.set_faults(&changes));
    }

    pub(crate) fn damage(&self, has_no_whole_copy: bool) -> Fault {
        let offsets = vec![(Offset::new(3), Offset::new(5))];
        let cause = ReplicaFault::Damaged { offsets, has_no_whole_copy };
        Fault::Replica { topic: self.id(), index: 0, cause }
    }
}

#[test]
fn a_sick_leader_is_replaced_and_returns_only_once_it_is_well() {
    use DirectoryFault::{Full, Hung, Slow, WriteErrors};
    let others = [Fault::StuckThread, Fault::StaleMetadata, Fault::Unreachable];
    for fault in [Full, Hung, Slow, WriteErrors].map(disk).into_iter().chain(others) {
        let mut cluster = Cluster::with_partition(&[1, 2, 3]);
        cluster.impair(1, &[fault]);
        assert_eq!(cluster.state(), "2 / 23 / - / -");
        cluster.propose(&[1, 2, 3]);
        assert_eq!(cluster.state(), "2 / 23 / - / -");

        cluster.impair(1, &[]);
        assert_eq!(cluster.state(), "2 / 23 / - / -");
        cluster.propose(&[1, 2, 3]);
        assert_eq!(cluster.run(|image| image.restore_preferred_leaders()), 1);
        assert_eq!(cluster.state(), "1 / 123 / - / -");
    }
}

#[test]
fn a_fault_never_takes_the_isr_below_its_minimum_and_the_replica_leaves_when_it_can_be_spared() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.fence(&[3]);
    cluster.impair(1, &[disk(DirectoryFault::Slow)]);
    assert_eq!(cluster.state(), "2 / 12 / - / -");
    assert_eq!(cluster.run(|image| image.restore_preferred_leaders()), 0);
    let refusal = cluster.elect(Election::Preferred).unwrap_err();
    assert!(matches!(refusal, TopicError::PreferredLeaderNotAvailable(_)), "{refusal}");

    cluster.unfence(3);
    cluster.propose(&[1, 2, 3]);
    assert_eq!(cluster.state(), "2 / 23 / - / -");

    cluster.fence(&[3]);
    cluster.propose(&[1, 2]);
    assert_eq!(cluster.state(), "2 / 12 / - / -", "slow writes are better than none");
}

#[test]
fn nothing_moves_when_all_replicas_have_the_same_fault() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    let full = |node| (node, [disk(DirectoryFault::Full)].into());
    let changes = Vec::from_iter(nodes(&[1, 2, 3]).into_iter().map(full));
    cluster.run(|image| image.set_faults(&changes));
    assert_eq!((&*cluster.state(), cluster.partition().partition_epoch()), ("1 / 123 / - / -", 0));
}

#[test]
fn the_last_copy_goes_on_leading_however_sick_it_is() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.set(Scope::Cluster, MIN_ISR, "1");
    cluster.propose(&[1]);
    cluster.impair(1, &[disk(DirectoryFault::Hung), Fault::StaleMetadata]);
    assert_eq!(cluster.state(), "1 / 1 / - / -");
}

#[test]
fn the_last_undamaged_copy_stays_in_the_isr() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.set(Scope::Cluster, MIN_ISR, "1");
    cluster.impair(1, &[cluster.damage(false)]);
    assert_eq!(cluster.state(), "2 / 12 / - / -");
    cluster.impair(2, &[disk(DirectoryFault::Slow)]);
    assert_eq!(cluster.state(), "1 / 12 / - / -");
    cluster.impair(1, &[]);
    assert_eq!(cluster.state(), "1 / 1 / - / -");
}

#[test]
fn a_living_leader_keeps_its_uncommitted_records_until_it_dies_or_unclean_elections_are_allowed() {
    let with_hung_leader = || {
        let mut cluster = Cluster::with_partition(&[1, 2, 3]);
        cluster.propose(&[1, 2]);
        cluster.propose(&[1]);
        cluster.impair(1, &[disk(DirectoryFault::Hung), Fault::Unreachable]);
        assert_eq!(cluster.state(), "1 / 1 / 2 / -");
        cluster
    };
    let (mut fenced, mut allowed) = (with_hung_leader(), with_hung_leader());
    fenced.fence(&[1]);
    allowed.set(Scope::Cluster, UNCLEAN, "true");
    assert_eq!([fenced.state(), allowed.state()], ["2 / 2 / 1 / -"; 2]);
}

#[test]
fn only_a_leader_that_nobody_can_copy_gives_way_to_an_eligible_replica() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.set(Scope::Cluster, UNCLEAN, "true");
    cluster.propose(&[1, 2]);
    cluster.propose(&[1]);
    cluster.impair(1, &[disk(DirectoryFault::Full)]);
    assert_eq!(cluster.state(), "1 / 1 / 2 / -");
    cluster.impair(1, &[Fault::Unreachable]);
    assert_eq!(cluster.state(), "2 / 2 / 1 / -");
}

#[test]
fn a_leader_keeps_its_uncommitted_records_if_no_successor_could_take_writes() {
    for full in [2, 3] {
        let mut cluster = Cluster::with_partition(&[1, 2, 3]);
        cluster.set(Scope::Cluster, UNCLEAN, "true");
        cluster.propose(&[1, 2]);
        cluster.propose(&[1]);
        cluster.impair(full, &[disk(DirectoryFault::Full)]);
        cluster.impair(1, &[Fault::StuckThread]);
        assert_eq!(cluster.state(), "1 / 1 / 2 / -");
    }
}

#[test]
fn a_move_keeps_the_replica_that_a_damaged_one_must_heal_from() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.impair(1, &[cluster.damage(false)]);
    cluster.reassign(Some(&[1])).unwrap();
    assert_eq!(cluster.partition().replicas(), nodes(&[1, 2]));
    cluster.impair(1, &[]);
    assert_eq!(cluster.partition().replicas(), nodes(&[1]));
}

#[test]
fn a_move_onto_a_slow_node_ends() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.impair(4, &[disk(DirectoryFault::Slow)]);
    cluster.reassign(Some(&[1, 2, 4])).unwrap();
    cluster.propose(&[1, 2, 3, 4]);
    assert_eq!(cluster.partition().replicas(), nodes(&[1, 2, 4]));
    assert_eq!(cluster.state(), "1 / 12 / - / -");
}

#[test]
fn a_broken_link_costs_only_the_follower_that_needs_it() {
    let to = |node| Fault::BrokenLink { to: NodeId::new(node) };
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.impair(1, &[to(2)]);
    cluster.impair(3, &[to(2)]);
    assert_eq!(cluster.state(), "1 / 123 / - / -");
    cluster.impair(2, &[to(1)]);
    assert_eq!(cluster.state(), "1 / 13 / - / -");

    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.impair(2, &[to(1)]);
    assert_eq!(cluster.state(), "2 / 12 / - / -", "the link works the other way");
}

#[test]
fn a_leader_that_loses_its_links_one_by_one_is_replaced_before_it_is_left_alone() {
    let to_leader = [Fault::BrokenLink { to: NodeId::new(1) }];
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.set(Scope::Cluster, MIN_ISR, "1");
    cluster.impair(2, &to_leader);
    cluster.impair(3, &to_leader);
    assert_eq!(cluster.state(), "3 / 13 / - / -");
}

#[test]
fn a_fault_bears_only_on_its_own_directory_or_replica() {
    let mut cluster = Cluster::with_brokers(0);
    (1..=2).for_each(|node| _ = cluster.start(broker(node, &[1, 2])));
    cluster
        .create(assigned("t", &[(0, &[1, 2]), (1, &[1, 2]), (2, &[1, 2]), (3, &[1, 2])]))
        .unwrap();
    let leaders = |cluster: &Cluster| {
        let partitions = cluster.image.topic("t").unwrap().partitions();
        Vec::from_iter(partitions.iter().map(|it| it.leader().unwrap().get()))
    };
    let coordinator =
        Fault::Replica { topic: cluster.id(), index: 1, cause: ReplicaFault::Coordinator };
    cluster.impair(1, &[coordinator]);
    assert_eq!(leaders(&cluster), [1, 2, 1, 1]);
    cluster.impair(1, &[disk(DirectoryFault::Hung)]);
    assert_eq!(leaders(&cluster), [2, 2, 2, 1]);
}

#[test]
fn new_partitions_avoid_a_sick_node() {
    let mut cluster = Cluster::with_brokers(3);
    cluster.impair(1, &[disk(DirectoryFault::Full)]);
    cluster.create(assigned("t", &[(0, &[1, 2, 3])])).unwrap();
    assert_eq!(cluster.state(), "2 / 23 / - / -");
    cluster.create(topic("u", 6, 2)).unwrap();
    let partitions = cluster.image.topic("u").unwrap().partitions();
    assert!(partitions.iter().all(|it| !it.replicas().contains(&NodeId::new(1))));
}

#[test]
fn faults_outlast_a_snapshot_but_not_a_restart() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.impair(1, &[disk(DirectoryFault::Full), cluster.damage(true)]);
    let mut restored = ottla_controller::Image::default();
    restored.restore(&cluster.image.snapshot(), &mut cluster.delta).unwrap();
    assert_eq!(restored, cluster.image);
    cluster.restart_cleanly(1);
    assert!(cluster.image.faults(NodeId::new(1)).is_empty());
}

#[test]
fn faults_keep_their_bytes() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create(topic("t", 1, 1)).unwrap();
    cluster.log.clear();
    let link = Fault::BrokenLink { to: NodeId::new(2) };
    let others = [Fault::StuckThread, Fault::StaleMetadata, Fault::Unreachable, link];
    cluster.impair(1, &[&[disk(DirectoryFault::Hung), cluster.damage(true)], &others[..]].concat());
    let expected: [&[u8]; 5] = [
        &[2, 1, 23, 2, 6, 0],
        &[1; 16],
        &[2, 2, b'/', b'a', 1, 2, 3, 4, 4, 5],
        &1u128.to_be_bytes(),
        &[0, 1, 1, 6, 10, 1],
    ];
    assert_eq!(ottla_controller::Record::encode_all(&cluster.log), expected.concat());
}
