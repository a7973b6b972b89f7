use ottla_controller::{ClusterId, Delta, Endpoint, Image, Registration};
use ottla_ids::NodeId;

use crate::{Cluster, assigned, broker, directory, topic};

#[test]
fn a_cluster_is_founded_once() {
    let cluster = Cluster::with_brokers(0);
    let again = cluster
        .image
        .found_cluster(ClusterId::from_bytes([2; 16]), ottla_controller::FormatLevel::CURRENT);
    assert_eq!(again.records, []);
    assert_eq!(Some(again.reply), cluster.image.cluster_id());
}

#[test]
fn each_start_gets_a_new_broker_epoch_and_replaces_the_registration() {
    let mut cluster = Cluster::with_brokers(2);
    let before = cluster.image.brokers().map(|broker| broker.epoch()).max().unwrap();
    let moved = Registration {
        rack: Some("east".to_owned()),
        endpoints: vec![Endpoint::new("IN", "a", 1), Endpoint::new("OUT", "b", 2)],
        ..broker(1, &[7])
    };

    let epoch = cluster.run(|image| image.register_broker(moved));

    assert!(epoch > before);
    assert_eq!(cluster.image.brokers().len(), 2);
    let broker = cluster.image.broker(NodeId::new(1)).unwrap();
    assert_eq!((broker.epoch(), broker.rack()), (epoch, Some("east")));
    assert_eq!(broker.endpoint("OUT").map(|at| (at.host(), at.port())), Some(("b", 2)));
    assert_eq!(broker.endpoint("PLAINTEXT"), None);
    assert_eq!(broker.directories(), [directory(7)]);
    assert!(broker.is_fenced());
}

#[test]
fn a_restarted_broker_leads_under_new_leader_epochs() {
    let mut cluster = Cluster::with_brokers(2);
    let mixed = cluster.create(assigned("mixed", &[(0, &[1]), (1, &[2])])).unwrap();
    cluster.create(assigned("elsewhere", &[(0, &[2])])).unwrap();
    cluster.delta = Delta::default();

    cluster.start(broker(1, &[1]));

    let partitions = cluster.image.topic("mixed").unwrap().partitions().iter();
    let epochs = partitions.map(|it| (it.leader_epoch().get(), it.partition_epoch()));
    assert_eq!(epochs.collect::<Vec<_>>(), [(2, 2), (0, 0)]);
    assert_eq!(cluster.image.topic("mixed"), cluster.image.topic_by_id(mixed.id));
    assert_eq!(cluster.delta.topics().map(|(id, _)| id).collect::<Vec<_>>(), [mixed.id]);
}

#[test]
fn a_replica_stays_in_its_directory_when_the_disk_goes_missing() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create(topic("t", 1, 1)).unwrap();

    cluster.start(broker(1, &[2]));

    let partition = &cluster.image.topic("t").unwrap().partitions()[0];
    assert_eq!(partition.directory(NodeId::new(1)), Some(directory(1)));
    assert_eq!(partition.directory(NodeId::new(2)), None);
}

#[test]
fn producer_ids_go_on_from_a_snapshot() {
    let mut cluster = Cluster::with_brokers(0);
    assert_eq!(cluster.run(Image::allocate_producer_ids), 0..1000);
    assert_eq!(cluster.run(Image::allocate_producer_ids), 1000..2000);

    let mut restarted = Image::default();
    restarted.restore(&cluster.image.snapshot(), &mut Delta::default()).unwrap();

    assert_eq!(restarted.allocate_producer_ids().reply, 2000..3000);
}
