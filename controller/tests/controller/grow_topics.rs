use ottla_controller::{Growth, TopicError};

use crate::{Cluster, nodes, topic};

fn to(name: &str, count: i32) -> Growth {
    Growth { name: name.to_owned(), count, assignments: None }
}

fn grow(cluster: &mut Cluster, topics: &[Growth]) -> Vec<Result<(), TopicError>> {
    let max = cluster.max_partitions;
    cluster.run(|image| image.grow_topics(topics, max))
}

#[test]
fn new_partitions_get_the_topics_replica_count_and_leave_the_old_ones_alone() {
    let mut cluster = Cluster::with_brokers(3);
    cluster.create(topic("t", 2, 2)).unwrap();
    let before = cluster.image.topic("t").unwrap().clone();
    let placed = Growth { assignments: Some(vec![nodes(&[3, 1])]), ..to("t", 4) };
    assert_eq!(grow(&mut cluster, &[to("t", 3)]), [Ok(())]);
    assert_eq!(grow(&mut cluster, &[placed]), [Ok(())]);

    let partitions = cluster.image.topic("t").unwrap().partitions();
    assert!(partitions.iter().take(2).eq(before.partitions()));
    assert_eq!(partitions[2].replicas().len(), 2);
    assert_eq!(partitions[3].replicas(), nodes(&[3, 1]));
    assert_eq!(cluster.image.partition_count(), 4);
}

#[test]
fn growth_counts_against_the_limits_of_a_request_and_of_a_broker() {
    let mut cluster = Cluster::with_brokers(1);
    cluster.create_all(vec![topic("a", 1, 1), topic("b", 1, 1)]);
    let huge = grow(&mut cluster, &[to("a", i32::MAX)]);
    assert!(matches!(huge[..], [Err(TopicError::PolicyViolation(_))]));
    cluster.max_partitions = 5;
    let both = grow(&mut cluster, &[to("a", 3), to("b", 3)]);
    assert!(matches!(both[..], [Ok(()), Err(TopicError::PolicyViolation(_))]));
    assert_eq!(cluster.image.partition_count(), 4);
}
