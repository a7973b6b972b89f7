use ottla_controller::{Delta, Image, Scope, Settings, TopicError};
use ottla_ids::NodeId;

use crate::{Cluster, topic};

/// Sets the key `k` to the value given, and refuses an empty one after it has done so.
fn set(cluster: &mut Cluster, changes: &[(Scope, &str)]) -> Vec<Result<(), TopicError>> {
    let edit = |_: &Scope, value: &&str, settings: &mut Settings| {
        settings.insert("k".to_owned(), value.to_string());
        if value.is_empty() { Err(TopicError::InvalidRequest("empty".to_owned())) } else { Ok(()) }
    };
    cluster.run(|image| image.alter_settings(changes, edit))
}

#[test]
fn each_scope_keeps_its_own_settings_through_a_snapshot() {
    let (mut cluster, one) = (Cluster::with_brokers(1), NodeId::new(1));
    cluster.create(topic("t", 1, 1)).unwrap();
    let changes =
        [(Scope::Topic("t".into()), "a"), (Scope::Broker(one), "b"), (Scope::Cluster, "c")];
    assert_eq!(set(&mut cluster, &changes), [Ok(()), Ok(()), Ok(())]);

    let mut image = Image::default();
    image.restore(&cluster.image.snapshot(), &mut Delta::default()).unwrap();
    assert_eq!(image, cluster.image);
    let all = [
        image.topic("t").unwrap().settings(),
        image.broker_settings(one),
        image.cluster_settings(),
    ];
    assert_eq!(all.map(|settings| &settings["k"]), ["a", "b", "c"]);
}

#[test]
fn a_refused_change_records_nothing() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create(topic("t", 1, 1)).unwrap();
    let before = cluster.log.len();
    let changes = [
        (Scope::Topic("t".into()), ""),
        (Scope::Topic("missing".into()), "a"),
        (Scope::Broker(NodeId::new(2)), "a"),
        (Scope::Cluster, "a"),
        (Scope::Cluster, "b"),
    ];
    assert!(set(&mut cluster, &changes).iter().all(Result::is_err));
    assert_eq!(cluster.log.len(), before);
}

#[test]
fn a_new_default_touches_every_topic() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create_all(vec![topic("a", 1, 1), topic("b", 1, 1)]);
    cluster.delta = Delta::default();
    set(&mut cluster, &[(Scope::Cluster, "c")]);
    assert_eq!(cluster.delta.topics().count(), 2);
}
