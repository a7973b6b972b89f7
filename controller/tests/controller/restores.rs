//! What the metadata says to a broker whose logs are older or newer than it is.

use ottla_controller::{
    Adoption, Election, LogFate, LogReport, ShortLeader, StrayReplicas, TopicRef,
};
use ottla_ids::LeaderEpoch;

use super::*;

impl Cluster {
    fn fate(&self, node: i32, topic: TopicId, index: usize) -> LogFate {
        let mut restored = Image::default();
        let snapshot = crate::decode(&Record::encode_all(&self.image.snapshot())).unwrap();
        restored.restore(&snapshot, &mut Delta::default()).unwrap();
        assert!(restored == self.image);
        restored.fate_of_log(NodeId::new(node), topic, index, None)
    }

    fn object(&mut self, follower: i32) {
        let (topic, leader_epoch) = (self.id(), self.partition().leader_epoch());
        let ((node, epoch), short) =
            (self.broker_at_epoch(follower), ShortLeader { topic, index: 0, leader_epoch });
        self.run(|image| image.replace_short_leaders(node, epoch, &[short]));
    }

    fn adopt(
        &mut self,
        id: TopicId,
        name: &str,
        all: &[(usize, &[i32])],
    ) -> Result<(), TopicError> {
        let last_epoch = Some(LeaderEpoch::new(7));
        let strays =
            |&(index, on): &(_, &[i32])| (index, StrayReplicas { brokers: nodes(on), last_epoch });
        let (name, partitions) = (name.to_owned(), all.iter().map(strays).collect());
        let adoption = Adoption { id, name, settings: BTreeMap::new(), partitions };
        self.run(|image| image.adopt_logs(&adoption, 100))
    }
}

#[test]
fn a_log_is_deleted_only_if_its_topic_was_deleted_or_its_replica_moved_away() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    let id = cluster.id();
    cluster.reassign(Some(&[1, 2])).unwrap();
    let fates = [2, 3, 4].map(|node| cluster.fate(node, id, 0));
    assert_eq!(fates, [LogFate::Keep, LogFate::Delete, LogFate::SetAside]);
    assert_eq!(cluster.fate(1, id, 1), LogFate::SetAside);
    let left_at = cluster.partition().partition_epoch();
    let fate = |arrival| cluster.image.fate_of_log(NodeId::new(3), id, 0, Some(arrival));
    assert_eq!([left_at - 1, left_at + 1].map(fate), [LogFate::Delete, LogFate::SetAside]);

    cluster.run(|image| image.delete_topics(image, &[TopicRef::Id(id)])).remove(0).unwrap();
    assert_eq!(cluster.fate(4, id, 1), LogFate::Delete);
    assert_eq!(cluster.fate(1, TopicId::from_bytes([9; 16]), 0), LogFate::SetAside);
}

#[test]
fn a_short_leader_makes_way_for_a_replica_in_sync_or_else_for_the_follower_that_objects() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.propose(&[1, 2]);
    cluster.object(3);
    assert_eq!(cluster.state(), "2 / 2 / - / -");
    cluster.object(3);
    assert_eq!(cluster.state(), "3 / 3 / - / -");
}

#[test]
fn an_unclean_election_stands_and_is_remembered() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.propose(&[1, 2]);
    cluster.fence(&[1, 2]);
    cluster.elect(Election::Unclean).unwrap();
    let unclean = cluster.partition().leader_epoch();
    cluster.unfence(1);
    cluster.object(1);
    assert_eq!(cluster.state(), "3 / 3 / - / -");

    cluster.propose(&[1, 3]);
    cluster.fence(&[3]);
    assert_eq!(cluster.fate(1, cluster.id(), 0), LogFate::Keep);
    assert_eq!(cluster.image.last_unclean_epoch(cluster.id(), 0), Some(unclean));
}

#[test]
fn a_last_replica_that_is_an_older_copy_has_every_log_compared() {
    let mut cluster = Cluster::with_partition(&[1, 2]);
    cluster.set(ottla_controller::Scope::Cluster, partition::MIN_ISR, "1");
    cluster.propose(&[1]);
    cluster.restart_after_crash(1);
    let ((node, epoch), report) =
        (cluster.broker_at_epoch(1), LogReport { is_stale: true, ..cluster.log_report(0, 5) });
    cluster.run(|image| image.report_logs(node, epoch, &[report]));
    cluster.report(2, 0, 9);
    assert_eq!(cluster.partition().leader(), Some(NodeId::new(2)));
}

#[test]
fn two_last_replicas_that_are_both_older_copies_do_not_outvote_the_one_that_stopped_first() {
    let mut cluster = Cluster::with_partition(&[1, 2, 3]);
    cluster.propose(&[1, 2]);
    cluster.fence(&[1, 2]);
    (1..=2).for_each(|node| cluster.restart_after_crash(node));
    for node in 1..=2 {
        let ((node, epoch), report) = (
            cluster.broker_at_epoch(node),
            LogReport { is_stale: true, ..cluster.log_report(0, 5) },
        );
        cluster.run(|image| image.report_logs(node, epoch, &[report]));
    }
    cluster.report(3, 0, 9);
    assert_eq!(cluster.partition().leader(), Some(NodeId::new(3)));
}

#[test]
fn an_adopted_partition_is_led_by_its_longest_log_in_a_later_epoch() {
    let mut cluster = Cluster::with_brokers(3);
    let id = TopicId::from_bytes([9; 16]);
    cluster.adopt(id, "t", &[(0, &[3, 1]), (2, &[2])]).unwrap();
    assert_eq!((cluster.id(), cluster.state()), (id, "3 / 3 / - / -".to_owned()));
    assert_eq!(cluster.partition().leader_epoch(), LeaderEpoch::new(8));

    cluster.adopt(id, "t", &[(0, &[2]), (3, &[1])]).unwrap();
    assert_eq!(cluster.partition().replicas(), nodes(&[3, 1, 2]));
    assert_eq!(cluster.image.partition_count(), 4);
}

#[test]
fn an_adoption_that_does_not_fit_changes_nothing() {
    let mut cluster = Cluster::with_partition(&[1]);
    let (before, id) = (cluster.image.clone(), TopicId::from_bytes([9; 16]));
    assert!(matches!(cluster.adopt(id, "t", &[(0, &[1])]), Err(TopicError::AlreadyExists(_))));
    assert!(matches!(cluster.adopt(id, "../x", &[(0, &[1])]), Err(TopicError::InvalidTopic(_))));
    let unfit: [&[(usize, &[i32])]; 5] =
        [&[], &[(100, &[1])], &[(0, &[])], &[(0, &[1, 1])], &[(0, &[6])]];
    for partitions in unfit {
        assert!(matches!(cluster.adopt(id, "u", partitions), Err(TopicError::InvalidRequest(_))));
    }
    assert!(cluster.adopt(cluster.id(), "u", &[(0, &[1])]).is_err());
    assert!(cluster.image == before);
}

#[test]
fn no_topic_is_created_under_a_name_of_which_any_broker_holds_stray_logs() {
    let mut cluster = Cluster::with_brokers(3);
    cluster.run(|image| image.report_stray_topics(NodeId::new(3), &["t".to_owned()].into()));
    assert_eq!(
        Record::encode_all(&cluster.log[cluster.log.len() - 1..]),
        b"\x02\x01\x14\x06\x01\x01t"
    );
    assert_eq!(cluster.fate(3, TopicId::from_bytes([9; 16]), 0), LogFate::SetAside);
    assert!(matches!(cluster.create(topic("t", 1, 1)), Err(TopicError::PolicyViolation(_))));

    cluster.run(|image| image.report_stray_topics(NodeId::new(3), &[].into()));
    cluster.create(topic("t", 1, 1)).unwrap();
}
